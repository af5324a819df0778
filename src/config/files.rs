//! Reads `gateway.toml` and the files that it refers to, and records their contents.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;

use super::{
    diagnostic::{Diagnostic, find_line_number},
    expand::escape,
};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReadError {
    /// Holds the message of the `io::Error`, because the watcher clones and compares read results.
    #[error("{0}")]
    Io(String),
    #[error("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    InvalidEncoding { line: usize },
}

impl ReadError {
    pub fn to_diagnostic(&self, path: &Path) -> Diagnostic {
        Diagnostic::new(path, None, &format!("cannot read the file: {self}"))
    }
}

/// The contents of every file that a configuration depends on. Each file is read at most once, and
/// the watcher detects a change by comparing two values of this type.
#[derive(Clone, PartialEq)]
pub struct ConfigFiles {
    /// The first entry is `gateway.toml`. Texts have LF line endings.
    files: IndexMap<PathBuf, Result<String, ReadError>>,
}

impl ConfigFiles {
    /// Reads the `gateway.toml` at `path`. A read error is reported when the value is resolved.
    pub fn read(path: &Path) -> ConfigFiles {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let text = read_normalized_text(&path);
        ConfigFiles { files: IndexMap::from([(path, text)]) }
    }

    /// Builds the configuration of `stdio --url`: one remote server with no prefix. The values of
    /// `headers` may contain references.
    pub fn from_url(url: &str, headers: toml::Table) -> ConfigFiles {
        let url = toml::Value::from(escape(url));
        let headers = toml::Value::from(headers);
        let text = format!("servers.remote = {{ prefix = '', url = {url}, headers = {headers} }}");
        ConfigFiles::from_text(Path::new("--url"), text)
    }

    /// Uses `text` as the contents of the `gateway.toml` at `path`, which is not read.
    pub fn from_text(path: &Path, text: String) -> ConfigFiles {
        ConfigFiles { files: IndexMap::from([(path.to_owned(), Ok(text))]) }
    }

    /// The path of `gateway.toml`.
    pub fn path(&self) -> &Path {
        self.paths().next().expect("every constructor inserts the path of gateway.toml")
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Returns the recorded contents of `path`, reading and recording them on first use.
    pub(super) fn read_text(&mut self, path: &Path) -> Result<String, ReadError> {
        self.files.entry(path.to_owned()).or_insert_with(|| read_normalized_text(path)).clone()
    }

    /// Reads the same files again. A pipe cannot be read twice, so it keeps its recorded contents.
    pub(super) fn reread_files(&self) -> ConfigFiles {
        let files = self.files.iter().map(|(path, recorded)| {
            let is_pipe = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
            let text = if is_pipe { recorded.clone() } else { read_normalized_text(path) };
            (path.clone(), text)
        });
        ConfigFiles { files: files.collect() }
    }
}

fn read_normalized_text(path: &Path) -> Result<String, ReadError> {
    Ok(read_file(path)?.text.replace("\r\n", "\n"))
}

pub struct FileContents {
    pub bytes: Vec<u8>,
    /// The decoded text, without a BOM and with its original line endings.
    pub text: String,
}

/// Reads a text file in UTF-8, or in UTF-16 if it starts with a BOM.
pub fn read_file(path: &Path) -> Result<FileContents, ReadError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ReadError::Io(error.to_string()))?;
    if record_limit_hit!(MAX_FILE_BYTES, bytes.len() as u64 > MAX_FILE_BYTES) {
        return Err(ReadError::TooLarge);
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without a BOM decodes as UTF-8 with NUL characters.
    let is_invalid =
        |character| character == '\0' || has_errors && character == char::REPLACEMENT_CHARACTER;
    if let Some(offset) = text.find(is_invalid) {
        return Err(ReadError::InvalidEncoding { line: find_line_number(&text, offset) });
    }
    Ok(FileContents { text: text.into_owned(), bytes })
}
