//! Resolves `[network]`.

use rustls::pki_types::CertificateDer;

use super::{resolver::Resolver, tls::read_certificates, values::resolve_url};
use crate::{
    config::raw::{self, HostList, Spanned, SpannedString},
    secret::{self, Secret},
};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct NetworkConfig {
    /// The root certificates to trust in addition to the system's.
    pub certificates: Vec<CertificateDer<'static>>,
    pub http_proxy: Option<Secret<String>>,
    pub https_proxy: Option<Secret<String>>,
    /// The hosts that bypass the proxy, separated by commas.
    pub no_proxy: String,
    /// Whether loopback connections use the proxy. They do only if `network.proxy` sets it.
    pub proxy_loopback: bool,
}

pub fn resolve_network(resolver: &mut Resolver, raw: &raw::Network) -> NetworkConfig {
    let environment = resolver.environment;
    let certificates = raw.ca_file.as_ref().and_then(|path| read_certificates(resolver, path));
    let configured_proxy = raw.proxy.as_ref().and_then(|value| resolve_proxy(resolver, value));
    let select_proxy = |variable| {
        let proxy = configured_proxy
            .as_deref()
            .or_else(|| environment.get_proxy_variable(variable))
            .or_else(|| environment.get_proxy_variable("ALL_PROXY"))?;
        secret::register_url(proxy);
        Some(Secret::new(proxy.to_owned()))
    };
    let no_proxy = match &raw.no_proxy {
        Some(hosts) => resolve_host_list(resolver, hosts),
        None if configured_proxy.is_some() => None,
        None => environment.get_proxy_variable("NO_PROXY").map(Into::into),
    };
    NetworkConfig {
        certificates: certificates.unwrap_or_default(),
        http_proxy: select_proxy("HTTP_PROXY"),
        https_proxy: select_proxy("HTTPS_PROXY"),
        no_proxy: no_proxy.unwrap_or_default(),
        proxy_loopback: configured_proxy.is_some(),
    }
}

fn resolve_proxy(resolver: &mut Resolver, value: &SpannedString) -> Option<String> {
    let url = resolve_url(resolver, value)?;
    if url.expose().scheme() != "http" {
        resolver
            .add_key_error(value.span(), "is an https URL, but TLS to a proxy is not supported")
            .set_help("start the proxy's URL with http://");
    }
    Some(url.expose().to_string())
}

fn resolve_host_list(resolver: &mut Resolver, hosts: &Spanned<HostList>) -> Option<String> {
    let text = match hosts.get_ref() {
        HostList::CommaSeparated(text) => text.clone(),
        HostList::List(hosts) => hosts.join(","),
    };
    resolver.expand_string(&Spanned::new(hosts.span(), text))
}
