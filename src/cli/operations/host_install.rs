//! Plans and applies the edits that add the gateway to a host's configuration or remove it.

use std::path::PathBuf;

use indexmap::IndexSet;
use serde::Serialize;
use url::Url;

use crate::{
    cli::support::{CliError, ConfigLookup, PathOptions, diff, output, paths},
    config,
    control::diagnosis::{Finding, Severity},
    hosts::{
        self, CredentialSource, GATEWAY_ENTRY_NAME, Host, HostDocument, HostEntry, HostFile,
        HostLocations, ImportIndex, InstallTarget, Installation, LocalGateway, MergeOutcome,
        Merger,
    },
};

#[derive(Clone, Copy)]
enum Action {
    Install,
    Uninstall,
}

/// Edits of a host's files that exist only in memory until [`HostPlan::apply`] saves them.
pub struct HostPlan {
    action: Action,
    edits: Vec<PlannedEdit>,
    notes: Vec<String>,
}

struct PlannedEdit {
    installation: Installation,
    /// The servers that the edit replaces or restores.
    server_names: Vec<String>,
}

/// The JSON output of `install` and `uninstall`.
#[derive(Serialize)]
pub struct HostReport {
    pub dry_run: bool,
    pub changes: Vec<FileChange>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct FileChange {
    #[serde(rename = "file")]
    pub path: String,
    /// The servers that were replaced or restored.
    #[serde(rename = "servers")]
    pub server_names: Vec<String>,
    #[serde(rename = "backup")]
    pub backup_path: Option<String>,
    pub diff: String,
}

impl HostPlan {
    /// Plans to replace the imported servers of `host` with the gateway's entry. With `url`, the entry
    /// connects to a shared gateway and sends `credential`; otherwise it starts a local gateway.
    pub fn for_install(
        paths: &PathOptions,
        host: Host,
        url: Option<&Url>,
        credential: Option<CredentialSource<'_>>,
    ) -> Result<HostPlan, CliError> {
        let locations = paths::find_host_locations()?;
        let state = paths.open_state()?;
        // Only a local gateway requires a configuration file.
        let config_path = match url {
            Some(_) => paths.resolve_config_path(ConfigLookup::UserOnly)?,
            None => paths.find_config_file(ConfigLookup::UserOnly)?,
        };
        let merger = Merger::new(paths.open_editor(&config_path)?, &state);
        let public_url = if config_path.exists() || url.is_none() {
            merger.editor.validate()?.listen.public_url
        } else {
            None
        };
        let config_path = merger.editor.path.clone();
        let settings = merger.settings.clone();
        let target = match url {
            Some(url) => InstallTarget::Shared { url: url.as_str(), credential },
            None => InstallTarget::Local(LocalGateway {
                config_path: &config_path,
                settings: &settings,
            }),
        };
        let coverage = ServerCoverage::from_url(url, public_url.as_deref());
        let mut selector = EntrySelector { merger, coverage };

        let files = locations.user_files(host);
        let primary_index = (files.iter())
            .position(|file| file.accepts_gateway_entry() && file.path.exists())
            .unwrap_or(0);
        let mut plan = HostPlan { action: Action::Install, edits: Vec::new(), notes: Vec::new() };
        for (index, file) in files.into_iter().enumerate() {
            let is_primary = index == primary_index;
            if !is_primary && !file.path.exists() {
                continue;
            }
            let mut installation = Installation::open(host, file, &state)?;
            let entries =
                selector.select_replaceable(&installation, &locations, &mut plan.notes)?;
            if !is_primary && entries.is_empty() && !installation.is_installed() {
                continue;
            }
            let removed_entries = installation.remove_entries(&entries);
            if installation.file.accepts_gateway_entry() {
                let gateway_entry = hosts::build_gateway_entry(
                    host,
                    &target,
                    state.root(),
                    &removed_entries,
                    &mut plan.notes,
                )
                .map_err(CliError::usage)?;
                if installation.is_blocked_by_host(&gateway_entry, &locations)? {
                    plan.notes.push(format!("the settings of {host} do not let a server named `{GATEWAY_ENTRY_NAME}` start; allow it there"));
                }
                installation.insert_gateway_entry(gateway_entry).map_err(CliError::failed)?;
            }
            let server_names = entries.into_iter().map(|entry| entry.name).collect();
            plan.edits.push(PlannedEdit { installation, server_names });
        }
        if url.is_none() {
            plan.notes.extend(describe_project_duplicates(
                host,
                &locations,
                &selector.merger.index,
            ));
        }
        Ok(plan)
    }

    /// Plans to remove the gateway's entry from `host` and to restore the servers that it replaced.
    pub fn for_uninstall(paths: &PathOptions, host: Host) -> Result<HostPlan, CliError> {
        let mut plan = HostPlan { action: Action::Uninstall, edits: Vec::new(), notes: Vec::new() };
        for file in paths::find_host_locations()?.user_files(host) {
            let mut installation = Installation::open(host, file, &paths.open_state()?)?;
            installation.load_record_from_entry()?;
            if !installation.is_installed() {
                continue;
            }
            if !installation.has_record() {
                plan.notes.push("the state directory has no record of an `install`, so no server is brought back".into());
            }
            let entries = installation.restore_entries().map_err(CliError::failed)?;
            plan.notes.extend(entries.already_present.iter().map(|name| {
                format!("`{name}` is left as you have it now; the backup has the earlier one")
            }));
            plan.edits.push(PlannedEdit { installation, server_names: entries.restored });
        }
        if plan.edits.is_empty() {
            plan.notes.push(format!("the gateway is not installed in {host}"));
        }
        Ok(plan)
    }

    /// Checks that each edited file still parses, and saves it unless `dry_run` is set.
    pub fn apply(self, dry_run: bool) -> Result<HostReport, CliError> {
        let mut changes = Vec::new();
        for PlannedEdit { mut installation, server_names } in self.edits {
            let document = &installation.document;
            HostDocument::parse(&document.path, document.text.clone())?;
            let path = document.path.display().to_string();
            let diff =
                diff::format_masked_diff(&document.path, &document.original_text, &document.text);
            if !dry_run {
                match self.action {
                    Action::Install => installation.commit_install().map_err(CliError::failed)?,
                    Action::Uninstall => {
                        installation.commit_uninstall().map_err(CliError::failed)?
                    }
                }
            }
            let backup_path = (installation.backup_path())
                .filter(|path| path.exists())
                .map(|path| path.display().to_string());
            changes.push(FileChange { path, server_names, backup_path, diff });
        }
        Ok(HostReport { dry_run, changes, notes: self.notes })
    }
}

/// Which of the user's imported servers the installed gateway serves.
#[derive(Clone, Copy)]
enum ServerCoverage {
    /// The host starts the gateway in each project's directory.
    All,
    /// The user's own gateway over HTTP, which does not know the host's current project.
    UserLevelOnly,
    /// A gateway that somebody else operates.
    None,
}

impl ServerCoverage {
    fn from_url(url: Option<&Url>, configured_public_url: Option<&str>) -> ServerCoverage {
        let Some(url) = url else { return ServerCoverage::All };
        let is_user_gateway = url.host_str().is_some_and(config::is_loopback)
            || configured_public_url
                .is_some_and(|base_url| url.as_str().starts_with(&format!("{base_url}/")));
        if is_user_gateway { ServerCoverage::UserLevelOnly } else { ServerCoverage::None }
    }
}

/// Decides which entries of a host's file the gateway can replace.
struct EntrySelector {
    /// Never saved. A trial merge shows whether the host restricts a server more than the gateway does.
    merger: Merger,
    coverage: ServerCoverage,
}

impl EntrySelector {
    /// Returns the entries to replace, and adds a note for each entry that has to stay.
    fn select_replaceable(
        &mut self,
        installation: &Installation,
        locations: &HostLocations,
        notes: &mut Vec<String>,
    ) -> Result<Vec<HostEntry>, CliError> {
        let mut replaceable_entries = Vec::new();
        for entry in hosts::read_entries(&installation.file, &installation.document, locations)? {
            if entry.name == GATEWAY_ENTRY_NAME {
                continue;
            }
            match self.find_reason_to_keep(&installation.file, &entry)? {
                Some(reason) => {
                    notes
                        .push(format!("`{}` stays in the host's file, since {reason}", entry.name));
                }
                None => replaceable_entries.push(entry),
            }
        }
        Ok(replaceable_entries)
    }

    fn find_reason_to_keep(
        &mut self,
        file: &HostFile,
        entry: &HostEntry,
    ) -> Result<Option<String>, CliError> {
        // The gateway's entry goes into another file, where this file's `inputs` are not defined.
        if !file.accepts_gateway_entry() && entry.settings.to_string().contains("${input:") {
            return Ok(Some("it asks for a value in settings.json".into()));
        }
        let server = match &entry.imported {
            Ok(server) => server,
            Err(error) => return Ok(Some(error.to_string())),
        };
        let Some(imported_name) = self.merger.index.find_server(server) else {
            return Ok(Some("it has not been imported".into()));
        };
        let is_served = match self.coverage {
            ServerCoverage::All => true,
            ServerCoverage::UserLevelOnly => server.project.is_none(),
            ServerCoverage::None => false,
        };
        if !is_served {
            return Ok(Some("the gateway at that URL does not serve it".into()));
        }
        if !self.merger.index.has_imported_filters(&imported_name, server)
            && matches!(self.merger.merge_server(server, ""), Ok((_, MergeOutcome::Merged)))
        {
            return Err(CliError::Failed(format!(
                "the host restricts server `{}` more than the gateway's configuration does; run `trunkline import` first",
                entry.name
            )));
        }
        Ok(None)
    }
}

/// Returns a note for each project file of `host` with servers that the gateway also serves. `install`
/// never edits project files, so the host lists those servers twice.
fn describe_project_duplicates(
    host: Host,
    locations: &HostLocations,
    index: &ImportIndex,
) -> Vec<String> {
    // The index has the paths as `gateway.toml` spells them, with `$` escaped.
    let directories: IndexSet<PathBuf> = (index.projects.iter())
        .map(|project| PathBuf::from(project.replace("$$", "$")))
        .chain(std::env::current_dir())
        .collect();
    let describe_file = |file: HostFile| {
        let entries =
            hosts::read_entries(&file, &HostDocument::read(&file.path).ok()?, locations).ok()?;
        let duplicates = entries.iter().filter(|entry| {
            entry.imported.as_ref().is_ok_and(|server| index.find_server(server).is_some())
        });
        let names = output::join_quoted(duplicates.map(|entry| &entry.name));
        let path = file.path.display();
        (!names.is_empty()).then(|| format!("{names} will appear twice, from the gateway and from {path}, which is the project's and was left alone"))
    };
    (directories.iter())
        .flat_map(|directory| locations.project_files(directory))
        .filter(|file| file.host == Some(host))
        .filter_map(describe_file)
        .collect()
}

/// Finds entries written by `install` whose executable or configuration file no longer exists.
pub fn find_broken_installations(paths: &PathOptions) -> Vec<Finding> {
    let Ok(locations) = paths::find_host_locations() else { return Vec::new() };
    let Ok(state) = paths.open_state() else { return Vec::new() };
    let mut findings = Vec::new();
    for host in Host::all() {
        for file in locations.user_files(host) {
            if let Ok(installation) = Installation::open(host, file, &state)
                && installation.has_record()
                && let Some(missing_path) = installation.find_missing_path()
            {
                findings.push(Finding {
                    severity: Severity::Error,
                    line: None,
                    message: format!("the entry in {host} names {missing_path}, which is gone"),
                    fix: format!("run `trunkline install {host}`"),
                });
            }
        }
    }
    findings
}
