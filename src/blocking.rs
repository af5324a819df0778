//! Runs blocking and CPU-heavy work outside the async worker threads that serve calls.

use bytes::Bytes;

use crate::protocol::{Message, ParseError};

/// Parsing a larger message takes milliseconds, which would delay the thread's other calls.
const OFFLOAD_THRESHOLD_BYTES: usize = 2 << 20;

/// Runs `work` on the blocking thread pool. A panic in `work` propagates to the caller.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The task was cancelled by runtime shutdown, which will also drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Parses `text` inline, or on the blocking pool if it exceeds `OFFLOAD_THRESHOLD_BYTES`.
pub async fn parse_message(text: Bytes) -> Result<Message, ParseError> {
    if text.len() <= OFFLOAD_THRESHOLD_BYTES {
        return Message::parse(text);
    }
    // Boxing the rare branch keeps the future small for ordinary messages.
    Box::pin(run_blocking(|| Message::parse(text))).await
}
