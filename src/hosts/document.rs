//! Edits a host's JSONC or TOML file while preserving its comments, layout and encoding.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use indexmap::IndexMap;
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item};

use super::jsonc;
use crate::config::{Diagnostic, edit, find_line_number, read_file};

/// A host's file and the pending edits to it.
///
/// A `container` is the path of keys to a table of servers. In TOML it has exactly one key.
pub struct HostDocument {
    pub path: PathBuf,
    /// `None` if the file did not exist.
    pub original_bytes: Option<Vec<u8>>,
    pub original_text: String,
    /// The parsed `original_text`. Edits do not update it.
    pub settings: Value,
    /// The text with all edits applied.
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("{} has changed since it was read; close the host and try again", path.display())]
    ConcurrentChange { path: PathBuf },
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
}

impl HostDocument {
    /// Reads and parses `path`. A missing file is treated as empty.
    pub fn read(path: &Path) -> Result<HostDocument, Diagnostic> {
        if !path.exists() {
            return HostDocument::parse(path, String::new());
        }
        let contents = read_file(path).map_err(|error| error.to_diagnostic(path))?;
        let document = HostDocument::parse(path, contents.text)?;
        Ok(HostDocument { original_bytes: Some(contents.bytes), ..document })
    }

    /// Parses `text` as TOML if `path` ends in `.toml`, and otherwise as JSONC.
    pub fn parse(path: &Path, text: String) -> Result<HostDocument, Diagnostic> {
        let settings = if is_toml(path) {
            toml::from_str(&text).map_err(|error| {
                let line = error.span().map(|span| find_line_number(&text, span.start));
                Diagnostic::new(path, line, &format!("this is not valid TOML: {}", error.message()))
            })?
        } else {
            jsonc::parse(&text).map_err(|error| {
                let message = format!("this is not valid JSON: {}", error.kind());
                Diagnostic::new(path, Some(error.line_display()), &message)
            })?
        };
        if !matches!(settings, Value::Object(_) | Value::Null) {
            return Err(Diagnostic::new(path, Some(1), "this is not a JSON object"));
        }
        Ok(HostDocument {
            path: path.into(),
            original_bytes: None,
            original_text: text.clone(),
            settings,
            text,
        })
    }

    pub(super) fn is_modified(&self) -> bool {
        self.text != self.original_text
    }

    /// Removes the entries `names`. Returns the source text of each by its name, in the form that
    /// [`Self::restore_entries`] accepts.
    pub(super) fn remove_entries(
        &mut self,
        container: &[String],
        names: &[&str],
    ) -> IndexMap<String, String> {
        if !is_toml(&self.path) {
            return jsonc::remove(&mut self.text, container, names);
        }
        let remove_entry = |document: &mut DocumentMut, name: &str| {
            let item = edit::remove_entry(document, &container[0], name)?;
            let mut snippet = DocumentMut::new();
            edit::get_or_insert_table(snippet.as_table_mut(), &container[0])
                .ok()?
                .insert(name, item);
            Some((name.to_owned(), snippet.to_string()))
        };
        self.edit_toml(|document| {
            Some(names.iter().filter_map(|name| remove_entry(document, name)).collect())
        })
        .unwrap_or_default()
    }

    /// Inserts entries from their source text. Returns `None` if that is not possible.
    pub(super) fn restore_entries(&mut self, container: &[String], sources: &[&str]) -> Option<()> {
        if !is_toml(&self.path) {
            return jsonc::insert(&mut self.text, container, &|newline, _| {
                sources.join(&format!(",{newline}"))
            });
        }
        let entries = sources.iter().map(|source| parse_toml_entry(source, container.first()?));
        self.insert_toml_entries(container, entries.collect::<Option<_>>()?)
    }

    /// Inserts a new entry. Returns `None` if `container` is not a table.
    pub(super) fn insert_entry(
        &mut self,
        container: &[String],
        name: &str,
        entry: &Map<String, Value>,
    ) -> Option<()> {
        if is_toml(&self.path) {
            let item = Item::Table(edit::json_to_table(entry));
            return self.insert_toml_entries(container, vec![(name.into(), item)]);
        }
        jsonc::insert(&mut self.text, container, &|newline, indent| {
            let lines: Vec<_> = entry
                .iter()
                .map(|(key, value)| {
                    format!("{newline}{indent}{}: {value}", Value::from(key.as_str()))
                })
                .collect();
            format!("{}: {{{}{newline}}}", Value::from(name), lines.join(","))
        })
    }

    /// Removes the top-level `key` if it is an empty object. An implicit TOML table needs no
    /// removal, because it is not written when it is empty.
    pub(super) fn remove_if_empty(&mut self, key: &str) {
        if !is_toml(&self.path)
            && let Ok(settings) = jsonc::parse(&self.text)
            && settings[key].as_object().is_some_and(Map::is_empty)
        {
            jsonc::remove(&mut self.text, &[], &[key]);
        }
    }

    fn insert_toml_entries(
        &mut self,
        container: &[String],
        entries: Vec<(String, Item)>,
    ) -> Option<()> {
        self.edit_toml(|document| {
            let servers = edit::get_or_insert_table(document.as_table_mut(), &container[0]).ok()?;
            for (name, item) in entries {
                servers.insert(&name, item);
            }
            Some(())
        })
    }

    /// Applies `edit` to the parsed text. The text is unchanged if `edit` returns `None`.
    fn edit_toml<T>(&mut self, edit: impl FnOnce(&mut DocumentMut) -> Option<T>) -> Option<T> {
        let mut document = self.text.replace("\r\n", "\n").parse().ok()?;
        let result = edit(&mut document)?;
        let line_ending = if self.original_text.contains("\r\n") { "\r\n" } else { "\n" };
        self.text = document.to_string().replace('\n', line_ending);
        Some(result)
    }

    /// Encodes the edited text with the original file's encoding and BOM.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Some((encoding, _)) = self.original_bytes.as_deref().and_then(Encoding::for_bom) else {
            return self.text.clone().into();
        };
        let text = format!("\u{feff}{}", self.text);
        if encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }

    /// Writes the edited text, unless the host has written to the file since it was read.
    pub(super) fn save(&self) -> Result<(), SaveError> {
        if fs::read(&self.path).ok() != self.original_bytes {
            return Err(SaveError::ConcurrentChange { path: self.path.clone() });
        }
        edit::replace_file(&self.path, &self.to_bytes())
            .map_err(|source| SaveError::Write { path: self.path.clone(), source })
    }
}

/// Parses a TOML document that has one entry under `container_key`, and returns its name and value.
fn parse_toml_entry(source: &str, container_key: &str) -> Option<(String, Item)> {
    let snippet: DocumentMut = source.parse().ok()?;
    let (name, item) = snippet.get(container_key)?.as_table_like()?.iter().next()?;
    let mut item = item.clone();
    // The positions refer to the snippet, and would reorder the tables of the host's file.
    edit::visit_tables(&mut item, &mut |table| table.set_position(None));
    Some((name.to_owned(), item))
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
