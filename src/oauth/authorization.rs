//! One authorization code flow with PKCE: the URL to open, its callback and the code exchange.

use std::collections::HashMap;

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA256, digest},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded};

use super::{
    endpoint_policy::EndpointPolicy, error::OAuthError, metadata::AuthorizationServerMetadata,
    registration::ClientRegistration,
};
use crate::{secret, storage};

pub struct AuthorizationRequest {
    /// The page that the user opens.
    pub url: Url,
    pub state: String,
    pub policy: EndpointPolicy,
    pub metadata: AuthorizationServerMetadata,
    client: ClientRegistration,
    code_verifier: String,
    redirect_uri: String,
}

/// The query parameters of the browser's request to the redirect URI.
pub struct Callback(HashMap<String, String>);

/// A code from a callback whose `state` and issuer have been verified.
pub struct AuthorizationCode(String);

impl Callback {
    /// A repeated parameter is ambiguous, so its value becomes empty.
    pub fn parse(query: &str) -> Callback {
        let mut parameters = HashMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            parameters.entry(name).and_modify(String::clear).or_insert(value);
        }
        Callback(parameters)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

impl AuthorizationRequest {
    /// Those of `extra_parameters` with an empty value are omitted from the URL.
    pub fn new(
        policy: EndpointPolicy,
        metadata: AuthorizationServerMetadata,
        client: ClientRegistration,
        redirect_uri: &str,
        extra_parameters: &[(&str, &str)],
    ) -> Result<AuthorizationRequest, OAuthError> {
        let (Some(authorization_endpoint), Some(token_endpoint)) =
            (&metadata.authorization_endpoint, &metadata.token_endpoint)
        else {
            return Err(OAuthError::MissingEndpoint(metadata.issuer));
        };
        policy.validate_url(token_endpoint)?;
        let mut url = policy.validate_url(authorization_endpoint)?;
        let state = generate_random_value();
        let code_verifier = generate_random_value();
        let code_challenge =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, code_verifier.as_bytes()));
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &client.client_id),
                ("redirect_uri", redirect_uri),
                ("state", &state),
                ("code_challenge", &code_challenge),
                ("code_challenge_method", "S256"),
            ])
            .extend_pairs(extra_parameters.iter().filter(|(_, value)| !value.is_empty()));
        let redirect_uri = redirect_uri.into();
        Ok(AuthorizationRequest {
            url,
            state,
            policy,
            metadata,
            client,
            code_verifier,
            redirect_uri,
        })
    }

    /// Verifies `state` and `iss` (RFC 9207) first, so that no text from a forged callback is shown.
    pub fn validate_callback(&self, callback: &Callback) -> Result<AuthorizationCode, OAuthError> {
        let state = callback.get("state").unwrap_or_default();
        if verify_slices_are_equal(state.as_bytes(), self.state.as_bytes()).is_err() {
            return Err(OAuthError::StateMismatch);
        }
        let is_issuer_valid = match callback.get("iss") {
            Some(issuer) => issuer == self.metadata.issuer,
            None => self.metadata.authorization_response_iss_parameter_supported != Some(true),
        };
        if !is_issuer_valid {
            return Err(OAuthError::CallbackIssuerMismatch(self.metadata.issuer.clone()));
        }
        if let Some(error) = callback.get("error") {
            return Err(OAuthError::ErrorResponse {
                code: error.into(),
                description: callback.get("error_description").map(Into::into),
                is_transient: false,
            });
        }
        let code = callback.get("code").ok_or(OAuthError::MissingCode)?;
        secret::register_token(code);
        Ok(AuthorizationCode(code.into()))
    }

    /// Exchanges `code` at the token endpoint, and parses the token response as `T`.
    pub async fn exchange_code<T: DeserializeOwned>(
        &self,
        code: &AuthorizationCode,
        extra_fields: &[(&str, &str)],
    ) -> Result<T, OAuthError> {
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code.0),
            ("code_verifier", &self.code_verifier),
            ("redirect_uri", &self.redirect_uri),
        ];
        let request = self.client.build_request(&[&fields, extra_fields].concat());
        let token_endpoint = self.metadata.token_endpoint.as_deref().unwrap_or_default();
        self.policy.call_endpoint(token_endpoint, request).await
    }
}

fn generate_random_value() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(storage::random_bytes::<32>())
}
