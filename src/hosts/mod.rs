//! Reads and writes the MCP configuration files of hosts such as Claude Code and Cursor.
//!
//! `import` reads a file's [`HostEntry`] values, converts each to an [`ImportedServer`], and adds
//! them to `gateway.toml` through a [`Merger`]. `install` uses an [`Installation`] to replace the
//! imported entries with the gateway's own entry, and `uninstall` reverses that.

mod convert;
mod document;
mod entry;
mod filters;
mod gateway_entry;
mod glob;
mod host;
mod imported_server;
mod index;
mod install_record;
mod installation;
mod json;
pub mod jsonc;
mod locations;
mod mcp_remote;
mod merge;
pub mod reference;
mod restrictions;
mod secrets;

pub use self::{
    document::HostDocument,
    entry::{HostEntry, read_entries},
    gateway_entry::{CredentialSource, InstallTarget, LocalGateway, build_gateway_entry},
    host::{GATEWAY_ENTRY_NAME, Host},
    imported_server::ImportedServer,
    index::ImportIndex,
    installation::Installation,
    locations::{HostFile, HostLocations},
    merge::{MergeOutcome, Merger},
    reference::Dialect,
};
