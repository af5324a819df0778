//! Shows the progress of a long journal read on stderr: a bar on a terminal, and periodic lines otherwise.

use std::{
    io::{self, IsTerminal},
    sync::{
        atomic::Ordering,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::audit::ReadProgress;

/// A read that finishes within this time shows no progress.
const INITIAL_DELAY: Duration = Duration::from_secs(1);
const TTY_INTERVAL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(3);
const BAR_TEMPLATE: &str = "reading the journal {wide_bar} {percent}% of {decimal_total_bytes}";

/// Runs `read`, which must not write to stdout, and shows `progress` until it returns.
pub fn with_progress<T>(progress: &ReadProgress, read: impl FnOnce() -> T) -> T {
    let result = thread::scope(|scope| {
        // Dropping the sender, also during a panic, stops the display thread.
        let (_sender, finished) = mpsc::channel();
        scope.spawn(move || display_until_finished(progress, &finished));
        read()
    });
    warn_about_damaged_lines(progress);
    result
}

/// Like [`with_progress`], for a `read` that streams rows to stdout. No progress is shown if the rows go
/// to the terminal, where they would mix with the bar.
pub fn with_streaming_progress<T>(progress: &ReadProgress, read: impl FnOnce() -> T) -> T {
    if !(io::stdout().is_terminal() && io::stderr().is_terminal()) {
        return with_progress(progress, read);
    }
    let result = read();
    warn_about_damaged_lines(progress);
    result
}

fn display_until_finished(progress: &ReadProgress, finished: &mpsc::Receiver<()>) {
    let style = ProgressStyle::with_template(BAR_TEMPLATE).expect("BAR_TEMPLATE is valid");
    let bar = ProgressBar::no_length().with_style(style);
    let mut delay = INITIAL_DELAY;
    while finished.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
        let total_bytes = progress.total_bytes.load(Ordering::Relaxed);
        let processed_bytes = progress.processed_bytes.load(Ordering::Relaxed).min(total_bytes);
        if total_bytes == 0 {
            continue;
        }
        // indicatif hides the bar if stderr is not a terminal.
        if bar.is_hidden() {
            let percent = processed_bytes * 100 / total_bytes;
            let total_megabytes = total_bytes / 1_000_000;
            output::print_stderr(&format!(
                "reading the journal: {percent}% of {total_megabytes} MB"
            ));
            delay = LOG_INTERVAL;
        } else {
            bar.update(|state| {
                state.set_len(total_bytes);
                state.set_pos(processed_bytes);
            });
            delay = TTY_INTERVAL;
        }
    }
    bar.finish_and_clear();
}

fn warn_about_damaged_lines(progress: &ReadProgress) {
    let skip_count = progress.damaged_lines.swap(0, Ordering::Relaxed);
    if skip_count > 0 {
        output::print_stderr(&format!(
            "warning: damaged lines were skipped {skip_count} times; run `trunkline audit verify` to locate them"
        ));
    }
}
