//! Adds imported servers to `gateway.toml`. A server that is already there is only ever narrowed.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Map, Value, json};
use toml_edit::{Array, DocumentMut, Item, TableLike};

use super::{
    glob::convert_pattern,
    imported_server::ImportedServer,
    index::ImportIndex,
    json::{as_list, get_field, get_path, into_object, iter_strings},
    secrets::ExtractedSecrets,
};
use crate::{
    catalog::name::default_prefix,
    config::{
        ConfigErrors, Pattern,
        edit::{self, ConfigEditor, NotATableError},
        expand::escape,
    },
    protocol::ListKind,
    storage::StateDirectory,
};

/// Pending changes to `gateway.toml`, the secret store and the import history.
pub struct Merger {
    pub editor: ConfigEditor,
    /// The parsed `gateway.toml` before any change.
    pub settings: Value,
    pub index: ImportIndex,
    pub secrets: ExtractedSecrets,
    /// The patterns that an unconditional rule already covers, and that need no new `ask` rule.
    covered_patterns: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MergeOutcome {
    Added,
    /// The server was already in the file, and its entry has been updated.
    Merged,
    Unchanged,
    /// The server cannot be imported.
    Skipped,
}

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    /// The converted table is not valid. `message` is that of its first diagnostic.
    #[error("{message}")]
    InvalidServer { message: String },
    #[error("`servers.{name}` is not a table")]
    ServerNotATable { name: String },
    #[error("`rules` is not a list")]
    RulesNotAList,
    #[error(transparent)]
    NotATable(#[from] NotATableError),
}

impl Merger {
    pub fn new(editor: ConfigEditor, state: &StateDirectory) -> Merger {
        let settings = toml::from_str(&editor.original_text).unwrap_or(Value::Null);
        let is_unconditional = |rule: &&Value| {
            ["when", "groups", "except_groups"].iter().all(|key| get_field(rule, key).is_null())
        };
        let covered_patterns = as_list(get_field(&settings, "rules"))
            .iter()
            .filter(is_unconditional)
            .flat_map(|rule| iter_strings(get_field(rule, "tools")))
            .map(String::from)
            .collect();
        Merger {
            index: ImportIndex::new(&editor.path, &settings, state),
            editor,
            settings,
            secrets: ExtractedSecrets::new(state),
            covered_patterns,
        }
    }

    /// Adds `server`, or applies its filters if the file already has it, and returns its name in
    /// the file. If another server has the same name, `name_suffix` or else a number is appended.
    pub fn merge_server(
        &mut self,
        server: &ImportedServer,
        name_suffix: &str,
    ) -> Result<(String, MergeOutcome), MergeError> {
        if let Some(name) = self.index.find_server(server) {
            let is_changed = self.apply_filters(&name, server)?;
            let outcome = if is_changed { MergeOutcome::Merged } else { MergeOutcome::Unchanged };
            return Ok((name, outcome));
        }
        let name = self.choose_name(&server.name, name_suffix);
        self.add_server(&name, server)?;
        Ok((name, MergeOutcome::Added))
    }

    /// Whether a server in the file has the same default prefix as `name`. Different names can
    /// produce the same prefix.
    pub fn is_name_taken(&self, name: &str) -> bool {
        let prefix = default_prefix(name);
        self.index.server_names().any(|other| default_prefix(other) == prefix)
    }

    /// Adds `server` as `[servers.NAME]`, with its literal secrets replaced by references.
    pub fn add_server(&mut self, name: &str, server: &ImportedServer) -> Result<(), MergeError> {
        self.validate_server(name, &server.connection)?;
        let mut table = server.connection.clone();
        self.secrets.extract_from_server(name, &mut table);
        if server.project.is_some() {
            // `apply_filters` adds the directory to this list.
            table.insert("projects".into(), json!([]));
        }
        if server.filters.is_disabled {
            table.insert("enabled".into(), false.into());
        }
        self.inherit_filters(server, &mut table);
        insert_server_table(&mut self.editor.document, name, &table)?;
        self.index.record_server(name, server);
        self.apply_filters(name, server)?;
        Ok(())
    }

    /// Writes the secrets first, so that a running gateway finds them when it reloads the file.
    pub fn save(&self) -> Result<(), ConfigErrors> {
        self.editor.validate()?;
        self.secrets.save().map_err(|error| self.editor.make_error(&error.to_string()))?;
        self.index.save_history().map_err(|error| {
            self.editor.make_error(&format!("cannot write to the state directory: {error}"))
        })?;
        self.editor.save()?;
        Ok(())
    }

    fn choose_name(&self, requested: &str, suffix: &str) -> String {
        let base = match requested.trim() {
            "" => "server".to_owned(),
            name => name.replace('/', "-"),
        };
        [base.clone(), format!("{base}-{suffix}")]
            .into_iter()
            .chain((2_u32..).map(|number| format!("{base}-{number}")))
            .find(|name| !self.is_name_taken(name))
            .unwrap_or_default()
    }

    /// Resolves a document that has only this server, so that one invalid entry is skipped instead
    /// of failing the whole import.
    fn validate_server(&self, name: &str, table: &Map<String, Value>) -> Result<(), MergeError> {
        let mut document = DocumentMut::new();
        insert_server_table(&mut document, name, table)?;
        match self.editor.resolve_text(document.to_string()) {
            Ok(_) => Ok(()),
            Err(ConfigErrors(errors)) => {
                Err(MergeError::InvalidServer { message: errors[0].message.clone() })
            }
        }
    }

    /// Copies `allow` and `deny` from project-scoped entries of the same server. Otherwise the new
    /// entry would expose the tools that they hide.
    fn inherit_filters(&self, server: &ImportedServer, table: &mut Map<String, Value>) {
        for copy_name in self.index.find_project_scoped_copies(server) {
            let settings: Value =
                toml::from_str(&self.editor.document.to_string()).unwrap_or_default();
            for key in ["allow", "deny"] {
                let patterns = get_path(&settings, &["servers", &copy_name, key]);
                if patterns.is_array() {
                    table.insert(key.into(), patterns.clone());
                }
            }
        }
    }

    /// Applies the filters and the project of `server` to the entry `name`. Returns whether the
    /// document changed.
    fn apply_filters(&mut self, name: &str, server: &ImportedServer) -> Result<bool, MergeError> {
        self.index.record_filters(name, server);
        let filters = &server.filters;
        let project = server.project.as_ref().map(|project| project.to_string_lossy().into_owned());
        let table = edit::get_or_insert_table(self.editor.document.as_table_mut(), "servers")?
            .get_mut(name)
            .and_then(Item::as_table_like_mut)
            .ok_or_else(|| MergeError::ServerNotATable { name: name.into() })?;

        let mut is_changed = false;
        let enabled_key = edit::find_key_spelling(table, "enabled");
        if filters.is_disabled && table.get(&enabled_key).and_then(Item::as_bool) != Some(false) {
            // A server that only one project disables remains enabled in the others.
            if project.is_some() {
                return Ok(append_unique(table, "except_projects", project.as_slice()));
            }
            set_value(table, &enabled_key, false.into());
            is_changed = true;
        }
        if table.contains_key(&edit::find_key_spelling(table, "projects")) {
            is_changed |= append_unique(table, "projects", project.as_slice());
        }
        is_changed |= append_unique(table, "except_projects", &filters.except_projects);
        if let Some(allowed_names) = &filters.allow {
            is_changed |= intersect_allow_list(table, allowed_names);
        }
        is_changed |= append_unique(table, "deny", &filters.deny);
        is_changed |= self.add_ask_rule(name, &filters.ask)?;
        Ok(is_changed)
    }

    /// Adds an `ask` rule for the `globs` that no rule covers yet. Returns whether it added one.
    fn add_ask_rule(&mut self, server_name: &str, globs: &[String]) -> Result<bool, MergeError> {
        let patterns: Vec<_> = globs
            .iter()
            .map(|glob| escape(&format!("{}/{glob}", globset::escape(server_name))))
            .filter(|pattern| self.covered_patterns.insert(pattern.clone()))
            .collect();
        if patterns.is_empty() {
            return Ok(false);
        }
        let rule = edit::json_to_table(&into_object(json!({ "tools": patterns, "action": "ask" })));
        let key = edit::find_key_spelling(self.editor.document.as_table(), "rules");
        match self.editor.document.entry(&key).or_insert(toml_edit::array()) {
            Item::ArrayOfTables(rules) => rules.push(rule),
            Item::Value(toml_edit::Value::Array(rules)) => rules.push(rule.into_inline_table()),
            _ => return Err(MergeError::RulesNotAList),
        }
        Ok(true)
    }
}

fn insert_server_table(
    document: &mut DocumentMut,
    name: &str,
    table: &Map<String, Value>,
) -> Result<(), NotATableError> {
    let servers = edit::get_or_insert_table(document.as_table_mut(), "servers")?;
    servers.insert(name, Item::Table(edit::json_to_table(table)));
    Ok(())
}

/// Sets `key` to `value`, and keeps any comment on the line.
fn set_value(table: &mut dyn TableLike, key: &str, mut value: toml_edit::Value) {
    if let Some(existing) = table.get_mut(key).and_then(Item::as_value_mut) {
        *value.decor_mut() = existing.decor().clone();
        *existing = value;
    } else {
        table.insert(key, Item::Value(value));
    }
}

/// Escapes `values` and appends those that the list `key` lacks. Returns whether it appended any.
fn append_unique(table: &mut dyn TableLike, key: &str, values: &[String]) -> bool {
    if values.is_empty() {
        return false;
    }
    let key = edit::find_key_spelling(table, key);
    let item = table.entry(&key).or_insert(toml_edit::value(Array::new()));
    let Some(list) = item.as_array_mut() else { return false };
    let original_len = list.len();
    for value in values.iter().map(|value| escape(value)) {
        if !contains_string(list, &value) {
            list.push(value);
        }
    }
    list.len() != original_len
}

/// Narrows `allow` to the tools that are also in `allowed_names`. Patterns for prompts and
/// resources are kept. Returns whether the list changed.
fn intersect_allow_list(table: &mut dyn TableLike, allowed_names: &[String]) -> bool {
    let key = edit::find_key_spelling(table, "allow");
    let to_pattern = |name: &String| escape(&convert_pattern(name));
    let Some(list) = table.get_mut(&key).and_then(Item::as_array_mut) else {
        let list: Array = allowed_names.iter().map(to_pattern).collect();
        table.insert(&key, toml_edit::value(list));
        return true;
    };

    let existing_patterns: Vec<_> = list
        .iter()
        .filter_map(|item| Pattern::parse_qualified(&format!("*/{}", item.as_str()?), 0).ok())
        .collect();
    let original_len = list.len();
    list.retain(|item| {
        let text = item.as_str().unwrap_or_default();
        let (kind, _) = Pattern::split_kind(text);
        kind != ListKind::Tool || allowed_names.iter().any(|name| to_pattern(name) == text)
    });
    if list.len() == original_len {
        return false;
    }

    // A wildcard that was just removed may have matched tools that the host also allows.
    let missing: Vec<_> = allowed_names
        .iter()
        .filter(|name| {
            existing_patterns.iter().any(|pattern| pattern.matches("", ListKind::Tool, name))
        })
        .map(to_pattern)
        .filter(|pattern| !contains_string(list, pattern))
        .collect();
    list.extend(missing);
    // Reformatting would delete comments.
    if !list.to_string().contains('#') {
        list.fmt();
    }
    true
}

fn contains_string(list: &Array, text: &str) -> bool {
    list.iter().any(|item| item.as_str() == Some(text))
}
