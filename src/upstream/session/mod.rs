//! An MCP session with one server: the handshake, and the differences between the protocol eras.
//!
//! This layer does not restart a server, and does not know whose instance it serves.

mod capabilities;
mod handshake;
mod listen;
mod lists;
mod upstream_session;

pub use self::{
    capabilities::build_client_capabilities,
    handshake::Connector,
    listen::{listen_for_list_changes, send_listen_request},
    lists::{FetchedList, fetch_list},
    upstream_session::{ToolListStatus, UpstreamSession},
};
