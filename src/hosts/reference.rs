//! Translates the references in a host's strings to the `${…}` syntax of `gateway.toml`.

use std::{path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use super::host::Host;
use crate::config::expand::{ReferenceError, Segment, escape, parse_segments, split_default};

/// The prefix of the environment variable that replaces VS Code's `${input:ID}`.
pub const INPUT_VARIABLE_PREFIX: &str = "INPUT_";

/// Matches `${…}` (group 1), `$NAME` (group 2), `%NAME%` (group 3) or any other `$`.
static REFERENCE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^{}]*)\}|\$([A-Za-z_][A-Za-z0-9_]*)|%([A-Za-z_][A-Za-z0-9_]*)%|\$")
        .expect("the regular expression is valid")
});

/// The forms of reference that a host expands.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// None: every string is literal.
    Literal,
    /// `${VAR}` and `${VAR:-default}`.
    Braces,
    /// Those of `Braces`, `$VAR` and, on Windows, `%VAR%`.
    Shell,
    /// VS Code's variables, such as `${env:VAR}`, `${input:ID}` and `${workspaceFolder}`.
    Editor,
    /// `${env:VAR}` and `${file:PATH}`.
    Windsurf,
    /// Every `${…}` form of a host or of `gateway.toml`, for a file whose host is unknown.
    Any,
}

#[derive(Debug, thiserror::Error)]
pub enum TranslateError {
    #[error("only its host can resolve ${{{reference}}}")]
    HostOnly { reference: String },
    #[error("${{{reference}}} is not valid: {reason}")]
    Invalid { reference: String, reason: ReferenceError },
}

impl Dialect {
    pub fn for_host(host: Option<Host>) -> Dialect {
        match host {
            Some(Host::ClaudeDesktop | Host::Codex | Host::Zed) => Dialect::Literal,
            Some(Host::ClaudeCode) => Dialect::Braces,
            Some(Host::Gemini) => Dialect::Shell,
            Some(Host::Cursor | Host::Vscode) => Dialect::Editor,
            Some(Host::Windsurf) => Dialect::Windsurf,
            None => Dialect::Any,
        }
    }

    /// Returns the string that means in `gateway.toml` what `text` means to the host. `project` is
    /// the directory that the host's file belongs to, if any.
    pub fn translate(self, text: &str, project: Option<&Path>) -> Result<String, TranslateError> {
        let mut translated = String::new();
        let mut copied_until = 0;
        for captures in REFERENCE_REGEX.captures_iter(text) {
            let matched = captures.get_match();
            let replacement = match self.get_reference_body(&captures) {
                Some(body) => self.translate_reference(body, project)?,
                None => None,
            };
            translated.push_str(&text[copied_until..matched.start()]);
            translated.push_str(&replacement.unwrap_or_else(|| escape(matched.as_str())));
            copied_until = matched.end();
        }
        translated.push_str(&text[copied_until..]);
        Ok(translated)
    }

    fn get_reference_body<'a>(self, captures: &Captures<'a>) -> Option<&'a str> {
        let mut body = captures.get(1);
        if self == Dialect::Shell {
            body = body.or(captures.get(2)).or(captures.get(3).filter(|_| cfg!(windows)));
        }
        Some(body?.as_str())
    }

    /// Translates the `body` of `${body}`. Returns `None` if the host treats it as literal text.
    fn translate_reference(
        self,
        body: &str,
        project: Option<&Path>,
    ) -> Result<Option<String>, TranslateError> {
        use Dialect::{Any, Braces, Editor, Shell, Windsurf};

        let host_only = || TranslateError::HostOnly { reference: body.into() };
        // `env:VAR` has a namespace, and `VAR:-default` does not.
        let namespaced = body.split_once(':').filter(|(_, rest)| !rest.starts_with('-'));
        let translated = match (self, namespaced, body) {
            (Editor | Windsurf | Any, Some(("env", name)), _) => {
                translate_variable(name).ok_or_else(host_only)?
            }
            (Windsurf | Any, Some(("file", path)), _) => Segment::File(&escape(path)).to_string(),
            (Editor | Any, Some(("input", id)), _) => {
                let name = get_input_variable_name(id);
                format!("${{{name}:-{}}}", Segment::Secret(&name))
            }
            (Editor | Any, _, "workspaceFolder" | "workspaceRoot") => format_project(project),
            (Braces, ..) if split_default(body).0 == "CLAUDE_PROJECT_DIR" => {
                format_project(project)
            }
            (Editor | Any, _, "workspaceFolderBasename") => {
                escape(&project.and_then(Path::file_name).ok_or_else(host_only)?.to_string_lossy())
            }
            (Editor | Any, _, "userHome") if cfg!(windows) => "${USERPROFILE}".into(),
            (Editor | Any, _, "userHome") => "${HOME}".into(),
            (Editor | Any, _, "pathSeparator" | "/") => std::path::MAIN_SEPARATOR.into(),
            (Editor | Any, Some(("config" | "command" | "workspaceFolder", _)), _) => {
                return Err(host_only());
            }
            (Any, Some(("secret", _)), _) | (Any, _, "project" | "instance" | "trunkline") => {
                let reference = format!("${{{body}}}");
                parse_segments(&reference)
                    .map_err(|reason| TranslateError::Invalid { reference: body.into(), reason })?;
                reference
            }
            (Braces | Shell | Any, ..) => return Ok(translate_variable(body)),
            _ => return Ok(None),
        };
        Ok(Some(translated))
    }

    /// Returns the host's syntax for the environment variable `name`, if the host has one.
    pub(super) fn format_variable(self, name: &str) -> Option<String> {
        match self {
            Dialect::Literal => None,
            Dialect::Editor | Dialect::Windsurf => Some(format!("${{env:{name}}}")),
            Dialect::Braces | Dialect::Shell | Dialect::Any => Some(format!("${{{name}}}")),
        }
    }
}

/// Translates `NAME` or `NAME:-default`. Returns `None` if `gateway.toml` would not parse `NAME` as
/// an environment variable.
fn translate_variable(body: &str) -> Option<String> {
    let (name, default) = split_default(body);
    let default = default.map(escape);
    let reference = Segment::Variable { name, default: default.as_deref() }.to_string();
    let is_variable =
        matches!(parse_segments(&reference).as_deref(), Ok([_, Segment::Variable { .. }, _]));
    is_variable.then_some(reference)
}

fn format_project(project: Option<&Path>) -> String {
    match project {
        Some(directory) => escape(&directory.to_string_lossy()),
        None => Segment::Project.to_string(),
    }
}

/// Returns the name of the environment variable, and of the secret, that replaces `${input:id}`.
pub fn get_input_variable_name(id: &str) -> String {
    let name = id.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("{INPUT_VARIABLE_PREFIX}{name}")
}

/// A part of a `gateway.toml` string that [`rewrite_fragments`] can replace.
pub enum Fragment<'a> {
    /// A maximal run of literal text, unescaped.
    Literal(&'a str),
    /// A reference to the environment variable with this name.
    Variable(&'a str),
    /// A reference to the secret with this name.
    Secret(&'a str),
}

/// Calls `replace` on each fragment of `text`, including those in default values, and substitutes
/// each result, which must be in the syntax of `gateway.toml`. `None` keeps the fragment, with its
/// escapes normalized. If `text` has a malformed reference, it is returned unchanged.
pub fn rewrite_fragments(
    text: &str,
    replace: &mut dyn FnMut(Fragment) -> Option<String>,
) -> String {
    let Ok(segments) = parse_segments(text) else { return text.into() };
    let mut segments = segments.into_iter().peekable();
    let mut rewritten = String::new();
    while let Some(segment) = segments.next() {
        let replacement = match segment {
            Segment::Literal(first) => {
                let mut literal = first.to_owned();
                while let Some(Segment::Literal(next)) = segments.peek() {
                    literal.push_str(next);
                    segments.next();
                }
                replace(Fragment::Literal(&literal)).unwrap_or_else(|| escape(&literal))
            }
            Segment::Variable { name, default } => {
                let default = default.map(|default| rewrite_fragments(default, replace));
                replace(Fragment::Variable(name)).unwrap_or_else(|| {
                    Segment::Variable { name, default: default.as_deref() }.to_string()
                })
            }
            Segment::Secret(name) => {
                replace(Fragment::Secret(name)).unwrap_or_else(|| segment.to_string())
            }
            _ => segment.to_string(),
        };
        rewritten.push_str(&replacement);
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_translates_its_references_and_escapes_the_others() {
        let text = "$A ${B} ${C:-$x} ${env:D} ${file:/f} ${workspaceFolder} ${secret:E} $$";
        #[rustfmt::skip]
        let cases = [
            (Dialect::Literal, "$$A $${B} $${C:-$$x} $${env:D} $${file:/f} $${workspaceFolder} $${secret:E} $$$$"),
            (Dialect::Braces, "$$A ${B} ${C:-$$x} $${env:D} $${file:/f} ${workspaceFolder} $${secret:E} $$$$"),
            (Dialect::Shell, "${A} ${B} ${C:-$$x} $${env:D} $${file:/f} ${workspaceFolder} $${secret:E} $$$$"),
            (Dialect::Editor, "$$A $${B} $${C:-$$x} ${D} $${file:/f} ${project} $${secret:E} $$$$"),
            (Dialect::Windsurf, "$$A $${B} $${C:-$$x} ${D} ${file:/f} $${workspaceFolder} $${secret:E} $$$$"),
            (Dialect::Any, "$$A ${B} ${C:-$$x} ${D} ${file:/f} ${project} ${secret:E} $$$$"),
        ];
        for (dialect, expected) in cases {
            assert_eq!(dialect.translate(text, None).unwrap(), expected);
            assert_eq!(rewrite_fragments(expected, &mut |_| None), expected);
        }
    }
}
