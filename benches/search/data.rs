//! Reads recorded catalogs and labelled queries.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;

/// An entry of `corpus.json`, or a catalog file whose stem is the server name.
#[derive(Deserialize, Serialize)]
pub struct Server {
    #[serde(default)]
    pub server: String,
    #[serde(default, rename = "serverInfo")]
    pub info: Option<Value>,
    #[serde(alias = "description")]
    pub instructions: Option<String>,
    pub tools: Vec<Value>,
}

/// A corpus and its named query files.
pub struct Dataset {
    pub servers: Vec<Server>,
    pub query_files: Vec<(String, Vec<Query>)>,
}

#[derive(Deserialize)]
pub struct Query {
    pub query: String,
    /// A result that contains any of these tools is a hit.
    pub expected: Vec<ToolIdentity>,
}

#[derive(Deserialize)]
pub struct ToolIdentity {
    pub server: String,
    pub tool: String,
}

pub fn load_catalogs(directory: &Path) -> Result<Vec<Server>> {
    let load_server =
        |file: &PathBuf| Ok(Server { server: get_file_stem(file), ..read_json(file)? });
    list_entries(directory, |path| has_extension(path, "json"))?.iter().map(load_server).collect()
}

pub fn load_datasets(directory: &Path) -> Result<Vec<Dataset>> {
    let load_dataset = |directory: &PathBuf| {
        let load_queries = |file: &PathBuf| {
            let text = fs::read_to_string(file)?;
            let queries = serde_json::Deserializer::from_str(&text).into_iter();
            let queries =
                queries.collect::<serde_json::Result<_>>().map_err(prefix_error_with_path(file))?;
            Ok((format!("{}/{}", get_file_stem(directory), get_file_stem(file)), queries))
        };
        let query_files = list_entries(directory, |path| has_extension(path, "jsonl"))?;
        let query_files = query_files.iter().map(load_queries).collect::<Result<_>>()?;
        Ok(Dataset { servers: read_json(&directory.join("corpus.json"))?, query_files })
    };
    list_entries(directory, Path::is_dir)?.iter().map(load_dataset).collect()
}

pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&fs::read(file).map_err(prefix_error_with_path(file))?)
        .map_err(prefix_error_with_path(file))?)
}

fn list_entries(directory: &Path, predicate: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)
        .map_err(prefix_error_with_path(directory))?
        .flatten()
        .map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| predicate(path)).collect();
    paths.sort();
    Ok(paths)
}

fn has_extension(path: &Path, expected: &str) -> bool {
    path.extension().is_some_and(|extension| extension == expected)
}

fn get_file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn prefix_error_with_path<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
