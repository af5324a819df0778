//! The audit configuration that is in effect, with the chain that new records are appended to.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{
    chain::{Chain, RotationPolicy},
    record_builder::RecordBuilder,
};
use crate::{
    audit::{directory::JournalDirectory, hash::ChainHasher},
    config::{AuditConfig, Config, Fingerprint},
};

const MIN_SEGMENT_AGE: Duration = Duration::from_millis(500);
const MAX_SEGMENT_AGE: Duration = Duration::from_secs(86_400);

/// Immutable. A reload or a new chain replaces the whole value.
#[derive(Clone)]
pub struct ActiveJournal {
    pub config: AuditConfig,
    pub fingerprint: Fingerprint,
    pub config_path: PathBuf,
    /// The fields of a `config` record that describe this configuration.
    pub config_fields: RecordBuilder,
    pub chain: Arc<Chain>,
}

impl ActiveJournal {
    /// Continues `existing_chain`, or creates a chain if that is `None`.
    pub fn new(
        directory: &JournalDirectory,
        config: &Config,
        existing_chain: Option<Arc<Chain>>,
    ) -> ActiveJournal {
        let audit = &config.audit;
        let mut config_fields = RecordBuilder::default();
        config_fields
            .add_string("config_hash", &config.fingerprint.config_hash)
            .add_optional_string("lock_hash", config.fingerprint.lock_hash.as_deref())
            .add_string("file", &config.path.to_string_lossy())
            .add_string("record", if audit.enabled { audit.record.name() } else { "nothing" });
        let rotation = build_rotation_policy(audit);
        let chain = match existing_chain {
            Some(chain) => {
                chain.set_rotation(rotation);
                chain
            }
            None => {
                let hasher = create_hasher(audit);
                Chain::new(directory, &config.path, hasher, rotation, config_fields.clone())
            }
        };
        ActiveJournal {
            config: audit.clone(),
            fingerprint: config.fingerprint.clone(),
            config_path: config.path.clone(),
            config_fields,
            chain,
        }
    }

    /// Returns the same configuration with a new chain.
    pub fn with_new_chain(&self, directory: &JournalDirectory) -> ActiveJournal {
        let chain = Chain::new(
            directory,
            &self.config_path,
            create_hasher(&self.config),
            build_rotation_policy(&self.config),
            self.config_fields.clone(),
        );
        ActiveJournal { chain, ..self.clone() }
    }
}

fn create_hasher(config: &AuditConfig) -> ChainHasher {
    ChainHasher::new(config.key.as_ref().map(|key| &**key.expose()))
}

fn build_rotation_policy(config: &AuditConfig) -> RotationPolicy {
    // Retention deletes only whole segments, so a segment spans at most a quarter of `retain`.
    let max_age = match config.retain {
        Some(retain) => (retain / 4).clamp(MIN_SEGMENT_AGE, MAX_SEGMENT_AGE),
        None => MAX_SEGMENT_AGE,
    };
    RotationPolicy { max_bytes: config.file_size, max_age }
}
