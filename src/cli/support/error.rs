//! The error type of every command, and its exit status.

use std::{fmt::Display, io};

use crate::{
    config::{ConfigErrors, Diagnostic, suggest_nearest},
    control::{blocks::BlockError, keys::KeyError},
};

/// The exit status of a command that failed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ExitStatus {
    Failure = 1,
    /// The arguments or the configuration are invalid.
    Usage = 2,
}

/// The reason that a command failed. `output::report_error` prints it.
#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("the configuration is invalid")]
    Config(ConfigErrors),
    /// The arguments or the input are invalid.
    #[error("{0}")]
    Usage(String),
    /// The request was valid, but the operation failed.
    #[error("{0}")]
    Failed(String),
    /// SIGINT or SIGTERM arrived before the command finished.
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Block(#[from] BlockError),
    /// The command's own output describes the failure, so only the exit status remains to be set.
    #[error("the command reported a failure")]
    Reported(ExitStatus),
}

impl CliError {
    pub fn usage(message: impl Display) -> CliError {
        CliError::Usage(message.to_string())
    }

    pub fn failed(message: impl Display) -> CliError {
        CliError::Failed(message.to_string())
    }

    /// A usage error with `message`, which also suggests the one of `known_names` nearest to `name`.
    pub fn unknown_name<'a>(
        message: &str,
        name: &str,
        known_names: impl IntoIterator<Item = &'a str>,
    ) -> CliError {
        match suggest_nearest(name, known_names) {
            Some(suggestion) => CliError::Usage(format!("{message}; {suggestion}")),
            None => CliError::usage(message),
        }
    }

    pub fn unknown_server<'a>(
        name: &str,
        known_names: impl IntoIterator<Item = &'a str>,
    ) -> CliError {
        CliError::unknown_name(&format!("there is no server named `{name}`"), name, known_names)
    }

    pub fn exit_status(&self) -> ExitStatus {
        match self {
            CliError::Config(_)
            | CliError::Usage(_)
            | CliError::Block(BlockError::UnknownName { .. }) => ExitStatus::Usage,
            CliError::Failed(_) | CliError::Interrupted | CliError::Io(_) | CliError::Block(_) => {
                ExitStatus::Failure
            }
            CliError::Reported(status) => *status,
        }
    }
}

impl From<ConfigErrors> for CliError {
    fn from(errors: ConfigErrors) -> CliError {
        CliError::Config(errors)
    }
}

impl From<Diagnostic> for CliError {
    fn from(diagnostic: Diagnostic) -> CliError {
        CliError::Config(ConfigErrors(vec![diagnostic]))
    }
}

impl From<KeyError> for CliError {
    fn from(error: KeyError) -> CliError {
        CliError::usage(error)
    }
}
