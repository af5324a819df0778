//! The background thread that reads the journal behind a cursor and sends it to one sink.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    cursor::ExportCursor,
    error::ExportError,
    schedule::ExportSchedule,
    sink::{Sink, create_sinks},
};
use crate::{
    audit::{directory::JournalDirectory, lines::LineReader, role::ProcessRole, segment::Segment},
    config::{Config, Environment},
};

/// How long a stopping process waits for each exporter's final pass.
const SHUTDOWN_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// With its OTLP attributes, a batch stays well below the 4 MiB that collectors commonly accept.
const BATCH_BYTES: u64 = 512 << 10;
/// The value of `backlog_bytes` while another process holds the cursor's lock.
const BACKLOG_UNKNOWN: u64 = u64::MAX;

/// A handle to an export thread. Dropping it ends the thread after one more pass.
pub struct Exporter {
    worker: Arc<ExportWorker>,
    shutdown_guard: DropGuard,
    /// Disconnects when the thread ends.
    thread_exit: mpsc::Receiver<()>,
}

struct ExportWorker {
    directory: JournalDirectory,
    sink_name: &'static str,
    /// A reload replaces the sink with another of the same name.
    sink: ArcSwap<Sink>,
    backlog_bytes: AtomicU64,
}

/// Makes `exporters` match the configuration. An exporter whose sink is still configured keeps its
/// thread and its cursor, and switches to the new settings.
pub fn reconcile_exporters(
    exporters: &mut Vec<Exporter>,
    directory: &JournalDirectory,
    config: &Config,
    environment: &Environment,
    role: ProcessRole,
) {
    let sinks = create_sinks(config, environment, role);
    exporters.retain(|exporter| sinks.iter().any(|sink| sink.name() == exporter.sink_name()));
    for sink in sinks {
        match exporters.iter().find(|exporter| exporter.sink_name() == sink.name()) {
            Some(exporter) => exporter.worker.sink.store(Arc::new(sink)),
            None => exporters.push(Exporter::spawn(directory.clone(), sink)),
        }
    }
}

impl Exporter {
    fn spawn(directory: JournalDirectory, sink: Sink) -> Exporter {
        let worker = Arc::new(ExportWorker {
            directory,
            sink_name: sink.name(),
            sink: ArcSwap::from_pointee(sink),
            backlog_bytes: AtomicU64::new(BACKLOG_UNKNOWN),
        });
        let shutdown = CancellationToken::new();
        let shutdown_guard = shutdown.clone().drop_guard();
        let (exit_sender, thread_exit) = mpsc::channel();
        let thread_worker = worker.clone();
        thread::spawn(move || {
            thread_worker.run_until_shutdown(&shutdown);
            drop(exit_sender);
        });
        Exporter { worker, shutdown_guard, thread_exit }
    }

    pub fn sink_name(&self) -> &'static str {
        self.worker.sink_name
    }

    /// The bytes that await export, or `None` if another process exports to this sink.
    pub fn backlog_bytes(&self) -> Option<u64> {
        let bytes = self.worker.backlog_bytes.load(Ordering::Relaxed);
        (bytes != BACKLOG_UNKNOWN).then_some(bytes)
    }

    /// Requests a final pass, and waits for it for up to `SHUTDOWN_FLUSH_TIMEOUT`.
    pub fn stop(self) {
        drop(self.shutdown_guard);
        let _ = self.thread_exit.recv_timeout(SHUTDOWN_FLUSH_TIMEOUT);
    }
}

impl ExportWorker {
    fn run_until_shutdown(&self, shutdown: &CancellationToken) {
        // Only for the waits between passes. A pass blocks, so it runs outside this runtime.
        let timer_runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .expect("a runtime without I/O or threads needs no system resource");
        let mut schedule = ExportSchedule::new(shutdown.clone());
        let mut cursor = None;
        loop {
            // The final pass starts after shutdown, so it sees the process's last records.
            let is_final_pass = shutdown.is_cancelled();
            let result = self.export_pending_records(&mut cursor);
            self.update_schedule(&mut schedule, result);
            if is_final_pass {
                return;
            }
            timer_runtime.block_on(schedule.wait_until_due());
        }
    }

    /// Records the result of a pass, and logs the start and the end of an outage.
    fn update_schedule(&self, schedule: &mut ExportSchedule, result: Result<(), ExportError>) {
        let sink_name = self.sink_name;
        match result {
            Ok(()) => {
                if schedule.is_failing() {
                    tracing::info!("audit records reach {sink_name} again");
                }
                schedule.record_success();
            }
            Err(error) => {
                if !schedule.is_failing() {
                    tracing::warn!(
                        "audit records wait in the journal, because they cannot be exported to \
                         {sink_name}: {error}"
                    );
                }
                schedule.record_failure(error.retry_after());
            }
        }
    }

    /// Makes one pass over all chains, if this process holds or can take the cursor's lock.
    fn export_pending_records(&self, cursor: &mut Option<ExportCursor>) -> Result<(), ExportError> {
        if cursor.is_none() {
            *cursor = ExportCursor::try_acquire(&self.directory, self.sink_name)?;
        }
        let Some(cursor) = cursor else { return Ok(()) };
        let chains = self.directory.list_chains()?;
        cursor.retain_segments(chains.iter().flat_map(|chain| &chain.segments));

        let mut pending_segments = Vec::new();
        let mut backlog_bytes = 0;
        for chain in &chains {
            for (index, segment) in chain.segments.iter().enumerate() {
                if !cursor.is_exported(segment) {
                    let is_closed = !chain.is_live || !chain.is_last_segment(index);
                    pending_segments.push((segment, is_closed));
                    backlog_bytes += segment.size().saturating_sub(cursor.get_offset(segment));
                }
            }
        }
        self.backlog_bytes.store(backlog_bytes, Ordering::Relaxed);

        if let Sink::Postgres(sink) = &*self.sink.load_full() {
            sink.report_live_chains_if_due(&chains)?;
        }
        for (segment, is_closed) in pending_segments {
            self.export_segment(segment, cursor)?;
            if is_closed {
                cursor.mark_exported(segment);
            }
        }
        cursor.save(&self.directory);
        Ok(())
    }

    /// Exports only up to the segment's current size, so that a segment that keeps growing cannot
    /// starve the others.
    fn export_segment(
        &self,
        segment: &Segment,
        cursor: &mut ExportCursor,
    ) -> Result<(), ExportError> {
        let mut lines = LineReader::open(&segment.path, cursor.get_offset(segment))?;
        let end_offset = segment.size();
        loop {
            let batch_offset = lines.offset();
            let mut batch = Vec::new();
            while lines.offset() < end_offset.min(batch_offset + BATCH_BYTES)
                && let Some(line) = lines.read_line()?
            {
                batch.push(line);
            }
            if batch.is_empty() {
                return Ok(());
            }
            let sent_count = self.sink.load_full().send_batch(&batch)?;
            let sent_bytes: u64 =
                batch[..sent_count].iter().map(|line| line.len() as u64 + 1).sum();
            if sent_count < batch.len() {
                lines.seek(batch_offset + sent_bytes);
            }
            cursor.set_offset(segment, lines.offset());
            let backlog_bytes = self.backlog_bytes.load(Ordering::Relaxed);
            self.backlog_bytes.store(backlog_bytes.saturating_sub(sent_bytes), Ordering::Relaxed);
            cursor.save_if_due(&self.directory);
        }
    }
}
