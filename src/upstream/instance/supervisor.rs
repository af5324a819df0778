//! The task that keeps one instance running: it starts the server, runs the session's background
//! work, and restarts the server with back-off when the session ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::pending};
use tokio::time::{Instant, sleep, timeout};

use super::{
    directories::InstanceDirectories,
    list_sync::sync_lists,
    state::{InstanceState, Phase},
};
use crate::{
    protocol::{Era, names::method},
    upstream::{
        backoff::Backoff,
        error::{ErrorCause, UpstreamError},
        session::{Connector, UpstreamSession, listen_for_list_changes},
    },
};

/// A child process that is slow to start releases its start permit after this long, and continues.
const START_PERMIT_TIMEOUT: Duration = Duration::from_secs(3);
/// However long the back-off delay is, a request may restart a child process after this long. An
/// HTTP server has no cooldown, because a connection attempt is cheap.
const MAX_RESTART_COOLDOWN: Duration = Duration::from_secs(5);
/// A server that was stopped for being idle is started after this long, to refresh its listing.
const IDLE_RESTART_INTERVAL: Duration = Duration::from_secs(3600);
/// The cooldown of a stopped instance, which never starts again. It outlasts any remaining lease.
const STOPPED_COOLDOWN: Duration = Duration::from_secs(86_400);

/// What an earlier run learned about a server.
#[derive(Default)]
pub struct CachedServerInfo {
    pub era: Option<Era>,
    /// How long the cached listing stays fresh. Until then, only a request starts the server.
    pub remaining_ttl: Duration,
}

struct Supervisor<'a> {
    state: &'a InstanceState,
    directories: &'a InstanceDirectories,
    connector: Connector,
    backoff: Backoff,
    /// The login that the last start or session saw. A different one ends the wait for a restart.
    login_id: Option<[u8; 8]>,
}

enum SessionEnd {
    Suspended,
    Failed(Arc<ErrorCause>),
}

/// Runs until the instance is shut down, then stops the server and removes its temporary files.
pub(super) async fn supervise_instance(
    state: Arc<InstanceState>,
    directories: InstanceDirectories,
    cached_info: CachedServerInfo,
) {
    let mut supervisor = Supervisor {
        state: &state,
        directories: &directories,
        connector: Connector::new(state.config.era, cached_info.era),
        backoff: Backoff::new(),
        login_id: state.login_id(),
    };
    state
        .shutdown
        .run_until_cancelled(supervisor.run_restart_loop(cached_info.remaining_ttl))
        .await;
    let cause = Arc::new(ErrorCause::Stopped);
    let retry_at = Instant::now() + STOPPED_COOLDOWN;
    state.phase.send_replace(Phase::Failed { cause: cause.clone(), retry_at });
    supervisor.connector.close_connections(cause).await;
    directories.remove_temporary().await;
}

impl Supervisor<'_> {
    async fn run_restart_loop(&mut self, mut start_delay: Duration) -> Infallible {
        loop {
            self.wait_for_start_trigger(start_delay).await;
            let result = self.start_server().await;
            self.login_id = self.state.login_id();
            // Requests that asked for a start get this result, so their notification is discarded.
            self.state.start_requested.notified().now_or_never();
            start_delay = match result {
                Ok(session) => self.run_session(Arc::new(session)).await,
                Err(error) => self.handle_failed_start(error).await,
            };
        }
    }

    /// Waits for `delay` to pass, for a request or for a new login, whichever is first.
    async fn wait_for_start_trigger(&self, delay: Duration) {
        if delay.is_zero() {
            return;
        }
        tokio::select! {
            _ = timeout(delay, self.state.start_requested.notified()) => {}
            _ = self.state.wait_for_login_change(self.login_id) => {}
        }
    }

    async fn start_server(&mut self) -> Result<UpstreamSession, UpstreamError> {
        let state = self.state;
        let start_permit =
            if state.is_stdio() { state.context.acquire_start_permit().await } else { None };
        let release_permit = async {
            sleep(START_PERMIT_TIMEOUT).await;
            drop(start_permit);
            pending().await
        };
        let start_timeout = state.start_timeout();
        let started_at = Instant::now();
        let connect = async {
            self.directories.create_all().map_err(|error| {
                UpstreamError::Unavailable(ErrorCause::CreateDirectory(error).into())
            })?;
            self.connector.connect(&state.build_connection_options()).await
        };
        let result = tokio::select! {
            result = timeout(start_timeout, connect) => result,
            never = release_permit => never,
        };
        let result = result.unwrap_or_else(|_| {
            self.connector.record_timeout();
            let cause = ErrorCause::StartTimeout {
                timeout: start_timeout,
                output: state.log.capture_tail(),
            };
            Err(UpstreamError::Unavailable(cause.into()))
        });
        state.set_startup_duration(result.is_ok().then(|| started_at.elapsed()));
        result
    }

    /// Publishes the error and waits for the cooldown. Returns the delay before the next start.
    async fn handle_failed_start(&mut self, error: UpstreamError) -> Duration {
        let delay = match error {
            // Only a request, a reload or a new login causes another attempt.
            UpstreamError::Unauthorized(_) => Duration::MAX,
            _ => self.backoff.next_delay(),
        };
        let cause = Arc::new(ErrorCause::StartFailed(error.into_cause()));
        self.state.publish_error(cause.clone());
        let retry_at = Instant::now() + self.compute_cooldown(delay);
        self.state.phase.send_replace(Phase::Failed { cause: cause.clone(), retry_at });
        self.close_and_cool_down(cause, delay).await
    }

    /// Serves `session` until it ends, and closes it. Returns the delay before the next start.
    async fn run_session(&mut self, session: Arc<UpstreamSession>) -> Duration {
        let state = self.state;
        let started_at = Instant::now();
        state.mark_used();
        state.phase.send_replace(Phase::Ready(session.clone()));
        let end = wait_for_session_end(state, &session, self.connector.detected_era()).await;
        let uptime = started_at.elapsed();
        if let Some(metrics) = &*state.context.metrics.load() {
            metrics.record_session_duration(
                Some(&state.server_name),
                state.peer(),
                Some(session.version),
                uptime,
            );
        }
        drop(session);
        let SessionEnd::Failed(cause) = end else {
            tracing::info!(
                "server `{}` is idle, and is stopped until it is called",
                state.server_name
            );
            self.connector.close_connections(ErrorCause::Stopped.into()).await;
            return IDLE_RESTART_INTERVAL;
        };
        tracing::warn!("server `{}` will be started again: {cause}", state.server_name);
        // Waiting requests are not woken, because they wait for the result of the next start.
        state.phase.send_if_modified(|phase| {
            *phase = Phase::Pending;
            false
        });
        self.login_id = state.login_id();
        let delay = self.backoff.next_delay_after(uptime);
        self.close_and_cool_down(cause, delay).await
    }

    /// Closes the connections while the cooldown passes. Returns the rest of `delay`.
    async fn close_and_cool_down(&mut self, cause: Arc<ErrorCause>, delay: Duration) -> Duration {
        let cooldown = self.compute_cooldown(delay);
        tokio::join!(self.connector.close_connections(cause), sleep(cooldown));
        delay - cooldown
    }

    /// The first part of a restart `delay`, which a request cannot shorten.
    fn compute_cooldown(&self, delay: Duration) -> Duration {
        if self.state.is_stdio() { delay.min(MAX_RESTART_COOLDOWN) } else { Duration::ZERO }
    }
}

/// Runs the session's background work until the session ends.
async fn wait_for_session_end(
    state: &InstanceState,
    session: &UpstreamSession,
    detected_era: Option<Era>,
) -> SessionEnd {
    let background_work = async {
        tokio::join!(
            sync_lists(state, session, detected_era),
            listen_for_list_changes(session),
            relay_client_settings(state, session),
        )
        .0
    };
    tokio::select! {
        cause = session.connection.wait_until_closed() => {
            // Without an error, a server that always exits before it has listed its tools would
            // keep the gateway from becoming ready.
            if state.report().listing.is_none() {
                state.publish_error(cause.clone());
            }
            SessionEnd::Failed(cause)
        }
        () = wait_for_suspension(state, session) => SessionEnd::Suspended,
        () = wait_for_logout(state, session) => SessionEnd::Failed(ErrorCause::LoggedOut.into()),
        never = background_work => match never {},
    }
}

/// Meanwhile, invalidates the lists at each new login, because lists may depend on the account.
async fn wait_for_logout(state: &InstanceState, session: &UpstreamSession) {
    let mut login_id = state.login_id();
    while let Some(new_login_id) = state.wait_for_login_change(login_id).await {
        login_id = Some(new_login_id);
        session.connection.router.invalidate_lists();
    }
}

/// Waits for a suspend request that finds the instance idle and its tools listed.
async fn wait_for_suspension(state: &InstanceState, session: &UpstreamSession) {
    let mut is_suspended = false;
    while !is_suspended {
        state.suspend_requested.notified().await;
        // The decision is made under the lock of `phase`, so a concurrent request either prevents
        // the suspension or waits for a new start.
        state.phase.send_if_modified(|phase| {
            is_suspended = state.is_idle() && session.tool_list_status.borrow().revision.is_some();
            if is_suspended {
                *phase = Phase::Pending;
            }
            false
        });
    }
}

/// Forwards changes of the dedicated client's log level and roots to a legacy server.
async fn relay_client_settings(state: &InstanceState, session: &UpstreamSession) {
    let (Some(client), Era::Legacy) = (state.dedicated_client(), session.era()) else { return };
    let mut log_level = client.log_level.subscribe();
    let mut roots_changed = client.roots_changed.subscribe();
    // A new session needs the level that the client set earlier.
    log_level.mark_changed();
    loop {
        tokio::select! {
            _ = roots_changed.changed() => {
                let _ = session.connection.send_notification(method::ROOTS_CHANGED).await;
            }
            _ = log_level.changed() => {
                let Some(level) = *log_level.borrow_and_update() else { continue };
                session.set_log_level(level, |current| current != Some(level)).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;
    use tokio::sync::watch;

    use super::*;
    use crate::{
        config::{ConnectionConfig, StdioConfig, TransportConfig},
        process::SpawnError,
        storage::StateDirectory,
        upstream::instance::{context::UpstreamContext, state::Timeouts, status::Health},
    };

    /// A supervised instance whose every start fails at once, because its `cwd` does not exist.
    struct FailingInstance {
        state: Arc<InstanceState>,
        phase: watch::Receiver<Phase>,
        _directory: TempDir,
    }

    impl FailingInstance {
        fn start() -> FailingInstance {
            let directory = TempDir::new().unwrap();
            let context = UpstreamContext::new(None, StateDirectory::new(directory.path().into()));
            let stdio =
                StdioConfig { cwd: directory.path().join("missing"), ..StdioConfig::default() };
            let config = ConnectionConfig { transport: TransportConfig::Stdio(stdio), era: None };
            let timeouts =
                Timeouts { start: Duration::from_secs(60), input: Duration::from_secs(60) };
            let state =
                Arc::new(InstanceState::new(&context, "test", config, timeouts, None, None));
            let phase = state.phase.subscribe();
            tokio::spawn(supervise_instance(state.clone(), Default::default(), Default::default()));
            FailingInstance { state, phase, _directory: directory }
        }

        /// Waits for `attempt_count` more failed starts, and returns how long that took.
        async fn wait_for_attempts(&mut self, attempt_count: usize) -> Duration {
            let started_at = Instant::now();
            for _ in 0..attempt_count {
                self.phase.changed().await.unwrap();
            }
            started_at.elapsed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn restart_delay_doubles_up_to_one_minute() {
        let mut instance = FailingInstance::start();
        assert_eq!(instance.wait_for_attempts(1).await, Duration::ZERO);
        for base_ms in
            [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 60_000, 60_000]
        {
            let delay_ms = instance.wait_for_attempts(1).await.as_millis();
            // Jitter adds up to 25%, and each of the two timers rounds up to a millisecond.
            let expected_ms = base_ms..=base_ms * 5 / 4 + 2;
            assert!(expected_ms.contains(&delay_ms), "{delay_ms} is outside {expected_ms:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn request_during_the_cooldown_fails_without_a_start() {
        let mut instance = FailingInstance::start();
        instance.wait_for_attempts(12).await;
        sleep(MAX_RESTART_COOLDOWN - Duration::from_secs(1)).await;
        assert!(instance.state.wait_for_session().await.is_err());
        assert!(instance.wait_for_attempts(1).await > Duration::from_secs(55));
    }

    #[tokio::test(start_paused = true)]
    async fn request_after_the_cooldown_starts_the_server_at_once() {
        let mut instance = FailingInstance::start();
        instance.wait_for_attempts(12).await;
        sleep(MAX_RESTART_COOLDOWN + Duration::from_secs(1)).await;
        let requested_at = Instant::now();
        assert!(instance.state.wait_for_session().await.is_err());
        assert!(instance.phase.has_changed().unwrap());
        assert_eq!(requested_at.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn health_carries_the_typed_cause_of_a_failed_start() {
        let mut instance = FailingInstance::start();
        instance.wait_for_attempts(1).await;
        let Health::Failed(error) = instance.state.status().health else {
            panic!("expected `Health::Failed`");
        };
        assert!(matches!(
            error.cause(),
            ErrorCause::Spawn(SpawnError::InvalidWorkingDirectory { .. })
        ));
    }
}
