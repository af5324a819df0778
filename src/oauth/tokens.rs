//! The stored form of one login, and the requests that obtain, refresh and revoke its tokens.

use std::time::UNIX_EPOCH;

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    discovery::Discovery, endpoint_policy::EndpointPolicy, error::OAuthError,
    registration::ClientRegistration,
};
use crate::{config::NetworkConfig, net::NetworkScope, secret, storage};

/// A token is refreshed in the last fifth of its lifetime, but at most this long before it expires.
const MAX_REFRESH_MARGIN_MS: u64 = 300_000;

/// Identifies one login. It stays the same across refreshes.
pub type LoginId = [u8; 8];

/// The serialized field names and their order are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    #[serde(rename = "login")]
    pub login_id: LoginId,
    pub issuer: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    #[serde(rename = "reach")]
    network_scope: Option<NetworkScope>,
    pub client: ClientRegistration,
    pub resource: String,
    /// The scopes that were requested, which may be more than were granted.
    pub scopes: Vec<String>,
    access_token: String,
    pub refresh_token: Option<String>,
    /// Unix time.
    #[serde(rename = "renew_at")]
    pub refresh_at_ms: u64,
    /// Unix time.
    #[serde(rename = "expires_at")]
    pub expires_at_ms: u64,
}

/// A successful response from the token endpoint (RFC 6749, section 5.1).
#[derive(Deserialize)]
pub(super) struct TokenResponse {
    access_token: String,
    token_type: Option<String>,
    refresh_token: Option<String>,
    /// A number, or from some issuers a string.
    #[serde(default)]
    expires_in: Value,
}

pub(super) fn get_unix_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Tokens {
    /// Creates a login that has no token yet.
    pub fn new(discovery: &Discovery, client: ClientRegistration) -> Tokens {
        Tokens {
            login_id: storage::random_bytes(),
            issuer: discovery.metadata.issuer.clone(),
            token_endpoint: discovery.metadata.token_endpoint.clone().unwrap_or_default(),
            revocation_endpoint: discovery.metadata.revocation_endpoint.clone(),
            network_scope: discovery.policy.scope,
            client,
            resource: discovery.resource.clone(),
            scopes: discovery.scopes.clone(),
            access_token: String::new(),
            refresh_token: None,
            refresh_at_ms: 0,
            expires_at_ms: 0,
        }
    }

    /// Takes the tokens of `response`. The refresh token is kept if `response` has no new one.
    pub fn apply_response(mut self, response: TokenResponse) -> Result<Tokens, OAuthError> {
        if response.token_type.is_some_and(|token_type| token_type.eq_ignore_ascii_case("dpop")) {
            return Err(OAuthError::UnsupportedTokenType);
        }
        let expires_in = &response.expires_in;
        let lifetime_seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
        // On a refresh, 0 counts as no expiry; otherwise an issuer that always returns 0 would be
        // called for every request.
        let lifetime_ms = lifetime_seconds
            .filter(|seconds| *seconds > 0.0 || self.access_token.is_empty())
            .map_or(u64::MAX, |seconds| (seconds * 1000.0) as u64);
        self.expires_at_ms = get_unix_millis().saturating_add(lifetime_ms);
        self.refresh_at_ms = self.expires_at_ms - (lifetime_ms / 5).min(MAX_REFRESH_MARGIN_MS);
        self.access_token = response.access_token;
        self.refresh_token =
            response.refresh_token.filter(|token| !token.is_empty()).or(self.refresh_token);
        self.build_authorization_header()?;
        Ok(self)
    }

    /// Also registers both tokens as secrets, so that they are scrubbed from logs and errors.
    pub fn build_authorization_header(&self) -> Result<HeaderValue, OAuthError> {
        if let Some(refresh_token) = &self.refresh_token {
            secret::register_token(refresh_token);
        }
        secret::register_token(&self.access_token);
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.access_token))
            .map_err(|_| OAuthError::InvalidAccessToken)?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// Calls the token endpoint with `grant_fields`, omitting those whose value is empty.
    pub async fn request_tokens(
        self,
        network: &NetworkConfig,
        grant_fields: &[(&str, &str)],
    ) -> Result<Tokens, OAuthError> {
        let mut fields = [grant_fields, &[("resource", &self.resource)]].concat();
        fields.retain(|(_, value)| !value.is_empty());
        let request = self.client.build_request(&fields);
        let response =
            self.build_policy(network).call_endpoint(&self.token_endpoint, request).await?;
        self.apply_response(response)
    }

    /// Returns whether the issuer confirmed the revocation (RFC 7009).
    pub async fn revoke_tokens(&self, network: &NetworkConfig) -> bool {
        let Some(endpoint) = &self.revocation_endpoint else { return false };
        let token = self.refresh_token.as_ref().unwrap_or(&self.access_token);
        let request = self.client.build_request(&[("token", token)]);
        let result = self.build_policy(network).fetch(endpoint, request).await;
        result.is_ok_and(|response| response.status().is_success())
    }

    fn build_policy(&self, network: &NetworkConfig) -> EndpointPolicy {
        EndpointPolicy { network: network.clone(), scope: self.network_scope }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_format_is_unchanged_by_a_round_trip() {
        let stored = concat!(
            r#"{"login":[1,2,3,4,5,6,7,8],"issuer":"i","token_endpoint":"t","#,
            r#""revocation_endpoint":null,"reach":"loopback","client":{"client_id":"c","#,
            r#""client_secret":null,"client_secret_expires_at":null,"#,
            r#""token_endpoint_auth_method":"none"},"resource":"r","scopes":["s"],"#,
            r#""access_token":"a","refresh_token":"b","renew_at":1,"expires_at":2}"#,
        );
        let tokens: Tokens = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&tokens).unwrap(), stored);
    }
}
