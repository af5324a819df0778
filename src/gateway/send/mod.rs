//! The send stage: the only code that sends a client's message to a server. Sending a request, a
//! subscription or an input response to a running call consumes an
//! [`Authorization`](crate::policy::Authorization). `clippy.toml` forbids the underlying methods elsewhere.

mod policy_version;
mod subscribe;
mod upstream_request;

pub use self::{
    policy_version::PolicyVersion,
    subscribe::subscribe_upstream,
    upstream_request::{SendPermission, UpstreamEvent, UpstreamRequest, UpstreamResult},
};
