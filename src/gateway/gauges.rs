//! Samples the state of the servers for the metrics' gauges.

use super::registry::{ServerEntry, Snapshot};
use crate::{telemetry::GaugeSample, upstream::InstanceStatus};

/// Returns one unlabelled sample, or none if the gauge does not apply.
pub fn sample_value(value: Option<u64>) -> Vec<GaugeSample> {
    value.map(|value| GaugeSample(None, value)).into_iter().collect()
}

/// Returns one sample for each server.
pub fn sample_servers(
    snapshot: &Snapshot,
    measure: impl Fn(&ServerEntry) -> usize,
) -> Vec<GaugeSample> {
    let sample_server = |entry: &ServerEntry| {
        GaugeSample(Some(("trunkline.server", entry.server.name.clone())), measure(entry) as u64)
    };
    snapshot.servers.iter().map(sample_server).collect()
}

/// Returns one sample for each server, with the sum over its instances.
pub fn sample_instances(
    snapshot: &Snapshot,
    measure: impl Fn(&InstanceStatus) -> usize,
) -> Vec<GaugeSample> {
    sample_servers(snapshot, |entry| entry.instances.statuses().iter().map(&measure).sum())
}
