//! A server with its catalog and policy, and the routes to its tools and prompts.

use std::sync::Arc;

use crate::{
    catalog::{Prompt, ServerCatalog, Tool},
    config::{Filter, Isolation, ServerConfig},
    policy::{Item, RoutePolicy},
    protocol::ListKind,
    upstream::{InstancePool, Listing},
};

/// A server that has a catalog. Holding it keeps the server running, even after a reload removes it.
#[derive(Clone)]
pub struct Backend {
    pub server: Arc<ServerConfig>,
    pub(in crate::gateway) instances: Arc<InstancePool>,
    /// The server is modern and remote, so callers can share its connections.
    pub is_stateless: bool,
    pub listing: Arc<Listing>,
    /// Filtered by the profiles of the view that holds this backend.
    pub catalog: Arc<ServerCatalog>,
    /// The limits and rules that match anything on this server.
    pub policy: RoutePolicy,
}

/// A tool or prompt with its backend, and the limits and rules that match it.
pub struct Route<T> {
    pub item: Arc<T>,
    pub backend: Arc<Backend>,
    pub policy: RoutePolicy,
}

/// The routes that one backend contributes to a view.
pub struct BackendRoutes {
    pub backend: Arc<Backend>,
    pub tools: Vec<Route<Tool>>,
    pub prompts: Vec<Route<Prompt>>,
}

impl Backend {
    /// Whether all callers use the same instance.
    pub fn is_shared(&self) -> bool {
        self.is_stateless || self.server.isolation == Isolation::Shared
    }

    /// Whether the server's last start or last `tools/list` failed.
    pub fn has_failed(&self) -> bool {
        self.instances.primary.report().error.is_some()
    }

    /// Describes a prompt or resource of this server for policy.
    pub fn describe_item<'a>(&'a self, kind: ListKind, name: &'a str) -> Item<'a> {
        Item { server: &self.server.name, kind, name, is_read_only: true }
    }

    pub fn describe_tool<'a>(&'a self, tool: &'a Tool) -> Item<'a> {
        Item { is_read_only: tool.is_read_only, ..self.describe_item(ListKind::Tool, &tool.name) }
    }

    /// For what a tool has left behind, such as a task. If the catalog no longer has the tool, it
    /// counts as writing.
    pub fn describe_tool_by_name<'a>(&'a self, name: &'a str) -> Item<'a> {
        let is_read_only = self.find_tool(name).is_some_and(|tool| tool.is_read_only);
        Item { is_read_only, ..self.describe_item(ListKind::Tool, name) }
    }

    /// Finds a tool in the filtered catalog by the server's own name for it.
    pub fn find_tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.catalog.tools.iter().find(|tool| tool.name == name)
    }
}

impl<T> Route<T> {
    pub fn new(item: &Arc<T>, backend: &Arc<Backend>, policy: RoutePolicy) -> Route<T> {
        Route { item: item.clone(), backend: backend.clone(), policy }
    }
}

// A derived implementation would require `T: Clone`.
impl<T> Clone for Route<T> {
    fn clone(&self) -> Route<T> {
        Route::new(&self.item, &self.backend, self.policy.clone())
    }
}

impl Route<Tool> {
    /// Returns `server/tool`.
    pub fn identity(&self) -> String {
        self.backend.describe_tool(&self.item).identity()
    }
}

impl BackendRoutes {
    pub fn new(backend: Backend) -> BackendRoutes {
        let backend = Arc::new(backend);
        let select_policy = |item| backend.policy.select_for_item(&item);
        let tools = (backend.catalog.tools.iter())
            .map(|tool| Route::new(tool, &backend, select_policy(backend.describe_tool(tool))))
            .collect();
        let prompts = (backend.catalog.prompts.iter())
            .map(|prompt| {
                let item = backend.describe_item(ListKind::Prompt, &prompt.name);
                Route::new(prompt, &backend, select_policy(item))
            })
            .collect();
        BackendRoutes { backend, tools, prompts }
    }

    /// Returns the routes that `filter` admits, without matching limits and rules again.
    pub fn with_filter(&self, filter: Filter) -> BackendRoutes {
        let catalog = Arc::new(self.backend.catalog.with_filter(filter));
        let backend = Arc::new(Backend { catalog, ..Backend::clone(&self.backend) });
        BackendRoutes {
            tools: select_routes(&self.tools, &backend.catalog.tools, &backend),
            prompts: select_routes(&self.prompts, &backend.catalog.prompts, &backend),
            backend,
        }
    }
}

/// `items` must be a subsequence of the items of `routes`.
fn select_routes<T>(
    routes: &[Route<T>],
    items: &[Arc<T>],
    backend: &Arc<Backend>,
) -> Vec<Route<T>> {
    let mut routes = routes.iter();
    items
        .iter()
        .filter_map(|item| routes.find(|route| Arc::ptr_eq(&route.item, item)))
        .map(|route| Route::new(&route.item, backend, route.policy.clone()))
        .collect()
}
