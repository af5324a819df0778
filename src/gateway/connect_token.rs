//! The sealed token in a link with which a caller connects its own account at a server.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{
    auth::{Caller, CallerId, CallerKind},
    storage::{Purpose, Sealer},
};

pub const CONNECT_TOKEN_TTL: Duration = Duration::from_secs(15 * 60);

/// The token is not a credential: whoever opens the link must still authenticate as `caller`.
/// Replicas of different releases exchange it, so the field names must not change.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectToken {
    pub server: String,
    /// The caller authenticates with an API key, and not with OIDC.
    pub is_key: bool,
    /// The caller's name.
    pub name: String,
    pub caller: CallerId,
    /// Unix time in seconds.
    expires: u64,
}

impl ConnectToken {
    pub(super) fn new(server: &str, caller: &Caller) -> ConnectToken {
        ConnectToken {
            server: server.into(),
            is_key: caller.kind == CallerKind::Key,
            name: caller.name.clone(),
            caller: caller.id,
            expires: get_unix_seconds() + CONNECT_TOKEN_TTL.as_secs(),
        }
    }

    pub(super) fn seal(&self, sealer: &Sealer) -> String {
        sealer.seal(Purpose::Link, &serde_json::to_vec(self).expect("the token is serializable"))
    }

    /// Returns `None` if `sealed` is invalid or has expired.
    pub(super) fn open(sealer: &Sealer, sealed: &str) -> Option<ConnectToken> {
        let json = sealer.open(Purpose::Link, sealed.as_bytes())?;
        serde_json::from_slice::<ConnectToken>(&json).ok().filter(|token| !token.has_expired())
    }

    pub fn has_expired(&self) -> bool {
        self.expires < get_unix_seconds()
    }
}

fn get_unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
