//! Generates the JSON Schema that `trunkline schema` prints.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use super::model::RawConfig;

pub fn generate_schema() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(unwrap_description));
    let mut schema = settings.into_generator().into_root_schema_for::<RawConfig>();
    schema.insert("title".into(), "gateway.toml".into());
    schema.to_value()
}

/// Removes the line breaks that a description inherits from its wrapped doc comment.
fn unwrap_description(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_a_single_line_description() {
        let schema = generate_schema();
        let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
        for (key, property) in tables.filter_map(|table| table["properties"].as_object()).flatten()
        {
            let description = property["description"].as_str().unwrap_or_default();
            assert!(description.ends_with('.') && !description.contains('\n'), "{key}: {property}");
        }
    }
}
