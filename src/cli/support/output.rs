//! Writes results to stdout, and warnings and errors to stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use super::error::CliError;
use crate::{
    config::{ConfigErrors, Diagnostic},
    secret,
};

const MAX_ERROR_CHARS: usize = 8000;

/// Prints `error` to stderr and returns the process's exit status.
pub fn report_error(error: &CliError) -> ExitCode {
    match error {
        CliError::Config(ConfigErrors(diagnostics)) => {
            for diagnostic in diagnostics {
                print_diagnostic("error", diagnostic);
            }
        }
        CliError::Reported(_) => {}
        _ => print_stderr(&format!(
            "error: {}",
            secret::sanitize_excerpt(&error.to_string(), MAX_ERROR_CHARS)
        )),
    }
    ExitCode::from(error.exit_status() as u8)
}

/// Prints `text` and a newline to stdout, without escaping.
pub fn print(text: impl Display) -> Result<(), CliError> {
    ignore_broken_pipe(writeln!(io::stdout(), "{text}"))
}

/// Prints `text` as one line with control characters escaped. Use it for text from a file or a server.
pub fn print_escaped(text: &str) -> Result<(), CliError> {
    print(secret::escape_controls(text))
}

/// Prints each of `notes` to stdout as an escaped `note:` line.
pub fn print_notes(notes: &[String]) -> Result<(), CliError> {
    notes.iter().try_for_each(|note| print_escaped(&format!("note: {note}")))
}

pub fn print_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints `diagnostic` to stderr, with its help text on a second line.
pub fn print_diagnostic(severity: &str, diagnostic: &Diagnostic) {
    let mut diagnostic = diagnostic.clone();
    let help = diagnostic.help.take();
    print_stderr(&format!("{severity}: {diagnostic}"));
    if let Some(help) = help {
        print_stderr(&format!("  help: {help}"));
    }
}

/// Treats a closed stdout as success, because readers such as `head` close the pipe on purpose.
pub fn ignore_broken_pipe(result: io::Result<()>) -> Result<(), CliError> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Formats `names` as a comma-separated list with each name in backticks.
pub fn join_quoted<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// Escapes the control characters of `text` except for its line breaks.
pub fn escape_lines(text: &str) -> String {
    text.lines().map(secret::escape_controls).collect::<Vec<_>>().join("\n")
}
