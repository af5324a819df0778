//! The gateway's internal form of a request: self-contained, and independent of era and transport.

use http::HeaderMap;

use super::{
    ClientInfo, EncodedMessage, Era, ErrorCode, EventQueue, Framing, Json, JsonWriter, LogLevel,
    Object, ProtocolVersion, RpcError, names::meta,
};

/// The fields of `params` that the gateway or a server acts on. Case variants are rejected.
#[rustfmt::skip]
const KNOWN_PARAM_KEYS: [&str; 12] = [
    "name", "arguments", "_meta", "uri", "cursor", "task", "requestState", "inputResponses",
    "taskId", "ref", "argument", "notifications",
];

/// The `_meta` fields that the gateway writes itself instead of forwarding the client's values.
const GATEWAY_META_KEYS: [&str; 5] =
    [meta::PROGRESS_TOKEN, meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];

#[derive(Debug, Clone)]
pub struct Request {
    pub method: &'static str,
    /// The `params` object without `_meta`.
    pub params: Object,
    /// The `params._meta` object.
    pub meta: Object,
    pub client: ClientInfo,
    pub origin: RequestOrigin,
    /// The log level that the client requested, if any.
    pub log_level: Option<LogLevel>,
    /// The `Mcp-Param-*` headers. Before `Tool::rewrite_request` these are the headers received,
    /// if the client's transport requires them. Afterwards they are the headers to send.
    pub param_headers: Option<Box<HeaderMap>>,
}

/// The source of a request, which determines where a server's input requests are routed.
#[derive(Debug, Clone)]
pub enum RequestOrigin {
    Gateway,
    /// A client without a session, which cannot be distinguished from other clients.
    Stateless,
    /// A client with a session, identified by its queue for events outside any request.
    Session(EventQueue),
}

impl Request {
    /// Creates a request that the gateway originates.
    pub fn internal(method: &'static str, params: Object) -> Request {
        Request {
            method,
            params,
            meta: Object::new(),
            client: ClientInfo::GATEWAY,
            origin: RequestOrigin::Gateway,
            log_level: None,
            param_headers: None,
        }
    }

    /// The `params.arguments` object, which is empty if the field is absent or null.
    pub fn arguments(&self) -> Result<Object, RpcError> {
        match self.params.get("arguments") {
            Some(arguments) if !arguments.is_null() => arguments.as_object().ok_or_else(|| {
                ErrorCode::INVALID_PARAMS.with_message("params.arguments must be an object")
            }),
            _ => Ok(Object::new()),
        }
    }

    /// The log level to request from a server. It defaults to `info` for a legacy client, which
    /// expects log messages without requesting them.
    pub fn effective_log_level(&self) -> Option<LogLevel> {
        self.log_level.or((self.client.era() == Era::Legacy).then_some(LogLevel::INFO))
    }

    /// Rejects ambiguous keys in a client's `params`, then removes and returns `_meta`.
    pub fn take_meta(params: &mut Object) -> Result<Object, RpcError> {
        let code = ErrorCode::INVALID_PARAMS;
        if let Some(key) = params.find_ambiguous_key(&KNOWN_PARAM_KEYS) {
            return Err(RpcError::ambiguous_field(code, "params", &key));
        }
        let Some(meta_json) = params.remove("_meta").filter(|json| !json.value().is_null()) else {
            return Ok(Object::new());
        };
        let Some(fields) = meta_json.value().as_object() else {
            return Err(code.with_message("params._meta must be an object"));
        };
        match fields.find_ambiguous_key(&[meta::PROGRESS_TOKEN]) {
            Some(key) => Err(RpcError::ambiguous_field(code, "params._meta", &key)),
            None => Ok(fields),
        }
    }

    /// The client's progress token, if it is a string or a number.
    pub fn progress_token(&self) -> Option<Json> {
        let token = self.meta.get(meta::PROGRESS_TOKEN)?;
        (token.is_string() || token.is_number()).then(|| token.to_json())
    }

    /// Serializes the request for a server that uses `version`. If the client requested progress,
    /// `id` is also sent as the progress token.
    pub fn encode(&self, framing: Framing, id: u64, version: ProtocolVersion) -> EncodedMessage {
        JsonWriter::encode_message(framing, |writer| {
            writer.write_key("id").write_number(id);
            writer.write_key("method").write_plain_string(self.method);
            writer.write_key("params").write_raw("{").write_fields(&self.params, &[]);
            self.write_meta(writer, id, version);
            writer.write_raw("}");
        })
    }

    /// Writes the `_meta` field of `params`, unless it would be empty.
    fn write_meta(&self, writer: &mut JsonWriter, id: u64, version: ProtocolVersion) {
        let is_modern = version.era() == Era::Modern;
        let has_progress_token = self.progress_token().is_some();
        let has_fields = is_modern
            || has_progress_token
            || self.meta.iter().any(|(key, _)| !GATEWAY_META_KEYS.contains(&&*key));
        if !has_fields {
            return;
        }
        writer.write_key("_meta").write_raw("{").write_fields(&self.meta, &GATEWAY_META_KEYS);
        if has_progress_token {
            writer.write_key(meta::PROGRESS_TOKEN).write_number(id);
        }
        if is_modern {
            writer.write_key(meta::VERSION).write_plain_string(version.as_str());
            writer.write_key(meta::CAPABILITIES).write_value(self.client.capabilities.value());
            if let Some(info) = &self.client.info {
                writer.write_key(meta::CLIENT_INFO).write_value(info.value());
            }
            if let Some(level) = self.effective_log_level() {
                writer.write_key(meta::LOG_LEVEL).write_plain_string(level.name());
            }
        }
        writer.write_raw("}");
    }
}
