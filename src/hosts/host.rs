//! The hosts whose configuration files are supported.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

/// The name of the gateway's entry in a host's file, which is also the name of the binary.
pub const GATEWAY_ENTRY_NAME: &str = "trunkline";

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
    Windsurf,
    Codex,
    Gemini,
    Zed,
}

impl Host {
    pub fn all() -> impl Iterator<Item = Host> {
        Host::value_variants().iter().copied()
    }

    /// The top-level key under which the host's file lists its servers.
    pub(super) fn servers_key(self) -> &'static str {
        match self {
            Host::Vscode => "servers",
            Host::Codex => "mcp_servers",
            Host::Zed => "context_servers",
            _ => "mcpServers",
        }
    }

    /// Whether the host's user interface can disable servers and tools, and stores that choice
    /// where `import` cannot read it.
    pub fn has_unreadable_toggles(self) -> bool {
        matches!(self, Host::ClaudeDesktop | Host::Cursor | Host::Vscode)
    }
}

/// Formats the host's name on the command line, which is also part of its install record's name.
impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().unwrap_or_default().get_name())
    }
}
