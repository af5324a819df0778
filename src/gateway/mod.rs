//! Routes, authorizes and forwards requests, independently of the transport that carried them.
//!
//! A request enters at [`handle_request`]; `call/pipeline.rs` shows its stages in order.

mod access;
mod blocks;
pub mod builtin;
mod call;
mod connect_token;
mod context;
mod entry;
mod gauges;
mod quota;
pub mod registry;
mod response;
mod route;
mod send;
mod service;
mod subscription;
mod suspended;
mod truncation;

pub use self::{
    connect_token::ConnectToken,
    context::{CallerContext, ClientOrigin, HttpOrigin},
    entry::handle_request,
    quota::{QuotaError, QuotaGuard},
    registry::{ActiveConfig, GatewayOptions, ServerEntry, Snapshot, View},
    response::{adapt_to_client, filter_session_event},
    service::Gateway,
    subscription::{ClientSubscription, SubscriptionTarget},
    suspended::REPLICA_ID_SEPARATOR,
};
