//! Formats the changes that `--dry-run` shows.

use std::path::Path;

use super::{error::CliError, output};
use crate::{config::edit::ConfigEditor, hosts::HostDocument, secret};

/// Returns a unified diff of the file at `path` with secrets masked, or an empty string if it is unchanged.
pub fn format_masked_diff(path: &Path, old_text: &str, new_text: &str) -> String {
    let diff = similar::TextDiff::from_lines(old_text, new_text).unified_diff().to_string();
    if diff.is_empty() {
        return diff;
    }
    let settings = [old_text, new_text].map(|text| {
        HostDocument::parse(path, text.into()).map(|document| document.settings).unwrap_or_default()
    });
    let masked_diff = secret::mask_diff(&diff, &settings);
    output::escape_lines(&format!("--- {0}\n+++ {0}\n{masked_diff}", path.display()))
}

/// Returns the masked diff of the unsaved changes in `editor`.
pub fn format_config_diff(editor: &ConfigEditor) -> String {
    format_masked_diff(&editor.path, &editor.original_text, &editor.document.to_string())
}

/// Validates the unsaved changes in `editor` and prints them.
pub fn print_dry_run(editor: &ConfigEditor) -> Result<(), CliError> {
    editor.validate()?;
    output::print(format_args!("{}\nNothing was written.", format_config_diff(editor)))
}
