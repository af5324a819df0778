//! The token and the receipt with which two replicas authenticate each other.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::{
    net::server::PeerInfo,
    storage::{self, Purpose, Sealer},
};

/// Carries the token in a request, and the receipt in its response.
pub const REPLICA_HEADER: HeaderName = HeaderName::from_static("trunkline-replica");
/// Long enough to tolerate clock skew between replicas.
const FORWARD_TOKEN_TTL: Duration = Duration::from_secs(120);

/// Replicas of different releases exchange this, so its serialized field names must not change.
#[derive(Serialize, Deserialize)]
pub struct ForwardToken {
    #[serde(rename = "to")]
    target_node_id: String,
    #[serde(rename = "time")]
    issued_at_nanos: u64,
    /// The IP address of the original client.
    pub address: String,
    pub port: u16,
    /// The `Authorization` header of the original request.
    pub authorization: Option<String>,
}

impl ForwardToken {
    pub fn new(target_node_id: &str, peer: &PeerInfo, authorization: Option<&HeaderValue>) -> Self {
        ForwardToken {
            target_node_id: target_node_id.into(),
            issued_at_nanos: storage::unix_time_nanos(),
            address: peer.address.to_string(),
            port: peer.port,
            authorization: authorization.and_then(|value| value.to_str().ok()).map(Into::into),
        }
    }

    pub fn seal(&self, sealer: &Sealer) -> HeaderValue {
        let json = serde_json::to_vec(self).unwrap_or_default();
        seal_as_header(sealer, Purpose::Forwarded, &json)
    }

    /// Returns `None` if `sealed` is not authentic, has expired, or is not for `own_node_id`.
    pub fn open(sealer: &Sealer, sealed: &HeaderValue, own_node_id: &str) -> Option<Self> {
        let json = sealer.open(Purpose::Forwarded, sealed.as_bytes())?;
        let token: ForwardToken = serde_json::from_slice(&json).ok()?;
        let age = Duration::from_nanos(storage::unix_time_nanos().abs_diff(token.issued_at_nanos));
        (token.target_node_id == own_node_id && age < FORWARD_TOKEN_TTL).then_some(token)
    }
}

pub fn create_receipt(sealer: &Sealer, sealed_token: &HeaderValue) -> HeaderValue {
    seal_as_header(sealer, Purpose::Receipt, blake3::hash(sealed_token.as_bytes()).as_bytes())
}

pub fn is_valid_receipt(
    sealer: &Sealer,
    receipt: &HeaderValue,
    sealed_token: &HeaderValue,
) -> bool {
    let token_hash = sealer.open(Purpose::Receipt, receipt.as_bytes());
    token_hash.is_some_and(|token_hash| blake3::hash(sealed_token.as_bytes()) == *token_hash)
}

fn seal_as_header(sealer: &Sealer, purpose: Purpose, plaintext: &[u8]) -> HeaderValue {
    sealer.seal(purpose, plaintext).try_into().expect("Base64 is a valid header value")
}
