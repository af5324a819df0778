//! Merges the routes of several backends into a view.

use std::{collections::HashMap, sync::Arc};

use indexmap::map::Entry;

use super::{
    backend::{Backend, BackendRoutes, Route},
    builtin::{BuiltinTool, build_search_instructions},
    view::{RouteTable, SerializedList, View},
};
use crate::{
    catalog::{ResourceRouter, Tool, name},
    config::{DiscoveryConfig, DiscoveryMode},
    policy::RoutePolicy,
    protocol::{ByKind, Era, Json, ListKind},
    search::{IndexedServer, IndexedTool, LazyToolSearch},
};

/// `tool_servers` names the servers that may have tools, even if they have no catalog yet.
/// `find_link_origin` returns the index of the backend that has returned a link to a URI.
/// `report_collision` gets a message for each item that is omitted because its name is taken.
pub fn compile_view(
    routes: &[Arc<BackendRoutes>],
    tool_servers: &[&str],
    discovery: &DiscoveryConfig,
    find_link_origin: impl Fn(&str, &View) -> Option<usize>,
    mut report_collision: impl FnMut(String),
) -> View {
    let backends: Vec<_> = routes.iter().map(|routes| routes.backend.clone()).collect();
    let catalogs = backends.iter().map(|backend| backend.catalog.clone()).collect();
    let mut view = View {
        tools: merge_routes(
            routes.iter().flat_map(|routes| &routes.tools),
            |tool| &tool.exposed_name,
            Route::identity,
            &mut report_collision,
        ),
        prompts: merge_routes(
            routes.iter().flat_map(|routes| &routes.prompts),
            |prompt| &prompt.exposed_name,
            |route| route.backend.describe_item(ListKind::Prompt, &route.item.name).identity(),
            &mut report_collision,
        ),
        aliases: build_aliases(routes),
        instructions: match discovery.mode {
            DiscoveryMode::All => merge_instructions(&backends),
            DiscoveryMode::Search => Some(Json::string(&build_search_instructions(tool_servers))),
        },
        discovery: discovery.clone(),
        builtin_tools: BuiltinTool::list_enabled(discovery),
        backends,
        ..View::default()
    };
    view.resource_router = ResourceRouter::new(catalogs, |uri| find_link_origin(uri, &view));
    for builtin in &view.builtin_tools {
        if let Some(route) = view.tools.shift_remove(builtin.name()) {
            report_collision(format!(
                "{} is left out, since the gateway has a built-in tool of that name; set another `prefix` or `name`",
                route.identity()
            ));
        }
    }
    if discovery.mode == DiscoveryMode::Search || discovery.scripts {
        view.tool_search = Arc::new(build_tool_search(&view));
    }
    serialize_lists(&mut view, tool_servers);
    view
}

/// Of two routes with the same exposed name, the first is kept.
fn merge_routes<'a, T: 'a>(
    routes: impl Iterator<Item = &'a Route<T>>,
    get_exposed_name: impl Fn(&T) -> &str,
    get_identity: impl Fn(&Route<T>) -> String,
    report_collision: &mut impl FnMut(String),
) -> RouteTable<T> {
    let mut table = RouteTable::new();
    for route in routes {
        match table.entry(get_exposed_name(&route.item).into()) {
            Entry::Vacant(entry) => {
                entry.insert(route.clone());
            }
            Entry::Occupied(entry) => report_collision(format!(
                "{} is left out, since {} already has the name `{}`; set another `prefix` or `name`",
                get_identity(route),
                get_identity(entry.get()),
                entry.key()
            )),
        }
    }
    table
}

/// A tool name that two servers with apps share gets no alias, even if one of the tools is hidden:
/// the hidden tool's app would otherwise call the other server.
fn build_aliases(routes: &[Arc<BackendRoutes>]) -> HashMap<String, Route<Tool>> {
    let with_apps = routes.iter().filter(|routes| routes.backend.catalog.has_apps);
    let mut owner_counts = HashMap::<&str, usize>::new();
    for name in with_apps.clone().flat_map(|routes| &*routes.backend.catalog.tool_names) {
        *owner_counts.entry(name).or_default() += 1;
    }
    let app_aliases = with_apps
        .flat_map(|routes| &routes.tools)
        .filter(|route| !route.item.app.is_hidden_from_apps)
        .filter(|route| owner_counts.get(&*route.item.name) == Some(&1))
        .map(|route| (route.item.name.clone(), route.clone()));
    let connect_aliases = routes.iter().filter_map(|routes| {
        let tool = routes.backend.catalog.connect_tool.as_ref()?;
        Some((tool.exposed_name.clone(), Route::new(tool, &routes.backend, RoutePolicy::default())))
    });
    app_aliases.chain(connect_aliases).collect()
}

fn merge_instructions(backends: &[Arc<Backend>]) -> Option<Json> {
    let format_section = |backend: &Arc<Backend>| {
        let text = backend.catalog.instructions.as_ref()?;
        let server = &backend.server.name;
        Some(match name::server_prefix(&backend.server) {
            prefix if prefix.is_empty() && backends.len() == 1 => text.clone(),
            prefix if prefix.is_empty() => format!("# {server}\n\n{text}"),
            prefix => format!(
                "# {server}\n\nThe names of its tools and prompts start with `{prefix}__`.\n\n{text}"
            ),
        })
    };
    let sections: Vec<String> = backends.iter().filter_map(format_section).collect();
    (!sections.is_empty()).then(|| Json::string(&sections.join("\n\n")))
}

fn build_tool_search(view: &View) -> LazyToolSearch {
    let servers = view.backends.iter().map(|backend| IndexedServer {
        name: backend.server.name.clone(),
        prefix: name::server_prefix(&backend.server),
        catalog: backend.catalog.clone(),
    });
    let server_indexes: HashMap<&str, usize> = (view.backends.iter().enumerate())
        .map(|(index, backend)| (&*backend.server.name, index))
        .collect();
    let visible_to_model = view.tools.values().filter(|route| !route.item.app.is_hidden_from_model);
    let tools = visible_to_model.map(|route| IndexedTool {
        tool: route.item.clone(),
        server_index: server_indexes[&*route.backend.server.name],
        is_direct: view.is_direct(route),
    });
    LazyToolSearch::new(servers.collect(), tools.collect())
}

fn serialize_lists(view: &mut View, tool_servers: &[&str]) {
    let builtin_definitions = view.builtin_tools.iter().map(|tool| tool.definition(tool_servers));
    let listed_routes = (view.tools.values())
        .filter(|route| view.discovery.mode == DiscoveryMode::All || view.is_direct(route));
    let [modern_tools, legacy_tools] = [Era::Modern, Era::Legacy].map(|era| {
        let definitions = listed_routes.clone().map(|route| view.build_definition(route, era));
        builtin_definitions.clone().chain(definitions).collect::<Vec<_>>()
    });
    view.lists = ByKind::new(|kind| match kind {
        ListKind::Tool => SerializedList::new(&modern_tools),
        ListKind::Prompt => {
            SerializedList::new(view.prompts.values().map(|route| &route.item.definition))
        }
        ListKind::Resource => SerializedList::new(&view.resource_router.resources),
        ListKind::Template => SerializedList::new(&view.resource_router.resource_templates),
    });
    view.legacy_tool_list = if legacy_tools == modern_tools {
        view.lists[ListKind::Tool].clone()
    } else {
        SerializedList::new(&legacy_tools)
    };
}
