//! File system helpers: owner-only permissions, file locks and directory listings.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
    time::{Duration, Instant},
};

/// Returns options that create a file with mode 0600 on Unix.
pub fn private_file_options() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Creates a directory and its missing parents, with mode 0700 on Unix.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Lists the names of the entries in `directory`. A missing directory counts as empty.
pub fn list_file_names(directory: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(directory) {
        Ok(entries) => {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => {
            Err(io::Error::new(error.kind(), format!("{}: {error}", directory.display())))
        }
    }
}

/// Takes the exclusive lock of `file` without blocking the thread. Returns false if another
/// process still holds the lock after `timeout`.
pub(super) async fn lock_file(
    file: &File,
    timeout: Duration,
    poll_interval: Duration,
) -> io::Result<bool> {
    let started_at = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if started_at.elapsed() >= timeout => return Ok(false),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(poll_interval).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
