//! Sets up the process for an async command: the Tokio runtime, logging, signals and the open-file limit.

use std::{io, num::NonZero, sync::Arc};

use tokio::{runtime, sync::Notify};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use super::error::{CliError, ExitStatus};
use crate::{storage, telemetry::log};

/// Selects the runtime's threads and the default log level.
#[derive(Clone, Copy, PartialEq)]
pub enum RuntimeMode {
    /// Serves many clients, on every core.
    Server,
    /// Serves one client. A single thread keeps the client's requests in arrival order.
    Stdio,
    /// Prints a result to stdout, and logs only warnings and errors.
    Command,
    /// Reports problems in its own output, and logs only errors.
    Diagnostic,
}

impl RuntimeMode {
    fn default_log_level(self) -> Level {
        match self {
            RuntimeMode::Server | RuntimeMode::Stdio => Level::INFO,
            RuntimeMode::Command => Level::WARN,
            RuntimeMode::Diagnostic => Level::ERROR,
        }
    }
}

/// Runs `command` on a new runtime. SIGINT or SIGTERM cancels the token that `command` receives.
pub fn block_on<T>(
    mode: RuntimeMode,
    command: impl AsyncFnOnce(CancellationToken) -> Result<T, CliError>,
) -> Result<T, CliError> {
    let _log_guard = log::init_logging(mode.default_log_level());
    raise_open_file_limit();
    let core_count = std::thread::available_parallelism().map_or(1, NonZero::get);
    let mut builder = if mode == RuntimeMode::Server && core_count > 1 {
        runtime::Builder::new_multi_thread()
    } else {
        runtime::Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        let result = command(install_signal_handlers()?).await;
        storage::flush_background_commands().await;
        result
    });
    runtime.shutdown_background();
    result
}

/// The usual soft limit of 1,024 descriptors is too low: each child process uses three, and each call
/// over HTTP uses two.
fn raise_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        const TARGET_LIMIT: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
        let mut limit = getrlimit(Resource::Nofile);
        let allowed_limit = limit.maximum.unwrap_or(TARGET_LIMIT).min(TARGET_LIMIT);
        limit.current = limit.current.map(|current| current.max(allowed_limit));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// Returns a token that SIGINT or SIGTERM cancels. Repeating the signal exits the process immediately.
fn install_signal_handlers() -> io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    // With a handler for SIGXFSZ, a write beyond the file size limit fails instead of killing the process.
    #[cfg(unix)]
    let _ = tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into())?;
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
            signal.recv().await;
            // The reaper terminates the child processes.
            std::process::exit(ExitStatus::Failure as i32);
        });
    }
    Ok(shutdown)
}

/// Returns a `Notify` that is notified on each SIGHUP, and never on Windows.
pub fn listen_for_sighup() -> io::Result<Arc<Notify>> {
    let notify = Arc::new(Notify::new());
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut sighup = signal(SignalKind::hangup())?;
        let notify = notify.clone();
        tokio::spawn(async move {
            while sighup.recv().await.is_some() {
                notify.notify_one();
            }
        });
    }
    Ok(notify)
}
