//! The input of an authorization decision: who does what to which item.

use crate::{
    auth::Caller,
    protocol::{ListKind, Value},
};

#[derive(Clone, Copy)]
pub struct AccessRequest<'a> {
    pub caller: &'a Caller,
    pub operation: Operation,
    pub item: Item<'a>,
    /// The arguments as the server will receive them, fixed arguments included.
    pub arguments: Option<Value<'a>>,
    /// The user has approved this call, which satisfies `ask` rules.
    pub is_approved: bool,
}

/// A tool, prompt or resource of one server.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub server: &'a str,
    pub kind: ListKind,
    /// The server's own name for the item, or its URI. Never the exposed name.
    pub name: &'a str,
    /// Prompts and resources are always read-only.
    pub is_read_only: bool,
}

/// What the caller does with the item, which determines the checks that apply.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    /// Calls, reads, completes or subscribes to the item. Every check applies.
    Use,
    /// Polls, updates or cancels a task that the tool created. The rules were applied to the call
    /// that created the task, and a block on the tool lets running work finish.
    AccessTask,
    /// Reads more of a truncated result. The rules were applied to the call that produced it.
    ReadCachedResult,
    /// Receives a resource that a server returned beside the requested one. Blocks let the running
    /// request finish.
    ReceiveResource,
    /// Receives a completion value, which yields only part of a URI. An `allow` pattern cannot match
    /// a partial URI, so only `deny` patterns and rules apply.
    ReceivePartialUri,
    /// Connects the caller's own account at the server. Only a block on the caller applies.
    ConnectAccount,
}

impl Item<'_> {
    /// Returns `server/tool`, `server/prompt:NAME` or `server/resource:URI`.
    pub fn identity(&self) -> String {
        match self.kind {
            ListKind::Tool => [self.server, "/", self.name].concat(),
            kind => format!("{}/{}:{}", self.server, kind.display_name(), self.name),
        }
    }
}
