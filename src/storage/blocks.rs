//! The list of tools and callers that `trunkline block` has blocked.
//!
//! Every state directory holds the complete list, and replicas exchange entries through Redis.
//! Entries for one subject are merged by timestamp, and the last write wins. A block therefore
//! survives the loss of Redis, and a block that is added during an outage is shared afterwards.

use std::{
    collections::BTreeMap,
    fmt, io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{Cmd, Script};
use serde::{Deserialize, Serialize};

use super::{
    bucket::unix_time_nanos, error::StorageError, filesystem::lock_file, redis::RedisClient,
    state_directory::StateDirectory,
};

pub const MAX_BLOCKS: usize = 10_000;
const FILE_NAME: &str = "blocks.json";
const LOCK_FILE_NAME: &str = "blocks.lock";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);
const FORMAT_VERSION: u32 = 1;
/// How long the entry of a lifted block is kept. A replica that was offline for longer would
/// restore the block.
const TOMBSTONE_TTL_MS: u64 = 365 * 86_400_000;

static COMPARE_AND_SWAP_SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end \
         redis.call('SET', KEYS[1], ARGV[2]) return 1",
    )
});

/// The latest entry for each subject, including lifted blocks.
#[derive(Clone, Default, PartialEq)]
pub struct BlockList {
    entries: BTreeMap<BlockSubject, Block>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlockSubject {
    /// A pattern over `server/tool`.
    Tool(String),
    /// A caller's name, or `kind:name`.
    Caller(String),
}

/// One entry of the list: a block or, if `lifted` is set, its tombstone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Block {
    #[serde(flatten)]
    pub subject: BlockSubject,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    pub lifted: bool,
    pub reason: Option<String>,
    /// The user who ran the command.
    #[serde(default)]
    pub by: String,
}

#[derive(Debug, thiserror::Error)]
pub enum BlockSyncError {
    /// Redis did not reply.
    #[error(transparent)]
    Unavailable(StorageError),
    /// The list in Redis cannot be parsed.
    #[error(transparent)]
    Corrupt(StorageError),
}

/// The format of `blocks.json` and of the list in Redis.
#[derive(Serialize, Deserialize)]
struct StoredBlockList {
    version: u32,
    blocks: Vec<Block>,
}

/// The unparsed lists. Polling compares these, which costs far less than parsing.
#[derive(PartialEq)]
pub struct RawBlockLists {
    pub file: FileContents,
    /// `None` outside a cluster, or if Redis did not reply.
    pub redis: Option<Vec<u8>>,
    /// The value of [`BlockList::is_complete`].
    pub is_complete: bool,
}

/// The result of reading `blocks.json`: `Ok(None)` if the file does not exist.
type FileContents = Result<Option<Vec<u8>>, StorageError>;

impl RawBlockLists {
    pub async fn read(state: &StateDirectory) -> RawBlockLists {
        let redis = match &state.redis {
            Some(redis) => read_redis_list(redis).await.ok(),
            None => None,
        };
        RawBlockLists {
            file: state.read_file(FILE_NAME),
            redis,
            is_complete: BlockList::is_complete(state),
        }
    }
}

impl BlockList {
    /// Reads the state directory's list.
    pub fn load(state: &StateDirectory) -> Result<BlockList, StorageError> {
        BlockList::from_file_contents(state, &state.read_file(FILE_NAME))
    }

    pub fn from_file_contents(
        state: &StateDirectory,
        contents: &FileContents,
    ) -> Result<BlockList, StorageError> {
        match contents {
            Ok(Some(json)) => BlockList::from_json(json).ok_or_else(|| {
                let location = state.path(FILE_NAME).display().to_string();
                StorageError::CorruptBlockList { location }
            }),
            Ok(None) => Ok(BlockList::default()),
            Err(error) => Err(error.clone()),
        }
    }

    /// Like [`BlockList::load`], but fails on a replica that has never received the cluster's
    /// list, because that replica cannot know what is blocked.
    pub fn load_last_known(state: &StateDirectory) -> Result<BlockList, StorageError> {
        if !BlockList::is_complete(state) {
            return Err(StorageError::RedisNotReached);
        }
        BlockList::load(state)
    }

    /// Whether `blocks.json` has been synchronized with the cluster at least once. Always true
    /// outside a cluster.
    pub fn is_complete(state: &StateDirectory) -> bool {
        state.redis.as_ref().is_none_or(|redis| {
            state.path(FILE_NAME).exists() && state.path(&build_marker_name(redis)).exists()
        })
    }

    pub fn mark_complete(state: &StateDirectory, redis: &RedisClient) -> Result<(), StorageError> {
        let marker_name = build_marker_name(redis);
        state
            .write_atomic(&marker_name, b"")
            .map_err(|error| StorageError::from_write_error(&state.path(&marker_name), error))
    }

    pub fn active_blocks(&self) -> impl Iterator<Item = &Block> {
        self.entries.values().filter(|block| !block.lifted)
    }

    /// Creates an entry that supersedes the current one for `subject`, even if clocks disagree.
    pub fn create_entry(
        &self,
        subject: BlockSubject,
        lifted: bool,
        reason: Option<String>,
        user: &str,
    ) -> Block {
        let earliest_time = self.entries.get(&subject).map_or(0, |current| current.time + 1);
        let time = unix_time_millis().max(earliest_time);
        Block { subject, time, lifted, reason, by: user.into() }
    }

    pub fn merge_from(&mut self, other: &BlockList) {
        self.merge_entries(other.entries.values());
    }

    /// Merges `entries` into `blocks.json` under a file lock, and returns those that were new.
    pub async fn save_entries(
        state: &StateDirectory,
        entries: &[Block],
        lock_timeout: Duration,
    ) -> Result<Vec<Block>, StorageError> {
        let path = state.path(FILE_NAME);
        let write_error = |error: io::Error| StorageError::from_write_error(&path, error);
        let lock = state.open_file(LOCK_FILE_NAME).map_err(write_error)?;
        if !lock_file(&lock, lock_timeout, LOCK_POLL_INTERVAL).await.map_err(write_error)? {
            let location = path.display().to_string();
            return Err(StorageError::LockTimeout { location, timeout: lock_timeout });
        }
        let mut list = BlockList::load(state)?;
        let new_entries = list.merge_entries(entries);
        state.write_durable(FILE_NAME, &list.to_json()).map_err(write_error)?;
        Ok(new_entries)
    }

    /// Merges this list and the list in Redis in both directions. Returns the entries that were
    /// new to this list, and the JSON that Redis now holds.
    pub async fn sync_with_redis(
        &mut self,
        redis: &Arc<RedisClient>,
    ) -> Result<(Vec<Block>, Vec<u8>), BlockSyncError> {
        let key = redis.build_key("blocks", &[]);
        loop {
            let mut json = read_redis_list(redis).await.map_err(BlockSyncError::Unavailable)?;
            let mut redis_list = if json.is_empty() {
                BlockList::default()
            } else {
                BlockList::from_json(&json).ok_or_else(|| {
                    let location = format!("{key} in Redis");
                    BlockSyncError::Corrupt(StorageError::CorruptBlockList { location })
                })?
            };
            if !redis_list.merge_entries(self.entries.values()).is_empty() {
                let expected_json = std::mem::replace(&mut json, redis_list.to_json());
                let is_swapped: bool = redis
                    .run_script(COMPARE_AND_SWAP_SCRIPT.key(&key).arg(expected_json).arg(&json))
                    .await
                    .map_err(BlockSyncError::Unavailable)?;
                if !is_swapped {
                    continue;
                }
            }
            return Ok((self.merge_entries(redis_list.entries.values()), json));
        }
    }

    /// Inserts the entries that supersede the current ones and returns them. Also drops expired
    /// tombstones.
    fn merge_entries<'a>(&mut self, entries: impl IntoIterator<Item = &'a Block>) -> Vec<Block> {
        let now = unix_time_millis();
        let is_retained = |block: &Block| !block.lifted || block.time + TOMBSTONE_TTL_MS > now;
        // At equal times, a block wins over a tombstone.
        let precedence = |block: &Block| (block.time, !block.lifted);
        let is_new = |block: &&Block| match self.entries.get(&block.subject) {
            Some(current) => precedence(block) > precedence(current),
            None => is_retained(block),
        };
        let new_entries: Vec<_> = entries.into_iter().filter(is_new).cloned().collect();
        self.entries.extend(new_entries.iter().map(|block| (block.subject.clone(), block.clone())));
        self.entries.retain(|_, block| is_retained(block));
        new_entries
    }

    /// Returns `None` if `json` is malformed or has another format version.
    fn from_json(json: &[u8]) -> Option<BlockList> {
        let stored: StoredBlockList = serde_json::from_slice(json).ok()?;
        if stored.version != FORMAT_VERSION {
            return None;
        }
        let entries = stored.blocks.into_iter().map(|block| (block.subject.clone(), block));
        Some(BlockList { entries: entries.collect() })
    }

    fn to_json(&self) -> Vec<u8> {
        let blocks = self.entries.values().cloned().collect();
        serde_json::to_vec(&StoredBlockList { version: FORMAT_VERSION, blocks }).unwrap_or_default()
    }
}

impl fmt::Display for BlockSubject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BlockSubject::Tool(pattern) => write!(formatter, "`{pattern}`"),
            BlockSubject::Caller(name) => write!(formatter, "the caller `{name}`"),
        }
    }
}

/// Returns an empty vector if Redis has no list.
async fn read_redis_list(redis: &Arc<RedisClient>) -> Result<Vec<u8>, StorageError> {
    let json: Option<_> = redis.run_command(&Cmd::get(redis.build_key("blocks", &[]))).await?;
    Ok(json.unwrap_or_default())
}

/// Names the empty file which records that `blocks.json` was synchronized with this cluster.
fn build_marker_name(redis: &RedisClient) -> String {
    format!("blocks.from-{}", redis.cluster_id)
}

fn unix_time_millis() -> u64 {
    unix_time_nanos() / 1_000_000
}
