//! Gives a command the servers' catalogs, either by starting the servers or from the disk cache.

use std::time::Duration;

use super::{
    error::CliError,
    gateway_builder::GatewayBuilder,
    output,
    runtime::{self, RuntimeMode},
};
use crate::{
    catalog::{ServerCatalog, cache::CatalogCache},
    config::{Config, ServerConfig},
    gateway::{CallerContext, View},
    policy::lint::ServerCatalogs,
    secret,
    storage::StateDirectory,
};

/// Time after which the command names the servers that are still starting.
const STARTUP_NOTICE_DELAY: Duration = Duration::from_secs(2);

/// Starts a gateway, calls `inspect` when every catalog is current, and stops the gateway. The view may
/// contain servers that failed to start.
pub fn with_current_view<T>(
    builder: GatewayBuilder,
    inspect: impl FnOnce(&View) -> Result<T, CliError>,
) -> Result<T, CliError> {
    runtime::block_on(RuntimeMode::Command, async |shutdown| {
        let context = builder.start();
        let result = match shutdown.run_until_cancelled(wait_for_catalogs(&context)).await {
            Some(()) => inspect(&context.view()),
            None => Err(CliError::Interrupted),
        };
        context.gateway.stop().await;
        result
    })
}

/// Fails if a server is unavailable and no other server has a tool. The gateway has already logged each
/// server's error.
pub fn require_any_listing(view: &View) -> Result<(), CliError> {
    if view.tools.is_empty() && !view.unavailable_servers.is_empty() {
        return Err(CliError::failed("no server could be listed"));
    }
    Ok(())
}

/// Calls `inspect` with the cached catalog of each of `servers`, in the same order. Starts no server.
pub fn with_cached_catalogs<'a, T>(
    state: &StateDirectory,
    config: &Config,
    servers: impl Iterator<Item = &'a ServerConfig>,
    inspect: impl FnOnce(&ServerCatalogs<'_>) -> T,
) -> T {
    let load_catalog = |server: &ServerConfig| {
        let listings = CatalogCache::load_all(state, &server.connection);
        Some(ServerCatalog::new(server, listings.first()?, &config.path))
    };
    let catalogs: Vec<_> = servers.map(|server| (&*server.name, load_catalog(server))).collect();
    let borrowed_catalogs: Vec<_> =
        catalogs.iter().map(|(name, catalog)| (*name, catalog.as_ref())).collect();
    inspect(&borrowed_catalogs)
}

async fn wait_for_catalogs(context: &CallerContext) {
    let wait_until_fresh = || context.gateway.wait_until(|snapshot| snapshot.are_catalogs_fresh);
    if tokio::time::timeout(STARTUP_NOTICE_DELAY, wait_until_fresh()).await.is_ok() {
        return;
    }
    let starting_names: String = (context.view().unavailable_servers.iter())
        .filter(|unavailable| unavailable.error.is_none())
        .map(|unavailable| format!(" `{}`", unavailable.server))
        .collect();
    let notice = format!("waiting for servers to start…{starting_names}");
    output::print_stderr(&secret::escape_controls(&notice));
    wait_until_fresh().await;
}
