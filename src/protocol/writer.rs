//! Writes a new JSON-RPC envelope around a payload's original bytes, without copying large values.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{EncodedMessage, InputRequest, Json, Object, Reply, Value};

/// A value of at least this size becomes its own chunk. Copying a smaller value is cheaper.
const ZERO_COPY_THRESHOLD_BYTES: usize = 8 << 10;
/// Enough for a small message without reallocation.
const INITIAL_CAPACITY: usize = 512;

/// How a transport delimits messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// The message is an entire HTTP body.
    Body,
    /// The message ends with a newline, as on stdio.
    Line,
    /// The message is the data of a Server-Sent Event.
    Sse,
}

/// An append-only JSON serializer. The caller is responsible for balancing brackets.
#[derive(Default)]
pub struct JsonWriter {
    chunks: VecDeque<Bytes>,
    /// The output that follows the last entry of `chunks`.
    tail: Vec<u8>,
}

impl JsonWriter {
    /// Encodes one message. `write_fields` writes every envelope field except `jsonrpc`.
    pub fn encode_message(
        framing: Framing,
        write_fields: impl FnOnce(&mut JsonWriter),
    ) -> EncodedMessage {
        JsonWriter::encode_frame(framing, |writer| writer.write_envelope(write_fields))
    }

    pub fn encode_input_request(framing: Framing, request: &InputRequest) -> EncodedMessage {
        JsonWriter::encode_message(framing, |writer| {
            writer.write_key("id").write_number(request.id);
            writer.write_key("method").write_plain_string(request.method);
            writer.write_key("params").write_object(&request.params);
        })
    }

    /// `method` must not need JSON escaping. Empty `params` are omitted.
    pub fn encode_notification(framing: Framing, method: &str, params: &Object) -> EncodedMessage {
        JsonWriter::encode_message(framing, |writer| {
            writer.write_key("method").write_plain_string(method);
            if !params.is_empty() {
                writer.write_key("params").write_object(params);
            }
        })
    }

    /// `id` is `None` only if the request's id could not be read.
    pub fn encode_response(framing: Framing, id: Option<&Json>, reply: &Reply) -> EncodedMessage {
        JsonWriter::encode_message(framing, |writer| writer.write_reply(id, reply))
    }

    /// `replies` holds the id and the reply for each request of a batch, and must not be empty.
    pub fn encode_batch_response(
        framing: Framing,
        replies: &[(Option<Json>, Reply)],
    ) -> EncodedMessage {
        JsonWriter::encode_frame(framing, |writer| {
            for (index, (id, reply)) in replies.iter().enumerate() {
                writer.write_raw(if index == 0 { "[" } else { "," });
                writer.write_envelope(|writer| writer.write_reply(id.as_ref(), reply));
            }
            writer.write_raw("]");
        })
    }

    fn encode_frame(framing: Framing, write_json: impl FnOnce(&mut JsonWriter)) -> EncodedMessage {
        let mut writer =
            JsonWriter { chunks: VecDeque::new(), tail: Vec::with_capacity(INITIAL_CAPACITY) };
        if framing == Framing::Sse {
            writer.write_raw("event: message\ndata: ");
        }
        write_json(&mut writer);
        writer.write_raw(match framing {
            Framing::Body => "",
            Framing::Line => "\n",
            Framing::Sse => "\n\n",
        });
        writer.finish()
    }

    fn write_envelope(&mut self, write_fields: impl FnOnce(&mut JsonWriter)) {
        self.write_raw(r#"{"jsonrpc":"2.0""#);
        write_fields(self);
        self.write_raw("}");
    }

    fn write_reply(&mut self, id: Option<&Json>, reply: &Reply) {
        if let Some(id) = id {
            self.write_key("id").write_value(id.value());
        }
        match reply {
            Reply::Result(result) => self.write_key("result").write_object(result),
            Reply::Error(error) => self.write_key("error").write_object(error),
        };
    }

    pub fn write_raw(&mut self, text: impl AsRef<[u8]>) -> &mut JsonWriter {
        self.tail.extend_from_slice(text.as_ref());
        self
    }

    /// Starts a field of the open object, with a comma if needed. `key` must already be escaped.
    #[inline(always)]
    pub fn write_key(&mut self, key: impl AsRef<[u8]>) -> &mut JsonWriter {
        if self.tail.last() != Some(&b'{') {
            self.tail.push(b',');
        }
        self.write_raw("\"").write_raw(key).write_raw("\":")
    }

    /// Writes `text` in quotes. It must not need JSON escaping.
    pub fn write_plain_string(&mut self, text: &str) -> &mut JsonWriter {
        self.write_raw("\"").write_raw(text).write_raw("\"")
    }

    pub fn write_number(&mut self, number: u64) -> &mut JsonWriter {
        self.write_raw(itoa::Buffer::new().format(number))
    }

    pub fn write_value(&mut self, value: Value<'_>) -> &mut JsonWriter {
        if value.as_bytes().len() < ZERO_COPY_THRESHOLD_BYTES {
            return self.write_raw(value.as_bytes());
        }
        self.chunks.push_back(std::mem::take(&mut self.tail).into());
        self.chunks.push_back(value.to_json().into_bytes());
        self
    }

    pub fn write_object(&mut self, object: &Object) -> &mut JsonWriter {
        self.write_raw("{").write_fields(object, &[]).write_raw("}")
    }

    /// Writes the fields of `object`, except for `excluded_keys`, into the open object.
    pub fn write_fields(&mut self, object: &Object, excluded_keys: &[&str]) -> &mut JsonWriter {
        for field in object.raw_fields() {
            if !excluded_keys.iter().any(|excluded| excluded.as_bytes() == field.key) {
                self.write_key(field.escaped_key).write_value(field.value);
            }
        }
        self
    }

    pub fn finish(self) -> EncodedMessage {
        EncodedMessage::from_chunks(self.chunks, self.tail.into())
    }
}
