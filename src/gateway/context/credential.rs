//! The identity under which a caller was admitted, and whether it is still valid.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::HeaderValue;
use tokio::time::timeout;

use crate::{
    auth::{Caller, CallerKind},
    gateway::{registry::ActiveConfig, service::Gateway},
    policy::ProfileSet,
};

/// The credential of an open stream is validated again at least this often.
const REVALIDATION_INTERVAL: Duration = Duration::from_secs(30);

/// How a client reached the gateway.
#[derive(Clone)]
pub enum ClientOrigin {
    /// The client started this process.
    Local,
    Http(HttpOrigin),
}

#[derive(Clone)]
pub struct HttpOrigin {
    /// The peer's address.
    pub address: Arc<str>,
    pub authorization: Option<HeaderValue>,
    pub forwarded_for: Option<HeaderValue>,
}

#[derive(Clone)]
pub struct Credential {
    pub origin: ClientOrigin,
    /// The profile in the endpoint's URL.
    pub profile: Option<Box<str>>,
    /// The result of authentication under the configuration of `generation`.
    initial: Principal,
    generation: u64,
}

/// A caller with its profiles under one configuration.
#[derive(Clone)]
pub struct Principal {
    pub caller: Arc<Caller>,
    pub profile_set: ProfileSet,
}

impl Credential {
    /// Returns `None` if `profile` is not open to `caller`.
    pub fn new(
        active_config: &ActiveConfig,
        caller: Arc<Caller>,
        origin: ClientOrigin,
        profile: Option<&str>,
    ) -> Option<Credential> {
        let profile_set = ProfileSet::for_caller(&caller, profile, &active_config.config.profiles)?;
        Some(Credential {
            origin,
            profile: profile.map(Into::into),
            initial: Principal { caller, profile_set },
            generation: active_config.generation,
        })
    }

    pub fn initial_caller(&self) -> &Arc<Caller> {
        &self.initial.caller
    }

    /// Returns the principal under `active_config`, or `None` if a reload has removed the caller's
    /// key or closed the profile to it.
    pub fn resolve_principal(&self, active_config: &ActiveConfig) -> Option<Cow<'_, Principal>> {
        if active_config.generation == self.generation {
            return Some(Cow::Borrowed(&self.initial));
        }
        let caller = match &self.origin {
            ClientOrigin::Local => self.initial.caller.clone(),
            ClientOrigin::Http(origin) => active_config
                .auth
                .refresh_caller(&self.initial.caller, origin.authorization_bytes())?,
        };
        let profiles = &active_config.config.profiles;
        let profile_set = ProfileSet::for_caller(&caller, self.profile.as_deref(), profiles)?;
        Some(Cow::Owned(Principal { caller, profile_set }))
    }

    /// Returns when the credential has been revoked or has expired, or when its token's groups differ.
    pub async fn wait_until_invalid(&self, gateway: &Gateway) {
        let ClientOrigin::Http(origin) = &self.origin else {
            return std::future::pending().await;
        };
        let initial = &self.initial.caller;
        let mut snapshots = gateway.watch_snapshots();
        loop {
            let active_config = gateway.snapshot().active_config.clone();
            if self.resolve_principal(&active_config).is_none() {
                return;
            }
            let header = origin.authorization_bytes();
            let Ok(caller) = active_config.auth.authenticate(header, self.profile.as_deref()).await
            else {
                return;
            };
            if caller.kind == CallerKind::Oidc
                && (caller.id != initial.id || caller.groups != initial.groups)
            {
                return;
            }
            let remaining = caller.expires_at.map_or(Duration::MAX, |expires_at| {
                expires_at.duration_since(SystemTime::now()).unwrap_or_default()
            });
            let _ = timeout(remaining.min(REVALIDATION_INTERVAL), snapshots.changed()).await;
        }
    }
}

impl HttpOrigin {
    fn authorization_bytes(&self) -> Option<&[u8]> {
        self.authorization.as_ref().map(HeaderValue::as_bytes)
    }
}
