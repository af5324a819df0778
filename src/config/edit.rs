//! Edits configuration files while preserving their comments, layout and permissions.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::Value as JsonValue;
use toml_edit::{Decor, DocumentMut, Item, Table, TableLike, Value};

use super::{
    diagnostic::{ConfigErrors, Diagnostic},
    environment::Environment,
    files::{ConfigFiles, read_file},
    load::Config,
};

/// The maximum length of a chain of symbolic links, counted in paths.
const MAX_SYMLINK_DEPTH: usize = 16;

/// A pending change to `gateway.toml`, which is saved only if the result is valid.
pub struct ConfigEditor {
    pub path: PathBuf,
    pub document: DocumentMut,
    /// The text before the change, with LF line endings. It is empty if the file does not exist.
    pub original_text: String,
    has_crlf: bool,
    environment: Environment,
    /// Excludes other editors. The lock is on the directory because saving replaces the file.
    _directory_lock: Option<fs::File>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{key}` is not a table")]
pub struct NotATableError {
    key: String,
}

impl ConfigEditor {
    /// Waits for other editors to finish, then reads `path`. A missing file is treated as empty.
    pub fn open(path: &Path, environment: &Environment) -> Result<ConfigEditor, ConfigErrors> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let directory_lock = lock_parent_directory(&path);
        let environment = Environment { without_secrets: true, ..environment.clone() };
        let text = if path.exists() {
            read_file(&path).map_err(|error| error.to_diagnostic(&path))?.text
        } else {
            String::new()
        };
        let original_text = text.replace("\r\n", "\n");
        let Ok(document) = original_text.parse() else {
            // The loader reports a syntax error with its line and a fix.
            Config::load(&path, &environment)?;
            return Err(Diagnostic::new(&path, None, "cannot parse the file for editing").into());
        };
        Ok(ConfigEditor {
            path,
            document,
            original_text,
            has_crlf: text.contains('\r'),
            environment,
            _directory_lock: directory_lock,
        })
    }

    /// Builds an error that refers to the edited file.
    pub fn make_error(&self, message: &str) -> ConfigErrors {
        Diagnostic::new(&self.path, None, message).into()
    }

    /// Resolves the edited document without saving it.
    pub fn validate(&self) -> Result<Config, ConfigErrors> {
        self.resolve_text(self.document.to_string())
    }

    /// Resolves `text` as if it were the contents of the edited file.
    pub fn resolve_text(&self, text: String) -> Result<Config, ConfigErrors> {
        Config::resolve(&mut ConfigFiles::from_text(&self.path, text), &self.environment)
    }

    /// Validates the document and, if it has changed, writes it with the original line endings.
    pub fn save(&self) -> Result<Config, ConfigErrors> {
        let config = self.validate()?;
        let text = self.document.to_string();
        if text != self.original_text {
            let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
            replace_file(&self.path, text.as_bytes())
                .map_err(|error| self.make_error(&format!("cannot write the file: {error}")))?;
        }
        Ok(config)
    }
}

/// Locks the directory that contains `path`. Editing proceeds without a lock if the directory does
/// not exist yet or the platform cannot lock it.
fn lock_parent_directory(path: &Path) -> Option<fs::File> {
    let directory = fs::File::open(resolve_symlinks(path).parent()?).ok()?;
    directory.lock().ok()?;
    Some(directory)
}

/// Returns the case-insensitive `key` as `table` spells it, or unchanged if `table` lacks it.
pub fn find_key_spelling(table: &dyn TableLike, key: &str) -> String {
    let mut existing_keys = table.iter().map(|(existing_key, _)| existing_key);
    existing_keys.find(|existing_key| existing_key.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

/// Returns the table under the case-insensitive `key`, inserting an implicit table if necessary.
pub fn get_or_insert_table<'a>(
    parent: &'a mut dyn TableLike,
    key: &str,
) -> Result<&'a mut dyn TableLike, NotATableError> {
    let spelling = find_key_spelling(parent, key);
    if !parent.contains_key(&spelling) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(&spelling, Item::Table(table));
    }
    parent
        .get_mut(&spelling)
        .and_then(Item::as_table_like_mut)
        .ok_or_else(|| NotATableError { key: key.into() })
}

/// Converts JSON to an inline TOML value. TOML has no null, so nulls are omitted.
pub fn json_to_value(json: &JsonValue) -> Option<Value> {
    Some(match json {
        JsonValue::Null => return None,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64()?.into(),
        },
        JsonValue::String(text) => text.into(),
        JsonValue::Array(items) => items.iter().filter_map(json_to_value).collect(),
        JsonValue::Object(fields) => {
            fields.iter().filter_map(|(key, json)| Some((key, json_to_value(json)?))).collect()
        }
    })
}

/// Converts a JSON object to a TOML table with a header and one line per field.
pub fn json_to_table(fields: &serde_json::Map<String, JsonValue>) -> Table {
    fields.iter().filter_map(|(key, json)| Some((key, json_to_value(json)?))).collect()
}

/// Removes and returns the entry `name` of the top-level table `parent_key`. The comments above the
/// entry stay in the document, because they may also describe the entries that follow it.
pub fn remove_entry(document: &mut DocumentMut, parent_key: &str, name: &str) -> Option<Item> {
    let parent = get_or_insert_table(document.as_table_mut(), parent_key).ok()?;
    let mut comments = get_prefix(parent.key(name)?.leaf_decor());
    let mut removed = parent.remove(name)?;

    // If the entry has a `[header]`, the comments are attached to it and not to the key.
    let mut position = None;
    visit_tables(&mut removed, &mut |table| {
        if position.is_none() && table.position().is_some() {
            position = table.position();
            comments = get_prefix(table.decor());
            table.decor_mut().set_prefix("\n");
        }
    });
    if comments.contains('#') {
        reattach_comments(document, comments, position);
    }
    Some(removed)
}

/// Puts `comments` above the first table after `position`, or else at the end of `document`.
fn reattach_comments(document: &mut DocumentMut, mut comments: String, position: Option<isize>) {
    let mut positions = Vec::new();
    visit_tables(document.as_item_mut(), &mut |table| positions.extend(table.position()));
    let next_position =
        position.and_then(|removed| positions.into_iter().filter(|other| *other > removed).min());

    if next_position.is_none() {
        document.set_trailing(comments + document.trailing().as_str().unwrap_or_default());
        return;
    }
    visit_tables(document.as_item_mut(), &mut |table| {
        if table.position() == next_position {
            let prefix = std::mem::take(&mut comments) + &get_prefix(table.decor());
            table.decor_mut().set_prefix(prefix);
        }
    });
}

/// Returns the whitespace and comments that precede a key or a table header.
fn get_prefix(decor: &Decor) -> String {
    decor.prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default().to_owned()
}

/// Calls `visitor` on every table in `item` that is not inline, parents before children.
pub fn visit_tables(item: &mut Item, visitor: &mut impl FnMut(&mut Table)) {
    let tables = match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
        _ => return,
    };
    for table in tables {
        visitor(table);
        for (_, child) in table.iter_mut() {
            visit_tables(child, visitor);
        }
    }
}

/// Follows symbolic links from `path`. Unlike `canonicalize`, the target does not have to exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    let follow_link = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    std::iter::successors(std::path::absolute(path).ok(), follow_link)
        .take(MAX_SYMLINK_DEPTH)
        .last()
        .unwrap_or_default()
}

/// Atomically replaces the contents of `path`. A symbolic link remains a link, and an existing file
/// keeps its permissions and, where possible, its owner.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = resolve_symlinks(path);
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    let mut builder = tempfile::Builder::new();
    // A new file gets the usual mode, less the umask, instead of a temporary file's 0600.
    #[cfg(unix)]
    if !path.exists() {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut file = builder.prefix(".trunkline").tempfile_in(path.parent().unwrap_or(&path))?;
    if let Ok(metadata) = path.metadata() {
        file.as_file().set_permissions(metadata.permissions())?;
        // After an edit under sudo, the service account must still be able to read the file.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let _ = fchown(file.as_file(), Some(metadata.uid()), Some(metadata.gid()));
        }
    }
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
