//! The in-memory state of one `[[limits]]` entry.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::error::LimitError;
use crate::{
    auth::{Caller, CallerId},
    config::{LimitConfig, LimitScope},
    storage::{BucketFile, RedisClient, TokenBucket, unix_time_nanos},
};

/// A rate with at least this period is stored on disk, so that a restart does not reset it.
const MIN_PERSISTED_PERIOD: Duration = Duration::from_secs(3600);
/// After a Redis outage, the replicas have this long to restore each bucket's earlier level before
/// they add what they used during the outage.
const RESTORE_DELAY: Duration = Duration::from_secs(1);

/// The owner of a bucket: a caller's id, or all zeros for a bucket that callers share.
pub type AccountId = CallerId;

/// A limiter is kept across reloads that do not change its entry.
pub struct Limiter {
    pub config: LimitConfig,
    pub(super) bucket: TokenBucket,
    /// `None` if the limit is kept only in this process.
    pub(super) store: Option<LimitStore>,
    /// A hash of the entry. It is part of the stored keys, so its inputs must not change.
    id: [u8; 32],
    pub(super) accounts: Mutex<HashMap<AccountId, Usage, foldhash::fast::RandomState>>,
}

pub(super) enum LimitStore {
    File(Arc<BucketFile>),
    Redis(Arc<RedisClient>),
}

/// One account's usage. A bucket is stored as the Unix time, in nanoseconds, at which it is full again.
#[derive(Default)]
pub(super) struct Usage {
    /// In a cluster, the value that Redis last returned.
    pub full_at: u64,
    pub in_flight: u32,
    /// While Redis is down: the bucket, assuming that every replica uses as much as this one.
    pub estimated_full_at: u64,
    /// While Redis is down: a bucket with only this replica's usage, which Redis has not yet seen.
    pub unreported_full_at: u64,
}

impl Limiter {
    pub fn new(
        config: LimitConfig,
        bucket_file: &Arc<BucketFile>,
        redis: Option<&Arc<RedisClient>>,
    ) -> Arc<Limiter> {
        let is_persisted = config.rate.is_some_and(|rate| rate.period >= MIN_PERSISTED_PERIOD);
        let store = match redis {
            Some(redis) => Some(LimitStore::Redis(redis.clone())),
            None => is_persisted.then(|| LimitStore::File(bucket_file.clone())),
        };
        let limiter = Arc::new(Limiter {
            bucket: config.rate.map(TokenBucket::new).unwrap_or_default(),
            id: hash_config(&config),
            config,
            store,
            accounts: Mutex::default(),
        });
        if let Some(redis) = redis {
            tokio::spawn(restore_after_outages(Arc::downgrade(&limiter), redis.clone()));
        }
        limiter
    }

    pub(super) fn store_key(&self, account: &AccountId) -> [u8; 16] {
        let hash = blake3::keyed_hash(&self.id, account);
        *hash.as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes")
    }

    /// Returns the account that `caller` is charged to, or `None` if the limit does not apply.
    pub(super) fn find_account(&self, caller: &Caller) -> Option<AccountId> {
        if self.config.groups.as_ref().is_some_and(|groups| !caller.is_in_any_group(groups)) {
            return None;
        }
        Some(if self.config.scope == LimitScope::Caller { caller.id } else { AccountId::default() })
    }

    pub(super) fn update_usage(&self, account: AccountId, update: impl FnOnce(&mut Usage)) {
        self.accounts.lock().entry(account).and_modify(update);
    }

    /// A zero `retry_after` means that the concurrency limit refused, and not the rate.
    pub(super) fn build_error(&self, retry_after: Duration) -> LimitError {
        match self.config.rate {
            Some(rate) if !retry_after.is_zero() => LimitError::RateExceeded { rate, retry_after },
            _ => LimitError::ConcurrencyExceeded {
                max_concurrent: self.config.concurrent.map_or(0, |maximum| maximum.get()),
            },
        }
    }

    /// Writes the buckets that are not full to Redis. With `add_outage_usage`, it also adds, once,
    /// what this replica used while Redis was down.
    fn restore_buckets(&self, redis: &Arc<RedisClient>, add_outage_usage: bool) {
        let now = unix_time_nanos();
        let mut accounts = self.accounts.lock();
        for (account, usage) in accounts.iter_mut().filter(|(_, usage)| usage.is_refilling(now)) {
            let mut unreported_nanos = 0;
            if add_outage_usage {
                unreported_nanos = usage.unreported_full_at.saturating_sub(now);
                usage.estimated_full_at = 0;
                usage.unreported_full_at = 0;
            }
            redis.restore_bucket(self.store_key(account), usage.full_at, unreported_nanos);
        }
    }
}

impl Usage {
    pub fn is_refilling(&self, now: u64) -> bool {
        self.full_at.max(self.estimated_full_at) > now
    }
}

fn hash_config(config: &LimitConfig) -> [u8; 32] {
    let patterns: Vec<_> = config.tools.iter().map(|pattern| &pattern.text).collect();
    let rate = config.rate.map(|rate| (rate.count, rate.period.as_secs(), rate.burst));
    let is_per_caller = config.scope == LimitScope::Caller;
    let fields = serde_json::json!([patterns, rate, is_per_caller, config.groups]);
    blake3::hash(fields.to_string().as_bytes()).into()
}

/// Redis may have lost its data during an outage, so each reconnection restores the buckets.
async fn restore_after_outages(limiter: Weak<Limiter>, redis: Arc<RedisClient>) {
    let mut reconnected = redis.reconnected.subscribe();
    while reconnected.changed().await.is_ok()
        && let Some(limiter) = limiter.upgrade()
    {
        for add_outage_usage in [false, true] {
            limiter.restore_buckets(&redis, add_outage_usage);
            tokio::time::sleep(RESTORE_DELAY).await;
        }
    }
}
