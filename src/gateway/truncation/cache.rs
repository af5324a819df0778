//! Caches the complete text of truncated results, under handles that are sealed to one caller.
//!
//! Eviction removes the oldest entry of the caller that uses the largest share of the cache, so one
//! caller cannot evict the results of the others. A general-purpose cache has no such policy.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::storage::{self, Purpose, Sealer};

const RESULT_TTL: Duration = Duration::from_secs(3600);
const MAX_CACHED_RESULT_BYTES: usize = 256 << 20;
const MAX_CACHED_RESULTS: usize = 4096;

/// The key is short because the model has to copy the handle. The seal makes a handle unguessable.
type CacheKey = [u8; 6];

/// `T` identifies the origin of a result, so that access can be checked again on each read.
pub struct ResultCache<T> {
    state: Mutex<CacheState<T>>,
}

struct CacheState<T> {
    /// In insertion order.
    entries: IndexMap<CacheKey, CacheEntry<T>>,
    total_bytes: usize,
}

struct CacheEntry<T> {
    origin: T,
    owner_id: [u8; 16],
    text: Arc<str>,
    _expiry_task: AbortOnDropHandle<()>,
}

impl<T: Clone + Send + 'static> ResultCache<T> {
    pub fn new() -> Arc<ResultCache<T>> {
        let state = CacheState { entries: IndexMap::new(), total_bytes: 0 };
        Arc::new(ResultCache { state: Mutex::new(state) })
    }

    /// Caches `text` for `RESULT_TTL`, and returns a handle that only the owner of `sealer` can use.
    pub fn insert(self: &Arc<Self>, sealer: &Sealer, origin: T, text: Arc<str>) -> String {
        let key: CacheKey = storage::random_bytes();
        let weak_cache = Arc::downgrade(self);
        let expiry_task = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(RESULT_TTL).await;
            if let Some(cache) = weak_cache.upgrade() {
                cache.state.lock().remove(&key);
            }
        }));
        let entry = CacheEntry { origin, owner_id: sealer.owner, text, _expiry_task: expiry_task };
        self.state.lock().insert(key, entry);
        sealer.seal(Purpose::Result, &key)
    }

    /// Returns `None` if `handle` is invalid, belongs to another caller, has expired or was evicted.
    pub fn get(&self, sealer: &Sealer, handle: &str) -> Option<(T, Arc<str>)> {
        let key: CacheKey =
            sealer.open(Purpose::Result, handle.trim().as_bytes())?.try_into().ok()?;
        self.state.lock().entries.get(&key).map(|entry| (entry.origin.clone(), entry.text.clone()))
    }
}

impl<T> CacheState<T> {
    fn insert(&mut self, key: CacheKey, entry: CacheEntry<T>) {
        self.evict_until_fits(entry.text.len());
        self.total_bytes += entry.text.len();
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &CacheKey) {
        if let Some(entry) = self.entries.shift_remove(key) {
            self.total_bytes -= entry.text.len();
        }
    }

    /// Evicts entries until both limits allow one more entry of `entry_bytes`, or the cache is empty.
    fn evict_until_fits(&mut self, entry_bytes: usize) {
        loop {
            let exceeds_byte_limit = record_limit_hit!(
                MAX_CACHED_RESULT_BYTES,
                self.total_bytes + entry_bytes > MAX_CACHED_RESULT_BYTES
            );
            let is_at_count_limit =
                record_limit_hit!(MAX_CACHED_RESULTS, self.entries.len() >= MAX_CACHED_RESULTS);
            if !exceeds_byte_limit && !is_at_count_limit {
                return;
            }
            // A caller's share is measured in the unit of the limit that was reached.
            let weights = self.entries.values().map(|entry| {
                (entry.owner_id, if is_at_count_limit { 1 } else { entry.text.len() })
            });
            let index = storage::select_eviction_index(weights);
            let Some((&key, _)) = self.entries.get_index(index) else { return };
            self.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::StateDirectory;

    fn create_sealer() -> Sealer {
        let directory = tempfile::tempdir().unwrap();
        storage::load_sealer_or_ephemeral(&StateDirectory::new(directory.path().into()))
    }

    #[tokio::test(start_paused = true)]
    async fn oldest_result_is_evicted_at_byte_limit() {
        let sealer = create_sealer();
        let cache = ResultCache::new();
        let text: Arc<str> = "x".repeat(MAX_CACHED_RESULT_BYTES / 4).into();
        let handles = [(); 5].map(|origin| cache.insert(&sealer, origin, text.clone()));
        let is_cached = handles.map(|handle| cache.get(&sealer, &handle).is_some());
        assert_eq!(is_cached, [false, true, true, true, true]);
        assert_eq!(cache.state.lock().total_bytes, MAX_CACHED_RESULT_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn results_expire_after_ttl() {
        let sealer = create_sealer();
        let cache = ResultCache::new();
        let handles = [(); 5].map(|origin| cache.insert(&sealer, origin, "text".into()));
        tokio::time::sleep(RESULT_TTL + Duration::from_secs(1)).await;
        assert_eq!(handles.map(|handle| cache.get(&sealer, &handle).is_some()), [false; 5]);
        assert_eq!(cache.state.lock().total_bytes, 0);
    }
}
