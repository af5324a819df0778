//! The gateway's client credentials at one issuer: preregistered, or registered dynamically.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use super::{
    endpoint_policy::EndpointPolicy, error::OAuthError, metadata::AuthorizationServerMetadata,
};
use crate::{
    net::build_form_request,
    protocol::{EncodedMessage, header},
    secret,
};

const AUTH_METHOD_BASIC: &str = "client_secret_basic";
const AUTH_METHOD_POST: &str = "client_secret_post";
const AUTH_METHOD_NONE: &str = "none";

/// The field names are those of RFC 7591, and a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClientRegistration {
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Unix time in seconds, or 0 for a secret that never expires.
    pub client_secret_expires_at: Option<u64>,
    token_endpoint_auth_method: Option<String>,
}

impl ClientRegistration {
    /// Describes a client that the issuer already knows.
    pub fn from_credentials(
        client_id: &str,
        client_secret: Option<&str>,
        metadata: &AuthorizationServerMetadata,
    ) -> ClientRegistration {
        let requires_post = metadata.supports_auth_method(AUTH_METHOD_POST)
            && !metadata.supports_auth_method(AUTH_METHOD_BASIC);
        let auth_method = if requires_post { AUTH_METHOD_POST } else { AUTH_METHOD_BASIC };
        ClientRegistration {
            client_id: client_id.into(),
            client_secret: client_secret.map(Into::into),
            client_secret_expires_at: None,
            token_endpoint_auth_method: Some(auth_method.into()),
        }
    }

    /// Registers a new client (RFC 7591).
    pub(super) async fn register_client(
        policy: &EndpointPolicy,
        metadata: &AuthorizationServerMetadata,
        redirect_uri: &str,
    ) -> Result<ClientRegistration, OAuthError> {
        let Some(endpoint) = &metadata.registration_endpoint else {
            return Err(OAuthError::RegistrationUnsupported {
                issuer: metadata.issuer.clone(),
                redirect_uri: redirect_uri.into(),
            });
        };
        let auth_method = [AUTH_METHOD_NONE, AUTH_METHOD_BASIC, AUTH_METHOD_POST]
            .into_iter()
            .find(|method| metadata.supports_auth_method(method))
            .unwrap_or(AUTH_METHOD_NONE);
        let mut grant_types = vec!["authorization_code"];
        if metadata.supports_refresh_tokens() {
            grant_types.push("refresh_token");
        }
        let client_metadata = serde_json::json!({
            "client_name": "Trunkline",
            "application_type": if redirect_uri.starts_with("http:") { "native" } else { "web" },
            "redirect_uris": [redirect_uri],
            "grant_types": grant_types,
            "response_types": ["code"],
            "token_endpoint_auth_method": auth_method,
        });
        let mut request = Request::new(Bytes::from(client_metadata.to_string()).into());
        *request.method_mut() = Method::POST;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
        let mut registration: ClientRegistration = policy
            .call_endpoint(endpoint, request)
            .await
            .map_err(|cause| OAuthError::RegistrationFailed(Box::new(cause)))?;
        registration.token_endpoint_auth_method.get_or_insert(auth_method.into());
        Ok(registration)
    }

    /// Builds a form POST of `fields` that authenticates as this client.
    pub(super) fn build_request(&self, fields: &[(&str, &str)]) -> Request<EncodedMessage> {
        let client_id = self.client_id.as_str();
        let client_secret = self.client_secret.as_deref().filter(|value| !value.is_empty());
        if let Some(client_secret) = client_secret {
            secret::register_token(client_secret);
        }
        let mut fields = fields.to_vec();
        let mut basic_credentials = None;
        match (client_secret, self.token_endpoint_auth_method.as_deref()) {
            (None, _) | (_, Some(AUTH_METHOD_NONE)) => fields.push(("client_id", client_id)),
            (Some(client_secret), Some(AUTH_METHOD_POST)) => {
                fields.extend([("client_id", client_id), ("client_secret", client_secret)]);
            }
            (Some(client_secret), _) => basic_credentials = Some([client_id, client_secret]),
        }
        build_form_request(&fields, basic_credentials)
    }
}
