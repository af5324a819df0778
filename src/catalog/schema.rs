//! Repairs JSON Schemas that would make a client, or its model's API, reject the entire tool list.
//!
//! Every repair preserves meaning: the same arguments are valid before and after it.

use super::warning::InvalidTool;
use crate::protocol::{Json, Object, Value};

const OBJECT_TYPE: Json = Json::from_static(r#""object""#);
/// The object form of the schema `false`, which no value satisfies.
const FALSE_SCHEMA: Json = Json::from_static(r#"{"not":{}}"#);
/// Model APIs reject these keywords at the root of a tool's schema.
const ROOT_COMBINATORS: [&str; 5] = ["anyOf", "oneOf", "allOf", "not", "enum"];

/// The old and the new JSON pointer of a subschema that has moved.
type Relocation = (String, String);

/// What the value of a schema keyword contains.
#[derive(Clone, Copy)]
pub enum KeywordKind {
    /// Instance data, in which a key such as `$ref` has no special meaning.
    Data,
    /// An object that maps names to schemas.
    SchemaMap,
    /// A schema, an array of schemas, or a value that contains no keywords.
    Schemas,
}

pub fn classify_keyword(keyword: &str) -> KeywordKind {
    match keyword {
        "default" | "const" | "enum" | "examples" => KeywordKind::Data,
        "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs"
        | "definitions" => KeywordKind::SchemaMap,
        // OpenAPI keeps its definitions in `components.schemas`.
        "schemas" => KeywordKind::SchemaMap,
        _ => KeywordKind::Schemas,
    }
}

/// Returns the names in the schema's `type`, which is one name or an array of them.
pub fn get_schema_types(schema: &Object) -> Option<Vec<Value<'_>>> {
    schema.get("type").map(|types| types.as_array().unwrap_or_else(|| vec![types]))
}

/// Applies `edit` to each schema or subschema whose text contains `quoted_keyword`, and returns the
/// result. `schema` may be an array of schemas. Returns `None` if the keyword does not occur.
pub fn edit_subschemas(
    schema: Value<'_>,
    quoted_keyword: &str,
    edit: &mut impl FnMut(&mut Object),
) -> Option<Json> {
    if !schema.may_contain_key(quoted_keyword) {
        return None;
    }
    if let Some(items) = schema.as_array() {
        let edit_item =
            |item| edit_subschemas(item, quoted_keyword, edit).unwrap_or_else(|| item.to_json());
        return Some(Json::array(&items.into_iter().map(edit_item).collect::<Vec<_>>()));
    }
    let mut schema = schema.as_object()?;
    edit(&mut schema);
    schema.update_values(|keyword, value| match classify_keyword(keyword) {
        KeywordKind::Data => None,
        KeywordKind::SchemaMap => {
            let mut map = value.as_object()?;
            map.update_values(|_, subschema| edit_subschemas(subschema, quoted_keyword, edit));
            Some(map.to_json())
        }
        KeywordKind::Schemas => edit_subschemas(value, quoted_keyword, edit),
    });
    Some(schema.to_json())
}

/// Converts a tool's `inputSchema` to the form that every protocol revision requires.
pub fn normalize_input_schema(schema: Option<Value<'_>>) -> Result<Object, InvalidTool> {
    let mut schema = match schema {
        Some(schema) if !matches!(schema.as_bytes(), b"null" | b"true") => {
            schema.as_object().ok_or(InvalidTool::InputSchemaNotObject)?
        }
        _ => Object::new(),
    };
    if let Some(types) = get_schema_types(&schema)
        && !types.iter().any(|name| name.equals_str("object"))
    {
        return Err(InvalidTool::InputTypeNotObject);
    }
    // Arguments are always an object, so narrowing `type` rejects no valid call.
    schema.set("type", OBJECT_TYPE);
    normalize_object_schema(schema).ok_or(InvalidTool::MalformedInputSchema)
}

/// Converts `required` and `properties` to the types that the official SDKs require. Go serializes
/// an empty collection as null, and PHP serializes an empty map as an array. Returns `None` if
/// either field cannot be repaired.
pub fn normalize_object_schema(mut schema: Object) -> Option<Object> {
    if let Some(required) = schema.get("required") {
        if required.is_null() {
            schema.remove("required");
        } else if !required.as_array()?.iter().all(|name| name.is_string()) {
            return None;
        }
    }
    let Some(properties) = schema.get("properties") else { return Some(schema) };
    let mut properties = match properties.as_bytes() {
        b"null" | b"[]" => Object::new(),
        _ => properties.as_object()?,
    };
    properties.update_values(|_, property| {
        Some(if property.as_bool()? { Json::EMPTY_OBJECT } else { FALSE_SCHEMA })
    });
    let is_well_formed = properties.iter().all(|(_, property)| property.is_object());
    is_well_formed.then(|| schema.with("properties", properties.to_json()))
}

/// Removes the parameter `name` from an input schema. Returns whether `properties` contained it.
pub fn remove_parameter(schema: &mut Object, name: &str) -> bool {
    if let Some(required) = schema.get("required").and_then(Value::as_array) {
        let remaining: Vec<Json> = required
            .into_iter()
            .filter(|entry| entry.as_str().as_deref() != Some(name))
            .map(Value::to_json)
            .collect();
        schema.set("required", Json::array(&remaining));
    }
    let Some(mut properties) = schema.get_object("properties") else { return false };
    let Some(removed) = properties.remove(name) else { return false };
    schema.set("properties", properties.to_json());
    // Schema generators emit a repeated schema as a `$ref` to its first use. If the removed
    // property is such a target, it moves to `$defs`.
    let segment = name.replace('~', "~0").replace('/', "~1");
    let relocations = [(format!("#/properties/{segment}"), format!("#/$defs/fixed.{segment}"))];
    if let Some(rewritten) = rewrite_references(schema.to_json().value(), &relocations) {
        *schema = rewritten.value().as_object().unwrap_or_default();
        let mut definitions = schema.get_object("$defs").unwrap_or_default();
        definitions.insert(&format!("fixed.{name}"), removed);
        schema.set("$defs", definitions.to_json());
    }
    true
}

/// Rewrites `{"anyOf": A}` as the equivalent `{"if": {"anyOf": A}, "else": {"not": {}}}`, and
/// likewise for the other `ROOT_COMBINATORS`. Returns `None` if the root has none of them.
pub fn nest_root_combinators(schema: &Object) -> Option<Json> {
    if !ROOT_COMBINATORS.iter().any(|keyword| schema.contains_key(keyword)) {
        return None;
    }
    let mut root = schema.clone();
    let mut condition = Object::new();
    let mut relocations = Vec::new();
    for keyword in ROOT_COMBINATORS.into_iter().chain(["if", "then", "else"]) {
        if let Some(value) = root.remove(keyword) {
            condition.set(keyword, value);
            relocations.push((format!("#/{keyword}"), format!("#/if/{keyword}")));
        }
    }
    if !root.contains_key("properties") {
        root.set("properties", Json::EMPTY_OBJECT);
    }
    let nested = root.with("if", condition.to_json()).with("else", FALSE_SCHEMA).to_json();
    Some(rewrite_references(nested.value(), &relocations).unwrap_or(nested))
}

/// Returns the schema of `{"result": VALUE}`, for clients that require structured results to be
/// objects.
pub fn wrap_output_schema(mut schema: Object) -> Json {
    let mut wrapper = Object::new();
    if let Some(dialect) = schema.remove("$schema") {
        wrapper.set("$schema", dialect);
    }
    let mut inner = schema.to_json();
    // References in a schema with an `$id` are relative to that schema, so they stay valid.
    if !schema.contains_key("$id") {
        let relocations = [("#".to_owned(), "#/properties/result".to_owned())];
        inner = rewrite_references(inner.value(), &relocations).unwrap_or(inner);
    }
    wrapper
        .with("type", OBJECT_TYPE)
        .with("properties", Object::new().with("result", inner).to_json())
        .with("required", Json::from_static(r#"["result"]"#))
        .to_json()
}

/// Updates each `$ref` that points into a relocated subschema. Returns `None` if there is none.
fn rewrite_references(schema: Value<'_>, relocations: &[Relocation]) -> Option<Json> {
    let relocate_pointer = |pointer: &str| {
        relocations.iter().find_map(|(old_pointer, new_pointer)| {
            let rest = pointer.strip_prefix(old_pointer)?;
            (rest.is_empty() || rest.starts_with('/')).then(|| format!("{new_pointer}{rest}"))
        })
    };
    let mut is_modified = false;
    let rewritten = edit_subschemas(schema, r#""$ref""#, &mut |subschema| {
        if let Some(pointer) = subschema.get_str("$ref").and_then(|old| relocate_pointer(&old)) {
            subschema.set("$ref", Json::string(&pointer));
            is_modified = true;
        }
    });
    rewritten.filter(|_| is_modified)
}
