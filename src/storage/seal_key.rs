//! Loads the seal key: the cluster's key, or else `seal.key` in the state directory.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use super::{
    error::StorageError,
    seal::{Sealer, random_bytes},
    state_directory::StateDirectory,
};

const FILE_NAME: &str = "seal.key";
/// The file holds this prefix and then 32 bytes in Base64.
const FORMAT_PREFIX: &str = "trunkline-seal-key-v1 ";

/// Loads the persistent key, and generates the key file if it is missing.
pub(super) fn load_sealer(state: &StateDirectory) -> Result<Sealer, StorageError> {
    if let Some(redis) = &state.redis {
        return Ok(redis.sealer.clone());
    }
    let path = state.path(FILE_NAME);
    let initial_contents = format!("{FORMAT_PREFIX}{}\n", BASE64.encode(random_bytes::<32>()));
    let contents = state
        .read_or_create_file(FILE_NAME, initial_contents.as_bytes())
        .map_err(|error| StorageError::from_read_error(&path, error))?;
    let key = parse_key(&contents)
        .ok_or_else(|| StorageError::CorruptSealKey { location: path.display().to_string() })?;
    Ok(Sealer::from_key(key))
}

/// Loads the persistent key, or falls back to a random key whose tokens are valid only in this
/// process.
pub fn load_sealer_or_ephemeral(state: &StateDirectory) -> Sealer {
    load_sealer(state).unwrap_or_else(|error| {
        tracing::warn!("sessions and tasks will not survive a restart: {error}");
        Sealer::from_key(random_bytes())
    })
}

fn parse_key(contents: &[u8]) -> Option<[u8; 32]> {
    let encoded = contents.strip_prefix(FORMAT_PREFIX.as_bytes())?;
    BASE64.decode(encoded.trim_ascii()).ok()?.try_into().ok()
}
