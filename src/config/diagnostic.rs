//! Errors and warnings about a configuration file.
//!
//! A diagnostic gives a line number but never quotes the line, which may contain a secret.

use std::{fmt, path::Path};

use crate::secret;

/// The length at which a diagnostic's `message` and `help` are truncated.
const MAX_MESSAGE_CHARS: usize = 2000;

/// One error or warning. The serialized fields are part of the CLI's `--json` output.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Diagnostic {
    /// The file's path. It is a string because JSON cannot represent a path that is not UTF-8.
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
    /// The most likely fix.
    pub help: Option<String>,
    #[serde(skip)]
    pub kind: DiagnosticKind,
    /// Whether this warning means that a restriction, such as a `deny`, may have no effect.
    #[serde(skip)]
    pub is_policy_gap: bool,
}

/// The categories of diagnostic that `doctor` treats specially.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// A server is disabled because one of its references does not resolve.
    ServerDisabled,
    /// A pattern matches no server, tool, prompt or resource.
    UnmatchedPattern,
    /// A rule or a fixed argument names a parameter that the tool does not have.
    UnknownParameter,
    Other,
}

impl Diagnostic {
    /// Creates a diagnostic, with secrets and control characters removed from `message`.
    pub fn new(file: impl AsRef<Path>, line: Option<usize>, message: &str) -> Diagnostic {
        Diagnostic {
            file: file.as_ref().display().to_string(),
            line,
            message: secret::sanitize_excerpt(message, MAX_MESSAGE_CHARS),
            help: None,
            kind: DiagnosticKind::Other,
            is_policy_gap: false,
        }
    }

    pub fn with_kind(self, kind: DiagnosticKind) -> Diagnostic {
        Diagnostic { kind, ..self }
    }

    pub fn with_help(mut self, help: impl AsRef<str>) -> Diagnostic {
        self.set_help(help);
        self
    }

    pub fn set_help(&mut self, help: impl AsRef<str>) {
        self.help = Some(secret::sanitize_excerpt(help.as_ref(), MAX_MESSAGE_CHARS));
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(formatter, ":{line}")?;
        }
        write!(formatter, ": {}", self.message)?;
        if let Some(help) = &self.help {
            write!(formatter, "; {help}")?;
        }
        Ok(())
    }
}

/// The errors that make a configuration unusable. The list is never empty.
#[derive(Debug)]
pub struct ConfigErrors(pub Vec<Diagnostic>);

impl From<Diagnostic> for ConfigErrors {
    fn from(diagnostic: Diagnostic) -> ConfigErrors {
        ConfigErrors(vec![diagnostic])
    }
}

/// Returns a "did you mean" hint for the candidate that is most similar to `word`, or `None` if
/// there are no candidates.
pub fn suggest_nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let word = word.to_lowercase();
    let (_, nearest) = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .max_by(|(left, _), (right, _)| left.total_cmp(right))?;
    Some(format!("did you mean `{nearest}`?"))
}

/// Returns the 1-based number of the line that contains the byte at `offset`.
pub fn find_line_number(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

#[cfg(all(test, unix))]
mod tests {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    use super::*;

    #[test]
    fn serializes_a_path_that_is_not_utf8() {
        let diagnostic = Diagnostic::new(OsStr::from_bytes(b"a\xff"), None, "message");
        assert_eq!(serde_json::json!(diagnostic)["file"], "a\u{fffd}");
    }
}
