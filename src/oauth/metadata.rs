//! An issuer's metadata document (RFC 8414, or OpenID Connect Discovery).

use indexmap::IndexSet;
use serde::Deserialize;
use url::Url;

use super::{endpoint_policy::EndpointPolicy, error::OAuthError};

#[derive(Clone, Deserialize)]
pub struct AuthorizationServerMetadata {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub introspection_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub grant_types_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl AuthorizationServerMetadata {
    /// Returns the URLs where `issuer` may publish its metadata: that of RFC 8414, then that of
    /// OpenID Connect with the issuer's path as a suffix, and with the path as a prefix.
    pub fn list_well_known_urls(issuer: &Url) -> [String; 3] {
        let origin = issuer.origin().ascii_serialization();
        let path = issuer.path().trim_end_matches('/');
        [
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ]
    }

    /// Fetches the metadata of `issuer`, and verifies that the document names that issuer.
    pub(super) async fn fetch(issuer: &str, policy: &EndpointPolicy) -> Result<Self, OAuthError> {
        let issuer_url = policy.validate_url(issuer)?;
        let metadata: Self = policy
            .find_document(IndexSet::from(Self::list_well_known_urls(&issuer_url)))
            .await?
            .ok_or_else(|| OAuthError::NoIssuerMetadata(issuer.into()))?;
        // URL parsers append a slash to a bare origin, and many servers publish that form.
        let is_bare_origin = issuer_url.path().trim_end_matches('/').is_empty();
        let is_same_issuer = metadata.issuer == issuer
            || is_bare_origin
                && metadata.issuer.trim_end_matches('/') == issuer.trim_end_matches('/');
        if !is_same_issuer {
            return Err(OAuthError::IssuerMismatch {
                expected: issuer.into(),
                actual: metadata.issuer,
            });
        }
        Ok(metadata)
    }

    pub(super) fn supports_auth_method(&self, method: &str) -> bool {
        contains_value(&self.token_endpoint_auth_methods_supported, method)
    }

    pub(super) fn supports_scope(&self, scope: &str) -> bool {
        contains_value(&self.scopes_supported, scope)
    }

    pub(super) fn supports_pkce(&self) -> bool {
        contains_value(&self.code_challenge_methods_supported, "S256")
    }

    /// An issuer that lists no grant types is assumed to support refresh tokens.
    pub(super) fn supports_refresh_tokens(&self) -> bool {
        self.grant_types_supported.is_none()
            || contains_value(&self.grant_types_supported, "refresh_token")
    }
}

fn contains_value(list: &Option<Vec<String>>, expected: &str) -> bool {
    list.iter().flatten().any(|value| value == expected)
}
