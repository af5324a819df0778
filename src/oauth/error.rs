//! The errors of OAuth flows, and of getting a token for a request.

use crate::{
    net::{FetchError, UrlPolicyError},
    secret,
    storage::StorageError,
};

/// Why a step of an OAuth flow failed. Values that a server supplied are truncated when displayed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum OAuthError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Url(#[from] UrlPolicyError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// An error response (RFC 6749, sections 4.1.2.1 and 5.2).
    #[error("{}", describe_error_response(code, description.as_deref()))]
    ErrorResponse {
        code: String,
        description: Option<String>,
        /// The status was 429 or 5xx, so `code` says nothing about the grant or the client.
        is_transient: bool,
    },

    #[error("the server's `url` is not https, so its tokens would cross the network unencrypted")]
    InsecureServerUrl,
    #[error("the server's metadata describes another resource, {0:.200}")]
    ResourceMismatch(String),
    #[error("the server's metadata names no issuer in `authorization_servers`")]
    NoIssuer,
    #[error("the server offers no OAuth sign-in: {0:.200} publishes no issuer metadata")]
    NoIssuerMetadata(String),
    #[error("the metadata of {expected:.200} names another issuer, {actual:.200}")]
    IssuerMismatch { expected: String, actual: String },
    #[error("the metadata of {0:.200} has no `authorization_endpoint` or no `token_endpoint`")]
    MissingEndpoint(String),
    #[error("{0:.200} does not declare support for PKCE with S256, which a safe sign-in requires")]
    PkceUnsupported(String),

    #[error(
        "{issuer:.200} does not support dynamic client registration; register a client there with the redirect URI {redirect_uri}, and set `client_id` in the server's `oauth`"
    )]
    RegistrationUnsupported { issuer: String, redirect_uri: String },
    #[error("the gateway cannot register as a client: {0}")]
    RegistrationFailed(Box<OAuthError>),
    #[error(
        "the server's issuer has changed from {previous} to {current:.200}, and `client_id` belongs to the former; set a new `client_id`, or accept the change with `{logout_command}`"
    )]
    IssuerChanged { previous: String, current: String, logout_command: String },

    #[error("cannot listen for {redirect_uri}: {cause}")]
    Listen { redirect_uri: String, cause: String },
    #[error("the sign-in was not completed within {minutes} minutes")]
    LoginTimeout { minutes: u64 },
    #[error("the redirect has the wrong `state`, so it does not belong to this sign-in")]
    StateMismatch,
    #[error("the redirect does not name {0:.200} as its issuer")]
    CallbackIssuerMismatch(String),
    #[error("the redirect has no `code`")]
    MissingCode,

    #[error("the issuer returned a DPoP token, but only bearer tokens are supported")]
    UnsupportedTokenType,
    #[error("the issuer's access token is not a valid HTTP header value")]
    InvalidAccessToken,
}

impl OAuthError {
    /// The OAuth error code, if the issuer itself rejected the request.
    pub(super) fn rejection_code(&self) -> Option<&str> {
        match self {
            OAuthError::ErrorResponse { code, is_transient: false, .. } => Some(code),
            _ => None,
        }
    }
}

fn describe_error_response(code: &str, description: Option<&str>) -> String {
    let code = secret::sanitize_excerpt(code, 100);
    match description {
        Some(text) => {
            format!("the issuer returned {code} ({})", secret::sanitize_excerpt(text, 300))
        }
        None => format!("the issuer returned {code}"),
    }
}

/// Why there is no usable token for a request. `requirement` is a phrase such as "a login".
#[derive(Debug, Clone, thiserror::Error)]
pub enum TokenError {
    #[error("the server needs {requirement}; run `{login_command}`")]
    LoginRequired { requirement: String, login_command: String },
    /// Under the per-caller grant, the caller must connect an account at the gateway.
    #[error("the server needs {requirement}")]
    CallerLoginRequired { requirement: String },
    #[error("the server needs a sign-in, or a key with --key-env: {0}")]
    BrowserLoginFailed(Box<OAuthError>),
    #[error(
        "the server rejects the service account's token; check the server's `oauth` and that account's permissions"
    )]
    ServiceTokenRejected,
    #[error("the service account's token request was denied: {0}; check the server's `oauth`")]
    ServiceTokenDenied(Box<OAuthError>),
    /// The stored login cannot be read or used.
    #[error(transparent)]
    InvalidLogin(Box<OAuthError>),

    #[error("the token request failed: {0}")]
    ServiceTokenRequestFailed(Box<OAuthError>),
    /// The stored tokens are kept. `fallback` is the error that applies if refreshes keep failing.
    #[error("the token request failed: {cause}; if that persists, {fallback}")]
    RefreshFailed { cause: Box<OAuthError>, fallback: Box<TokenError> },
    #[error(transparent)]
    StorageUnavailable(StorageError),
    #[error("the gateway is stopping")]
    Stopping,
}

impl TokenError {
    /// Whether a later attempt may succeed without anyone's action.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            TokenError::ServiceTokenRequestFailed(_)
                | TokenError::RefreshFailed { .. }
                | TokenError::StorageUnavailable(_)
                | TokenError::Stopping
        )
    }

    /// Whether the message advises `trunkline login`.
    pub fn is_login_required(&self) -> bool {
        match self {
            TokenError::LoginRequired { .. } => true,
            TokenError::RefreshFailed { fallback, .. } => fallback.is_login_required(),
            _ => false,
        }
    }

    pub(super) fn from_invalid_login(cause: impl Into<OAuthError>) -> TokenError {
        TokenError::InvalidLogin(Box::new(cause.into()))
    }
}
