//! The Prometheus scrape endpoint.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::task::spawn_blocking;

use crate::gateway::Gateway;

pub const METRICS_PATH: &str = "/metrics";
const PROMETHEUS_TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn get_metrics(State(gateway): State<Arc<Gateway>>) -> Response {
    // Encoding many series would delay the calls on this worker thread.
    let encoded = spawn_blocking(move || {
        let metrics = &gateway.snapshot().active_config.metrics;
        metrics.as_ref().map(|metrics| metrics.encode_prometheus_text()).unwrap_or_default()
    });
    match encoded.await {
        Ok(text) => ([(CONTENT_TYPE, PROMETHEUS_TEXT_FORMAT)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
