//! Exports records as OTLP logs. A log's body is the record's exact line, so a copy can be verified.

use std::{io, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header::RETRY_AFTER};
use opentelemetry_proto::tonic::{
    collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse},
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber},
    resource::v1::Resource,
};
use prost::Message;

use super::error::ExportError;
use crate::{
    audit::{record::PAYLOAD_FIELDS, timestamp::Timestamp},
    config::{Config, Environment, OtlpTarget},
    protocol::{Json, Object},
    secret,
    telemetry::{self, Collector},
};

/// The record fields that are copied to attributes, so that a backend can filter without parsing.
const ATTRIBUTE_KEYS_BY_FIELD: [(&str, &str); 5] = [
    ("id", "log.record.uid"),
    ("call", "trunkline.call"),
    ("caller", "trunkline.caller"),
    ("tool", "trunkline.tool"),
    ("outcome", "trunkline.outcome"),
];
const MAX_LOGGED_MESSAGE_CHARS: usize = 500;

pub struct OtlpSink {
    collector: Collector,
    resource: Resource,
}

impl OtlpSink {
    /// Returns `None` if `audit.otlp` is not set, or resolves to no endpoint.
    pub fn from_config(config: &Config, environment: &Environment) -> Option<OtlpSink> {
        let base_url = match config.audit.otlp.as_ref()? {
            OtlpTarget::Url(url) => Some(url),
            OtlpTarget::TelemetryEndpoint => config.otlp_endpoint.as_ref(),
        };
        let collector = Collector::new("logs", base_url, config, environment)?;
        let attributes = telemetry::build_resource(environment)
            .iter()
            .map(|(key, value)| create_attribute(key.as_str(), value.to_string()))
            .collect();
        Some(OtlpSink { collector, resource: Resource { attributes, ..Resource::default() } })
    }

    /// Sends a non-empty prefix of `lines`, and returns its length.
    ///
    /// A rejected batch is halved until it is accepted. A single rejected record is sent without
    /// its payloads, so that it cannot block the records after it.
    pub fn send_batch(&self, lines: &[Bytes]) -> Result<usize, ExportError> {
        match self.post_lines(lines) {
            Ok(()) => Ok(lines.len()),
            Err(error) if error.is_batch_rejected() => match lines {
                [line] => self.send_without_payloads(line).map(|()| 1),
                _ => self.send_batch(&lines[..lines.len() / 2]),
            },
            Err(error) => Err(error),
        }
    }

    fn send_without_payloads(&self, line: &Bytes) -> Result<(), ExportError> {
        let mut fields = Object::parse(line.clone()).unwrap_or_default();
        fields.retain(|key| !PAYLOAD_FIELDS.contains(&key));
        fields.set("shipped_in_part", Json::TRUE);
        self.post_lines(&[fields.to_json().to_string().into()])?;
        tracing::warn!(
            "the collector rejected an audit record of {} bytes, so the record was sent without \
             arguments and result",
            line.len()
        );
        Ok(())
    }

    fn post_lines(&self, lines: &[Bytes]) -> Result<(), ExportError> {
        let scope = InstrumentationScope { name: "trunkline.audit".into(), ..Default::default() };
        let scope_logs = vec![ScopeLogs {
            scope: Some(scope),
            log_records: lines.iter().map(create_log_record).collect(),
            ..Default::default()
        }];
        let resource_logs = vec![ResourceLogs {
            resource: Some(self.resource.clone()),
            scope_logs,
            ..Default::default()
        }];
        let request = ExportLogsServiceRequest { resource_logs }.encode_to_vec();
        let response = self.collector.post_blocking(request).map_err(io::Error::other)?;
        if !response.status().is_success() {
            let retry_after = parse_retry_after(response.headers());
            return Err(ExportError::Rejected { status: response.status(), retry_after });
        }
        // After a partial success, OTLP forbids a retry and does not identify the rejected records.
        let response = ExportLogsServiceResponse::decode(response.into_body()).unwrap_or_default();
        if let Some(partial_success) = response.partial_success
            && partial_success.rejected_log_records > 0
        {
            tracing::warn!(
                "the collector has rejected {} audit records: {}",
                partial_success.rejected_log_records,
                secret::sanitize_excerpt(&partial_success.error_message, MAX_LOGGED_MESSAGE_CHARS)
            );
        }
        Ok(())
    }
}

/// Supports only a number of seconds, not a date.
fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    Some(Duration::from_secs(headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?))
}

fn create_log_record(line: &Bytes) -> LogRecord {
    let fields = Object::parse(line.clone()).unwrap_or_default();
    let attributes = ATTRIBUTE_KEYS_BY_FIELD
        .iter()
        .filter_map(|(field, key)| Some(create_attribute(key, fields.get_str(field)?.into())));
    let kind = fields.get_str("type").unwrap_or("damaged".into());
    let trace_id = fields.get_str("trace_id").and_then(|id| hex::decode(&*id).ok());
    LogRecord {
        time_unix_nano: Timestamp::from_line(line).unwrap_or_default().0.saturating_mul(1000),
        observed_time_unix_nano: Timestamp::now().0.saturating_mul(1000),
        severity_number: SeverityNumber::Info.into(),
        event_name: format!("trunkline.audit.{kind}"),
        body: Some(create_string_value(String::from_utf8_lossy(line).into())),
        attributes: attributes.collect(),
        trace_id: trace_id.unwrap_or_default(),
        ..LogRecord::default()
    }
}

fn create_attribute(key: &str, value: String) -> KeyValue {
    KeyValue { key: key.into(), value: Some(create_string_value(value)), ..KeyValue::default() }
}

fn create_string_value(text: String) -> AnyValue {
    AnyValue { value: Some(any_value::Value::StringValue(text)) }
}
