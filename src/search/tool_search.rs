//! Produces the text of `search_tools` and `describe_tools` for the tools that one client may use.

use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};

use super::{
    format_signature,
    rank::{Index, ServerText, ToolText},
    summarize_description,
};
use crate::{
    catalog::{ServerCatalog, Tool},
    protocol::Object,
};

/// Without a `limit`, a search returns `MIN_DEFAULT_HITS` tools, and continues up to
/// `MAX_DEFAULT_HITS` while the output fits in `DEFAULT_OUTPUT_BYTES`.
const MIN_DEFAULT_HITS: usize = 5;
const MAX_DEFAULT_HITS: usize = 8;
const DEFAULT_OUTPUT_BYTES: usize = 1200;
/// The largest `limit` of a search.
const MAX_HITS: usize = 200;
/// The maximum number of names in one `describe_tools` call.
const MAX_DESCRIBED: usize = 50;

/// How many similar tools are suggested for an unknown name.
const MAX_SUGGESTIONS: usize = 3;
/// How many search hits are compared with an unknown name.
const MAX_RANKED_CANDIDATES: usize = 50;
/// How many tools are compared with an unknown name that has no search hit.
const MAX_UNRANKED_CANDIDATES: usize = 1000;
/// The normalized edit similarity, from 0 to 1, that a suggestion must exceed.
const MIN_SIMILARITY: f64 = 0.3;
/// An unknown name is truncated to this length, which bounds the cost of edit distances.
const MAX_NAME_CHARS: usize = 128;

/// The messages are addressed to the model.
#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("There is no server {name:?}. Servers: {server_names}.")]
    UnknownServer { name: String, server_names: String },
    #[error("`names` must be a list of 1 to {MAX_DESCRIBED} names.")]
    InvalidNameCount,
    /// None of the requested tools exists. The text suggests similar tools for each.
    #[error("{0}")]
    UnknownTools(String),
}

#[derive(Clone)]
pub struct IndexedServer {
    pub name: String,
    pub prefix: String,
    pub catalog: Arc<ServerCatalog>,
}

#[derive(Clone)]
pub struct IndexedTool {
    pub tool: Arc<Tool>,
    /// An index into the servers that are passed to `ToolSearch::new`.
    pub server_index: usize,
    /// The tool is in `tools/list`, so it must be called by name instead of through `call_tool`.
    pub is_direct: bool,
}

pub struct ToolSearch {
    servers: Vec<IndexedServer>,
    /// By exposed name, in the order that `index` refers to.
    tools: IndexMap<String, IndexedTool>,
    /// The signature of each of `tools`, formatted on first use.
    signatures: Vec<OnceLock<String>>,
    /// The number of tools by server index. Servers without tools are absent.
    tool_counts: IndexMap<usize, usize>,
    index: Index,
}

impl ToolSearch {
    /// The exposed names of `tools` must be unique.
    pub fn new(servers: Vec<IndexedServer>, tools: Vec<IndexedTool>) -> ToolSearch {
        let server_texts: Vec<_> = servers.iter().map(IndexedServer::extract_text).collect();
        let tool_texts: Vec<_> = tools.iter().map(IndexedTool::extract_text).collect();
        let mut tool_counts = IndexMap::new();
        for tool in &tools {
            *tool_counts.entry(tool.server_index).or_default() += 1;
        }
        ToolSearch {
            servers,
            signatures: vec![OnceLock::new(); tools.len()],
            tools: tools
                .into_iter()
                .map(|entry| (entry.tool.exposed_name.clone(), entry))
                .collect(),
            tool_counts,
            index: Index::new(&server_texts, &tool_texts),
        }
    }

    /// Returns one signature per line, best match first. A blank `query` lists the tools of
    /// `server_name`, or the servers if that is `None`.
    pub fn find_tools(
        &self,
        query: &str,
        server_name: Option<&str>,
        limit: Option<usize>,
    ) -> Result<String, SearchError> {
        let server_index = server_name.map(|name| self.find_server(name)).transpose()?;
        record_limit_hit!(MAX_HITS, limit > Some(MAX_HITS));
        let limit = limit.map(|limit| limit.clamp(1, MAX_HITS));
        Ok(match (query.trim().is_empty(), server_index) {
            (true, None) => self.list_servers(),
            (true, Some(index)) => self.list_server_tools(index, limit.unwrap_or(MAX_HITS)),
            (false, _) => self.list_hits(query, server_index, limit),
        })
    }

    /// Returns one JSON definition per line, followed by the instructions of the tools' servers.
    /// An unknown name is an error only if every name is unknown.
    pub fn format_definitions(&self, names: &[String]) -> Result<String, SearchError> {
        if names.is_empty() || record_limit_hit!(MAX_DESCRIBED, names.len() > MAX_DESCRIBED) {
            return Err(SearchError::InvalidNameCount);
        }
        let mut lines = Vec::new();
        let mut server_indices = IndexSet::new();
        for name in names {
            match self.tools.get(name) {
                Some(tool) => {
                    server_indices.insert(tool.server_index);
                    lines.push(tool.format_definition());
                }
                None => lines.push(self.format_unknown_tool(name)),
            }
        }
        if server_indices.is_empty() {
            return Err(SearchError::UnknownTools(lines.join("\n")));
        }
        let servers = server_indices.into_iter().map(|index| &self.servers[index]);
        lines.extend(servers.filter_map(IndexedServer::format_instructions));
        Ok(lines.join("\n"))
    }

    /// Returns the message for an unknown tool, with the signatures of the most similar tools.
    pub fn format_unknown_tool(&self, name: &str) -> String {
        let name: String = name.chars().take(MAX_NAME_CHARS).collect();
        let mut message = format!("There is no tool {name:?}.");
        let suggestions = self.find_similar_tools(&name);
        if !suggestions.is_empty() {
            message.push_str(" The nearest are:");
        }
        for tool_index in suggestions {
            message.extend(["\n", self.get_signature(tool_index)]);
        }
        message
    }

    fn find_similar_tools(&self, name: &str) -> Vec<usize> {
        // Edit distances are expensive, so the index preselects tools that share words with `name`.
        let mut candidates = self.index.search(name, MAX_RANKED_CANDIDATES, |_| true);
        if candidates.is_empty() {
            candidates.extend(0..self.tools.len().min(MAX_UNRANKED_CANDIDATES));
        }
        let lowercase_name = name.to_lowercase();
        let compare_name = |other: &str| {
            strsim::normalized_damerau_levenshtein(&lowercase_name, &other.to_lowercase())
        };
        let mut scored: Vec<(f64, usize)> = candidates
            .into_iter()
            .map(|tool_index| {
                let tool = &self.tools[tool_index].tool;
                (compare_name(&tool.exposed_name).max(compare_name(&tool.name)), tool_index)
            })
            .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
            .collect();
        scored.sort_by(|left, right| right.0.total_cmp(&left.0));
        scored.into_iter().take(MAX_SUGGESTIONS).map(|(_, tool_index)| tool_index).collect()
    }

    fn get_signature(&self, tool_index: usize) -> &str {
        self.signatures[tool_index].get_or_init(|| self.tools[tool_index].format_signature())
    }

    /// Prefers an exact name, then a case-insensitive match of a name or a prefix.
    fn find_server(&self, name: &str) -> Result<usize, SearchError> {
        let indices = || self.tool_counts.keys().copied();
        let matches_ignoring_case = |index: &usize| {
            let server = &self.servers[*index];
            server.name.eq_ignore_ascii_case(name) || server.prefix.eq_ignore_ascii_case(name)
        };
        indices()
            .find(|index| self.servers[*index].name == name)
            .or_else(|| indices().find(matches_ignoring_case))
            .ok_or_else(|| SearchError::UnknownServer {
                name: format!("{name:.64}"),
                server_names: self.join_server_names(),
            })
    }

    fn join_server_names(&self) -> String {
        let names = self.tool_counts.keys().map(|index| self.servers[*index].name.as_str());
        names.collect::<Vec<_>>().join(", ")
    }

    fn list_hits(&self, query: &str, server_index: Option<usize>, limit: Option<usize>) -> String {
        let is_in_scope = |tool_index: usize| {
            server_index.is_none_or(|index| self.tools[tool_index].server_index == index)
        };
        let hits = self.index.search(query, limit.unwrap_or(MAX_DEFAULT_HITS), is_in_scope);
        if hits.is_empty() {
            return format!(
                "No tool matches. Try other words, or give only a `server` to list its tools. Servers: {}.",
                self.join_server_names()
            );
        }
        let mut output = String::new();
        for (rank, tool_index) in hits.into_iter().enumerate() {
            let signature = self.get_signature(tool_index);
            let is_optional = limit.is_none() && rank >= MIN_DEFAULT_HITS;
            if is_optional && output.len() + signature.len() > DEFAULT_OUTPUT_BYTES {
                break;
            }
            if rank > 0 {
                output.push('\n');
            }
            output.push_str(signature);
        }
        output
    }

    fn list_servers(&self) -> String {
        let mut output = "Give a `query`, or a `server` to list its tools. Servers:".to_owned();
        for (&server_index, tool_count) in &self.tool_counts {
            let server = &self.servers[server_index];
            let line =
                format!("\n{} ({tool_count} tools) {}", server.name, server.format_summary());
            output.push_str(line.trim_end());
        }
        output
    }

    fn list_server_tools(&self, server_index: usize, limit: usize) -> String {
        let mut lines: Vec<String> = (0..self.tools.len())
            .filter(|tool_index| self.tools[*tool_index].server_index == server_index)
            .take(limit)
            .map(|tool_index| self.get_signature(tool_index).to_owned())
            .collect();
        let omitted_count = self.tool_counts[&server_index] - lines.len();
        if omitted_count > 0 {
            lines.push(format!("… and {omitted_count} more. Add a `query`."));
        }
        lines.extend(self.servers[server_index].format_instructions());
        lines.join("\n")
    }
}

impl IndexedServer {
    fn format_instructions(&self) -> Option<String> {
        let instructions = self.catalog.instructions.as_ref()?;
        Some(format!("\nInstructions of the server {}:\n{instructions}", self.name))
    }

    fn format_summary(&self) -> String {
        let server_info = &self.catalog.server_info;
        let description = server_info
            .get_str("description")
            .or(self.catalog.instructions.as_deref().map(Into::into))
            .or_else(|| server_info.get_str("title"));
        summarize_description(&description.unwrap_or_default())
    }

    fn extract_text(&self) -> ServerText {
        let paragraphs: Vec<_> = ["name", "title", "description"]
            .into_iter()
            .filter_map(|key| self.catalog.server_info.get_str(key))
            .chain(self.catalog.instructions.as_deref().map(Into::into))
            .collect();
        ServerText { name: self.name.clone(), description: paragraphs.join("\n") }
    }
}

impl IndexedTool {
    fn format_signature(&self) -> String {
        let tag = match (self.is_direct, self.tool.is_read_only) {
            (true, _) => "[listed: call it directly]",
            (false, true) => "[read-only]",
            (false, false) => "-",
        };
        format_signature(&self.tool, tag)
    }

    /// Omits the fields that only a host's user interface uses.
    fn format_definition(&self) -> String {
        let mut definition = self.tool.definition_fields();
        definition.retain(|key| !matches!(key, "icons" | "_meta"));
        definition.to_json().to_string()
    }

    fn extract_text(&self) -> ToolText {
        let definition = self.tool.definition_fields();
        let get_text = |object: &Object, key| object.get_str(key).unwrap_or_default().into_owned();
        let title = match definition.get_str("title") {
            Some(title) => title.into_owned(),
            None => get_text(&definition.get_object("annotations").unwrap_or_default(), "title"),
        };
        let properties = definition
            .get_object("inputSchema")
            .and_then(|schema| schema.get_object("properties"))
            .unwrap_or_default();
        let parameters = properties.iter().map(|(name, property)| {
            let property = property.as_object().unwrap_or_default();
            let mut text = get_text(&property, "description");
            for value in property.get_items("enum").into_iter().filter_map(|value| value.as_str()) {
                text.extend([" ", &value]);
            }
            (name.into_owned(), text)
        });
        ToolText {
            server_index: self.server_index,
            exposed_name: self.tool.exposed_name.clone(),
            name: self.tool.name.clone(),
            title,
            description: get_text(&definition, "description"),
            parameters: parameters.collect(),
        }
    }
}
