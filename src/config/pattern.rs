//! Glob patterns over the upstream names of servers, tools, prompts and resources.

use globset::{GlobBuilder, GlobMatcher};

use super::uri;
use crate::protocol::ListKind;

/// A pattern of the form `NAME` in a server's own table, or `SERVER/NAME` elsewhere.
///
/// `NAME` is a glob over tool names, `prompt:GLOB`, `resource:GLOB`, or `*` for everything.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub text: String,
    pub line: usize,
    /// `None` matches every kind. Resource patterns also apply to resource templates.
    pub kind: Option<ListKind>,
    server: Glob,
    /// The glob as written, followed for a URI by its other interpretations.
    names: Vec<Glob>,
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("the form is SERVER/TOOL, as in \"{pattern}/*\"")]
    MissingServer { pattern: String },
    #[error("{}", .0.kind())]
    InvalidGlob(#[from] globset::Error),
}

impl Pattern {
    /// Splits off a case-insensitive `prompt:` or `resource:` prefix. Other text names a tool.
    pub fn split_kind(text: &str) -> (ListKind, &str) {
        match text.split_once(':') {
            Some((kind, name)) if kind.eq_ignore_ascii_case("prompt") => (ListKind::Prompt, name),
            Some((kind, uri)) if kind.eq_ignore_ascii_case("resource") => (ListKind::Resource, uri),
            _ => (ListKind::Tool, text),
        }
    }

    /// Parses a pattern of the form `NAME`, which matches on any server.
    pub(super) fn parse_unqualified(text: &str, line: usize) -> Result<Pattern, PatternError> {
        let (kind, name) = Pattern::split_kind(text);
        let names = match kind {
            ListKind::Resource => compile_uri_globs(name)?,
            _ => vec![Glob::new(name)?],
        };
        let kind = (text != "*").then_some(kind);
        Ok(Pattern { text: text.into(), line, kind, server: Glob::Any, names })
    }

    /// Parses a pattern of the form `SERVER/NAME`, or `*`.
    pub fn parse_qualified(text: &str, line: usize) -> Result<Pattern, PatternError> {
        let (server, name) = match text.split_once('/') {
            Some(parts) => parts,
            None if text == "*" => ("*", "*"),
            None => return Err(PatternError::MissingServer { pattern: text.into() }),
        };
        let unqualified = Pattern::parse_unqualified(name, line)?;
        Ok(Pattern { text: text.into(), server: Glob::new(server)?, ..unqualified })
    }

    #[inline]
    pub fn matches(&self, server: &str, kind: ListKind, name: &str) -> bool {
        if !self.server.matches(server) || !self.applies_to_kind(kind) {
            return false;
        }
        match self.kind {
            None => true,
            Some(ListKind::Resource) => self.matches_uri(name),
            Some(_) => self.matches_name(name),
        }
    }

    /// Whether any interpretation of `uri` matches, with or without its query and fragment.
    fn matches_uri(&self, uri: &str) -> bool {
        uri::interpretations(uri)
            .iter()
            .any(|uri| self.matches_name(uri) || self.matches_name(uri::strip_suffixes(uri)))
    }

    pub(super) fn matches_name(&self, name: &str) -> bool {
        self.names.iter().any(|glob| glob.matches(name))
    }

    pub fn matches_server(&self, server: &str) -> bool {
        self.server.matches(server)
    }

    /// Whether the pattern matches every name of `kind`.
    pub(super) fn matches_all(&self, kind: ListKind) -> bool {
        self.applies_to_kind(kind) && matches!(self.names[0], Glob::Any)
    }

    pub fn applies_to_kind(&self, kind: ListKind) -> bool {
        match self.kind {
            None => true,
            Some(ListKind::Resource) => matches!(kind, ListKind::Resource | ListKind::Template),
            Some(pattern_kind) => pattern_kind == kind,
        }
    }

    /// Returns the pattern without its server glob, if that glob matches `server`.
    pub(super) fn to_unqualified(&self, server: &str) -> Option<Pattern> {
        self.matches_server(server).then(|| Pattern { server: Glob::Any, ..self.clone() })
    }

    /// The server's name, if the pattern gives it without wildcards.
    pub(super) fn exact_server_name(&self) -> Option<&str> {
        match &self.server {
            Glob::Exact(name) => Some(name),
            _ => None,
        }
    }
}

/// Compares only `text`, so that moving a pattern to another line is not a configuration change.
impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.text == other.text
    }
}

/// Compiles a URI pattern and each of its interpretations that has the same number of wildcards.
fn compile_uri_globs(text: &str) -> Result<Vec<Glob>, PatternError> {
    let pattern = replace_template_variables(text);
    let count_special = |text: &str| text.matches(Glob::SPECIAL_CHARS).count();
    let mut globs = vec![Glob::new(&pattern)?];
    for alternative in uri::interpretations(&pattern) {
        if alternative != pattern
            && count_special(&alternative) == count_special(&pattern)
            && let Ok(glob) = Glob::new(&alternative)
        {
            globs.push(glob);
        }
    }
    Ok(globs)
}

/// Replaces each `{variable}` of a URI template with `*`, because a glob would parse the braces as
/// an alternation. `{a,b}` remains an alternation, and `{?a,b}` is a template expression.
fn replace_template_variables(text: &str) -> String {
    let mut parts = text.split('{');
    let mut pattern = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}') {
            Some((variable, rest))
                if !variable.contains(',') || variable.starts_with(['?', '&']) =>
            {
                if !pattern.ends_with('*') {
                    pattern.push('*');
                }
                pattern.push_str(rest);
            }
            _ => {
                pattern.push('{');
                pattern.push_str(part);
            }
        }
    }
    pattern
}

/// A compiled glob, with fast paths for the common forms.
#[derive(Debug, Clone)]
pub(super) enum Glob {
    Any,
    Exact(String),
    /// A glob whose only special character is one `*`.
    SingleWildcard {
        prefix: String,
        suffix: String,
    },
    General(GlobMatcher),
}

impl Glob {
    const SPECIAL_CHARS: [char; 5] = ['*', '?', '[', '{', '\\'];

    pub fn new(text: &str) -> Result<Glob, PatternError> {
        if text == "*" {
            return Ok(Glob::Any);
        }
        if !text.contains(Glob::SPECIAL_CHARS) {
            return Ok(Glob::Exact(text.into()));
        }
        let is_literal = |part: &str| !part.contains(Glob::SPECIAL_CHARS) && !part.contains('}');
        if let Some((prefix, suffix)) = text.split_once('*')
            && is_literal(prefix)
            && is_literal(suffix)
        {
            return Ok(Glob::SingleWildcard { prefix: prefix.into(), suffix: suffix.into() });
        }
        let glob = GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build()?;
        Ok(Glob::General(glob.compile_matcher()))
    }

    #[inline(always)]
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Glob::Any => true,
            Glob::Exact(exact) => exact == name,
            // Compares byte by byte, because most names in a large catalog differ in the first
            // byte, and a call to `memcmp` would cost more than that comparison.
            Glob::SingleWildcard { prefix, suffix } => {
                let is_equal = |(expected, actual): (u8, u8)| expected == actual;
                name.len() >= prefix.len() + suffix.len()
                    && prefix.bytes().zip(name.bytes()).all(is_equal)
                    && suffix.bytes().rev().zip(name.bytes().rev()).all(is_equal)
            }
            Glob::General(glob) => glob.is_match(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_wildcard_fast_path_agrees_with_globset() {
        for pattern in ["a*", "*a", "ab*ba", "a/*", "*/a", "é*]"] {
            let glob = Glob::new(pattern).unwrap();
            let reference = GlobBuilder::new(pattern).build().unwrap().compile_matcher();
            for name in ["", "a", "A", "aba", "abba", "ab/\nba", "a/", "a/b/a", "/a", "é]"] {
                assert_eq!(glob.matches(name), reference.is_match(name), "{pattern} {name}");
            }
        }
    }
}
