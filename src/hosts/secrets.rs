//! Moves the literal secrets in an imported server's table to the secret store.

use std::{error::Error, sync::LazyLock};

use indexmap::IndexMap;
use regex::Regex;
use serde_json::{Map, Value};

use crate::{
    catalog::name::default_prefix,
    config::expand::{Segment, escape, parse_segments},
    secret::{self, REFERENCE_PLACEHOLDER},
    storage::{SecretStore, StateDirectory},
};

/// The highest number that is appended to a secret's name to make it unique.
const MAX_NAME_SUFFIX: u32 = 999;

/// Matches an example value in a README, such as `<token>` or `YOUR_API_KEY`.
static PLACEHOLDER_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^<[^<>]*>$|^(?i-u:your)[-_ ]").expect("the regular expression is valid")
});

/// The secrets that have been replaced by references and are not stored yet.
pub struct ExtractedSecrets {
    store: SecretStore,
    /// Each secret's value by its name. `None` marks a placeholder.
    values: IndexMap<String, Option<String>>,
    /// Whether values that look like placeholders are left for the user to set, and not stored.
    pub detect_placeholders: bool,
}

impl ExtractedSecrets {
    pub(super) fn new(state: &StateDirectory) -> ExtractedSecrets {
        ExtractedSecrets {
            store: SecretStore::new(state),
            values: IndexMap::new(),
            detect_placeholders: false,
        }
    }

    /// The names of the secrets that have a value.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.values.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name)
    }

    /// The names of the secrets that the user still has to set.
    pub fn placeholders(&self) -> impl Iterator<Item = &String> {
        self.values.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name)
    }

    pub(super) fn save(&self) -> Result<(), Box<dyn Error>> {
        for (name, value) in &self.values {
            if let Some(value) = value {
                self.store.set(name, value)?;
            }
        }
        Ok(())
    }

    /// Replaces each secret in the `table` of `server` with a `${secret:NAME}` reference.
    pub(super) fn extract_from_server(&mut self, server: &str, table: &mut Map<String, Value>) {
        for (key, value) in table {
            match (key.as_str(), value) {
                ("url", Value::String(url)) => *url = self.extract_from_value(server, "url", url),
                ("args", Value::Array(args)) => {
                    let strings: Vec<_> = args.iter().filter_map(Value::as_str).collect();
                    *args = secret::pair_flags_with_values(&strings)
                        .into_iter()
                        .map(|(flag, arg)| self.extract_from_value(server, flag, arg).into())
                        .collect();
                }
                ("env" | "headers" | "oauth", Value::Object(fields)) => {
                    for (name, value) in fields {
                        if let Value::String(text) = value
                            && name != "client_id"
                        {
                            *text = self.extract_from_value(server, name, text);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Returns `value` with its secrets replaced. `setting` is the name of the variable, header or
    /// flag that has this value. Both strings are in the syntax of `gateway.toml`.
    fn extract_from_value(&mut self, server: &str, setting: &str, value: &str) -> String {
        let has_escaped_tilde = value.starts_with("$~");
        let value = if has_escaped_tilde { &value[1..] } else { value };

        // Detection runs on the literal text, with one placeholder character for each reference.
        let mut literal = String::new();
        let mut references = Vec::new();
        for segment in parse_segments(value).unwrap_or_default() {
            let reference = match segment {
                Segment::Literal(text) => {
                    literal.push_str(text);
                    continue;
                }
                Segment::Variable { name, default: Some(default) } => {
                    let default = self.extract_from_value(server, setting, default);
                    Segment::Variable { name, default: Some(&default) }.to_string()
                }
                other => other.to_string(),
            };
            literal.push(REFERENCE_PLACEHOLDER);
            references.push(reference);
        }
        let redacted = self.replace_secret_spans(server, setting, &literal);

        let mut result = String::new();
        if has_escaped_tilde && redacted.starts_with('~') {
            result.push('$');
        }
        let mut references = references.into_iter();
        for text in redacted.split(REFERENCE_PLACEHOLDER) {
            result.push_str(text);
            result.extend(references.next());
        }
        result
    }

    /// Escapes `literal`, and replaces each secret in it with a reference.
    fn replace_secret_spans(&mut self, server: &str, setting: &str, literal: &str) -> String {
        let mut redacted = String::new();
        let mut copied_until = 0;
        for (label, span) in secret::find_secret_spans(setting, literal) {
            let name = self.add_secret(server, label, &literal[span.clone()]);
            redacted.push_str(&escape(&literal[copied_until..span.start]));
            redacted.push_str(&Segment::Secret(&name).to_string());
            copied_until = span.end;
        }
        redacted + &escape(&literal[copied_until..])
    }

    /// Records `value` under the name `SERVER.LABEL`, with a number appended if that name has a
    /// different value. Returns the name.
    fn add_secret(&mut self, server: &str, label: &str, value: &str) -> String {
        let is_invalid = |character: char| !character.is_ascii_alphanumeric() && character != '-';
        let label = label.trim_matches('-').replace(is_invalid, "_");
        let label = if label.is_empty() { "secret" } else { &label };
        let base = format!("{:.60}.{label:.60}", default_prefix(server));
        let is_placeholder = self.detect_placeholders && PLACEHOLDER_REGEX.is_match(value);
        let value = (!is_placeholder).then(|| value.to_owned());
        let name = std::iter::once(base.clone())
            .chain((2..=MAX_NAME_SUFFIX).map(|number| format!("{base}-{number}")))
            .find(|name| self.is_name_available(name, value.as_deref()))
            .unwrap_or(base);
        self.values.insert(name.clone(), value);
        name
    }

    /// Whether using `name` for `value` overwrites nothing. A placeholder reuses a stored secret.
    fn is_name_available(&self, name: &str, value: Option<&str>) -> bool {
        if let Some(pending) = self.values.get(name) {
            return pending.as_deref() == value;
        }
        self.store
            .get(name)
            .is_ok_and(|stored| stored.is_none() || value.is_none() || stored.as_deref() == value)
    }
}
