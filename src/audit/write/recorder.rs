//! Writes the records of one call: a start record before it is forwarded, then exactly one outcome.

use std::{sync::Arc, time::Instant};

use super::{
    active::ActiveJournal,
    chain::{Chain, JournalError},
    group_commit::GroupCommit,
    record_builder::RecordBuilder,
    redact::{Redactor, mask_credential},
};
use crate::{
    audit::outcome::Outcome,
    auth::{Caller, CallerKind},
    config::AuditLevel,
    protocol::{Reply, Request, names::meta},
    secret,
};

/// The limit on each string that a client controls, other than the arguments.
const MAX_TEXT_CHARS: usize = 1000;
/// Fits the fields of a typical start record without reallocation.
const INITIAL_FIELDS_CAPACITY: usize = 512;

/// What is known about a call before it is authorized.
pub struct CallMetadata<'a> {
    pub request: &'a Request,
    pub caller: &'a Caller,
    /// The caller's API key or token, which is masked wherever it appears, even in arguments.
    pub credential: Option<&'a str>,
    pub address: Option<&'a str>,
    pub forwarded_for: Option<&'a str>,
    pub profile: Option<&'a str>,
    /// The identity `server/tool`, or as `Err` the requested name if it did not resolve.
    pub tool: Result<&'a str, &'a str>,
    pub definition_hash: Option<&'a str>,
    /// The built-in tool that made the call.
    pub via: Option<&'static str>,
    pub trace_id: Option<String>,
    /// The server's override of `audit.record`.
    pub audit_level: Option<AuditLevel>,
}

/// Records one call. If it is dropped before [`Self::record_outcome`], it records
/// `outcome_on_drop`.
pub struct CallRecorder {
    chain: Arc<Chain>,
    group_commit: GroupCommit,
    /// The fields of the next record: first the start record, then the outcome record.
    fields: RecordBuilder,
    /// The length of the prefix of `fields` that both records share: the caller and the tool.
    shared_prefix_bytes: usize,
    /// The values from [`Self::set_field`] that have not been written.
    pending_fields: Vec<(&'static str, String)>,
    start_record_number: Option<u64>,
    started_at: Instant,
    /// Set if the reply is to be recorded.
    reply_redactor: Option<Box<Redactor>>,
    /// `None` once nothing more is to be recorded.
    pub outcome_on_drop: Option<Outcome>,
}

impl CallRecorder {
    pub(super) fn new(
        journal: &ActiveJournal,
        group_commit: GroupCommit,
        metadata: CallMetadata<'_>,
    ) -> CallRecorder {
        let CallMetadata { request, caller, .. } = metadata;
        // Only a verified credential is masked. Otherwise a caller could hide any word from the
        // record by sending that word as its `Authorization` header.
        let is_verified = matches!(caller.kind, CallerKind::Key | CallerKind::Oidc);
        let credential = metadata.credential.filter(|_| is_verified);
        let add_client_string = |fields: &mut RecordBuilder, key, value: Option<&str>| {
            if let Some(value) = value {
                let masked = mask_credential(value.into(), credential);
                fields.add_string(key, &secret::scrub_and_truncate(&masked, MAX_TEXT_CHARS));
            }
        };

        let mut fields = RecordBuilder(Vec::with_capacity(INITIAL_FIELDS_CAPACITY));
        fields.add_string("caller", &caller.name);
        add_client_string(&mut fields, "tool", metadata.tool.ok());
        add_client_string(&mut fields, "asked_for", metadata.tool.err());
        let shared_prefix_bytes = fields.as_bytes().len();

        fields
            .add_unescaped_string("caller_kind", caller.kind.name())
            .add_optional_string("caller_name", caller.display_name.as_deref())
            .add_string_list("groups", &caller.groups);
        if let Some(info) = request.client.info.as_ref().and_then(|info| info.value().as_object()) {
            add_client_string(&mut fields, "host", info.get_str("name").as_deref());
            add_client_string(&mut fields, "host_version", info.get_str("version").as_deref());
        }
        add_client_string(&mut fields, "forwarded_for", metadata.forwarded_for);
        let trace_id = metadata.trace_id.or_else(|| parse_client_trace_id(request));
        fields
            .add_optional_string("address", metadata.address)
            .add_optional_string("profile", metadata.profile)
            .add_unescaped_string("method", request.method)
            .add_optional_string("via", metadata.via)
            .add_optional_string("definition_hash", metadata.definition_hash)
            .add_unescaped_string("config_hash", &journal.fingerprint.config_hash)
            .add_optional_string("trace_id", trace_id.as_deref())
            .add_number("request_bytes", request.params.serialized_len());

        let audit_level = metadata.audit_level.unwrap_or(journal.config.record);
        let mut reply_redactor = None;
        if audit_level > AuditLevel::Metadata {
            let mut redactor = Redactor::new(&journal.config, credential);
            let arguments = request.params.get("arguments");
            if let Some(arguments) = arguments {
                redactor.write_field(&mut fields, "arguments", arguments);
            }
            if audit_level == AuditLevel::Results {
                if let Some(arguments) = arguments {
                    redactor.collect_redacted_values(arguments);
                }
                reply_redactor = Some(Box::new(redactor));
            }
        }

        CallRecorder {
            chain: journal.chain.clone(),
            group_commit,
            fields,
            shared_prefix_bytes,
            pending_fields: Vec::new(),
            start_record_number: None,
            started_at: Instant::now(),
            reply_redactor,
            outcome_on_drop: Some(Outcome::Cancelled),
        }
    }

    /// Sets a field of the next record, in place of any pending value for `key`.
    pub fn set_field(&mut self, key: &'static str, value: &str) {
        self.pending_fields.retain(|(pending_key, _)| *pending_key != key);
        self.pending_fields.push((key, value.into()));
    }

    pub fn has_started(&self) -> bool {
        self.start_record_number.is_some()
    }

    /// Writes the start record. If this fails, the call must not be forwarded.
    pub async fn record_start(&mut self) -> Result<(), JournalError> {
        self.add_pending_fields();
        // A refused call is counted in the `gap` record and gets no record of its own.
        let number = self
            .chain
            .try_append_record("call", &self.fields)
            .inspect_err(|_| self.outcome_on_drop = None)?;
        self.start_record_number = Some(number);
        self.fields.0.truncate(self.shared_prefix_bytes);
        self.flush_with_batch(number).await
    }

    /// Writes the outcome. If the write fails, the record stays buffered for a later flush.
    pub async fn record_outcome(&mut self, outcome: Outcome, reply: &Reply) {
        let (key, payload) = match reply {
            Reply::Result(result) => ("result", result),
            Reply::Error(error) => ("error", error),
        };
        self.fields.add_number("response_bytes", payload.serialized_len());
        if let Some(code) = reply.error_code() {
            self.fields.add_number("error_code", code.0);
        }
        if let Some(redactor) = &mut self.reply_redactor {
            redactor.write_reply(&mut self.fields, key, payload.to_json().value());
        }
        if let Some(number) = self.append_outcome(outcome) {
            let _ = self.flush_with_batch(number).await;
        }
    }

    /// Buffers the final record and returns its number, or `None` if none was buffered.
    fn append_outcome(&mut self, outcome: Outcome) -> Option<u64> {
        self.outcome_on_drop.take()?;
        self.add_pending_fields();
        self.fields
            .add_unescaped_string("outcome", outcome.name())
            .add_milliseconds("duration_ms", self.started_at.elapsed().as_micros() as u64);
        match self.start_record_number {
            Some(number) => {
                // Readers rely on `call` being the last field before the hash.
                self.fields.add_record_id("call", &self.chain.id, number);
                Some(self.chain.append_record("outcome", &self.fields))
            }
            // A call that was never forwarded has a single record, which includes the outcome.
            None => self.chain.try_append_record("call", &self.fields).ok(),
        }
    }

    fn add_pending_fields(&mut self) {
        for (key, value) in self.pending_fields.drain(..) {
            self.fields.add_string(key, &value);
        }
    }

    async fn flush_with_batch(&self, number: u64) -> Result<(), JournalError> {
        self.group_commit.yield_to_batch().await;
        self.chain.flush_through(number)
    }
}

impl Drop for CallRecorder {
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome_on_drop
            && let Some(number) = self.append_outcome(outcome)
        {
            let _ = self.chain.flush_through(number);
        }
    }
}

/// Extracts the trace id from the `traceparent` in the request's `_meta`.
fn parse_client_trace_id(request: &Request) -> Option<String> {
    let traceparent = request.meta.get_str(meta::TRACEPARENT)?;
    let trace_id = traceparent.split('-').nth(1)?;
    let is_valid = trace_id.len() == 32 && trace_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| trace_id.into())
}
