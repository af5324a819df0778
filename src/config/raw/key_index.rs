//! Finds the dotted key, such as `servers.git.timeout`, that a diagnostic's span belongs to.

use std::collections::HashMap;

use toml::de::{DeTable, DeValue};

use super::spanned::Span;

/// Maps the span of each key and value in a document to its dotted key. The elements of an array
/// share the array's key; a diagnostic's line number distinguishes them.
#[derive(Default)]
pub struct KeyIndex(HashMap<Span, String>);

impl KeyIndex {
    /// Indexes `text`. The index is empty if `text` is not valid TOML.
    pub fn new(text: &str) -> KeyIndex {
        let mut index = KeyIndex::default();
        if let Ok(root) = DeTable::parse(text) {
            index.add_table("", root.get_ref());
        }
        index
    }

    /// Returns the key at `span` in backticks, for use in a message.
    pub fn describe_span(&self, span: &Span) -> String {
        match self.0.get(span) {
            Some(key) => format!("`{key}`"),
            None => "this setting".into(),
        }
    }

    fn add_table(&mut self, table_key: &str, table: &DeTable<'_>) {
        for (key, value) in table {
            let dotted_key = join_keys(table_key, key.get_ref());
            self.0.insert(key.span(), dotted_key.clone());
            self.add_value(&dotted_key, value);
        }
    }

    fn add_value(&mut self, key: &str, value: &toml::Spanned<DeValue<'_>>) {
        self.0.insert(value.span(), key.to_owned());
        match value.get_ref() {
            DeValue::Table(table) => self.add_table(key, table),
            DeValue::Array(items) => {
                for item in items.iter() {
                    self.add_value(key, item);
                }
            }
            _ => {}
        }
    }
}

fn join_keys(table_key: &str, key: &str) -> String {
    let is_bare = !key.is_empty()
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    match (table_key, is_bare) {
        ("", _) => key.to_owned(),
        (_, true) => format!("{table_key}.{key}"),
        // A malformed name such as "TOKEN=abc" or "Authorization: Bearer abc" contains a secret.
        _ if may_contain_secrets(table_key) => table_key.to_owned(),
        _ => format!("{table_key}.\"{key}\""),
    }
}

fn may_contain_secrets(table_key: &str) -> bool {
    let last_key = table_key.rsplit('.').next().unwrap_or_default();
    last_key.eq_ignore_ascii_case("env") || last_key.eq_ignore_ascii_case("headers")
}
