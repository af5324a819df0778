//! Converts a bounded amount of each server's and tool's text to fields of terms.

use super::{
    vocabulary::{Term, Vocabulary},
    words::truncate_chars,
};

/// The indexed length of a name or a title.
const MAX_NAME_CHARS: usize = 256;
/// The indexed length of a description, or of all of a tool's parameters. Descriptions state their
/// purpose first. Including its names, a tool contributes under 5,000 characters.
const MAX_PROSE_CHARS: usize = 2_000;
/// Prevents one verbose parameter from using up `MAX_PROSE_CHARS`.
const MAX_PARAMETER_CHARS: usize = 500;

/// The searchable text of a server.
pub struct ServerText {
    pub name: String,
    /// The name, title and description in `serverInfo`, followed by the instructions.
    pub description: String,
}

/// The searchable text of a tool.
pub struct ToolText {
    pub server_index: usize,
    pub exposed_name: String,
    pub name: String,
    pub title: String,
    pub description: String,
    /// Each parameter's name, and its description followed by any enum values.
    pub parameters: Vec<(String, String)>,
}

/// The terms of one field, for each tool or for each server.
type Column = Vec<Vec<Term>>;

pub struct Corpus {
    pub names: Column,
    /// For each tool, its server's name and the additional terms of its exposed name.
    pub qualifiers: Column,
    pub titles: Column,
    pub descriptions: Column,
    pub parameters: Column,
    pub server_names: Column,
    pub server_descriptions: Column,
    /// For each server, the names and descriptions of all its tools.
    pub server_tools: Column,
}

impl Corpus {
    /// Adds every term to `vocabulary`. Prose is added first, as `Vocabulary::add_name` requires.
    pub fn new(servers: &[ServerText], tools: &[ToolText], vocabulary: &mut Vocabulary) -> Corpus {
        let mut add_prose = |text: &str| vocabulary.add_prose(text, MAX_PROSE_CHARS);
        let descriptions: Column = tools.iter().map(|tool| add_prose(&tool.description)).collect();
        let parameters = tools.iter().map(|tool| add_prose(&join_parameters(tool))).collect();
        let server_descriptions =
            servers.iter().map(|server| add_prose(&server.description)).collect();
        let titles =
            tools.iter().map(|tool| vocabulary.add_prose(&tool.title, MAX_NAME_CHARS)).collect();

        let mut add_name = |text: &str| vocabulary.add_name(text, MAX_NAME_CHARS);
        let server_names: Column = servers.iter().map(|server| add_name(&server.name)).collect();
        let names: Column = tools.iter().map(|tool| add_name(&tool.name)).collect();

        let mut qualifiers = Column::new();
        let mut server_tools = vec![Vec::new(); servers.len()];
        for ((tool, name), description) in tools.iter().zip(&names).zip(&descriptions) {
            let server_name = server_names.get(tool.server_index).map_or(&[][..], Vec::as_slice);
            let mut qualifier = add_name(&tool.exposed_name);
            qualifier.retain(|term| !name.contains(term) && !server_name.contains(term));
            qualifier.extend(server_name);
            qualifiers.push(qualifier);
            if let Some(terms) = server_tools.get_mut(tool.server_index) {
                terms.extend(name.iter().chain(description));
            }
        }
        Corpus {
            names,
            qualifiers,
            titles,
            descriptions,
            parameters,
            server_names,
            server_descriptions,
            server_tools,
        }
    }
}

fn join_parameters(tool: &ToolText) -> String {
    let texts = tool.parameters.iter().flat_map(|(name, description)| [name, description]);
    texts.flat_map(|text| [truncate_chars(text, MAX_PARAMETER_CHARS), " "]).collect()
}
