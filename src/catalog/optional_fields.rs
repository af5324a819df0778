//! Checks the types of a definition's optional fields. One mistyped field makes the official SDKs
//! reject the entire list.

use super::warning::DefinitionWarning;
use crate::protocol::{ListKind, Object, Value};

/// Returns whether a value has the type that clients require.
type TypeCheck = fn(Value<'_>) -> bool;
type FieldCheck = (&'static str, TypeCheck);

const STRING: TypeCheck = |value| value.is_string();
const OBJECT: TypeCheck = |value| value.is_object();
const NUMBER: TypeCheck = |value| value.is_number();
const BOOLEAN: TypeCheck = |value| value.as_bool().is_some();

const COMMON_FIELDS: [FieldCheck; 5] = [
    ("title", STRING),
    ("description", STRING),
    ("annotations", OBJECT),
    ("_meta", OBJECT),
    ("icons", |icons| is_array_of_objects_with(icons, "src")),
];
const ANNOTATION_FIELDS: [FieldCheck; 8] = [
    ("title", STRING),
    ("readOnlyHint", BOOLEAN),
    ("destructiveHint", BOOLEAN),
    ("idempotentHint", BOOLEAN),
    ("openWorldHint", BOOLEAN),
    ("audience", |audience| audience.is_array()),
    ("priority", NUMBER),
    ("lastModified", STRING),
];
const PROMPT_ARGUMENT_FIELDS: [FieldCheck; 3] =
    [("title", STRING), ("description", STRING), ("required", BOOLEAN)];

/// Removes the optional fields that have the wrong type. Returns a warning for each removed field
/// that was not null.
pub fn remove_mistyped_fields(definition: &mut Object, kind: ListKind) -> Vec<DefinitionWarning> {
    let kind_fields: &[FieldCheck] = match kind {
        ListKind::Tool => &[("outputSchema", OBJECT), ("execution", OBJECT)],
        ListKind::Prompt => {
            &[("arguments", |arguments| is_array_of_objects_with(arguments, "name"))]
        }
        ListKind::Resource | ListKind::Template => &[("mimeType", STRING), ("size", NUMBER)],
    };
    let mut warnings = Vec::new();
    apply_checks(definition, &COMMON_FIELDS, &mut warnings);
    apply_checks(definition, kind_fields, &mut warnings);
    if let Some(mut annotations) = definition.get_object("annotations")
        && apply_checks(&mut annotations, &ANNOTATION_FIELDS, &mut warnings)
    {
        definition.set("annotations", annotations.to_json());
    }
    definition.update_items("arguments", |argument| {
        apply_checks(argument, &PROMPT_ARGUMENT_FIELDS, &mut warnings)
    });
    warnings
}

/// Whether `value` is an array of objects that each have the string field `key`.
fn is_array_of_objects_with(value: Value<'_>, key: &str) -> bool {
    let has_key = |item: &Value| item.as_object().is_some_and(|item| item.get_str(key).is_some());
    value.as_array().is_some_and(|items| items.iter().all(has_key))
}

/// Removes each field that fails its check, and returns whether any was removed.
fn apply_checks(
    object: &mut Object,
    checks: &[FieldCheck],
    warnings: &mut Vec<DefinitionWarning>,
) -> bool {
    let mut is_modified = false;
    for &(key, is_valid) in checks {
        if object.get(key).is_some_and(|value| !is_valid(value)) {
            is_modified = true;
            if object.remove(key).is_some_and(|removed| !removed.value().is_null()) {
                warnings.push(DefinitionWarning::MistypedField(key));
            }
        }
    }
    is_modified
}
