//! Formats a tool as one line of TypeScript-like syntax, with enough of its schema to call it.

use std::collections::HashSet;

use super::summary::{summarize_description, truncate_at_word};
use crate::{
    catalog::{Tool, get_schema_types},
    protocol::{Json, Object, Value},
};

const MAX_NAME_CHARS: usize = 64;
/// A longer union or enum is truncated. `describe_tools` returns the complete schema.
const MAX_UNION_BYTES: usize = 80;
/// How many optional properties are shown, by nesting depth. Deeper objects are not expanded.
const MAX_OPTIONAL_PROPERTIES: [usize; 2] = [10, 4];
/// Bounds the work on a schema whose references and unions expand exponentially.
const MAX_STEPS: usize = 400;
/// The extra steps charged for a `$ref`, which scans a definition table and may be recursive.
const REFERENCE_STEPS: usize = 8;
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// Returns `name(a: string, b?: number) TAG First sentence.`
pub fn format_signature(tool: &Tool, tag: &str) -> String {
    let definition = tool.definition_fields();
    let schema = definition.get_object("inputSchema").unwrap_or_default();
    let parameters = SchemaFormatter::new(&schema).format_parameters();
    let description = definition.get_str("description").or_else(|| definition.get_str("title"));
    let summary = summarize_description(&description.unwrap_or_default());
    // The text comes from the server, so line breaks and control characters become single spaces.
    format!("{}({parameters}) {tag} {summary}", tool.exposed_name)
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

struct SchemaFormatter<'a> {
    /// The schema against which `$ref` is resolved.
    root: &'a Object,
    step_count: usize,
}

impl<'a> SchemaFormatter<'a> {
    fn new(root: &'a Object) -> SchemaFormatter<'a> {
        SchemaFormatter { root, step_count: 0 }
    }

    /// Formats the root's properties, then as `...{…}` those that it gets from `$ref` or a
    /// combinator.
    fn format_parameters(&mut self) -> String {
        let mut composition = self.root.clone();
        composition.retain(|key| key == "$ref" || COMBINATORS.contains(&key));
        let direct = self.format_properties(self.root, 0);
        let composed = self.format_schema(composition.to_json().value(), 0);
        if !composed.contains('{') {
            direct
        } else if direct.is_empty() {
            format!("...{composed}")
        } else {
            format!("{direct}, ...{composed}")
        }
    }

    /// Lists the required properties first.
    fn format_properties(&mut self, schema: &Object, depth: usize) -> String {
        let required_names: HashSet<_> =
            schema.get_items("required").into_iter().filter_map(Value::as_str).collect();
        let properties = schema.get_object("properties").unwrap_or_default();
        let (required, mut optional): (Vec<_>, Vec<_>) =
            properties.iter().partition(|(name, _)| required_names.contains(name));
        let omitted_count = optional.len().saturating_sub(MAX_OPTIONAL_PROPERTIES[depth]);
        optional.truncate(MAX_OPTIONAL_PROPERTIES[depth]);

        let mut entries = Vec::new();
        for (group, marker) in [(required, ""), (optional, "?")] {
            for (name, property) in group {
                let name = truncate_at_word(&name, MAX_NAME_CHARS);
                entries
                    .push(format!("{name}{marker}: {}", self.format_schema(property, depth + 1)));
            }
        }
        if omitted_count > 0 {
            entries.push(format!("+{omitted_count} more"));
        }
        entries.join(", ")
    }

    fn format_schema(&mut self, schema: Value<'_>, depth: usize) -> String {
        self.step_count += 1;
        let Some(schema) = schema.as_object().filter(|_| self.step_count < MAX_STEPS) else {
            return "any".into();
        };
        if let Some(pointer) = schema.get_str("$ref") {
            self.step_count += REFERENCE_STEPS;
            return match self.resolve_pointer(&pointer) {
                Some(target) => self.format_schema(target.value(), depth),
                None => "any".into(),
            };
        }
        let literals =
            schema.get("const").map_or_else(|| schema.get_items("enum"), |value| vec![value]);
        let types = get_schema_types(&schema).unwrap_or_default();
        let is_intersection =
            schema.contains_key("allOf") && literals.is_empty() && types.is_empty();
        let variants = if !literals.is_empty() {
            literals.iter().map(|literal| literal.to_json().to_string()).collect()
        } else if !types.is_empty() {
            let names = types.iter().map(|name| name.as_str().unwrap_or_default());
            names.map(|name| self.format_type(&name, &schema, depth)).collect()
        } else if schema.contains_key("properties") {
            vec![self.format_type("object", &schema, depth)]
        } else {
            let branches = COMBINATORS.into_iter().flat_map(|key| schema.get_items(key));
            branches.map(|branch| self.format_schema(branch, depth)).collect()
        };
        join_variants(variants, if is_intersection { "&" } else { "|" })
    }

    fn resolve_pointer(&self, pointer: &str) -> Option<Json> {
        let mut keys = pointer.split('/').skip(1);
        let first = self.root.get_json(keys.next()?)?;
        keys.try_fold(first, |parent, key| parent.value().as_object()?.get_json(key))
    }

    fn format_type(&mut self, type_name: &str, schema: &Object, depth: usize) -> String {
        match (type_name, schema.get("items")) {
            ("array", Some(items)) => {
                let item_type = self.format_schema(items, depth);
                let is_union = item_type.contains('|') && !item_type.ends_with('}');
                if is_union { format!("({item_type})[]") } else { format!("{item_type}[]") }
            }
            ("object", _) if depth < MAX_OPTIONAL_PROPERTIES.len() => {
                let properties = self.format_properties(schema, depth);
                if properties.is_empty() { type_name.into() } else { format!("{{{properties}}}") }
            }
            _ => truncate_at_word(type_name, MAX_NAME_CHARS),
        }
    }
}

/// Joins the variants that fit in `MAX_UNION_BYTES`, and at least one. `null` is omitted unless it
/// is the only variant.
fn join_variants(mut variants: Vec<String>, operator: &str) -> String {
    if variants.is_empty() {
        return "any".into();
    }
    if variants.iter().any(|variant| variant != "null") {
        variants.retain(|variant| variant != "null");
    }
    variants.dedup();
    let mut total_bytes = 0;
    let fits = |variant: &&String| {
        total_bytes += variant.len() + operator.len();
        total_bytes <= MAX_UNION_BYTES
    };
    let shown_count = variants.iter().take_while(fits).count().max(1);
    if shown_count < variants.len() {
        variants.truncate(shown_count);
        variants.push("…".into());
    }
    variants.join(operator)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn composed_schemas_show_their_properties() {
        let object = json!({ "properties": { "a": { "type": "string" } }, "required": ["a"] });
        let nullable = json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] });
        for (schema, expected) in [
            (
                json!({ "properties": { "b": nullable, "c": object } }),
                "b?: string, c?: {a: string}",
            ),
            (json!({ "$ref": "#/$defs/n", "$defs": { "n": object } }), "...{a: string}"),
            (
                json!({ "allOf": [object, { "properties": { "b": nullable } }] }),
                "...{a: string}&{b?: string}",
            ),
            (
                json!({ "properties": { "b": nullable }, "oneOf": [{ "required": ["b"] }] }),
                "b?: string",
            ),
        ] {
            let root = Json::from(&schema).value().as_object().unwrap();
            assert_eq!(SchemaFormatter::new(&root).format_parameters(), expected);
        }
    }
}
