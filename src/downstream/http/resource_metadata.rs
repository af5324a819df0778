//! OAuth protected resource metadata (RFC 9728), which tells a client where to obtain a token.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, Method,
    header::{CONTENT_TYPE, HOST},
    request::Parts,
    uri::Authority,
};

use super::{
    cors,
    paths::{EndpointPath, METADATA_PATH, NOT_FOUND},
};
use crate::{config::ListenConfig, gateway::Gateway, protocol::header};

/// The document exists for any profile name, so it does not reveal which profiles are configured.
pub async fn get_resource_metadata(State(gateway): State<Arc<Gateway>>, head: Parts) -> Response {
    let config = &gateway.snapshot().active_config;
    let base_url = get_base_url(&config.config.listen, &head.headers);
    let (Some(validator), Some(path)) =
        (&config.auth.token_validator, parse_resource_path(head.uri.path(), &base_url))
    else {
        return NOT_FOUND.into_response();
    };
    let oidc = &validator.settings;
    let mut document = serde_json::json!({
        "resource": format!("{base_url}{}", path.to_sanitized_string()),
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
        "resource_name": "Trunkline",
    });
    if !oidc.scopes.is_empty() {
        document["scopes_supported"] = oidc.scopes.clone().into();
    }
    let mut response = match head.method {
        Method::OPTIONS => cors::build_preflight_response(&head.headers),
        _ => ([(CONTENT_TYPE, header::JSON)], document.to_string()).into_response(),
    };
    cors::allow_origin(&mut response, HeaderValue::from_static("*"));
    response
}

/// Returns the MCP endpoint whose metadata `request_path` asks for.
fn parse_resource_path<'a>(request_path: &'a str, base_url: &str) -> Option<EndpointPath<'a>> {
    let suffix = request_path.strip_prefix(METADATA_PATH)?;
    if matches!(suffix, "" | "/") {
        return Some(EndpointPath::default());
    }
    EndpointPath::parse(suffix).or_else(|| {
        // Behind a proxy, the resource's path starts with the path of `public_url`.
        let base_path = base_url.splitn(4, '/').nth(3)?;
        EndpointPath::parse(suffix.strip_prefix('/')?.strip_prefix(base_path)?)
    })
}

pub fn build_metadata_url(
    listen: &ListenConfig,
    headers: &HeaderMap,
    path: EndpointPath<'_>,
) -> String {
    format!("{}{METADATA_PATH}{}", get_base_url(listen, headers), path.to_sanitized_string())
}

/// Returns `public_url`, or if that is not set the URL that the request's `Host` header implies.
fn get_base_url(listen: &ListenConfig, headers: &HeaderMap) -> String {
    if let Some(public_url) = &listen.public_url {
        return public_url.clone();
    }
    let scheme = if listen.tls.is_some() { "https" } else { "http" };
    match headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) {
        Some(authority) => format!("{scheme}://{authority}"),
        None => format!("{scheme}://{}", listen.address),
    }
}
