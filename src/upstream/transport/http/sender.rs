//! Delivers one HTTP request: adds the access token, follows redirects and answers challenges.
//!
//! A request is sent again only after a 307, 308, 401 or 403, each of which shows that it did not
//! run. The HTTP client also retries a request that the server provably did not process.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, Version,
    header::{AUTHORIZATION, LOCATION, WWW_AUTHENTICATE},
};
use url::Url;

use crate::{
    config::HttpConfig,
    net::{self, HttpClient, ResponseBody},
    oauth::{Challenge, TokenManager},
    protocol::EncodedMessage,
    upstream::{
        error::{ErrorCause, UpstreamError},
        transport::{close_signal::CloseSignal, send_check::SendCheck},
    },
};

const MAX_REDIRECTS: usize = 3;

pub struct HttpSender {
    client: HttpClient,
    /// Updated by each redirect, so that only the first request makes the extra round trip.
    endpoint: ArcSwap<Endpoint>,
    token_manager: Option<Arc<TokenManager>>,
    /// The login whose token was sent first.
    first_login_id: OnceLock<[u8; 8]>,
    /// The latest response arrived over HTTP/2.
    uses_http2: AtomicBool,
    close_signal: Arc<CloseSignal>,
}

struct Endpoint {
    url: Url,
    /// `url` as a request target.
    uri: Uri,
}

impl Endpoint {
    fn new(url: Url) -> Endpoint {
        Endpoint { uri: net::to_origin_form(&url), url }
    }
}

pub struct HttpRequest<'a, F> {
    pub method: Method,
    pub body: EncodedMessage,
    /// Called for each attempt, so that the usual single attempt copies no header map.
    pub build_headers: F,
    pub may_send: SendCheck<'a>,
    /// The request is part of a legacy session, which must not continue under another login.
    pub is_in_session: bool,
}

/// A location that [`HttpSender::set_endpoint`] rejected, without its query.
pub struct RejectedLocation(pub String);

impl HttpSender {
    pub fn new(
        config: &HttpConfig,
        token_manager: Option<Arc<TokenManager>>,
        close_signal: Arc<CloseSignal>,
    ) -> HttpSender {
        let url = config.url.expose();
        HttpSender {
            client: HttpClient::new(url, &config.network),
            endpoint: ArcSwap::from_pointee(Endpoint::new(url.clone())),
            token_manager,
            first_login_id: OnceLock::new(),
            uses_http2: AtomicBool::new(false),
            close_signal,
        }
    }

    /// The HTTP version of the latest response, or HTTP/1.1 before the first.
    pub fn http_version(&self) -> Version {
        if self.uses_http2.load(Relaxed) { Version::HTTP_2 } else { Version::HTTP_11 }
    }

    /// Returns the response as soon as its head has arrived.
    pub async fn send_request(
        &self,
        request: HttpRequest<'_, impl Fn() -> HeaderMap>,
    ) -> Result<Response<ResponseBody>, UpstreamError> {
        let mut token = match &self.token_manager {
            Some(manager) if manager.is_active() => {
                Box::pin(manager.get_authorization_header()).await?
            }
            _ => None,
        };
        let mut may_renew_token = true;
        let mut redirect_count = 0;
        while redirect_count <= MAX_REDIRECTS {
            if token.is_some() {
                self.check_login(request.is_in_session)?;
            }
            if !(request.may_send)() {
                return Err(UpstreamError::AuthorizationExpired);
            }
            let response =
                self.client.send(|| self.build_attempt(&request, token.as_ref())).await?;
            self.record_http_version(response.version());
            let status = response.status();
            if status.is_redirection() {
                self.follow_redirect(status, response.headers())?;
                redirect_count += 1;
                continue;
            }
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(response);
            }
            let renewal = self.renew_token(status, response.headers(), token, may_renew_token);
            token = Box::pin(renewal).await?;
            if token.is_none() {
                return Ok(response);
            }
            may_renew_token = false;
        }
        record_limit_hit!(MAX_REDIRECTS);
        Err(UpstreamError::Unavailable(
            ErrorCause::TooManyRedirects { limit: MAX_REDIRECTS }.into(),
        ))
    }

    /// Sends later requests to `location`. Another origin is rejected, because credentials go only
    /// to the origin that they were configured for.
    pub fn set_endpoint(&self, location: &str) -> Result<(), RejectedLocation> {
        let current = &self.endpoint.load().url;
        let url = current.join(location).map_err(|_| RejectedLocation("an invalid URL".into()))?;
        if url.origin() != current.origin() {
            let origin = url.origin().ascii_serialization();
            return Err(RejectedLocation(format!("{origin}{}", url.path())));
        }
        self.endpoint.store(Arc::new(Endpoint::new(url)));
        Ok(())
    }

    /// Classifies a response with an unexpected `status` that carries no JSON-RPC reply.
    pub fn classify_status(&self, status: StatusCode, response: ErrorCause) -> UpstreamError {
        let cause = match (status, &self.token_manager) {
            (StatusCode::UNAUTHORIZED, Some(manager)) => ErrorCause::LoginRequired {
                response: response.into(),
                hint: manager.unauthorized_hint(),
            },
            // A 403 despite a stored token may come from a firewall, so it is not `Unauthorized`.
            (StatusCode::FORBIDDEN, Some(manager)) if manager.login_id().is_some() => {
                return UpstreamError::HttpStatus { status, cause: response.into() };
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                ErrorCause::CredentialsRejected { status, response: response.into() }
            }
            _ => return UpstreamError::HttpStatus { status, cause: response.into() },
        };
        UpstreamError::Unauthorized(cause.into())
    }

    fn record_http_version(&self, version: Version) {
        let is_http2 = version == Version::HTTP_2;
        // The load avoids a write to shared memory on every call.
        if self.uses_http2.load(Relaxed) != is_http2 {
            self.uses_http2.store(is_http2, Relaxed);
        }
    }

    fn build_attempt(
        &self,
        request: &HttpRequest<'_, impl Fn() -> HeaderMap>,
        token: Option<&HeaderValue>,
    ) -> http::Request<EncodedMessage> {
        let mut attempt = http::Request::new(request.body.clone());
        *attempt.method_mut() = request.method.clone();
        *attempt.uri_mut() = self.endpoint.load().uri.clone();
        *attempt.headers_mut() = (request.build_headers)();
        if let Some(token) = token {
            attempt.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        attempt
    }

    /// Closes a legacy session if the login is no longer the one that opened it.
    fn check_login(&self, is_in_session: bool) -> Result<(), UpstreamError> {
        let Some(login_id) = self.token_manager.as_ref().and_then(|manager| manager.login_id())
        else {
            return Ok(());
        };
        if *self.first_login_id.get_or_init(|| login_id) == login_id || !is_in_session {
            return Ok(());
        }
        self.close_signal.close(ErrorCause::LoginChanged);
        Err(UpstreamError::ConnectionClosed(ErrorCause::LoginChanged.into()))
    }

    /// Handles a 401 or 403. Returns a token to retry with, or `None` if the response is not about
    /// an OAuth token. If `may_renew` is false, a response about the token is an error.
    async fn renew_token(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        sent_token: Option<HeaderValue>,
        may_renew: bool,
    ) -> Result<Option<HeaderValue>, UpstreamError> {
        let challenge = Challenge::from_headers(headers);
        let is_about_token =
            status == StatusCode::UNAUTHORIZED || challenge.is_insufficient_scope();
        let Some(manager) = self.token_manager.as_ref().filter(|_| is_about_token) else {
            return Ok(None);
        };
        // The server may expect an API key instead of OAuth, which the response body would explain.
        let may_expect_api_key = sent_token.is_none() && !headers.contains_key(WWW_AUTHENTICATE);
        match manager.handle_challenge(sent_token, challenge, may_renew).await {
            Ok(token) => Ok(Some(token)),
            Err(error) if may_expect_api_key && !error.is_transient() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn follow_redirect(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<(), UpstreamError> {
        let location =
            headers.get(LOCATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let result = match status {
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                self.set_endpoint(location)
            }
            // The query is left out because it may contain a secret.
            _ => Err(RejectedLocation(location.split('?').next().unwrap_or_default().to_owned())),
        };
        result.map_err(|RejectedLocation(location)| UpstreamError::HttpStatus {
            status,
            cause: ErrorCause::UnsupportedRedirect { status, location }.into(),
        })
    }
}
