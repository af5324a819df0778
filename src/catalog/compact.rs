//! Removes the parts of a JSON Schema that cost tokens and do not affect validation.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use percent_encoding::percent_decode_str;

use super::schema::{KeywordKind, classify_keyword};
use crate::protocol::{Object, Token, Value};

const DEFINITION_KEYWORDS: [&str; 2] = ["$defs", "definitions"];
/// These keywords let a reference reach a definition other than by its JSON pointer.
const INDIRECT_REFERENCE_KEYWORDS: [&str; 7] =
    ["$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"];
/// These keywords differ in meaning between draft 7 and draft 2020-12. A schema that uses one must
/// keep its `$schema`, because clients differ in which draft they assume.
#[rustfmt::skip]
const DIALECT_SPECIFIC_KEYWORDS: [&str; 15] = [
    "$ref", "$schema", "format", "contentEncoding", "contentMediaType", "additionalItems",
    "prefixItems", "dependencies", "dependentRequired", "dependentSchemas", "minContains",
    "maxContains", "unevaluatedItems", "unevaluatedProperties", "$vocabulary",
];
const DRAFT_7: &str = "json-schema.org/draft-07/schema";
const DRAFT_2020_12: &str = "json-schema.org/draft/2020-12/schema";

/// A definition's index into `DEFINITION_KEYWORDS`, and its name.
type DefinitionId = (usize, String);

/// Removes unreferenced definitions, and `$schema` if the dialect makes no difference.
pub fn compact_schema(mut schema: Object) -> Object {
    remove_unused_definitions(&mut schema);
    let dialect = schema.get_str("$schema").unwrap_or_default();
    let is_draft_2020_12 = dialect.trim_end_matches('#').ends_with(DRAFT_2020_12);
    if !is_draft_2020_12 && !dialect.trim_end_matches('#').ends_with(DRAFT_7) {
        return schema;
    }
    let mut without_dialect = schema.clone();
    without_dialect.remove("$schema");
    let mut depends_on_dialect = false;
    visit_keywords(without_dialect.to_json().value(), |keyword, value| {
        depends_on_dialect |= match keyword {
            // Draft 2020-12 is MCP's default, and there `format` is only an annotation.
            "format" if is_draft_2020_12 => false,
            // An array of schemas describes a tuple, in draft 7 only.
            "items" => matches!(value, Token::Punctuation(b'[')),
            _ => {
                DIALECT_SPECIFIC_KEYWORDS.contains(&keyword)
                    || INDIRECT_REFERENCE_KEYWORDS.contains(&keyword)
            }
        };
    });
    if depends_on_dialect { schema } else { without_dialect }
}

fn remove_unused_definitions(schema: &mut Object) {
    if !DEFINITION_KEYWORDS.iter().any(|keyword| schema.contains_key(keyword))
        || has_indirect_references(schema)
    {
        return;
    }
    let mut root = schema.clone();
    let tables = DEFINITION_KEYWORDS.map(|keyword| {
        root.remove(keyword).and_then(|table| table.value().as_object()).unwrap_or_default()
    });
    let Some(used) = find_used_definitions(&root, &tables) else { return };
    for (table_index, mut table) in tables.into_iter().enumerate() {
        table.retain(|name| used.contains(&(table_index, name.to_owned())));
        if table.is_empty() {
            schema.remove(DEFINITION_KEYWORDS[table_index]);
        } else {
            schema.set(DEFINITION_KEYWORDS[table_index], table.to_json());
        }
    }
}

/// Whether the schema can refer to a definition other than by a local JSON pointer.
fn has_indirect_references(schema: &Object) -> bool {
    let mut is_indirect = false;
    visit_keywords(schema.to_json().value(), |keyword, value| {
        let is_local_pointer =
            || decode_string(value).is_some_and(|target| target == "#" || target.starts_with("#/"));
        is_indirect |= INDIRECT_REFERENCE_KEYWORDS.contains(&keyword)
            || (keyword == "$ref" && !is_local_pointer());
    });
    is_indirect
}

/// Follows `$ref` transitively from `root`. Returns `None` if a reference targets an entire table,
/// in which case no definition can be removed.
fn find_used_definitions(root: &Object, tables: &[Object; 2]) -> Option<HashSet<DefinitionId>> {
    let definitions = tables.each_ref().map(|table| table.iter().collect::<HashMap<_, _>>());
    let mut used = HashSet::new();
    let mut pending = vec![root.to_json()];
    while let Some(subschema) = pending.pop() {
        let mut references = Vec::new();
        visit_keywords(subschema.value(), |keyword, value| {
            if keyword == "$ref" {
                references.extend(decode_string(value));
            }
        });
        for reference in references {
            let pointer = percent_decode_str(&reference).decode_utf8_lossy();
            let mut segments = pointer
                .split('/')
                .skip(1)
                .map(|segment| segment.replace("~1", "/").replace("~0", "~"));
            let table_index = segments
                .next()
                .and_then(|first| DEFINITION_KEYWORDS.iter().position(|keyword| *keyword == first));
            let Some(table_index) = table_index else { continue };
            let name = segments.next()?;
            let definition = definitions[table_index].get(&*name).map(|value| value.to_json());
            if used.insert((table_index, name)) {
                pending.extend(definition);
            }
        }
    }
    Some(used)
}

/// Calls `visit` with each keyword of `schema` and its subschemas, and the first token of the
/// keyword's value. The value of an unknown keyword is treated as a subschema. The traversal is one
/// linear pass at any nesting depth.
fn visit_keywords<'a>(schema: Value<'a>, mut visit: impl FnMut(&str, Token<'a>)) {
    // The kind of each open object or array, and of the next one to open.
    let mut open_kinds = Vec::new();
    let mut next_kind = KeywordKind::Schemas;
    let mut tokens =
        schema.tokens().filter(|token| !matches!(token, Token::Punctuation(b':'))).peekable();
    while let Some(token) = tokens.next() {
        match (token, open_kinds.last()) {
            (Token::Punctuation(b'{' | b'['), _) => open_kinds.push(next_kind),
            (Token::Punctuation(b'}' | b']'), _) => {
                next_kind = open_kinds.pop().unwrap_or(next_kind);
            }
            (Token::Key(key), Some(KeywordKind::Schemas)) => {
                let keyword = key.as_str().unwrap_or_default();
                next_kind = classify_keyword(&keyword);
                if let Some(value) = tokens.peek() {
                    visit(&keyword, *value);
                }
            }
            (Token::Key(_), Some(KeywordKind::SchemaMap)) => next_kind = KeywordKind::Schemas,
            _ => {}
        }
    }
}

fn decode_string(token: Token<'_>) -> Option<Cow<'_, str>> {
    if let Token::Scalar(value) = token { value.as_str() } else { None }
}
