//! The gateway as an MCP client: connects to upstream servers and keeps them running.
//!
//! The module has four layers. Each uses only those listed before it, and the files in this
//! directory.
//!
//! 1. `transport` moves encoded messages over stdio or HTTP.
//! 2. `rpc` matches responses to requests, applies timeouts and routes server-initiated messages.
//! 3. `session` performs the handshake and handles the differences between the protocol eras.
//! 4. `instance` starts, restarts and stops servers, and decides which tenants share one.

mod backoff;
mod client_channels;
mod error;
mod instance;
mod listing;
mod rpc;
mod server_log;
mod session;
mod transport;

pub use self::{
    client_channels::ClientChannels,
    error::{ErrorCause, UpstreamError},
    instance::{
        CachedServerInfo, Health, InstancePool, InstanceStatus, Lease, Tenant, TenantId,
        UpstreamContext,
    },
    listing::Listing,
    rpc::{InputCheck, OutboundRequest, Subscription, Topic},
    session::build_client_capabilities,
};
