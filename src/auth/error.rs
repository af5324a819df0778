//! The reasons for which a request is not authenticated.

/// Why a request is not authenticated.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum AuthError {
    #[error("The request has no key or token")]
    MissingCredential,
    /// The text becomes `error_description` in `WWW-Authenticate`, so it must not contain `"` or `\`.
    #[error("{0}")]
    InvalidCredential(&'static str),
    #[error("The token lacks a required scope")]
    InsufficientScope,
    /// The token may be valid, but the issuer cannot be consulted now.
    #[error("The token cannot be validated now, because the issuer is unavailable")]
    IssuerUnavailable,
}

impl AuthError {
    pub(super) const UNKNOWN_CREDENTIAL: AuthError =
        AuthError::InvalidCredential("The key or token is not valid");
    pub(super) const EXPIRED: AuthError =
        AuthError::InvalidCredential("The key or token has expired");
    pub(super) const WRONG_AUDIENCE: AuthError =
        AuthError::InvalidCredential("The token was not issued for this resource");

    /// A label value for metrics. These strings are a released interface.
    pub fn metric_label(self) -> &'static str {
        match self {
            AuthError::MissingCredential => "missing",
            AuthError::InvalidCredential(_) => "invalid",
            AuthError::InsufficientScope => "insufficient_scope",
            AuthError::IssuerUnavailable => "unchecked",
        }
    }
}
