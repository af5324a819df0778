//! The stdio transport: a child process that reads and writes one message per line.

use std::{io, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    io::AsyncReadExt,
    process::ChildStdout,
    sync::{Mutex, OwnedMutexGuard, mpsc},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{close_signal::CloseSignal, send_check::SendCheck};
use crate::{
    config::StdioConfig,
    net,
    process::{ChildProcess, Reaper, SpawnError},
    protocol::{EncodedMessage, Line, LineDecoder, MAX_MESSAGE_BYTES},
    upstream::{
        error::{ErrorCause, UpstreamError},
        server_log::ServerLog,
    },
};

/// Messages queued for a child that reads slowly. Further requests wait, under their timeout.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// A child's exit, the end of its stdout and the end of its stderr occur in any order. After the
/// first of them, each of the others is awaited for this long.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct StdioTransport {
    stdin_queue: mpsc::Sender<EncodedMessage>,
    terminated: CancellationToken,
}

impl StdioTransport {
    /// Starts the child, and runs `read_stdout` in a new task.
    ///
    /// The child is terminated when `close_signal` closes. If the child exits first, it closes
    /// `close_signal`.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        config: &StdioConfig,
        reaper: &Arc<Reaper>,
        log: &Arc<ServerLog>,
        close_signal: &Arc<CloseSignal>,
        read_stdout: impl FnOnce(StdioTransport, StdoutReader) -> F,
    ) -> Result<StdioTransport, SpawnError> {
        let (process, pipes) = ChildProcess::spawn(config, reaper)?;
        let (stdin_queue, queued_messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let transport = StdioTransport { stdin_queue, terminated: CancellationToken::new() };
        let reader = StdoutReader::new(pipes.stdout);
        let monitor = ProcessMonitor {
            process,
            delivery_lock: reader.delivery_lock.clone(),
            stdin_task: tokio::spawn(net::write_queued_messages(queued_messages, pipes.stdin)),
            stdout_task: tokio::spawn(read_stdout(transport.clone(), reader)),
            stderr_task: tokio::spawn(log.clone().drain_stderr(pipes.stderr)),
            log: log.clone(),
            close_signal: close_signal.clone(),
        };
        let terminated_guard = transport.terminated.clone().drop_guard();
        tokio::spawn(async move {
            monitor.run().await;
            drop(terminated_guard);
        });
        Ok(transport)
    }

    /// Returns a transport with no process, and the receiver of the messages sent to it.
    #[cfg(test)]
    pub fn in_memory() -> (StdioTransport, mpsc::Receiver<EncodedMessage>) {
        let (stdin_queue, queued_messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
        (StdioTransport { stdin_queue, terminated: CancellationToken::new() }, queued_messages)
    }

    pub async fn send_message(
        &self,
        message: EncodedMessage,
        may_send: SendCheck<'_>,
    ) -> Result<(), UpstreamError> {
        record_limit_hit!(MAX_QUEUED_MESSAGES, self.stdin_queue.capacity() == 0);
        let Ok(permit) = self.stdin_queue.reserve().await else {
            // Wait, so that a retry finds the connection closed and starts a new process.
            self.wait_until_terminated().await;
            return Err(UpstreamError::ConnectionClosed(ErrorCause::ProcessNotRunning.into()));
        };
        if !may_send() {
            return Err(UpstreamError::AuthorizationExpired);
        }
        permit.send(message);
        Ok(())
    }

    pub fn send_in_background(&self, message: EncodedMessage) {
        if let Err(mpsc::error::TrySendError::Full(_)) = self.stdin_queue.try_send(message) {
            record_limit_hit!(MAX_QUEUED_MESSAGES);
        }
    }

    /// Waits until the child's whole process group has been terminated.
    pub async fn wait_until_terminated(&self) {
        self.terminated.cancelled().await;
    }
}

/// Splits a child's stdout into lines.
pub struct StdoutReader {
    stdout: ChildStdout,
    decoder: LineDecoder,
    is_at_end: bool,
    /// Locked from a read until all of its lines have been handled, so that [`ProcessMonitor`] does
    /// not fail requests whose replies have already arrived.
    delivery_lock: Arc<Mutex<()>>,
    delivery_guard: Option<OwnedMutexGuard<()>>,
}

impl StdoutReader {
    fn new(stdout: ChildStdout) -> StdoutReader {
        StdoutReader {
            stdout,
            decoder: LineDecoder::new(MAX_MESSAGE_BYTES),
            is_at_end: false,
            delivery_lock: Arc::default(),
            delivery_guard: None,
        }
    }

    /// Returns `None` at the end of stdout.
    pub async fn next_line(&mut self) -> Option<Line> {
        loop {
            if let Some(line) = self.decoder.next_line() {
                return Some(line);
            }
            self.delivery_guard = None;
            if self.is_at_end {
                return None;
            }
            let result = self.stdout.read_buf(self.decoder.read_buffer()).await;
            self.is_at_end = !result.is_ok_and(|byte_count| byte_count > 0);
            if self.is_at_end {
                self.decoder.finish();
            }
            self.delivery_guard = Some(self.delivery_lock.clone().lock_owned().await);
        }
    }
}

/// Owns a child and its I/O tasks, and stops them all when the connection or the child ends.
struct ProcessMonitor {
    process: ChildProcess,
    stdin_task: JoinHandle<io::Result<()>>,
    stdout_task: JoinHandle<()>,
    stderr_task: JoinHandle<()>,
    delivery_lock: Arc<Mutex<()>>,
    log: Arc<ServerLog>,
    close_signal: Arc<CloseSignal>,
}

/// The first thing that [`ProcessMonitor`] observes of a connection's end.
enum StopTrigger {
    ConnectionClosed,
    ProcessExited,
    PipeClosed(&'static str),
}

impl ProcessMonitor {
    async fn run(mut self) {
        let reader_tasks = [self.stdout_task.abort_handle(), self.stderr_task.abort_handle()];
        let stdout_ended = self.stdout_task.map(drop).shared();
        let trigger = tokio::select! {
            _ = self.close_signal.wait_until_closed() => StopTrigger::ConnectionClosed,
            _ = self.process.wait_for_exit() => StopTrigger::ProcessExited,
            _ = stdout_ended.clone() => StopTrigger::PipeClosed("stdout"),
            _ = &mut self.stdin_task => StopTrigger::PipeClosed("stdin"),
        };
        // Aborting the writer closes the child's stdin, and makes new requests fail as not run.
        self.stdin_task.abort();
        if !matches!(trigger, StopTrigger::ConnectionClosed) {
            let output_ended = async { tokio::join!(stdout_ended.clone(), &mut self.stderr_task) };
            let _ = timeout(PIPE_DRAIN_TIMEOUT, output_ended).await;
            // Parsing one large reply may have used that timeout, with more replies still in the pipe.
            drop(self.delivery_lock.lock().await);
            let _ = timeout(PIPE_DRAIN_TIMEOUT, stdout_ended).await;
            let status =
                timeout(PIPE_DRAIN_TIMEOUT, self.process.wait_for_exit()).await.ok().flatten();
            let output = self.log.capture_tail();
            self.close_signal.close(match (trigger, status) {
                (StopTrigger::PipeClosed(pipe), None) => ErrorCause::PipeClosed { pipe, output },
                _ => ErrorCause::ProcessExited { status, output },
            });
        }
        self.process.terminate().await;
        for task in reader_tasks {
            task.abort();
        }
    }
}
