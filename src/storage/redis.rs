//! The connection to a cluster's Redis.
//!
//! While the connection is down, every command fails immediately and a background task reconnects.

use std::{
    io,
    sync::{Arc, LazyLock, Weak, atomic::AtomicU32},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use backon::{ConstantBuilder, Retryable};
use base64::{Engine, prelude::BASE64_STANDARD};
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisError, RedisResult, ScriptInvocation,
    TlsCertificates, aio::MultiplexedConnection,
};
use tokio::{
    sync::{Notify, OnceCell, watch},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use super::{
    error::StorageError,
    permit_table::{PERMIT_RENEWAL_INTERVAL, PermitTable},
    seal::{Sealer, random_bytes},
};
use crate::config::{ClusterConfig, NetworkConfig};

/// After an outage, every replica has this long to restore its heartbeat, leases and permits
/// before another replica can take over a lease.
pub const RECOVERY_GRACE_PERIOD: Duration = Duration::from_secs(3);
const REDIS_TIMEOUT: Duration = Duration::from_secs(2);
/// The delay does not grow, because a replica must reconnect well within `RECOVERY_GRACE_PERIOD`
/// however long the outage was.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

/// KEYS: the bucket. ARGV: the last known `full_at` and the time to add, both in microseconds.
const RESTORE_BUCKET_SCRIPT: &str = "local now = redis.call('TIME')[1] * 1000000
local full_at = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), ARGV[1], now) + ARGV[2]
redis.call('SET', KEYS[1], full_at, 'PX', math.ceil((full_at - now) / 1000) + 1000)";

/// The tasks of [`RedisClient::spawn_command`].
static BACKGROUND_COMMANDS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

pub struct RedisClient {
    /// The error of an unusable URL or certificate is reported by each connection attempt.
    client: RedisResult<Client>,
    state: ArcSwap<ConnectionState>,
    first_attempt: OnceCell<()>,
    /// Derived from `cluster.secret` and part of every key, so gateways with different secrets
    /// form separate clusters in one Redis.
    pub(super) cluster_id: String,
    pub sealer: Sealer,
    /// The random id of this process.
    pub node_id: String,
    /// The number of replicas that accepted callers at the last heartbeat.
    pub replica_count: AtomicU32,
    /// Signalled after an outage, in which Redis may have lost its data.
    pub reconnected: watch::Sender<()>,
    /// Signalled after this replica has missed heartbeats, so its callers may have new owners.
    pub rejoined: Notify,
    pub(super) permits: PermitTable,
}

enum ConnectionState {
    NotAttempted,
    Up { connection: MultiplexedConnection, connected_at: Instant },
    Down(StorageError),
}

impl RedisClient {
    /// Creates a client that connects on its first command.
    pub fn new(config: &ClusterConfig, network: &NetworkConfig) -> Arc<RedisClient> {
        let secret = config.secret.expose().as_bytes();
        Arc::new(RedisClient {
            client: build_client(config.redis_url.expose(), network),
            state: ArcSwap::from_pointee(ConnectionState::NotAttempted),
            first_attempt: OnceCell::new(),
            cluster_id: hex::encode(&blake3::derive_key("trunkline cluster name v1", secret)[..4]),
            sealer: Sealer::from_key(blake3::derive_key("trunkline cluster seal v1", secret)),
            node_id: hex::encode(random_bytes::<8>()),
            replica_count: AtomicU32::new(1),
            reconnected: watch::Sender::default(),
            rejoined: Notify::new(),
            permits: PermitTable::default(),
        })
    }

    /// Builds a Redis key. Keys are a stored format that replicas of different releases share.
    pub fn build_key(&self, kind: &str, id: &[u8]) -> String {
        format!("trunkline:v1:{}:{kind}:{}", self.cluster_id, hex::encode(id))
    }

    /// The age of the connection, or `None` while it is down.
    pub fn uptime(&self) -> Option<Duration> {
        match **self.state.load() {
            ConnectionState::Up { connected_at, .. } => Some(connected_at.elapsed()),
            _ => None,
        }
    }

    /// Whether the connection is up and younger than [`RECOVERY_GRACE_PERIOD`].
    pub fn is_in_grace_period(&self) -> bool {
        self.uptime().is_some_and(|uptime| uptime < RECOVERY_GRACE_PERIOD)
    }

    pub(super) async fn run_command<T: FromRedisValue>(
        self: &Arc<Self>,
        command: &Cmd,
    ) -> Result<T, StorageError> {
        let mut connection = self.get_connection().await?;
        command.query_async(&mut connection).await.map_err(|error| self.mark_down(&error))
    }

    pub async fn run_script<T: FromRedisValue>(
        self: &Arc<Self>,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StorageError> {
        let mut connection = self.get_connection().await?;
        script.invoke_async(&mut connection).await.map_err(|error| self.mark_down(&error))
    }

    /// Runs `command` in a background task and discards the result.
    pub fn spawn_command(self: &Arc<Self>, command: Cmd) {
        let client = self.clone();
        BACKGROUND_COMMANDS.spawn(async move { client.run_command::<()>(&command).await });
    }

    /// Restores a bucket after an outage: raises the stored value to at least `full_at`, and then
    /// adds `unreported_nanos`, this replica's usage during the outage.
    pub fn restore_bucket(self: &Arc<Self>, key: [u8; 16], full_at: u64, unreported_nanos: u64) {
        let mut command = redis::cmd("EVAL");
        command.arg((RESTORE_BUCKET_SCRIPT, 1, self.build_key("bucket", &key)));
        command.arg((full_at / 1000, unreported_nanos / 1000));
        self.spawn_command(command);
    }

    async fn get_connection(self: &Arc<Self>) -> Result<MultiplexedConnection, StorageError> {
        if !self.first_attempt.initialized() {
            // Boxed so that the large connection future is not part of every command's future.
            Box::pin(self.first_attempt.get_or_init(async || {
                let _ = self.connect().await;
                tokio::spawn(maintain_connection(Arc::downgrade(self)));
            }))
            .await;
        }
        match &**self.state.load() {
            ConnectionState::Up { connection, .. } => Ok(connection.clone()),
            ConnectionState::Down(error) => Err(error.clone()),
            ConnectionState::NotAttempted => Err(StorageError::RedisNotReached),
        }
    }

    /// Makes one connection attempt and stores its result in `state`.
    async fn connect(&self) -> Result<(), StorageError> {
        let connection = self.open_connection().await.map_err(|error| self.mark_down(&error))?;
        let state = ConnectionState::Up { connection, connected_at: Instant::now() };
        if matches!(*self.state.swap(Arc::new(state)), ConnectionState::Down(_)) {
            tracing::info!("Redis can be reached again");
            self.reconnected.send_replace(());
        }
        Ok(())
    }

    async fn open_connection(&self) -> RedisResult<MultiplexedConnection> {
        let client = self.client.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(REDIS_TIMEOUT))
            .set_response_timeout(Some(REDIS_TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        // A Redis that is loading, out of memory or read-only still accepts connections.
        redis::cmd("SET")
            .arg((self.build_key("probe", &[]), 1, "PX", 1000))
            .exec_async(&mut connection)
            .await?;
        Ok(connection)
    }

    /// Discards the connection after any error, and logs the start of an outage.
    fn mark_down(&self, cause: &RedisError) -> StorageError {
        record_limit_hit!(REDIS_TIMEOUT, cause.is_timeout());
        let error = StorageError::RedisUnavailable { cause: cause.to_string() };
        let previous = self.state.swap(Arc::new(ConnectionState::Down(error.clone())));
        if !matches!(*previous, ConnectionState::Down(_)) {
            tracing::warn!(
                "{error}; this replica enforces the last known blocks and its share of each limit"
            );
        }
        error
    }
}

fn build_client(url: &str, network: &NetworkConfig) -> RedisResult<Client> {
    if network.certificates.is_empty() || !url.starts_with("rediss") {
        return Client::open(url);
    }
    let encode_pem = |der| {
        let encoded = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n")
    };
    let roots: String = network.certificates.iter().map(encode_pem).collect();
    Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert: Some(roots.into()) })
}

/// Reconnects after an outage and renews this replica's permits, until `client` is dropped.
// Not an `async fn`: `get_connection` spawns this future and is reachable from it, so the compiler
// cannot infer `Send`.
fn maintain_connection(client: Weak<RedisClient>) -> impl Future<Output = ()> + Send {
    let backoff = ConstantBuilder::new().with_delay(RECONNECT_INTERVAL).without_max_times();
    async move {
        let mut renewed_at = Instant::now();
        loop {
            let _ = (|| reconnect_if_down(&client)).retry(backoff).sleep(sleep).await;
            let Some(client) = client.upgrade() else { return };
            if renewed_at.elapsed() > PERMIT_RENEWAL_INTERVAL {
                renewed_at = Instant::now();
                let send_command = |command| client.spawn_command(command);
                client.permits.renew_permits(client.is_in_grace_period(), send_command);
            }
            drop(client);
            sleep(RECONNECT_INTERVAL).await;
        }
    }
}

async fn reconnect_if_down(client: &Weak<RedisClient>) -> Result<(), StorageError> {
    match client.upgrade() {
        Some(client) if client.uptime().is_none() => client.connect().await,
        _ => Ok(()),
    }
}

/// Waits for background commands before the process exits, so that its locks and permits are
/// released instead of left to expire.
pub async fn flush_background_commands() {
    BACKGROUND_COMMANDS.close();
    let _ = timeout(REDIS_TIMEOUT, BACKGROUND_COMMANDS.wait()).await;
}
