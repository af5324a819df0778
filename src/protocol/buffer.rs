//! The message size limit, and buffer growth that stays close to a limit.

/// The largest message in either direction. A message is buffered completely while it is relayed.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Returns the new capacity for a full buffer that must hold `length` bytes.
///
/// A small buffer doubles. From a quarter of `limit` it grows straight to slightly more than
/// `limit`, because further doubling could allocate twice the limit.
pub(super) fn compute_capacity(length: usize, limit: usize) -> usize {
    if length < limit / 4 { 2 * length } else { length.max(limit + limit / 32) }
}

/// Appends `chunk` to a message of at most `limit` bytes. `limit` only guides allocation: the
/// caller must enforce it.
pub fn extend_with_limit(message: &mut Vec<u8>, chunk: &[u8], limit: usize) {
    let length = message.len() + chunk.len();
    if length > message.capacity() {
        message.reserve_exact(compute_capacity(length, limit) - message.len());
    }
    message.extend_from_slice(chunk);
}
