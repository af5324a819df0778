//! The middleware that accepts a request from another replica.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use http::{StatusCode, header::AUTHORIZATION, request::Parts};

use super::token::{ForwardToken, REPLICA_HEADER, create_receipt};
use crate::{downstream::http::error::HttpError, gateway::Gateway, net::server::PeerInfo};

/// A request extension that marks a verified request from another replica.
#[derive(Clone, Copy)]
struct Forwarded;

/// A forwarded request is never forwarded again, so replicas cannot form a loop.
pub fn is_forwarded(head: &Parts) -> bool {
    head.extensions.get::<Forwarded>().is_some()
}

/// If the request has a forwarding token, verifies it, restores the original client's address and
/// credential, and adds a receipt to the response. Any other request passes unchanged.
pub async fn verify_forwarded_request(
    State(gateway): State<Arc<Gateway>>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let Some(sealed_token) = request.headers().get(REPLICA_HEADER).cloned() else {
        return Ok(next.run(request).await);
    };
    let sealer = gateway.sealer();
    let token =
        gateway.redis().and_then(|redis| ForwardToken::open(sealer, &sealed_token, &redis.node_id));
    let Some(ForwardToken { address, port, authorization, .. }) = token else {
        let message = "The trunkline-replica header is invalid, expired, or for another replica";
        return Err(HttpError::invalid_request(StatusCode::MISDIRECTED_REQUEST, message));
    };
    if let Some(authorization) = authorization.and_then(|value| value.parse().ok()) {
        request.headers_mut().insert(AUTHORIZATION, authorization);
    }
    request.extensions_mut().insert(PeerInfo { address: address.into(), port });
    request.extensions_mut().insert(Forwarded);

    let mut response = next.run(request).await;
    response.headers_mut().insert(REPLICA_HEADER, create_receipt(sealer, &sealed_token));
    Ok(response)
}
