//! Builds the HTTP requests of both eras for one server, and classifies their responses.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use tokio::{sync::Semaphore, time::timeout};

use super::sender::{HttpRequest, HttpSender, RejectedLocation};
use crate::{
    config::HttpConfig,
    net::{self, BodyError, ResponseBody},
    oauth::TokenManager,
    protocol::{
        EncodedMessage, Era, MAX_MESSAGE_BYTES, Message, ProtocolVersion, Reply, Request, header,
        names::{meta, method},
    },
    upstream::{
        error::{BodySummary, ErrorCause, MAX_ERROR_BODY_BYTES, RequestResult, UpstreamError},
        transport::{
            close_signal::CloseSignal,
            send_check::{ALWAYS_SEND, SendCheck},
        },
    },
};

/// Background POSTs of notifications and responses to one server. Under HTTP/1.1, each occupies a
/// connection.
const MAX_PENDING_NOTIFICATIONS: usize = 1024;
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);
const SESSION_DELETE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct HttpTransport {
    sender: HttpSender,
    close_signal: Arc<CloseSignal>,
    /// The configured headers, plus those of every POST.
    base_headers: HeaderMap,
    /// The headers of a `tools/call`, with a placeholder for each that varies by call, so that a
    /// clone does not have to grow.
    tool_call_headers: OnceLock<HeaderMap>,
    session_id: OnceLock<HeaderValue>,
    /// The version that `initialize` negotiated. It is never set for a modern server.
    legacy_version: OnceLock<ProtocolVersion>,
    notification_permits: Arc<Semaphore>,
}

/// The response to a posted JSON-RPC request.
pub enum HttpResponse {
    /// A successful response whose body should be the reply.
    Json { status: StatusCode, body: Bytes },
    /// An event stream that should end with the reply.
    EventStream(ResponseBody),
    /// A JSON-RPC error that arrived with an HTTP error status.
    ErrorReply(Reply),
}

impl HttpTransport {
    pub fn new(
        config: &HttpConfig,
        token_manager: Option<Arc<TokenManager>>,
        close_signal: &Arc<CloseSignal>,
    ) -> HttpTransport {
        let mut base_headers = config.headers.expose().clone();
        base_headers.entry(USER_AGENT).or_insert(net::DEFAULT_USER_AGENT);
        net::add_url_credentials(config.url.expose(), &mut base_headers);
        base_headers.insert(ACCEPT, HeaderValue::from_static(header::ACCEPT_JSON_OR_SSE));
        base_headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
        HttpTransport {
            sender: HttpSender::new(config, token_manager, close_signal.clone()),
            close_signal: close_signal.clone(),
            base_headers,
            tool_call_headers: OnceLock::new(),
            session_id: OnceLock::new(),
            legacy_version: OnceLock::new(),
            notification_permits: Arc::new(Semaphore::new(MAX_PENDING_NOTIFICATIONS)),
        }
    }

    pub fn http_version(&self) -> http::Version {
        self.sender.http_version()
    }

    pub fn set_legacy_version(&self, version: ProtocolVersion) {
        let _ = self.legacy_version.set(version);
    }

    /// Posts later messages to `location`, which the `endpoint` event of HTTP+SSE has named.
    pub fn set_message_endpoint(&self, location: &str) -> Result<(), UpstreamError> {
        self.sender.set_endpoint(location).map_err(|RejectedLocation(location)| {
            UpstreamError::Unavailable(ErrorCause::CrossOriginEndpoint { location }.into())
        })
    }

    /// Posts `message`, which is the encoding of `request`.
    ///
    /// Dropping the future or the returned stream aborts the HTTP request, which is how a modern
    /// server learns of a cancellation.
    pub async fn post_request(
        &self,
        version: ProtocolVersion,
        request: &Request,
        message: EncodedMessage,
        may_send: SendCheck<'_>,
    ) -> Result<HttpResponse, UpstreamError> {
        let content_length = HeaderValue::from(message.remaining());
        let build_headers = || self.build_request_headers(version, request, content_length.clone());
        let response = self.send_http_request(Method::POST, message, build_headers, may_send);
        let (head, mut body) = response.await?.into_parts();
        if !head.status.is_success() {
            let reply = Box::pin(self.read_error_response(head.status, body)).await?;
            return Ok(HttpResponse::ErrorReply(reply));
        }
        if request.method == method::INITIALIZE
            && let Some(session_id) = head.headers.get(header::SESSION_ID)
        {
            let _ = self.session_id.set(session_id.clone());
        }
        if header::has_content_type(&head.headers, header::EVENT_STREAM) {
            return Ok(HttpResponse::EventStream(body));
        }
        let body = net::read_body(&mut body, MAX_MESSAGE_BYTES).await;
        record_limit_hit!(MAX_MESSAGE_BYTES, matches!(body, Err(BodyError::TooLarge(_))));
        Ok(HttpResponse::Json { status: head.status, body: body? })
    }

    /// Posts a message whose HTTP response carries no reply: a notification, a response to one of
    /// the server's requests, or any message of HTTP+SSE.
    pub async fn send_message(
        &self,
        message: EncodedMessage,
        may_send: SendCheck<'_>,
    ) -> Result<(), UpstreamError> {
        let build_headers = || self.build_session_headers(&Method::POST);
        let response =
            self.send_http_request(Method::POST, message, build_headers, may_send).await?;
        let status = response.status();
        if !status.is_success() {
            let reply = self.read_error_response(status, response.into_body()).await?;
            let cause =
                ErrorCause::HttpStatus { status, body: BodySummary::from_error_reply(reply) };
            return Err(UpstreamError::HttpStatus { status, cause: cause.into() });
        }
        response.into_body().drain_in_background();
        Ok(())
    }

    pub fn send_in_background(self: &Arc<Self>, message: EncodedMessage) {
        let Ok(permit) = self.notification_permits.clone().try_acquire_owned() else {
            record_limit_hit!(MAX_PENDING_NOTIFICATIONS);
            return;
        };
        let transport = self.clone();
        tokio::spawn(async move {
            let _ = timeout(NOTIFY_TIMEOUT, transport.send_message(message, ALWAYS_SEND)).await;
            drop(permit);
        });
    }

    /// Ends the legacy session, if there is one, with a best-effort DELETE.
    pub async fn delete_session(&self) {
        let deletion = async {
            // Wait for the background POSTs, because a cancellation among them needs the session.
            let _ = self.notification_permits.acquire_many(MAX_PENDING_NOTIFICATIONS as u32).await;
            if self.session_id.get().is_some() {
                let build_headers = || self.build_session_headers(&Method::DELETE);
                let body = EncodedMessage::default();
                let _ =
                    self.send_http_request(Method::DELETE, body, build_headers, ALWAYS_SEND).await;
            }
        };
        let _ = timeout(SESSION_DELETE_TIMEOUT, deletion).await;
    }

    /// Opens a legacy server's standalone stream or, if `last_event_id` is not empty, resumes the
    /// stream that carried that event.
    pub(super) async fn open_stream(
        &self,
        last_event_id: &[u8],
    ) -> Result<ResponseBody, UpstreamError> {
        let build_headers = || {
            let mut headers = self.build_session_headers(&Method::GET);
            if let Ok(event_id) = HeaderValue::from_bytes(last_event_id)
                && !event_id.is_empty()
            {
                headers.insert(header::LAST_EVENT_ID, event_id);
            }
            headers
        };
        let body = EncodedMessage::default();
        let response =
            self.send_http_request(Method::GET, body, build_headers, ALWAYS_SEND).await?;
        let status = response.status();
        if status.is_success() && header::has_content_type(response.headers(), header::EVENT_STREAM)
        {
            return Ok(response.into_body());
        }
        Err(self.sender.classify_status(status, ErrorCause::NoEventStream { status }))
    }

    fn send_http_request(
        &self,
        method: Method,
        body: EncodedMessage,
        build_headers: impl Fn() -> HeaderMap,
        may_send: SendCheck<'_>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, UpstreamError>> {
        let is_in_session = self.legacy_version.get().is_some();
        self.sender.send_request(HttpRequest {
            method,
            body,
            build_headers,
            may_send,
            is_in_session,
        })
    }

    /// Returns the JSON-RPC error in the body of an HTTP error response, or else classifies the
    /// response. `status` is never passed on to the client as the gateway's own.
    async fn read_error_response(
        &self,
        status: StatusCode,
        mut body: ResponseBody,
    ) -> RequestResult {
        let body = net::read_body(&mut body, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        let cause = ErrorCause::HttpStatus { status, body: BodySummary::from_body(&body) };
        if self.session_id.get().is_some() && is_unknown_session_response(status, &body) {
            self.close_signal.close(ErrorCause::SessionExpired);
            return Err(UpstreamError::ConnectionClosed(cause.into()));
        }
        let error = self.sender.classify_status(status, cause);
        if !matches!(error, UpstreamError::Unauthorized(_))
            && let Ok(Message::Response { id, reply }) = Message::parse(body)
            && reply.error_code().is_some_and(|code| id.is_some() || code.is_modern())
        {
            return Ok(reply);
        }
        Err(error)
    }

    fn build_request_headers(
        &self,
        version: ProtocolVersion,
        request: &Request,
        content_length: HeaderValue,
    ) -> HeaderMap {
        let build_template = || self.build_method_headers(version, request.method);
        let mut headers = match request.method {
            method::CALL_TOOL => self.tool_call_headers.get_or_init(build_template).clone(),
            _ => build_template(),
        };
        headers.insert(CONTENT_LENGTH, content_length);
        if version.era() == Era::Modern {
            let name = method::name_header_field(request.method)
                .and_then(|key| request.params.get_str(key));
            if let Some(name) = name {
                headers.insert(header::NAME, header::encode_value(&name));
            }
            if let Some(param_headers) = &request.param_headers {
                headers.extend(HeaderMap::clone(param_headers));
            }
        }
        // `tracestate` is sent only together with `traceparent`.
        for key in [meta::TRACEPARENT, meta::TRACESTATE] {
            let Some(Ok(value)) = request.meta.get_str(key).map(|value| value.parse()) else {
                break;
            };
            headers.insert(key, value);
        }
        headers
    }

    /// Returns the headers that are the same for every request with this `rpc_method`.
    fn build_method_headers(
        &self,
        version: ProtocolVersion,
        rpc_method: &'static str,
    ) -> HeaderMap {
        let mut headers = self.build_session_headers(&Method::POST);
        if version.era() == Era::Modern {
            headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(version.as_str()));
            headers.insert(header::METHOD, HeaderValue::from_static(rpc_method));
            if rpc_method == method::CALL_TOOL {
                headers.insert(header::NAME, HeaderValue::from_static(""));
            }
        }
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        headers
    }

    fn build_session_headers(&self, http_method: &Method) -> HeaderMap {
        let mut headers = self.base_headers.clone();
        if http_method != Method::POST {
            headers.remove(CONTENT_TYPE);
            headers.insert(ACCEPT, HeaderValue::from_static(header::EVENT_STREAM));
        }
        if let Some(version) = self.legacy_version.get() {
            headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(version.as_str()));
        }
        if let Some(session_id) = self.session_id.get() {
            headers.insert(header::SESSION_ID, session_id.clone());
        }
        headers
    }
}

/// The specification requires 404 for an unknown session. Servers built from the SDKs' examples
/// respond with 400 and a message that mentions the session id.
fn is_unknown_session_response(status: StatusCode, body: &[u8]) -> bool {
    match status {
        StatusCode::NOT_FOUND => true,
        StatusCode::BAD_REQUEST => {
            String::from_utf8_lossy(body).to_lowercase().contains("session id")
        }
        _ => false,
    }
}
