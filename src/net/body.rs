//! Reads a request or response body into memory, up to a limit.

use std::{error::Error, future::poll_fn, pin::Pin};

use bytes::Bytes;
use http_body::Body;

use super::error::{BodyError, describe_root_cause};
use crate::protocol::extend_with_limit;

/// Returns the next data frame, or `None` at the end of the body. Trailers are skipped.
pub(super) async fn read_chunk<B>(body: &mut B) -> Result<Option<Bytes>, BodyError>
where
    B: Body<Data = Bytes, Error: Error> + Unpin,
{
    while !body.is_end_stream() {
        match poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await {
            Some(Ok(frame)) if frame.is_data() => return Ok(frame.into_data().ok()),
            Some(Ok(_trailers)) => {}
            Some(Err(error)) => return Err(BodyError::ConnectionLost(describe_root_cause(&error))),
            None => break,
        }
    }
    Ok(None)
}

/// Reads a complete body of at most `max_bytes`. A body that arrives in one chunk is not copied.
pub async fn read_body<B>(body: &mut B, max_bytes: usize) -> Result<Bytes, BodyError>
where
    B: Body<Data = Bytes, Error: Error> + Unpin,
{
    read_body_with_quota(body, max_bytes, |_| Ok(())).await
}

/// Like [`read_body`], but calls `charge_quota` with the total size before it buffers each chunk,
/// and stops if that fails.
pub async fn read_body_with_quota<B, E>(
    body: &mut B,
    max_bytes: usize,
    mut charge_quota: impl FnMut(usize) -> Result<(), E>,
) -> Result<Bytes, E>
where
    B: Body<Data = Bytes, Error: Error> + Unpin,
    E: From<BodyError>,
{
    let declared_bytes = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared_bytes > max_bytes {
        return Err(BodyError::TooLarge(max_bytes).into());
    }
    let mut buffer = Vec::new();
    while let Some(chunk) = read_chunk(body).await? {
        let total_bytes = buffer.len() + chunk.len();
        if total_bytes > max_bytes {
            return Err(BodyError::TooLarge(max_bytes).into());
        }
        charge_quota(total_bytes)?;
        if buffer.is_empty() {
            if body.is_end_stream() {
                return Ok(chunk);
            }
            buffer.reserve(declared_bytes);
        }
        extend_with_limit(&mut buffer, &chunk, max_bytes);
    }
    Ok(buffer.into())
}
