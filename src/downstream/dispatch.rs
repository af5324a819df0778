//! Starts a client's request: every transport calls [`dispatch_request`].

use std::sync::Arc;

use http::HeaderMap;

use super::{
    local_methods::handle_local_request, response_stream::ResponseStream, session::Session,
};
use crate::{
    gateway::{self, CallerContext},
    protocol::{
        ClientInfo, Era, EventQueue, Json, LogLevel, Object, Reply, Request, RequestOrigin,
        RpcError,
        names::{meta, method},
    },
    telemetry::{Peer, Span, TraceHeaders},
};

/// A parsed request, with what its transport knows about the client.
pub struct IncomingRequest<'a> {
    pub id: Json,
    pub method: &'a str,
    /// The request's `params`, without `_meta`.
    pub params: Object,
    pub meta: Object,
    pub client: ClientInfo,
    pub session: Option<&'a Arc<Session>>,
    pub peer: Peer<'a>,
    pub http_version: Option<http::Version>,
    pub trace: TraceHeaders,
    /// The `Mcp-Param-*` headers of a modern HTTP request. `None` for any other request.
    pub param_headers: Option<Box<HeaderMap>>,
}

impl<'a> IncomingRequest<'a> {
    /// A request that has no session and did not arrive over HTTP.
    pub fn new(
        id: Json,
        method: &'a str,
        params: Object,
        meta: Object,
        client: ClientInfo,
    ) -> Self {
        IncomingRequest {
            id,
            method,
            params,
            meta,
            client,
            session: None,
            peer: Peer::Stdio,
            http_version: None,
            trace: TraceHeaders::default(),
            param_headers: None,
        }
    }
}

#[derive(Clone, Copy)]
enum Handler {
    /// The gateway's request stages, which lead to an upstream server or a built-in tool.
    Gateway,
    /// [`handle_local_request`].
    Local,
}

/// Each supported method, its handler, and its era if only one era has it.
const METHODS: [(&str, Handler, Option<Era>); 18] = [
    (method::CALL_TOOL, Handler::Gateway, None),
    (method::READ, Handler::Gateway, None),
    (method::GET_PROMPT, Handler::Gateway, None),
    (method::COMPLETE, Handler::Gateway, None),
    (method::GET_TASK, Handler::Gateway, Some(Era::Modern)),
    (method::UPDATE_TASK, Handler::Gateway, Some(Era::Modern)),
    (method::CANCEL_TASK, Handler::Gateway, Some(Era::Modern)),
    (method::LIST_TOOLS, Handler::Local, None),
    (method::LIST_PROMPTS, Handler::Local, None),
    (method::LIST_RESOURCES, Handler::Local, None),
    (method::LIST_TEMPLATES, Handler::Local, None),
    (method::DISCOVER, Handler::Local, Some(Era::Modern)),
    (method::LISTEN, Handler::Local, Some(Era::Modern)),
    (method::INITIALIZE, Handler::Local, Some(Era::Legacy)),
    (method::PING, Handler::Local, Some(Era::Legacy)),
    (method::SET_LEVEL, Handler::Local, Some(Era::Legacy)),
    (method::SUBSCRIBE, Handler::Local, Some(Era::Legacy)),
    (method::UNSUBSCRIBE, Handler::Local, Some(Era::Legacy)),
];

/// Returns the stream of the request's notifications and reply. The request runs while the stream
/// is polled; on `Err` it has not started.
pub fn dispatch_request(
    context: &Arc<CallerContext>,
    incoming: IncomingRequest<'_>,
) -> Result<ResponseStream, RpcError> {
    let IncomingRequest { id, mut params, meta, client, session, peer, trace, .. } = incoming;
    let era = client.era();
    let (method, handler) = find_handler(incoming.method, era)?;
    let log_level = find_log_level(era, &meta, session)?;
    if era == Era::Legacy {
        // The gateway declares no legacy task capability, so the call must run as a plain call.
        params.remove("task");
    }
    let origin = match session {
        Some(session) => RequestOrigin::Session(session.channels.events.clone()),
        None => RequestOrigin::Stateless,
    };
    let param_headers = incoming.param_headers;
    // Without the box, each nested future that takes the request would store its own copy.
    let mut request =
        Box::new(Request { method, params, meta, client, origin, log_level, param_headers });
    trace.apply_to_request(&mut request);
    let mut span = start_span(context, &request, &id, peer, &trace, session);
    if let (Some(span), Some(version)) = (&mut span, incoming.http_version) {
        span.set_http_version(version);
    }

    let progress_token = request.progress_token();
    let context = context.clone();
    let events = EventQueue::default();
    let stream = match handler {
        Handler::Gateway => ResponseStream::new(id, events.clone(), async move {
            let reply = gateway::handle_request(&context, request, &events, &mut span).await;
            finish_span(span, reply)
        }),
        Handler::Local => {
            let session = session.cloned();
            ResponseStream::new(id.clone(), events.clone(), async move {
                let reply = handle_local_request(&context, &id, &request, &events, session).await;
                finish_span(span, gateway::adapt_to_client(reply, &context, method, era))
            })
        }
    };
    let mut stream = stream.with_notification_options(era, progress_token, log_level);
    if let Some(session) = session {
        stream.register_with_session(session)?;
    }
    Ok(stream)
}

/// Also returns the method's name with a static lifetime.
fn find_handler(method: &str, era: Era) -> Result<(&'static str, Handler), RpcError> {
    METHODS
        .iter()
        .find(|(name, _, only_era)| *name == method && only_era.is_none_or(|only| only == era))
        .map(|(name, handler, _)| (*name, *handler))
        .ok_or_else(|| RpcError::unknown_method(method))
}

/// A modern request carries its own log level. A legacy client sets one for its session.
fn find_log_level(
    era: Era,
    meta: &Object,
    session: Option<&Arc<Session>>,
) -> Result<Option<LogLevel>, RpcError> {
    match era {
        Era::Modern => {
            meta.get(meta::LOG_LEVEL).map(|level| LogLevel::parse(Some(level))).transpose()
        }
        Era::Legacy => Ok(session.and_then(|session| session.log_level())),
    }
}

fn start_span(
    context: &CallerContext,
    request: &Request,
    id: &Json,
    peer: Peer<'_>,
    trace: &TraceHeaders,
    session: Option<&Arc<Session>>,
) -> Option<Span> {
    let config = &context.gateway.snapshot().active_config;
    let telemetry = (config.tracer.as_deref(), config.metrics.as_ref());
    let mut span = Span::start_server_span(telemetry, request, id, peer, trace)?;
    if let Some(label) = session.and_then(|session| session.trace_label.as_ref()) {
        span.set_attribute("mcp.session.id", label.clone());
    }
    Some(span)
}

fn finish_span(span: Option<Span>, reply: Reply) -> Reply {
    if let Some(span) = span {
        span.finish(&reply);
    }
    reply
}
