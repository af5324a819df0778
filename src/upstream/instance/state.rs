//! The state of one instance, shared by its handle, its leases and its tasks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    context::UpstreamContext,
    status::{Health, InstanceReport, InstanceStatus},
    tenant::Tenant,
};
use crate::{
    config::{ConnectionConfig, ServerConfig, TransportConfig},
    oauth::{OAuthClient, TokenManager},
    telemetry::Peer,
    upstream::{
        client_channels::ClientChannels,
        error::{ErrorCause, InstanceError, UpstreamError},
        listing::Listing,
        rpc::{ConnectionOptions, RouterOptions, SubscriptionRegistry},
        server_log::ServerLog,
        session::UpstreamSession,
    },
};

// How often an instance checks for a login that another process has stored.
const PRIMARY_LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
const TENANT_LOGIN_POLL_INTERVAL: Duration = Duration::from_secs(5);

pub struct InstanceState {
    pub server_name: Arc<str>,
    /// The server's settings, with this instance's directories applied.
    pub config: ConnectionConfig,
    pub context: Arc<UpstreamContext>,
    pub timeouts: Mutex<Timeouts>,
    pub phase: watch::Sender<Phase>,
    pub subscriptions: Arc<SubscriptionRegistry>,
    pub log: Arc<ServerLog>,
    /// Notified when a request is waiting for the server to start.
    pub start_requested: Notify,
    /// Notified to stop the server until it is next called. Ignored while the instance is leased.
    pub suspend_requested: Notify,
    /// Cancelled when the last holder is dropped or the gateway shuts down.
    pub shutdown: CancellationToken,
    /// `None` for a primary instance.
    tenant: Option<Arc<Tenant>>,
    token_manager: Option<Arc<TokenManager>>,
    /// A listing from the disk cache or from the primary instance.
    cached_listing: Option<Arc<Listing>>,
    published: Mutex<PublishedState>,
    /// One for the `Instance`, plus one for each `Lease`.
    holder_count: AtomicUsize,
    last_used_at: Mutex<Instant>,
}

/// The settings that a reload changes without a restart.
pub struct Timeouts {
    pub start: Duration,
    pub input: Duration,
}

impl Timeouts {
    pub fn from_config(server: &ServerConfig) -> Timeouts {
        Timeouts { start: server.start_timeout, input: server.input_timeout }
    }
}

pub enum Phase {
    /// The server is not running. A request starts it and waits.
    Pending,
    Ready(Arc<UpstreamSession>),
    /// The server could not be started. Until `retry_at`, requests fail without a new attempt.
    Failed {
        cause: Arc<ErrorCause>,
        retry_at: Instant,
    },
}

#[derive(Default)]
struct PublishedState {
    listing: Option<Arc<Listing>>,
    error: Option<InstanceError>,
    startup_duration: Option<Duration>,
}

impl InstanceState {
    /// The new state has one holder.
    pub fn new(
        context: &Arc<UpstreamContext>,
        server_name: &str,
        config: ConnectionConfig,
        timeouts: Timeouts,
        tenant: Option<Arc<Tenant>>,
        cached_listing: Option<Arc<Listing>>,
    ) -> InstanceState {
        let caller_id = tenant.as_ref().map(|tenant| tenant.caller.id);
        let token_manager =
            OAuthClient::for_server(&context.state_directory, server_name, &config, caller_id).map(
                |client| TokenManager::new(client, context.tasks.clone(), context.shutdown.clone()),
            );
        InstanceState {
            server_name: server_name.into(),
            config,
            context: context.clone(),
            timeouts: Mutex::new(timeouts),
            phase: watch::Sender::new(Phase::Pending),
            subscriptions: Arc::default(),
            log: Arc::new(ServerLog::new(server_name.into())),
            start_requested: Notify::new(),
            suspend_requested: Notify::new(),
            shutdown: context.shutdown.child_token(),
            tenant,
            token_manager,
            cached_listing,
            published: Mutex::default(),
            holder_count: AtomicUsize::new(1),
            last_used_at: Mutex::new(Instant::now()),
        }
    }

    pub fn is_stdio(&self) -> bool {
        matches!(self.config.transport, TransportConfig::Stdio(_))
    }

    pub fn start_timeout(&self) -> Duration {
        self.timeouts.lock().start
    }

    pub fn peer(&self) -> Peer<'_> {
        match &self.config.transport {
            TransportConfig::Stdio(_) => Peer::Stdio,
            TransportConfig::Http(http) => Peer::Http {
                address: http.url.expose().host_str().unwrap_or_default(),
                port: http.url.expose().port_or_known_default().unwrap_or_default(),
            },
        }
    }

    /// The client that this instance serves, if it serves only one.
    pub fn dedicated_client(&self) -> Option<&ClientChannels> {
        match &self.tenant {
            Some(tenant) => tenant.client.as_ref(),
            None => self.context.dedicated_client.as_ref(),
        }
    }

    pub fn build_connection_options(&self) -> ConnectionOptions<'_> {
        ConnectionOptions {
            transport: &self.config.transport,
            reaper: &self.context.reaper,
            token_manager: self.token_manager.as_ref(),
            router: RouterOptions {
                log: self.log.clone(),
                subscriptions: self.subscriptions.clone(),
                dedicated_client: self.dedicated_client().map(|client| client.events.clone()),
                input_timeout: self.timeouts.lock().input,
            },
        }
    }

    /// Identifies the current OAuth login, if there is one.
    pub fn login_id(&self) -> Option<[u8; 8]> {
        self.token_manager.as_ref()?.login_id()
    }

    /// Waits until the login id differs from `previous`, and returns it. Without OAuth, never returns.
    pub async fn wait_for_login_change(&self, previous: Option<[u8; 8]>) -> Option<[u8; 8]> {
        let Some(token_manager) = &self.token_manager else { return std::future::pending().await };
        let poll_interval = match self.tenant {
            Some(_) => TENANT_LOGIN_POLL_INTERVAL,
            None => PRIMARY_LOGIN_POLL_INTERVAL,
        };
        token_manager.wait_for_login_change(previous, poll_interval).await
    }

    pub fn add_holder(&self) {
        self.holder_count.fetch_add(1, Ordering::SeqCst);
    }

    /// Removing the last holder stops the instance.
    pub fn remove_holder(&self) {
        if self.holder_count.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.shutdown.cancel();
        }
    }

    pub fn mark_used(&self) {
        *self.last_used_at.lock() = Instant::now();
    }

    /// Whether the `Instance` is the only holder.
    pub fn is_idle(&self) -> bool {
        self.holder_count.load(Ordering::SeqCst) == 1
    }

    /// `None` while the instance is leased.
    pub fn idle_time(&self) -> Option<Duration> {
        self.is_idle().then(|| self.last_used_at.lock().elapsed())
    }

    pub fn current_session(&self) -> Option<Arc<UpstreamSession>> {
        match &*self.phase.borrow() {
            Phase::Ready(session) if !session.connection.is_closed() => Some(session.clone()),
            _ => None,
        }
    }

    /// Returns the open session, or requests a start and returns the result of that one attempt.
    /// The supervisor bounds the wait.
    pub async fn wait_for_session(&self) -> Result<Arc<UpstreamSession>, UpstreamError> {
        let mut phase = self.phase.subscribe();
        let mut has_waited = false;
        loop {
            match &*phase.borrow_and_update() {
                Phase::Ready(session) if has_waited || !session.connection.is_closed() => {
                    return Ok(session.clone());
                }
                Phase::Failed { cause, retry_at } if has_waited || Instant::now() < *retry_at => {
                    return Err(UpstreamError::Unavailable(cause.clone()));
                }
                _ => self.start_requested.notify_one(),
            }
            has_waited = phase.changed().await.is_ok();
        }
    }

    pub fn report(&self) -> InstanceReport {
        let published = self.published.lock();
        InstanceReport {
            listing: published.listing.clone(),
            error: published.error.as_ref().map(|error| error.message().clone()),
            startup_duration: published.startup_duration,
        }
    }

    pub fn status(&self) -> InstanceStatus {
        let error = self.published.lock().error.clone();
        let health = match (error, self.current_session()) {
            (Some(error), _) => Health::Failed(error),
            (None, Some(session)) => Health::Running(session.version),
            (None, None) => Health::Waiting,
        };
        InstanceStatus {
            caller: self.tenant.as_ref().map(|tenant| tenant.caller.clone()),
            health,
            lease_count: self.holder_count.load(Ordering::Relaxed) - 1,
            log: self.log.clone(),
        }
    }

    /// The published listing, or else the cached one.
    pub fn latest_listing(&self) -> Option<Arc<Listing>> {
        self.published.lock().listing.clone().or_else(|| self.cached_listing.clone())
    }

    pub fn set_startup_duration(&self, duration: Option<Duration>) {
        self.published.lock().startup_duration = duration;
    }

    /// Publishes `listing`, and sets or clears the instance's error according to `tools_error`. An
    /// empty listing that comes with an error is not published.
    pub fn publish_listing(&self, listing: Listing, tools_error: Option<Arc<ErrorCause>>) {
        let mut published = self.published.lock();
        let mut has_changed = tools_error.is_none() && published.error.take().is_some();
        let is_usable = tools_error.is_none() || listing.lists != Default::default();
        if is_usable && published.listing.as_deref() != Some(&listing) {
            published.listing = Some(Arc::new(listing));
            has_changed = true;
        }
        drop(published);
        if let Some(cause) = tools_error {
            self.publish_error(cause);
        }
        if has_changed {
            self.notify_change();
        }
    }

    /// Only the first of consecutive errors is logged as a warning and announced.
    pub fn publish_error(&self, cause: Arc<ErrorCause>) {
        let error = InstanceError::new(cause);
        let was_failing = self.published.lock().error.replace(error.clone()).is_some();
        if was_failing {
            tracing::debug!("server `{}`: {error}", self.server_name);
            return;
        }
        tracing::warn!("server `{}`: {error}", self.server_name);
        self.notify_change();
    }

    fn notify_change(&self) {
        match &self.tenant {
            Some(tenant) => tenant.notify_change(),
            None => self.context.notify_change(),
        }
    }
}
