//! Call counts and duration histograms, by minute, by tool and by caller.
//!
//! The index files store these types with postcard, so the order of their fields is a stored format.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde::{Deserialize, Serialize};

use super::call::RecordedCall;
use crate::audit::outcome::Outcome;

/// The limit on distinct tools, and separately on callers. The rest count as `OVERFLOW_NAME`.
const MAX_NAMES: usize = 20_000;
pub const OVERFLOW_NAME: &str = "(others)";
/// The resolution of the logarithmic duration histogram. A percentile is accurate to 9%.
pub const BUCKETS_PER_DOUBLING: f64 = 4.0;
const MICROS_PER_MINUTE: u64 = 60_000_000;

type StatsByName = HashMap<String, CallStats, foldhash::fast::RandomState>;

#[derive(Default, Serialize, Deserialize)]
pub struct CallSummary {
    pub all: CallStats,
    /// By minutes since the Unix epoch.
    pub minutes: BTreeMap<u32, CallStats>,
    /// A server's resources share one entry, and so do all the names that did not resolve.
    pub tools: StatsByName,
    /// By `kind:name`. These have no durations.
    pub callers: StatsByName,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallStats {
    outcome_counts: [u64; Outcome::ALL.len()],
    /// The index and count of each non-empty bucket, sorted by index. Only forwarded calls count.
    duration_buckets: Vec<(u8, u64)>,
}

/// One of the three groupings in which each call is counted.
pub enum GroupKey<'a> {
    Minute(u32),
    Tool(&'a str),
    Caller(&'a str),
}

impl CallSummary {
    /// Sorts by descending call count, and then by name.
    pub fn sort_by_call_count(stats_by_name: &StatsByName) -> Vec<(&str, &CallStats)> {
        let mut sorted: Vec<_> =
            stats_by_name.iter().map(|(name, stats)| (&**name, stats)).collect();
        sorted.sort_by_cached_key(|(name, stats)| (Reverse(stats.call_count()), *name));
        sorted
    }

    pub(super) fn add_call(&mut self, call: &RecordedCall) {
        let duration_ms = call.duration_ms().filter(|_| call.outcome_record.is_some());
        let bucket = duration_ms
            .map(|millis| ((millis * 1000.0).max(1.0).log2() * BUCKETS_PER_DOUBLING) as u8);
        let minute = (call.time.0 / MICROS_PER_MINUTE) as u32;
        let caller = [&call.get_text("caller_kind"), ":", &call.get_text("caller")].concat();
        self.add_to_group(GroupKey::Minute(minute), call.outcome, bucket, 1);
        self.add_to_group(GroupKey::Tool(&call.get_text("tool")), call.outcome, bucket, 1);
        self.add_to_group(GroupKey::Caller(&caller), call.outcome, None, 1);
    }

    /// Adds `call_count` calls to one group. Calls added to a minute are also added to `all`.
    pub(super) fn add_to_group(
        &mut self,
        key: GroupKey,
        outcome: Outcome,
        duration_bucket: Option<u8>,
        call_count: u64,
    ) {
        let stats = match key {
            GroupKey::Minute(minute) => {
                self.all.add_calls(outcome, duration_bucket, call_count);
                self.minutes.entry(minute).or_default()
            }
            GroupKey::Tool(tool) => match tool.split_once('/') {
                Some((server, name)) if name.starts_with("resource:") => {
                    get_or_insert_stats(&mut self.tools, &format!("{server}/resource:*"))
                }
                Some(_) => get_or_insert_stats(&mut self.tools, tool),
                None => get_or_insert_stats(&mut self.tools, "(unknown)"),
            },
            GroupKey::Caller(caller) => get_or_insert_stats(&mut self.callers, caller),
        };
        stats.add_calls(outcome, duration_bucket, call_count);
    }

    pub(super) fn merge(&mut self, other: &CallSummary) {
        self.all.merge(&other.all);
        for (minute, stats) in &other.minutes {
            self.minutes.entry(*minute).or_default().merge(stats);
        }
        for (name, stats) in &other.tools {
            get_or_insert_stats(&mut self.tools, name).merge(stats);
        }
        for (name, stats) in &other.callers {
            get_or_insert_stats(&mut self.callers, name).merge(stats);
        }
    }
}

fn get_or_insert_stats<'a>(stats_by_name: &'a mut StatsByName, name: &str) -> &'a mut CallStats {
    // Checked first, because `entry` would allocate the key for every call.
    if stats_by_name.contains_key(name) {
        return stats_by_name.get_mut(name).expect("the key was just found");
    }
    let is_full = record_limit_hit!(MAX_NAMES, stats_by_name.len() >= MAX_NAMES);
    stats_by_name.entry(if is_full { OVERFLOW_NAME } else { name }.into()).or_default()
}

impl CallStats {
    pub const ERROR_OUTCOMES: [Outcome; 4] =
        [Outcome::ToolError, Outcome::Error, Outcome::Timeout, Outcome::Unknown];
    pub const REJECTED_OUTCOMES: [Outcome; 2] = [Outcome::Denied, Outcome::Limited];

    pub fn outcome_count(&self, outcome: Outcome) -> u64 {
        self.outcome_counts[outcome as usize]
    }

    pub fn call_count(&self) -> u64 {
        self.outcome_counts.iter().sum()
    }

    pub fn error_count(&self) -> u64 {
        CallStats::ERROR_OUTCOMES.iter().map(|outcome| self.outcome_count(*outcome)).sum()
    }

    pub fn rejected_count(&self) -> u64 {
        CallStats::REJECTED_OUTCOMES.iter().map(|outcome| self.outcome_count(*outcome)).sum()
    }

    /// The duration at `quantile`, from 0 to 1. `None` if no call has a duration.
    pub fn percentile_ms(&self, quantile: f64) -> Option<f64> {
        let total_count: u64 = self.duration_buckets.iter().map(|(_, count)| count).sum();
        let mut remaining_count = (total_count as f64 * quantile).ceil() as u64;
        let (bucket, _) = self.duration_buckets.iter().find(|(_, count)| {
            remaining_count = remaining_count.saturating_sub(*count);
            remaining_count == 0
        })?;
        let midpoint_micros = ((f64::from(*bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2();
        Some(midpoint_micros.round() / 1000.0)
    }

    pub fn merge(&mut self, other: &CallStats) {
        for (count, other_count) in self.outcome_counts.iter_mut().zip(other.outcome_counts) {
            *count += other_count;
        }
        for (bucket, count) in &other.duration_buckets {
            self.add_to_bucket(*bucket, *count);
        }
    }

    fn add_calls(&mut self, outcome: Outcome, duration_bucket: Option<u8>, call_count: u64) {
        self.outcome_counts[outcome as usize] += call_count;
        if let Some(bucket) = duration_bucket {
            self.add_to_bucket(bucket, call_count);
        }
    }

    fn add_to_bucket(&mut self, bucket: u8, count: u64) {
        match self.duration_buckets.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(index) => self.duration_buckets[index].1 += count,
            Err(index) => self.duration_buckets.insert(index, (bucket, count)),
        }
    }
}
