//! The state file that records what `install` changed in a host's file, so that it can be undone.

use std::{fs, path::Path, time::SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{document::HostDocument, host::Host};
use crate::config::{Diagnostic, short_hash};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct InstallRecord {
    version: u32,
    /// A copy of the file from before the first `install`, relative to the state directory. `None`
    /// if the file did not exist.
    pub backup: Option<String>,
    /// The digest of the file as `install` last wrote it. `None` if anything else has changed the
    /// file since the backup, in which case restoring the backup would lose that change.
    #[serde(rename = "left")]
    pub installed_digest: Option<String>,
    /// Whether the file had a table of servers before the first `install`.
    pub had_container: bool,
    pub removed: Vec<RemovedEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct RemovedEntry {
    /// The path of keys to the table that contained the entry.
    pub container: Vec<String>,
    pub name: String,
    pub settings: Value,
    /// The entry's original text, including its comments.
    #[serde(rename = "written")]
    pub source_text: String,
}

impl InstallRecord {
    /// Creates the record for the first `install` into `document`.
    pub fn new(host: Host, document: &HostDocument) -> InstallRecord {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        let file_name = document.path.file_name().unwrap_or_default().display();
        let original_bytes = document.original_bytes.as_deref();
        InstallRecord {
            version: FORMAT_VERSION,
            backup: original_bytes.map(|_| format!("hosts/backups/{time}-{host}-{file_name}")),
            installed_digest: Some(compute_digest(original_bytes.unwrap_or_default())),
            had_container: document.settings.get(host.servers_key()).is_some(),
            removed: Vec::new(),
        }
    }

    /// The path of the record for `host_file`, relative to the state directory.
    pub fn relative_path(host: Host, host_file: &Path) -> String {
        format!("hosts/{host}-{}.json", short_hash(&host_file.to_string_lossy()))
    }

    /// Returns `None` if no file can be read at `path`.
    pub fn read(path: &Path) -> Result<Option<InstallRecord>, Diagnostic> {
        let Ok(bytes) = fs::read(path) else { return Ok(None) };
        match serde_json::from_slice::<InstallRecord>(&bytes) {
            Ok(record) if record.version == FORMAT_VERSION => Ok(Some(record)),
            _ => {
                let message = "this install record is damaged or needs a later release; \
                               the host's original file is in the `backups` directory next to it";
                Err(Diagnostic::new(path, None, message))
            }
        }
    }

    /// Whether `contents` are what `install` wrote, and nothing else has changed since the backup.
    pub fn matches_contents(&self, contents: &[u8]) -> bool {
        self.installed_digest.as_ref().is_some_and(|digest| *digest == compute_digest(contents))
    }

    /// Records that `install` is about to write `contents`, unless the backup is already outdated.
    pub fn update_digest(&mut self, contents: &[u8]) {
        if let Some(digest) = &mut self.installed_digest {
            *digest = compute_digest(contents);
        }
    }
}

fn compute_digest(contents: &[u8]) -> String {
    blake3::hash(contents).to_hex().to_string()
}
