//! The liveness and readiness probes.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;
use tokio_util::sync::CancellationToken;

use crate::gateway::Gateway;

#[derive(Clone)]
pub struct ReadinessState {
    pub gateway: Arc<Gateway>,
    /// Cancelled when shutdown starts.
    pub stop: CancellationToken,
}

pub async fn get_health() -> &'static str {
    "ok\n"
}

pub async fn get_readiness(State(state): State<ReadinessState>) -> (StatusCode, &'static str) {
    if state.stop.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if !state.gateway.is_block_list_loaded() {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready: the block list could not be loaded\n")
    } else if !state.gateway.snapshot().is_ready {
        (StatusCode::SERVICE_UNAVAILABLE, "servers are starting\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
