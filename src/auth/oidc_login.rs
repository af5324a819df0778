//! Identifies the user of a browser through a login at the issuer of `[auth.oidc]`.

use std::{sync::Arc, time::UNIX_EPOCH};

use http::{Request, header::AUTHORIZATION};
use serde::Deserialize;
use serde_json::Value;

use super::{
    caller::{Caller, CallerKind},
    claims::{collect_strings, extract_caller_name},
    error::AuthError,
    token_validator::TokenValidator,
};
use crate::{
    oauth::{AuthorizationRequest, Callback, ClientRegistration, OAuthError},
    secret, storage,
};

/// An OpenID Connect login that is waiting for its callback.
pub struct OidcLogin {
    pub request: AuthorizationRequest,
    validator: Arc<TokenValidator>,
    nonce: String,
}

#[derive(Debug, thiserror::Error)]
pub enum OidcLoginError {
    #[error("the gateway's [auth.oidc] has no `client_id`, which it needs to verify your identity")]
    MissingClientId,
    #[error("the identity provider's ID token is not valid")]
    InvalidIdToken,
    /// The ID token is valid, but names no acceptable caller.
    #[error(transparent)]
    Claims(#[from] AuthError),
    #[error(transparent)]
    OAuth(#[from] OAuthError),
}

#[derive(Deserialize)]
struct OidcTokenResponse {
    id_token: String,
    access_token: String,
}

impl OidcLogin {
    /// Starts a login. The browser must then be sent to `request.url`.
    pub async fn begin(
        validator: &Arc<TokenValidator>,
        redirect_uri: &str,
    ) -> Result<OidcLogin, OidcLoginError> {
        let settings = &validator.settings;
        let client_id = settings.client_id.as_ref().ok_or(OidcLoginError::MissingClientId)?;
        let client_secret = settings.client_secret.as_ref().map(|secret| secret.expose().as_str());
        let metadata = validator.provider.fetch_metadata().await?;
        let client = ClientRegistration::from_credentials(client_id, client_secret, &metadata);
        let scope = match settings.caller_claim.as_str() {
            "sub" => "openid",
            "email" => "openid email",
            _ => "openid profile",
        };
        let nonce = hex::encode(storage::random_bytes::<16>());
        let policy = validator.provider.policy.clone();
        let parameters = [("scope", scope), ("nonce", &nonce)];
        let request =
            AuthorizationRequest::new(policy, metadata, client, redirect_uri, &parameters)?;
        Ok(OidcLogin { request, validator: validator.clone(), nonce })
    }

    /// Returns the identity of the user who logged in, without groups.
    pub async fn finish(&self, callback: &Callback) -> Result<Caller, OidcLoginError> {
        let code = self.request.validate_callback(callback)?;
        let tokens: OidcTokenResponse = self.request.exchange_code(&code, &[]).await?;
        secret::register_token(&tokens.id_token);
        secret::register_token(&tokens.access_token);
        let settings = &self.validator.settings;
        let mut claims =
            self.verify_id_token(&tokens.id_token).await.ok_or(OidcLoginError::InvalidIdToken)?;
        // An ID token may have only `sub`, with the other claims at the UserInfo endpoint.
        if extract_caller_name(&claims, settings).is_err()
            && let Some(endpoint) = &self.request.metadata.userinfo_endpoint
        {
            let user_info = self.fetch_user_info(endpoint, &tokens.access_token).await?;
            if user_info["sub"] == claims["sub"] {
                claims = user_info;
            }
        }
        Ok(Caller::new(
            CallerKind::Oidc,
            &settings.issuer,
            &extract_caller_name(&claims, settings)?,
        ))
    }

    /// Returns the claims if the signature, audience, expiry, issuer and nonce are all valid.
    async fn verify_id_token(&self, id_token: &str) -> Option<Value> {
        let header = jsonwebtoken::decode_header(id_token).ok()?;
        let claims = self.validator.verify_jwt(id_token, &header).await.ok()?;
        let client_id = self.validator.settings.client_id.as_deref()?;
        let is_valid = collect_strings(&claims["aud"]).contains(&client_id)
            && claims["exp"].as_f64()? > UNIX_EPOCH.elapsed().ok()?.as_secs_f64()
            && claims["iss"] == self.request.metadata.issuer
            && claims["nonce"] == self.nonce;
        is_valid.then_some(claims)
    }

    async fn fetch_user_info(
        &self,
        endpoint: &str,
        access_token: &str,
    ) -> Result<Value, OAuthError> {
        let request = Request::builder()
            .header(AUTHORIZATION, format!("Bearer {access_token}"))
            .body(Default::default())
            .map_err(|_| OAuthError::InvalidAccessToken)?;
        self.request.policy.call_endpoint(endpoint, request).await
    }
}
