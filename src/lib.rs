//! Trunkline, an MCP gateway: one server to its clients, and a client to many servers.
//!
//! The library exists for the binary and its tests. `docs/architecture.md` describes its modules.

#[macro_use]
mod hard_limit;

mod admin;
mod audit;
mod auth;
mod blocking;
mod catalog;
pub mod cli;
mod cluster;
mod config;
mod control;
mod downstream;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod hosts;
mod net;
mod oauth;
mod policy;
mod process;
mod protocol;
mod sample_server;
mod search;
mod secret;
mod storage;
mod telemetry;
mod upstream;
