//! Checks the `Host` and `Origin` headers, so that a web page cannot reach the gateway through the
//! user's browser unless it is in `allowed_origins`.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderValue, StatusCode, Uri,
    header::{HOST, ORIGIN},
};

use super::error::HttpError;
use crate::config::{ListenConfig, is_loopback};

/// The parts of `public_url` that requests are compared with.
#[derive(Clone, Copy)]
struct PublicUrl<'a> {
    origin: &'a str,
    host_name: &'a str,
}

impl<'a> PublicUrl<'a> {
    fn parse(url: &'a str) -> Option<Self> {
        let (scheme, remainder) = url.split_once("://")?;
        let authority = remainder.split('/').next()?;
        let origin = &url[..scheme.len() + "://".len() + authority.len()];
        Some(PublicUrl { origin, host_name: strip_port(authority) })
    }
}

/// Returns the request's `Origin` if it is in `allowed_origins`. Only then does the response get
/// CORS headers.
pub fn check_host_and_origin(
    headers: &HeaderMap,
    listen: &ListenConfig,
    is_loopback_listener: bool,
) -> Result<Option<HeaderValue>, HttpError> {
    let public_url = listen.public_url.as_deref().and_then(PublicUrl::parse);
    check_host(get_host_name(headers), public_url, is_loopback_listener)?;

    let mut cors_origin = None;
    for value in headers.get_all(ORIGIN) {
        let origin = value.to_str().unwrap_or_default();
        if listen.allowed_origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)) {
            cors_origin = Some(value.clone());
        } else if !is_loopback_origin(origin)
            && !public_url.is_some_and(|url| url.origin.eq_ignore_ascii_case(origin))
        {
            let message = "This Origin is not allowed; see `allowed_origins` under [listen]";
            return Err(HttpError::invalid_request(StatusCode::FORBIDDEN, message));
        }
    }
    Ok(cors_origin)
}

/// Prevents DNS rebinding: a page whose domain resolves to this machine still sends that domain.
fn check_host(
    host_name: &str,
    public_url: Option<PublicUrl<'_>>,
    is_loopback_listener: bool,
) -> Result<(), HttpError> {
    let is_ip_address = || host_name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let message = match public_url {
        _ if is_loopback(host_name) => return Ok(()),
        Some(url) if url.host_name.eq_ignore_ascii_case(host_name) || is_ip_address() => {
            return Ok(());
        }
        Some(_) => "The Host header must be that of `public_url`",
        None if !is_loopback_listener => return Ok(()),
        None => {
            "The Host header must name this machine: localhost, 127.0.0.1 or [::1]. \
             Behind a proxy, set `public_url`"
        }
    };
    Err(HttpError::invalid_request(StatusCode::FORBIDDEN, message))
}

/// Whether the `Host` header is a loopback name or address, which no remote page can have.
pub fn has_loopback_host(headers: &HeaderMap) -> bool {
    is_loopback(get_host_name(headers))
}

fn is_loopback_origin(origin: &str) -> bool {
    origin.parse::<Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(is_loopback)
    })
}

/// The `Host` header without its port. Empty if the header is missing or not ASCII.
fn get_host_name(headers: &HeaderMap) -> &str {
    strip_port(headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default())
}

fn strip_port(authority: &str) -> &str {
    let without_digits = authority.trim_end_matches(|character: char| character.is_ascii_digit());
    without_digits.strip_suffix(':').unwrap_or(authority)
}
