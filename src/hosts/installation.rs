//! Installs the gateway's entry in one host file, and uninstalls it again.
//!
//! The methods edit the document in memory, so that `--dry-run` can show the result. Only
//! [`Installation::commit_install`] and [`Installation::commit_uninstall`] write to disk.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use super::{
    document::{HostDocument, SaveError},
    entry::HostEntry,
    filters::ToolFilters,
    host::{GATEWAY_ENTRY_NAME, Host},
    imported_server::ImportedServer,
    install_record::{InstallRecord, RemovedEntry},
    json::{get_path, iter_strings},
    locations::{HostFile, HostLocations},
    reference::Dialect,
    restrictions::HostRestrictions,
};
use crate::{
    config::{Diagnostic, read_file},
    storage::StateDirectory,
};

/// The keys of the gateway's entry that each `install` overwrites. Other keys are the user's.
const MANAGED_KEYS: [&str; 9] = [
    "type",
    "command",
    "args",
    "env_vars",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "bearer_token_env_var",
];
/// The flags in `args` that each `install` overwrites. Each takes one value.
const MANAGED_FLAGS: [&str; 6] =
    ["--config", "--state-dir", "--project", "--url", "--key-env", "--key-secret"];

pub struct Installation {
    host: Host,
    pub file: HostFile,
    pub document: HostDocument,
    state: StateDirectory,
    record: Option<InstallRecord>,
    /// Whether uninstalling deletes the file, because `install` created it and it has not changed.
    should_delete_file: bool,
}

/// The names of the entries that `install` had removed.
pub struct RestoredEntries {
    pub restored: Vec<String>,
    /// The entries that the user has added again. The user's version is kept.
    pub already_present: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("`{key}` in {} is not a table", path.display())]
    NotATable { key: &'static str, path: PathBuf },
    #[error("cannot restore the entry `{name}` in {}", path.display())]
    RestoreEntry { name: String, path: PathBuf },
    #[error("cannot write to the state directory: {0}")]
    WriteState(#[source] io::Error),
    #[error("cannot delete {}: {source}", path.display())]
    DeleteFile { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Save(#[from] SaveError),
}

impl Installation {
    pub fn open(
        host: Host,
        file: HostFile,
        state: &StateDirectory,
    ) -> Result<Installation, Diagnostic> {
        let document = HostDocument::read(&file.path)?;
        let record =
            InstallRecord::read(&state.path(&InstallRecord::relative_path(host, &file.path)))?;
        Ok(Installation {
            host,
            file,
            document,
            state: state.clone(),
            record,
            should_delete_file: false,
        })
    }

    /// If the current state directory has no record, switches to the `--state-dir` in the gateway's
    /// entry and reads the record from there.
    pub fn load_record_from_entry(&mut self) -> Result<(), Diagnostic> {
        if self.record.is_none()
            && let Some(directory) = self.get_flag_value("--state-dir")
        {
            self.state = StateDirectory::new(directory.into());
            self.record = InstallRecord::read(&self.state.path(&self.record_path()))?;
        }
        Ok(())
    }

    /// Returns the entry's `command` or `--config` path, if that path no longer exists.
    pub fn find_missing_path(&self) -> Option<&str> {
        let paths = [self.gateway_entry()?["command"].as_str(), self.get_flag_value("--config")];
        paths.into_iter().flatten().find(|path| !Path::new(path).exists())
    }

    pub fn is_installed(&self) -> bool {
        self.record.is_some() || self.gateway_entry().is_some()
    }

    pub fn has_record(&self) -> bool {
        self.record.is_some()
    }

    pub fn backup_path(&self) -> Option<PathBuf> {
        Some(self.state.path(self.record.as_ref()?.backup.as_ref()?))
    }

    /// Whether the host's lists of allowed and denied servers would prevent `entry` from starting.
    pub fn is_blocked_by_host(
        &self,
        entry: &Map<String, Value>,
        locations: &HostLocations,
    ) -> Result<bool, Diagnostic> {
        let restrictions = HostRestrictions::read(&self.file, &self.document.settings, locations)?;
        let mut filters = ToolFilters::default();
        restrictions.apply_to_server(GATEWAY_ENTRY_NAME, &entry.clone().into(), &mut filters);
        Ok(filters.is_disabled)
    }

    /// Removes `entries` from the document and adds them to the record. Returns every entry that
    /// this or an earlier install has removed.
    pub fn remove_entries(&mut self, entries: &[HostEntry]) -> Vec<HostEntry> {
        // A gateway entry without a record was written by the user, so `uninstall` must restore it.
        let manual_entry = self.gateway_entry().filter(|_| self.record.is_none()).cloned();
        let container = self.container();
        let mut targets: Vec<_> = entries
            .iter()
            .map(|entry| (&entry.container, entry.name.as_str(), &entry.settings))
            .collect();
        if let Some(settings) = &manual_entry {
            targets.push((&container, GATEWAY_ENTRY_NAME, settings));
        }

        let record =
            self.record.get_or_insert_with(|| InstallRecord::new(self.host, &self.document));
        if !record.matches_contents(self.document.original_bytes.as_deref().unwrap_or_default()) {
            record.installed_digest = None;
        }
        for group in targets.chunk_by(|(left, ..), (right, ..)| left == right) {
            let (container, ..) = group[0];
            let names: Vec<_> = group.iter().map(|(_, name, _)| *name).collect();
            let mut sources = self.document.remove_entries(container, &names);
            record.removed.retain(|earlier| {
                earlier.container != *container || !sources.contains_key(&earlier.name)
            });
            for &(_, name, settings) in group {
                if let Some(source_text) = sources.swap_remove(name) {
                    record.removed.push(RemovedEntry {
                        container: container.clone(),
                        name: name.into(),
                        settings: settings.clone(),
                        source_text,
                    });
                }
            }
        }

        let dialect = Dialect::for_host(self.file.host);
        let to_host_entry =
            |RemovedEntry { container, name, settings, .. }: &RemovedEntry| HostEntry {
                name: name.clone(),
                container: container.clone(),
                settings: settings.clone(),
                imported: ImportedServer::from_entry(name, settings, &self.file, dialect),
            };
        record.removed.iter().map(to_host_entry).collect()
    }

    /// Writes `entry` as the gateway's entry. Keys, variables and arguments that the user added to
    /// an earlier entry are kept.
    pub fn insert_gateway_entry(
        &mut self,
        mut entry: Map<String, Value>,
    ) -> Result<(), InstallError> {
        let previous = self.gateway_entry().and_then(Value::as_object).cloned().unwrap_or_default();
        copy_user_keys(&previous, &mut entry);
        copy_user_args(&previous, &mut entry);
        if entry == previous && !self.document.is_modified() {
            return Ok(());
        }
        let container = self.container();
        self.document.remove_entries(&container, &[GATEWAY_ENTRY_NAME]);
        self.document.insert_entry(&container, GATEWAY_ENTRY_NAME, &entry).ok_or_else(|| {
            InstallError::NotATable { key: self.host.servers_key(), path: self.file.path.clone() }
        })
    }

    /// Writes the backup, the record and then the host's file. In that order, a crash cannot lose
    /// a server's entry.
    pub fn commit_install(&mut self) -> Result<(), InstallError> {
        let record_path = self.record_path();
        let Some(record) = &mut self.record else { return Ok(()) };
        if !self.document.is_modified() {
            return Ok(());
        }
        if let Some(backup) = &record.backup
            && let Some(original_bytes) = &self.document.original_bytes
            && !self.state.path(backup).exists()
        {
            self.state.write_durable(backup, original_bytes).map_err(InstallError::WriteState)?;
        }
        record.update_digest(&self.document.to_bytes());
        let json = serde_json::to_vec_pretty(record).expect("the record has only string keys");
        self.state.write_durable(&record_path, &json).map_err(InstallError::WriteState)?;
        Ok(self.document.save()?)
    }

    /// Removes the gateway's entry from the document and restores the entries that it replaced. If
    /// nothing else has changed the file, the result is identical to the backup.
    pub fn restore_entries(&mut self) -> Result<RestoredEntries, InstallError> {
        let removed = self.record.as_ref().map(|record| record.removed.as_slice());
        let (present, missing): (Vec<_>, Vec<_>) =
            removed.unwrap_or_default().iter().partition(|entry| self.has_user_entry(entry));
        let names = RestoredEntries {
            restored: missing.iter().map(|entry| entry.name.clone()).collect(),
            already_present: present.iter().map(|entry| entry.name.clone()).collect(),
        };

        if self.is_unchanged_since_install() {
            let Some(backup_path) = self.backup_path() else {
                self.document.text = String::new();
                self.should_delete_file = true;
                return Ok(names);
            };
            if let Ok(backup) = read_file(&backup_path) {
                self.document.text = backup.text;
                return Ok(names);
            }
        }

        self.document.remove_entries(&self.container(), &[GATEWAY_ENTRY_NAME]);
        for group in missing.chunk_by(|left, right| left.container == right.container) {
            let sources: Vec<_> = group.iter().map(|entry| entry.source_text.as_str()).collect();
            self.document.restore_entries(&group[0].container, &sources).ok_or_else(|| {
                InstallError::RestoreEntry {
                    name: group[0].name.clone(),
                    path: self.file.path.clone(),
                }
            })?;
        }
        if self.record.as_ref().is_some_and(|record| !record.had_container) {
            self.document.remove_if_empty(self.host.servers_key());
        }
        Ok(names)
    }

    /// Writes or deletes the host's file, and then deletes the record. The backup is kept.
    pub fn commit_uninstall(&self) -> Result<(), InstallError> {
        if self.should_delete_file {
            let path = &self.file.path;
            path.canonicalize()
                .and_then(fs::remove_file)
                .map_err(|source| InstallError::DeleteFile { path: path.clone(), source })?;
        } else if self.document.is_modified() {
            self.document.save()?;
        }
        self.state.remove_file(&self.record_path()).map_err(InstallError::WriteState)?;
        Ok(())
    }

    /// The path of the install record, relative to the state directory.
    fn record_path(&self) -> String {
        InstallRecord::relative_path(self.host, &self.file.path)
    }

    /// The path of keys to the table that contains the gateway's entry.
    fn container(&self) -> Vec<String> {
        vec![self.host.servers_key().into()]
    }

    /// The gateway's entry in the file as it was read.
    fn gateway_entry(&self) -> Option<&Value> {
        self.document.settings.get(self.host.servers_key())?.get(GATEWAY_ENTRY_NAME)
    }

    /// Returns the argument that follows `flag` in the gateway's entry.
    fn get_flag_value(&self, flag: &str) -> Option<&str> {
        iter_strings(&self.gateway_entry()?["args"]).skip_while(|arg| *arg != flag).nth(1)
    }

    /// Whether the user has added an entry with the name and container of `removed`.
    fn has_user_entry(&self, removed: &RemovedEntry) -> bool {
        let keys: Vec<_> = removed.container.iter().map(String::as_str).collect();
        removed.name != GATEWAY_ENTRY_NAME
            && get_path(&self.document.settings, &keys).get(&removed.name).is_some()
    }

    fn is_unchanged_since_install(&self) -> bool {
        match (&self.record, &self.document.original_bytes) {
            (Some(record), Some(contents)) => record.matches_contents(contents),
            _ => false,
        }
    }
}

/// Copies the keys of `previous` that `install` does not manage, and merges objects such as `env`
/// one level deep. Values in `entry` take precedence. An HTTP entry does not inherit `env`.
fn copy_user_keys(previous: &Map<String, Value>, entry: &mut Map<String, Value>) {
    let is_stdio = entry.contains_key("command");
    for (key, previous_value) in previous {
        if MANAGED_KEYS.contains(&key.as_str()) || key == "env" && !is_stdio {
            continue;
        }
        let value = entry.entry(key).or_insert_with(|| previous_value.clone());
        if let (Value::Object(fields), Value::Object(previous_fields)) = (value, previous_value) {
            for (name, previous_field) in previous_fields {
                fields.entry(name).or_insert_with(|| previous_field.clone());
            }
        }
    }
}

/// Appends the arguments of `previous` other than its subcommand and `MANAGED_FLAGS`.
fn copy_user_args(previous: &Map<String, Value>, entry: &mut Map<String, Value>) {
    let Some(Value::Array(args)) = entry.get_mut("args") else { return };
    let Some(previous_args) = previous.get("args") else { return };
    let mut previous_args = iter_strings(previous_args).skip(1);
    while let Some(arg) = previous_args.next() {
        if MANAGED_FLAGS.contains(&arg) {
            previous_args.next();
        } else {
            args.push(arg.into());
        }
    }
}
