//! Checks that the headers of a modern request match its body.

use http::HeaderMap;

use crate::protocol::{
    ClientInfo, Object, RpcError, header,
    names::{meta, method},
};

/// Validates `MCP-Protocol-Version`, `Mcp-Method` and `Mcp-Name`, and returns the client that the
/// request's `_meta` describes.
pub fn validate_modern_request(
    headers: &HeaderMap,
    method: &str,
    params: &Object,
    meta: &Object,
) -> Result<ClientInfo, RpcError> {
    if let Some(version) = meta.get_str(meta::VERSION) {
        header::require_match(headers, &header::PROTOCOL_VERSION, |value| *value == *version)?;
    }
    let client = ClientInfo::from_meta(meta)?;
    header::require_match(headers, &header::METHOD, |value| value == method)?;
    if let Some(name) = method::name_header_field(method).and_then(|key| params.get_str(key)) {
        header::require_match(headers, &header::NAME, |value| {
            header::decode_value(value).is_some_and(|decoded| decoded == name)
        })?;
    }
    Ok(client)
}

/// Copies the `Mcp-Param-*` headers. They are validated later, against the tool's definition.
pub fn collect_param_headers(headers: &HeaderMap) -> Box<HeaderMap> {
    let param_headers =
        headers.iter().filter(|(name, _)| name.as_str().starts_with(header::PARAM_PREFIX));
    Box::new(param_headers.map(|(name, value)| (name.clone(), value.clone())).collect())
}
