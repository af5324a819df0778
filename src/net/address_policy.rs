//! Restricts the URLs that a server's metadata may name, to prevent server-side request forgery.
//!
//! A server may direct the gateway to public addresses, and to addresses in its own scope.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// The kind of network that an address is in. The serialized names are part of stored logins.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkScope {
    Public,
    Private,
    Loopback,
}

/// Why a URL from a server's metadata is not used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum UrlPolicyError {
    #[error("`{0:.200}` is not a valid URL")]
    Malformed(String),
    #[error(
        "{0:.200} is refused: it is on loopback or a private network, and the MCP server is not"
    )]
    OutOfScope(String),
    #[error("{0:.200} is refused: it contains a user name or password")]
    HasCredentials(String),
    #[error("{0:.200} is refused: it is not an https address")]
    NotHttps(String),
}

impl NetworkScope {
    /// Determines the scope of the server at `url`. `peer` is the address that it responded from.
    /// Behind a proxy that is unknown, so the addresses of its host name are used.
    pub async fn resolve_for_server(url: &Url, peer: Option<IpAddr>) -> NetworkScope {
        if let Some(peer) = peer {
            return classify_address(peer).unwrap_or(NetworkScope::Public);
        }
        let literal_scope = classify_host(url).unwrap_or(NetworkScope::Public);
        let (Some(domain), NetworkScope::Public) = (url.domain(), literal_scope) else {
            return literal_scope;
        };
        let addresses: Vec<_> =
            tokio::net::lookup_host((domain, 0)).await.into_iter().flatten().collect();
        let is_private = !addresses.is_empty()
            && addresses
                .iter()
                .all(|address| classify_address(address.ip()) == Some(NetworkScope::Private));
        if is_private { NetworkScope::Private } else { NetworkScope::Public }
    }

    /// Checks the text of a URL. The addresses of a host name are checked on connecting.
    pub fn validate_url(self, text: &str) -> Result<Url, UrlPolicyError> {
        let url = Url::parse(text).map_err(|_| UrlPolicyError::Malformed(text.into()))?;
        let target_scope = classify_host(&url);
        match url.scheme() {
            "http" | "https" if !self.allows_scope(target_scope) => {
                Err(UrlPolicyError::OutOfScope(text.into()))
            }
            _ if !url.username().is_empty() || url.password().is_some() => {
                Err(UrlPolicyError::HasCredentials(text.into()))
            }
            "https" => Ok(url),
            "http" if target_scope == Some(NetworkScope::Loopback) => Ok(url),
            _ => Err(UrlPolicyError::NotHttps(text.into())),
        }
    }

    pub(super) fn allows_address(self, address: IpAddr) -> bool {
        self.allows_scope(classify_address(address))
    }

    fn allows_scope(self, target_scope: Option<NetworkScope>) -> bool {
        target_scope.is_some_and(|scope| scope == NetworkScope::Public || scope == self)
    }
}

/// Classifies the host of `url` without resolving it.
fn classify_host(url: &Url) -> Option<NetworkScope> {
    match url.host()? {
        Host::Ipv4(address) => classify_address(address.into()),
        Host::Ipv6(address) => classify_address(address.into()),
        Host::Domain(name) => match name.trim_end_matches('.').rsplit('.').next() {
            Some("localhost") => Some(NetworkScope::Loopback),
            _ => Some(NetworkScope::Public),
        },
    }
}

/// Returns `None` for an address that no scope allows, such as a link-local address, where cloud
/// providers serve instance metadata.
fn classify_address(address: IpAddr) -> Option<NetworkScope> {
    match address {
        IpAddr::V4(address) => match address.octets() {
            [127, ..] => Some(NetworkScope::Loopback),
            [10, ..] | [172, 16..32, ..] | [192, 168, ..] | [100, 64..128, ..] => {
                Some(NetworkScope::Private)
            }
            [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => None,
            _ => Some(NetworkScope::Public),
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 1] => Some(NetworkScope::Loopback),
            // IPv4-mapped, NAT64 and 6to4 addresses have the scope of the embedded IPv4 address.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                classify_address(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [0xfc00..=0xfdff, ..] => Some(NetworkScope::Private),
            [0x2000..=0x3fff, ..] => Some(NetworkScope::Public),
            _ => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::{NetworkScope::*, *};

    #[test]
    fn scope_allows_only_public_https_urls_and_urls_in_the_same_scope() {
        let cases: [(&[NetworkScope], &str); 4] = [
            (
                &[Public, Private, Loopback],
                "https://login.example.com/a https://93.184.216.34 https://[2606:2800::1]",
            ),
            (
                &[Private],
                "https://10.0.0.1 https://172.31.0.1 https://192.168.1.1 https://100.64.0.1 https://[fd00::1] https://[::ffff:10.0.0.1] https://[64:ff9b::a00:1]",
            ),
            (
                &[Loopback],
                "http://localhost:1 https://LOCALHOST. https://a.localhost http://127.9.0.1 https://2130706433 https://0x7f.1 http://[::1] https://[::ffff:127.0.0.1]",
            ),
            (
                &[],
                "http://example.com http://10.0.0.1 https://169.254.169.254 https://0.0.0.0 https://[::] https://[fe80::1] https://a:b@example.com file:///a javascript:a ftp://localhost -a",
            ),
        ];
        for (allowing_scopes, urls) in cases {
            for url in urls.split(' ') {
                for scope in [Public, Private, Loopback] {
                    let expected = allowing_scopes.contains(&scope);
                    assert_eq!(scope.validate_url(url).is_ok(), expected, "{url} from {scope:?}");
                }
            }
        }
        assert!(!Public.allows_address([10, 0, 0, 1].into()));
        assert!(!Private.allows_address([127, 0, 0, 1].into()));
    }
}
