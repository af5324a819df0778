//! Finds the definition of the tool that `explain` is asked about, if possible without starting its server.

use std::sync::Arc;

use crate::{
    catalog::{ServerCatalog, Tool, cache::CatalogCache},
    cli::support::{CliError, ConfigLookup, GatewayBuilder, PathOptions, catalogs, output},
    config::{Config, Filter, LockFile, ServerConfig},
    protocol::{Json, ListKind, Object},
    upstream::Listing,
};

/// Reads the lock file or the cached catalog. If there is neither, the server is started only if the
/// decision depends on `readOnlyHint`. An unknown tool gets a definition with only its name.
pub fn find_definition(
    paths: &PathOptions,
    config: &Config,
    server: &ServerConfig,
    name: &str,
) -> Result<Object, CliError> {
    let cached_listings = CatalogCache::load_all(&paths.open_state()?, &server.connection);
    let cached = cached_listings.iter().find_map(|listing| find_in_listing(listing, name));
    let locked = find_in_lock_file(config, server, name);
    if let (Some(cached), Some(locked)) = (&cached, &locked)
        && LockFile::format_entry(cached) != LockFile::format_entry(locked)
    {
        output::print_stderr(
            "warning: the cached definition differs from the one in gateway.lock; if the server's still does, the tool is withheld",
        );
    }
    let mut definition = locked.or(cached);
    let mut has_catalog = !cached_listings.is_empty() || config.lock.is_some();
    let needs_hint = depends_on_read_only_hint(config, server);
    if !has_catalog
        && needs_hint
        && let Some(listing) = fetch_listing(paths, server)?
    {
        has_catalog = true;
        definition = find_in_listing(&listing, name);
    }
    if definition.is_none() && has_catalog {
        output::print_stderr("warning: no tool of that name is known");
    } else if definition.is_none() && needs_hint {
        output::print_stderr(
            "warning: the tool's definition is not known, so it is assumed to write; set `read_tools` or run `trunkline lock`",
        );
    }
    Ok(definition.unwrap_or_else(|| Object::new().with("name", Json::string(name))))
}

fn find_in_listing(listing: &Listing, name: &str) -> Option<Object> {
    let mut tools =
        listing.lists[ListKind::Tool].iter().filter_map(|tool| tool.value().as_object());
    tools.find(|tool| tool.get_str("name").as_deref() == Some(name))
}

fn find_in_lock_file(config: &Config, server: &ServerConfig, name: &str) -> Option<Object> {
    let entry = config.lock.as_ref()?.0.get(&format!("{}/{name}", server.name))?;
    Json::parse(entry.clone()).ok()?.value().as_object()
}

fn depends_on_read_only_hint(config: &Config, server: &ServerConfig) -> bool {
    let has_read_only_profile =
        config.profiles.iter().any(|profile| profile.read_only_line.is_some());
    let has_tool_condition =
        config.rules.iter().flat_map(|rule| &rule.when).any(|when| when.variables.uses_tool);
    server.read_tools.is_none() && (has_read_only_profile || has_tool_condition)
}

/// Starts only `server`. Returns `None` if it is disabled or fails, or if the complete configuration
/// cannot be loaded, as in CI without secrets.
fn fetch_listing(
    paths: &PathOptions,
    server: &ServerConfig,
) -> Result<Option<Arc<Listing>>, CliError> {
    if server.disabled.is_some() {
        return Ok(None);
    }
    let Ok(mut builder) = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst) else {
        return Ok(None);
    };
    builder.config.profiles.clear();
    builder.config.servers.retain(|other| other.name == server.name);
    catalogs::with_current_view(builder, |view| {
        Ok(view.backends.first().map(|backend| backend.listing.clone()))
    })
}

/// Builds the tool with its overrides, as the gateway would if no filter or lock file hid it.
pub fn build_tool(
    config: &Config,
    server: &ServerConfig,
    definition: Object,
) -> Result<Arc<Tool>, CliError> {
    let unfiltered =
        ServerConfig { filter: Filter::default(), approved_tools: None, ..server.clone() };
    let mut listing = Listing::default();
    listing.lists[ListKind::Tool] = [definition.to_json()].into();
    let tool = ServerCatalog::new(&unfiltered, &listing, &config.path).tools.pop();
    tool.ok_or_else(|| {
        CliError::Failed("the tool's definition is invalid, so the gateway does not list it".into())
    })
}
