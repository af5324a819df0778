//! Formats JSON for human review. Numbers keep their exact text, and invisible characters are
//! escaped.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

use super::{Json, Value};

/// Deeper levels get no further indentation, so the output size stays linear in the input size.
const MAX_INDENT_LEVELS: usize = 32;

/// Characters that a model reads but a human reviewer would not see.
static INVISIBLE_CHARACTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
        .expect("the constant pattern is valid")
});

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Indented,
    /// Indented, with the fields of each object sorted by key.
    Sorted,
    OneLine,
}

/// A field of an object, or an element of an array, which has no key.
type Entry<'a> = (Option<Cow<'a, str>>, Value<'a>);

pub fn format_json(value: Value<'_>, layout: Layout) -> String {
    let mut output = String::new();
    write_value(&mut output, value, layout, 0);
    output
}

/// Formats `text` as a JSON string, with a `\u` escape for each invisible character.
pub fn quote_string(text: &str) -> String {
    let escape_match = |captures: &Captures| -> String {
        captures[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    INVISIBLE_CHARACTER.replace_all(&Json::string(text).to_string(), escape_match).into_owned()
}

fn write_value(output: &mut String, value: Value<'_>, layout: Layout, depth: usize) {
    if let Some(object) = value.as_object() {
        let mut fields: Vec<Entry> = object.iter().map(|(key, value)| (Some(key), value)).collect();
        if layout == Layout::Sorted {
            fields.sort_by(|left, right| left.0.cmp(&right.0));
        }
        output.push('{');
        write_entries(output, &fields, layout, depth);
        output.push('}');
    } else if let Some(items) = value.as_array() {
        let elements: Vec<Entry> = items.into_iter().map(|item| (None, item)).collect();
        output.push('[');
        write_entries(output, &elements, layout, depth);
        output.push(']');
    } else if let Some(text) = value.as_lossy_str() {
        output.push_str(&quote_string(&text));
    } else {
        output.push_str(&String::from_utf8_lossy(value.as_bytes()));
    }
}

fn write_entries(output: &mut String, entries: &[Entry<'_>], layout: Layout, depth: usize) {
    for (index, (key, value)) in entries.iter().enumerate() {
        if index > 0 {
            output.push(',');
        }
        write_whitespace(output, layout, depth + 1);
        if let Some(key) = key {
            output.push_str(&quote_string(key));
            output.push_str(": ");
        }
        write_value(output, *value, layout, depth + 1);
    }
    if !entries.is_empty() {
        write_whitespace(output, layout, depth);
    }
}

fn write_whitespace(output: &mut String, layout: Layout, depth: usize) {
    if layout == Layout::OneLine {
        output.push(' ');
    } else {
        output.push('\n');
        output.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT_LEVELS)));
    }
}
