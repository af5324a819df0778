//! Logging to stderr: one line per event, without secrets or control characters.
//!
//! A dedicated thread does the writing, so a host that never reads stderr cannot stall a call.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::secret;

const MAX_QUEUED_LINES: usize = 4096;
const MAX_LINE_CHARS: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// Flushes the queued lines when it is dropped.
pub struct LogGuard {
    writer: QueueWriter,
}

enum LogCommand {
    WriteLine(String),
    /// Acknowledged once every earlier line has been written.
    Flush(SyncSender<()>),
}

#[derive(Clone)]
struct QueueWriter {
    sender: SyncSender<LogCommand>,
    dropped_line_count: Arc<AtomicUsize>,
}

/// Installs the global subscriber. `TRUNKLINE_LOG` overrides `default_level`.
pub fn init_logging(default_level: Level) -> LogGuard {
    let level = std::env::var("TRUNKLINE_LOG").ok().and_then(|level| level.parse().ok());
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
    let writer = QueueWriter { sender, dropped_line_count: Arc::default() };
    let dropped_line_count = writer.dropped_line_count.clone();
    std::thread::spawn(move || write_queued_lines(receiver, &dropped_line_count));
    let guard = LogGuard { writer: writer.clone() };
    let level = level.unwrap_or(default_level);
    // Libraries are not logged: at the debug level, `h2` logs every frame.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(move || writer.clone())
        .finish()
        .with(own_events)
        .try_init();
    guard
}

fn write_queued_lines(receiver: Receiver<LogCommand>, dropped_line_count: &AtomicUsize) {
    for command in receiver {
        match command {
            LogCommand::WriteLine(line) => {
                let _ = io::stderr().write_all(line.as_bytes());
            }
            LogCommand::Flush(acknowledgement) => {
                let _ = acknowledgement.send(());
            }
        }
        let count = dropped_line_count.swap(0, Ordering::Relaxed);
        if count > 0 {
            let _ = writeln!(io::stderr(), "({count} lines of this log were dropped)");
        }
    }
}

impl Write for QueueWriter {
    /// The subscriber passes each complete event to one call, so no secret spans two calls.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = secret::sanitize_excerpt(&String::from_utf8_lossy(event), MAX_LINE_CHARS) + "\n";
        let is_full = self.sender.try_send(LogCommand::WriteLine(line)).is_err();
        if record_limit_hit!(MAX_QUEUED_LINES, is_full) {
            self.dropped_line_count.fetch_add(1, Ordering::Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (sender, receiver) = mpsc::sync_channel(1);
        if self.sender.try_send(LogCommand::Flush(sender)).is_ok() {
            let _ = receiver.recv_timeout(FLUSH_TIMEOUT);
        }
        Ok(())
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        let _ = self.writer.flush();
    }
}
