//! Classifies URLs and host names: which are HTTP, and which are safe to send credentials to.

use std::net::IpAddr;

use url::Url;

/// Returns `None` unless `text` is an `http` or `https` URL.
pub fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether credentials can reach `url` without crossing a network unencrypted.
pub fn is_secure_url(url: &Url) -> bool {
    url.scheme() == "https" || url.host_str().is_some_and(is_loopback)
}

/// Whether `host`, in URL syntax (an IPv6 address has brackets), can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}
