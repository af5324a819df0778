//! Generates, extracts and hashes bearer credentials.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::storage;

/// Lets secret scanners recognize a leaked key, and keeps an unknown key from being sent to the
/// OIDC issuer for introspection.
pub(super) const API_KEY_PREFIX: &str = "trunkline_";

/// The SHA-256 digest of an API key or a token.
pub type CredentialDigest = [u8; 32];

pub fn generate_api_key() -> String {
    format!("{API_KEY_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(storage::random_bytes::<32>()))
}

pub fn hash_credential(credential: &[u8]) -> CredentialDigest {
    digest(&SHA256, credential).as_ref().try_into().expect("a SHA-256 digest has 32 bytes")
}

/// Returns the token in an `Authorization` header, if it has the Bearer scheme and a token.
pub(super) fn parse_bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
    let token = token.trim_ascii();
    (scheme.eq_ignore_ascii_case(b"Bearer ") && !token.is_empty()).then_some(token)
}
