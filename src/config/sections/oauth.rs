//! Resolves a server's `oauth` table.

use url::Url;

use super::{
    resolver::Resolver,
    values::{parse_value, resolve_choice},
};
use crate::{
    config::{
        address::is_secure_url,
        raw::{self, Spanned, SpannedString},
    },
    secret::{self, Secret},
};

const GRANTS: [(&str, Grant); 3] = [
    ("login", Grant::Login),
    ("per-caller", Grant::PerCaller),
    ("client-credentials", Grant::ClientCredentials),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OAuthConfig {
    pub grant: Grant,
    pub client_id: Option<String>,
    pub client_secret: Option<Secret<String>>,
    pub client_metadata_url: Option<String>,
    /// `None` requests the scopes that the server advertises.
    pub scopes: Option<Vec<String>>,
    /// The loopback URL on which `trunkline login` receives the callback.
    pub redirect_uri: Option<Url>,
}

/// Whose account the gateway uses at a server.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Grant {
    /// No `grant` is configured, and a stored login serves only the `local` caller.
    #[default]
    Local,
    /// Like `Local`, but the browser opens as soon as the server requires authorization.
    OnDemand,
    /// No `grant` is configured and the gateway has remote callers, so no login is used.
    Disabled,
    /// One stored login serves every caller.
    Login,
    /// Each caller connects its own account.
    PerCaller,
    /// A service account serves every caller.
    ClientCredentials,
}

impl Grant {
    /// Returns the effective grant. `has_remote_callers` is false if the only caller is `local`.
    pub fn for_callers(self, has_remote_callers: bool) -> Grant {
        match (self, has_remote_callers) {
            (Grant::Local, true) => Grant::Disabled,
            (Grant::PerCaller, false) => Grant::Local,
            (grant, _) => grant,
        }
    }

    /// The name that is hashed into the file names of the catalog cache. Changing one of these
    /// strings invalidates the cached catalogs.
    pub fn stable_name(self) -> &'static str {
        match self {
            Grant::Local => "Local",
            Grant::OnDemand => "OnDemand",
            Grant::Disabled => "Withheld",
            Grant::Login => "Login",
            Grant::PerCaller => "PerCaller",
            Grant::ClientCredentials => "ClientCredentials",
        }
    }
}

/// `has_credential` says whether the server's `headers` or `url` supplies `Authorization`. Without
/// an `oauth` table, such a server gets `None`, and any other server gets the default settings.
pub fn resolve_oauth(
    resolver: &mut Resolver,
    table: Option<&Spanned<raw::OAuth>>,
    has_credential: bool,
) -> Option<OAuthConfig> {
    let Some(table) = table else { return (!has_credential).then(OAuthConfig::default) };
    let raw = table.get_ref();
    if has_credential {
        let predicate = "cannot be combined with an `Authorization` header or credentials in `url`";
        resolver.add_key_error(table.span(), predicate).set_help("keep one of the two");
    }
    let grant = match &raw.grant {
        Some(value) => resolve_choice(resolver, Some(value), &GRANTS),
        None => Grant::Local,
    };
    if grant == Grant::ClientCredentials && raw.client_secret.is_none() {
        let predicate = r#"needs `client_id` and `client_secret` for grant = "client-credentials""#;
        resolver
            .add_key_error(table.span(), predicate)
            .set_help("add the credentials of the service account");
    }
    let (client_id, client_secret) =
        resolve_client_credentials(resolver, raw.client_id.as_ref(), raw.client_secret.as_ref());
    let client_metadata_url = raw.client_metadata_url.as_ref().and_then(|value| {
        let help = "write it as https://host/client.json";
        parse_value(resolver, value, "URL", help, parse_client_metadata_url)
    });
    let redirect_uri = raw.redirect_uri.as_ref().and_then(|value| {
        let help = "write it as http://127.0.0.1:PORT/PATH";
        parse_value(resolver, value, "URL", help, parse_redirect_uri)
    });
    let scopes = raw.scopes.as_ref().map(|values| resolve_scopes(resolver, values));
    Some(OAuthConfig { grant, client_id, client_secret, client_metadata_url, scopes, redirect_uri })
}

/// Returns the URL as written, because it is also the client's ID.
fn parse_client_metadata_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    (url.scheme() == "https" && url.path() != "/").then(|| text.to_owned())
}

/// Accepts only an `http` URL on loopback with an explicit port.
fn parse_redirect_uri(text: &str) -> Option<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "http" && is_secure_url(url) && url.port().is_some())
}

/// Resolves the keys `client_id` and `client_secret`, and returns their values in that order.
pub fn resolve_client_credentials(
    resolver: &mut Resolver,
    client_id: Option<&SpannedString>,
    client_secret: Option<&SpannedString>,
) -> (Option<String>, Option<Secret<String>>) {
    if let (None, Some(client_secret)) = (client_id, client_secret) {
        resolver
            .add_key_error(client_secret.span(), "needs a `client_id`")
            .set_help("add the `client_id` that the secret belongs to");
    }
    let client_secret = client_secret.and_then(|value| resolver.expand_sensitive(value));
    if let Some(client_secret) = &client_secret {
        secret::register(client_secret);
    }
    let client_id = client_id.and_then(|value| resolver.expand_string(value));
    (client_id, client_secret.map(Secret::new))
}

pub fn resolve_scopes(resolver: &mut Resolver, values: &[SpannedString]) -> Vec<String> {
    let help = "write each scope as a separate string, without spaces";
    values
        .iter()
        .filter_map(|value| parse_value(resolver, value, "scope", help, parse_scope))
        .collect()
}

/// Accepts a `scope-token` of RFC 6749: printable ASCII except space, `"` and `\`.
fn parse_scope(text: &str) -> Option<String> {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    (!text.is_empty() && text.bytes().all(is_allowed)).then(|| text.to_owned())
}
