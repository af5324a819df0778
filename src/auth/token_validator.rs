//! Validates the access tokens of `[auth.oidc]`, and caches the results.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jsonwebtoken::{AlgorithmFamily, Header, Validation, dangerous::insecure_decode_claims};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};

use super::{
    caller::{Caller, CallerKind},
    claims::{ValidatedToken, validate_claims},
    credential::CredentialDigest,
    error::AuthError,
    provider::OidcProvider,
};
use crate::config::{NetworkConfig, OidcConfig};

/// An entry takes a few hundred bytes, plus the caller's groups.
const MAX_CACHED_TOKENS: usize = 65_536;
/// More than `INTROSPECTION_QUOTA` admits within `VALIDATION_TTL`.
const MAX_CACHED_REJECTIONS: usize = 4096;
const MAX_TOKEN_BYTES: usize = 32 << 10;
/// How long a token may still work after the issuer has revoked it or withdrawn its signing key.
const VALIDATION_TTL: Duration = Duration::from_secs(30);
/// Limits the introspection of opaque tokens that have not been valid before.
const INTROSPECTION_QUOTA: Quota =
    Quota::per_second(NonZeroU32::new(50).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());

pub struct TokenValidator {
    pub settings: OidcConfig,
    pub(super) provider: Arc<OidcProvider>,
    valid_tokens: Cache<CredentialDigest, CacheEntry<ValidatedToken>>,
    /// Separate from `valid_tokens`, so that a flood of invalid tokens cannot evict valid ones.
    rejected_tokens: Cache<CredentialDigest, CacheEntry<AuthError>>,
    introspection_limiter: DefaultDirectRateLimiter,
}

#[derive(Clone)]
struct CacheEntry<T> {
    value: T,
    validated_at: Instant,
}

impl<T> CacheEntry<T> {
    fn new(value: T) -> CacheEntry<T> {
        CacheEntry { value, validated_at: Instant::now() }
    }

    fn is_fresh(&self) -> bool {
        self.validated_at.elapsed() < VALIDATION_TTL
    }
}

impl TokenValidator {
    /// Reuses `previous` if nothing has changed, or only its signing keys if the issuer is the same.
    pub(super) fn new(
        settings: &OidcConfig,
        network: &NetworkConfig,
        previous: Option<&Arc<TokenValidator>>,
    ) -> Arc<TokenValidator> {
        let provider =
            match previous.filter(|previous| previous.provider.is_for(&settings.issuer, network)) {
                Some(previous) if previous.settings == *settings => return previous.clone(),
                Some(previous) => previous.provider.clone(),
                None => OidcProvider::new(&settings.issuer, network),
            };
        Arc::new(TokenValidator {
            settings: settings.clone(),
            provider,
            valid_tokens: Cache::new(MAX_CACHED_TOKENS),
            rejected_tokens: Cache::new(MAX_CACHED_REJECTIONS),
            introspection_limiter: RateLimiter::direct(INTROSPECTION_QUOTA),
        })
    }

    /// Fetches the signing keys before the first token, so that a wrong `issuer` is logged early.
    pub fn prefetch_keys(&self) {
        self.provider.refresh_if_stale();
    }

    pub(super) fn is_issuer_of(&self, caller: &Caller) -> bool {
        Caller::new(CallerKind::Oidc, &self.settings.issuer, &caller.name).id == caller.id
    }

    /// Returns the caller of `token`, whose hash is `digest`, if the token is valid at `profile`.
    /// A cached caller may have expired since, which the `Authenticator` checks.
    pub(super) async fn authenticate(
        &self,
        token: &[u8],
        digest: CredentialDigest,
        profile: Option<&str>,
    ) -> Result<Arc<Caller>, AuthError> {
        let validated = match self.valid_tokens.get(&digest) {
            Some(entry) if entry.is_fresh() => entry.value,
            stale_entry => {
                Box::pin(self.validate_token(token, digest, stale_entry.is_some())).await?
            }
        };
        if let Some(profiles) = &validated.audience_profiles
            && !profiles.iter().any(|allowed| Some(allowed.as_str()) == profile)
        {
            return Err(AuthError::WRONG_AUDIENCE);
        }
        Ok(validated.caller)
    }

    /// Validates a token that has no fresh entry in `valid_tokens`. A bad signature is not cached,
    /// because the issuer may be about to publish the key; neither is an outage.
    async fn validate_token(
        &self,
        token: &[u8],
        digest: CredentialDigest,
        was_valid: bool,
    ) -> Result<ValidatedToken, AuthError> {
        if let Some(entry) = self.rejected_tokens.get(&digest).filter(CacheEntry::is_fresh) {
            return Err(entry.value);
        }
        let token = str::from_utf8(token).map_err(|_| AuthError::UNKNOWN_CREDENTIAL)?;
        if record_limit_hit!(MAX_TOKEN_BYTES, token.len() > MAX_TOKEN_BYTES) {
            return Err(AuthError::UNKNOWN_CREDENTIAL);
        }
        let claims = match jsonwebtoken::decode_header(token) {
            Ok(header) => Some(self.verify_jwt(token, &header).await?),
            // A JWT that is unsigned, or whose algorithm is not supported.
            Err(_) if insecure_decode_claims::<Map<_, _>>(token).is_ok() => {
                return Err(AuthError::UNKNOWN_CREDENTIAL);
            }
            Err(_) => self.introspect_token(token, was_valid).await?,
        };
        let result = claims
            .ok_or(AuthError::UNKNOWN_CREDENTIAL)
            .and_then(|claims| validate_claims(&claims, &self.settings));
        match &result {
            Ok(validated) => {
                let is_full = !was_valid && self.valid_tokens.len() >= MAX_CACHED_TOKENS;
                record_limit_hit!(MAX_CACHED_TOKENS, is_full);
                self.valid_tokens.insert(digest, CacheEntry::new(validated.clone()));
            }
            Err(error) => {
                self.valid_tokens.remove(&digest);
                self.rejected_tokens.insert(digest, CacheEntry::new(*error));
            }
        }
        result
    }

    /// Returns the claims of a JWT that one of the issuer's keys has signed.
    pub(super) async fn verify_jwt(
        &self,
        token: &str,
        header: &Header,
    ) -> Result<Value, AuthError> {
        // With HMAC, anyone could sign by using the public key as the secret.
        if header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(AuthError::UNKNOWN_CREDENTIAL);
        }
        let mut signature_only = Validation::new(header.alg);
        signature_only.required_spec_claims.clear();
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        let decode = |key: &_| jsonwebtoken::decode::<Value>(token, key, &signature_only).ok();
        let claims = self.provider.verify_with_keys(header, decode).await?.claims;
        if claims.get("iss").is_none() || claims.get("exp").is_none() {
            return Err(AuthError::InvalidCredential("The token has no issuer or no expiry"));
        }
        Ok(claims)
    }

    /// Returns the claims of an opaque token, or `None` unless it is an active access token.
    async fn introspect_token(
        &self,
        token: &str,
        was_valid: bool,
    ) -> Result<Option<Value>, AuthError> {
        let (Some(client_id), Some(client_secret)) =
            (&self.settings.client_id, &self.settings.client_secret)
        else {
            return Err(AuthError::UNKNOWN_CREDENTIAL);
        };
        if !was_valid
            && record_limit_hit!(INTROSPECTION_QUOTA, self.introspection_limiter.check().is_err())
        {
            return Err(AuthError::IssuerUnavailable);
        }
        let claims =
            self.provider.introspect_token(token, [client_id, client_secret.expose()]).await?;
        let token_type = claims["token_type"].as_str().unwrap_or_default().to_lowercase();
        Ok((claims["active"] == true && !token_type.contains("refresh")).then_some(claims))
    }
}
