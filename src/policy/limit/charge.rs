//! Charges a set of limiters atomically, in this process.

use std::{sync::Arc, time::Duration};

use super::{error::LimitError, limiter::Limiter};
use crate::{auth::Caller, config::Pattern};

/// From this many accounts, a limiter removes the unused ones before its table grows.
const CLEANUP_THRESHOLD: usize = 1024;

#[derive(Clone, Default)]
pub struct Limits(Arc<[Arc<Limiter>]>);

#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    /// Takes a token and a concurrency slot.
    Call,
    /// A later round trip of a call that has been charged. Takes only a concurrency slot.
    Continuation,
}

#[derive(Clone, Copy)]
pub(super) enum ChargeMode {
    /// Takes the concurrency slots, and the tokens of the limiters that have no store.
    Local(Charge),
    /// Redis is down, so each replica enforces an equal share of every limit.
    Outage { replica_count: u32 },
}

/// A limiter that refused, and the time until it has a token again.
type Rejection<'a> = (&'a Limiter, Duration);

impl Limits {
    pub fn new(mut limiters: Vec<Arc<Limiter>>) -> Limits {
        // Sorting by address gives all calls one lock order, even across a reload.
        limiters.sort_by_key(Arc::as_ptr);
        Limits(limiters.into())
    }

    pub(in crate::policy) fn select_matching(&self, is_match: impl Fn(&Pattern) -> bool) -> Limits {
        let matching = self.0.iter().filter(|limiter| limiter.config.tools.iter().any(&is_match));
        Limits(matching.cloned().collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Limiter> {
        self.0.iter().map(Arc::as_ref)
    }

    /// `now` is the Unix time in nanoseconds.
    pub(super) fn charge_all(
        &self,
        caller: &Caller,
        mode: ChargeMode,
        now: u64,
    ) -> Result<(), LimitError> {
        match charge_recursively(&self.0, caller, mode, now, None) {
            Some((limiter, retry_after)) => Err(limiter.build_error(retry_after)),
            None => Ok(()),
        }
    }
}

/// Each level keeps its limiter locked until all later limiters have been checked, and commits only
/// if none refused. Of several rejections, returns the one with the longest wait.
fn charge_recursively<'a>(
    limiters: &'a [Arc<Limiter>],
    caller: &Caller,
    mode: ChargeMode,
    now: u64,
    earlier_rejection: Option<Rejection<'a>>,
) -> Option<Rejection<'a>> {
    let Some((limiter, remaining)) = limiters.split_first() else { return earlier_rejection };
    let Some(account) = limiter.find_account(caller) else {
        return charge_recursively(remaining, caller, mode, now, earlier_rejection);
    };
    let mut accounts = limiter.accounts.lock();
    if accounts.len() >= CLEANUP_THRESHOLD && accounts.len() == accounts.capacity() {
        accounts.retain(|_, usage| usage.in_flight > 0 || usage.is_refilling(now));
        let active_count = accounts.len();
        accounts.reserve(active_count);
    }
    let usage = accounts.entry(account).or_default();

    let max_concurrent = limiter.config.concurrent.map_or(u32::MAX, |maximum| maximum.get());
    let (token_count, is_at_capacity, full_at) = match mode {
        ChargeMode::Local(charge) => {
            let takes_token = charge == Charge::Call && limiter.store.is_none();
            (u32::from(takes_token), usage.in_flight >= max_concurrent, &mut usage.full_at)
        }
        // The local charge has already counted this call in `in_flight`.
        ChargeMode::Outage { replica_count } => {
            usage.estimated_full_at = usage.estimated_full_at.max(usage.full_at);
            let share = (max_concurrent / replica_count).max(1);
            (replica_count, usage.in_flight > share, &mut usage.estimated_full_at)
        }
    };
    let next_full_at = match token_count {
        0 => Ok(*full_at),
        _ => limiter.bucket.try_take(full_at, now, token_count),
    };
    let retry_after = next_full_at.err().or(is_at_capacity.then_some(Duration::ZERO));
    let rejection = (earlier_rejection.into_iter())
        .chain(retry_after.map(|retry_after| (&**limiter, retry_after)))
        .max_by_key(|(_, retry_after)| *retry_after);

    let rejection = charge_recursively(remaining, caller, mode, now, rejection);
    if let (None, Ok(next_full_at)) = (rejection, next_full_at) {
        *full_at = next_full_at;
        match mode {
            ChargeMode::Local(_) => usage.in_flight += 1,
            ChargeMode::Outage { .. } => {
                if let Ok(next) = limiter.bucket.try_take(&mut usage.unreported_full_at, now, 1) {
                    usage.unreported_full_at = next;
                }
            }
        }
    }
    rejection
}
