//! Keeps the configured servers running, and compiles the configuration and their catalogs into
//! immutable snapshots and views.

mod active_config;
mod backend;
pub mod builtin;
mod compile;
mod registered_server;
mod resource_links;
mod server_registry;
mod snapshot;
mod view;
mod warnings;

pub use self::{
    active_config::{ActiveConfig, GatewayOptions},
    backend::{Backend, Route},
    resource_links::ResourceLinkCache,
    server_registry::ServerRegistry,
    snapshot::{ServerEntry, Snapshot},
    view::{UnavailableServer, View},
};
