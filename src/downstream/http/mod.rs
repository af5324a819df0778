//! The MCP listener: Streamable HTTP for both eras, at `/mcp` and at each profile's URL.
//!
//! `router.rs` lists the paths, and `endpoint.rs` handles an MCP request. Connections, TLS and the
//! HTTP versions belong to `net::server`.

mod accept;
mod auth;
mod body;
mod connect;
mod cookies;
mod cors;
mod endpoint;
mod error;
mod forward;
mod header_validation;
mod health;
mod listener;
mod origin;
mod paths;
mod resource_metadata;
mod respond;
mod router;
mod session_cache;
mod session_requests;

pub use self::{cookies::parse_cookies, listener::serve, origin::has_loopback_host};
