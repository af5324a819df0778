//! Collects the labels and the duration of one request, and records them when it is dropped.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use opentelemetry::KeyValue;
use parking_lot::Mutex;

use super::{metrics::Metrics, peer::Peer};
use crate::protocol::names::method;

/// The span attributes that are also metric labels.
const LABEL_KEYS: [&str; 7] = [
    "gen_ai.tool.name",
    "gen_ai.prompt.name",
    "mcp.protocol.version",
    "error.type",
    "rpc.response.status_code",
    "trunkline.server",
    "gen_ai.operation.name",
];
const OUTCOME_KEY: &str = "trunkline.outcome";

pub(super) struct RequestMetrics {
    metrics: Arc<Metrics>,
    /// Whether the gateway sends the request to an upstream, as opposed to serving it.
    is_upstream_request: bool,
    started_at: Instant,
    /// The first label is always `mcp.method.name`.
    labels: Vec<KeyValue>,
    outcome: Option<KeyValue>,
    /// Shared by a client's request and the upstream requests that it causes.
    external_time: Arc<Mutex<ExternalTime>>,
}

/// The part of a request's duration that is not the gateway's overhead.
#[derive(Default)]
struct ExternalTime {
    /// `None` until an upstream request has ended.
    upstream_duration: Option<Duration>,
    /// The request also waited for something else, such as a user, so its overhead is unknown.
    has_unmeasured_wait: bool,
}

impl RequestMetrics {
    pub fn new(metrics: &Arc<Metrics>, method: &'static str, peer: Peer<'_>) -> RequestMetrics {
        let mut labels = Vec::with_capacity(8);
        labels.extend([KeyValue::new("mcp.method.name", method), peer.to_transport_attribute()]);
        RequestMetrics {
            metrics: metrics.clone(),
            is_upstream_request: false,
            started_at: Instant::now(),
            labels,
            outcome: None,
            external_time: Arc::default(),
        }
    }

    /// Starts measuring an upstream request, whose duration is subtracted from this one's overhead.
    pub fn start_upstream_request(&self, method: &'static str, peer: Peer<'_>) -> RequestMetrics {
        let mut request = RequestMetrics::new(&self.metrics, method, peer);
        request.is_upstream_request = true;
        request.external_time = self.external_time.clone();
        request
    }

    /// Starts measuring a nested request, which is counted like a separate request of the client.
    pub fn start_internal_request(&self, method: &'static str) -> RequestMetrics {
        RequestMetrics::new(&self.metrics, method, Peer::Stdio)
    }

    /// Stores `attribute` if it is the outcome or a label, and ignores it otherwise.
    pub fn set_attribute(&mut self, attribute: &KeyValue) {
        if attribute.key.as_str() == OUTCOME_KEY {
            self.outcome = Some(attribute.clone());
        } else if LABEL_KEYS.contains(&attribute.key.as_str()) {
            self.labels.retain(|label| label.key != attribute.key);
            self.labels.push(attribute.clone());
        }
    }

    /// Sets the outcome to `cancelled`, for the methods that `trunkline.calls` counts.
    pub fn mark_cancelled(&mut self) {
        let is_counted = [method::CALL_TOOL, method::READ, method::GET_PROMPT]
            .contains(&&*self.labels[0].value.as_str());
        if is_counted {
            self.outcome = Some(KeyValue::new(OUTCOME_KEY, "cancelled"));
        }
    }

    pub fn exclude_from_overhead(&self) {
        self.external_time.lock().has_unmeasured_wait = true;
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        let elapsed = self.started_at.elapsed();
        let metrics = &self.metrics;
        let mut external_time = self.external_time.lock();
        if self.is_upstream_request {
            metrics.upstream_request_duration.record(elapsed.as_secs_f64(), &self.labels);
            *external_time.upstream_duration.get_or_insert_default() += elapsed;
            return;
        }
        metrics.downstream_request_duration.record(elapsed.as_secs_f64(), &self.labels);
        if let Some(upstream_duration) = external_time.upstream_duration
            && !external_time.has_unmeasured_wait
        {
            let overhead = elapsed.saturating_sub(upstream_duration);
            metrics.overhead.record(overhead.as_secs_f64(), &self.labels[..1]);
        }
        if let Some(outcome) = self.outcome.take() {
            let server = self.labels.iter().find(|label| label.key.as_str() == "trunkline.server");
            let labels: Vec<_> = server.cloned().into_iter().chain([outcome]).collect();
            metrics.calls.add(1, &labels);
        }
    }
}
