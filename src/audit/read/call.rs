//! A call as it is read back: its start record joined with its outcome record.

use std::borrow::Cow;

use crate::{
    audit::{outcome::Outcome, record::PAYLOAD_FIELDS, timestamp::Timestamp},
    protocol::{Json, Object, Value},
};

pub struct RecordedCall {
    /// The time of the start record.
    pub time: Timestamp,
    pub outcome: Outcome,
    /// The `node` field of the segment's header record.
    pub(super) node: Json,
    pub(super) start_record: Object,
    /// `None` if the call has not ended, or was never forwarded.
    pub(super) outcome_record: Option<Object>,
}

impl RecordedCall {
    /// The fields that every exported call has, in this order. A missing value is `null`.
    #[rustfmt::skip]
    pub const FIELDS: [&str; 20] = [
        "id", "time", "node", "caller", "groups", "host", "address", "profile", "method", "tool",
        "definition_hash", "arguments", "rule", "approval", "outcome", "duration_ms",
        "request_bytes", "response_bytes", "config_hash", "trace_id",
    ];
    /// The fields that follow [`Self::FIELDS`] if they have a value.
    #[rustfmt::skip]
    pub const OPTIONAL_FIELDS: [&str; 14] = [
        "caller_kind", "caller_name", "host_version", "forwarded_for", "via", "asked_for", "reason",
        "failure", "error_code", "arguments_cut", "result", "result_cut", "error", "error_cut",
    ];

    /// Looks a field up in both records.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        let get_from_outcome = || self.outcome_record.as_ref()?.get(key);
        match key {
            "node" => Some(self.node.value()),
            // A resumed call is authorized again, and the later decision counts.
            "rule" | "reason" | "approval" => {
                get_from_outcome().or_else(|| self.start_record.get(key))
            }
            _ => self.start_record.get(key).or_else(get_from_outcome),
        }
    }

    /// Returns an empty string if the field is missing or is not a string.
    pub fn get_text(&self, key: &str) -> Cow<'_, str> {
        self.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    /// Like [`Self::get`], but `outcome` also has a value for a call with no outcome record.
    pub fn get_json(&self, key: &str) -> Option<Json> {
        match key {
            "outcome" => Some(Json::string(self.outcome.name())),
            _ => self.get(key).map(Value::to_json),
        }
    }

    /// The identity `server/tool`, or the requested name if it did not resolve.
    pub fn subject(&self) -> Cow<'_, str> {
        self.get_text(if self.start_record.contains_key("tool") { "tool" } else { "asked_for" })
    }

    pub fn duration_ms(&self) -> Option<f64> {
        self.get("duration_ms")?.as_f64()
    }

    pub fn to_object(&self) -> Object {
        let mut object = Object::new();
        for key in RecordedCall::FIELDS {
            object.set(key, self.get_json(key).unwrap_or(Json::from_static("null")));
        }
        for key in RecordedCall::OPTIONAL_FIELDS {
            if let Some(value) = self.get_json(key) {
                object.set(key, value);
            }
        }
        object
    }

    /// Whether the start record includes the outcome, as for a call that was never forwarded.
    pub(super) fn is_single_record(&self) -> bool {
        self.start_record.contains_key("outcome")
    }

    pub(super) fn set_outcome_record(&mut self, record: Object) {
        self.outcome = Outcome::from_record(&record).unwrap_or(Outcome::Unknown);
        self.outcome_record = Some(record);
    }

    /// Removes the payloads and copies the remaining fields, so that the call no longer keeps the
    /// read buffer alive. Returns whether there was a payload.
    pub(super) fn strip_payloads(&mut self) -> bool {
        let mut had_payload = false;
        for record in std::iter::once(&mut self.start_record).chain(&mut self.outcome_record) {
            for key in PAYLOAD_FIELDS {
                had_payload |= record.remove(key).is_some();
            }
            *record = record.to_json().deep_copy().value().as_object().unwrap_or_default();
        }
        had_payload
    }
}
