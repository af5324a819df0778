//! Resolves how a server is reached: by starting its `command` or by connecting to its `url`.

use super::{
    http::{HttpConfig, resolve_http},
    network::NetworkConfig,
    oauth::Grant,
    resolver::Resolver,
    stdio::{StdioConfig, resolve_stdio},
};
use crate::{
    config::raw::{self, Span, Spanned, SpannedString},
    protocol::Era,
};

/// The settings of a server that can change only by starting a new process or connection.
#[derive(Debug, Clone, PartialEq)]
pub struct ConnectionConfig {
    pub transport: TransportConfig,
    /// `None` detects the era during the handshake.
    pub era: Option<Era>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TransportConfig {
    Stdio(StdioConfig),
    Http(HttpConfig),
}

/// Who shares one instance of a server: a child process, or a legacy HTTP session.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Isolation {
    /// Each caller has its own instance.
    Caller,
    /// All callers share one instance.
    Shared,
    /// Each legacy client session has its own instance.
    Session,
}

impl ConnectionConfig {
    /// The OAuth grant, or `None` if the server does not use OAuth.
    pub fn grant(&self) -> Option<Grant> {
        let TransportConfig::Http(http) = &self.transport else { return None };
        Some(http.oauth.as_ref()?.grant)
    }

    /// Replaces the OAuth grant with the result of `update`, if the server uses OAuth.
    pub fn update_grant(&mut self, update: impl FnOnce(Grant) -> Grant) {
        if let TransportConfig::Http(HttpConfig { oauth: Some(oauth), .. }) = &mut self.transport {
            oauth.grant = update(oauth.grant);
        }
    }

    /// Adjusts the settings to the gateway's callers. `has_remote_callers` is false if the only
    /// caller is `local`.
    pub fn configure_for_callers(&mut self, has_remote_callers: bool, isolation: Isolation) {
        self.update_grant(|grant| grant.for_callers(has_remote_callers));
        if let TransportConfig::Stdio(stdio) = &mut self.transport {
            stdio.isolate_primary_home = has_remote_callers && isolation != Isolation::Shared;
        }
    }
}

pub fn resolve_transport(
    resolver: &mut Resolver,
    name: &SpannedString,
    raw: &raw::Server,
    network: &NetworkConfig,
) -> Option<TransportConfig> {
    match (&raw.command, &raw.url) {
        (Some(command), None) => {
            let http_keys = [
                ("headers", raw.headers.keys().next().map(Spanned::span)),
                ("transport", raw.transport.as_ref().map(Spanned::span)),
                ("oauth", raw.oauth.as_ref().map(Spanned::span)),
            ];
            reject_keys(resolver, name, http_keys, "url");
            resolve_stdio(resolver, command, raw).map(TransportConfig::Stdio)
        }
        (None, Some(url)) => {
            let stdio_keys = [
                ("args", raw.args.first().map(Spanned::span)),
                ("env", raw.env.keys().next().map(Spanned::span)),
                ("env_file", raw.env_file.as_ref().map(Spanned::span)),
                ("pass_env", raw.pass_env.first().map(Spanned::span)),
                ("cwd", raw.cwd.as_ref().map(Spanned::span)),
            ];
            reject_keys(resolver, name, stdio_keys, "command");
            resolve_http(resolver, url, raw, network).map(TransportConfig::Http)
        }
        (Some(_), Some(url)) => {
            resolver
                .add_error(url.span(), &format!("server `{name}` has both `command` and `url`"))
                .set_help("keep one of the two");
            None
        }
        (None, None) => {
            resolver
                .add_error(name.span(), &format!("server `{name}` has no `command` and no `url`"))
                .set_help("add `command` to start a program, or `url` to connect to a server");
            None
        }
    }
}

/// Records an error for each of `keys` that has a span, because it is valid only in a server that
/// has `required_key`.
fn reject_keys(
    resolver: &mut Resolver,
    server_name: &SpannedString,
    keys: impl IntoIterator<Item = (&'static str, Option<Span>)>,
    required_key: &str,
) {
    for (key, span) in keys {
        if let Some(span) = span {
            resolver
                .add_error(span, &format!("`{key}` is for a server with a `{required_key}`"))
                .set_help(format!("remove `{key}` from server `{server_name}`"));
        }
    }
}
