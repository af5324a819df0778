//! Counters with which a command displays the progress of a read.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct ReadProgress {
    pub total_bytes: AtomicU64,
    pub processed_bytes: AtomicU64,
    /// Lines that were skipped because they are not valid records.
    pub damaged_lines: AtomicU64,
}

impl ReadProgress {
    pub(super) fn add_total(&self, bytes: u64) {
        self.total_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn add_processed(&self, bytes: u64) {
        self.processed_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn count_damaged_line(&self) {
        self.damaged_lines.fetch_add(1, Ordering::Relaxed);
    }
}
