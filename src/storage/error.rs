//! The error type of the state directory and of Redis.

use std::{io, path::Path, time::Duration};

/// A failed storage operation. A `location` is a file's path or a Redis key.
///
/// Causes are kept as text so that the type is `Clone` and `PartialEq`: callers cache an error and
/// compare it with the next one to report only changes.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum StorageError {
    #[error("cannot read {location}: {cause}")]
    Read { location: String, cause: String },
    #[error("cannot write {location}: {cause}")]
    Write { location: String, cause: String },
    #[error(
        "{location} is still locked by another process after {}",
        humantime::format_duration(*timeout)
    )]
    LockTimeout { location: String, timeout: Duration },
    #[error("{location} is damaged, or needs a later release of Trunkline")]
    UnknownFormat { location: String },
    #[error(
        "{location} is damaged, or needs a later release of Trunkline; restore it, or delete it \
         and run `trunkline block` again"
    )]
    CorruptBlockList { location: String },
    #[error(
        "{location} is damaged; restore it, or delete it together with `logins/` and `secrets/` \
         to generate a new key"
    )]
    CorruptSealKey { location: String },
    #[error(
        "{location} is damaged, or was sealed with another seal.key; remove it with \
         `trunkline logout SERVER` (add --caller for a caller's login)"
    )]
    CorruptLogin { location: String },
    #[error("the secret's file is damaged, or was sealed with another seal.key")]
    CorruptSecret,
    #[error(
        "the secret {name} was not overwritten: {cause}; delete it with \
         `trunkline secret remove {name}`"
    )]
    SecretNotOverwritten { name: String, cause: Box<StorageError> },
    #[error("the cluster's Redis cannot be reached ({cause})")]
    RedisUnavailable { cause: String },
    #[error("the cluster's Redis has not been reached yet")]
    RedisNotReached,
}

impl StorageError {
    pub(super) fn from_read_error(path: &Path, error: io::Error) -> StorageError {
        StorageError::Read { location: path.display().to_string(), cause: error.to_string() }
    }

    pub(super) fn from_write_error(path: &Path, error: io::Error) -> StorageError {
        StorageError::Write { location: path.display().to_string(), cause: error.to_string() }
    }
}
