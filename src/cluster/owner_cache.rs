//! A bounded cache of each caller's owner replica.

use std::time::Instant;

use quick_cache::{DefaultHashBuilder, Lifecycle, UnitWeighter, sync::Cache};

/// After an eviction, the caller's next request reads its lease from Redis again.
const MAX_CACHED_OWNERS: usize = 100_000;

/// Maps a caller's id to its owner. Entries do not expire, because a stale entry is the fallback
/// while Redis is down.
pub(super) type OwnerCache =
    Cache<[u8; 16], CachedOwner, UnitWeighter, DefaultHashBuilder, EvictionCounter>;

#[derive(Clone)]
pub(super) struct CachedOwner {
    pub node_id: String,
    /// When Redis last confirmed the lease.
    pub confirmed_at: Instant,
}

#[derive(Clone)]
pub(super) struct EvictionCounter;

impl Lifecycle<[u8; 16], CachedOwner> for EvictionCounter {
    type RequestState = ();

    fn on_evict(&self, _state: &mut (), _caller_id: [u8; 16], _owner: CachedOwner) {
        record_limit_hit!(MAX_CACHED_OWNERS);
    }
}

pub(super) fn create_owner_cache() -> OwnerCache {
    Cache::with(
        MAX_CACHED_OWNERS,
        MAX_CACHED_OWNERS as u64,
        UnitWeighter,
        DefaultHashBuilder::default(),
        EvictionCounter,
    )
}
