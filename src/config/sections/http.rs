//! Resolves the keys of a server that has a `url`.

use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use url::Url;

use super::{
    network::NetworkConfig,
    oauth::{OAuthConfig, resolve_oauth},
    resolver::Resolver,
    values::{resolve_choice, resolve_url},
};
use crate::{
    config::{
        address::is_secure_url,
        raw::{self, SpannedString},
    },
    secret::{self, Secret},
};

/// The headers that the transport sets on each request, and that `headers` cannot override.
const RESERVED_HEADERS: [&str; 7] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "mcp-session-id",
    "mcp-protocol-version",
    "mcp-method",
    "mcp-name",
];
const TRANSPORT_KINDS: [(&str, Option<HttpTransportKind>); 3] = [
    ("auto", None),
    ("http", Some(HttpTransportKind::Streamable)),
    ("sse", Some(HttpTransportKind::Sse)),
];

#[derive(Debug, Clone, PartialEq)]
pub struct HttpConfig {
    pub url: Secret<Url>,
    pub headers: Secret<HeaderMap>,
    pub network: NetworkConfig,
    /// `None` detects the transport during the handshake.
    pub transport_kind: Option<HttpTransportKind>,
    /// `None` if `headers` or `url` already contains a credential.
    pub oauth: Option<Box<OAuthConfig>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HttpTransportKind {
    Streamable,
    /// The HTTP+SSE transport of revision 2024-11-05.
    Sse,
}

pub fn resolve_http(
    resolver: &mut Resolver,
    url: &SpannedString,
    raw: &raw::Server,
    network: &NetworkConfig,
) -> Option<HttpConfig> {
    let transport_kind = resolve_choice(resolver, raw.transport.as_ref(), &TRANSPORT_KINDS);
    let headers = Secret::new(resolve_headers(resolver, &raw.headers));
    let url = resolve_url(resolver, url);
    let exposed_url = url.as_ref().map(Secret::expose);
    let has_credential =
        raw.headers.keys().any(|name| name.get_ref().eq_ignore_ascii_case("authorization"))
            || exposed_url
                .is_some_and(|url| !url.username().is_empty() || url.password().is_some());
    let oauth = resolve_oauth(resolver, raw.oauth.as_ref(), has_credential).map(Box::new);
    if let Some(table) = &raw.oauth
        && exposed_url.is_some_and(|url| !is_secure_url(url))
    {
        resolver
            .add_key_error(table.span(), "would send tokens over the network unencrypted")
            .set_help("use an https `url`");
    }
    Some(HttpConfig { url: url?, headers, network: network.clone(), transport_kind, oauth })
}

fn resolve_headers(
    resolver: &mut Resolver,
    entries: &IndexMap<SpannedString, SpannedString>,
) -> HeaderMap {
    entries.iter().filter_map(|(key, value)| resolve_header(resolver, key, value)).collect()
}

fn resolve_header(
    resolver: &mut Resolver,
    key: &SpannedString,
    value: &SpannedString,
) -> Option<(HeaderName, HeaderValue)> {
    let Ok(name) = HeaderName::try_from(key.get_ref()) else {
        resolver
            .add_key_error(key.span(), "has an invalid header name")
            .set_help(r#"write each header as Name = "value", without spaces or a colon in Name"#);
        return None;
    };
    if RESERVED_HEADERS.contains(&name.as_str()) {
        resolver
            .add_key_error(key.span(), "cannot be set, because the gateway sets this header")
            .set_help("remove the header");
        return None;
    }
    let text = resolver.expand_sensitive(value)?;
    secret::register_setting(name.as_str(), &text);
    let Ok(mut header_value) = HeaderValue::try_from(text.trim()) else {
        resolver
            .add_key_error(value.span(), "contains a control character")
            .set_help("a header's value must be a single line");
        return None;
    };
    header_value.set_sensitive(true);
    Some((name, header_value))
}
