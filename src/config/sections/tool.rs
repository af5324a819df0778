//! Resolves `[servers.NAME.tools.TOOL]`.

use super::{resolver::Resolver, values::parse_value};
use crate::{
    config::raw::{self, Span, Spanned, SpannedString},
    protocol::Json,
    secret::{self, Secret},
};

const NAME_HELP: &str = "use only letters, digits, `_` and `-`";

/// The configured changes to one tool's definition.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct ToolOverride {
    pub name: Option<String>,
    pub description: Option<String>,
    /// Replaces `readOnlyHint`. The catalog sets it from the server's `read_tools`.
    pub is_read_only: Option<bool>,
    /// The fixed arguments, which are sent with every call.
    pub arguments: Secret<Vec<(String, Json)>>,
}

pub fn resolve_tool_override(resolver: &mut Resolver, raw: &raw::Tool) -> ToolOverride {
    let mut arguments = Vec::new();
    for (name, value) in &raw.arguments {
        let Some(json) = convert_argument(resolver, value.get_ref(), &value.span()) else {
            continue;
        };
        if let Some(text) = json.as_str() {
            secret::register_setting(name, text);
        }
        arguments.push((name.clone(), Json::from(&json)));
    }
    let name = raw.name.as_ref().and_then(|value| {
        parse_value(resolver, value, "name", NAME_HELP, |name| {
            (!name.is_empty() && has_only_name_characters(name)).then(|| name.to_owned())
        })
    });
    ToolOverride {
        name,
        description: raw.description.as_ref().and_then(|value| resolver.expand_string(value)),
        is_read_only: None,
        arguments: Secret::new(arguments),
    }
}

/// Resolves a server's `prefix`. It has the same syntax as a tool's `name`, but may be empty.
pub fn resolve_prefix(resolver: &mut Resolver, value: &SpannedString) -> Option<String> {
    parse_value(resolver, value, "name", NAME_HELP, |prefix| {
        has_only_name_characters(prefix).then(|| prefix.to_owned())
    })
}

fn has_only_name_characters(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Converts a fixed argument to JSON, and expands the references in its strings at every depth.
fn convert_argument(
    resolver: &mut Resolver,
    value: &toml::Value,
    span: &Span,
) -> Option<serde_json::Value> {
    use toml::Value;
    match value {
        Value::String(text) => {
            resolver.expand_sensitive(&Spanned::new(span.clone(), text.clone())).map(Into::into)
        }
        Value::Integer(number) => Some((*number).into()),
        Value::Float(number) if number.is_finite() => Some((*number).into()),
        Value::Float(_) => {
            resolver
                .add_key_error(span.clone(), "contains `inf` or `nan`, which JSON cannot represent")
                .set_help("use a finite number");
            None
        }
        Value::Boolean(flag) => Some((*flag).into()),
        Value::Datetime(datetime) => Some(datetime.to_string().into()),
        Value::Array(items) => {
            items.iter().map(|item| convert_argument(resolver, item, span)).collect()
        }
        Value::Table(table) => table
            .iter()
            .map(|(key, item)| Some((key, convert_argument(resolver, item, span)?)))
            .collect(),
    }
}
