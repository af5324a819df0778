//! Records that a connection has closed, and why. Any layer may close a connection.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::upstream::error::ErrorCause;

#[derive(Default)]
pub struct CloseSignal {
    cause: OnceLock<Arc<ErrorCause>>,
    /// Cancelled after `cause` is set.
    closed: CancellationToken,
}

impl CloseSignal {
    /// Closes the connection. If it is already closed, the first cause is kept.
    pub fn close(&self, cause: impl Into<Arc<ErrorCause>>) {
        self.cause.get_or_init(|| cause.into());
        self.closed.cancel();
    }

    /// `None` while the connection is open.
    pub fn cause(&self) -> Option<&Arc<ErrorCause>> {
        self.cause.get()
    }

    pub fn is_closed(&self) -> bool {
        self.cause.get().is_some()
    }

    pub async fn wait_until_closed(&self) -> Arc<ErrorCause> {
        self.closed.cancelled().await;
        self.cause.get().expect("`close` sets the cause before it cancels the token").clone()
    }
}
