//! The browser flow in which a caller connects their own account at an upstream server.
//!
//! The caller first proves their identity to the gateway, with a key or an OIDC login, and then
//! authorizes the gateway at the server. A cookie binds each step to one browser. Without it, a
//! caller could pass the first step, send the second to a victim, and obtain the victim's account.

mod error;
mod flow;
mod handler;
mod pages;
mod pending;

pub use self::handler::build_route;
