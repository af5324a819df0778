//! Logs, traces and metrics.

mod collector;
mod gauges;
pub mod log;
mod metrics;
mod peer;
mod propagation;
mod request_metrics;
mod resource;
mod span;
mod tracer;

pub use self::{
    collector::Collector,
    gauges::{Gauge, GaugeSample, GaugeSource},
    metrics::Metrics,
    peer::Peer,
    propagation::TraceHeaders,
    resource::{build_resource, node_name},
    span::Span,
    tracer::Tracer,
};
