//! Finds the server entries in a host's file.

use std::path::PathBuf;

use serde_json::Value;

use super::{
    convert::ImportError,
    document::HostDocument,
    host::Host,
    imported_server::ImportedServer,
    json::{get_field, iter_fields, locate_path},
    locations::{HostFile, HostLocations},
    reference::Dialect,
    restrictions::HostRestrictions,
};
use crate::config::Diagnostic;

/// The keys that list servers in any host's file. All are searched if the host is unknown.
const SERVERS_KEYS: [&str; 4] = ["mcpServers", "servers", "context_servers", "mcp_servers"];

/// One server in a host's file.
pub struct HostEntry {
    pub name: String,
    /// The path of keys to the table that contains the entry.
    pub container: Vec<String>,
    /// The entry in the host's own format.
    pub settings: Value,
    pub imported: Result<ImportedServer, ImportError>,
}

/// Returns the entries of `file`, with the host's restrictions applied to each. The entries that
/// apply to every project come first.
pub fn read_entries(
    file: &HostFile,
    document: &HostDocument,
    locations: &HostLocations,
) -> Result<Vec<HostEntry>, Diagnostic> {
    let dialect = Dialect::for_host(file.host);
    let mut entries = Vec::new();
    for (keys, project) in list_containers(file, &document.settings) {
        let (container, servers) = match locate_path(&document.settings, &keys) {
            None | Some((_, Value::Null)) => continue,
            Some((_, Value::Object(servers))) if servers.is_empty() => continue,
            Some((container, Value::Object(servers))) => (container, servers),
            Some(_) => {
                let message = format!("`{}` is not a table of servers", keys.join("."));
                return Err(Diagnostic::new(&file.path, None, &message));
            }
        };
        let scoped_file = HostFile { project, ..file.clone() };
        let restrictions = HostRestrictions::read(&scoped_file, &document.settings, locations)?;
        for (name, settings) in servers {
            let mut imported = ImportedServer::from_entry(name, settings, &scoped_file, dialect);
            if let Ok(server) = &mut imported {
                restrictions.apply_to_server(name, settings, &mut server.filters);
            }
            entries.push(HostEntry {
                name: name.clone(),
                container: container.clone(),
                settings: settings.clone(),
                imported,
            });
        }
    }
    Ok(entries)
}

/// Returns each path of keys that may lead to a table of servers, with the project that those
/// servers are limited to.
fn list_containers<'a>(
    file: &HostFile,
    settings: &'a Value,
) -> Vec<(Vec<&'a str>, Option<PathBuf>)> {
    let mut containers: Vec<_> = SERVERS_KEYS
        .into_iter()
        .filter(|key| file.host.is_none_or(|host| host.servers_key() == *key))
        .map(|key| (vec![key], file.project.clone()))
        .collect();
    if matches!(file.host, None | Some(Host::Vscode)) {
        containers.push((vec!["mcp", "servers"], file.project.clone()));
    }
    if matches!(file.host, None | Some(Host::ClaudeCode)) {
        for (project, _) in iter_fields(get_field(settings, "projects")) {
            containers.push((vec!["projects", project, "mcpServers"], Some(project.into())));
        }
    }
    containers
}
