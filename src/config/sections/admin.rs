//! Resolves `[admin]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::{
    listen::parse_listen_address,
    resolver::Resolver,
    values::{parse_value, resolve_secret},
};
use crate::{config::raw, secret::Secret};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8701);

#[derive(Debug, Clone)]
pub struct AdminConfig {
    pub address: SocketAddr,
    /// `None` if the gateway is to generate a token at startup.
    pub token: Option<Secret<String>>,
}

pub fn resolve_admin(resolver: &mut Resolver, raw: &raw::Admin) -> AdminConfig {
    let address = raw.address.as_ref().and_then(|value| {
        let help = format!("write it as \"{DEFAULT_ADDRESS}\"");
        parse_value(resolver, value, "address", &help, |text| parse_listen_address(text).ok())
    });
    AdminConfig {
        address: address.unwrap_or(DEFAULT_ADDRESS),
        token: raw.token.as_ref().and_then(|value| resolve_secret(resolver, value)),
    }
}
