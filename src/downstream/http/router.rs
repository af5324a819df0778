//! The routes of the MCP listener.

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state, routing::any};
use tokio_util::sync::CancellationToken;

use super::{
    connect,
    endpoint::{McpEndpoint, handle_mcp_request},
    forward::{Forwarder, verify_forwarded_request},
    health::{ReadinessState, get_health, get_readiness},
    paths::{CONNECT_PATH, MCP_PATH, METADATA_PATH, OAUTH_CALLBACK_PATH, handle_unknown_path},
    resource_metadata::get_resource_metadata,
    session_cache::SessionCache,
};
use crate::{cluster::Membership, gateway::Gateway};

/// Every route accepts every method, so the handler decides the order of its checks: the MCP
/// endpoint must return 403 or 401 before 405.
pub fn build_router(
    gateway: &Arc<Gateway>,
    membership: Option<Arc<Membership>>,
    is_loopback_listener: bool,
    stop: &CancellationToken,
) -> Router {
    let forwarder = membership.map(|membership| Forwarder::new(gateway.clone(), membership));
    let mcp = any(handle_mcp_request).with_state(Arc::new(McpEndpoint {
        gateway: gateway.clone(),
        forwarder: forwarder.clone(),
        sessions: SessionCache::default(),
        is_loopback_listener,
    }));
    let connect = connect::build_route(gateway.clone(), forwarder.clone());
    let metadata = any(get_resource_metadata).with_state(gateway.clone());
    let readiness = any(get_readiness)
        .with_state(ReadinessState { gateway: gateway.clone(), stop: stop.clone() });

    let router = Router::new()
        .route(MCP_PATH, mcp.clone())
        .route(&format!("{MCP_PATH}/"), mcp.clone())
        .route(&format!("{MCP_PATH}/{{*profile}}"), mcp)
        .route(CONNECT_PATH, connect.clone())
        .route(&format!("{CONNECT_PATH}{{*token}}"), connect.clone())
        .route(OAUTH_CALLBACK_PATH, connect)
        .route(METADATA_PATH, metadata.clone())
        .route(&format!("{METADATA_PATH}/"), metadata.clone())
        .route(&format!("{METADATA_PATH}/{{*resource}}"), metadata)
        .route("/healthz", any(get_health))
        .route("/readyz", readiness)
        .fallback(handle_unknown_path);
    // Outside a cluster no request is forwarded, so a call passes no middleware.
    if forwarder.is_none() {
        return router;
    }
    router.layer(from_fn_with_state(gateway.clone(), verify_forwarded_request))
}
