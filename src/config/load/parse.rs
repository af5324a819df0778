//! Parses `gateway.toml` into the raw model, and turns TOML and serde errors into diagnostics.

use std::path::Path;

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::fingerprint::Fingerprint;
use crate::config::{
    diagnostic::{Diagnostic, find_line_number, suggest_nearest},
    raw::{KeyIndex, RawConfig, Span},
};

/// The reason that a text does not deserialize to [`RawConfig`].
pub struct ConfigParseError {
    span: Option<Span>,
    message: String,
    help: Option<String>,
}

pub fn parse_config(text: &str) -> Result<(RawConfig, Fingerprint), ConfigParseError> {
    let mut root =
        DeTable::parse(text).map_err(|error| ConfigParseError::from_syntax_error(text, &error))?;
    if root.get_ref().is_empty() {
        return Err(ConfigParseError {
            span: None,
            message: "the file is empty".into(),
            help: Some("add a [servers.NAME] table, or an empty [servers] for no servers".into()),
        });
    }
    lowercase_keys(root.get_mut())?;
    let fingerprint = Fingerprint::new(text, root.get_ref());
    let raw = RawConfig::deserialize(toml::de::Deserializer::from(root))
        .map_err(|error| ConfigParseError::from_serde_error(text, &error))?;
    Ok((raw, fingerprint))
}

/// Converts the built-in keys of `table` to lower case, recursively. Keys that the user chooses,
/// such as the names of servers and variables, keep their case.
fn lowercase_keys(table: &mut DeTable<'_>) -> Result<(), ConfigParseError> {
    for (mut key, mut value) in std::mem::take(table) {
        *key.get_mut() = key.get_ref().to_lowercase().into();
        let children = match (&**key.get_ref(), value.get_mut()) {
            ("env" | "headers" | "arguments", _) => Vec::new(),
            ("servers" | "tools" | "profiles" | "keys", DeValue::Table(entries)) => {
                entries.iter_mut().map(|(_, entry)| entry.get_mut()).collect()
            }
            (_, DeValue::Array(items)) => items.iter_mut().map(Spanned::get_mut).collect(),
            (_, value) => vec![value],
        };
        for child in children {
            if let DeValue::Table(child) = child {
                lowercase_keys(child)?;
            }
        }
        if table.contains_key(&key) {
            return Err(ConfigParseError {
                span: Some(key.span()),
                message: format!("the key `{key}` appears twice, in different letter cases"),
                help: Some("keep one, and write it in lower case".into()),
            });
        }
        table.insert(key, value);
    }
    Ok(())
}

impl ConfigParseError {
    fn from_syntax_error(text: &str, error: &toml::de::Error) -> ConfigParseError {
        ConfigParseError {
            span: error.span(),
            message: format!("this is not valid TOML: {}", error.message()),
            help: Some(suggest_syntax_fix(text, error).into()),
        }
    }

    /// Rewrites serde's message, which is all that `toml::de::Error` exposes about the cause.
    fn from_serde_error(text: &str, error: &toml::de::Error) -> ConfigParseError {
        let span = error.span();
        if let Some(rest) = error.message().strip_prefix("unknown field `")
            && let Some((key, expected)) = rest.split_once("`, expected ")
        {
            let known_keys = expected.split('`').skip(1).step_by(2);
            let help = suggest_nearest(key, known_keys);
            return ConfigParseError { span, message: format!("unknown key `{key}`"), help };
        }

        let key = KeyIndex::new(text).describe_span(&span.clone().unwrap_or_default());
        let Some((actual, expected)) = error.message().rsplit_once(", expected ") else {
            let message = format!("{key} is not valid: {}", error.message());
            return ConfigParseError { span, message, help: None };
        };
        // Only the type is kept from `invalid type: string "abc"`, because the value may be secret.
        let actual = actual.split(['"', '`']).next().unwrap_or_default();
        let actual_type = actual.rsplit(": ").next().unwrap_or_default().trim();
        let (expected, help) = describe_expected_type(expected, actual_type);
        let actual_type = match actual_type {
            "map" => "table",
            "sequence" => "list",
            other => other,
        };
        let message =
            format!("expected {expected} for {key}, but the value has type {actual_type}");
        ConfigParseError { span, message, help: help.map(Into::into) }
    }

    /// `text` is the text that failed to parse, and `path` is its file.
    pub fn into_diagnostic(self, path: &Path, text: &str) -> Diagnostic {
        // An error at the end of the file is reported on the last line that is not blank.
        let line = self.span.map(|span| find_line_number(text.trim_end(), span.start));
        let diagnostic = Diagnostic::new(path, line, &self.message);
        match self.help {
            Some(help) => diagnostic.with_help(help),
            None => diagnostic,
        }
    }
}

/// Translates serde's name for the expected type into the manual's, and adds a fix.
fn describe_expected_type<'a>(expected: &'a str, actual: &str) -> (&'a str, Option<&'static str>) {
    match (expected, actual) {
        ("a string", _) => {
            (expected, Some(r#"put the value in quotes; a duration has a unit, as in "30s""#))
        }
        ("a sequence", "map") => {
            ("a list", Some("a list of tables has double brackets, as in [[limits]]"))
        }
        ("a sequence", _) => ("a list", Some(r#"put the values in brackets: ["one", "two"]"#)),
        ("a map", _) => ("a table", Some(r#"write it as { NAME = "value" }"#)),
        ("a boolean", _) => (expected, Some("write true or false, without quotes")),
        ("u32", _) => ("a positive integer", Some("write digits, without quotes")),
        _ => (expected, None),
    }
}

fn suggest_syntax_fix(text: &str, error: &toml::de::Error) -> &'static str {
    let message = error.message();
    let line_number = find_line_number(text, error.span().map_or(0, |span| span.start));
    let line = text.lines().nth(line_number - 1).unwrap_or_default();
    if text.trim_start().starts_with('{') {
        "this is JSON, and the file must be TOML, with a [servers.NAME] table for each server"
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight quotes"
    } else if line.starts_with("```") {
        "remove the lines of backticks, which are Markdown code fences"
    } else if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
        "replace the no-break or other Unicode space on this line with an ASCII space"
    } else if message.contains("carriage return") {
        "save the file with LF or CRLF line endings"
    } else if message.contains("escape") || message.contains("unicode") {
        r"write a path with backslashes in single quotes: 'C:\Users'"
    } else if message.contains("unquoted key") {
        r#"put a name with spaces or non-ASCII letters in quotes: [servers."my server"]"#
    } else if message.contains("duplicate") {
        "remove or rename one of the two keys"
    } else {
        "check the quotes, commas and brackets on this line and the previous one"
    }
}
