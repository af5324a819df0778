//! The journal of a running process: the entry point for writes, and its background threads.

use std::{
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{
    active::ActiveJournal,
    chain::{Chain, JournalError},
    group_commit::GroupCommit,
    record_builder::RecordBuilder,
    recorder::{CallMetadata, CallRecorder},
    retention::RetentionJob,
};
use crate::{
    audit::{
        directory::JournalDirectory,
        export::{Exporter, reconcile_exporters},
        role::ProcessRole,
    },
    auth::Caller,
    config::{Config, Environment},
    storage::{
        StateDirectory,
        blocks::{Block, BlockSubject},
    },
};

/// Short enough that a record reaches the disk within one second.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);

pub struct Journal {
    pub directory: JournalDirectory,
    pub group_commit: GroupCommit,
    active: ArcSwap<ActiveJournal>,
    role: ProcessRole,
    /// The active chain, and replaced chains that calls in flight still write to.
    open_chains: Mutex<Vec<Weak<Chain>>>,
    /// This lock also serializes replacements of `active`.
    exporters: Mutex<Vec<Exporter>>,
}

impl Journal {
    /// Opens the journal and starts the background threads of `role`, which end when the journal
    /// is dropped.
    pub fn start(
        state: &StateDirectory,
        config: &Config,
        environment: &Environment,
        role: ProcessRole,
    ) -> Arc<Journal> {
        let directory = JournalDirectory::new(state);
        let active = ActiveJournal::new(&directory, config, None);
        if role == ProcessRole::Server && config.audit.enabled {
            let _ = active.chain.write_initial_records();
        }
        let mut exporters = Vec::new();
        reconcile_exporters(&mut exporters, &directory, config, environment, role);
        let journal = Arc::new(Journal {
            directory,
            group_commit: GroupCommit::default(),
            open_chains: Mutex::new(vec![Arc::downgrade(&active.chain)]),
            active: ArcSwap::from_pointee(active),
            role,
            exporters: Mutex::new(exporters),
        });

        journal.spawn_periodic_job(|journal| {
            journal.maintain_active_chain();
            journal.sync_open_chains();
            SYNC_INTERVAL
        });
        if role.is_long_running() {
            let mut retention = RetentionJob::default();
            journal.spawn_periodic_job(move |journal| {
                retention.run_if_due(&journal.directory, &journal.active.load_full())
            });
        }
        journal
    }

    /// Applies a reloaded configuration. The change is recorded even if it disables the journal.
    pub fn reconfigure(&self, config: &Config, environment: &Environment) {
        let mut exporters = self.exporters.lock();
        let previous = self.active.load_full();
        // All the records of a chain are hashed with one key.
        let has_same_key = previous.config.key == config.audit.key;
        let existing_chain = has_same_key.then(|| previous.chain.clone());
        let next = ActiveJournal::new(&self.directory, config, existing_chain);
        if !has_same_key {
            self.open_chains.lock().push(Arc::downgrade(&next.chain));
        }
        if previous.config.enabled || next.config.enabled {
            let mut fields = next.config_fields.clone();
            fields
                .add_string_list("changed", next.fingerprint.changes_since(&previous.fingerprint));
            let _ = next.chain.flush_through(next.chain.append_record("config", &fields));
        }
        self.active.store(Arc::new(next));
        reconcile_exporters(&mut exporters, &self.directory, config, environment, self.role);
    }

    pub fn is_enabled(&self) -> bool {
        self.active.load().config.enabled
    }

    /// Prepares the records of one call. Nothing is written yet.
    pub fn create_recorder(&self, metadata: CallMetadata<'_>) -> CallRecorder {
        CallRecorder::new(&self.active.load(), self.group_commit.clone(), metadata)
    }

    /// Records that `caller` has connected their account at `server`.
    pub fn record_connection(&self, caller: &Caller, server: &str) {
        let mut fields = RecordBuilder::default();
        fields
            .add_string("caller", &caller.name)
            .add_string("caller_kind", caller.kind.name())
            .add_string("server", server);
        let _ = self.record_event("connection", &fields);
    }

    /// Records that a block was added or lifted. `via` says how this process learned of it.
    pub fn record_block(&self, block: &Block, via: Option<&str>) -> Result<(), JournalError> {
        let mut fields = RecordBuilder::default();
        match &block.subject {
            BlockSubject::Tool(pattern) => fields.add_string("tool", pattern),
            BlockSubject::Caller(name) => fields.add_string("caller", name),
        };
        fields
            .add_optional_string("reason", block.reason.as_deref())
            .add_string("by", &block.by)
            .add_optional_string("via", via);
        self.record_event(if block.lifted { "unblock" } else { "block" }, &fields)
    }

    /// The error because of which calls are currently refused, if any.
    pub fn write_error(&self) -> Option<JournalError> {
        let active = self.active.load();
        active.chain.write_error().filter(|_| active.config.enabled)
    }

    /// The name and the unexported bytes of each sink that this process exports to.
    pub fn export_backlog(&self) -> Vec<(&'static str, u64)> {
        let exporters = self.exporters.lock();
        let get_backlog =
            |exporter: &Exporter| Some((exporter.sink_name(), exporter.backlog_bytes()?));
        exporters.iter().filter_map(get_backlog).collect()
    }

    /// Syncs every record to disk and waits briefly for the exporters. Blocks the thread.
    pub fn stop(&self) {
        let active = self.active.load();
        if self.role.is_long_running() && active.config.enabled && active.chain.has_records() {
            active.chain.append_record("stop", &RecordBuilder::default());
        }
        self.sync_open_chains();
        if let Some(error) = self.write_error() {
            tracing::error!(
                "the journal's last records are lost, because it still cannot be written: {error}"
            );
        }
        let exporters = std::mem::take(&mut *self.exporters.lock());
        for exporter in exporters {
            exporter.stop();
        }
        let _ = std::fs::remove_file(self.directory.lock_path(&active.chain.id));
    }

    fn record_event(&self, kind: &str, fields: &RecordBuilder) -> Result<(), JournalError> {
        let active = self.active.load();
        if !active.config.enabled {
            return Ok(());
        }
        active.chain.flush_through(active.chain.append_record(kind, fields))
    }

    /// Runs `job` repeatedly on a new thread. `job` returns the delay until its next run.
    fn spawn_periodic_job(
        self: &Arc<Self>,
        mut job: impl FnMut(&Journal) -> Duration + Send + 'static,
    ) {
        let weak_journal = Arc::downgrade(self);
        thread::spawn(move || {
            while let Some(journal) = weak_journal.upgrade() {
                let delay = job(&journal);
                drop(journal);
                thread::sleep(delay);
            }
        });
    }

    /// Replaces the active chain if it cannot continue, and otherwise rotates an old segment.
    fn maintain_active_chain(&self) {
        let _replacement_guard = self.exporters.lock();
        let active = self.active.load_full();
        if let Some(reason) = active.chain.find_restart_reason() {
            tracing::warn!("the journal continues in a new chain, because {reason}");
            let next = active.with_new_chain(&self.directory);
            self.open_chains.lock().push(Arc::downgrade(&next.chain));
            self.active.store(Arc::new(next));
        } else if active.config.retain.is_some() {
            active.chain.rotate_if_due();
        }
    }

    fn sync_open_chains(&self) {
        let mut open_chains = self.open_chains.lock();
        open_chains.retain(|chain| chain.strong_count() > 0);
        let chains: Vec<_> = open_chains.iter().filter_map(Weak::upgrade).collect();
        drop(open_chains);
        for chain in chains {
            let _ = chain.sync_to_disk();
        }
    }
}
