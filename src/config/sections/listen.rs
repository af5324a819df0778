//! Resolves `[listen]`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use url::Url;

use super::{
    resolver::Resolver,
    tls::resolve_tls,
    values::{parse_value, resolve_duration},
};
use crate::config::{
    address::parse_http_url,
    raw::{self, SpannedString},
};

/// The fix for a gateway without `[auth]` that other machines could reach.
pub const AUTH_REQUIRED_HELP: &str = "add a key with `trunkline key new NAME`, or add [auth.oidc]; \
                                      `anonymous = true` under [auth] allows access to anyone";

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8700);
/// Leaves time for the rest of a shutdown within the 30 s grace period of Kubernetes.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub struct ListenConfig {
    pub address: SocketAddr,
    /// The base URL to which clients append `/mcp`. It has no trailing slash.
    pub public_url: Option<String>,
    /// In the form of the `Origin` header: `scheme://host[:port]`, in lower case.
    pub allowed_origins: Vec<String>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Whether TLS is configured. `tls` is still `None` if the certificate was not loaded.
    pub has_tls: bool,
    pub shutdown_delay: Option<Duration>,
    pub drain_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not an IP address and a port, such as {DEFAULT_ADDRESS}")]
pub struct ListenAddressError {
    text: String,
}

/// Parses `IP:PORT` or `localhost:PORT`.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr, ListenAddressError> {
    let address = text.trim().to_lowercase().replace("localhost:", "127.0.0.1:");
    address.parse().map_err(|_| ListenAddressError { text: text.into() })
}

pub fn resolve_listen(resolver: &mut Resolver, raw: &raw::Listen, has_auth: bool) -> ListenConfig {
    let address = raw.address.as_ref().and_then(|value| resolve_address(resolver, value, has_auth));
    let public_url =
        raw.public_url.as_ref().and_then(|value| resolve_public_url(resolver, value, has_auth));
    let origin_help = r#"write it as "https://app.example.com""#;
    let allowed_origins = raw
        .allowed_origins
        .iter()
        .filter_map(|value| parse_value(resolver, value, "origin", origin_help, parse_origin))
        .collect();
    ListenConfig {
        address: address.unwrap_or(DEFAULT_ADDRESS),
        public_url,
        allowed_origins,
        tls: resolve_tls(resolver, raw),
        has_tls: raw.tls_cert.is_some(),
        shutdown_delay: resolve_duration(resolver, raw.shutdown_delay.as_ref()),
        drain_timeout: resolve_duration(resolver, raw.drain_timeout.as_ref())
            .unwrap_or(DEFAULT_DRAIN_TIMEOUT),
    }
}

fn resolve_address(
    resolver: &mut Resolver,
    value: &SpannedString,
    has_auth: bool,
) -> Option<SocketAddr> {
    let help = format!("write an IP address and a port, such as \"{DEFAULT_ADDRESS}\"");
    let address =
        parse_value(resolver, value, "address", &help, |text| parse_listen_address(text).ok())?;
    if !has_auth && !address.ip().is_loopback() {
        let predicate = format!(
            "is {address}, which is reachable beyond loopback; \
             without [auth], anyone could call every tool"
        );
        resolver.add_key_error(value.span(), &predicate).set_help(AUTH_REQUIRED_HELP);
    }
    Some(address)
}

fn resolve_public_url(
    resolver: &mut Resolver,
    value: &SpannedString,
    has_auth: bool,
) -> Option<String> {
    if !has_auth {
        resolver
            .add_key_error(value.span(), "is set without [auth], so anyone could call every tool")
            .set_help(AUTH_REQUIRED_HELP);
    }
    parse_value(resolver, value, "URL", r#"write it as "https://mcp.example.com""#, parse_base_url)
}

/// Accepts the URL with or without the endpoint's `/mcp`, and returns it without.
fn parse_base_url(text: &str) -> Option<String> {
    let url = parse_http_url(text)?;
    if !url.username().is_empty() || url.query().is_some() || url.fragment().is_some() {
        return None;
    }
    let path = url.path().trim_end_matches('/');
    Some(url.origin().ascii_serialization() + path.strip_suffix("/mcp").unwrap_or(path))
}

fn parse_origin(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    if !matches!(url.path(), "" | "/") || text.contains('*') {
        return None;
    }
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str()?).to_lowercase())
}
