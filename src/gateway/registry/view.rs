//! What the callers of one profile set see: the routing tables and the serialized lists. A view is
//! immutable, and contains nothing that is hidden from those callers.

use std::{collections::HashMap, fmt, sync::Arc};

use indexmap::IndexMap;

use super::{
    backend::{Backend, Route},
    builtin::BuiltinTool,
};
use crate::{
    catalog::{Prompt, ResourceRouter, Tool, app, name},
    config::DiscoveryConfig,
    protocol::{ByKind, Era, Json, ListKind},
    search::LazyToolSearch,
};

/// Routes by exposed name, in the order in which they are listed.
pub type RouteTable<T> = IndexMap<Box<str>, Route<T>>;

#[derive(Default)]
pub struct View {
    pub tools: RouteTable<Tool>,
    /// Unlisted names: the original tool names that an MCP App calls, and the `connect` tools.
    pub aliases: HashMap<String, Route<Tool>>,
    pub prompts: RouteTable<Prompt>,
    /// In the order of the configuration. `resource_router` refers to them by index.
    pub backends: Vec<Arc<Backend>>,
    pub resource_router: ResourceRouter,
    pub(super) lists: ByKind<SerializedList>,
    pub(super) legacy_tool_list: SerializedList,
    pub instructions: Option<Json>,
    pub discovery: DiscoveryConfig,
    pub builtin_tools: Vec<BuiltinTool>,
    pub tool_search: Arc<LazyToolSearch>,
    pub unavailable_servers: Vec<UnavailableServer>,
}

/// A JSON array that is ready to send.
#[derive(Clone)]
pub struct SerializedList {
    pub items: Json,
    digest: u64,
}

/// A server that has not provided a catalog yet.
#[derive(Clone)]
pub struct UnavailableServer {
    pub server: String,
    pub prefix: String,
    /// `None` while the server is starting.
    pub error: Option<Arc<str>>,
}

impl View {
    /// Returns the definition of a tool as it is listed to a client of `era`.
    pub fn build_definition(&self, route: &Route<Tool>, era: Era) -> Json {
        let definition = route.item.definition(era);
        let definition =
            self.namespace_app_uri(route, definition).unwrap_or_else(|| definition.clone());
        if self.discovery.max_result_tokens.is_none() || route.item.app.is_declared {
            return definition;
        }
        // A client would reject a truncated result that does not match the output schema.
        let mut definition = definition.value().as_object().unwrap_or_default();
        definition.remove("outputSchema");
        definition.to_json()
    }

    /// If the URI of the tool's MCP App is namespaced in the resource list, the definition must
    /// use the same URI.
    fn namespace_app_uri(&self, route: &Route<Tool>, definition: &Json) -> Option<Json> {
        let uri = route.item.app.view_uri.as_ref()?;
        let backend_index = self.find_backend_index(&route.backend.server.name)?;
        if !self.resource_router.needs_namespace(backend_index, uri) {
            return None;
        }
        Some(app::replace_view_uri(definition, uri, &route.backend.catalog.namespace_uri(uri)?))
    }

    /// Finds a tool by its exposed name or by an alias.
    pub fn find_tool(&self, name: &str) -> Option<&Route<Tool>> {
        self.tools.get(name).or_else(|| self.aliases.get(name))
    }

    /// Whether `discovery.direct` keeps the tool in the list in search mode.
    pub fn is_direct(&self, route: &Route<Tool>) -> bool {
        self.discovery.direct.iter().any(|pattern| {
            pattern.matches(&route.backend.server.name, ListKind::Tool, &route.item.name)
        })
    }

    pub fn list(&self, kind: ListKind, era: Era) -> &SerializedList {
        match (kind, era) {
            (ListKind::Tool, Era::Legacy) => &self.legacy_tool_list,
            _ => &self.lists[kind],
        }
    }

    /// A digest of the lists that the `list_changed` notification of `kind` covers. It is never
    /// zero, and it is stored in session ids.
    pub fn digest(&self, kind: ListKind, era: Era) -> u64 {
        ListKind::ALL
            .into_iter()
            .filter(|other| other.list_changed_method() == kind.list_changed_method())
            .fold(0, |digest: u64, kind| digest.rotate_left(1) ^ self.list(kind, era).digest)
            .max(1)
    }

    pub fn find_backend(&self, server: &str) -> Option<&Arc<Backend>> {
        Some(&self.backends[self.find_backend_index(server)?])
    }

    pub fn find_backend_index(&self, server: &str) -> Option<usize> {
        self.backends.iter().position(|backend| backend.server.name == server)
    }

    /// Whether `backend` belongs to this view, and not to an earlier one.
    pub fn contains_backend(&self, backend: &Arc<Backend>) -> bool {
        self.backends.iter().any(|current| Arc::ptr_eq(current, backend))
    }

    /// Returns the unavailable servers whose prefix matches `exposed_name`.
    pub fn find_unavailable_servers(
        &self,
        exposed_name: &str,
    ) -> impl Iterator<Item = &UnavailableServer> {
        (self.unavailable_servers.iter())
            .filter(move |server| name::may_have_prefix(&server.prefix, exposed_name))
    }

    /// Replaces each list that equals the one in `other` with a reference to it, to save memory.
    pub(super) fn share_equal_lists(&mut self, other: &View) {
        for kind in ListKind::ALL {
            if self.lists[kind] == other.lists[kind] {
                self.lists[kind] = other.lists[kind].clone();
            }
        }
        if self.legacy_tool_list == other.legacy_tool_list {
            self.legacy_tool_list = other.legacy_tool_list.clone();
        }
    }
}

impl UnavailableServer {
    pub fn is_starting(&self) -> bool {
        self.error.is_none()
    }
}

impl fmt::Display for UnavailableServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.error.as_deref().unwrap_or("it is still starting");
        write!(formatter, "Server `{}` is unavailable: {cause}", self.server)
    }
}

impl SerializedList {
    pub(super) fn new<'a>(items: impl IntoIterator<Item = &'a Json>) -> SerializedList {
        let items = Json::array(items);
        let hash = blake3::hash(items.as_bytes());
        let prefix = hash.as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes");
        SerializedList { items, digest: u64::from_le_bytes(*prefix) }
    }
}

impl PartialEq for SerializedList {
    fn eq(&self, other: &SerializedList) -> bool {
        self.digest == other.digest
    }
}

impl Default for SerializedList {
    fn default() -> SerializedList {
        SerializedList::new([])
    }
}
