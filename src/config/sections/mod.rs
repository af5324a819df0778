//! The resolved type of each table, and the function that builds it from the raw model.
//!
//! A resolver does not stop at an error. It records a diagnostic in the [`resolver::Resolver`] and
//! continues with `None` or a default, so that one load reports every error. The result is
//! discarded if there are any.

pub mod admin;
pub mod audit;
pub mod auth;
pub mod cluster;
pub mod connection;
pub mod discovery;
pub mod groups;
pub mod http;
pub mod limit;
pub mod listen;
pub mod network;
pub mod oauth;
pub mod profile;
pub mod resolver;
pub mod rule;
pub mod server;
pub mod stdio;
mod tls;
pub mod tool;
pub mod values;
