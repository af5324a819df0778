//! Serves clients of both eras, over stdio and Streamable HTTP.
//!
//! A request passes these files in order: `stdio.rs` or `http/endpoint.rs` reads it, `dispatch.rs`
//! passes it to the gateway, and `response_stream.rs` yields its notifications and its reply. Over
//! HTTP, `http/respond.rs` then writes those as JSON or as server-sent events.

mod batch;
mod dispatch;
mod handshake;
pub mod http;
mod list_changed;
mod listen;
mod local_methods;
mod response_stream;
mod session;
mod standalone_stream;
pub mod stdio;
mod subscribe;

pub use self::{
    dispatch::{IncomingRequest, dispatch_request},
    response_stream::OutgoingMessage,
};
