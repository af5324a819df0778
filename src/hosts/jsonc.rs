//! Parses JSON with comments, and inserts or removes properties without changing any other byte.

use std::{borrow::Cow, cmp::Reverse, sync::LazyLock};

use indexmap::IndexMap;
use jsonc_parser::{
    ParseOptions, Scanner,
    common::{Range, Ranged},
    errors::ParseError,
    tokens::Token,
};
use regex::{Captures, Regex};
use serde_json::Value;

/// Allows comments and trailing commas. No host accepts the parser's other extensions.
const PARSE_OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The byte ranges of an object and of its properties.
struct ObjectRanges {
    object: Range,
    /// Each property's name and its range, from the start of the key to the end of the value.
    properties: Vec<(String, Range)>,
}

pub fn parse(text: &str) -> Result<Value, ParseError> {
    jsonc_parser::parse_to_serde_value(&replace_lone_surrogates(text), &PARSE_OPTIONS)
}

/// Removes the properties `names` from the object at the path `keys`. Returns the source text of
/// each by its name; for a repeated name, that of the last occurrence.
pub fn remove(text: &mut String, keys: &[String], names: &[&str]) -> IndexMap<String, String> {
    let Some(ObjectRanges { properties, .. }) = find_object(text, keys) else {
        return IndexMap::new();
    };
    let mut sources = IndexMap::new();
    let mut deletions = Vec::new();
    let mut last_kept = None;
    for (name, range) in &properties {
        if names.contains(&name.as_str()) {
            sources.insert(name.clone(), text[range.start..range.end].to_owned());
            deletions.push(*range);
            deletions.extend(find_comma_after(text, *range));
        } else {
            last_kept = Some(*range);
        }
    }
    // An object that had no trailing comma must not gain one.
    if let Some((_, last)) = properties.last()
        && find_comma_after(text, *last).is_none()
    {
        deletions.extend(last_kept.and_then(|range| find_comma_after(text, range)));
    }
    // Deleting from the end keeps the earlier ranges valid.
    deletions.sort_by_key(|range| Reverse(range.start));
    for range in deletions {
        text.replace_range(range.start..range.end, "");
        remove_line_if_blank(text, range.start);
    }
    sources
}

/// Inserts a property at the start of the object at the path `keys`, creating the objects on that
/// path if necessary. Returns `None` if `text` is not a JSONC object.
///
/// `format_property` returns the property's text. Its arguments are a line break followed by the
/// property's indentation, and one level of indentation.
pub fn insert(
    text: &mut String,
    keys: &[String],
    format_property: &dyn Fn(&str, &str) -> String,
) -> Option<()> {
    let line_ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let ObjectRanges { object, properties } = match find_object(text, keys) {
        Some(ranges) => ranges,
        None => {
            create_object(text, keys, line_ending)?;
            find_object(text, keys)?
        }
    };
    let object_indent = get_indentation(text, object.start);
    let indent = properties
        .first()
        .and_then(|(_, first)| get_indentation(text, first.start).strip_prefix(object_indent))
        .filter(|indent| !indent.is_empty())
        .unwrap_or(if object_indent.contains('\t') { "\t" } else { "  " });
    let newline = format!("{line_ending}{object_indent}{indent}");
    let suffix = if !properties.is_empty() {
        ",".into()
    } else if text[object.start..object.end].contains('\n') {
        String::new()
    } else {
        format!("{line_ending}{object_indent}")
    };
    let insertion = format!("{newline}{}{suffix}", format_property(&newline, indent));
    text.insert_str(object.start + 1, &insertion);
    Some(())
}

/// Creates an empty object at the path `keys`, replacing a value of any other type.
fn create_object(text: &mut String, keys: &[String], line_ending: &str) -> Option<()> {
    if let Some((key, parent_keys)) = keys.split_last() {
        remove(text, parent_keys, &[key]);
        return insert(text, parent_keys, &|_, _| format!("{}: {{}}", Value::from(key.as_str())));
    }
    // The text may end in a line comment.
    if !text.is_empty() && !text.ends_with('\n') {
        text.push_str(line_ending);
    }
    text.push_str("{}");
    text.push_str(line_ending);
    Some(())
}

/// Replaces each `\uXXXX` escape of an unpaired surrogate with `\ufffd`, which has the same length
/// and so preserves byte offsets. A host that truncates a string can save half of a pair.
fn replace_lone_surrogates(text: &str) -> Cow<'_, str> {
    const REPLACEMENT: &str = r"\ufffd";
    // Matches an escaped backslash, a surrogate pair or a lone surrogate.
    static ESCAPE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2}")
            .expect("the regular expression is valid")
    });
    ESCAPE_REGEX.replace_all(text, |captures: &Captures| {
        let escape = &captures[0];
        if escape.len() == REPLACEMENT.len() { REPLACEMENT } else { escape }.to_owned()
    })
}

/// Finds the object at the path `keys`. If a key is repeated, its last occurrence is followed.
fn find_object(text: &str, keys: &[String]) -> Option<ObjectRanges> {
    let text = replace_lone_surrogates(text);
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &PARSE_OPTIONS).ok()?;
    let mut object = parsed.value.as_ref()?.as_object()?;
    for key in keys {
        let property = object.properties.iter().rfind(|property| property.name.as_str() == key)?;
        object = property.value.as_object()?;
    }
    let properties =
        object.properties.iter().map(|property| (property.name.as_str().into(), property.range()));
    Some(ObjectRanges { object: object.range, properties: properties.collect() })
}

/// Returns the range of the comma that follows `property`, skipping comments.
fn find_comma_after(text: &str, property: Range) -> Option<Range> {
    let mut scanner = Scanner::new(&text[property.end..], &Default::default());
    loop {
        match scanner.scan().ok()?? {
            Token::CommentLine(_) | Token::CommentBlock(_) => {}
            Token::Comma => {
                let offset = property.end;
                return Some(Range::new(
                    offset + scanner.token_start(),
                    offset + scanner.token_end(),
                ));
            }
            _ => return None,
        }
    }
}

fn remove_line_if_blank(text: &mut String, offset: usize) {
    let start = find_line_start(text, offset);
    let Some(end) = text[offset..].find('\n').map(|length| offset + length) else { return };
    if text[start..end].trim().is_empty() {
        text.replace_range(start..=end, "");
    }
}

fn find_line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
}

/// Returns the leading whitespace of the line that contains `offset`.
fn get_indentation(text: &str, offset: usize) -> &str {
    let line = &text[find_line_start(text, offset)..offset];
    &line[..line.len() - line.trim_start().len()]
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Whitespace and comments. Each comment contains one `#`, so that comments can be counted.
    const PADDINGS: &[&str] = &["", " ", "\n  ", "\r\n\t", " /* #, */ ", " // #}\n"];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn removing_and_reinserting_a_property_preserves_values_and_comments(
            paddings in prop::collection::vec(prop::sample::select(PADDINGS), 9),
            property_count in 1..5usize,
            removed_index in 0..4usize,
            has_trailing_comma: bool,
        ) {
            let format_property = |index: usize| {
                format!(r#"{}"s{index}": {{"a": ["é,\ud83d"]}}{}"#, paddings[index], paddings[index + 4])
            };
            let properties = (0..property_count).map(format_property).collect::<Vec<_>>().join(",");
            let comma = if has_trailing_comma { "," } else { "" };
            let original = format!(r#"{{"z": 1, "in": {{{properties}{comma}{}}}}}"#, paddings[8]);
            let keys = ["in".to_owned()];
            let name = format!("s{}", removed_index % property_count);

            let mut text = original.clone();
            let source = remove(&mut text, &keys, &[&name])[&name].clone();
            let mut expected = parse(&original).unwrap();
            expected["in"].as_object_mut().unwrap().remove(&name);
            prop_assert_eq!(parse(&text).unwrap(), expected);

            insert(&mut text, &keys, &|_, _| source.clone()).unwrap();
            prop_assert_eq!(parse(&text).unwrap(), parse(&original).unwrap());
            prop_assert_eq!(text.matches('#').count(), original.matches('#').count());
        }
    }
}
