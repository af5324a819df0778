//! Writes queued messages to a pipe. Messages that are queued together share one write.

use std::io;

use tokio::{
    io::{AsyncWrite, AsyncWriteExt, BufWriter},
    sync::mpsc,
};

use crate::protocol::EncodedMessage;

const WRITE_BUFFER_BYTES: usize = 16 << 10;

/// Returns when the queue has closed and is empty, or when the pipe breaks.
pub async fn write_queued_messages(
    mut queue: mpsc::Receiver<EncodedMessage>,
    pipe: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut pipe = BufWriter::with_capacity(WRITE_BUFFER_BYTES, pipe);
    while let Some(mut message) = queue.recv().await {
        while let Some(chunk) = message.next_chunk() {
            pipe.write_all(&chunk).await?;
        }
        if queue.is_empty() {
            pipe.flush().await?;
        }
    }
    Ok(())
}
