//! Reads the hosts' configuration files and merges their servers into the gateway's configuration.

use std::path::PathBuf;

use serde::Serialize;

use crate::{
    cli::support::{CliError, output},
    config::Diagnostic,
    hosts::{self, Host, HostDocument, HostEntry, HostFile, HostLocations, MergeOutcome, Merger},
};

pub struct ImportReport {
    /// The files that contain at least one server.
    pub files: Vec<FileReport>,
    /// One error for each file that could not be read.
    pub errors: Vec<Diagnostic>,
    /// Project files in the working directory. They are untrusted, so they are read only if named.
    pub unread_paths: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct FileReport {
    pub host: Option<Host>,
    #[serde(rename = "file")]
    pub path: String,
    pub servers: Vec<ServerReport>,
}

#[derive(Serialize)]
pub struct ServerReport {
    /// The server's name in the host's file.
    pub name: String,
    pub outcome: MergeOutcome,
    /// The server's name in `gateway.toml`, or `None` if it was skipped.
    #[serde(rename = "server")]
    pub imported_name: Option<String>,
    pub notes: Vec<String>,
}

impl ImportReport {
    /// Returns the hosts from which at least one server was imported.
    pub fn list_imported_hosts(&self) -> Vec<Host> {
        let has_imported_server = |host: &Host| {
            (self.files.iter().filter(|file| file.host == Some(*host)))
                .flat_map(|file| &file.servers)
                .any(|server| server.imported_name.is_some())
        };
        Host::all().filter(has_imported_server).collect()
    }

    /// Describes the settings and files that the import could not take into account.
    pub fn build_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let mut hosts = self.list_imported_hosts();
        hosts.retain(|host| host.has_unreadable_toggles());
        if !hosts.is_empty() {
            let names = output::join_quoted(hosts);
            notes.push(format!("what you have switched off in the window of {names} is in no file that can be read; write `deny` or `enabled = false` for it"));
        }
        for path in &self.unread_paths {
            let path = path.display();
            notes.push(format!("{path} is this project's own, so it was not read; if you trust it, name it: trunkline import {path}"));
        }
        notes
    }
}

/// Merges the servers of `named_paths` into `merger`, without saving. If `named_paths` is empty, the
/// user-level files of all hosts are read.
pub fn import_servers(
    merger: &mut Merger,
    locations: &HostLocations,
    named_paths: &[PathBuf],
) -> Result<ImportReport, CliError> {
    let files = select_files(locations, named_paths);
    let mut report =
        ImportReport { files: Vec::new(), errors: Vec::new(), unread_paths: Vec::new() };
    let mut pending_entries = Vec::new();
    for file in &files {
        match read_host_file(file, locations, !named_paths.is_empty()) {
            Ok(entries) if entries.is_empty() => {}
            Ok(entries) => {
                let file_index = report.files.len();
                pending_entries.extend(entries.into_iter().map(|entry| (file_index, entry)));
                let path = file.path.display().to_string();
                report.files.push(FileReport { host: file.host, path, servers: Vec::new() });
            }
            Err(error) => report.errors.push(error),
        }
    }
    // User-level servers are merged first, so that a project's copy of one is recognized as a duplicate.
    pending_entries.sort_by_key(|(_, entry)| {
        entry.imported.as_ref().is_ok_and(|server| server.project.is_some())
    });
    for (file_index, entry) in pending_entries {
        let file = &mut report.files[file_index];
        file.servers.push(merge_entry(merger, file.host, entry));
    }
    if named_paths.is_empty() {
        report.unread_paths = (locations.project_files(&std::env::current_dir()?).into_iter())
            .map(|project_file| project_file.path)
            .filter(|path| !files.iter().any(|file| file.path == *path))
            .collect();
    }
    Ok(report)
}

/// Returns the files to read, with user-level files before project files.
fn select_files(locations: &HostLocations, named_paths: &[PathBuf]) -> Vec<HostFile> {
    let mut files: Vec<_> = if named_paths.is_empty() {
        let user_files = Host::all().flat_map(|host| locations.user_files(host));
        user_files.filter(|file| file.path.exists()).collect()
    } else {
        named_paths.iter().map(|path| locations.identify_file(path)).collect()
    };
    files.sort_by_key(|file| file.project.is_some());
    files
}

fn read_host_file(
    file: &HostFile,
    locations: &HostLocations,
    must_exist: bool,
) -> Result<Vec<HostEntry>, Diagnostic> {
    let document = HostDocument::read(&file.path)?;
    let entries = hosts::read_entries(file, &document, locations)?;
    if must_exist && document.original_bytes.is_none() {
        return Err(Diagnostic::new(&file.path, None, "there is no such file"));
    }
    if file.host.is_none() && entries.is_empty() {
        let message =
            "it has no servers under `mcpServers`, `servers`, `context_servers` or `mcp_servers`";
        return Err(Diagnostic::new(&file.path, None, message));
    }
    Ok(entries)
}

fn merge_entry(merger: &mut Merger, host: Option<Host>, entry: HostEntry) -> ServerReport {
    let server = match entry.imported {
        Ok(server) => server,
        Err(error) => return ServerReport::skipped(entry.name, error.to_string()),
    };
    // The merger appends this suffix if a different server already has the name.
    let name_suffix = match (server.project.as_ref().and_then(|path| path.file_name()), host) {
        (Some(project_name), _) => project_name.to_string_lossy().into_owned(),
        (None, Some(host)) => host.to_string(),
        (None, None) => "2".into(),
    };
    match merger.merge_server(&server, &name_suffix) {
        Ok((imported_name, outcome)) => {
            let is_unchanged = outcome == MergeOutcome::Unchanged;
            let notes = if is_unchanged { Vec::new() } else { server.describe_import() };
            ServerReport { name: entry.name, outcome, imported_name: Some(imported_name), notes }
        }
        Err(error) => ServerReport::skipped(entry.name, error.to_string()),
    }
}

impl ServerReport {
    fn skipped(name: String, reason: String) -> ServerReport {
        let outcome = MergeOutcome::Skipped;
        ServerReport { name, outcome, imported_name: None, notes: vec![reason] }
    }
}
