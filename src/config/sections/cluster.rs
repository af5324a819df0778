//! Resolves `[cluster]`.

use redis::IntoConnectionInfo;
use url::Url;

use super::{
    resolver::Resolver,
    values::{GENERATE_SECRET_HELP, parse_value},
};
use crate::{
    config::{
        address::parse_http_url,
        raw::{self, Spanned, SpannedString},
    },
    secret::{self, Secret},
};

const MIN_SECRET_CHARS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterConfig {
    pub redis_url: Secret<String>,
    pub secret: Secret<String>,
    /// The URL at which other replicas reach this one. `None` derives it from the listen address.
    pub advertise: Option<Url>,
}

pub fn resolve_cluster(
    resolver: &mut Resolver,
    table: &Spanned<raw::Cluster>,
    has_tls: bool,
) -> Option<ClusterConfig> {
    let raw = table.get_ref();
    let (Some(redis_url), Some(secret)) = (&raw.redis_url, &raw.secret) else {
        let missing_key = if raw.redis_url.is_none() { "redis_url" } else { "secret" };
        resolver
            .add_error(table.span(), &format!("[cluster] has no `{missing_key}`"))
            .set_help("set both `redis_url` and `secret`");
        return None;
    };
    let redis_url = resolve_redis_url(resolver, redis_url);
    let secret = resolve_cluster_secret(resolver, secret);
    let advertise =
        raw.advertise.as_ref().and_then(|value| resolve_advertise(resolver, value, has_tls));
    Some(ClusterConfig { redis_url: redis_url?, secret: secret?, advertise })
}

fn resolve_redis_url(resolver: &mut Resolver, value: &SpannedString) -> Option<Secret<String>> {
    let url = resolver.expand_sensitive(value)?.trim().to_owned();
    secret::register_url(&url);
    if url.as_str().into_connection_info().is_err() {
        resolver
            .add_key_error(value.span(), "is not a valid Redis URL")
            .set_help("write it as redis://host:6379, or rediss://host:6379 for TLS");
    }
    Some(Secret::new(url))
}

fn resolve_cluster_secret(
    resolver: &mut Resolver,
    value: &SpannedString,
) -> Option<Secret<String>> {
    let text = resolver.expand_sensitive(value)?;
    secret::register(&text);
    if text.chars().count() < MIN_SECRET_CHARS {
        resolver
            .add_key_error(value.span(), &format!("has fewer than {MIN_SECRET_CHARS} characters"))
            .set_help(GENERATE_SECRET_HELP);
    }
    Some(Secret::new(text))
}

/// Only `serve` accepts connections from other replicas, so no other command requires the
/// references in `advertise` to resolve.
fn resolve_advertise(resolver: &mut Resolver, value: &SpannedString, has_tls: bool) -> Option<Url> {
    let environment = resolver.environment;
    if !environment.is_serving && !environment.without_secrets {
        return None;
    }
    let unresolved_count = resolver.unresolved.len();
    let scheme = if has_tls { "https" } else { "http" };
    let url = parse_value(resolver, value, "address", r#"write it as "10.0.0.7:8700""#, |text| {
        if text.contains("://") {
            parse_http_url(text)
        } else {
            parse_http_url(&format!("{scheme}://{text}"))
        }
    });
    if !environment.is_serving {
        resolver.unresolved.truncate(unresolved_count);
    }
    url
}
