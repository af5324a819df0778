//! Builds client messages for either MCP era.

use clap::ValueEnum;
use serde_json::{Value, json};

/// Placeholder for a call id. Every call id has the same length as this string.
///
/// The call id is both the JSON-RPC id and an argument that the mock echoes in its result, so the
/// driver detects a result that is delivered to the wrong call.
pub const CALL_ID_PLACEHOLDER: &str = "@CALL_ID@";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Era {
    /// Stateless: each request carries its version and capabilities.
    Modern,
    /// A session that opens with `initialize`.
    Legacy,
}

/// A client request or notification.
pub struct Message {
    era: Era,
    pub method: &'static str,
    name: Option<String>,
    pub body: String,
    pub expects_reply: bool,
}

impl Era {
    pub fn version(self) -> &'static str {
        match self {
            Era::Modern => "2026-07-28",
            Era::Legacy => "2025-11-25",
        }
    }

    /// Builds the messages that a client sends before its first call.
    pub fn build_startup_messages(self) -> Vec<Message> {
        let list_request = self.build_request("2", "tools/list", json!({}));
        if self == Era::Modern {
            // `server/discover` is optional for a client, and `mcp-proxy` does not support it.
            return vec![list_request];
        }
        let initialize_params = json!({
            "protocolVersion": self.version(),
            "capabilities": {},
            "clientInfo": build_implementation_info(),
        });
        let initialized = self.build_notification("notifications/initialized");
        vec![self.build_request("1", "initialize", initialize_params), initialized, list_request]
    }

    /// `id` is inserted verbatim, so it may be [`CALL_ID_PLACEHOLDER`].
    pub fn build_request(self, id: &str, method: &'static str, mut params: Value) -> Message {
        if self == Era::Modern {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = self.version().into();
            meta["io.modelcontextprotocol/clientInfo"] = build_implementation_info();
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        let name = params["name"].as_str().or(params["uri"].as_str()).map(str::to_owned);
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        Message { era: self, method, name, body, expects_reply: true }
    }

    fn build_notification(self, method: &'static str) -> Message {
        let body = json!({"jsonrpc": "2.0", "method": method}).to_string();
        Message { era: self, method, name: None, body, expects_reply: false }
    }
}

impl Message {
    /// Formats the headers that Streamable HTTP requires for this message.
    pub fn format_headers(&self) -> String {
        let mut lines = format!("MCP-Protocol-Version: {}\r\n", self.era.version());
        if self.era == Era::Modern {
            lines += &format!("Mcp-Method: {}\r\n", self.method);
            lines.extend(self.name.iter().map(|name| format!("Mcp-Name: {name}\r\n")));
        }
        lines
    }
}

/// Builds the `clientInfo` of the driver and the `serverInfo` of the mocks.
pub fn build_implementation_info() -> Value {
    json!({"name": "bench", "version": "1.0.0"})
}
