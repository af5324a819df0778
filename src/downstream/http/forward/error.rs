//! The ways in which forwarding a request fails.

use http::StatusCode;

use crate::{cluster::OwnerError, net::SendError};

#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error(transparent)]
    OwnerUnknown(#[from] OwnerError),
    /// The replica did not process the request.
    #[error("that replica cannot be reached")]
    Unreachable,
    #[error("{0}")]
    ConnectionLost(SendError),
    #[error("that replica has stopped, or this replica is stopping")]
    ReplicaStopped,
    #[error("its address returned {0} without proof of membership in this cluster")]
    MissingReceipt(StatusCode),
}

impl ForwardError {
    /// If this is false, the request can safely be served somewhere else.
    pub fn may_have_run(&self) -> bool {
        !matches!(self, ForwardError::OwnerUnknown(_) | ForwardError::Unreachable)
    }
}

impl From<SendError> for ForwardError {
    fn from(error: SendError) -> ForwardError {
        if error.may_have_run() {
            ForwardError::ConnectionLost(error)
        } else {
            ForwardError::Unreachable
        }
    }
}
