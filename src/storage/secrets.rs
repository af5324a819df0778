//! The values of `${secret:NAME}` references, each sealed in its own file.

use std::{fs, io, path::PathBuf};

use super::{
    error::StorageError, filesystem::list_file_names, seal::Purpose, seal_key::load_sealer,
    state_directory::StateDirectory,
};
use crate::config::SecretReader;

const FORMAT_PREFIX: &str = "trunkline-secret-v1 ";
const DIRECTORY_NAME: &str = "secrets";

/// A `name` becomes a file name, so it must have passed [`crate::config::expand::is_secret_name`].
pub struct SecretStore {
    state: StateDirectory,
}

impl SecretStore {
    pub fn new(state: &StateDirectory) -> SecretStore {
        SecretStore { state: state.clone() }
    }

    pub fn get(&self, name: &str) -> Result<Option<String>, StorageError> {
        let path = self.path(name);
        match fs::read_to_string(&path) {
            Ok(contents) => self.decrypt_contents(&contents).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StorageError::from_read_error(&path, error)),
        }
    }

    /// Stores a secret durably. Fails rather than overwrite a value that cannot be read.
    pub fn set(&self, name: &str, value: &str) -> Result<(), StorageError> {
        if let Err(cause) = self.get(name) {
            let cause = Box::new(cause);
            return Err(StorageError::SecretNotOverwritten { name: name.into(), cause });
        }
        let token = load_sealer(&self.state)?.seal(Purpose::Secret, value.as_bytes());
        let contents = format!("{FORMAT_PREFIX}{token}\n");
        self.state
            .write_durable(&format!("{DIRECTORY_NAME}/{name}"), contents.as_bytes())
            .map_err(|error| StorageError::from_write_error(&self.path(name), error))
    }

    /// Deletes a secret. Returns whether it existed.
    pub fn remove(&self, name: &str) -> io::Result<bool> {
        self.state.remove_file(&format!("{DIRECTORY_NAME}/{name}"))
    }

    pub fn list_names(&self) -> io::Result<Vec<String>> {
        let mut names = list_file_names(&self.state.path(DIRECTORY_NAME))?;
        // The temporary files of atomic writes start with a dot.
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    fn decrypt_contents(&self, contents: &str) -> Result<String, StorageError> {
        let token = contents
            .strip_prefix(FORMAT_PREFIX)
            .ok_or_else(|| StorageError::UnknownFormat { location: "the secret's file".into() })?;
        load_sealer(&self.state)?
            .open(Purpose::Secret, token.trim().as_bytes())
            .and_then(|plaintext| String::from_utf8(plaintext).ok())
            .ok_or(StorageError::CorruptSecret)
    }
}

impl SecretReader for SecretStore {
    fn path(&self, name: &str) -> PathBuf {
        self.state.path(DIRECTORY_NAME).join(name)
    }

    fn decrypt(&self, contents: &str) -> Result<String, Box<dyn std::error::Error>> {
        Ok(self.decrypt_contents(contents)?)
    }
}
