//! Fetches the OIDC issuer's metadata and signing keys, and calls its introspection endpoint.
//!
//! The keys that were last fetched stay in use while the issuer is down.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::Request;
use indexmap::IndexSet;
use jsonwebtoken::{
    DecodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::error::AuthError;
use crate::{
    config::NetworkConfig,
    net::{HttpClient, build_form_request},
    oauth::{AuthorizationServerMetadata, EndpointPolicy, OAuthError},
};

/// A request that finds the keys older than this starts a fetch in the background.
const JWKS_TTL: Duration = Duration::from_secs(300);
/// Limits JWKS fetches, including those caused by an unknown `kid`.
const JWKS_FETCH_QUOTA: Quota =
    Quota::per_minute(NonZeroU32::new(12).unwrap()).allow_burst(NonZeroU32::new(3).unwrap());

pub struct OidcProvider {
    issuer: String,
    pub policy: EndpointPolicy,
    keys: ArcSwapOption<ProviderKeys>,
    /// When the last fetch ended. Locked for the duration of a fetch.
    last_fetch: Mutex<Option<Instant>>,
    fetch_limiter: DefaultDirectRateLimiter,
    is_fetch_failing: AtomicBool,
    is_introspection_failing: AtomicBool,
}

/// The result of one successful fetch.
struct ProviderKeys {
    fetched_at: Instant,
    signing_keys: Vec<SigningKey>,
    introspection: Option<(Url, HttpClient)>,
}

struct SigningKey {
    id: Option<String>,
    key: DecodingKey,
}

/// The keys are parsed one by one, so that an unsupported key does not invalidate the others.
#[derive(Deserialize)]
struct RawKeySet {
    keys: Vec<Value>,
}

impl SigningKey {
    /// Returns `None` for an unsupported key, or one that is not for signatures.
    fn from_jwk(jwk: Value) -> Option<SigningKey> {
        let jwk: Jwk = serde_json::from_value(jwk).ok()?;
        if !matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)) {
            return None;
        }
        Some(SigningKey { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id })
    }

    fn matches_header(&self, header: &Header) -> bool {
        let matches_id = self.id.is_none() || header.kid.is_none() || self.id == header.kid;
        matches_id && self.key.family() == header.alg.family()
    }
}

impl OidcProvider {
    pub fn new(issuer: &str, network: &NetworkConfig) -> Arc<OidcProvider> {
        Arc::new(OidcProvider {
            issuer: issuer.into(),
            policy: EndpointPolicy { network: network.clone(), scope: None },
            keys: ArcSwapOption::empty(),
            last_fetch: Mutex::default(),
            fetch_limiter: RateLimiter::direct(JWKS_FETCH_QUOTA),
            is_fetch_failing: AtomicBool::new(false),
            is_introspection_failing: AtomicBool::new(false),
        })
    }

    pub fn is_for(&self, issuer: &str, network: &NetworkConfig) -> bool {
        self.issuer == issuer && self.policy.network == *network
    }

    /// Returns the first result of `verify` for a key that matches `header`. If the cached keys
    /// give none, fetches the keys and tries again.
    pub async fn verify_with_keys<T>(
        self: &Arc<Self>,
        header: &Header,
        verify: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<T, AuthError> {
        let try_keys = |keys: &ProviderKeys| {
            keys.signing_keys
                .iter()
                .filter(|signing_key| signing_key.matches_header(header))
                .find_map(|signing_key| verify(&signing_key.key))
        };
        if let Some(keys) = self.keys.load_full() {
            self.refresh_if_stale();
            if let Some(verified) = try_keys(&keys) {
                return Ok(verified);
            }
        }
        try_keys(&*self.refresh_and_wait().await?).ok_or(AuthError::UNKNOWN_CREDENTIAL)
    }

    /// Returns the introspection response (RFC 7662). `client_credentials` is the id and the secret.
    pub async fn introspect_token(
        self: &Arc<Self>,
        token: &str,
        client_credentials: [&str; 2],
    ) -> Result<Value, AuthError> {
        let keys = match self.keys.load_full() {
            Some(keys) => keys,
            None => self.refresh_and_wait().await?,
        };
        self.refresh_if_stale();
        let (url, client) = keys.introspection.as_ref().ok_or(AuthError::UNKNOWN_CREDENTIAL)?;
        let fields = [("token", token), ("token_type_hint", "access_token")];
        let result =
            client.fetch_json(url, build_form_request(&fields, Some(client_credentials))).await;
        let subject = "about opaque tokens (check `client_id` and `client_secret`)";
        log_availability_change(&self.is_introspection_failing, subject, &result);
        result.map_err(|_| AuthError::IssuerUnavailable)
    }

    /// Starts a background fetch if the keys are missing or older than `JWKS_TTL`.
    pub fn refresh_if_stale(self: &Arc<Self>) {
        let is_stale =
            self.keys.load().as_ref().is_none_or(|keys| keys.fetched_at.elapsed() > JWKS_TTL);
        if is_stale && self.last_fetch.try_lock().is_ok() {
            tokio::spawn(self.clone().refresh_keys());
        }
    }

    /// Tries the URL of OpenID Connect Discovery first, as the most common. If no URL has the
    /// metadata, returns the error of the first.
    pub async fn fetch_metadata(&self) -> Result<AuthorizationServerMetadata, OAuthError> {
        let issuer_url = self.policy.validate_url(&self.issuer)?;
        let [oauth_url, inserted_oidc_url, appended_oidc_url] =
            AuthorizationServerMetadata::list_well_known_urls(&issuer_url);
        let mut first_error = None;
        for url in IndexSet::from([appended_oidc_url, oauth_url, inserted_oidc_url]) {
            match self.fetch_metadata_from(&url).await {
                Ok(metadata) => return Ok(metadata),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("at least one URL was tried"))
    }

    async fn fetch_metadata_from(
        &self,
        url: &str,
    ) -> Result<AuthorizationServerMetadata, OAuthError> {
        let metadata: AuthorizationServerMetadata = self.fetch_document(url).await?;
        if metadata.issuer.trim_end_matches('/') != self.issuer.trim_end_matches('/') {
            let expected = self.issuer.clone();
            return Err(OAuthError::IssuerMismatch { expected, actual: metadata.issuer });
        }
        if metadata.issuer != self.issuer && self.keys.load().is_none() {
            tracing::warn!(
                "set `auth.oidc.issuer` to exactly {}: clients compare it with the issuer's metadata, including any trailing slash",
                metadata.issuer
            );
        }
        Ok(metadata)
    }

    /// The fetch runs in its own task, so that a client's disconnect does not waste the quota.
    async fn refresh_and_wait(self: &Arc<Self>) -> Result<Arc<ProviderKeys>, AuthError> {
        let _ = tokio::spawn(self.clone().refresh_keys()).await;
        self.keys.load_full().ok_or(AuthError::IssuerUnavailable)
    }

    /// A call that starts during a fetch shares that fetch's result.
    async fn refresh_keys(self: Arc<Self>) {
        let requested_at = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        let was_just_fetched = last_fetch.is_some_and(|ended_at| ended_at >= requested_at);
        if was_just_fetched || self.fetch_limiter.check().is_err() {
            return;
        }
        let result = self.fetch_keys().await;
        let subject = "for its signing keys, so only previously fetched keys are accepted";
        log_availability_change(&self.is_fetch_failing, subject, &result);
        if let Ok(keys) = result {
            self.keys.store(Some(Arc::new(keys)));
        }
        *last_fetch = Some(Instant::now());
    }

    async fn fetch_keys(&self) -> Result<ProviderKeys, OAuthError> {
        let metadata = self.fetch_metadata().await?;
        let mut signing_keys = Vec::new();
        if let Some(jwks_uri) = &metadata.jwks_uri {
            let key_set: RawKeySet = self.fetch_document(jwks_uri).await?;
            signing_keys.extend(key_set.keys.into_iter().filter_map(SigningKey::from_jwk));
        }
        let introspection = metadata.introspection_endpoint.and_then(|endpoint| {
            let url = self.policy.validate_url(&endpoint).ok()?;
            let client = self.policy.create_client(&url);
            Some((url, client))
        });
        Ok(ProviderKeys { fetched_at: Instant::now(), signing_keys, introspection })
    }

    async fn fetch_document<T: DeserializeOwned>(&self, url: &str) -> Result<T, OAuthError> {
        let url = self.policy.validate_url(url)?;
        Ok(self.policy.create_client(&url).fetch_json(&url, Request::default()).await?)
    }
}

/// Logs the first of consecutive failures, and the first success after them.
fn log_availability_change<T>(
    is_failing: &AtomicBool,
    subject: &str,
    result: &Result<T, impl std::fmt::Display>,
) {
    let was_failing = is_failing.swap(result.is_err(), Ordering::Relaxed);
    match result {
        Err(error) if !was_failing => {
            tracing::warn!("the issuer cannot be asked {subject}: {error}")
        }
        Ok(_) if was_failing => tracing::info!("the issuer is available again"),
        _ => {}
    }
}
