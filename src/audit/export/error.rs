//! The error type of an export.

use std::{io, time::Duration};

use http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// The journal cannot be read, or the sink cannot be reached.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the collector answered {status}")]
    Rejected { status: StatusCode, retry_after: Option<Duration> },
}

impl ExportError {
    /// The delay that the sink requested.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            ExportError::Rejected { retry_after, .. } => *retry_after,
            ExportError::Io(_) => None,
        }
    }

    /// Whether the sink rejected the batch for its contents or size, so a smaller one may succeed.
    pub fn is_batch_rejected(&self) -> bool {
        matches!(
            self,
            ExportError::Rejected {
                status: StatusCode::PAYLOAD_TOO_LARGE | StatusCode::BAD_REQUEST,
                ..
            }
        )
    }
}
