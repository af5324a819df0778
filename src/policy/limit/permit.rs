//! A call's admission under its limits, in this process and in the shared store.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{
    charge::{Charge, ChargeMode, Limits},
    error::LimitError,
    limiter::{AccountId, LimitStore, Limiter},
};
use crate::{
    auth::Caller,
    storage::{ClusterPermits, LimitCharge, TokenBucket, unix_time_nanos},
};

/// Holds the call's concurrency slots until it is dropped.
pub struct Permit {
    limits: Limits,
    caller: Arc<Caller>,
    charge: Charge,
    cluster_permits: Option<Box<ClusterPermits>>,
}

impl Permit {
    /// Charges the limits in this process. If [`Permit::has_shared_limits`] is true,
    /// [`Permit::charge_shared_limits`] must follow.
    pub fn acquire(
        limits: &Limits,
        caller: Arc<Caller>,
        charge: Charge,
    ) -> Result<Permit, LimitError> {
        Permit::acquire_at(limits, caller, charge, unix_time_nanos())
    }

    /// `now` is the Unix time in nanoseconds.
    pub(in crate::policy) fn acquire_at(
        limits: &Limits,
        caller: Arc<Caller>,
        charge: Charge,
        now: u64,
    ) -> Result<Permit, LimitError> {
        limits.charge_all(&caller, ChargeMode::Local(charge), now)?;
        Ok(Permit { limits: limits.clone(), caller, charge, cluster_permits: None })
    }

    pub fn has_shared_limits(&self) -> bool {
        self.limits.iter().any(|limiter| limiter.store.is_some())
    }

    /// Charges the limits that other processes share. If one refuses, the tokens that were taken
    /// in this process are refunded.
    pub async fn charge_shared_limits(&mut self) -> Result<(), LimitError> {
        let (shared, local): (Vec<_>, Vec<_>) =
            self.accounts().partition(|(limiter, _)| limiter.store.is_some());
        let mut charges: Vec<_> =
            shared.iter().map(|(limiter, account)| self.build_charge(limiter, account)).collect();
        let check_rejection = |rejection: Option<(usize, Duration)>| match rejection {
            Some((index, retry_after)) => Err(shared[index].0.build_error(retry_after)),
            None => Ok(()),
        };
        let mut cluster_permits = None;
        let result = match shared.first().and_then(|(limiter, _)| limiter.store.as_ref()) {
            None => Ok(()),
            Some(LimitStore::File(_)) if self.charge == Charge::Continuation => Ok(()),
            Some(LimitStore::File(file)) => match file.charge_limits(&charges).await {
                Ok(rejection) => check_rejection(rejection),
                Err(error) => Err(LimitError::StoreUnavailable(error)),
            },
            Some(LimitStore::Redis(redis)) => {
                let permits = cluster_permits.insert(Box::new(ClusterPermits::new(redis)));
                match permits.charge_limits(&mut charges).await {
                    _ if self.charge == Charge::Continuation => Ok(()),
                    Ok(rejection) => {
                        for ((limiter, account), charge) in shared.iter().zip(&charges) {
                            limiter.update_usage(*account, |usage| {
                                usage.full_at = usage.full_at.max(charge.full_at);
                            });
                        }
                        check_rejection(rejection)
                    }
                    Err(_) => {
                        let replica_count = redis.replica_count.load(Ordering::Relaxed);
                        let mode = ChargeMode::Outage { replica_count };
                        self.limits.charge_all(&self.caller, mode, unix_time_nanos())
                    }
                }
            }
        };
        if result.is_err() {
            for (limiter, account) in local {
                limiter
                    .update_usage(account, |usage| limiter.bucket.refund_token(&mut usage.full_at));
            }
        }
        self.cluster_permits = cluster_permits;
        result
    }

    fn build_charge(&self, limiter: &Limiter, account: &AccountId) -> LimitCharge {
        let is_new_call = self.charge == Charge::Call;
        LimitCharge {
            key: limiter.store_key(account),
            bucket: if is_new_call { limiter.bucket } else { TokenBucket::default() },
            // A continuation has already been admitted, so it takes a slot even if none is free.
            max_concurrent: (limiter.config.concurrent)
                .map(|maximum| if is_new_call { maximum.get() } else { u32::MAX }),
            full_at: limiter.accounts.lock().get(account).map_or(0, |usage| usage.full_at),
        }
    }

    fn accounts(&self) -> impl Iterator<Item = (&Limiter, AccountId)> {
        self.limits
            .iter()
            .filter_map(|limiter| Some((limiter, limiter.find_account(&self.caller)?)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for (limiter, account) in self.accounts() {
            limiter.update_usage(account, |usage| usage.in_flight -= 1);
        }
    }
}
