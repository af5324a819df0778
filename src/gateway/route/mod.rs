//! The route stage: finds the server and item that a request names in the caller's view, and rewrites
//! the request to use that server's own names.
//!
//! A view contains nothing that is hidden from the caller, so a hidden item produces the same error
//! as one that does not exist.

mod arguments;
mod lookup;
mod resolve;
pub mod resources;
mod target;
pub mod tasks;
mod wrapped;

pub use self::{
    lookup::{find_when_started, get_tool_search},
    resolve::{RouteError, resolve_target},
    target::{Invoker, Target, TargetItem},
};
