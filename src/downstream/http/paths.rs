//! The URL paths of the MCP listener.

use http::StatusCode;

use crate::config::Profile;

pub const MCP_PATH: &str = "/mcp";
/// A sealed `ConnectToken` follows this prefix.
pub const CONNECT_PATH: &str = "/connect/";
pub const OAUTH_CALLBACK_PATH: &str = "/oauth/callback";
/// The path of an MCP endpoint follows this prefix (RFC 9728).
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The path of an MCP endpoint: `/mcp` or `/mcp/{profile}`, with an optional trailing slash.
#[derive(Clone, Copy, Default)]
pub struct EndpointPath<'a> {
    /// As the client wrote it: neither percent-decoded nor validated.
    pub profile: Option<&'a str>,
}

impl<'a> EndpointPath<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let profile = match path.strip_suffix('/').unwrap_or(path).strip_prefix(MCP_PATH)? {
            "" => None,
            suffix => Some(suffix.strip_prefix('/')?),
        };
        Some(EndpointPath { profile })
    }

    /// Omits a profile name that is not valid, so the result is safe to put in a response header.
    pub fn to_sanitized_string(self) -> String {
        match self.profile.filter(|name| Profile::is_valid_name(name)) {
            Some(name) => format!("{MCP_PATH}/{name}"),
            None => MCP_PATH.into(),
        }
    }
}

pub const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "The MCP endpoint is /mcp\n");

pub async fn handle_unknown_path() -> (StatusCode, &'static str) {
    NOT_FOUND
}
