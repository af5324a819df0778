//! A host's server entry, converted to the table that it becomes in `gateway.toml`.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::{
    convert::{EntryConverter, ImportError},
    filters::ToolFilters,
    locations::HostFile,
    mcp_remote::{McpRemote, detect_mcp_remote},
    reference::{Dialect, INPUT_VARIABLE_PREFIX},
};

pub struct ImportedServer {
    pub name: String,
    /// The keys that start or reach the server, in the syntax of `gateway.toml`. Literal secrets
    /// have not yet been moved to the secret store.
    pub connection: Map<String, Value>,
    pub filters: ToolFilters,
    /// The only project directory in which the host offers the server.
    pub project: Option<PathBuf>,
    /// Differences from the host's entry that the user should be told about.
    notes: Vec<String>,
}

impl ImportedServer {
    /// Converts `entry`, which is in `file` and has references in the syntax of `dialect`. The
    /// caller applies the entry's tool filters and the host's restrictions to `filters`.
    pub fn from_entry(
        name: &str,
        entry: &Value,
        file: &HostFile,
        dialect: Dialect,
    ) -> Result<ImportedServer, ImportError> {
        let converter = EntryConverter { entry, file, dialect };
        converter.check_importable(name)?;
        let mut server = ImportedServer {
            name: name.into(),
            connection: Map::new(),
            filters: ToolFilters::default(),
            project: file.project.clone(),
            notes: converter
                .find_unknown_keys()
                .map(|key| format!("`{key}` has no equivalent in gateway.toml and is omitted"))
                .collect(),
        };
        match converter.find_url_key() {
            Some(url_key) => server.connection = converter.convert_http(url_key)?,
            None => {
                server.connection = converter.convert_stdio()?;
                server.unwrap_mcp_remote();
            }
        }
        server.connection.extend(converter.convert_timeouts());
        server.connection.retain(|_, value| !is_empty_value(value));
        Ok(server)
    }

    fn unwrap_mcp_remote(&mut self) {
        match detect_mcp_remote(&self.connection) {
            None => {}
            Some(McpRemote::Replaceable { connection, ignored_tools }) => {
                self.notes.push("connects directly instead of through mcp-remote".into());
                self.filters.deny.extend(ignored_tools);
                self.connection = connection;
            }
            Some(McpRemote::Required) => self.notes.push(
                "still uses mcp-remote, because one of its options or variables has no equivalent"
                    .into(),
            ),
        }
    }

    /// Returns short phrases that tell the user how the server was imported.
    pub fn describe_import(&self) -> Vec<String> {
        let ToolFilters { is_disabled, allow, deny, ask, except_projects } = &self.filters;
        let describe_list = |label: &str, items: &[String]| {
            (!items.is_empty()).then(|| format!("{label} {}", items.join(", ")))
        };
        let phrases = [
            is_disabled.then(|| "disabled, as in the host".into()),
            self.project.as_ref().map(|project| format!("only in {}", project.display())),
            describe_list("not in", except_projects),
            allow.as_ref().map(|names| {
                describe_list("allows only", names).unwrap_or_else(|| "allows no tool".into())
            }),
            describe_list("denies", deny),
            describe_list("asks before", ask),
            self.uses_input_variable().then(|| {
                "its host prompts for a value that other hosts need as a secret; \
                 `trunkline doctor` names the secret"
                    .into()
            }),
        ];
        phrases.into_iter().flatten().chain(self.notes.iter().cloned()).collect()
    }

    fn uses_input_variable(&self) -> bool {
        let reference_prefix = format!("${{{INPUT_VARIABLE_PREFIX}");
        self.connection.values().any(|value| value.to_string().contains(&reference_prefix))
    }
}

fn is_empty_value(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
