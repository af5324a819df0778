//! Reads and writes `gateway.lock`, which lists the approved tool definitions.
//!
//! The file stores complete definitions and no digests, so the text that a reviewer reads is the
//! text that the gateway compares.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    path::{Path, PathBuf},
};

use super::{
    diagnostic::Diagnostic,
    files::{ConfigFiles, ReadError},
};
use crate::protocol::{
    Json, Object, Value,
    pretty::{Layout, format_json, quote_string},
};

pub(super) const LOCK_FILE_NAME: &str = "gateway.lock";
const FORMAT_VERSION: i64 = 1;

/// Maps each `server/tool` to its definition, as formatted by [`LockFile::format_entry`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LockFile(pub BTreeMap<String, String>);

/// Maps the name of each approved tool of one server to the digest of its entry.
#[derive(Debug, Clone, PartialEq)]
pub struct ApprovedTools(HashMap<String, blake3::Hash>);

#[derive(Debug, thiserror::Error)]
enum LockFileError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("it has a merge conflict")]
    MergeConflict,
    #[error("it is not valid JSON ({detail})")]
    InvalidJson { detail: String },
    #[error("its `version` is {0}, which needs a later release of Trunkline")]
    UnsupportedVersion(i64),
    #[error("it needs `\"version\": {FORMAT_VERSION}` and a `tools` object")]
    MissingField,
}

impl LockFile {
    pub fn path_for_config(config_path: &Path) -> PathBuf {
        config_path.with_file_name(LOCK_FILE_NAME)
    }

    /// Returns `None` if the lock file does not exist. Its path is added to `files` in either case,
    /// so that creating the file triggers a reload.
    pub(super) fn read(files: &mut ConfigFiles) -> Result<Option<LockFile>, Diagnostic> {
        let path = LockFile::path_for_config(files.path());
        let parsed = match files.read_text(&path) {
            Ok(text) => LockFile::parse(text),
            Err(_) if path.symlink_metadata().is_err() => return Ok(None),
            Err(error) => Err(error.into()),
        };
        parsed.map(Some).map_err(|error| {
            Diagnostic::new(path, None, &format!("cannot read the file: {error}"))
                .with_help("restore the file, or delete it and run `trunkline lock`")
        })
    }

    fn parse(text: String) -> Result<LockFile, LockFileError> {
        if text.contains("\n<<<<<<< ") {
            return Err(LockFileError::MergeConflict);
        }
        let json = Json::parse(text)
            .map_err(|error| LockFileError::InvalidJson { detail: error.to_string() })?;
        let root = json.value().as_object().unwrap_or_default();
        match (root.get("version").and_then(Value::as_i64), root.get_object("tools")) {
            (Some(FORMAT_VERSION), Some(tools)) => {
                let entries = tools
                    .iter()
                    .map(|(tool, entry)| (tool.into_owned(), format_json(entry, Layout::Sorted)));
                Ok(LockFile(entries.collect()))
            }
            (Some(version), _) if version > FORMAT_VERSION => {
                Err(LockFileError::UnsupportedVersion(version))
            }
            _ => Err(LockFileError::MissingField),
        }
    }

    /// Formats a tool definition with sorted keys, and with a multi-line `description` as an array
    /// of lines, so that a small change produces a small diff.
    pub fn format_entry(definition: &Object) -> String {
        let mut definition = definition.clone();
        definition.update_values(|key, value| {
            let text =
                value.as_lossy_str().filter(|text| key == "description" && text.contains('\n'))?;
            Some(Json::array(&text.split('\n').map(Json::string).collect::<Vec<_>>()))
        });
        format_json(definition.to_json().value(), Layout::Sorted)
    }

    pub(super) fn collect_approved_tools(&self, server: &str) -> ApprovedTools {
        let prefix = format!("{server}/");
        let digests = self.0.range(prefix.clone()..).map_while(|(identity, entry)| {
            let tool = identity.strip_prefix(&prefix)?;
            Some((tool.to_owned(), blake3::hash(entry.as_bytes())))
        });
        ApprovedTools(digests.collect())
    }
}

/// Formats the contents of `gateway.lock`. The journal records a hash of this text.
impl fmt::Display for LockFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{{\n  \"version\": {FORMAT_VERSION},\n  \"tools\": {{")?;
        for (index, (identity, entry)) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            let entry = entry.replace('\n', "\n    ");
            write!(formatter, "{separator}\n    {}: {entry}", quote_string(identity))?;
        }
        formatter.write_str("\n  }\n}\n")
    }
}

impl ApprovedTools {
    /// The reason to withhold the tool `name`, or `None` if `definition` is the approved one.
    pub fn rejection_reason(&self, name: &str, definition: &Object) -> Option<&'static str> {
        let Some(approved_digest) = self.0.get(name) else {
            return Some("it is not in gateway.lock");
        };
        let digest = blake3::hash(LockFile::format_entry(definition).as_bytes());
        (digest != *approved_digest)
            .then_some("its definition differs from the one in gateway.lock")
    }
}
