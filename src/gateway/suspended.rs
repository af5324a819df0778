//! The calls that wait for a modern client's retry, each identified by a sealed `requestState`.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::send::UpstreamRequest;
use crate::{
    audit::{CallRecorder, Outcome},
    auth::CallerId,
    protocol::{InputRequest, Json},
    storage::{Purpose, Sealer, random_bytes, select_eviction_index},
};

/// Beyond this, the oldest call of the caller that has the most is cancelled. A call that is in
/// flight at a legacy server keeps its request in memory.
const MAX_SUSPENDED_CALLS: usize = 4096;

/// In a cluster, a `requestState` starts with the id of the replica that has the call, and this.
pub const REPLICA_ID_SEPARATOR: char = '.';

type CallKey = [u8; 16];

#[derive(Default)]
pub struct SuspendedCalls(Mutex<IndexMap<CallKey, Entry>>);

struct Entry {
    call: SuspendedCall,
    _expiry_task: AbortOnDropHandle<()>,
}

pub struct SuspendedCall {
    pub caller: CallerId,
    /// A hash of the request, which the retry must match.
    pub fingerprint: blake3::Hash,
    pub state: CallState,
    pub reason: SuspendReason,
}

/// The part of a call that is kept across its round trips.
#[derive(Default)]
pub struct CallState {
    pub round_count: usize,
    pub is_approved: bool,
    /// The call has taken its tokens from the rate limits.
    pub is_charged: bool,
    /// The server has received the call, so it may have run in part.
    pub has_reached_server: bool,
    /// `None` if the call is not recorded.
    pub recorder: Option<Box<CallRecorder>>,
}

pub enum SuspendReason {
    /// A rule asked the user. `input_responses` are those that the original request had.
    Approval { input_responses: Option<Json> },
    /// A legacy server is running the call, and waits for the responses to `input_requests`.
    UpstreamInFlight { upstream: Box<UpstreamRequest>, input_requests: Vec<InputRequest> },
    /// A modern server expects the request again, with the responses and its own `requestState`.
    InputRequired { upstream_state: Option<Json> },
    /// A legacy server expects the request again after the user has opened its URLs.
    UrlElicitation,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestStateError {
    #[error("Invalid requestState: this gateway did not issue it")]
    NotIssued,
    #[error("Invalid requestState: it belongs to another request")]
    RequestMismatch,
    #[error(
        "Invalid requestState: it has been used, has expired, or is from a gateway that has stopped"
    )]
    NotFound,
}

impl SuspendedCalls {
    /// Returns the sealed `requestState`. A modern server's own state is sealed into it, and takes no
    /// memory here.
    pub fn insert(
        self: &Arc<Self>,
        sealer: &Sealer,
        mut call: SuspendedCall,
        ttl: Duration,
    ) -> String {
        let key: CallKey = random_bytes();
        let mut contents = key.to_vec();
        if let SuspendReason::InputRequired { upstream_state } = &mut call.reason
            && let Some(upstream_state) = upstream_state.take()
        {
            contents.extend_from_slice(upstream_state.as_bytes());
        }
        let mut entries = self.0.lock();
        let expiry_task = tokio::spawn(expire_call(Arc::downgrade(self), key, ttl));
        entries.insert(key, Entry { call, _expiry_task: AbortOnDropHandle::new(expiry_task) });
        let mut evicted = None;
        if record_limit_hit!(MAX_SUSPENDED_CALLS, entries.len() > MAX_SUSPENDED_CALLS) {
            let index = select_eviction_index(entries.values().map(|entry| (entry.call.caller, 1)));
            evicted = entries.shift_remove_index(index);
        }
        // Dropping a call writes to the journal, so the lock is released first.
        drop(entries);
        drop(evicted);
        sealer.seal(Purpose::RequestState, &contents)
    }

    /// Removes and returns the call of `request_state`. If `admit` fails, the call stays suspended
    /// and the client can retry.
    pub fn take<E: From<RequestStateError>>(
        &self,
        sealer: &Sealer,
        request_state: &Json,
        fingerprint: blake3::Hash,
        admit: impl FnOnce(&SuspendReason) -> Result<(), E>,
    ) -> Result<SuspendedCall, E> {
        let contents = open_request_state(sealer, request_state).unwrap_or_default();
        let (key, sealed_state): (&CallKey, _) =
            contents.split_first_chunk().ok_or(RequestStateError::NotIssued)?;
        let mut entries = self.0.lock();
        let entry = entries.get(key).ok_or(RequestStateError::NotFound)?;
        if entry.call.fingerprint != fingerprint {
            return Err(RequestStateError::RequestMismatch.into());
        }
        admit(&entry.call.reason)?;
        let mut call = entries.shift_remove(key).ok_or(RequestStateError::NotFound)?.call;
        drop(entries);
        if let SuspendReason::InputRequired { upstream_state } = &mut call.reason {
            *upstream_state = Json::parse(sealed_state.to_vec()).ok();
        }
        Ok(call)
    }

    /// Cancels every suspended call.
    pub fn clear(&self) {
        // The calls are dropped after the lock is released.
        let _entries = std::mem::take(&mut *self.0.lock());
    }
}

fn open_request_state(sealer: &Sealer, request_state: &Json) -> Option<Vec<u8>> {
    let text = request_state.value().as_str()?;
    let sealed = text.rsplit(REPLICA_ID_SEPARATOR).next()?;
    sealer.open(Purpose::RequestState, sealed.as_bytes())
}

async fn expire_call(calls: Weak<SuspendedCalls>, key: CallKey, ttl: Duration) {
    tokio::time::sleep(ttl).await;
    let Some(calls) = calls.upgrade() else { return };
    let Some(mut expired) = calls.0.lock().shift_remove(&key) else { return };
    let Some(recorder) = &mut expired.call.state.recorder else { return };
    if matches!(expired.call.reason, SuspendReason::Approval { .. }) {
        recorder.set_field("approval", "unanswered");
        recorder.outcome_on_drop = Some(Outcome::Denied);
    } else {
        recorder.outcome_on_drop = Some(Outcome::Timeout);
    }
}
