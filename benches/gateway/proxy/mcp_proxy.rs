//! Configures `mcp-proxy`, another gateway in Rust, with no policy and no log line per call.

use std::fs;

use super::{ProxySetup, format_server_address};
use crate::Result;
use crate::mock::ServerAddress;

pub const INSTALL_COMMAND: &str = "cargo install mcp-proxy@0.6.0 --features protocol-2026-07-28";

/// Writes `proxy.toml` and returns the command-line arguments.
pub fn write_config(setup: &ProxySetup<'_>) -> Result<Vec<String>> {
    let (ip_address, port) = (setup.address.ip(), setup.address.port());
    let mut config = format!(
        r#"
[proxy]
name = "bench"
separator = "__"
listen = {{ host = "{ip_address}", port = {port} }}

[observability]
log_level = "warn"
"#
    );
    for (name, server_address) in &setup.mocks.servers {
        let transport = match server_address {
            ServerAddress::Http(_) => "http",
            ServerAddress::Stdio { .. } => "stdio",
        };
        config += &format!("\n[[backends]]\nname = \"{name}\"\ntransport = \"{transport}\"\n");
        config += &format_server_address(name, server_address);
    }
    fs::write(setup.home_directory.join("proxy.toml"), config)?;
    Ok(["--config", "proxy.toml"].map(String::from).into())
}
