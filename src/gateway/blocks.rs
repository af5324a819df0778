//! Keeps the active blocks in sync with the state directory and, in a cluster, with Redis.

use std::{sync::Arc, time::Duration};

use arc_swap::{ArcSwap, Guard};
use tokio::{sync::SetOnce, time::sleep};

use crate::{
    audit::Journal,
    policy::BlockMatcher,
    storage::{
        RedisClient, StateDirectory, StorageError,
        blocks::{Block, BlockList, BlockSyncError, RawBlockLists},
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The blocks that requests are checked against.
pub struct ActiveBlocks {
    matcher: ArcSwap<BlockMatcher>,
    /// Set once Redis has been asked, because the state directory's copy may be out of date.
    first_sync: SetOnce<()>,
}

/// Polls the stored block lists and updates [`ActiveBlocks`].
pub struct BlockPoller {
    pub active: Arc<ActiveBlocks>,
    state: StateDirectory,
    journal: Arc<Journal>,
    current: Result<BlockList, StorageError>,
}

impl ActiveBlocks {
    pub fn matcher(&self) -> Guard<Arc<BlockMatcher>> {
        self.matcher.load()
    }

    /// If this is false, no call is run.
    pub fn is_loaded(&self) -> bool {
        self.first_sync.initialized() && self.matcher().is_loaded()
    }

    pub async fn wait_for_first_sync(&self) {
        if !self.first_sync.initialized() {
            Box::pin(self.first_sync.wait()).await;
        }
    }
}

impl BlockPoller {
    pub fn new(state: StateDirectory, journal: Arc<Journal>) -> BlockPoller {
        let current = BlockList::load_last_known(&state);
        if let Err(error) = &current
            && BlockList::is_complete(&state)
        {
            log_load_error(error);
        }
        let active = Arc::new(ActiveBlocks {
            matcher: ArcSwap::from_pointee(BlockMatcher::new(&current)),
            first_sync: SetOnce::new_with(state.redis.is_none().then_some(())),
        });
        BlockPoller { active, state, journal, current }
    }

    /// Polls until `should_stop` returns true, and calls `on_change` after each change.
    pub async fn run(mut self, should_stop: impl Fn() -> bool, on_change: impl Fn()) {
        let mut applied = None;
        while !should_stop() {
            let raw = RawBlockLists::read(&self.state).await;
            if applied.as_ref() != Some(&raw) {
                applied = self.apply_lists(raw, &on_change).await;
            }
            let _ = self.active.first_sync.set(());
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the lists that are now in effect, or `None` if the next poll must apply them again.
    async fn apply_lists(
        &mut self,
        mut raw: RawBlockLists,
        on_change: &impl Fn(),
    ) -> Option<RawBlockLists> {
        let mut blocks = BlockList::from_file_contents(&self.state, &raw.file);
        let mut remote_entries = None;
        if let (Some(redis), Ok(local)) = (&self.state.redis, &mut blocks) {
            match (local.sync_with_redis(redis).await, &self.current) {
                (Ok((entries, redis_contents)), _) => {
                    remote_entries = Some(entries);
                    raw.redis = Some(redis_contents);
                }
                (Err(BlockSyncError::Corrupt(error)), _) => blocks = Err(error),
                (Err(_), Ok(current)) => local.merge_from(current),
                (Err(_), Err(_)) => blocks = BlockList::load_last_known(&self.state),
            }
        }
        if blocks != self.current {
            match &blocks {
                Ok(blocks) => {
                    tracing::info!("{} blocks are in force", blocks.active_blocks().count())
                }
                Err(error) => log_load_error(error),
            }
            self.active.matcher.store(Arc::new(BlockMatcher::new(&blocks)));
            self.current = blocks;
            on_change();
        }

        let Some(redis) = &self.state.redis else { return Some(raw) };
        let remote_entries = remote_entries?;
        if remote_entries.is_empty() && raw.is_complete {
            return Some(raw);
        }
        if let Err(error) = self.save_remote_entries(&remote_entries, redis).await {
            tracing::debug!("cannot save the cluster's blocks to the state directory: {error}");
        }
        None
    }

    async fn save_remote_entries(
        &self,
        entries: &[Block],
        redis: &RedisClient,
    ) -> Result<(), StorageError> {
        for block in BlockList::save_entries(&self.state, entries, POLL_INTERVAL).await? {
            // The block is in effect even if the journal cannot be written.
            let _ = self.journal.record_block(&block, Some("cluster"));
        }
        BlockList::mark_complete(&self.state, redis)
    }
}

fn log_load_error(error: &StorageError) {
    tracing::error!("every call is refused, since {error}");
}
