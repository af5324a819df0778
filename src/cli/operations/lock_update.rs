//! Compares the servers' current tool definitions with `gateway.lock`.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use serde::Serialize;

use crate::{
    cli::support::{CliError, ConfigLookup, GatewayBuilder, PathOptions, catalogs},
    config::{DisabledReason, Grant, LockFile, Pattern, edit},
    gateway::View,
    protocol::{Era, ListKind},
    upstream::ClientChannels,
};

/// The lock file before and after approving the tools that match a pattern.
pub struct LockUpdate {
    pub path: PathBuf,
    /// `None` if the file does not exist.
    old_lock: Option<LockFile>,
    new_lock: LockFile,
    /// The number of entries in both versions that the pattern selected.
    pub selected_count: usize,
    /// Servers that could not be listed. Their entries are unchanged.
    pub failed_servers: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct ToolChange {
    /// The tool's identity, `server/tool`.
    pub tool: String,
    #[serde(rename = "change")]
    pub kind: ChangeKind,
    pub diff: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&'static str")]
pub enum ChangeKind {
    New,
    Changed,
    Removed,
}

impl From<ChangeKind> for &'static str {
    fn from(kind: ChangeKind) -> &'static str {
        match kind {
            ChangeKind::New => "new",
            ChangeKind::Changed => "changed",
            ChangeKind::Removed => "removed",
        }
    }
}

impl LockUpdate {
    /// Starts the servers that `pattern` matches and lists their tools. Writes no lock file.
    pub fn from_servers(paths: &PathOptions, pattern: &Pattern) -> Result<LockUpdate, CliError> {
        let builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?;
        let path = LockFile::path_for_config(&builder.config.path);
        let old_lock = builder.config.lock.clone();
        let configured_servers: HashSet<String> =
            builder.config.server_names().map(Into::into).collect();
        let ToolInventory { mut definitions, listed_servers, failed_servers, .. } =
            ToolInventory::from_servers(paths, builder, pattern)?;

        let is_selected = |identity: &str| {
            let (server, tool) = identity.split_once('/').unwrap_or_default();
            // The entries of a disabled or failed server are kept. Those of a deleted server are dropped.
            let is_listed = listed_servers.contains(server) && !failed_servers.contains(server);
            (is_listed || !configured_servers.contains(server))
                && pattern.matches(server, ListKind::Tool, tool)
        };
        let mut new_lock = old_lock.clone().unwrap_or_default();
        let removed_count = new_lock.0.extract_if(.., |identity, _| is_selected(identity)).count();
        definitions.0.retain(|identity, _| is_selected(identity));
        let selected_count = removed_count + definitions.0.len();
        new_lock.0.append(&mut definitions.0);
        Ok(LockUpdate { path, old_lock, new_lock, selected_count, failed_servers })
    }

    pub fn has_existing_file(&self) -> bool {
        self.old_lock.is_some()
    }

    /// False for a first lock file that lacks a failed server, since it would withhold all of that
    /// server's tools.
    pub fn is_safe_to_save(&self) -> bool {
        self.has_existing_file() || self.failed_servers.is_empty()
    }

    /// Writes the lock file if it is missing or has changed.
    pub fn save(&self) -> Result<(), CliError> {
        if self.old_lock.as_ref() == Some(&self.new_lock) {
            return Ok(());
        }
        edit::replace_file(&self.path, self.new_lock.to_string().as_bytes()).map_err(|error| {
            CliError::Failed(format!("cannot write {}: {error}", self.path.display()))
        })
    }

    /// Returns the differences between the two versions, sorted by tool.
    pub fn list_changes(&self) -> Vec<ToolChange> {
        let empty_lock = LockFile::default();
        let old_entries = &self.old_lock.as_ref().unwrap_or(&empty_lock).0;
        let new_entries = &self.new_lock.0;
        let tools: BTreeSet<_> = old_entries.keys().chain(new_entries.keys()).collect();
        (tools.into_iter())
            .filter_map(|tool| compare_entries(tool, old_entries.get(tool), new_entries.get(tool)))
            .collect()
    }
}

fn compare_entries(
    tool: &str,
    old_entry: Option<&String>,
    new_entry: Option<&String>,
) -> Option<ToolChange> {
    let kind = match (old_entry, new_entry) {
        _ if old_entry == new_entry => return None,
        (None, _) => ChangeKind::New,
        (_, None) => ChangeKind::Removed,
        _ => ChangeKind::Changed,
    };
    let [old_text, new_text] = [old_entry, new_entry]
        .map(|entry| entry.map(|entry| format!("{entry}\n")).unwrap_or_default());
    let diff = similar::TextDiff::from_lines(&old_text, &new_text).unified_diff().to_string();
    Some(ToolChange { tool: tool.to_owned(), kind, diff })
}

/// The tools that the servers currently list.
#[derive(Default)]
struct ToolInventory {
    definitions: LockFile,
    listed_servers: HashSet<String>,
    legacy_servers: HashSet<String>,
    failed_servers: BTreeSet<String>,
}

impl ToolInventory {
    fn from_servers(
        paths: &PathOptions,
        mut builder: GatewayBuilder,
        pattern: &Pattern,
    ) -> Result<ToolInventory, CliError> {
        let failed_servers = (builder.config.disabled_servers.iter())
            .filter(|server| server.disabled == Some(DisabledReason::UnresolvedReference))
            .filter(|server| pattern.matches_server(&server.name))
            .map(|server| server.name.clone())
            .collect();
        let mut inventory = ToolInventory { failed_servers, ..ToolInventory::default() };
        builder.options.serves_remote_callers = true;
        builder.config.servers.retain(|server| pattern.matches_server(&server.name));
        inventory.query_servers(builder)?;

        // A legacy server may list more tools to a client with the roots capability, which `trunkline
        // stdio` declares. List those servers again with a dedicated client that rejects every request.
        if !inventory.legacy_servers.is_empty() {
            let mut builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?;
            let client = ClientChannels::default();
            client.events.cancel(None);
            builder.dedicated_client = Some(client);
            // The first gateway has logged the warnings.
            builder.config.warnings.clear();
            builder.config.servers.retain(|server| inventory.legacy_servers.contains(&server.name));
            inventory.query_servers(builder)?;
        }
        Ok(inventory)
    }

    /// Lists the servers of `builder`, bypassing the catalog cache, the profiles and the lock file.
    fn query_servers(&mut self, mut builder: GatewayBuilder) -> Result<(), CliError> {
        builder.options.bypass_catalog_cache = true;
        builder.config.profiles.clear();
        for server in &mut builder.config.servers {
            server.approved_tools = None;
            // A server with a per-caller grant is listed with the login of the user who runs the command.
            server
                .connection
                .update_grant(|grant| if grant == Grant::PerCaller { Grant::Login } else { grant });
        }
        catalogs::with_current_view(builder, |view| {
            self.add_view(view);
            Ok(())
        })
    }

    fn add_view(&mut self, view: &View) {
        self.failed_servers
            .extend(view.unavailable_servers.iter().map(|unavailable| unavailable.server.clone()));
        for backend in &view.backends {
            let server = &backend.server;
            self.listed_servers.insert(server.name.clone());
            if backend.listing.era != Some(Era::Modern) {
                self.legacy_servers.insert(server.name.clone());
            }
            if backend.has_failed() {
                self.failed_servers.insert(server.name.clone());
            }
            for tool in backend.listing.lists[ListKind::Tool].iter() {
                if let Some(definition) = tool.value().as_object()
                    && let Some(name) = definition.get_str("name")
                    && server.filter.admits(ListKind::Tool, &name)
                {
                    (self.definitions.0.entry(format!("{}/{name}", server.name)))
                        .or_insert_with(|| LockFile::format_entry(&definition));
                }
            }
        }
    }
}
