//! The error type of PostgreSQL operations.

use std::{io, time::Duration};

/// Travels inside an [`io::Error`], so that files and PostgreSQL share one query interface.
/// Callers recover it with `get_ref` and a downcast.
#[derive(Debug, thiserror::Error)]
pub enum PostgresError {
    /// The connection failed, or the server rejected a statement.
    #[error("PostgreSQL: {cause}")]
    Request { cause: String },
    #[error("PostgreSQL: no reply within {0:?}")]
    Timeout(Duration),
    #[error("PostgreSQL: the database's encoding is {0}, but must be UTF8")]
    UnsupportedEncoding(String),
    #[error("PostgreSQL: `{statement}` returned an unexpected result")]
    UnexpectedResult { statement: &'static str },
}

impl From<PostgresError> for io::Error {
    fn from(error: PostgresError) -> io::Error {
        io::Error::other(error)
    }
}
