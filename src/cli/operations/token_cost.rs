//! Counts the tokens that tool definitions and instructions add to the model's context.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    auth::Caller,
    config::{Config, DiscoveryConfig, DiscoveryMode},
    gateway::{
        View,
        registry::builtin::{BuiltinTool, build_search_instructions},
    },
    policy::ProfileSet,
    protocol::{Era, ListKind},
    search::tokens::{count_definition_tokens, count_tokens},
};

/// The JSON output of `trunkline cost`.
#[derive(Serialize)]
pub struct CostReport {
    tokenizer: &'static str,
    /// In descending order of tokens.
    pub servers: Vec<ServerCost>,
    /// In descending order of tokens.
    pub tools: Vec<ToolCost>,
    /// The first is the baseline, in which the host connects to each server directly.
    pub modes: Vec<ModeCost>,
}

#[derive(Serialize)]
pub struct ServerCost {
    pub name: String,
    #[serde(rename = "tools")]
    pub tool_count: usize,
    /// The total of the server's tools and instructions.
    pub tokens: usize,
}

#[derive(Serialize)]
pub struct ToolCost {
    pub name: String,
    server: String,
    pub tokens: usize,
    /// Whether `direct` lists the tool in search mode too.
    #[serde(skip)]
    is_direct: bool,
}

#[derive(Serialize)]
pub struct ModeCost {
    name: &'static str,
    /// The `[discovery]` settings that select the mode.
    pub setting: &'static str,
    #[serde(rename = "tools")]
    tool_tokens: usize,
    #[serde(rename = "instructions")]
    instruction_tokens: usize,
    pub tokens: usize,
    #[serde(rename = "current")]
    pub is_current: bool,
}

/// Returns the servers whose tools the caller `local` may use, as the built-in tools would name them.
pub fn list_usable_servers(config: &Config, profile_name: Option<&str>) -> Vec<String> {
    let profile_set = ProfileSet::for_caller(&Caller::local(), profile_name, &config.profiles)
        .unwrap_or(ProfileSet::Unrestricted);
    (config.servers.iter())
        .filter(|server| {
            profile_set.build_filter(server, &config.profiles).may_admit(ListKind::Tool)
        })
        .map(|server| server.name.clone())
        .collect()
}

impl CostReport {
    /// `view` must be built with `mode = "all"`. `discovery` has the settings that the user configured.
    pub fn new(view: &View, discovery: &DiscoveryConfig, server_names: &[&str]) -> CostReport {
        let tools = measure_tools(view);
        let mut modes = vec![measure_direct_connection(view)];
        let has_scripts_in_all_mode = discovery.scripts && discovery.mode == DiscoveryMode::All;
        for (name, setting, mode, scripts) in [
            ("all", r#"mode = "all""#, DiscoveryMode::All, has_scripts_in_all_mode),
            ("search", r#"mode = "search""#, DiscoveryMode::Search, false),
            ("scripts", r#"mode = "search", scripts = true"#, DiscoveryMode::Search, true),
        ] {
            let variant = DiscoveryConfig { mode, scripts, ..discovery.clone() };
            let tool_tokens = count_listed_tool_tokens(&tools, &variant, server_names);
            let instruction_tokens = count_instruction_tokens(view, mode, server_names);
            modes.push(ModeCost {
                name,
                setting,
                tool_tokens,
                instruction_tokens,
                tokens: tool_tokens + instruction_tokens,
                is_current: variant == *discovery,
            });
        }
        CostReport { tokenizer: "o200k_base", servers: measure_servers(view, &tools), tools, modes }
    }
}

fn measure_tools(view: &View) -> Vec<ToolCost> {
    let mut tools: Vec<_> = (view.tools.values())
        .map(|route| ToolCost {
            name: route.item.exposed_name.clone(),
            server: route.backend.server.name.clone(),
            tokens: count_definition_tokens(&view.build_definition(route, Era::Legacy)),
            is_direct: view.is_direct(route),
        })
        .collect();
    tools.sort_by_key(|tool| Reverse(tool.tokens));
    tools
}

fn measure_servers(view: &View, tools: &[ToolCost]) -> Vec<ServerCost> {
    let mut servers_by_name = IndexMap::new();
    for backend in &view.backends {
        let name = &backend.server.name;
        let tokens = backend.catalog.instructions.as_deref().map_or(0, count_tokens);
        servers_by_name.insert(name, ServerCost { name: name.clone(), tool_count: 0, tokens });
    }
    for tool in tools {
        let server = &mut servers_by_name[&&tool.server];
        server.tool_count += 1;
        server.tokens += tool.tokens;
    }
    let mut servers: Vec<_> = servers_by_name.into_values().collect();
    servers.sort_by_key(|server| Reverse(server.tokens));
    servers
}

/// Counts the servers' unfiltered tools and instructions.
fn measure_direct_connection(view: &View) -> ModeCost {
    let mut tool_tokens = 0;
    let mut instruction_tokens = 0;
    for backend in &view.backends {
        let listing = &backend.listing;
        tool_tokens +=
            listing.lists[ListKind::Tool].iter().map(count_definition_tokens).sum::<usize>();
        instruction_tokens += listing.instructions.as_deref().map_or(0, count_tokens);
    }
    ModeCost {
        name: "direct",
        setting: "with no gateway",
        tool_tokens,
        instruction_tokens,
        tokens: tool_tokens + instruction_tokens,
        is_current: false,
    }
}

/// Counts the built-in and upstream tools that `tools/list` returns with the settings `discovery`.
fn count_listed_tool_tokens(
    tools: &[ToolCost],
    discovery: &DiscoveryConfig,
    server_names: &[&str],
) -> usize {
    let builtin_tokens = (BuiltinTool::list_enabled(discovery).into_iter())
        .map(|tool| count_definition_tokens(&tool.definition(server_names)));
    let upstream_tokens = (tools.iter())
        .filter(|tool| discovery.mode == DiscoveryMode::All || tool.is_direct)
        .map(|tool| tool.tokens);
    builtin_tokens.chain(upstream_tokens).sum()
}

fn count_instruction_tokens(view: &View, mode: DiscoveryMode, server_names: &[&str]) -> usize {
    let instructions = match mode {
        DiscoveryMode::All => {
            view.instructions.as_ref().and_then(|json| json.value().as_lossy_str())
        }
        DiscoveryMode::Search => Some(build_search_instructions(server_names)),
    };
    count_tokens(&instructions.unwrap_or_default())
}
