//! Charges a call to the rate and concurrency limits that a cluster keeps in Redis.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use redis::{Cmd, Script};

use super::{
    bucket::LimitCharge, error::StorageError, permit_table::PERMIT_TTL_MS, redis::RedisClient,
};

/// A call that finds no free permit retries once after this delay: the caller's previous call may
/// have ended at another replica, whose release has not reached Redis yet.
const PERMIT_RETRY_DELAY: Duration = Duration::from_millis(5);
/// Lua's numbers are doubles. Below this value, a capacity plus the current time is exact.
const MAX_CAPACITY_MICROS: u64 = 1 << 52;

static CHARGE_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("charge.lua")));

/// The concurrency permits of one call. Dropping the value releases them.
pub struct ClusterPermits {
    redis: Arc<RedisClient>,
    call_id: String,
}

impl ClusterPermits {
    pub fn new(redis: &Arc<RedisClient>) -> ClusterPermits {
        static NEXT_CALL_NUMBER: AtomicU64 = AtomicU64::new(0);
        let call_number = NEXT_CALL_NUMBER.fetch_add(1, Ordering::Relaxed);
        ClusterPermits { redis: redis.clone(), call_id: format!("{}-{call_number}", redis.node_id) }
    }

    /// Applies all of `charges` or none, and updates the `full_at` of each. If one is rejected,
    /// returns its index and the wait, which is zero for a rejection by `max_concurrent`.
    pub async fn charge_limits(
        &self,
        charges: &mut [LimitCharge],
    ) -> Result<Option<(usize, Duration)>, StorageError> {
        let mut script = CHARGE_SCRIPT.prepare_invoke();
        script.arg((&self.call_id, PERMIT_TTL_MS));
        let mut permit_keys = Vec::new();
        for LimitCharge { key, bucket, max_concurrent, full_at } in &*charges {
            // Whole microseconds keep the sums exact in Lua.
            let interval_micros = bucket.interval_nanos.div_ceil(1000);
            let burst = bucket.capacity_nanos.checked_div(bucket.interval_nanos).unwrap_or(0);
            let capacity_micros = (interval_micros * burst).min(MAX_CAPACITY_MICROS);
            let permit_key = self.redis.build_key("places", key);
            script.key((self.redis.build_key("bucket", key), &permit_key));
            script.arg((interval_micros, capacity_micros, full_at / 1000));
            script.arg(max_concurrent.unwrap_or(0));
            if max_concurrent.is_some() {
                permit_keys.push(permit_key);
            }
        }
        // Registered before the script runs, so that a cancelled call still releases its permits.
        if !permit_keys.is_empty() {
            self.redis.permits.insert(self.call_id.clone(), permit_keys);
        }

        let mut reply: (usize, u64, Vec<u64>) = self.redis.run_script(&script).await?;
        let is_rejected_by_concurrency = matches!(reply, (1.., 0, _));
        if is_rejected_by_concurrency {
            tokio::time::sleep(PERMIT_RETRY_DELAY).await;
            reply = self.redis.run_script(&script).await?;
        }
        let (rejected_lua_index, wait_micros, full_at_micros) = reply;
        for (charge, micros) in charges.iter_mut().zip(full_at_micros) {
            charge.full_at = micros * 1000;
        }
        let rejected_index = rejected_lua_index.checked_sub(1);
        Ok(rejected_index.map(|index| (index, Duration::from_micros(wait_micros))))
    }
}

impl Drop for ClusterPermits {
    fn drop(&mut self) {
        for key in self.redis.permits.remove(&self.call_id) {
            self.redis.spawn_command(Cmd::zrem(key, &self.call_id));
        }
    }
}
