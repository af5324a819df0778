//! Finds two facts in the bytes that an HTTP/2 server sends, which hyper-util's client does not
//! expose: the server's stream limit, and that it accepts no more streams (RFC 9113, section 4.1).
//!
//! The scanner only observes. The `h2` crate validates and handles every frame.

const FRAME_HEADER_BYTES: usize = 9;
const SETTING_BYTES: usize = 6;
const TYPE_SETTINGS: u8 = 0x4;
const TYPE_GOAWAY: u8 = 0x7;
const FLAG_ACK: u8 = 0x1;
const SETTINGS_MAX_CONCURRENT_STREAMS: u16 = 0x3;

#[derive(Debug, PartialEq)]
pub enum FrameEvent {
    /// A `SETTINGS` frame has ended. `max_streams` is `None` if no frame so far has set a limit.
    Settings {
        max_streams: Option<u32>,
    },
    GoAway,
}

#[derive(Default)]
pub struct FrameScanner {
    /// The frame header or setting that is being assembled, which may span reads.
    field: [u8; FRAME_HEADER_BYTES],
    field_length: usize,
    remaining_payload_bytes: usize,
    is_in_settings: bool,
    max_streams: Option<u32>,
}

impl FrameScanner {
    /// Consumes the next bytes of the connection.
    pub fn scan(&mut self, mut input: &[u8], mut on_event: impl FnMut(FrameEvent)) {
        while !input.is_empty() {
            if self.remaining_payload_bytes == 0 {
                let Some([high, middle, low, frame_type, flags, ..]) =
                    self.read_field::<FRAME_HEADER_BYTES>(&mut input)
                else {
                    return;
                };
                self.remaining_payload_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.is_in_settings = frame_type == TYPE_SETTINGS && flags & FLAG_ACK == 0;
                if frame_type == TYPE_GOAWAY {
                    on_event(FrameEvent::GoAway);
                }
            } else if self.is_in_settings && self.remaining_payload_bytes >= SETTING_BYTES {
                let Some([high, low, value @ ..]) = self.read_field::<SETTING_BYTES>(&mut input)
                else {
                    return;
                };
                self.remaining_payload_bytes -= SETTING_BYTES;
                if u16::from_be_bytes([high, low]) == SETTINGS_MAX_CONCURRENT_STREAMS {
                    self.max_streams = Some(u32::from_be_bytes(value));
                }
            } else {
                let skipped_bytes = self.remaining_payload_bytes.min(input.len());
                self.remaining_payload_bytes -= skipped_bytes;
                input = &input[skipped_bytes..];
            }
            if self.is_in_settings && self.remaining_payload_bytes == 0 {
                on_event(FrameEvent::Settings { max_streams: self.max_streams });
            }
        }
    }

    /// Moves bytes from `input` to `field`, and returns the field once it has `N` bytes.
    fn read_field<const N: usize>(&mut self, input: &mut &[u8]) -> Option<[u8; N]> {
        let (taken, rest) = input.split_at(input.len().min(N - self.field_length));
        self.field[self.field_length..][..taken.len()].copy_from_slice(taken);
        self.field_length += taken.len();
        *input = rest;
        if self.field_length < N {
            return None;
        }
        self.field_length = 0;
        self.field.first_chunk().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_frame(frame_type: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, frame_type, flags, 0, 0, 0, 0], payload].concat()
    }

    #[test]
    fn events_do_not_depend_on_read_boundaries() {
        let input = [
            encode_frame(TYPE_SETTINGS, 0, &[]),
            encode_frame(TYPE_SETTINGS, 0, &[0, 3, 0, 0, 0, 7, 0, 4, 0, 1, 0, 0]),
            encode_frame(TYPE_SETTINGS, FLAG_ACK, &[]),
            // A DATA frame whose payload looks like a frame.
            encode_frame(0, 0, &encode_frame(TYPE_GOAWAY, 0, &[0; 8])),
            encode_frame(TYPE_GOAWAY, 0, &[0; 8]),
        ]
        .concat();
        let expected = [
            FrameEvent::Settings { max_streams: None },
            FrameEvent::Settings { max_streams: Some(7) },
            FrameEvent::GoAway,
        ];
        for read_size in 1..=input.len() {
            let mut scanner = FrameScanner::default();
            let mut events = Vec::new();
            for chunk in input.chunks(read_size) {
                scanner.scan(chunk, |event| events.push(event));
            }
            assert_eq!(events, expected, "read_size = {read_size}");
        }
    }
}
