//! Finds the server and the OAuth client that `login` and `logout` act on.

use tokio::sync::mpsc;

use super::bridge::{BridgeHeaders, configure_bridge};
use crate::{
    auth::{Caller, CallerKind},
    catalog::cache::CatalogCache,
    cli::support::{CliError, ConfigLookup, GatewayBuilder, PathOptions, output},
    config::{Config, Grant, ServerConfig, TransportConfig},
    oauth::{Callback, ManualCallbacks, OAuthClient},
    storage::StateDirectory,
};

pub struct LoginTarget {
    pub config: Config,
    pub server: ServerConfig,
    state: StateDirectory,
}

impl LoginTarget {
    /// The server of `trunkline stdio --url URL`.
    pub fn from_url(paths: &PathOptions, url: &str) -> Result<LoginTarget, CliError> {
        Ok(LoginTarget::from_builder(configure_bridge(paths, url, &BridgeHeaders::default())?, 0))
    }

    /// The enabled server `name` of the configuration file.
    pub fn from_name(paths: &PathOptions, name: &str) -> Result<LoginTarget, CliError> {
        let builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?;
        let config = &builder.config;
        if let Some(index) = config.servers.iter().position(|server| server.name == name) {
            return Ok(LoginTarget::from_builder(builder, index));
        }
        if config.disabled_servers.iter().any(|server| server.name == name) {
            return Err(CliError::Usage(format!(
                "server `{name}` is disabled; run `trunkline check` to see why"
            )));
        }
        Err(CliError::unknown_server(name, config.servers.iter().map(|server| &*server.name)))
    }

    fn from_builder(builder: GatewayBuilder, server_index: usize) -> LoginTarget {
        let server = builder.config.servers[server_index].clone();
        LoginTarget { config: builder.config, server, state: builder.options.state }
    }

    /// Returns the OAuth client of the user who runs the command. Also invalidates the server's cached
    /// catalog, because the next account may not be allowed to see the tools of the previous one.
    pub fn open_local_client(&self) -> Result<OAuthClient, CliError> {
        let name = &self.server.name;
        let mut connection = self.server.connection.clone();
        connection.update_grant(|grant| grant.for_callers(false));
        CatalogCache::invalidate(&self.state, &connection);
        OAuthClient::for_server(&self.state, name, &connection, None).ok_or_else(|| {
            CliError::Usage(match connection.transport {
                TransportConfig::Stdio(_) => {
                    format!("server `{name}` is a stdio server, which takes its credentials from `env`")
                }
                TransportConfig::Http(_) => format!(
                    "server `{name}` has an `Authorization` header in the configuration; remove the header to sign in with OAuth"
                ),
            })
        })
    }

    /// Returns the OAuth client of `caller`, or `None` if the server has no per-caller grant.
    pub fn open_caller_client(&self, caller: &Caller) -> Option<OAuthClient> {
        if self.server.connection.grant() != Some(Grant::PerCaller) {
            return None;
        }
        OAuthClient::for_server(
            &self.state,
            &self.server.name,
            &self.server.connection,
            Some(caller.id),
        )
    }

    /// Parses `key:NAME`, or `oidc:NAME` if OIDC is configured.
    pub fn parse_caller(&self, text: &str) -> Result<Caller, CliError> {
        let oidc = self.config.auth.as_ref().and_then(|auth| auth.oidc.as_ref());
        match (text.split_once(':'), oidc) {
            (Some(("key", name)), _) => Ok(Caller::new(CallerKind::Key, "", name)),
            (Some(("oidc", name)), Some(oidc)) => {
                Ok(Caller::new(CallerKind::Oidc, &oidc.issuer, name))
            }
            _ => Err(CliError::usage(
                "--caller must be key:NAME, or oidc:NAME if [auth.oidc] is configured",
            )),
        }
    }
}

/// Reads stdin on a background thread until the user pastes the redirect URL. This is the fallback for a
/// browser on another machine, which cannot reach the loopback listener.
pub fn read_pasted_callbacks() -> ManualCallbacks {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        for line in lines.filter(|line| !line.trim().is_empty()) {
            if let Some(callback) = parse_pasted_url(&line) {
                let _ = sender.blocking_send(callback);
                return;
            }
            output::print_stderr(
                "That is not the redirect URL. Paste the complete URL, which contains `code=`.",
            );
        }
    });
    receiver
}

/// Accepts a URL or only its query string, optionally in quotes or angle brackets.
fn parse_pasted_url(line: &str) -> Option<Callback> {
    let url = line.trim().trim_matches(['"', '\'', '<', '>']);
    let url = url.split_once('#').map_or(url, |(without_fragment, _)| without_fragment);
    let callback = Callback::parse(url.split_once('?').map_or(url, |(_, query)| query));
    (callback.get("code").is_some() || callback.get("error").is_some()).then_some(callback)
}
