//! Generates the tool definitions for the list and search cases.

use serde_json::{Map, Value, json};

use super::random::Random;
use super::text;

const SERVER_NAME_PREFIXES: [&str; 10] =
    ["billing", "chat", "ci", "crm", "db", "docs", "files", "git", "mail", "tracker"];

/// Every tool name starts with one of these, so that a short allowlist matches all tools.
pub const VERBS: [&str; 5] = ["get", "list", "search", "create", "update"];

const TOOLS_PER_SERVER: usize = 100;

/// Returns the names of enough servers to provide `tool_count` tools in total.
pub fn list_server_names(tool_count: usize) -> Vec<String> {
    let format_name = |index: usize| {
        format!(
            "{}{}",
            SERVER_NAME_PREFIXES[index % SERVER_NAME_PREFIXES.len()],
            index / SERVER_NAME_PREFIXES.len()
        )
    };
    (0..tool_count / TOOLS_PER_SERVER).map(format_name).collect()
}

/// Returns a query, and the server and tool that it must find. The query's terms occur in nearly
/// every tool, which is the worst case for an inverted index.
pub fn generate_search_case(seed: u64) -> (String, String, String) {
    let server = list_server_names(TOOLS_PER_SERVER).remove(0);
    let tools = generate_tools(seed, &server);
    let get_string = |tool: &Value, key| tool[key].as_str().unwrap_or_default().to_owned();
    let tool =
        tools.iter().max_by_key(|tool| get_string(tool, "description").len()).unwrap_or(&tools[0]);
    let name = get_string(tool, "name");
    (
        format!("{server} {} {}", name.replace('_', " "), get_string(tool, "description")),
        server,
        name,
    )
}

pub fn generate_tools(seed: u64, server: &str) -> Vec<Value> {
    let random = &mut Random::new(seed, &["catalog", server]);
    (0..TOOLS_PER_SERVER).map(|index| generate_tool(random, index)).collect()
}

fn generate_tool(random: &mut Random, index: usize) -> Value {
    let properties: Map<_, _> = (0..random.next_in_range(1..5))
        .map(|_| (text::generate_identifier(random), generate_property(random)))
        .collect();
    let required: Vec<_> = properties.keys().filter(|_| random.sample_one_in(2)).collect();
    json!({
        "name": format!("{}_{}_{index}", random.choose(&VERBS), text::generate_noun(random)),
        "description": text::generate_sentence_up_to(random, 30),
        "inputSchema": {"type": "object", "properties": properties, "required": required},
    })
}

fn generate_property(random: &mut Random) -> Value {
    let mut schema = match random.next_in_range(0..8) {
        0 => json!({"type": "boolean", "default": false}),
        1 => json!({"type": "integer", "minimum": 1, "maximum": random.next_in_range(10..1000)}),
        2 => json!({"type": "array", "items": {"type": "string"}}),
        3 => json!({"type": "string", "enum": ["all", text::generate_noun(random)]}),
        _ => json!({"type": "string"}),
    };
    if !random.sample_one_in(4) {
        schema["description"] = text::generate_sentence_up_to(random, 10).into();
    }
    schema
}
