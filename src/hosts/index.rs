//! Determines whether `gateway.toml` already has a host's server, under any name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    imported_server::ImportedServer,
    json::{get_field, get_path, iter_fields, iter_strings},
    reference::{Fragment, rewrite_fragments},
};
use crate::{
    config::{expand::escape, short_hash},
    storage::{SecretStore, StateDirectory},
};

const HISTORY_FORMAT_VERSION: u32 = 1;

/// The identities of the servers in one `gateway.toml`, now and when each was imported.
pub struct ImportIndex {
    state: StateDirectory,
    /// The servers in the file, by name.
    servers: BTreeMap<String, IndexedServer>,
    /// The `projects` of all servers in the file, with references unexpanded.
    pub projects: Vec<String>,
    history: ImportHistory,
    /// The path of the history file, relative to the state directory.
    history_path: String,
    is_history_modified: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct IndexedServer {
    /// See [`compute_identity`].
    identity: String,
    /// Whether the server is limited to some projects.
    has_projects: bool,
    #[serde(skip)]
    except_projects: Vec<String>,
}

/// The state file that lets a server be recognized after the user has edited it.
#[derive(Serialize, Deserialize)]
struct ImportHistory {
    version: u32,
    /// Each server as it was imported, by its name in `gateway.toml`.
    servers: BTreeMap<String, IndexedServer>,
    /// The [`hash_filters`] of every set of filters that has been imported.
    #[serde(rename = "carried")]
    filter_hashes: BTreeSet<String>,
}

impl ImportHistory {
    /// Returns an empty history if the file is missing, damaged or of another version.
    fn read(path: &Path) -> ImportHistory {
        let stored = fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        match stored {
            Some(history @ ImportHistory { version: HISTORY_FORMAT_VERSION, .. }) => history,
            _ => ImportHistory {
                version: HISTORY_FORMAT_VERSION,
                servers: BTreeMap::new(),
                filter_hashes: BTreeSet::new(),
            },
        }
    }
}

impl ImportIndex {
    /// `settings` is the parsed contents of `config_path`.
    pub(super) fn new(config_path: &Path, settings: &Value, state: &StateDirectory) -> ImportIndex {
        let secrets = SecretStore::new(state);
        let mut servers = BTreeMap::new();
        let mut projects = Vec::new();
        for (name, table) in iter_fields(get_field(settings, "servers")) {
            let list_strings = |key| iter_strings(get_field(table, key)).map(String::from);
            let server = IndexedServer {
                identity: compute_identity(table, &secrets),
                has_projects: !get_field(table, "projects").is_null(),
                except_projects: list_strings("except_projects").collect(),
            };
            servers.insert(name.clone(), server);
            projects.extend(list_strings("projects"));
        }
        let history_path =
            format!("hosts/imported-{}.json", short_hash(&config_path.to_string_lossy()));
        ImportIndex {
            state: state.clone(),
            servers,
            projects,
            history: ImportHistory::read(&state.path(&history_path)),
            history_path,
            is_history_modified: false,
        }
    }

    /// Returns the name under which the file has `server`, preferring the server's own name. An
    /// entry that is limited to some projects does not match a server that is for all projects.
    pub fn find_server(&self, server: &ImportedServer) -> Option<String> {
        let identity = self.identify_server(server);
        let is_same_server = |indexed: &IndexedServer| {
            indexed.identity == identity && (server.project.is_some() || !indexed.has_projects)
        };
        let required_project = server
            .project
            .as_ref()
            .filter(|_| !server.filters.is_disabled)
            .map(|project| escape(&project.to_string_lossy()));
        self.servers
            .iter()
            .filter(|(name, indexed)| {
                is_same_server(indexed)
                    || self.history.servers.get(*name).is_some_and(is_same_server)
            })
            .filter(|(_, indexed)| {
                required_project
                    .as_ref()
                    .is_none_or(|project| !indexed.except_projects.contains(project))
            })
            .max_by_key(|(name, _)| **name == server.name)
            .map(|(name, _)| name.clone())
    }

    /// Returns the names of the entries that are `server` but are limited to some projects.
    pub(super) fn find_project_scoped_copies(&self, server: &ImportedServer) -> Vec<String> {
        let identity = self.identify_server(server);
        self.servers
            .iter()
            .filter(|(_, indexed)| indexed.has_projects && indexed.identity == identity)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Whether the filters of `server` have been imported into the entry `name`. If they have and
    /// that entry allows more than they do, the user has widened it deliberately.
    pub fn has_imported_filters(&self, name: &str, server: &ImportedServer) -> bool {
        self.history.filter_hashes.contains(&hash_filters(name, server))
    }

    pub(super) fn record_filters(&mut self, name: &str, server: &ImportedServer) {
        self.is_history_modified |= self.history.filter_hashes.insert(hash_filters(name, server));
        if let Some(indexed) = self.servers.get_mut(name) {
            let projects = server.filters.except_projects.iter();
            indexed.except_projects.extend(projects.map(|project| escape(project)));
        }
    }

    pub(super) fn record_server(&mut self, name: &str, server: &ImportedServer) {
        let indexed = IndexedServer {
            identity: self.identify_server(server),
            has_projects: server.project.is_some(),
            except_projects: Vec::new(),
        };
        self.history.servers.insert(name.into(), indexed.clone());
        self.servers.insert(name.into(), indexed);
        self.is_history_modified = true;
    }

    pub(super) fn server_names(&self) -> impl Iterator<Item = &String> {
        self.servers.keys()
    }

    pub(super) fn save_history(&self) -> io::Result<()> {
        if !self.is_history_modified {
            return Ok(());
        }
        self.state.write_atomic(&self.history_path, &serde_json::to_vec(&self.history)?)
    }

    fn identify_server(&self, server: &ImportedServer) -> String {
        compute_identity(&server.connection.clone().into(), &SecretStore::new(&self.state))
    }
}

/// The history stores this hash, so its input format cannot change.
fn hash_filters(name: &str, server: &ImportedServer) -> String {
    short_hash(&json!([name, server.filters]).to_string())
}

/// Hashes the keys of a server's `table` that determine which server is reached, and with which
/// credentials. The history stores this hash, so its input format cannot change.
fn compute_identity(table: &Value, secrets: &SecretStore) -> String {
    let get = |key| get_field(table, key);
    let normalize =
        |value: &Value| Value::from(inline_secrets(value.as_str().unwrap_or_default(), secrets));

    let mut env: Map<_, _> = iter_strings(get("pass_env"))
        .map(|name| (name.into(), format!("${{{name}}}").into()))
        .collect();
    env.extend(iter_fields(get("env")).map(|(name, value)| (name.clone(), normalize(value))));
    let args: Vec<_> = iter_strings(get("args"))
        .skip_while(|arg| get("command") == "npx" && matches!(*arg, "-y" | "--yes"))
        .map(|arg| inline_secrets(arg, secrets))
        .collect();
    let headers: Map<_, _> = iter_fields(get("headers"))
        .map(|(name, value)| (name.to_lowercase(), normalize(value)))
        .collect();
    let strings = ["command", "cwd", "env_file", "url"].map(|key| normalize(get(key)));
    let mut identity = json!({
        "texts": strings,
        "args": args,
        "env": env,
        "headers": headers,
        "client": normalize(get_path(table, &["oauth", "client_id"])),
    });
    identity.sort_all_objects();
    blake3::hash(identity.to_string().as_bytes()).to_hex().to_string()
}

/// Replaces each `${secret:NAME}` with its value and normalizes escapes, so that `text` is the same
/// before and after its secrets are moved to the store.
fn inline_secrets(text: &str, secrets: &SecretStore) -> String {
    let inlined = rewrite_fragments(text, &mut |fragment| match fragment {
        Fragment::Secret(name) => Some(escape(&secrets.get(name).ok()??)),
        _ => None,
    });
    rewrite_fragments(&inlined, &mut |_| None)
}
