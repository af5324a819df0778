//! Recognizes a stdio server that is only the `mcp-remote` proxy, and converts it to its URL.

use serde_json::{Map, Value, json};

use super::{
    glob::convert_pattern,
    json::{into_object, iter_fields, iter_strings},
    reference::{Dialect, Fragment, rewrite_fragments},
};
use crate::config::expand::escape;

/// The programs and flags that may precede `mcp-remote` on a command line.
const LAUNCHER_ARGS: [&str; 12] =
    ["npx", "npx.cmd", "bunx", "pnpx", "pnpm", "yarn", "dlx", "cmd", "/c", "-y", "--yes", "-q"];

pub enum McpRemote {
    /// The gateway can connect to the URL itself.
    Replaceable {
        connection: Map<String, Value>,
        /// The globs of the tools that `--ignore-tool` hides.
        ignored_tools: Vec<String>,
    },
    /// An option or a variable has no equivalent, so the server must keep running `mcp-remote`.
    Required,
}

/// `connection` has the keys of a stdio server. Returns `None` if it does not run `mcp-remote`.
pub fn detect_mcp_remote(connection: &Map<String, Value>) -> Option<McpRemote> {
    let mut argv = iter_strings(&connection["command"])
        .chain(iter_strings(&connection["args"]))
        .skip_while(|arg| LAUNCHER_ARGS.contains(&get_program_name(arg)));
    if get_program_name(argv.next()?) != "mcp-remote" {
        return None;
    }
    let env = &connection["env"];
    if !connection["env_file"].is_null() || has_network_variables(env) {
        return Some(McpRemote::Required);
    }
    Some(convert_options(argv, env).unwrap_or(McpRemote::Required))
}

/// Removes the directory and any `@version` from `arg`.
fn get_program_name(arg: &str) -> &str {
    if arg == "/c" {
        return arg;
    }
    let file_name = arg.rsplit(['/', '\\']).next().unwrap_or_default();
    file_name.split('@').next().unwrap_or_default()
}

/// Whether `env` has a variable that changes how `mcp-remote` connects.
fn has_network_variables(env: &Value) -> bool {
    iter_fields(env)
        .any(|(name, _)| name.starts_with("NODE_") || name.to_uppercase().ends_with("_PROXY"))
}

/// Returns `None` if an option is unknown or malformed, or if there is no URL.
fn convert_options<'a>(mut args: impl Iterator<Item = &'a str>, env: &Value) -> Option<McpRemote> {
    let mut url = None;
    let mut transport = None;
    let mut headers = Map::new();
    let mut oauth = Map::new();
    let mut ignored_tools = Vec::new();
    while let Some(arg) = args.next() {
        match arg {
            "--header" => {
                let (name, value) = args.next()?.split_once(':')?;
                headers.insert(name.trim().into(), substitute_variables(value.trim(), env).into());
            }
            "--transport" => transport = (args.next()? == "sse-only").then_some("sse"),
            "--ignore-tool" => ignored_tools.push(convert_case_insensitive_pattern(args.next()?)),
            "--static-oauth-client-info" | "--static-oauth-client-metadata" => {
                let client: Value = serde_json::from_str(args.next()?).ok()?;
                for key in ["client_id", "client_secret"] {
                    if let Some(value) = client.get(key) {
                        oauth.insert(key.into(), value.clone());
                    }
                }
                if let Some(scope) = client["scope"].as_str() {
                    oauth.insert("scopes".into(), scope.split_whitespace().collect());
                }
            }
            "--auth-timeout" | "--host" => {
                args.next()?;
            }
            "--allow-http" | "--debug" | "--silent" => {}
            callback_port if url.is_some() && callback_port.parse::<u16>().is_ok() => {}
            _ if url.is_none() && arg.starts_with(['h', '$']) => url = Some(arg),
            _ => return None,
        }
    }
    let connection =
        json!({ "url": url?, "transport": transport, "headers": headers, "oauth": oauth });
    Some(McpRemote::Replaceable { connection: into_object(connection), ignored_tools })
}

/// Replaces each `${VAR}` in a header with its value in `env`, as `mcp-remote` does at run time.
fn substitute_variables(header_value: &str, env: &Value) -> String {
    // A reference that the host passes through unexpanded has been escaped as literal text.
    let unescaped = rewrite_fragments(header_value, &mut |fragment| match fragment {
        Fragment::Literal(text) => {
            Some(Dialect::Braces.translate(text, None).unwrap_or_else(|_| escape(text)))
        }
        _ => None,
    });
    rewrite_fragments(&unescaped, &mut |fragment| match fragment {
        Fragment::Variable(name) => env[name].as_str().map(Into::into),
        _ => None,
    })
}

/// `mcp-remote` ignores case and the gateway's globs do not, so each letter becomes a class.
fn convert_case_insensitive_pattern(pattern: &str) -> String {
    let convert_character = |character: char| {
        if character.is_ascii_alphabetic() {
            format!("[{}{}]", character.to_ascii_lowercase(), character.to_ascii_uppercase())
        } else {
            convert_pattern(&character.to_string())
        }
    };
    pattern.chars().map(convert_character).collect()
}
