//! Defines the tools that the gateway itself provides.
//!
//! The definitions depend only on the configuration, never on a catalog, so a change in an upstream's
//! tools does not invalidate the model's prompt cache.

use serde_json::{Value, json};

use crate::{
    config::{DiscoveryConfig, DiscoveryMode},
    protocol::Json,
};

/// Maximum number of servers named in a description. The model finds the others by searching.
const MAX_NAMED_SERVERS: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BuiltinTool {
    Search,
    Describe,
    CallRead,
    Call,
    ReadResult,
    Script,
}

impl BuiltinTool {
    pub const ALL: [BuiltinTool; 6] =
        [Self::Search, Self::Describe, Self::CallRead, Self::Call, Self::ReadResult, Self::Script];

    /// Returns the tools that `config` enables, in the order of `tools/list`.
    pub fn list_enabled(config: &DiscoveryConfig) -> Vec<BuiltinTool> {
        let mut tools = match config.mode {
            DiscoveryMode::Search => vec![Self::Search, Self::Describe, Self::CallRead, Self::Call],
            DiscoveryMode::All => Vec::new(),
        };
        if config.max_result_tokens.is_some() {
            tools.push(Self::ReadResult);
        }
        if config.scripts {
            tools.push(Self::Script);
        }
        tools
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search_tools",
            Self::Describe => "describe_tools",
            Self::CallRead => "call_read_tool",
            Self::Call => "call_tool",
            Self::ReadResult => "read_result",
            Self::Script => "run_script",
        }
    }

    /// The tool's entry in `tools/list`. `server_names` are the servers that the caller may use.
    pub fn definition(self, server_names: &[&str]) -> Json {
        Json::from(&json!({
            "name": self.name(),
            "description": self.description(server_names),
            "inputSchema": self.input_schema(),
            "annotations": self.annotations(),
        }))
    }

    fn description(self, server_names: &[&str]) -> String {
        match self {
            Self::Search => format!(
                "Find tools by what they do. Each line is a signature, ready to call. `server` alone lists that server's tools. Servers: {}.",
                format_server_list(server_names)
            ),
            Self::Describe => "Get the full definitions of tools, when a signature is not enough.".into(),
            Self::CallRead => "Call a tool that search_tools marks [read-only].".into(),
            Self::Call => "Call any other tool that search_tools found.".into(),
            Self::ReadResult => "Read more of a result that was cut: from `offset` (in bytes), or only the lines that match the regular expression `filter`.".into(),
            Self::Script => "Run JavaScript that calls tools and returns only what you need. `code` is the body of an async function: `const r = await tools[\"NAME\"]({…}); return r`. A call gives the tool's structured result, else its text (parsed if JSON), and throws on error. Integers past 2^53 are BigInt. No files or network.".into(),
        }
    }

    fn input_schema(self) -> Value {
        let string = json!({ "type": "string" });
        let integer = json!({ "type": "integer" });
        let (properties, required_name) = match self {
            Self::Search => (json!({ "query": string, "server": string, "limit": integer }), None),
            Self::Describe => {
                (json!({ "names": { "type": "array", "items": string } }), Some("names"))
            }
            Self::CallRead | Self::Call => {
                // Some model APIs treat an object schema with no properties as "must be empty".
                let arguments = json!({ "type": "object", "additionalProperties": true });
                (json!({ "name": string, "arguments": arguments }), Some("name"))
            }
            Self::ReadResult => (
                json!({ "handle": string, "offset": integer, "length": integer, "filter": string }),
                Some("handle"),
            ),
            Self::Script => (json!({ "code": string }), Some("code")),
        };
        let mut schema = json!({ "type": "object", "properties": properties });
        if let Some(name) = required_name {
            schema["required"] = json!([name]);
        }
        schema
    }

    fn annotations(self) -> Value {
        match self {
            Self::Call | Self::Script => json!({ "readOnlyHint": false, "destructiveHint": true }),
            _ => json!({ "readOnlyHint": true }),
        }
    }
}

/// Builds the gateway's `instructions` for search mode. They name the servers because some hosts show
/// the model nothing else until it requests the tool list.
pub fn build_search_instructions(server_names: &[&str]) -> String {
    format!("Use search_tools to find the tools of: {}.", format_server_list(server_names))
}

fn format_server_list(server_names: &[&str]) -> String {
    match server_names.len() {
        0 => "none".into(),
        1..=MAX_NAMED_SERVERS => server_names.join(", "),
        count => format!(
            "{} and {} more",
            server_names[..MAX_NAMED_SERVERS].join(", "),
            count - MAX_NAMED_SERVERS
        ),
    }
}
