//! The HTTP handler of `/connect/{token}` and `/oauth/callback`.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    response::Response,
    routing::{MethodRouter, any},
};
use http::{HeaderValue, header, request::Parts};
use tower_http::set_header::SetResponseHeaderLayer;

use super::{error::ConnectFlowError, flow::ConnectFlow, pending::find_flow_node_id};
use crate::{
    downstream::http::{
        forward::{ForwardTarget, Forwarder, buffer_response},
        paths::CONNECT_PATH,
    },
    gateway::Gateway,
    net::{self, server::PeerInfo},
    oauth::Callback,
};

const MAX_FORM_BYTES: usize = 4096;
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

struct ConnectState {
    flow: ConnectFlow,
    /// `None` outside a cluster.
    forwarder: Option<Forwarder>,
}

pub fn build_route(gateway: Arc<Gateway>, forwarder: Option<Forwarder>) -> MethodRouter {
    let set_header =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    any(handle_connect_request)
        .layer((
            set_header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            set_header(header::REFERRER_POLICY, "same-origin"),
            set_header(header::CACHE_CONTROL, "no-store"),
        ))
        .with_state(Arc::new(ConnectState { flow: ConnectFlow::new(gateway), forwarder }))
}

async fn handle_connect_request(
    State(state): State<Arc<ConnectState>>,
    Extension(peer): Extension<PeerInfo>,
    request: Request,
) -> Result<Response, ConnectFlowError> {
    let (head, mut body) = request.into_parts();
    let form = net::read_body(&mut body, MAX_FORM_BYTES).await.unwrap_or_default();
    let callback = Callback::parse(head.uri.query().unwrap_or_default());
    let token = match head.uri.path().strip_prefix(CONNECT_PATH) {
        Some(sealed) => Some(state.flow.open_token(sealed)?),
        None => None,
    };

    if let Some(forwarder) = &state.forwarder {
        // A flow starts on its caller's owner replica, and its cookie leads each callback there.
        let target = match &token {
            Some(token) => Some(ForwardTarget::OwnerOf(token.caller)),
            None => find_callback_target(&head, &callback),
        };
        if let Some(target) = target
            && let Some(forwarded) =
                forwarder
                    .forward_request(&target, &head, &form, &peer)
                    .await
                    .map_err(|error| ConnectFlowError::ReplicaUnavailable(error.into()))?
        {
            let response = buffer_response(forwarded.response).await;
            return Ok(response.map_err(ConnectFlowError::ReplicaResponse)?.map(Body::new));
        }
    }

    match token {
        Some(token) => state.flow.verify_caller(token, &head, &form).await,
        None => state.flow.handle_callback(&head.headers, &callback).await,
    }
}

fn find_callback_target(head: &Parts, callback: &Callback) -> Option<ForwardTarget> {
    let node_id = find_flow_node_id(&head.headers, callback.get("state")?)?;
    Some(ForwardTarget::Replica(node_id.into()))
}
