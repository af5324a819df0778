//! Logs a server's non-protocol output at a bounded rate, and keeps the last lines for errors.

use std::{collections::VecDeque, fmt, num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    protocol::{Line, LineDecoder},
    secret,
};

/// Lines retained for the console, across restarts.
const MAX_RETAINED_LINES: usize = 40;
/// Lines of the current run that an error message quotes.
const MAX_QUOTED_LINES: usize = 8;
/// A longer line is omitted, because truncating it could leave part of a secret unscrubbed.
const MAX_LINE_BYTES: usize = 64 << 10;
const OMITTED_LINE: &[u8] = b"(a very long line)";
const MAX_LOGGED_CHARS: usize = 1000;
const MAX_QUOTED_CHARS: usize = 300;
const SERVER_LOG_QUOTA: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());

#[derive(Clone, Copy, PartialEq)]
pub enum OutputSource {
    /// A line on the protocol channel that is not a usable message.
    Stdout,
    Stderr,
    /// A `notifications/message` that belongs to no client. It is logged but not retained.
    LogNotification,
}

impl OutputSource {
    fn label(self) -> &'static str {
        match self {
            OutputSource::Stdout => "stdout",
            OutputSource::Stderr => "stderr",
            OutputSource::LogNotification => "log",
        }
    }
}

/// The output of one instance. It outlives the instance's processes and connections.
pub struct ServerLog {
    server_name: Arc<str>,
    rate_limiter: DefaultDirectRateLimiter,
    history: Mutex<OutputHistory>,
}

#[derive(Default)]
struct OutputHistory {
    /// Scrubbed of secrets.
    lines: VecDeque<String>,
    current_run_line_count: usize,
    /// Lines that `SERVER_LOG_QUOTA` has suppressed since the last logged line.
    suppressed_line_count: usize,
}

impl ServerLog {
    pub fn new(server_name: Arc<str>) -> ServerLog {
        let rate_limiter = RateLimiter::direct(SERVER_LOG_QUOTA);
        ServerLog { server_name, rate_limiter, history: Mutex::default() }
    }

    /// Marks the start of a new process or connection, so that errors quote no earlier output.
    pub fn begin_run(&self) {
        self.history.lock().current_run_line_count = 0;
    }

    pub fn recent_lines(&self) -> Vec<String> {
        // The extra character is the ellipsis of a line that is already truncated.
        let sanitize = |line: &String| secret::sanitize_excerpt(line, MAX_LOGGED_CHARS + 1);
        self.history.lock().lines.iter().map(sanitize).collect()
    }

    /// Returns the last lines of the current run.
    pub fn capture_tail(&self) -> OutputTail {
        let history = self.history.lock();
        let line_count = history.current_run_line_count.min(MAX_QUOTED_LINES);
        let lines = history.lines.iter().skip(history.lines.len().saturating_sub(line_count));
        OutputTail(lines.map(|line| secret::sanitize_excerpt(line, MAX_QUOTED_CHARS)).collect())
    }

    pub fn record_line(&self, source: OutputSource, line: &[u8]) {
        let text = String::from_utf8_lossy(match line.trim_ascii() {
            [] => return,
            line if line.len() > MAX_LINE_BYTES => OMITTED_LINE,
            line => line,
        });
        let mut history = self.history.lock();
        if source != OutputSource::LogNotification {
            if history.lines.len() == MAX_RETAINED_LINES {
                history.lines.pop_front();
            }
            history.lines.push_back(secret::scrub_and_truncate(&text, MAX_LOGGED_CHARS).into());
            history.current_run_line_count += 1;
        }
        if record_limit_hit!(SERVER_LOG_QUOTA, self.rate_limiter.check().is_err()) {
            history.suppressed_line_count += 1;
            return;
        }
        let suppression_note = match std::mem::take(&mut history.suppressed_line_count) {
            0 => String::new(),
            line_count => format!(", after {line_count} lines not logged"),
        };
        let text = secret::sanitize_excerpt(&text, MAX_LOGGED_CHARS);
        tracing::info!("[{} {}{suppression_note}] {text}", self.server_name, source.label());
    }

    /// Logs a warning about the server's behaviour, under the same rate limit as its output.
    pub fn log_warning(&self, message: impl fmt::Display) {
        if self.rate_limiter.check().is_ok() {
            tracing::warn!("server `{}`: {message}", self.server_name);
        }
    }

    /// Reads a child's `stderr` to the end, so that the child never blocks on a full pipe.
    pub async fn drain_stderr(self: Arc<Self>, mut stderr: impl AsyncRead + Unpin) {
        let mut decoder = LineDecoder::new(MAX_LINE_BYTES);
        let mut is_open = true;
        while is_open {
            is_open = stderr.read_buf(decoder.read_buffer()).await.is_ok_and(|count| count > 0);
            if !is_open {
                decoder.finish();
            }
            while let Some(line) = decoder.next_line() {
                match line {
                    Line::Complete(text) => self.record_line(OutputSource::Stderr, &text),
                    Line::Oversized(_) => self.record_line(OutputSource::Stderr, OMITTED_LINE),
                }
            }
            // A server that writes continuously must not delay calls to other servers.
            tokio::task::yield_now().await;
        }
    }
}

/// A server's last output lines, displayed as a suffix of an error message.
#[derive(Debug, Default)]
pub struct OutputTail(Vec<String>);

impl fmt::Display for OutputTail {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        write!(formatter, "; its last output was: {}", self.0.join(" | "))
    }
}
