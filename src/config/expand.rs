//! The syntax of `${…}` references: splits a string into literal text and references.

use std::fmt;

pub const SECRET_NAME_RULE: &str =
    "a secret's name has 1 to 200 letters, digits, `_`, `-` and `.`, and does not start with `.`";

const MAX_SECRET_NAME_BYTES: usize = 200;
/// The depth to which a default value or a file path may contain further references.
const MAX_NESTING: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Segment<'a> {
    Literal(&'a str),
    /// `${NAME}` or `${NAME:-default}`
    Variable {
        name: &'a str,
        default: Option<&'a str>,
    },
    /// `${file:PATH}`
    File(&'a str),
    /// `${secret:NAME}`
    Secret(&'a str),
    /// `${project}`
    Project,
    /// `${instance}`
    Instance,
    /// `${trunkline}`
    Executable,
}

/// A malformed reference. The messages do not quote the text, which may be a literal secret.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReferenceError {
    #[error("a `${{` has no closing `}}`")]
    Unclosed,
    #[error("references are nested more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("{SECRET_NAME_RULE}")]
    InvalidSecretName,
    #[error("the text in `${{…}}` is not a known form of reference")]
    UnknownForm,
}

/// Splits `text` into segments. `$$` is a literal `$`, as is a `$` that starts no reference.
pub fn parse_segments(mut text: &str) -> Result<Vec<Segment<'_>>, ReferenceError> {
    let mut segments = Vec::new();
    while let Some((literal, rest)) = text.split_once('$') {
        segments.push(Segment::Literal(literal));
        let Some(body) = rest.strip_prefix('{') else {
            segments.push(Segment::Literal("$"));
            text = rest.strip_prefix('$').unwrap_or(rest);
            continue;
        };
        let end = find_closing_brace(body)?;
        segments.push(parse_reference(&body[..end])?);
        text = &body[end + 1..];
    }
    segments.push(Segment::Literal(text));
    Ok(segments)
}

fn find_closing_brace(text: &str) -> Result<usize, ReferenceError> {
    let mut depth = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'{' if depth == MAX_NESTING => return Err(ReferenceError::TooDeep),
            b'{' => depth += 1,
            b'}' if depth == 0 => return Ok(index),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    Err(ReferenceError::Unclosed)
}

/// Parses the text between `${` and `}`.
fn parse_reference(body: &str) -> Result<Segment<'_>, ReferenceError> {
    if let Some(path) = body.strip_prefix("file:") {
        return Ok(Segment::File(path));
    }
    if let Some(name) = body.strip_prefix("secret:") {
        if !is_secret_name(name) {
            return Err(ReferenceError::InvalidSecretName);
        }
        return Ok(Segment::Secret(name));
    }
    let (name, default) = split_default(body);
    match name {
        "project" => Ok(Segment::Project),
        "instance" => Ok(Segment::Instance),
        "trunkline" => Ok(Segment::Executable),
        _ if is_variable_name(name) => Ok(Segment::Variable { name, default }),
        _ => Err(ReferenceError::UnknownForm),
    }
}

/// Splits `NAME:-default` into the name and the optional default value.
pub fn split_default(body: &str) -> (&str, Option<&str>) {
    match body.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (body, None),
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether `name` follows [`SECRET_NAME_RULE`], which makes it safe to use as a file name.
pub fn is_secret_name(name: &str) -> bool {
    (1..=MAX_SECRET_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// Escapes `text` so that it expands to itself.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// Formats the segment in the syntax that [`parse_segments`] accepts.
impl fmt::Display for Segment<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Segment::Literal(text) => formatter.write_str(&escape(text)),
            Segment::Variable { name, default: None } => write!(formatter, "${{{name}}}"),
            Segment::Variable { name, default: Some(default) } => {
                write!(formatter, "${{{name}:-{default}}}")
            }
            Segment::File(path) => write!(formatter, "${{file:{path}}}"),
            Segment::Secret(name) => write!(formatter, "${{secret:{name}}}"),
            Segment::Project => formatter.write_str("${project}"),
            Segment::Instance => formatter.write_str("${instance}"),
            Segment::Executable => formatter.write_str("${trunkline}"),
        }
    }
}
