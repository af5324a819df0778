//! Finds a server's issuer, its resource identifier and the scopes that it requests.

use std::net::IpAddr;

use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{
    challenge::Challenge,
    endpoint_policy::{EndpointPolicy, MAX_REDIRECTS, RESPONSE_TIMEOUT, find_redirect_target},
    error::OAuthError,
    metadata::AuthorizationServerMetadata,
};
use crate::{
    config::{HttpConfig, is_secure_url},
    net::{HttpClient, NetworkScope},
    protocol::{self, Framing, Json, Object, ProtocolVersion, header, names::method},
};

/// Entries of `authorization_servers` that are tried, in order.
const MAX_ISSUERS_TRIED: usize = 4;

/// A server's metadata document (RFC 9728).
#[derive(Deserialize)]
struct ProtectedResourceMetadata {
    /// A string, or from some servers an array of strings.
    resource: Value,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

pub(super) struct Discovery {
    pub policy: EndpointPolicy,
    pub metadata: AuthorizationServerMetadata,
    /// Exactly as the server published it, because issuers compare it as a string.
    pub resource: String,
    /// The scopes to request.
    pub scopes: Vec<String>,
}

/// Discovers the OAuth settings of `server`. `stored_challenge` is from an earlier request, and
/// supplies what the server's response to a probe omits.
pub(super) async fn discover_issuer(
    server: &HttpConfig,
    stored_challenge: &Challenge,
) -> Result<Discovery, OAuthError> {
    let url = server.url.expose();
    if !is_secure_url(url) {
        return Err(OAuthError::InsecureServerUrl);
    }
    let (challenge, peer) = probe_server(server).await?;
    let scope = NetworkScope::resolve_for_server(url, peer).await;
    let policy = EndpointPolicy { network: server.network.clone(), scope: Some(scope) };

    let advertised_url =
        challenge.resource_metadata.or_else(|| stored_challenge.resource_metadata.clone());
    let document = fetch_resource_metadata(url, advertised_url, &policy).await?;
    let resource = select_resource(&document.resource, url)?;
    let metadata = fetch_first_issuer(&document.authorization_servers, &policy).await?;
    let scopes = if !challenge.scopes.is_empty() {
        challenge.scopes
    } else if !stored_challenge.scopes.is_empty() && !stored_challenge.is_insufficient_scope {
        stored_challenge.scopes.clone()
    } else {
        document.scopes_supported.unwrap_or_default()
    };
    Ok(Discovery { policy, metadata, resource, scopes })
}

/// Sends requests without a token to provoke a 401: first a modern `tools/list`, then the GET of
/// the oldest transport. Also returns the server's address, unless a proxy hides it.
async fn probe_server(server: &HttpConfig) -> Result<(Challenge, Option<IpAddr>), OAuthError> {
    let mut list_tools = protocol::Request::internal(method::LIST_TOOLS, Object::new());
    list_tools.client.capabilities = Json::EMPTY_OBJECT;
    let post_body = list_tools.encode(Framing::Body, 1, ProtocolVersion::MODERN);
    let post_headers = [
        (CONTENT_TYPE, header::JSON),
        (ACCEPT, header::ACCEPT_JSON_OR_SSE),
        (header::PROTOCOL_VERSION, ProtocolVersion::MODERN.as_str()),
        (header::METHOD, list_tools.method),
    ];
    let get_headers = [(ACCEPT, header::EVENT_STREAM)];
    let probes = [
        (Method::POST, post_body, &post_headers[..]),
        (Method::GET, Default::default(), &get_headers[..]),
    ];

    let mut url = server.url.expose().clone();
    let client = HttpClient::new(&url, &server.network);
    for (http_method, body, headers) in probes {
        let mut request = Request::new(body);
        *request.method_mut() = http_method;
        *request.headers_mut() = server.headers.expose().clone();
        for (name, value) in headers {
            request.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        for _ in 0..=MAX_REDIRECTS {
            let response = client.fetch(&url, request.clone(), RESPONSE_TIMEOUT).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                return Ok((Challenge::from_headers(response.headers()), client.peer_address()));
            }
            match find_redirect_target(&url, &response) {
                Some(target) if target.origin() == url.origin() => url = target,
                _ => break,
            }
        }
    }
    Ok((Challenge::default(), client.peer_address()))
}

async fn fetch_resource_metadata(
    server_url: &Url,
    advertised_url: Option<String>,
    policy: &EndpointPolicy,
) -> Result<ProtectedResourceMetadata, OAuthError> {
    let origin = server_url.origin().ascii_serialization();
    let path = server_url.path().trim_end_matches('/');
    let well_known_urls =
        [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
    let candidate_urls: IndexSet<_> = advertised_url.into_iter().chain(well_known_urls).collect();
    let document = policy.find_document(candidate_urls).await?;
    // Under revision 2025-03-26 a server publishes no such document, and is its own issuer.
    Ok(document.unwrap_or_else(|| ProtectedResourceMetadata {
        resource: format!("{origin}{path}").into(),
        authorization_servers: vec![origin],
        scopes_supported: None,
    }))
}

/// Returns the first identifier in the metadata's `resource` field that covers `server_url`.
fn select_resource(resource_field: &Value, server_url: &Url) -> Result<String, OAuthError> {
    let values =
        resource_field.as_array().map_or(std::slice::from_ref(resource_field), Vec::as_slice);
    let resources: Vec<&str> = values.iter().filter_map(Value::as_str).collect();
    match resources.iter().find(|resource| covers_url(resource, server_url)) {
        Some(resource) => Ok(resource.to_string()),
        None => Err(OAuthError::ResourceMismatch(resources.join(", "))),
    }
}

/// Returns the metadata of the first usable issuer, or the error of the last one tried.
async fn fetch_first_issuer(
    issuers: &[String],
    policy: &EndpointPolicy,
) -> Result<AuthorizationServerMetadata, OAuthError> {
    let mut last_error = OAuthError::NoIssuer;
    for issuer in issuers.iter().take(MAX_ISSUERS_TRIED) {
        match AuthorizationServerMetadata::fetch(issuer, policy).await {
            Ok(metadata) => return Ok(metadata),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// Whether a token for `resource` is valid for the server at `server_url`.
fn covers_url(resource: &str, server_url: &Url) -> bool {
    let to_path_prefix = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server_url.origin()
            && resource.fragment().is_none()
            && to_path_prefix(server_url).starts_with(&to_path_prefix(&resource))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_covers_only_urls_under_its_origin_and_path() {
        let server_url = "https://a.example/team/mcp?key=1".parse().unwrap();
        for (resource, expected) in [
            ("https://a.example", true),
            ("https://A.example:443/team/", true),
            ("https://a.example/team/mcp", true),
            ("https://b.example", false),
            ("http://a.example", false),
            ("https://a.example/te", false),
            ("https://a.example/team/mcp/x", false),
            ("a", false),
        ] {
            assert_eq!(covers_url(resource, &server_url), expected, "{resource}");
        }
    }
}
