//! A serialized message whose call id is overwritten in place before a send or a comparison.

use memchr::memmem;

use crate::protocol::CALL_ID_PLACEHOLDER;

#[derive(Default)]
pub struct Template {
    bytes: Vec<u8>,
    /// The byte offset of each occurrence of the call id.
    id_offsets: Vec<usize>,
}

impl Template {
    /// `call_id` is the id or placeholder that `bytes` currently contains.
    pub fn new(bytes: Vec<u8>, call_id: &str) -> Template {
        let id_offsets = memmem::find_iter(&bytes, call_id).collect();
        Template { bytes, id_offsets }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn render(&mut self, call_id: u64) -> &[u8] {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(call_id).as_bytes();
        for &offset in &self.id_offsets {
            self.bytes[offset..][..CALL_ID_PLACEHOLDER.len()].copy_from_slice(digits);
        }
        &self.bytes
    }

    /// Returns the call id for which this template equals `message`, if there is one.
    pub fn match_call_id(&mut self, message: &[u8]) -> Option<u64> {
        let digits = message.get(*self.id_offsets.first()?..)?.get(..CALL_ID_PLACEHOLDER.len())?;
        let call_id: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
        let has_full_length = call_id.checked_ilog10()? as usize + 1 == CALL_ID_PLACEHOLDER.len();
        (has_full_length && self.render(call_id) == message).then_some(call_id)
    }
}
