//! Resolves `[auth]`, `[auth.keys.NAME]` and `[auth.oidc]`.

use std::{collections::HashMap, time::SystemTime};

use url::Url;

use super::{
    groups::{ANONYMOUS, LOCAL, resolve_groups},
    listen::ListenConfig,
    oauth::{resolve_client_credentials, resolve_scopes},
    profile::Profile,
    resolver::Resolver,
    values::parse_value,
};
use crate::{
    config::{
        address::is_secure_url,
        datetime::parse_datetime,
        diagnostic::{Diagnostic, suggest_nearest},
        raw::{self, Spanned, SpannedString},
    },
    secret::Secret,
};

/// The digest of a key whose `sha256` is invalid or has an unresolved reference.
const UNRESOLVED_DIGEST: [u8; 32] = [0; 32];

#[derive(Debug, Clone, Default)]
pub struct AuthConfig {
    pub anonymous: bool,
    pub keys: Vec<ApiKeyConfig>,
    pub oidc: Option<OidcConfig>,
}

#[derive(Debug, Clone)]
pub struct ApiKeyConfig {
    /// The name of the caller that the key identifies.
    pub name: String,
    pub line: usize,
    pub sha256: [u8; 32],
    pub groups: Vec<String>,
    pub expires: Option<SystemTime>,
    /// If present, the key may use only these profiles.
    pub profiles: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OidcConfig {
    /// The URL as written and not normalized, because clients compare issuers as strings.
    pub issuer: String,
    /// A token must have one of these audiences.
    pub audience: Vec<String>,
    /// A token must have all of these scopes.
    pub scopes: Vec<String>,
    /// The client through which callers prove their identity in a browser.
    pub client_id: Option<String>,
    /// Together with `client_id`, enables the introspection of opaque tokens.
    pub client_secret: Option<Secret<String>>,
    pub caller_claim: String,
    pub name_claim: Option<String>,
    pub groups_claim: String,
}

/// Returns `None` if authentication is off. If a reload removes `[auth]`, returns a configuration
/// that rejects every request, so that the gateway does not become open to everyone.
pub fn resolve_auth(
    resolver: &mut Resolver,
    raw: Option<&raw::Auth>,
    listen: &ListenConfig,
    profiles: &[Profile],
) -> Option<AuthConfig> {
    let Some(raw) = raw else {
        if !resolver.environment.requires_auth {
            return None;
        }
        let message = "there is no [auth] any more, so every request gets 401 \
                       until you restore it or restart the gateway";
        resolver.warnings.push(Diagnostic::new(resolver.files.path(), None, message));
        return Some(AuthConfig::default());
    };

    let mut keys = Vec::new();
    let mut names_by_digest = HashMap::new();
    for (name, raw_key) in &raw.keys {
        let key = resolve_api_key(resolver, name, raw_key, profiles);
        if key.sha256 != UNRESOLVED_DIGEST
            && let Some(other_name) = names_by_digest.insert(key.sha256, name)
        {
            let message = format!("the keys `{other_name}` and `{name}` have the same `sha256`");
            resolver
                .add_error(name.span(), &message)
                .set_help("create a separate key for each caller with `trunkline key new NAME`");
        }
        keys.push(key);
    }
    let oidc = raw.oidc.as_ref().and_then(|table| resolve_oidc(resolver, table, listen));
    Some(AuthConfig { anonymous: raw.anonymous, keys, oidc })
}

fn resolve_api_key(
    resolver: &mut Resolver,
    name: &SpannedString,
    raw: &raw::Key,
    profiles: &[Profile],
) -> ApiKeyConfig {
    if ["", LOCAL, ANONYMOUS].contains(&name.get_ref().as_str()) {
        resolver
            .add_error(name.span(), &format!("a key cannot be named `{name}`"))
            .set_help(format!("rename the key; `{LOCAL}` and `{ANONYMOUS}` are reserved"));
    }
    ApiKeyConfig {
        name: name.get_ref().clone(),
        line: resolver.find_line(name.span()),
        sha256: resolve_digest(resolver, name, raw.sha256.as_ref()).unwrap_or(UNRESOLVED_DIGEST),
        expires: raw.expires.as_ref().and_then(|value| resolve_expiry(resolver, value)),
        groups: resolve_groups(resolver, &raw.groups),
        profiles: raw.profiles.as_ref().map(|values| {
            values
                .iter()
                .filter_map(|value| resolve_profile_name(resolver, value, profiles))
                .collect()
        }),
    }
}

fn resolve_digest(
    resolver: &mut Resolver,
    key_name: &SpannedString,
    value: Option<&SpannedString>,
) -> Option<[u8; 32]> {
    let mut digest = [0; 32];
    if let Some(value) = value
        && hex::decode_to_slice(resolver.expand_string(value)?.trim(), &mut digest).is_ok()
    {
        return Some(digest);
    }
    // The error does not quote the value, because the user may have written the key itself.
    let message = format!("key `{key_name}` needs a `sha256` of 64 hexadecimal digits");
    resolver
        .add_error(value.unwrap_or(key_name).span(), &message)
        .set_help("`trunkline key new NAME` generates a key and writes its digest");
    None
}

/// Accepts a TOML date or date-time, or a string that contains one.
fn resolve_expiry(resolver: &mut Resolver, value: &Spanned<toml::Value>) -> Option<SystemTime> {
    let text = match value.get_ref() {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(datetime) => datetime.to_string(),
        _ => String::new(),
    };
    let help = "write it as 2030-01-31 or 2030-01-31T18:00:00Z";
    parse_value(resolver, &Spanned::new(value.span(), text), "date", help, parse_datetime)
}

fn resolve_profile_name(
    resolver: &mut Resolver,
    value: &SpannedString,
    profiles: &[Profile],
) -> Option<String> {
    let name = resolver.expand_string(value)?;
    if !profiles.iter().any(|profile| profile.name == name) {
        let help = suggest_nearest(&name, profiles.iter().map(|profile| profile.name.as_str()))
            .unwrap_or_else(|| format!("add [profiles.{name}]"));
        let predicate = format!("is not valid: there is no profile named `{name}`");
        resolver.add_key_error(value.span(), &predicate).set_help(help);
    }
    Some(name)
}

fn resolve_oidc(
    resolver: &mut Resolver,
    table: &Spanned<raw::Oidc>,
    listen: &ListenConfig,
) -> Option<OidcConfig> {
    let raw = table.get_ref();
    let Some(issuer) = &raw.issuer else {
        resolver
            .add_error(table.span(), "[auth.oidc] has no `issuer`")
            .set_help("set `issuer` to the identity provider's URL");
        return None;
    };
    let help = "write it as https://host/path; http is allowed only on loopback";
    let issuer = parse_value(resolver, issuer, "issuer", help, |text| {
        let url = Url::parse(text).ok()?;
        (is_secure_url(&url) && url.query().is_none()).then(|| text.to_owned())
    });
    let audience = resolve_audience(resolver, table, listen);
    let scopes = resolve_scopes(resolver, &raw.scopes);
    let (client_id, client_secret) =
        resolve_client_credentials(resolver, raw.client_id.as_ref(), raw.client_secret.as_ref());
    let mut expand_claim = |value: &Option<SpannedString>| resolver.expand_string(value.as_ref()?);
    let caller_claim = expand_claim(&raw.caller_claim).unwrap_or_else(|| "sub".into());
    let name_claim = expand_claim(&raw.name_claim);
    let groups_claim = expand_claim(&raw.groups_claim).unwrap_or_else(|| "groups".into());
    Some(OidcConfig {
        issuer: issuer?,
        audience,
        scopes,
        client_id,
        client_secret,
        caller_claim,
        name_claim,
        groups_claim,
    })
}

fn resolve_audience(
    resolver: &mut Resolver,
    table: &Spanned<raw::Oidc>,
    listen: &ListenConfig,
) -> Vec<String> {
    let values = &table.get_ref().audience;
    if !values.is_empty() {
        return values.iter().filter_map(|value| resolver.expand_string(value)).collect();
    }
    if let Some(public_url) = &listen.public_url {
        return vec![format!("{public_url}/mcp")];
    }
    // If a reference is unresolved, it may be the reason that `public_url` is missing.
    if resolver.unresolved.is_empty() {
        let message =
            "[auth.oidc] has no `audience`, so a token issued for any service would be accepted";
        resolver.add_error(table.span(), message).set_help("set `audience` or `listen.public_url`");
    }
    Vec::new()
}
