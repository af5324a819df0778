//! Converts the arguments of `trunkline add` to server definitions.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::{
    cli::support::{CliError, input, paths},
    hosts::{self, Dialect, HostDocument, HostFile, ImportedServer},
};

/// Stands for the file name in diagnostics about a JSON snippet.
const SNIPPET_LABEL: &str = "the JSON";

/// One or more servers, as described on the command line.
pub struct ServerSpec<'a> {
    /// `NAME URL`, `NAME COMMAND [ARGS]...` or `[NAME] JSON`.
    pub positional_args: &'a [String],
    pub transport: Option<&'a str>,
    /// Environment variables in the form `NAME=VALUE`.
    pub variables: &'a [String],
    /// Headers in the form `Name: value`.
    pub headers: &'a [String],
    /// Whether the servers are limited to the working directory.
    pub is_project_scoped: bool,
}

impl ServerSpec<'_> {
    pub fn parse_servers(&self) -> Result<Vec<ImportedServer>, CliError> {
        let working_directory = std::env::current_dir()?;
        let origin = HostFile {
            host: None,
            path: working_directory.join(SNIPPET_LABEL),
            project: self.is_project_scoped.then_some(working_directory),
        };
        match self.positional_args {
            [json] if is_json_argument(json) => self.parse_snippet(None, json, &origin),
            [name, json] if is_json_argument(json) => self.parse_snippet(Some(name), json, &origin),
            [name, target, args @ ..] => {
                let mut entry = self.build_entry(target, args)?;
                self.apply_flags(&mut entry)?;
                Ok(vec![convert_entry(name, &entry, &origin)?])
            }
            _ => {
                Err(CliError::usage("expected NAME URL, NAME -- COMMAND [ARGS]..., or [NAME] JSON"))
            }
        }
    }

    /// Builds an entry in the hosts' JSON format from `target`, which is a URL or a command.
    fn build_entry(&self, target: &str, args: &[String]) -> Result<Value, CliError> {
        let is_url = match self.transport {
            Some(transport) => !transport.eq_ignore_ascii_case("stdio"),
            None => target.starts_with("http://") || target.starts_with("https://"),
        };
        if is_url {
            if !args.is_empty() {
                return Err(CliError::usage("a URL takes no arguments"));
            }
            return Ok(json!({ "url": target, "type": self.transport }));
        }
        if target.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '\\'])) {
            return Err(CliError::usage(
                "the command has the form NAME=VALUE; pass each variable with its own --env",
            ));
        }
        Ok(json!({ "command": target, "args": args }))
    }

    /// Adds the values of `--env` and `--header` to `entry`, which must be an object.
    fn apply_flags(&self, entry: &mut Value) -> Result<(), CliError> {
        let has_command = entry.get("command").is_some();
        let is_object_or_absent = |value: &Value| value.is_object() || value.is_null();
        for variable in self.variables {
            let (name, value) = variable
                .split_once('=')
                .filter(|_| has_command && is_object_or_absent(&entry["env"]))
                .ok_or_else(|| {
                    CliError::usage("--env requires a command and the form NAME=VALUE")
                })?;
            entry["env"][name.trim()] = value.into();
        }
        for header in self.headers {
            let (name, value) = header
                .split_once(':')
                .filter(|_| !has_command && is_object_or_absent(&entry["headers"]))
                .ok_or_else(|| {
                    CliError::usage(r#"--header requires a URL and the form "Name: value""#)
                })?;
            entry["headers"][name.trim()] = value.trim().into();
        }
        Ok(())
    }

    /// Parses the JSON in `argument`, or in stdin for `-`. `name` overrides the name of its only server.
    fn parse_snippet(
        &self,
        name: Option<&String>,
        argument: &str,
        origin: &HostFile,
    ) -> Result<Vec<ImportedServer>, CliError> {
        let entries = extract_entries(name, input::read_argument_or_stdin(argument)?, origin)?;
        if entries.is_empty() || (name.is_some() && entries.len() > 1) {
            return Err(CliError::Usage(format!(
                "the JSON defines {} servers; expected one",
                entries.len()
            )));
        }
        let mut servers = Vec::new();
        for (entry_name, mut entry) in entries {
            if entry.is_object() {
                self.apply_flags(&mut entry)?;
            }
            let mut server = convert_entry(name.unwrap_or(&entry_name), &entry, origin)?;
            server.filters.apply_entry(&entry);
            servers.push(server);
        }
        Ok(servers)
    }
}

fn is_json_argument(argument: &str) -> bool {
    argument == "-" || argument.trim_start().starts_with(['{', '"'])
}

fn is_server_entry(value: &Value) -> bool {
    ["command", "url", "serverUrl", "httpUrl"].iter().any(|key| value.get(key).is_some())
}

/// Returns the server entries of a snippet by name. READMEs show snippets in four forms: a complete host
/// file, its table of servers, one `"name": {...}` field of that table, or one server's object.
fn extract_entries(
    name: Option<&String>,
    mut snippet: String,
    origin: &HostFile,
) -> Result<Map<String, Value>, CliError> {
    if snippet.trim_start().starts_with('"') {
        snippet = format!("{{{snippet}\n}}");
    }
    let document = HostDocument::parse(Path::new(SNIPPET_LABEL), snippet)?;
    if is_server_entry(&document.settings) {
        let name = name.ok_or_else(|| {
            CliError::usage("the JSON does not name the server; pass a name before the JSON")
        })?;
        return Ok(Map::from_iter([(name.clone(), document.settings)]));
    }
    if let Some(servers) = document.settings.as_object()
        && servers.values().any(is_server_entry)
    {
        return Ok(servers.clone());
    }
    let entries = hosts::read_entries(origin, &document, &paths::find_host_locations()?)?;
    Ok(entries.into_iter().map(|entry| (entry.name, entry.settings)).collect())
}

fn convert_entry(name: &str, entry: &Value, origin: &HostFile) -> Result<ImportedServer, CliError> {
    ImportedServer::from_entry(name, entry, origin, Dialect::Any)
        .map_err(|error| CliError::Usage(format!("the server cannot be added: {error}")))
}
