//! Selects whether a subcommand reads the journal files or PostgreSQL.

use crate::{
    audit::{AuditSource, JournalDirectory, PostgresError, PostgresStore, ReadProgress},
    cli::support::{CliError, ConfigLookup, PathOptions, output},
    config::{ConfigSection, read_file},
    storage::StateDirectory,
};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Read the journal in the state directory even if `postgres_url` is configured
    #[arg(long, global = true)]
    local: bool,
    /// Read the records in PostgreSQL for `verify` and `head`, which default to the state directory
    #[arg(long, global = true, conflicts_with = "local")]
    postgres: bool,
}

/// The records that a query reads, and the progress of reading them.
pub struct AuditRecords<'a> {
    pub source: AuditSource<'a>,
    pub progress: &'a ReadProgress,
}

impl SourceArgs {
    /// Runs `query` on PostgreSQL if it is configured and `--local` is not given, and otherwise on the
    /// journal files.
    pub fn with_records(
        &self,
        paths: &PathOptions,
        query: impl FnOnce(AuditRecords<'_>) -> Result<(), CliError>,
    ) -> Result<(), CliError> {
        let database = if self.postgres {
            Some(require_database(paths)?)
        } else if self.local {
            None
        } else {
            find_database(paths)?
        };
        let directory = JournalDirectory::new(&paths.open_state()?);
        if database.is_none() && !directory.path().exists() {
            let path = directory.path().display();
            output::print_stderr(&format!("warning: there is no journal in {path}"));
        }
        let source =
            database.as_ref().map_or(AuditSource::Files(&directory), AuditSource::Postgres);
        query(AuditRecords { source, progress: &directory.progress }).map_err(add_local_hint)
    }

    /// Runs `inspect` on the journal files. With `--postgres`, those are a temporary copy of the database.
    pub fn with_files(
        &self,
        paths: &PathOptions,
        inspect: impl FnOnce(&JournalDirectory) -> Result<(), CliError>,
    ) -> Result<(), CliError> {
        if !self.postgres {
            return inspect(&JournalDirectory::new(&paths.open_state()?));
        }
        let database = require_database(paths)?;
        let temp_directory = tempfile::tempdir()?;
        let directory = JournalDirectory::new(&StateDirectory::new(temp_directory.path().into()));
        database.copy_to_directory(&directory)?;
        inspect(&directory)
    }
}

/// Loads the configuration only if its text mentions `postgres_url`, so that a missing or invalid
/// configuration does not prevent reading the journal files.
fn find_database(paths: &PathOptions) -> Result<Option<PostgresStore>, CliError> {
    let Ok(path) = paths.find_config_file(ConfigLookup::WorkingDirectoryFirst) else {
        return Ok(None);
    };
    if !read_file(&path).is_ok_and(|file| file.text.to_lowercase().contains("postgres_url")) {
        return Ok(None);
    }
    Ok(PostgresStore::from_config(&paths.load_config(&[ConfigSection::Postgres])?))
}

fn require_database(paths: &PathOptions) -> Result<PostgresStore, CliError> {
    find_database(paths)?.ok_or_else(|| {
        CliError::usage(
            "--postgres was given, but the configuration has no `postgres_url` under [audit]",
        )
    })
}

fn add_local_hint(error: CliError) -> CliError {
    match error {
        CliError::Io(error)
            if error.get_ref().is_some_and(|source| source.is::<PostgresError>()) =>
        {
            CliError::Failed(format!("{error}; --local reads this state directory's journal"))
        }
        error => error,
    }
}

pub fn create_missing_journal_error(directory: &JournalDirectory) -> CliError {
    CliError::Failed(format!(
        "there is no journal in {}; check that --state-dir is the gateway's state directory",
        directory.path().display()
    ))
}
