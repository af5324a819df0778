//! The logic of the commands that only the command line offers. Operations that do not depend on the
//! command line are in `crate::control`.

pub mod bridge;
pub mod host_import;
pub mod host_install;
pub mod http_server;
pub mod lock_update;
pub mod oauth_session;
pub mod server_spec;
pub mod token_cost;
pub mod tool_call;
