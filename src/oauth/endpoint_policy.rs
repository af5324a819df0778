//! Sends requests to the URLs that OAuth metadata names, after checking each against the address
//! policy.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::LOCATION};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::error::OAuthError;
use crate::{
    config::{NetworkConfig, is_secure_url},
    net::{FetchError, HttpClient, NetworkScope, UrlPolicyError},
    protocol::EncodedMessage,
};

/// Long, because an abandoned refresh may already have consumed its refresh token.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_REDIRECTS: usize = 3;

/// Which endpoints of an issuer may be contacted, and through which proxy and trust roots.
#[derive(Clone)]
pub struct EndpointPolicy {
    pub network: NetworkConfig,
    /// `None` for an issuer that the configuration names, which may be at any address.
    pub scope: Option<NetworkScope>,
}

#[derive(Deserialize)]
struct ErrorResponse {
    error: String,
    error_description: Option<String>,
}

impl EndpointPolicy {
    pub fn validate_url(&self, url: &str) -> Result<Url, UrlPolicyError> {
        match self.scope {
            Some(scope) => scope.validate_url(url),
            None => Url::parse(url)
                .ok()
                .filter(is_secure_url)
                .ok_or_else(|| UrlPolicyError::NotHttps(url.into())),
        }
    }

    /// `url` must have passed [`EndpointPolicy::validate_url`].
    pub fn create_client(&self, url: &Url) -> HttpClient {
        HttpClient::with_scope(url, &self.network, self.scope)
    }

    /// Sends `request` to `url` without following redirects.
    pub(super) async fn fetch(
        &self,
        url: &str,
        request: Request<EncodedMessage>,
    ) -> Result<Response<Bytes>, OAuthError> {
        let url = self.validate_url(url)?;
        Ok(self.create_client(&url).fetch(&url, request, RESPONSE_TIMEOUT).await?)
    }

    /// Returns the document at the first of `candidate_urls` that has one, following redirects.
    /// If none has, a 5xx response is an error, because the document may exist.
    pub(super) async fn find_document<T: DeserializeOwned>(
        &self,
        candidate_urls: impl IntoIterator<Item = String>,
    ) -> Result<Option<T>, OAuthError> {
        let mut server_error = None;
        for mut url in candidate_urls {
            for _ in 0..=MAX_REDIRECTS {
                let response = self.fetch(&url, Request::default()).await?;
                let status = response.status();
                if status.is_success()
                    && let Ok(document) = serde_json::from_slice(response.body())
                {
                    return Ok(Some(document));
                }
                if status.is_server_error() {
                    server_error = Some(FetchError::Status { url: url.clone(), status });
                }
                let Some(target) = find_redirect_target(&self.validate_url(&url)?, &response)
                else {
                    break;
                };
                url = target.into();
            }
        }
        server_error.map_or(Ok(None), |error| Err(error.into()))
    }

    /// Calls an endpoint that returns JSON or an OAuth error response. Redirects are not followed,
    /// because `request` carries credentials.
    pub async fn call_endpoint<T: DeserializeOwned>(
        &self,
        url: &str,
        request: Request<EncodedMessage>,
    ) -> Result<T, OAuthError> {
        let response = self.fetch(url, request).await?;
        let status = response.status();
        // Some issuers send an error response with status 200.
        if let Ok(ErrorResponse { error, error_description }) =
            serde_json::from_slice(response.body())
        {
            return Err(OAuthError::ErrorResponse {
                code: error,
                description: error_description,
                is_transient: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
            });
        }
        if !status.is_success() {
            return Err(FetchError::Status { url: url.into(), status }.into());
        }
        serde_json::from_slice(response.body())
            .map_err(|_| FetchError::InvalidJson { url: url.into() }.into())
    }
}

pub(super) fn find_redirect_target(request_url: &Url, response: &Response<Bytes>) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    request_url.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()
}
