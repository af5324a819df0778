//! The four lists that a server can have, and the protocol's names for each.

use std::ops::{Index, IndexMut};

use super::names::method;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    Tool,
    Prompt,
    Resource,
    Template,
}

impl ListKind {
    pub const ALL: [ListKind; 4] = [Self::Tool, Self::Prompt, Self::Resource, Self::Template];
    /// The kinds with their own `list_changed` notification. Templates use that of resources.
    pub const WITH_LIST_CHANGED: [ListKind; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub fn from_list_method(method: &str) -> Option<ListKind> {
        Self::ALL.into_iter().find(|kind| kind.list_method() == method)
    }

    pub fn list_method(self) -> &'static str {
        match self {
            Self::Tool => method::LIST_TOOLS,
            Self::Prompt => method::LIST_PROMPTS,
            Self::Resource => method::LIST_RESOURCES,
            Self::Template => method::LIST_TEMPLATES,
        }
    }

    /// The field of a list result that contains the items.
    pub fn result_key(self) -> &'static str {
        match self {
            Self::Template => "resourceTemplates",
            _ => self.capability(),
        }
    }

    /// The server capability that declares the list.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tool => "tools",
            Self::Prompt => "prompts",
            Self::Resource | Self::Template => "resources",
        }
    }

    pub fn list_changed_method(self) -> &'static str {
        match self {
            Self::Tool => "notifications/tools/list_changed",
            Self::Prompt => "notifications/prompts/list_changed",
            Self::Resource | Self::Template => "notifications/resources/list_changed",
        }
    }

    /// The field of a `subscriptions/listen` filter that requests `list_changed` notifications.
    pub fn subscription_filter_key(self) -> &'static str {
        match self {
            Self::Tool => "toolsListChanged",
            Self::Prompt => "promptsListChanged",
            Self::Resource | Self::Template => "resourcesListChanged",
        }
    }

    /// The singular noun for an item, for use in messages.
    pub fn display_name(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
            Self::Template => "resource template",
        }
    }
}

/// One value for each [`ListKind`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ByKind<T>([T; 4]);

impl<T> ByKind<T> {
    pub fn new(build_value: impl FnMut(ListKind) -> T) -> ByKind<T> {
        ByKind(ListKind::ALL.map(build_value))
    }
}

impl<T> Index<ListKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: ListKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<ListKind> for ByKind<T> {
    fn index_mut(&mut self, kind: ListKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}
