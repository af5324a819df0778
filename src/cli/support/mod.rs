//! Helpers that the commands share: errors, input, output, paths and the async runtime.

pub mod catalogs;
pub mod diff;
mod error;
mod gateway_builder;
pub mod input;
pub mod output;
pub mod paths;
pub mod progress;
pub mod runtime;
pub mod table;

pub use self::{
    error::{CliError, ExitStatus},
    gateway_builder::{GatewayBuilder, ProfileArgs},
    paths::{ConfigLookup, PathOptions},
    runtime::RuntimeMode,
};
