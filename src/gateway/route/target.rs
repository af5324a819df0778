//! The result of routing: a backend, an item, and the policy that matches them.

use std::sync::Arc;

use crate::{
    catalog::{Prompt, Tool},
    gateway::registry::{Backend, Route, View, builtin::BuiltinTool},
    policy::{Item, RoutePolicy},
    protocol::{Json, ListKind},
};

#[derive(Clone)]
pub struct Target {
    pub backend: Arc<Backend>,
    /// The limits and rules that match `item`.
    pub policy: RoutePolicy,
    pub item: TargetItem,
    /// Whether the caller's view has the tool. It can become false while a call is in progress.
    pub is_listed: bool,
    /// The result is for a script or an MCP App, and not for the model.
    pub skip_truncation: bool,
}

#[derive(Clone)]
pub enum TargetItem {
    Tool(Arc<Tool>),
    Prompt(Arc<Prompt>),
    /// `uri` is the server's URI. `client_uri` is the requested one, which may be namespaced.
    Resource {
        uri: String,
        client_uri: String,
    },
    /// A completion for an argument of the prompt or URI template `name`.
    Completion {
        kind: ListKind,
        name: String,
    },
    /// `client_id` is the sealed id, and `tool_name` is the tool that created the task.
    Task {
        client_id: Json,
        tool_name: String,
    },
}

/// What issued a request: the client itself, or a built-in tool on its behalf.
#[derive(Clone, Copy, PartialEq)]
pub enum Invoker {
    Client,
    CallTool,
    CallReadTool,
    Script,
}

impl Target {
    pub fn new(backend: Arc<Backend>, item: TargetItem) -> Target {
        let mut target = Target::with_policy(backend, item, RoutePolicy::default());
        target.policy = target.backend.policy.select_for_item(&target.policy_item());
        target
    }

    pub fn for_tool(route: Route<Tool>) -> Target {
        Target {
            skip_truncation: route.item.app.is_declared,
            ..Target::with_policy(route.backend, TargetItem::Tool(route.item), route.policy)
        }
    }

    pub fn for_prompt(route: Route<Prompt>) -> Target {
        Target::with_policy(route.backend, TargetItem::Prompt(route.item), route.policy)
    }

    fn with_policy(backend: Arc<Backend>, item: TargetItem, policy: RoutePolicy) -> Target {
        Target { backend, policy, item, is_listed: true, skip_truncation: false }
    }

    /// Returns the same item under the configuration of `view`, or `None` if its server is gone.
    /// Whether the item is still allowed is for `authorize` to decide.
    pub fn resolve_again(&self, view: &View) -> Option<Target> {
        let backend = view.find_backend(&self.backend.server.name)?;
        let mut item = self.item.clone();
        let mut is_listed = true;
        if let TargetItem::Tool(tool) = &mut item {
            match backend.find_tool(&tool.name) {
                Some(current) => *tool = current.clone(),
                None => is_listed = false,
            }
        }
        let target = Target::new(backend.clone(), item);
        Some(Target { is_listed, skip_truncation: self.skip_truncation, ..target })
    }

    /// The item as policy identifies it. A tool whose current definition is unknown counts as writing.
    pub fn policy_item(&self) -> Item<'_> {
        let backend = &self.backend;
        match &self.item {
            TargetItem::Tool(tool) => Item {
                is_read_only: self.is_listed && tool.is_read_only,
                ..backend.describe_tool(tool)
            },
            TargetItem::Prompt(prompt) => backend.describe_item(ListKind::Prompt, &prompt.name),
            TargetItem::Resource { uri, .. } => backend.describe_item(ListKind::Resource, uri),
            TargetItem::Completion { kind, name } => backend.describe_item(*kind, name),
            TargetItem::Task { tool_name, .. } => backend.describe_tool_by_name(tool_name),
        }
    }

    pub fn tool(&self) -> Option<&Arc<Tool>> {
        match &self.item {
            TargetItem::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    /// Completions and task requests are frequent and do no work of their own, so they are neither
    /// limited nor recorded.
    pub fn is_auxiliary(&self) -> bool {
        matches!(self.item, TargetItem::Completion { .. } | TargetItem::Task { .. })
    }

    pub fn server_name(&self) -> &str {
        &self.backend.server.name
    }
}

impl Invoker {
    /// The name of the built-in tool, for the audit record's `via`.
    pub fn builtin_name(self) -> Option<&'static str> {
        let builtin = match self {
            Invoker::Client => return None,
            Invoker::CallTool => BuiltinTool::Call,
            Invoker::CallReadTool => BuiltinTool::CallRead,
            Invoker::Script => BuiltinTool::Script,
        };
        Some(builtin.name())
    }
}
