//! Logs a warning when it first appears, and not again for each snapshot or view that repeats it.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::config::Diagnostic;

/// The distinct warnings that are logged for one snapshot. Further ones are dropped.
const MAX_WARNINGS: usize = 65_536;

#[derive(Default)]
pub struct WarningLog(Mutex<LoggedWarnings>);

/// Hashes of the warnings of the current snapshot and of the previous one.
#[derive(Default)]
struct LoggedWarnings {
    current: HashSet<blake3::Hash>,
    previous: HashSet<blake3::Hash>,
}

impl WarningLog {
    pub fn log_new(&self, warnings: &[Diagnostic]) {
        for warning in warnings.iter().map(Diagnostic::to_string) {
            let hash = blake3::hash(warning.as_bytes());
            let mut logged = self.0.lock();
            if logged.current.len() < MAX_WARNINGS
                && logged.current.insert(hash)
                && !logged.previous.contains(&hash)
            {
                tracing::warn!("{warning}");
            }
        }
    }

    /// A warning that one snapshot does not have is logged again if it returns.
    pub fn start_snapshot(&self) {
        let mut logged = self.0.lock();
        logged.previous = std::mem::take(&mut logged.current);
    }
}
