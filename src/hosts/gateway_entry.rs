//! Builds the entry through which a host starts or connects to the gateway.

use std::{
    collections::BTreeSet,
    env, io,
    path::{Path, PathBuf},
};

use indexmap::IndexSet;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{
    entry::HostEntry,
    host::{GATEWAY_ENTRY_NAME, Host},
    json::{get_field, into_object, iter_fields, iter_strings},
    reference::{
        Dialect, Fragment, INPUT_VARIABLE_PREFIX, get_input_variable_name, rewrite_fragments,
    },
};
use crate::config::{expand::escape, is_base_variable};

const WORKSPACE_REFERENCE: &str = "${workspaceFolder}";

pub enum InstallTarget<'a> {
    /// The host starts its own gateway with `trunkline stdio`.
    Local(LocalGateway<'a>),
    /// The host connects to a gateway that is already running.
    Shared { url: &'a str, credential: Option<CredentialSource<'a>> },
}

pub struct LocalGateway<'a> {
    pub config_path: &'a Path,
    /// The parsed contents of `config_path`.
    pub settings: &'a Value,
}

/// Where the API key for a shared gateway comes from.
#[derive(Clone, Copy)]
pub enum CredentialSource<'a> {
    /// The environment variable with this name.
    Variable(&'a str),
    /// The stored secret with this name.
    Secret(&'a str),
}

#[derive(Debug, thiserror::Error)]
pub enum GatewayEntryError {
    #[error(
        "{host} would not read the path {} literally; use a UTF-8 path without variable references",
        path.display()
    )]
    UnsupportedPath { host: Host, path: PathBuf },
    #[error("cannot determine the path of the trunkline executable: {0}")]
    UnknownExecutable(#[source] io::Error),
}

/// Builds the gateway's entry in the format of `host`. `replaced` lists the entries that this and
/// earlier installs have removed. Advice for the user is appended to `notes`.
pub fn build_gateway_entry(
    host: Host,
    target: &InstallTarget,
    state_directory: &Path,
    replaced: &[HostEntry],
    notes: &mut Vec<String>,
) -> Result<Map<String, Value>, GatewayEntryError> {
    let mut args = vec!["stdio".to_owned()];
    let mut environment_keys = Map::new();
    match *target {
        InstallTarget::Local(ref gateway) => {
            args.extend(["--config".into(), format_path(host, gateway.config_path)?]);
            if needs_project_argument(host, gateway, replaced) {
                args.extend(["--project".into(), WORKSPACE_REFERENCE.into()]);
            }
            environment_keys = build_environment_keys(host, gateway, replaced, notes);
        }
        InstallTarget::Shared { url, credential } => {
            if let Some(entry) = build_http_entry(host, url, credential) {
                return Ok(entry);
            }
            args.extend(build_bridge_args(host, url, credential, notes));
        }
    }
    args.extend(["--state-dir".into(), format_path(host, state_directory)?]);

    let mut entry = Map::new();
    if matches!(host, Host::ClaudeCode | Host::Vscode) {
        entry.insert("type".into(), "stdio".into());
    }
    entry.insert("command".into(), format_path(host, &find_gateway_executable()?)?.into());
    entry.insert("args".into(), args.into());
    entry.extend(environment_keys);
    entry.extend(select_timeout(host, replaced));
    Ok(entry)
}

/// Returns `None` if the host cannot connect over HTTP with `credential`, and so needs a bridge.
fn build_http_entry(
    host: Host,
    url: &str,
    credential: Option<CredentialSource>,
) -> Option<Map<String, Value>> {
    let mut entry = into_object(match host {
        Host::ClaudeDesktop => return None,
        Host::ClaudeCode | Host::Vscode => json!({ "type": "http", "url": url }),
        Host::Gemini => json!({ "httpUrl": url }),
        Host::Windsurf => json!({ "serverUrl": url }),
        Host::Cursor | Host::Codex | Host::Zed => json!({ "url": url }),
    });
    match credential {
        None => {}
        Some(CredentialSource::Secret(_)) => return None,
        Some(CredentialSource::Variable(name)) if host == Host::Codex => {
            entry.insert("bearer_token_env_var".into(), name.into());
        }
        Some(CredentialSource::Variable(name)) => {
            let token = Dialect::for_host(Some(host)).format_variable(name)?;
            entry.insert("headers".into(), json!({ "Authorization": format!("Bearer {token}") }));
        }
    }
    Some(entry)
}

/// Returns the arguments with which `trunkline stdio` bridges to the gateway at `url`.
fn build_bridge_args(
    host: Host,
    url: &str,
    credential: Option<CredentialSource>,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let mut args = vec!["--url".into(), url.into()];
    match credential {
        None => {}
        Some(CredentialSource::Secret(name)) => args.extend(["--key-secret".into(), name.into()]),
        Some(CredentialSource::Variable(name)) => {
            args.extend(["--key-env".into(), name.into()]);
            if host == Host::ClaudeDesktop {
                notes.push(format!(
                    "{host} does not pass the variable {name} to the gateway; \
                     store the key with `trunkline secret set`, and use --key-secret"
                ));
            }
        }
    }
    args
}

/// VS Code does not start a server that uses `${workspaceFolder}` while no workspace is open, so it
/// gets `--project` only if a replaced entry already used that variable.
fn needs_project_argument(host: Host, gateway: &LocalGateway, replaced: &[HostEntry]) -> bool {
    let used_workspace =
        replaced.iter().any(|entry| entry.settings.to_string().contains(WORKSPACE_REFERENCE));
    let has_project_servers = iter_fields(get_field(gateway.settings, "servers"))
        .any(|(_, server)| !get_field(server, "projects").is_null());
    match host {
        Host::Cursor => used_workspace || has_project_servers,
        Host::Vscode => used_workspace,
        _ => false,
    }
}

/// The host's timeout for the gateway covers every server, so it is the longest timeout of the
/// replaced entries. Returns its key and value, unless the host's default is at least as long.
fn select_timeout(host: Host, replaced: &[HostEntry]) -> Option<(String, Value)> {
    let (key, default) = match host {
        Host::Gemini => ("timeout", 600_000),
        Host::Zed => ("timeout", 60),
        Host::Codex => ("tool_timeout_sec", 60),
        _ => return None,
    };
    let longest = replaced.iter().filter_map(|entry| entry.settings[key].as_u64()).max()?;
    (longest > default).then(|| (key.into(), longest.into()))
}

/// Returns `env`, and for Codex `env_vars`. They give the gateway the current PATH, because a
/// desktop host has a minimal one, and the variables that `gateway.toml` refers to.
fn build_environment_keys(
    host: Host,
    gateway: &LocalGateway,
    replaced: &[HostEntry],
    notes: &mut Vec<String>,
) -> Map<String, Value> {
    let dialect = Dialect::for_host(Some(host));
    let mut env = Map::new();
    env.insert("PATH".into(), build_search_path(dialect).into());
    if dialect == Dialect::Editor {
        env.extend(collect_input_variables(replaced));
    }
    let mut required = BTreeSet::new();
    collect_variable_names(gateway.settings, &mut required);
    required.retain(|name| !is_base_variable(name) && !name.starts_with(INPUT_VARIABLE_PREFIX));
    match host {
        Host::Codex if !required.is_empty() => {
            return into_object(json!({ "env": env, "env_vars": required }));
        }
        Host::ClaudeDesktop => notes.extend(required.iter().map(|name| {
            format!(
                "{host} does not pass the variable {name} to the gateway; \
                 run `trunkline secret set {name}`, and write ${{secret:{name}}} in gateway.toml"
            )
        })),
        _ => env.extend(forward_variables(dialect, &required, gateway, replaced)),
    }
    into_object(json!({ "env": env }))
}

/// Returns the current PATH without duplicates, relative directories, or directories that the host
/// would not read literally.
fn build_search_path(dialect: Dialect) -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories: IndexSet<_> = env::split_paths(&path)
        .filter(|directory| {
            directory.is_absolute()
                && directory.to_str().is_some_and(|text| is_literal(dialect, text))
        })
        .collect();
    env::join_paths(directories).unwrap_or_default().to_string_lossy().into_owned()
}

/// Maps the variable for each `${input:ID}` in `replaced` to that reference, so that the host
/// continues to prompt for the value.
fn collect_input_variables(replaced: &[HostEntry]) -> Map<String, Value> {
    let input_regex = Regex::new(r"\$\{input:([^{}]*)\}").expect("the regular expression is valid");
    let mut variables = Map::new();
    for entry in replaced {
        for captures in input_regex.captures_iter(&entry.settings.to_string()) {
            variables.insert(get_input_variable_name(&captures[1]), captures[0].into());
        }
    }
    variables
}

/// Maps each of `names` to the host's own reference to that variable.
fn forward_variables(
    dialect: Dialect,
    names: &BTreeSet<String>,
    gateway: &LocalGateway,
    replaced: &[HostEntry],
) -> Map<String, Value> {
    let mut used_by_host = BTreeSet::new();
    for server in replaced.iter().filter_map(|entry| entry.imported.as_ref().ok()) {
        collect_variable_names(&server.connection.clone().into(), &mut used_by_host);
    }
    let settings_text = gateway.settings.to_string();
    let mut variables = Map::new();
    for name in names {
        // An unset variable would arrive as an empty string, and the server that needs it would
        // start instead of being disabled.
        if !used_by_host.contains(name) && env::var_os(name).is_none() {
            continue;
        }
        // For an unset variable, these hosts pass the reference's text unless it has a default.
        // That text would override the default in `gateway.toml`.
        let needs_empty_default = matches!(dialect, Dialect::Braces | Dialect::Shell)
            && settings_text.contains(&format!("${{{name}:-"));
        let suffix = if needs_empty_default { ":-" } else { "" };
        if let Some(reference) = dialect.format_variable(&format!("{name}{suffix}")) {
            variables.insert(name.clone(), reference.into());
        }
    }
    variables
}

/// Adds to `names` the environment variables that `settings` uses in references and in `pass_env`.
/// Globs in `pass_env` are skipped.
fn collect_variable_names(settings: &Value, names: &mut BTreeSet<String>) {
    match settings {
        Value::String(text) => {
            rewrite_fragments(text, &mut |fragment| {
                if let Fragment::Variable(name) = fragment {
                    names.insert(name.to_owned());
                }
                None
            });
        }
        Value::Array(items) => {
            for item in items {
                collect_variable_names(item, names);
            }
        }
        Value::Object(fields) => {
            let pass_env = iter_strings(get_field(settings, "pass_env"));
            names.extend(pass_env.filter(|name| globset::escape(name) == *name).map(Into::into));
            for value in fields.values() {
                collect_variable_names(value, names);
            }
        }
        _ => {}
    }
}

fn format_path(host: Host, path: &Path) -> Result<String, GatewayEntryError> {
    match path.to_str() {
        Some(text) if is_literal(Dialect::for_host(Some(host)), text) => Ok(text.into()),
        _ => Err(GatewayEntryError::UnsupportedPath { host, path: path.into() }),
    }
}

/// Whether `text` has nothing that the host would expand. Hosts have no escape syntax for a
/// variable reference.
fn is_literal(dialect: Dialect, text: &str) -> bool {
    dialect.translate(text, None).is_ok_and(|translated| translated == escape(text))
}

/// Prefers the entry in PATH if it resolves to this executable, because a package manager's
/// symbolic link remains valid after an upgrade.
fn find_gateway_executable() -> Result<PathBuf, GatewayEntryError> {
    let executable = env::current_exe().map_err(GatewayEntryError::UnknownExecutable)?;
    let link = which::which(GATEWAY_ENTRY_NAME).ok().filter(|link| {
        link.is_absolute() && link.canonicalize().ok() == executable.canonicalize().ok()
    });
    Ok(link.unwrap_or(executable))
}
