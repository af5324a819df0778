//! Maps the credential of a request to a caller, under one configuration's `[auth]`.

use std::{collections::HashMap, sync::Arc};

use super::{
    caller::{Caller, CallerId, CallerKind},
    credential::{API_KEY_PREFIX, CredentialDigest, hash_credential, parse_bearer_token},
    error::AuthError,
    token_validator::TokenValidator,
};
use crate::config::Config;

pub struct Authenticator {
    /// The caller of a request that has no credential. `None` if such a request is rejected.
    default_caller: Option<Arc<Caller>>,
    callers_by_key: HashMap<CredentialDigest, Arc<Caller>, foldhash::fast::RandomState>,
    /// The same callers as in `callers_by_key`.
    callers_by_id: HashMap<CallerId, Arc<Caller>>,
    pub token_validator: Option<Arc<TokenValidator>>,
}

impl Authenticator {
    /// The issuer's cached keys and tokens carry over from `previous` where they still apply.
    pub fn new(config: &Config, previous: Option<&Authenticator>) -> Authenticator {
        let Some(auth) = &config.auth else {
            return Authenticator {
                default_caller: Some(Caller::local()),
                callers_by_key: HashMap::default(),
                callers_by_id: HashMap::new(),
                token_validator: None,
            };
        };
        let previous_validator = previous.and_then(|previous| previous.token_validator.as_ref());
        let callers_by_key: HashMap<_, _, _> =
            auth.keys.iter().map(|key| (key.sha256, Caller::from_key(key))).collect();
        Authenticator {
            default_caller: auth.anonymous.then(Caller::anonymous),
            callers_by_id: callers_by_key
                .values()
                .map(|caller| (caller.id, caller.clone()))
                .collect(),
            callers_by_key,
            token_validator: auth
                .oidc
                .as_ref()
                .map(|settings| TokenValidator::new(settings, &config.network, previous_validator)),
        }
    }

    /// Whether the configuration has no `[auth]`, so that every caller is `local`.
    pub fn is_disabled(&self) -> bool {
        self.default_caller.as_ref().is_some_and(|caller| caller.kind == CallerKind::Local)
    }

    /// Identifies the caller from the `Authorization` header. `profile` is the profile in the
    /// request's URL, to which a token's audience may be restricted.
    pub async fn authenticate(
        &self,
        authorization: Option<&[u8]>,
        profile: Option<&str>,
    ) -> Result<Arc<Caller>, AuthError> {
        let Some(authorization) = authorization.filter(|_| !self.is_disabled()) else {
            return self.default_caller.clone().ok_or(AuthError::MissingCredential);
        };
        let token = parse_bearer_token(authorization)
            .ok_or(AuthError::InvalidCredential("The Authorization header has no bearer token"))?;
        let digest = hash_credential(token);
        let caller = match (self.callers_by_key.get(&digest), &self.token_validator) {
            (Some(caller), _) => caller.clone(),
            (None, Some(validator)) if !token.starts_with(API_KEY_PREFIX.as_bytes()) => {
                validator.authenticate(token, digest, profile).await?
            }
            (None, _) => return Err(AuthError::UNKNOWN_CREDENTIAL),
        };
        if caller.is_expired() {
            return Err(AuthError::EXPIRED);
        }
        Ok(caller)
    }

    /// Whether this configuration still accepts some credential of `caller`.
    pub fn is_known_caller(&self, caller: &Arc<Caller>) -> bool {
        self.refresh_caller(caller, None).is_some()
    }

    /// Returns `caller`, which an earlier configuration authenticated, with the groups and profiles
    /// that this one gives it, or `None` if its access was revoked. Without `authorization`, any key
    /// with the caller's name matches.
    pub fn refresh_caller(
        &self,
        caller: &Arc<Caller>,
        authorization: Option<&[u8]>,
    ) -> Option<Arc<Caller>> {
        let current = match caller.kind {
            CallerKind::Local | CallerKind::Anonymous => self.default_caller.as_ref()?,
            CallerKind::Key => match authorization {
                Some(header) => {
                    self.callers_by_key.get(&hash_credential(parse_bearer_token(header)?))?
                }
                None => self.callers_by_id.get(&caller.id)?,
            },
            CallerKind::Oidc => {
                self.token_validator.as_ref()?.is_issuer_of(caller).then_some(caller)?
            }
        };
        // A reload that moves a key's expiry into the past revokes the key.
        let is_revoked = current.expires_at != caller.expires_at && current.is_expired();
        (current.id == caller.id && !is_revoked).then(|| current.clone())
    }
}
