//! Counts how often each built-in resource limit is hit. `docs/limits.md` lists the limits.

use std::{collections::BTreeMap, sync::atomic::AtomicUsize};

use parking_lot::Mutex;

// Global, because the limits are constants in modules that have no reference to a gateway.
static HIT_COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

/// Records a hit of a limit. The constant's name becomes the value of the metric label `bound`.
///
/// `record_limit_hit!(LIMIT, condition)` records a hit only if `condition` is true, and evaluates
/// to `condition`.
macro_rules! record_limit_hit {
    ($limit:ident) => {{
        // Fails to compile unless the name is a constant in scope.
        let _ = &$limit;
        crate::hard_limit::record_hit(stringify!($limit))
    }};
    ($limit:ident, $condition:expr) => {{
        let is_hit = $condition;
        if is_hit {
            record_limit_hit!($limit);
        }
        is_hit
    }};
}

/// Records a hit of a limit that is not a constant. For constants, use `record_limit_hit!`.
#[cold]
pub fn record_hit(limit_name: &'static str) {
    *HIT_COUNTS.lock().entry(limit_name).or_default() += 1;
}

/// The number of hits since the process started, by limit name.
pub fn hit_counts() -> BTreeMap<&'static str, u64> {
    HIT_COUNTS.lock().clone()
}

/// The requests and message bytes that are in flight under one quota.
#[derive(Default)]
pub struct InFlightUsage {
    pub requests: AtomicUsize,
    pub bytes: AtomicUsize,
}
