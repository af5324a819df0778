//! JSON-RPC over one transport: request ids, timeouts, cancellation and the routing of every
//! message that the server sends.
//!
//! This layer does not perform the handshake. Its callers supply the protocol version.

mod connection;
mod freshness;
mod input_requests;
mod pending;
mod request;
mod router;
mod streams;
mod subscriptions;
#[cfg(test)]
mod tests;

pub use self::{
    connection::{ConnectionOptions, RpcConnection},
    request::{InputCheck, OutboundRequest},
    router::RouterOptions,
    subscriptions::{Subscription, SubscriptionRegistry, Topic, TopicChannel},
};
