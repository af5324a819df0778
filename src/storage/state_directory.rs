//! The state directory, and atomic writes of the files in it.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::NamedTempFile;

use super::{
    error::StorageError,
    filesystem::{create_private_directory, private_file_options},
    redis::RedisClient,
};

/// A handle to the state directory. Every `name` parameter is a path relative to its root, and
/// every file that it creates is accessible only to the current user.
#[derive(Clone)]
pub struct StateDirectory {
    root: PathBuf,
    /// Set in a cluster, where it supplies the seal key and stores logins, limits and blocks.
    pub redis: Option<Arc<RedisClient>>,
}

impl StateDirectory {
    pub fn new(path: PathBuf) -> StateDirectory {
        StateDirectory { root: std::path::absolute(&path).unwrap_or(path), redis: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Replaces a file atomically: a reader sees either the old contents or the new.
    pub fn write_atomic(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path(name);
        write_temporary_sibling(&path, contents)?.persist(path)?;
        Ok(())
    }

    /// Replaces a file atomically and syncs it to disk. For data that cannot be regenerated.
    pub fn write_durable(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path(name);
        let file = write_temporary_sibling(&path, contents)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        // The rename is durable only after the directory is synced, which not every platform can do.
        let directory = path.parent().unwrap_or(&path);
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
        Ok(())
    }

    /// Deletes a file. Returns whether it existed.
    pub fn remove_file(&self, name: &str) -> io::Result<bool> {
        match fs::remove_file(self.path(name)) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Reads a file. Returns `None` if it does not exist.
    pub(super) fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>, StorageError> {
        let path = self.path(name);
        match fs::read(&path) {
            Ok(contents) => Ok(Some(contents)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
                _ => Err(StorageError::from_read_error(&path, error)),
            },
        }
    }

    /// Opens a file for locking or for in-place writes, and creates it if it is missing.
    pub(super) fn open_file(&self, name: &str) -> io::Result<File> {
        let path = self.path(name);
        if let Some(directory) = path.parent() {
            create_private_directory(directory)?;
        }
        private_file_options().create(true).read(true).write(true).truncate(false).open(path)
    }

    /// Reads a file, after creating it with `initial_contents` if it is missing. If two processes
    /// race to create it, both read the winner's contents.
    pub(super) fn read_or_create_file(
        &self,
        name: &str,
        initial_contents: &[u8],
    ) -> io::Result<Vec<u8>> {
        let path = self.path(name);
        if !path.try_exists()? {
            let file = write_temporary_sibling(&path, initial_contents)?;
            file.as_file().sync_all()?;
            if let Err(persist_error) = file.persist_noclobber(&path)
                && persist_error.error.kind() != ErrorKind::AlreadyExists
            {
                return Err(persist_error.error);
            }
        }
        fs::read(path)
    }
}

/// Writes `contents` to a temporary file in the directory of `path`, so that a rename is atomic.
fn write_temporary_sibling(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    create_private_directory(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    Ok(file)
}
