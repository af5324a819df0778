//! One encrypted login value, in the state directory or in a cluster's Redis.

use std::{
    fs::File,
    io,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use redis::Cmd;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;

use super::{
    error::StorageError,
    filesystem::lock_file,
    redis::RedisClient,
    seal::{Purpose, Sealer, random_bytes},
    seal_key::load_sealer,
    state_directory::StateDirectory,
};

const FORMAT_PREFIX: &str = "trunkline-login-v1 ";
/// Longer than a token refresh can take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(40);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Releases the lock of a replica that has died.
const LOCK_TTL_MS: u64 = 35_000;
/// Deletes the lock only if it still holds the caller's token.
const UNLOCK_SCRIPT: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/// A handle to one stored `T`. The value is sealed for its key, so it does not open if it is
/// copied to another key.
pub struct SealedValue<T> {
    state: StateDirectory,
    /// The hash of the key's parts.
    id: [u8; 16],
    /// The path in the state directory, or the Redis key.
    storage_key: String,
    value_type: PhantomData<fn() -> T>,
}

/// An opaque version that changes whenever the stored value does.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueRevision {
    /// `file_id` is the inode number, or the size on platforms that have none.
    File {
        modified_at: Option<SystemTime>,
        file_id: u64,
    },
    Contents(blake3::Hash),
}

/// A lock on a [`SealedValue`] across all processes. Dropping the guard releases it.
pub struct ValueLockGuard {
    _locked_file: Option<File>,
    unlock_command: Option<(Arc<RedisClient>, Cmd)>,
}

impl<T: Serialize + DeserializeOwned> SealedValue<T> {
    pub fn new(state: &StateDirectory, key_parts: &[&str]) -> SealedValue<T> {
        let digest = blake3::hash(serde_json::json!(key_parts).to_string().as_bytes());
        let id = *digest.as_bytes().first_chunk().expect("a digest has 32 bytes");
        let storage_key = match &state.redis {
            Some(redis) => redis.build_key("login", &id),
            None => format!("logins/{}", hex::encode(id)),
        };
        SealedValue { state: state.clone(), id, storage_key, value_type: PhantomData }
    }

    /// Returns `None` in a cluster, where the answer needs a request to Redis.
    pub fn exists(&self) -> Option<bool> {
        self.state.redis.is_none().then(|| self.state.path(&self.storage_key).exists())
    }

    /// Returns `None` if no value is stored.
    pub async fn read_revision(&self) -> Result<Option<ValueRevision>, StorageError> {
        if self.state.redis.is_some() {
            let contents = self.read_contents().await?;
            return Ok(contents.map(|contents| ValueRevision::Contents(blake3::hash(&contents))));
        }
        let Ok(metadata) = self.state.path(&self.storage_key).metadata() else { return Ok(None) };
        #[cfg(unix)]
        let file_id = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let file_id = metadata.len();
        Ok(Some(ValueRevision::File { modified_at: metadata.modified().ok(), file_id }))
    }

    pub async fn load(&self) -> Result<Option<T>, StorageError> {
        let Some(contents) = self.read_contents().await? else { return Ok(None) };
        let token = contents
            .strip_prefix(FORMAT_PREFIX.as_bytes())
            .ok_or_else(|| StorageError::UnknownFormat { location: self.describe_location() })?;
        self.create_sealer()?
            .open(Purpose::Login, token.trim_ascii())
            .and_then(|plaintext| serde_json::from_slice(&plaintext).ok())
            .map(Some)
            .ok_or_else(|| StorageError::CorruptLogin { location: self.describe_location() })
    }

    /// Stores `value` durably. Fails rather than overwrite a value that cannot be read.
    pub async fn save(&self, value: &T) -> Result<(), StorageError> {
        self.load().await?;
        let plaintext =
            serde_json::to_vec(value).map_err(|error| self.to_write_error(error.into()))?;
        let token = self.create_sealer()?.seal(Purpose::Login, &plaintext);
        let contents = format!("{FORMAT_PREFIX}{token}\n");
        match &self.state.redis {
            Some(redis) => redis.run_command(&Cmd::set(&self.storage_key, contents)).await,
            None => self
                .state
                .write_durable(&self.storage_key, contents.as_bytes())
                .map_err(|error| self.to_write_error(error)),
        }
    }

    /// Deletes the value. Returns whether it existed.
    pub async fn delete(&self) -> Result<bool, StorageError> {
        match &self.state.redis {
            Some(redis) => redis.run_command(&Cmd::del(&self.storage_key)).await,
            None => self
                .state
                .remove_file(&self.storage_key)
                .map_err(|error| self.to_write_error(error)),
        }
    }

    pub async fn lock(&self) -> Result<ValueLockGuard, StorageError> {
        self.lock_with_timeout(LOCK_TIMEOUT).await
    }

    pub async fn lock_with_timeout(
        &self,
        timeout: Duration,
    ) -> Result<ValueLockGuard, StorageError> {
        let lock_key = format!("{}.lock", self.storage_key);
        let guard = match &self.state.redis {
            Some(redis) => acquire_redis_lock(redis, &lock_key, timeout).await?,
            None => acquire_file_lock(&self.state, &lock_key, timeout)
                .await
                .map_err(|error| self.to_write_error(error))?,
        };
        guard.ok_or_else(|| {
            record_limit_hit!(LOCK_TIMEOUT);
            StorageError::LockTimeout { location: self.describe_location(), timeout }
        })
    }

    async fn read_contents(&self) -> Result<Option<Vec<u8>>, StorageError> {
        match &self.state.redis {
            Some(redis) => redis.run_command(&Cmd::get(&self.storage_key)).await,
            None => self.state.read_file(&self.storage_key),
        }
    }

    fn create_sealer(&self) -> Result<Sealer, StorageError> {
        Ok(load_sealer(&self.state)?.with_owner(self.id))
    }

    fn describe_location(&self) -> String {
        match self.state.redis {
            Some(_) => format!("{} in Redis", self.storage_key),
            None => self.state.path(&self.storage_key).display().to_string(),
        }
    }

    fn to_write_error(&self, error: io::Error) -> StorageError {
        StorageError::Write { location: self.describe_location(), cause: error.to_string() }
    }
}

/// Returns `None` if the lock is still held after `timeout`.
async fn acquire_redis_lock(
    redis: &Arc<RedisClient>,
    lock_key: &str,
    timeout: Duration,
) -> Result<Option<ValueLockGuard>, StorageError> {
    let token = hex::encode(random_bytes::<16>());
    let mut lock_command = redis::cmd("SET");
    lock_command.arg((lock_key, &token, "NX", "PX", LOCK_TTL_MS));
    let mut unlock_command = redis::cmd("EVAL");
    unlock_command.arg((UNLOCK_SCRIPT, 1, lock_key, &token));
    // The guard exists before the first attempt, so that cancelling an attempt releases the lock.
    let guard = ValueLockGuard {
        _locked_file: None,
        unlock_command: Some((redis.clone(), unlock_command)),
    };
    let started_at = Instant::now();
    while started_at.elapsed() < timeout {
        if redis.run_command(&lock_command).await? {
            return Ok(Some(guard));
        }
        sleep(LOCK_POLL_INTERVAL).await;
    }
    Ok(None)
}

/// Returns `None` if the lock is still held after `timeout`.
async fn acquire_file_lock(
    state: &StateDirectory,
    file_name: &str,
    timeout: Duration,
) -> io::Result<Option<ValueLockGuard>> {
    let file = state.open_file(file_name)?;
    let is_locked = lock_file(&file, timeout, LOCK_POLL_INTERVAL).await?;
    Ok(is_locked.then(|| ValueLockGuard { _locked_file: Some(file), unlock_command: None }))
}

impl Drop for ValueLockGuard {
    fn drop(&mut self) {
        if let Some((redis, command)) = self.unlock_command.take() {
            redis.spawn_command(command);
        }
    }
}
