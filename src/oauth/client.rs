//! The OAuth flows of one caller at one server, and the storage of their results.

use serde::{Deserialize, Serialize};

use super::{
    authorization::{AuthorizationRequest, Callback},
    challenge::{Challenge, merge_scopes},
    discovery::{Discovery, discover_issuer},
    error::OAuthError,
    registration::ClientRegistration,
    tokens::{Tokens, get_unix_millis},
};
use crate::{
    config::{ConnectionConfig, Grant, HttpConfig, OAuthConfig, TransportConfig},
    storage::{SealedValue, StateDirectory},
};

const OFFLINE_ACCESS_SCOPE: &str = "offline_access";

pub struct OAuthClient {
    pub server_name: String,
    pub config: OAuthConfig,
    server: HttpConfig,
    pub(super) tokens: SealedValue<Tokens>,
    /// The union of the server's challenges since the last login.
    pub(super) pending_challenge: SealedValue<Challenge>,
    /// Shared by all callers that connect their accounts at the gateway.
    registration: SealedValue<StoredRegistration>,
}

/// Binds a client's credentials to the first issuer that they were used with, so that a server
/// cannot redirect them to another. The serialized field names are a stored format.
#[derive(Serialize, Deserialize)]
struct StoredRegistration {
    issuer: String,
    client: ClientRegistration,
    /// `None` for a client from the configuration, as opposed to a dynamically registered one.
    redirect_uri: Option<String>,
}

/// A login that is waiting for its callback.
pub struct PendingAuthorization {
    pub request: AuthorizationRequest,
    tokens: Tokens,
}

impl StoredRegistration {
    fn is_valid_for(&self, issuer: &str, redirect_uri: &str) -> bool {
        let is_expired = self
            .client
            .client_secret_expires_at
            .is_some_and(|expires_at| expires_at != 0 && expires_at <= get_unix_millis() / 1000);
        self.issuer == issuer && self.redirect_uri.as_deref() == Some(redirect_uri) && !is_expired
    }
}

impl OAuthClient {
    /// Returns `None` for a server that is sent no OAuth tokens. `caller_id` is used only by the
    /// per-caller grant, which requires it.
    pub fn for_server(
        state: &StateDirectory,
        server_name: &str,
        connection: &ConnectionConfig,
        caller_id: Option<[u8; 16]>,
    ) -> Option<OAuthClient> {
        let TransportConfig::Http(server) = &connection.transport else { return None };
        let config = OAuthConfig::clone(server.oauth.as_ref()?);
        // These strings are hashed into the storage keys, so they must never change. The URL is
        // among them so that a server at a new URL does not receive the old one's tokens.
        let url = server.url.expose().as_str();
        let (flow, owner) = match config.grant {
            Grant::Disabled => return None,
            Grant::PerCaller => ("gateway", hex::encode(caller_id?)),
            Grant::ClientCredentials => {
                ("service", serde_json::json!([config.client_id, config.scopes]).to_string())
            }
            Grant::Local | Grant::OnDemand | Grant::Login => ("login", String::new()),
        };
        Some(OAuthClient {
            tokens: SealedValue::new(state, &["tokens", server_name, url, flow, &owner]),
            pending_challenge: SealedValue::new(state, &["wanted", server_name, url, flow, &owner]),
            registration: SealedValue::new(state, &["client", server_name, url, flow]),
            server_name: server_name.into(),
            server: server.clone(),
            config,
        })
    }

    pub async fn has_login(&self) -> bool {
        matches!(self.tokens.read_revision().await, Ok(Some(_)))
    }

    /// Starts an authorization code flow. It requests the scopes of the previous login, plus those
    /// that the server has asked for since.
    pub async fn begin_login(
        &self,
        redirect_uri: &str,
    ) -> Result<PendingAuthorization, OAuthError> {
        let previous_tokens = self.tokens.load().await?;
        let mut discovery = self.discover_settings().await?;
        let Discovery { policy, metadata, scopes, .. } = &mut discovery;
        if !metadata.supports_pkce() {
            return Err(OAuthError::PkceUnsupported(metadata.issuer.clone()));
        }
        // Checked here as well, so that no client is registered for a flow that cannot start.
        policy.validate_url(metadata.authorization_endpoint.as_deref().unwrap_or_default())?;
        if let Some(previous) = previous_tokens.filter(|tokens| tokens.issuer == metadata.issuer) {
            merge_scopes(scopes, &previous.scopes);
        }
        // As the only scope, `offline_access` would replace the issuer's default scopes.
        if metadata.supports_scope(OFFLINE_ACCESS_SCOPE) && !scopes.is_empty() {
            merge_scopes(scopes, &[OFFLINE_ACCESS_SCOPE.into()]);
        }

        let client = self.select_client(&discovery, redirect_uri).await?;
        let tokens = Tokens::new(&discovery, client.clone());
        let Discovery { policy, metadata, resource, scopes } = discovery;
        // OpenID Connect grants offline access only with `prompt=consent`.
        let needs_consent = scopes.iter().any(|scope| scope == OFFLINE_ACCESS_SCOPE);
        let parameters = [
            ("resource", resource.as_str()),
            ("scope", &scopes.join(" ")),
            ("prompt", if needs_consent { "consent" } else { "" }),
        ];
        let request =
            AuthorizationRequest::new(policy, metadata, client, redirect_uri, &parameters)?;
        Ok(PendingAuthorization { request, tokens })
    }

    /// Validates `callback`, exchanges its code and stores the tokens.
    pub async fn finish_login(
        &self,
        pending: PendingAuthorization,
        callback: &Callback,
    ) -> Result<(), OAuthError> {
        let PendingAuthorization { request, tokens } = pending;
        // The issuer may have denied a scope from the challenge, so the next login omits those.
        if callback.get("error").is_some() && callback.get("state") == Some(&request.state) {
            let _ = self.pending_challenge.delete().await;
        }
        let code = request.validate_callback(callback)?;
        let response = request.exchange_code(&code, &[("resource", &tokens.resource)]).await;
        if let Err(error) = &response {
            self.discard_registration_if_rejected(error).await;
        }
        let tokens = tokens.apply_response(response?)?;
        let _lock = self.tokens.lock().await?;
        self.tokens.save(&tokens).await?;
        self.pending_challenge.delete().await?;
        Ok(())
    }

    /// Deletes the login. Returns `None` if there was none, and otherwise whether the issuer
    /// confirmed that it revoked the tokens.
    pub async fn log_out(&self) -> Result<Option<bool>, OAuthError> {
        let lock = self.tokens.lock().await?;
        // A login that cannot be read is deleted all the same.
        let tokens = self.tokens.load().await;
        let had_login = self.tokens.delete().await?;
        drop(lock);
        self.pending_challenge.delete().await?;
        if self.config.grant != Grant::PerCaller {
            self.registration.delete().await?;
        }
        match tokens {
            Ok(Some(tokens)) => Ok(Some(tokens.revoke_tokens(&self.server.network).await)),
            _ => Ok(had_login.then_some(false)),
        }
    }

    /// Deletes the stored registration, which allows the client to be used with another issuer.
    /// Returns whether there was one.
    pub async fn clear_registration(&self) -> Result<bool, OAuthError> {
        Ok(self.registration.delete().await?)
    }

    /// `invalid_client` may mean that the issuer has forgotten a client that it registered.
    pub(super) async fn discard_registration_if_rejected(&self, error: &OAuthError) {
        if error.rejection_code() == Some("invalid_client") {
            self.discard_dynamic_registration().await;
        }
    }

    pub(super) async fn discard_dynamic_registration(&self) {
        if let Ok(Some(stored)) = self.registration.load().await
            && stored.redirect_uri.is_some()
        {
            let _ = self.registration.delete().await;
        }
    }

    /// Exchanges the refresh token, which the issuer may then invalidate. A client from the
    /// configuration uses the currently configured secret, not the stored one.
    pub(super) async fn refresh_tokens(&self, mut tokens: Tokens) -> Result<Tokens, OAuthError> {
        if self.config.client_id.as_ref() == Some(&tokens.client.client_id) {
            tokens.client.client_secret = self.client_secret().map(Into::into);
        }
        let refresh_token = tokens.refresh_token.clone().unwrap_or_default();
        let grant_fields = [("grant_type", "refresh_token"), ("refresh_token", &refresh_token)];
        tokens.request_tokens(&self.server.network, &grant_fields).await
    }

    /// Obtains a service account's token. If the issuer rejects the scopes, tries once more without
    /// those from the server's challenges.
    pub(super) async fn obtain_service_tokens(&self) -> Result<Tokens, OAuthError> {
        let result = self.run_client_credentials_grant().await;
        if result.as_ref().is_err_and(|error| error.rejection_code() == Some("invalid_scope"))
            && self.pending_challenge.delete().await?
        {
            return self.run_client_credentials_grant().await;
        }
        result
    }

    /// Formats `trunkline SUBCOMMAND` for this server, quoted for a POSIX shell.
    pub(super) fn format_command(&self, subcommand: &str) -> String {
        let name = &self.server_name;
        if self.config.grant == Grant::OnDemand {
            format!("trunkline {subcommand} --url URL")
        } else if name
            .chars()
            .all(|character| character.is_alphanumeric() || "_-.".contains(character))
        {
            format!("trunkline {subcommand} {name}")
        } else {
            format!("trunkline {subcommand} '{}'", name.replace('\'', r"'\''"))
        }
    }

    fn client_secret(&self) -> Option<&str> {
        self.config.client_secret.as_ref().map(|secret| secret.expose().as_str())
    }

    async fn run_client_credentials_grant(&self) -> Result<Tokens, OAuthError> {
        let discovery = self.discover_settings().await?;
        let client = self.select_client(&discovery, "").await?;
        let scope = discovery.scopes.join(" ");
        let grant_fields = [("grant_type", "client_credentials"), ("scope", &scope)];
        Tokens::new(&discovery, client).request_tokens(&self.server.network, &grant_fields).await
    }

    /// Runs discovery, and applies the configured scopes and the pending challenge to its scopes.
    async fn discover_settings(&self) -> Result<Discovery, OAuthError> {
        let challenge = self.pending_challenge.load().await?.unwrap_or_default();
        let mut discovery = discover_issuer(&self.server, &challenge).await?;
        if let Some(configured_scopes) = &self.config.scopes {
            discovery.scopes.clone_from(configured_scopes);
        }
        // Configured scopes are exceeded only with a user's consent, never by a service account.
        let is_step_up =
            challenge.is_insufficient_scope && self.config.grant != Grant::ClientCredentials;
        if self.config.scopes.is_none() || is_step_up {
            merge_scopes(&mut discovery.scopes, &challenge.scopes);
        }
        Ok(discovery)
    }

    /// Chooses a client in the MCP specification's order: the configured one, a client ID metadata
    /// document, then dynamic registration.
    async fn select_client(
        &self,
        discovery: &Discovery,
        redirect_uri: &str,
    ) -> Result<ClientRegistration, OAuthError> {
        let Discovery { policy, metadata, .. } = discovery;
        if self.config.client_id.is_none()
            && metadata.client_id_metadata_document_supported == Some(true)
            && let Some(document_url) = &self.config.client_metadata_url
        {
            return Ok(ClientRegistration::from_credentials(document_url, None, metadata));
        }
        let _lock = self.registration.lock().await?;
        let issuer = metadata.issuer.clone();
        let registration = match (&self.config.client_id, self.registration.load().await?) {
            (Some(client_id), Some(stored))
                if stored.client.client_id == *client_id && stored.issuer != issuer =>
            {
                return Err(OAuthError::IssuerChanged {
                    previous: stored.issuer,
                    current: issuer,
                    logout_command: self.format_command("logout"),
                });
            }
            (Some(client_id), _) => StoredRegistration {
                issuer,
                client: ClientRegistration::from_credentials(
                    client_id,
                    self.client_secret(),
                    metadata,
                ),
                redirect_uri: None,
            },
            (None, Some(stored)) if stored.is_valid_for(&issuer, redirect_uri) => {
                return Ok(stored.client);
            }
            (None, _) => StoredRegistration {
                issuer,
                client: ClientRegistration::register_client(policy, metadata, redirect_uri).await?,
                redirect_uri: Some(redirect_uri.into()),
            },
        };
        self.registration.save(&registration).await?;
        Ok(registration.client)
    }
}
