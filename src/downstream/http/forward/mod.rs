//! Forwards a request to the replica that holds its caller's state, and accepts such requests from
//! other replicas.
//!
//! The client's credential travels inside a sealed token that names the target replica, which
//! authenticates the credential again. The response carries a sealed receipt for that token, so
//! each side knows that the other has the cluster's secret.

mod error;
mod forwarder;
mod pending_requests;
mod receive;
mod relay;
mod target;
mod token;

pub use self::{
    forwarder::Forwarder, receive::verify_forwarded_request, relay::buffer_response,
    target::ForwardTarget,
};
