//! Checks the arguments of a call made through a built-in tool, which no client has validated against
//! the target tool's schema.
//!
//! Only the names, types and `enum` values of top-level arguments are checked. The upstream server
//! validates everything else.

use crate::{
    catalog::{Tool, get_schema_types},
    protocol::{Object, Value},
};

const MAX_ARGUMENT_ERRORS: usize = 8;

/// Returns one message for each missing, unknown or invalid argument, worded for the model.
pub fn find_argument_errors(tool: &Tool, arguments: &Object) -> Vec<String> {
    let schema = tool.definition_fields().get_object("inputSchema").unwrap_or_default();
    let properties = schema.get_object("properties").unwrap_or_default();
    let has_default = |name: &str| {
        properties.get_object(name).is_some_and(|property| property.contains_key("default"))
    };
    let missing_errors = schema
        .get_items("required")
        .into_iter()
        .filter_map(Value::as_str)
        .filter(|name| !arguments.contains_key(name) && !has_default(name))
        .map(|name| format!("`{name:.64}` is missing"));

    let rejects_unknown_names = schema.get("additionalProperties").and_then(Value::as_bool)
        == Some(false)
        && !schema.contains_key("patternProperties");
    let value_errors =
        arguments.iter().filter_map(|(name, value)| match properties.get_object(&name) {
            Some(property) => find_violated_constraint(&property, value)
                .map(|constraint| format!("`{name:.64}` must be {constraint}")),
            None => rejects_unknown_names.then(|| format!("there is no argument `{name:.64}`")),
        });
    missing_errors.chain(value_errors).take(MAX_ARGUMENT_ERRORS).collect()
}

/// Describes the `type` or `enum` constraint of `property` that `value` violates, if there is one.
fn find_violated_constraint(property: &Object, value: Value<'_>) -> Option<String> {
    // Servers commonly accept null for an omitted argument.
    if value.is_null() {
        return None;
    }
    let type_names: Vec<_> =
        get_schema_types(property).into_iter().flatten().filter_map(Value::as_str).collect();
    if !type_names.is_empty() && !type_names.iter().any(|name| has_type(value, name)) {
        return Some(format!("of the type {}", type_names.join(" or ")));
    }
    let allowed_values = property.get("enum")?;
    let actual = value.as_str()?;
    let is_allowed = allowed_values
        .as_array()?
        .iter()
        .any(|allowed| allowed.as_str().is_some_and(|allowed| allowed == actual));
    (!is_allowed).then(|| format!("one of {:.1000}", allowed_values.to_json().to_string()))
}

/// Whether the non-null `value` has the JSON Schema type `type_name`. An unknown type accepts any value.
fn has_type(value: Value<'_>, type_name: &str) -> bool {
    match type_name {
        "string" => value.is_string(),
        "number" | "integer" => value.is_number(),
        "boolean" => value.as_bool().is_some(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "null" => false,
        _ => true,
    }
}
