//! A connection whose handshake is complete, and what its era adds to each request.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use super::capabilities::build_internal_request;
use crate::{
    protocol::{
        Era, ErrorCode, EventQueue, Json, ListKind, LogLevel, Object, ProtocolVersion,
        RequestOrigin,
        names::{meta, method},
    },
    upstream::{
        error::{ErrorCause, RequestResult, UpstreamError},
        rpc::{OutboundRequest, RpcConnection},
    },
};

/// The longest that a server which ignores `logging/setLevel` can delay a call.
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct UpstreamSession {
    pub connection: Arc<RpcConnection>,
    pub version: ProtocolVersion,
    pub tool_list_status: watch::Sender<ToolListStatus>,
    /// The result of `initialize` or `server/discover`.
    handshake_result: Object,
    /// The level last sent to a legacy server. Locked while `logging/setLevel` is in flight.
    log_level: Mutex<Option<LogLevel>>,
}

/// How current the published tool list is.
#[derive(Default)]
pub struct ToolListStatus {
    /// The router's tool list revision at the start of the last successful fetch.
    pub revision: Option<u64>,
    /// Why the latest fetch failed.
    pub error: Option<Arc<ErrorCause>>,
}

impl UpstreamSession {
    pub(super) fn new(
        connection: Arc<RpcConnection>,
        version: ProtocolVersion,
        handshake_result: Object,
    ) -> UpstreamSession {
        UpstreamSession {
            connection,
            version,
            tool_list_status: watch::Sender::default(),
            handshake_result,
            log_level: Mutex::default(),
        }
    }

    pub fn era(&self) -> Era {
        self.version.era()
    }

    pub fn instructions(&self) -> Option<String> {
        self.handshake_result.get_str("instructions").map(Into::into)
    }

    pub fn server_info(&self) -> Option<Json> {
        self.handshake_result
            .get_json("serverInfo")
            .or_else(|| self.handshake_result.get_object("_meta")?.get_json(meta::SERVER_INFO))
    }

    pub fn declares_list(&self, kind: ListKind) -> bool {
        self.find_capability(kind).is_some()
    }

    pub fn declares_list_changed(&self, kind: ListKind) -> bool {
        self.find_capability(kind).is_some_and(|capability| capability.is_true("listChanged"))
    }

    /// Sends a request of the gateway's own. It has no timeout, so the caller must bound the wait.
    pub async fn send_internal_request(
        &self,
        method: &'static str,
        params: Object,
    ) -> RequestResult {
        let request = build_internal_request(method, params);
        let events = EventQueue::default();
        self.connection
            .send_request(self.version, &mut OutboundRequest::internal(&request, &events))
            .await
    }

    /// Sends a client's request once.
    pub async fn send_request(&self, outbound: &mut OutboundRequest<'_>) -> RequestResult {
        let request = outbound.request;
        if self.era() == Era::Legacy
            && let Some(level) = request.effective_log_level()
        {
            // Clients share the server, so it is set to the lowest level that any has requested,
            // and messages are filtered per client. The default level does not cause a first
            // `logging/setLevel`.
            let is_explicit = request.log_level.is_some();
            let needs_update = move |current: Option<LogLevel>| {
                current.map_or(is_explicit, |current| level < current)
            };
            if self.log_level.try_lock().map_or(true, |current| needs_update(*current)) {
                Box::pin(self.set_log_level(level, needs_update)).await;
            }
        }
        let reply = self.connection.send_request(self.version, outbound).await?;
        let router = &self.connection.router;
        match (self.era(), reply.error_code()) {
            // These two errors concern headers and fields that the gateway wrote, so they are not
            // passed on to the client.
            (Era::Modern, Some(ErrorCode::HEADER_MISMATCH)) => {
                router.list_freshness[ListKind::Tool].invalidate();
                let cause = ErrorCause::from_error_reply(request.method, reply);
                return Err(UpstreamError::HeaderMismatch(cause.into()));
            }
            (Era::Modern, Some(ErrorCode::UNSUPPORTED_VERSION)) => {
                let cause = Arc::new(ErrorCause::from_error_reply(request.method, reply));
                router.close_signal.close(cause.clone());
                return Err(UpstreamError::ConnectionClosed(cause));
            }
            (Era::Legacy, Some(ErrorCode::URL_ELICITATION_REQUIRED)) => {
                if let RequestOrigin::Session(client) = &request.origin {
                    for elicitation in reply.required_elicitations() {
                        router.input_requests.register_elicitation(&elicitation, client);
                    }
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    /// Sends `logging/setLevel` to a legacy server if `needs_update` is true of its current level.
    /// Servers log without declaring the `logging` capability, so the capability is not checked.
    pub async fn set_log_level(
        &self,
        level: LogLevel,
        needs_update: impl Fn(Option<LogLevel>) -> bool,
    ) {
        let mut current = self.log_level.lock().await;
        if needs_update(*current) {
            let params = Object::new().with("level", Json::string(level.name()));
            let _ =
                timeout(SET_LEVEL_TIMEOUT, self.send_internal_request(method::SET_LEVEL, params))
                    .await;
            *current = Some(level);
        }
    }

    fn find_capability(&self, kind: ListKind) -> Option<Object> {
        self.handshake_result.get_object("capabilities")?.get_object(kind.capability())
    }
}
