//! Adds, removes and lists blocks. A change is recorded in the journal, saved in the state directory and
//! then shared with the other replicas through Redis.

use std::time::Duration;

use crate::{
    audit::{Journal, JournalError, ProcessRole},
    config::{ANONYMOUS, Config, ConfigSection, Environment, LOCAL, Pattern, suggest_nearest},
    storage::{
        StateDirectory,
        blocks::{Block, BlockList, BlockSubject, BlockSyncError, MAX_BLOCKS},
    },
};

/// The configuration sections that [`BlockManager`] uses.
pub const REQUIRED_SECTIONS: [ConfigSection; 2] = [ConfigSection::AuditKey, ConfigSection::Cluster];
/// Maximum wait for the lock on the block list's file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    #[error(
        "there is no {kind} named `{name}` in the configuration{}",
        .suggestion.as_ref().map(|suggestion| format!("; {suggestion}")).unwrap_or_default()
    )]
    UnknownName { kind: &'static str, name: String, suggestion: Option<String> },
    #[error("the limit of {MAX_BLOCKS} blocks is reached; remove one with `trunkline unblock`")]
    TooManyBlocks,
    #[error("there is no block of {subject}; `trunkline block` lists the active blocks")]
    NotBlocked { subject: String },
    /// The block list could not be read or written.
    #[error(transparent)]
    Storage(Box<dyn std::error::Error + Send + Sync>),
    #[error("the block is active, but it cannot be recorded in the journal: {0}")]
    BlockNotRecorded(JournalError),
    #[error(
        "the block was not removed, because the removal cannot be recorded in the journal: {0}"
    )]
    UnblockNotRecorded(JournalError),
    #[error(
        "the change applies only to this state directory so far: {0}; a gateway that uses this state directory shares the change when Redis is available again"
    )]
    NotShared(BlockSyncError),
}

/// Fails if `pattern` matches no configured server, because a misspelled name would block nothing.
pub fn validate_pattern(config: &Config, pattern: &Pattern) -> Result<(), BlockError> {
    if config.server_names().any(|server| pattern.matches_server(server)) {
        return Ok(());
    }
    let name = pattern.text.split('/').next().unwrap_or_default();
    let suggestion = suggest_nearest(name, config.server_names());
    Err(BlockError::UnknownName { kind: "server", name: name.into(), suggestion })
}

/// Fails if no caller can have `name`. With OIDC configured, every name without the `key:` prefix is
/// accepted, because the issuer's users are not known in advance.
pub fn validate_caller(config: &Config, name: &str) -> Result<(), BlockError> {
    let key_name = name.strip_prefix("key:");
    let has_oidc = config.auth.as_ref().is_some_and(|auth| auth.oidc.is_some());
    let keys = config.auth.iter().flat_map(|auth| &auth.keys);
    let known_names: Vec<&str> = keys.map(|key| &*key.name).chain([LOCAL, ANONYMOUS]).collect();
    if (has_oidc && key_name.is_none()) || known_names.contains(&key_name.unwrap_or(name)) {
        return Ok(());
    }
    let suggestion = suggest_nearest(name, known_names);
    Err(BlockError::UnknownName { kind: "caller", name: name.into(), suggestion })
}

/// The block list of the state directory, merged with the one in Redis.
pub struct SyncedBlocks {
    pub list: BlockList,
    /// Set if the merge failed, in which case `list` may lack the changes of other replicas.
    pub sync_error: Option<BlockSyncError>,
}

pub struct BlockManager<'a> {
    pub config: &'a Config,
    pub state: StateDirectory,
    pub environment: Environment,
}

impl BlockManager<'_> {
    pub async fn load_blocks(&self) -> Result<SyncedBlocks, BlockError> {
        let mut list =
            BlockList::load(&self.state).map_err(|error| BlockError::Storage(error.into()))?;
        let sync_error = match &self.state.redis {
            Some(redis) => list.sync_with_redis(redis).await.err(),
            None => None,
        };
        Ok(SyncedBlocks { list, sync_error })
    }

    /// Blocks `subject` and returns the new list. The block takes effect even if it cannot be recorded or
    /// shared, and the error then reports which step failed.
    pub async fn add_block(
        &self,
        subject: BlockSubject,
        reason: Option<String>,
    ) -> Result<BlockList, BlockError> {
        let list = self.load_blocks().await?.list;
        if list.active_blocks().count() >= MAX_BLOCKS {
            return Err(BlockError::TooManyBlocks);
        }
        let entry = list.create_entry(subject, false, reason, self.user_name());
        let record_result = self.record_entry(&entry);
        let list = self.save_and_share(entry).await?;
        record_result.map_err(BlockError::BlockNotRecorded)?;
        Ok(list)
    }

    /// Removes the block of `subject`. The block stays active if its removal cannot be recorded.
    pub async fn remove_block(&self, subject: &BlockSubject) -> Result<(), BlockError> {
        let list = self.load_blocks().await?.list;
        if !list.active_blocks().any(|block| block.subject == *subject) {
            return Err(BlockError::NotBlocked { subject: subject.to_string() });
        }
        let entry = list.create_entry(subject.clone(), true, None, self.user_name());
        self.record_entry(&entry).map_err(BlockError::UnblockNotRecorded)?;
        self.save_and_share(entry).await?;
        Ok(())
    }

    /// The operating system user to whom a change is attributed.
    fn user_name(&self) -> &str {
        ["SUDO_USER", "USER", "USERNAME"]
            .into_iter()
            .find_map(|variable| self.environment.get(variable))
            .unwrap_or(LOCAL)
    }

    fn record_entry(&self, entry: &Block) -> Result<(), JournalError> {
        let journal =
            Journal::start(&self.state, self.config, &self.environment, ProcessRole::Command);
        let result = journal.record_block(entry, None);
        journal.stop();
        result
    }

    async fn save_and_share(&self, entry: Block) -> Result<BlockList, BlockError> {
        BlockList::save_entries(&self.state, &[entry], LOCK_TIMEOUT)
            .await
            .map_err(|error| BlockError::Storage(error.into()))?;
        let SyncedBlocks { list, sync_error } = self.load_blocks().await?;
        match sync_error {
            Some(error) => Err(BlockError::NotShared(error)),
            None => Ok(list),
        }
    }
}
