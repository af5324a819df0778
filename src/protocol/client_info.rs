//! The protocol version, capabilities and identity that a client declares.

use super::{
    Era, ErrorCode, Json, Object, ProtocolVersion, RpcError,
    names::{extension, meta},
};

/// The gateway's `serverInfo` for clients and its `clientInfo` for servers.
pub const IMPLEMENTATION: Json = Json::from_static(concat!(
    r#"{"name":"trunkline","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
));

/// What a client declared in `initialize` (legacy) or in a request's `_meta` (modern).
#[derive(Debug, Clone)]
pub struct ClientInfo {
    pub version: ProtocolVersion,
    pub capabilities: Json,
    /// The `clientInfo` object, with the client's name and version.
    pub info: Option<Json>,
}

impl ClientInfo {
    /// The client of the requests that the gateway originates.
    pub const GATEWAY: ClientInfo = ClientInfo {
        version: ProtocolVersion::MODERN,
        capabilities: Json::EMPTY_OBJECT,
        info: Some(IMPLEMENTATION),
    };

    /// Reads the `_meta` fields of a modern request.
    pub fn from_meta(fields: &Object) -> Result<ClientInfo, RpcError> {
        let missing_key_error =
            |key| ErrorCode::INVALID_PARAMS.with_message(format!("params._meta must have {key}"));
        let requested =
            fields.get_str(meta::VERSION).ok_or_else(|| missing_key_error(meta::VERSION))?;
        let version = ProtocolVersion::parse(&*requested)
            .filter(|version| version.era() == Era::Modern)
            .ok_or_else(|| ProtocolVersion::build_unsupported_version_error(&requested))?;
        let capabilities = fields
            .get(meta::CAPABILITIES)
            .filter(|value| value.is_object())
            .ok_or_else(|| missing_key_error(meta::CAPABILITIES))?
            .to_json();
        Ok(ClientInfo { version, capabilities, info: fields.get_json(meta::CLIENT_INFO) })
    }

    pub fn era(&self) -> Era {
        self.version.era()
    }

    /// Returns an error unless the client declared the tasks extension.
    pub fn require_tasks(&self) -> Result<(), RpcError> {
        let capabilities = self.capabilities.value().as_object();
        let extensions = capabilities.and_then(|fields| fields.get_object("extensions"));
        if extensions.is_some_and(|extensions| extensions.contains_key(extension::TASKS)) {
            return Ok(());
        }
        let required = serde_json::json!({ "extensions": { extension::TASKS: {} } });
        Err(RpcError::missing_capability(Json::from(&required)))
    }
}
