//! The metrics whose values are read at the time of a scrape or an export.

use std::sync::{Arc, OnceLock};

use opentelemetry::{KeyValue, metrics::Meter};

use crate::hard_limit;

#[derive(Clone, Copy, PartialEq)]
pub enum Gauge {
    ServerUp,
    Instances,
    InFlight,
    Tools,
    WithheldTools,
    JournalWritable,
    ExportBacklog,
    ConfigApplied,
    Requests,
    RedisUp,
    Replicas,
}

/// Each gauge with its name, unit and description.
const GAUGES: [(Gauge, &str, &str, &str); 11] = [
    (Gauge::Requests, "trunkline.requests", "", "Open HTTP requests and streams"),
    (Gauge::RedisUp, "trunkline.cluster.redis_up", "", "0 while Redis cannot be reached"),
    (Gauge::Replicas, "trunkline.cluster.replicas", "", "Replicas at the last heartbeat"),
    (Gauge::ServerUp, "trunkline.server.up", "", "0 if the server has failed to start or to list"),
    (Gauge::Instances, "trunkline.server.instances", "", "Running instances of the server"),
    (Gauge::InFlight, "trunkline.server.in_flight", "", "In-flight calls and subscriptions"),
    (Gauge::Tools, "trunkline.server.tools", "", "Tools that pass the server's allow and deny"),
    (
        Gauge::WithheldTools,
        "trunkline.server.withheld_tools",
        "",
        "Tools that are withheld because of the lock file",
    ),
    (
        Gauge::JournalWritable,
        "trunkline.journal.writable",
        "",
        "0 while calls are refused because they cannot be recorded",
    ),
    (Gauge::ExportBacklog, "trunkline.journal.backlog", "By", "Journal bytes awaiting export"),
    (
        Gauge::ConfigApplied,
        "trunkline.config.applied",
        "",
        "0 while the configuration file has an error and an earlier version is in effect",
    ),
];

/// One series of a gauge: its optional label as a key and a value, and the measurement.
pub struct GaugeSample(pub Option<(&'static str, String)>, pub u64);

/// The callback that reads a gauge. It is set later, because metrics start before the gateway.
pub type GaugeSource = Arc<OnceLock<Box<dyn Fn(Gauge) -> Vec<GaugeSample> + Send + Sync>>>;

pub(super) fn register_gauges(meter: &Meter, source: &GaugeSource) {
    for (gauge, name, unit, description) in GAUGES {
        let source = source.clone();
        meter
            .u64_observable_gauge(name)
            .with_unit(unit)
            .with_description(description)
            .with_callback(move |observer| {
                let Some(read_gauge) = source.get() else { return };
                for GaugeSample(label, value) in read_gauge(gauge) {
                    let label = label.map(|(key, value)| KeyValue::new(key, value));
                    observer.observe(value, label.as_slice());
                }
            })
            .build();
    }
    meter
        .u64_observable_counter("trunkline.bounds.reached")
        .with_description("Times that a hard limit has been reached")
        .with_callback(|observer| {
            for (limit_name, count) in hard_limit::hit_counts() {
                observer.observe(count, &[KeyValue::new("bound", limit_name)]);
            }
        })
        .build();
}
