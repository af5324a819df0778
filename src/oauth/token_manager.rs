//! Supplies the token that one instance sends, and refreshes it.
//!
//! The stored login is the source of truth, and any process may replace it. Refreshes run one at a
//! time, across tasks and across processes, because a refresh token may be valid only once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    challenge::{Challenge, merge_scopes},
    client::OAuthClient,
    error::{OAuthError, TokenError},
    loopback::{LOGIN_TIMEOUT, run_browser_login},
    refresh_state::RefreshState,
    tokens::{LoginId, Tokens, get_unix_millis},
};
use crate::{config::Grant, storage::ValueRevision};

/// How long a request waits for a refresh while its current token is still valid.
const EARLY_REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
/// The minimum time between early refreshes, and after the server has rejected a new token.
const REFRESH_RETRY_DELAY: Duration = Duration::from_secs(10);
/// An inactive manager polls storage for a login this many times less often.
const INACTIVE_POLL_FACTOR: u32 = 4;

pub struct TokenManager {
    client: OAuthClient,
    /// Set once there has been a login or a challenge. Until then requests do not read storage.
    is_active: AtomicBool,
    cache: Mutex<TokenCache>,
    login_id: watch::Sender<Option<LoginId>>,
    /// Locked for the duration of a refresh.
    refresh_state: tokio::sync::Mutex<RefreshState>,
    /// Refreshes run in these tasks, so that cancelling a call cannot lose a rotated refresh token.
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

#[derive(Default)]
struct TokenCache {
    /// The revision of the stored value that `login` corresponds to.
    revision: Option<ValueRevision>,
    login: Option<Arc<CachedLogin>>,
    /// The issuer returned these tokens, but storing them failed.
    is_unsaved: bool,
    last_early_refresh: Option<Instant>,
    /// When the server last rejected this token although it had just been obtained.
    rejected_at: Option<Instant>,
}

struct CachedLogin {
    tokens: Tokens,
    header: HeaderValue,
}

impl TokenManager {
    pub fn new(
        client: OAuthClient,
        tasks: TaskTracker,
        shutdown: CancellationToken,
    ) -> Arc<TokenManager> {
        let grant = client.config.grant;
        // In a cluster, `exists` would need a request to Redis, so any explicit grant is active.
        let may_have_login = client.tokens.exists().unwrap_or(grant != Grant::Local);
        Arc::new(TokenManager {
            client,
            is_active: AtomicBool::new(may_have_login || grant == Grant::ClientCredentials),
            cache: Mutex::default(),
            login_id: watch::Sender::default(),
            refresh_state: tokio::sync::Mutex::new(RefreshState::new()),
            tasks,
            shutdown,
        })
    }

    /// Whether requests should call [`TokenManager::get_authorization_header`].
    pub fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Relaxed)
    }

    /// Differs between logins, and stays the same across refreshes.
    pub fn login_id(&self) -> Option<LoginId> {
        *self.login_id.borrow()
    }

    /// Waits until the login differs from `previous`, polling storage, and returns the new one.
    pub async fn wait_for_login_change(
        &self,
        previous: Option<LoginId>,
        poll_interval: Duration,
    ) -> Option<LoginId> {
        let mut receiver = self.login_id.subscribe();
        while *receiver.borrow_and_update() == previous {
            let factor = if self.is_active() { 1 } else { INACTIVE_POLL_FACTOR };
            let _ = timeout(poll_interval * factor, receiver.changed()).await;
            let _ = self.load_login().await;
        }
        self.login_id()
    }

    /// Returns the `Authorization` value for the next request, refreshing the token if it is due.
    pub async fn get_authorization_header(
        self: &Arc<Self>,
    ) -> Result<Option<HeaderValue>, TokenError> {
        let Some(login) = self.load_login().await? else {
            return match self.grant() {
                Grant::ClientCredentials => self.replace_token(None, None).await.map(Some),
                Grant::PerCaller => Err(self.build_challenge_error(None)),
                _ => Ok(None),
            };
        };
        let current = login.header.clone();
        let now_ms = get_unix_millis();
        let is_refreshable = login.tokens.refresh_token.is_some() || self.is_service_account();
        if now_ms < login.tokens.refresh_at_ms || !is_refreshable {
            return Ok(Some(current));
        }
        if now_ms >= login.tokens.expires_at_ms {
            return self.replace_token(Some(current), None).await.map(Some);
        }
        if self.try_start_early_refresh() {
            let refresh = self.replace_token(Some(current.clone()), None);
            if let Ok(Ok(refreshed)) = timeout(EARLY_REFRESH_TIMEOUT, refresh).await {
                return Ok(Some(refreshed));
            }
        }
        Ok(Some(current))
    }

    /// Handles a 401, or a 403 for insufficient scope, in response to `sent_header`. Returns
    /// another header to resend with, and always fails if `may_resend` is false.
    pub async fn handle_challenge(
        self: &Arc<Self>,
        sent_header: Option<HeaderValue>,
        challenge: Challenge,
        may_resend: bool,
    ) -> Result<HeaderValue, TokenError> {
        self.is_active.store(true, Ordering::Relaxed);
        self.store_challenge(&challenge).await;
        if !may_resend && !challenge.is_insufficient_scope {
            self.cache.lock().rejected_at = Some(Instant::now());
        }
        // A server that has just rejected a new token would reject the next one too. Under the
        // on-demand grant, a new browser login may still help.
        let rejected_at = self.cache.lock().rejected_at;
        let is_throttled = rejected_at.is_some_and(|time| time.elapsed() < REFRESH_RETRY_DELAY)
            && self.grant() != Grant::OnDemand;
        if !may_resend || is_throttled {
            return Err(self.build_challenge_error(Some(&challenge)));
        }
        self.replace_token(sent_header, Some(challenge)).await
    }

    /// The advice for a 401 that has no `WWW-Authenticate` header.
    pub fn unauthorized_hint(&self) -> String {
        match self.grant() {
            Grant::OnDemand => "give a key with --key-env".into(),
            _ => format!(
                "check the server's `headers`, or run `{}`",
                self.client.format_command("login")
            ),
        }
    }

    fn grant(&self) -> Grant {
        self.client.config.grant
    }

    fn is_service_account(&self) -> bool {
        self.grant() == Grant::ClientCredentials
    }

    /// Returns true at most once per `REFRESH_RETRY_DELAY` for each token.
    fn try_start_early_refresh(&self) -> bool {
        let mut cache = self.cache.lock();
        let is_due =
            cache.last_early_refresh.is_none_or(|time| time.elapsed() > REFRESH_RETRY_DELAY);
        if is_due {
            cache.last_early_refresh = Some(Instant::now());
        }
        is_due
    }

    /// Merges `challenge` into the stored one for the next login, which another process may run.
    async fn store_challenge(&self, challenge: &Challenge) {
        let Ok(stored) = self.client.pending_challenge.load().await else { return };
        let stored = stored.unwrap_or_default();
        let mut merged = stored.clone();
        merge_scopes(&mut merged.scopes, &challenge.scopes);
        merged.is_insufficient_scope |= challenge.is_insufficient_scope;
        merged.resource_metadata.clone_from(&challenge.resource_metadata);
        if merged != stored {
            let _ = self.client.pending_challenge.save(&merged).await;
        }
    }

    /// Returns the cached login, after reloading it if the stored one has changed.
    async fn load_login(&self) -> Result<Option<Arc<CachedLogin>>, TokenError> {
        match self.client.tokens.read_revision().await {
            Ok(revision) if revision != self.cache.lock().revision => self.reload_login().await?,
            Err(error) if self.cache.lock().login.is_none() => {
                return Err(TokenError::StorageUnavailable(error));
            }
            // The cached login also stays in use while Redis is down.
            _ => {}
        }
        Ok(self.cache.lock().login.clone())
    }

    async fn reload_login(&self) -> Result<(), TokenError> {
        // The revision is read first, so that it is never newer than the tokens cached with it.
        let stored = &self.client.tokens;
        let revision = stored.read_revision().await.map_err(TokenError::StorageUnavailable)?;
        let tokens = stored.load().await.map_err(TokenError::from_invalid_login)?;
        let login = tokens.map(CachedLogin::new).transpose()?;
        self.update_cache(&mut self.cache.lock(), revision, login);
        Ok(())
    }

    fn update_cache(
        &self,
        cache: &mut TokenCache,
        revision: Option<ValueRevision>,
        login: Option<Arc<CachedLogin>>,
    ) {
        let login_id = login.as_ref().map(|login| login.tokens.login_id);
        let is_same_token = login.as_ref().map(|login| &login.header)
            == cache.login.as_ref().map(|login| &login.header);
        if !is_same_token {
            *cache = TokenCache::default();
        }
        self.is_active.fetch_or(login.is_some(), Ordering::Relaxed);
        cache.revision = revision;
        cache.login = login;
        cache.is_unsaved = false;
        self.login_id.send_if_modified(|current| std::mem::replace(current, login_id) != login_id);
    }

    /// Stores and caches new tokens. They are cached even if storing them fails, because the
    /// previous refresh token may no longer be valid.
    async fn save_tokens(&self, tokens: Tokens) -> Result<HeaderValue, TokenError> {
        let save_result = self.client.tokens.save(&tokens).await;
        let login = CachedLogin::new(tokens)?;
        let revision = self.client.tokens.read_revision().await;
        let mut cache = self.cache.lock();
        let revision = revision.unwrap_or(cache.revision);
        self.update_cache(&mut cache, revision, Some(login.clone()));
        if let Err(error) = save_result {
            let server_name = &self.client.server_name;
            tracing::warn!("the new tokens of server `{server_name}` are only in memory: {error}");
            cache.is_unsaved = true;
        }
        Ok(login.header.clone())
    }

    /// Returns a header other than `stale_header`. Concurrent calls share one refresh.
    async fn replace_token(
        self: &Arc<Self>,
        stale_header: Option<HeaderValue>,
        challenge: Option<Challenge>,
    ) -> Result<HeaderValue, TokenError> {
        let manager = self.clone();
        let requested_at = Instant::now();
        let task = self.tasks.spawn(async move {
            manager.refresh_or_log_in(requested_at, stale_header.as_ref(), challenge.as_ref()).await
        });
        task.await.unwrap_or(Err(TokenError::Stopping))
    }

    async fn refresh_or_log_in(
        &self,
        requested_at: Instant,
        stale_header: Option<&HeaderValue>,
        challenge: Option<&Challenge>,
    ) -> Result<HeaderValue, TokenError> {
        let mut state = self.refresh_state.lock().await;
        if let Some(error) = state.find_shared_error(requested_at) {
            return Err(error.clone());
        }
        let mut result = self.refresh_token(stale_header, challenge).await;
        let needs_login = result.as_ref().is_err_and(|error| !error.is_transient());
        if needs_login && self.grant() == Grant::OnDemand && state.try_count_prompt() {
            let login = self.log_in_on_demand(stale_header, challenge);
            result = self.shutdown.run_until_cancelled(login).await.unwrap_or(result);
        }
        state.record_result(result.as_ref().err());
        result
    }

    /// Returns an unexpired header other than `stale_header`, if one has been stored meanwhile.
    async fn find_newer_header(
        &self,
        stale_header: Option<&HeaderValue>,
    ) -> Result<Option<HeaderValue>, TokenError> {
        let Some(login) = self.load_login().await? else { return Ok(None) };
        let is_newer =
            Some(&login.header) != stale_header && get_unix_millis() < login.tokens.expires_at_ms;
        Ok(is_newer.then(|| login.header.clone()))
    }

    async fn refresh_token(
        &self,
        stale_header: Option<&HeaderValue>,
        challenge: Option<&Challenge>,
    ) -> Result<HeaderValue, TokenError> {
        if !self.is_service_account() && self.load_login().await?.is_none() {
            return Err(self.build_challenge_error(challenge));
        }
        let lock = self.shutdown.run_until_cancelled(self.client.tokens.lock()).await;
        let _lock = lock.ok_or(TokenError::Stopping)?.map_err(TokenError::StorageUnavailable)?;
        // Reloaded under the lock, because another process may have used the cached refresh token.
        if !self.cache.lock().is_unsaved {
            self.reload_login().await?;
        }
        if let Some(header) = self.find_newer_header(stale_header).await? {
            return Ok(header);
        }
        let current = self.load_login().await?.map(|login| login.tokens.clone());
        if self.is_service_account() {
            let mut tokens =
                self.client.obtain_service_tokens().await.map_err(classify_service_error)?;
            if let Some(current) = current {
                tokens.login_id = current.login_id;
            }
            return self.save_tokens(tokens).await;
        }
        // A refresh cannot add scopes.
        let needs_more_scope = challenge.is_some_and(|challenge| challenge.is_insufficient_scope);
        let Some(current) =
            current.filter(|tokens| tokens.refresh_token.is_some() && !needs_more_scope)
        else {
            return Err(self.build_challenge_error(challenge));
        };
        // Proves that storage is writable before the refresh token is used up.
        self.client.tokens.save(&current).await.map_err(TokenError::StorageUnavailable)?;
        match self.client.refresh_tokens(current).await {
            Ok(tokens) => self.save_tokens(tokens).await,
            Err(error) => Err(self.handle_refresh_error(error).await),
        }
    }

    /// The stored tokens are kept unless the issuer returned `invalid_grant`.
    async fn handle_refresh_error(&self, error: OAuthError) -> TokenError {
        match error.rejection_code() {
            Some("invalid_grant") => {
                let _ = self.client.tokens.delete().await;
                let _ = self.load_login().await;
            }
            Some(
                "invalid_client"
                | "unauthorized_client"
                | "bad_refresh_token"
                | "invalid_refresh_token",
            ) => self.client.discard_registration_if_rejected(&error).await,
            _ => {
                let fallback = Box::new(self.build_login_error("a new login".into()));
                return TokenError::RefreshFailed { cause: Box::new(error), fallback };
            }
        }
        self.build_login_error(format!("a new login, since {error}"))
    }

    /// Opens the browser, unless another process has completed a login meanwhile.
    async fn log_in_on_demand(
        &self,
        stale_header: Option<&HeaderValue>,
        challenge: Option<&Challenge>,
    ) -> Result<HeaderValue, TokenError> {
        // Of several processes that start at once, only the holder of this lock opens the browser.
        let lock = self.client.pending_challenge.lock_with_timeout(LOGIN_TIMEOUT).await;
        let _lock = lock.map_err(TokenError::StorageUnavailable)?;
        // If the current login already requested the missing scopes, another would not get them.
        let was_already_requested =
            self.load_login().await?.zip(challenge).is_some_and(|(login, challenge)| {
                challenge.is_insufficient_scope
                    && challenge.scopes.iter().all(|scope| login.tokens.scopes.contains(scope))
            });
        if self.find_newer_header(stale_header).await?.is_none() && !was_already_requested {
            let show_url = |url: &str| {
                tracing::warn!("the server needs a sign-in; if no browser opens, go to {url}");
            };
            run_browser_login(&self.client, true, show_url, None)
                .await
                .map_err(|error| TokenError::BrowserLoginFailed(Box::new(error)))?;
        }
        let header = self.find_newer_header(stale_header).await?;
        header.ok_or_else(|| self.build_challenge_error(challenge))
    }

    /// Builds the error for a challenge that no available token satisfies.
    fn build_challenge_error(&self, challenge: Option<&Challenge>) -> TokenError {
        self.build_login_error(match challenge {
            Some(challenge) if challenge.is_insufficient_scope => {
                format!("more scope ({:.300})", challenge.scopes.join(" "))
            }
            _ => "a login".into(),
        })
    }

    fn build_login_error(&self, requirement: String) -> TokenError {
        match self.grant() {
            Grant::PerCaller => TokenError::CallerLoginRequired { requirement },
            Grant::ClientCredentials => TokenError::ServiceTokenRejected,
            _ => TokenError::LoginRequired {
                requirement,
                login_command: self.client.format_command("login"),
            },
        }
    }
}

impl CachedLogin {
    fn new(tokens: Tokens) -> Result<Arc<CachedLogin>, TokenError> {
        let header = tokens.build_authorization_header().map_err(TokenError::from_invalid_login)?;
        Ok(Arc::new(CachedLogin { tokens, header }))
    }
}

fn classify_service_error(error: OAuthError) -> TokenError {
    match error.rejection_code() {
        Some("invalid_client" | "unauthorized_client" | "invalid_scope") => {
            TokenError::ServiceTokenDenied(Box::new(error))
        }
        _ => TokenError::ServiceTokenRequestFailed(Box::new(error)),
    }
}
