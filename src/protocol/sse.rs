//! Decodes Server-Sent Events of bounded size. The data of a one-line event is not copied again.

use std::time::Duration;

use bytes::Bytes;

use super::{Line, LineDecoder, PartialMessage, extend_with_limit};

#[derive(Debug)]
pub struct SseEvent {
    /// The event type. It is empty for the default type, `message`.
    pub name: Bytes,
    pub data: Line,
}

pub struct SseDecoder {
    lines: LineDecoder,
    max_data_bytes: usize,
    /// Only the first line can start with a byte order mark.
    is_first_line: bool,
    pending_name: Bytes,
    pending_data: EventData,
    /// Becomes `last_id` when the current event is complete.
    pending_id: Option<Bytes>,
    /// The `Last-Event-ID` that resumes the stream. It is empty if the server has set no id.
    pub last_id: Bytes,
    /// The reconnection delay that the server requested.
    pub retry: Option<Duration>,
}

/// The `data` lines of an incomplete event.
#[derive(Default)]
enum EventData {
    #[default]
    None,
    SingleLine(Bytes),
    MultiLine(Vec<u8>),
    Oversized(PartialMessage),
}

impl SseDecoder {
    pub fn new(max_data_bytes: usize) -> SseDecoder {
        SseDecoder {
            lines: LineDecoder::for_sse(max_data_bytes + "data: ".len()),
            max_data_bytes,
            is_first_line: true,
            pending_name: Bytes::new(),
            pending_data: EventData::None,
            pending_id: None,
            last_id: Bytes::new(),
            retry: None,
        }
    }

    /// Discards the incomplete event of a closed connection. `last_id` and `retry` are preserved.
    pub fn reset_for_reconnect(&mut self) {
        let last_id = std::mem::take(&mut self.last_id);
        *self = SseDecoder { last_id, retry: self.retry, ..SseDecoder::new(self.max_data_bytes) };
    }

    pub fn push(&mut self, input: &[u8]) {
        self.lines.push(input);
    }

    /// Returns the next complete event that has data, or `None` if more input is needed.
    pub fn next_event(&mut self) -> Option<SseEvent> {
        loop {
            match self.lines.next_line()? {
                Line::Oversized(partial) => self.pending_data = EventData::Oversized(partial),
                Line::Complete(line) if !line.is_empty() => self.parse_field(&line),
                Line::Complete(_) => {
                    if let Some(event) = self.finish_event() {
                        return Some(event);
                    }
                }
            }
        }
    }

    /// Handles the blank line that ends an event. Returns `None` if the event has no data.
    fn finish_event(&mut self) -> Option<SseEvent> {
        if let Some(id) = self.pending_id.take() {
            self.last_id = id;
        }
        let mut name = std::mem::take(&mut self.pending_name);
        if name == "message" {
            name.clear();
        }
        let data = match std::mem::take(&mut self.pending_data) {
            EventData::SingleLine(data) if !data.is_empty() => Line::Complete(data),
            EventData::MultiLine(data) => Line::Complete(data.into()),
            EventData::Oversized(partial) => Line::Oversized(partial),
            EventData::None | EventData::SingleLine(_) => return None,
        };
        Some(SseEvent { name, data })
    }

    fn parse_field(&mut self, line: &Bytes) {
        let mut text = &line[..];
        if std::mem::take(&mut self.is_first_line) {
            text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        }
        let (name, value) = match memchr::memchr(b':', text) {
            Some(colon) => (&text[..colon], &text[colon + 1..]),
            None => (text, &[][..]),
        };
        let value = line.slice_ref(value.strip_prefix(b" ").unwrap_or(value));
        match name {
            b"data" => self.append_data(value),
            b"event" => self.pending_name = value,
            // The id outlives the event, so it is copied to avoid pinning the read buffer.
            b"id" => self.pending_id = Some(Bytes::copy_from_slice(&value)),
            b"retry" => {
                let milliseconds = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
                self.retry = milliseconds.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
    }

    fn append_data(&mut self, line: Bytes) {
        self.pending_data = match std::mem::take(&mut self.pending_data) {
            EventData::None => EventData::SingleLine(line),
            EventData::SingleLine(first_line) => self.join_data(first_line.to_vec(), &line),
            EventData::MultiLine(data) => self.join_data(data, &line),
            oversized @ EventData::Oversized(_) => oversized,
        };
    }

    fn join_data(&self, mut data: Vec<u8>, line: &[u8]) -> EventData {
        extend_with_limit(&mut data, b"\n", self.max_data_bytes);
        extend_with_limit(&mut data, line, self.max_data_bytes);
        if data.len() > self.max_data_bytes {
            EventData::Oversized(PartialMessage::recover(&data))
        } else {
            EventData::MultiLine(data)
        }
    }
}
