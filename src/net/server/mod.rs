//! The HTTP server behind every listener: the accept loop, TLS, HTTP/1.1 and HTTP/2, connection
//! limits, timeouts and draining. A listener supplies only its axum router.
//!
//! A handler sees the same request under both protocols. It has a `Host` header, and a [`PeerInfo`]
//! in its extensions.

mod activity;
mod connection;
mod http2;
mod listener;
mod metered_body;
mod metered_stream;
mod registry;
mod service;
#[cfg(test)]
mod tests;

pub use self::{listener::Server, registry::ConnectionLimit, service::PeerInfo};
