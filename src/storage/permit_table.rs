//! The concurrency permits that this replica's calls hold in Redis, and their renewal.
//!
//! A permit is a member of a sorted set, scored by its expiry time, so the permits of a replica
//! that has died expire without any cleanup.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use redis::Cmd;

pub(super) const PERMIT_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const PERMIT_TTL_MS: u64 = 8000;

/// KEYS: the sorted sets. ARGV: the TTL in milliseconds, a `ZADD` option, and a call id per key.
const RENEW_SCRIPT: &str = "local now = redis.call('TIME')[1] * 1000000
for index, key in ipairs(KEYS) do
  redis.call('ZADD', key, ARGV[2], now + ARGV[1] * 1000, ARGV[index + 2])
  redis.call('PEXPIRE', key, ARGV[1])
end";

#[derive(Default)]
pub(super) struct PermitTable {
    /// For each call id, the Redis keys of the sets in which the call holds a permit.
    keys_by_call: Mutex<HashMap<String, Vec<String>>>,
}

impl PermitTable {
    pub fn insert(&self, call_id: String, keys: Vec<String>) {
        self.keys_by_call.lock().insert(call_id, keys);
    }

    pub fn remove(&self, call_id: &str) -> Vec<String> {
        self.keys_by_call.lock().remove(call_id).unwrap_or_default()
    }

    /// Passes `send_command` one command that extends every permit, if there are any.
    ///
    /// `recreate_missing` also adds permits that Redis lacks. That can race with the end of a call
    /// and restore its permit, so it is only for the time just after an outage.
    pub fn renew_permits(&self, recreate_missing: bool, send_command: impl FnOnce(Cmd)) {
        let keys_by_call = self.keys_by_call.lock();
        let (keys, call_ids): (Vec<_>, Vec<_>) = keys_by_call
            .iter()
            .flat_map(|(call_id, keys)| keys.iter().map(move |key| (key, call_id)))
            .unzip();
        if keys.is_empty() {
            return;
        }
        let zadd_option = if recreate_missing { "CH" } else { "XX" };
        let mut command = redis::cmd("EVAL");
        command.arg((RENEW_SCRIPT, keys.len())).arg(keys);
        command.arg((PERMIT_TTL_MS, zadd_option)).arg(call_ids);
        send_command(command);
    }
}
