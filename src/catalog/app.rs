//! Reads and rewrites the MCP Apps metadata in a tool definition's `_meta`.

use crate::protocol::{Json, Object, Value};

#[derive(Default)]
pub struct AppMetadata {
    /// The URI of the resource that renders the tool's results.
    pub view_uri: Option<String>,
    /// The definition has any MCP Apps metadata.
    pub is_declared: bool,
    /// `visibility` is present and lacks `"app"`.
    pub is_hidden_from_apps: bool,
    /// `visibility` is present and lacks `"model"`.
    pub is_hidden_from_model: bool,
}

impl AppMetadata {
    pub fn from_definition(definition: &Object) -> AppMetadata {
        let Some(meta) = definition.get_object("_meta") else { return AppMetadata::default() };
        let ui = meta.get_object("ui");
        let view_uri = ui
            .as_ref()
            .and_then(|ui| ui.get_str("resourceUri"))
            .or_else(|| meta.get_str("ui/resourceUri"));
        let visibility = ui.as_ref().and_then(|ui| ui.get("visibility")?.as_array());
        let is_hidden_from = |audience| {
            let Some(audiences) = &visibility else { return false };
            !audiences.iter().any(|entry| entry.equals_str(audience))
        };
        AppMetadata {
            is_declared: ui.is_some() || view_uri.is_some(),
            is_hidden_from_apps: is_hidden_from("app"),
            is_hidden_from_model: is_hidden_from("model"),
            view_uri: view_uri.map(Into::into),
        }
    }
}

/// Replaces `old_uri` throughout the definition's `_meta`, because clients differ in which field
/// they read the view's URI from.
pub fn replace_view_uri(definition: &Json, old_uri: &str, new_uri: &str) -> Json {
    let mut definition = definition.value().as_object().unwrap_or_default();
    definition.update_values(|key, value| match key {
        "_meta" => replace_strings(value, old_uri, new_uri),
        _ => None,
    });
    definition.to_json()
}

fn replace_strings(value: Value<'_>, old_text: &str, new_text: &str) -> Option<Json> {
    let Some(mut object) = value.as_object() else {
        return (value.as_str()? == old_text).then(|| Json::string(new_text));
    };
    object.update_values(|_, field| replace_strings(field, old_text, new_text));
    Some(object.to_json())
}
