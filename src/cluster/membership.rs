//! Heartbeats, and the leases that assign each caller to an owner replica.
//!
//! A lease names a replica, and is valid while that replica sends heartbeats and is not draining.
//! One heartbeat per replica therefore renews the leases of all its callers.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use redis::Script;
use url::Url;

use super::{
    owner_cache::{CachedOwner, OwnerCache, create_owner_cache},
    replica::Replica,
};
use crate::{
    config::NetworkConfig,
    storage::{Purpose, RECOVERY_GRACE_PERIOD, RedisClient, StorageError},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The time after a replica's last heartbeat until its callers can get a new owner.
const HEARTBEAT_TTL_SECONDS: u64 = 6;
/// The lifetime of the lease of a caller who sends no requests.
const LEASE_TTL_SECONDS: u64 = 7 * 86_400;
/// How long a cached owner is used without confirmation from Redis.
const OWNER_CACHE_TTL: Duration = Duration::from_secs(1);

static HEARTBEAT_SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));
static CLAIM_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));

/// Why a caller's owner replica cannot be determined.
#[derive(Debug, thiserror::Error)]
pub enum OwnerError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the cluster's Redis is recovering from an outage")]
    Recovering,
    #[error("the owner replica has stopped sending heartbeats")]
    ReplicaLost,
}

/// This replica's membership of the cluster.
pub struct Membership {
    pub redis: Arc<RedisClient>,
    /// Sealed, so that write access to Redis is not enough to receive forwarded requests.
    sealed_address: String,
    network: NetworkConfig,
    is_draining: AtomicBool,
    last_heartbeat_at: Mutex<Option<Instant>>,
    /// Set from a failed heartbeat until the end of the grace period. Redis may have lost leases.
    has_missed_heartbeat: AtomicBool,
    /// The other replicas, by node id.
    peers: ArcSwap<HashMap<String, Arc<Replica>>>,
    owners: OwnerCache,
}

/// One row of the heartbeat script's reply.
struct LiveReplica {
    node_id: String,
    accepts_callers: bool,
    sealed_address: String,
}

impl Membership {
    /// Sends the first heartbeat, whether or not it succeeds, and starts sending them periodically.
    pub async fn join(
        redis: &Arc<RedisClient>,
        address: &Url,
        network: &NetworkConfig,
    ) -> Arc<Membership> {
        let membership = Arc::new(Membership {
            redis: redis.clone(),
            sealed_address: redis.sealer.seal(Purpose::Address, address.as_str().as_bytes()),
            // Replicas connect to each other directly, without the configured proxy.
            network: NetworkConfig {
                certificates: network.certificates.clone(),
                ..NetworkConfig::default()
            },
            is_draining: AtomicBool::new(false),
            last_heartbeat_at: Mutex::default(),
            has_missed_heartbeat: AtomicBool::new(false),
            peers: ArcSwap::default(),
            owners: create_owner_cache(),
        });
        membership.refresh_peers().await;
        tokio::spawn(run_heartbeats(Arc::downgrade(&membership)));
        membership
    }

    /// Lets other replicas take over this replica's callers. Work that has already started here
    /// stays reachable for as long as this replica listens.
    pub async fn leave(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.refresh_peers().await;
    }

    /// Whether `node_id` names another replica that is alive.
    pub fn is_alive(&self, node_id: &str) -> bool {
        self.get_live_peer(node_id).is_some()
    }

    /// Finds another replica by a node id from a request. An unknown id triggers a heartbeat,
    /// because that replica may have joined since the last one.
    pub async fn find_replica(&self, node_id: &str) -> Option<Arc<Replica>> {
        if node_id != self.redis.node_id && !self.is_alive(node_id) {
            self.refresh_peers().await;
        }
        self.get_live_peer(node_id)
    }

    /// Finds the replica that owns a caller, and claims the caller if none does. Returns `None` if
    /// this replica is the owner.
    ///
    /// While Redis is down, cached owners stay valid and no new lease is granted.
    pub async fn find_owner(
        &self,
        caller_id: [u8; 16],
        allow_cached: bool,
    ) -> Result<Option<Arc<Replica>>, OwnerError> {
        let node_id = match self.owners.get(&caller_id) {
            Some(cached) if allow_cached && cached.confirmed_at.elapsed() < OWNER_CACHE_TTL => {
                cached.node_id
            }
            Some(cached) => self.claim_lease(caller_id).await.unwrap_or(cached.node_id),
            None => self.claim_lease(caller_id).await?,
        };
        if node_id == self.redis.node_id {
            return Ok(None);
        }
        self.find_replica(&node_id).await.map(Some).ok_or(OwnerError::ReplicaLost)
    }

    /// Runs `claim.lua`, and caches and returns the owner's node id.
    async fn claim_lease(&self, caller_id: [u8; 16]) -> Result<String, OwnerError> {
        if self.is_recovering() {
            return Err(OwnerError::Recovering);
        }
        let lease_key = self.build_lease_key(&caller_id);
        let mut script = CLAIM_SCRIPT.key((self.build_heartbeat_keys(), lease_key));
        script.arg((&self.redis.node_id, LEASE_TTL_SECONDS));
        let node_id: String = self.redis.run_script(&script).await?;
        let owner = CachedOwner { node_id: node_id.clone(), confirmed_at: Instant::now() };
        self.owners.insert(caller_id, owner);
        Ok(node_id)
    }

    /// Sends a heartbeat and updates `peers` from the reply.
    async fn refresh_peers(&self) {
        let previous_heartbeat_at = *self.last_heartbeat_at.lock();
        let Ok(live_replicas) = self.send_heartbeat(previous_heartbeat_at.is_some()).await else {
            for peer in self.peers.load().values() {
                tokio::spawn(peer.clone().check_health());
            }
            self.has_missed_heartbeat.store(true, Ordering::SeqCst);
            return;
        };
        *self.last_heartbeat_at.lock() = Some(Instant::now());

        let known_peers = self.peers.load_full();
        let mut peers: HashMap<_, _> = live_replicas
            .iter()
            .filter(|live| live.node_id != self.redis.node_id)
            .filter_map(|live| {
                let known_peer = known_peers.get(&live.node_id).cloned();
                Some((live.node_id.clone(), known_peer.or_else(|| self.create_peer(live))?))
            })
            .collect();
        if self.is_recovering() {
            // The other replicas may not have reconnected yet, so none is dropped.
            peers.extend(known_peers.iter().map(|(node_id, peer)| (node_id.clone(), peer.clone())));
            self.restore_leases();
        } else {
            let has_expired = previous_heartbeat_at
                .is_some_and(|time| time.elapsed().as_secs() >= HEARTBEAT_TTL_SECONDS);
            if self.has_missed_heartbeat.swap(false, Ordering::SeqCst) || has_expired {
                self.redis.rejoined.notify_waiters();
            }
            let replica_count = live_replicas.iter().filter(|live| live.accepts_callers).count();
            self.redis.replica_count.store((replica_count as u32).max(1), Ordering::Relaxed);
        }
        for peer in peers.values() {
            peer.mark_seen();
        }
        self.peers.store(Arc::new(peers));
    }

    async fn send_heartbeat(
        &self,
        has_sent_before: bool,
    ) -> Result<Vec<LiveReplica>, StorageError> {
        let mut script = HEARTBEAT_SCRIPT.key(self.build_heartbeat_keys());
        script.arg((
            &self.redis.node_id,
            HEARTBEAT_TTL_SECONDS,
            !self.is_draining.load(Ordering::SeqCst),
            &self.sealed_address,
            has_sent_before,
            RECOVERY_GRACE_PERIOD.as_secs(),
        ));
        let rows: Vec<(String, bool, String)> = self.redis.run_script(&script).await?;
        let to_replica = |(node_id, accepts_callers, sealed_address)| LiveReplica {
            node_id,
            accepts_callers,
            sealed_address,
        };
        Ok(rows.into_iter().map(to_replica).collect())
    }

    /// Returns `None` if the replica's address was not sealed with this cluster's secret.
    fn create_peer(&self, live: &LiveReplica) -> Option<Arc<Replica>> {
        let address = self.redis.sealer.open(Purpose::Address, live.sealed_address.as_bytes())?;
        let address: Url = str::from_utf8(&address).ok()?.parse().ok()?;
        Some(Arc::new(Replica::new(&live.node_id, &address, &self.network)))
    }

    fn get_live_peer(&self, node_id: &str) -> Option<Arc<Replica>> {
        let peers = self.peers.load();
        let peer = peers.get(node_id)?;
        (peer.time_since_seen().as_secs() <= HEARTBEAT_TTL_SECONDS).then(|| peer.clone())
    }

    /// Recreates any of this replica's leases that Redis has lost.
    fn restore_leases(&self) {
        for (caller_id, owner) in self.owners.iter() {
            if owner.node_id == self.redis.node_id {
                let mut command = redis::cmd("SET");
                command.arg((self.build_lease_key(&caller_id), owner.node_id));
                command.arg(("NX", "EX", LEASE_TTL_SECONDS));
                self.redis.spawn_command(command);
            }
        }
    }

    fn is_recovering(&self) -> bool {
        self.has_missed_heartbeat.load(Ordering::SeqCst) && self.redis.is_in_grace_period()
    }

    /// The `KEYS` of `heartbeat.lua`.
    fn build_heartbeat_keys(&self) -> Vec<String> {
        ["replicas", "pulse", "reunion"].map(|kind| self.redis.build_key(kind, &[])).into()
    }

    fn build_lease_key(&self, caller_id: &[u8; 16]) -> String {
        self.redis.build_key("home", caller_id)
    }
}

async fn run_heartbeats(membership: Weak<Membership>) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        let Some(membership) = membership.upgrade() else { return };
        membership.refresh_peers().await;
    }
}
