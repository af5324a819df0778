//! Converts the keys of a host's server entry to the keys of `[servers.NAME]`.

use std::{path::Path, time::Duration};

use serde_json::{Map, Value, json};

use super::{
    host::{GATEWAY_ENTRY_NAME, Host},
    json::{as_list, get_field, into_object, iter_fields, iter_strings},
    locations::HostFile,
    reference::{Dialect, TranslateError},
};
use crate::config::expand::escape;

/// The keys that are converted, and the keys that affect only the host's user interface.
#[rustfmt::skip]
const KNOWN_KEYS: [&str; 49] = [
    "type", "transport", "transportType", "command", "args", "env", "envFile", "env_vars", "cwd",
    "url", "serverUrl", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token",
    "bearer_token_env_var", "oauth", "auth", "scopes", "timeout", "tool_timeout_sec",
    "startup_timeout_sec", "startup_timeout_ms", "enabled", "disabled", "includeTools",
    "excludeTools", "enabled_tools", "disabled_tools", "disabledTools", "tools", "allowedTools",
    "default_tools_approval_mode", "source", "settings", "description", "name", "trust",
    "autoApprove", "alwaysAllow", "alwaysLoad", "required", "gallery", "version", "dev",
    "sandboxEnabled", "authProviderType", "environment_id",
];
const SECOND: f64 = 1.0;
const MILLISECOND: f64 = 0.001;
/// Longer timeouts are dropped. The value is below the 30 days that `gateway.toml` accepts.
const MAX_TIMEOUT_SECONDS: f64 = 2e6;

/// The reason that an entry cannot be imported. Each message is a clause about the entry, so that
/// it can follow the entry's name or "because".
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("it is the gateway itself")]
    IsGateway,
    #[error("it would lose its host's sandbox (`sandboxEnabled`)")]
    Sandboxed,
    #[error("its headers come from a helper command, which the gateway does not run")]
    HeadersFromCommand,
    #[error("it signs in with its host's own credentials")]
    UsesHostCredentials,
    #[error("its host runs it on another machine (`environment_id`)")]
    RunsRemotely,
    #[error("its transport, `{0}`, is neither stdio nor HTTP")]
    UnsupportedTransport(String),
    #[error("it belongs to an extension")]
    BelongsToExtension,
    #[error("it has no `command` and no `url`")]
    MissingCommand,
    #[error("its `command` is a whole command line with quotes; put the arguments in `args`")]
    QuotedCommandLine,
    #[error("its address (`{key}`) is not an HTTP URL")]
    NotHttp { key: &'static str },
    #[error("it has a list, a table or null where a string is expected")]
    NotAString,
    #[error("its `{key}` is not a table")]
    NotATable { key: &'static str },
    #[error(transparent)]
    Reference(#[from] TranslateError),
}

pub struct EntryConverter<'a> {
    pub entry: &'a Value,
    /// The file that contains `entry`.
    pub file: &'a HostFile,
    pub dialect: Dialect,
}

impl EntryConverter<'_> {
    /// Rejects an entry that would behave differently, or be less protected, behind the gateway.
    pub fn check_importable(&self, name: &str) -> Result<(), ImportError> {
        let has_other_value =
            |key, supported: &str| self.get(key).as_str().is_some_and(|value| value != supported);
        let transport = self.transport_type();
        if name == GATEWAY_ENTRY_NAME || self.runs_gateway() {
            Err(ImportError::IsGateway)
        } else if self.get("sandboxEnabled") == true {
            Err(ImportError::Sandboxed)
        } else if self.has_key("headersHelper") || self.has_key("http_headers_helper") {
            Err(ImportError::HeadersFromCommand)
        } else if has_other_value("authProviderType", "dynamic_discovery")
            || has_other_value("auth", "oauth")
        {
            Err(ImportError::UsesHostCredentials)
        } else if has_other_value("environment_id", "local") {
            Err(ImportError::RunsRemotely)
        } else if matches!(transport.as_str(), "ws" | "websocket" | "sdk") {
            Err(ImportError::UnsupportedTransport(transport))
        } else {
            Ok(())
        }
    }

    pub fn find_unknown_keys(&self) -> impl Iterator<Item = &String> {
        iter_fields(self.entry)
            .map(|(key, _)| key)
            .filter(|key| !KNOWN_KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)))
    }

    /// Returns the key that holds the server's URL, or `None` for a stdio server.
    pub fn find_url_key(&self) -> Option<&'static str> {
        if self.transport_type() == "stdio" {
            return None;
        }
        ["httpUrl", "serverUrl", "url"]
            .into_iter()
            .find(|key| self.get(key).as_str().is_some_and(|url| !url.is_empty()))
    }

    /// Returns the keys of a stdio server. A key that does not apply is null or empty.
    pub fn convert_stdio(&self) -> Result<Map<String, Value>, ImportError> {
        // Zed may nest `path`, `args` and `env` in an object under `command`.
        let (command, process_settings) = match self.get("command") {
            nested @ Value::Object(_) => (get_field(nested, "path"), nested),
            command => (command, self.entry),
        };
        let mut args = as_list(command)
            .iter()
            .chain(as_list(get_field(process_settings, "args")))
            .map(|arg| self.convert_string(arg))
            .collect::<Result<Vec<_>, _>>()?;
        if command.is_null() || args.first().is_none_or(String::is_empty) {
            let is_extension = self.has_key("settings") || self.get("source") == "extension";
            return Err(if is_extension {
                ImportError::BelongsToExtension
            } else {
                ImportError::MissingCommand
            });
        }
        let cwd = self.convert_path("cwd")?;
        if self.file.host == Some(Host::Cursor) {
            split_command_line(&mut args)?;
        }
        let mut command = args.remove(0);
        if command.contains(['/', '\\']) && is_relative_path(&command) {
            command = match &cwd {
                Some(cwd) => format!("{cwd}/{command}"),
                None => self.make_absolute(command),
            };
        }
        // VS Code is the only host that expands a tilde. In `gateway.toml`, `$~` is a literal one.
        if self.file.host != Some(Host::Vscode) {
            for arg in args.iter_mut().filter(|arg| arg.starts_with('~')) {
                arg.insert(0, '$');
            }
        }
        let pass_env: Vec<_> = as_list(self.get("env_vars"))
            .iter()
            .filter_map(|variable| variable.as_str().or(variable["name"].as_str()))
            .map(|name| escape(&globset::escape(name)))
            .collect();
        Ok(into_object(json!({
            "command": command,
            "args": args,
            "env": self.convert_string_table(process_settings, "env")?,
            "env_file": self.convert_path("envFile")?,
            "pass_env": pass_env,
            "cwd": cwd,
        })))
    }

    /// Returns the keys of a remote server. A key that does not apply is null or empty.
    pub fn convert_http(&self, url_key: &'static str) -> Result<Map<String, Value>, ImportError> {
        let url = self.convert_string(self.get(url_key))?;
        if !url.starts_with('$') && !url.trim().to_lowercase().starts_with("http") {
            return Err(ImportError::NotHttp { key: url_key });
        }
        let headers = self.convert_headers()?;
        let has_credential = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let oauth = self.convert_oauth()?;
        // Gemini's `httpUrl` always means Streamable HTTP.
        let is_sse = self.transport_type() == "sse" && url_key != "httpUrl";
        Ok(into_object(json!({
            "url": url,
            "transport": is_sse.then_some("sse"),
            "headers": headers,
            "oauth": (!has_credential).then_some(oauth),
        })))
    }

    fn convert_headers(&self) -> Result<Map<String, Value>, ImportError> {
        let to_reference = |variable: &Value| Some(format!("${{{}}}", variable.as_str()?));
        let mut headers = self.convert_string_table(self.entry, "headers")?;
        headers.extend(self.convert_string_table(self.entry, "http_headers")?);
        for (header, variable) in iter_fields(self.get("env_http_headers")) {
            if let Some(reference) = to_reference(variable) {
                headers.insert(header.clone(), reference.into());
            }
        }
        let token = to_reference(self.get("bearer_token_env_var"))
            .or_else(|| self.get("bearer_token").as_str().map(escape));
        if let Some(token) = token {
            headers.insert("Authorization".into(), format!("Bearer {token}").into());
        }
        Ok(headers)
    }

    fn convert_oauth(&self) -> Result<Map<String, Value>, ImportError> {
        let mut oauth = Map::new();
        for (key, camel_case_key) in [("client_id", "clientId"), ("client_secret", "clientSecret")]
        {
            if let Some(value) = self.find_oauth_setting(&[camel_case_key, key]) {
                oauth.insert(key.into(), self.convert_string(value)?.into());
            }
        }
        if let Some(scopes) = self.find_oauth_setting(&["scopes"]) {
            let scopes = iter_strings(scopes).flat_map(str::split_whitespace).map(escape);
            oauth.insert("scopes".into(), scopes.collect());
        }
        if let Some(uri) = self.find_oauth_setting(&["redirectUri"]).and_then(Value::as_str) {
            oauth.insert("redirect_uri".into(), escape(uri).into());
        } else if let Some(port) = self.find_oauth_setting(&["callbackPort"]) {
            oauth.insert("redirect_uri".into(), format!("http://localhost:{port}/callback").into());
        }
        Ok(oauth)
    }

    /// Looks for one of `keys` under `oauth`, under `auth`, and then in the entry itself.
    fn find_oauth_setting(&self, keys: &[&str]) -> Option<&Value> {
        [self.get("oauth"), self.get("auth"), self.entry]
            .into_iter()
            .flat_map(|table| keys.iter().map(move |key| get_field(table, key)))
            .find(|value| !value.is_null())
    }

    /// Returns `timeout` and `start_timeout`, if the entry has them in a known unit.
    pub fn convert_timeouts(&self) -> Map<String, Value> {
        let timeout_unit = match self.file.host {
            Some(Host::Zed) => Some(SECOND),
            Some(Host::Gemini | Host::ClaudeCode) => Some(MILLISECOND),
            _ => None,
        };
        let mappings = [
            ("timeout", "timeout", timeout_unit),
            ("timeout", "tool_timeout_sec", Some(SECOND)),
            ("start_timeout", "startup_timeout_ms", Some(MILLISECOND)),
            ("start_timeout", "startup_timeout_sec", Some(SECOND)),
        ];
        let timeouts = mappings.into_iter().filter_map(|(key, host_key, unit)| {
            let seconds = self.get(host_key).as_f64()? * unit?;
            if !(MILLISECOND..=MAX_TIMEOUT_SECONDS).contains(&seconds) {
                return None;
            }
            let duration = Duration::from_millis((seconds * 1000.0).round() as u64);
            Some((key.into(), humantime::format_duration(duration).to_string().into()))
        });
        timeouts.collect()
    }

    fn get(&self, key: &str) -> &Value {
        get_field(self.entry, key)
    }

    fn has_key(&self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    /// The entry's declared transport in lower case, or an empty string.
    fn transport_type(&self) -> String {
        let keys = ["type", "transport", "transportType"];
        keys.into_iter().find_map(|key| self.get(key).as_str()).unwrap_or_default().to_lowercase()
    }

    /// Whether the entry's command is `trunkline stdio`.
    fn runs_gateway(&self) -> bool {
        let command = Path::new(self.get("command").as_str().unwrap_or_default());
        command.file_stem().is_some_and(|stem| stem == GATEWAY_ENTRY_NAME)
            && iter_strings(self.get("args")).any(|arg| arg == "stdio")
    }

    fn convert_string(&self, value: &Value) -> Result<String, ImportError> {
        match value {
            Value::String(text) => {
                Ok(self.dialect.translate(text, self.file.project.as_deref())?)
            }
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(ImportError::NotAString),
        }
    }

    /// Converts the table of variables or headers under `key` in `parent`. Nulls are omitted.
    fn convert_string_table(
        &self,
        parent: &Value,
        key: &'static str,
    ) -> Result<Map<String, Value>, ImportError> {
        let table = get_field(parent, key);
        if !table.is_object() && !table.is_null() {
            return Err(ImportError::NotATable { key });
        }
        iter_fields(table)
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| Ok((name.clone(), self.convert_string(value)?.into())))
            .collect()
    }

    fn convert_path(&self, key: &str) -> Result<Option<String>, ImportError> {
        let path = self.get(key);
        if path.is_null() || path == "" {
            return Ok(None);
        }
        Ok(Some(self.make_absolute(self.convert_string(path)?)))
    }

    /// Prefixes a relative path with the directory that the host resolves it against. Left as it
    /// is, the path would be resolved against the directory of `gateway.toml`.
    fn make_absolute(&self, path: String) -> String {
        if !is_relative_path(&path) {
            return path;
        }
        let directory = match (&self.file.project, self.file.host) {
            (Some(project), _) => Some(project.as_path()),
            (None, None) => self.file.path.parent(),
            (None, Some(_)) => None,
        };
        let directory = match directory {
            Some(directory) => escape(&directory.to_string_lossy()),
            None => "${project}".into(),
        };
        format!("{directory}/{}", path.trim_start_matches("./"))
    }
}

/// Whether `path`, in the syntax of `gateway.toml`, is relative on every platform. A path that
/// starts with a reference is assumed to be absolute.
fn is_relative_path(path: &str) -> bool {
    let has_root = path.starts_with(['$', '~', '/', '\\']) && !path.starts_with("$$");
    let has_drive_letter = path.get(1..2) == Some(":");
    !has_root && !has_drive_letter
}

/// Splits `argv[0]` at whitespace if it is a whole command line, which Cursor accepts.
fn split_command_line(argv: &mut Vec<String>) -> Result<(), ImportError> {
    let command = &argv[0];
    let is_command_line =
        command.split_once(' ').is_some_and(|(program, _)| !program.contains(['/', '\\', '$']));
    if !is_command_line {
        return Ok(());
    }
    if command.contains(['"', '\'']) {
        return Err(ImportError::QuotedCommandLine);
    }
    let parts: Vec<_> = command.split_whitespace().map(String::from).collect();
    if parts.is_empty() {
        return Err(ImportError::MissingCommand);
    }
    argv.splice(..1, parts);
    Ok(())
}
