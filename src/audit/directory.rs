//! The `audit` directory: the names of its files, and the locks that mark chains as live.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    progress::ReadProgress,
    record::parse_record_id,
    segment::{ChainFiles, Segment},
    timestamp::Timestamp,
};
use crate::storage::{self, StateDirectory, list_file_names};

const LOCK_DIRECTORY_NAME: &str = "live";

#[derive(Clone)]
pub struct JournalDirectory {
    state: StateDirectory,
    path: PathBuf,
    /// Shared by every read through this value and its clones.
    pub progress: Arc<ReadProgress>,
}

pub(super) struct DirectoryListing {
    /// Oldest first.
    pub chains: Vec<Arc<ChainFiles>>,
    /// Names that end in `.jsonl` but are not valid segment names.
    pub unrecognized_names: Vec<String>,
}

impl JournalDirectory {
    pub fn new(state: &StateDirectory) -> JournalDirectory {
        JournalDirectory {
            state: state.clone(),
            path: state.path("audit"),
            progress: Arc::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Atomically replaces the file `name`, which is relative to this directory.
    pub(super) fn write_atomic(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.state.write_atomic(&format!("audit/{name}"), contents)
    }

    pub(super) fn segment_path(
        &self,
        chain_id: &str,
        first_number: u64,
        start_time: Timestamp,
    ) -> PathBuf {
        // Windows does not allow colons in a file name.
        let time = start_time.to_string().replace(':', "");
        self.path.join(format!("{time}-{chain_id}-{first_number}.jsonl"))
    }

    pub(super) fn lock_path(&self, chain_id: &str) -> PathBuf {
        self.path.join(LOCK_DIRECTORY_NAME).join(chain_id)
    }

    /// Marks a chain as live for as long as the returned file is open.
    pub(super) fn lock_chain(&self, chain_id: &str) -> io::Result<File> {
        storage::create_private_directory(&self.path.join(LOCK_DIRECTORY_NAME))?;
        let path = self.lock_path(chain_id);
        let file = storage::private_file_options().create(true).append(true).open(path)?;
        file.lock()?;
        Ok(file)
    }

    /// Lists the ids of the chains that have a lock file, whether or not it is locked.
    pub(super) fn list_lock_files(&self) -> io::Result<Vec<String>> {
        list_file_names(&self.path.join(LOCK_DIRECTORY_NAME))
    }

    /// Lists the chains, oldest first.
    pub(super) fn list_chains(&self) -> io::Result<Vec<Arc<ChainFiles>>> {
        Ok(self.scan_files()?.chains)
    }

    pub(super) fn scan_files(&self) -> io::Result<DirectoryListing> {
        // Locks are checked before and after the listing. A chain that counts as ended therefore
        // had all its segments when they were listed.
        let mut live_chain_ids = self.list_live_chains()?;
        let mut segments_by_chain = BTreeMap::<String, Vec<Segment>>::new();
        let mut unrecognized_names = Vec::new();
        for name in list_file_names(&self.path)? {
            if let Some((start_time, chain_id, first_number)) = parse_segment_name(&name) {
                let segment =
                    Segment { path: self.path.join(&name), name, first_number, start_time };
                segments_by_chain.entry(chain_id).or_default().push(segment);
            } else if name.ends_with(".jsonl") {
                unrecognized_names.push(name);
            }
        }
        live_chain_ids.extend(self.list_live_chains()?);

        let mut chains = Vec::new();
        for (id, mut segments) in segments_by_chain {
            segments.sort_by_key(|segment| segment.first_number);
            let is_live = live_chain_ids.contains(&id);
            let progress = self.progress.clone();
            chains.push(Arc::new(ChainFiles { id, segments, is_live, progress }));
        }
        chains.sort_by_key(|chain| chain.segments[0].start_time);
        Ok(DirectoryListing { chains, unrecognized_names })
    }

    fn list_live_chains(&self) -> io::Result<HashSet<String>> {
        let is_locked = |chain_id: &String| {
            File::open(self.lock_path(chain_id))
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        };
        Ok(self.list_lock_files()?.into_iter().filter(is_locked).collect())
    }
}

/// Returns the start time, the chain id and the number of the first record.
fn parse_segment_name(name: &str) -> Option<(Timestamp, String, u64)> {
    let (time, record_id) = name.strip_suffix(".jsonl")?.split_once("Z-")?;
    let time = format!("{}:{}:{}Z", time.get(..13)?, time.get(13..15)?, time.get(15..)?);
    let (chain_id, first_number) = parse_record_id(record_id)?;
    Some((Timestamp::parse(time.as_bytes())?, chain_id.into(), first_number))
}
