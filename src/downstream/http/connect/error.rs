//! The errors of the account connection flow. Each is shown to the user as a page.

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::pages::render_error_page;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectFlowError {
    #[error("This link has expired or is incomplete. Ask for a new one in your host.")]
    InvalidLink,
    /// The link's server or identity provider has been removed from the configuration.
    #[error("This link is no longer valid.")]
    NoLongerConfigured,
    #[error("The key must be entered on the gateway's own page.")]
    CrossOriginForm,
    #[error(
        "The sign-in has failed: its `state` is unknown, used or too old; \
         ask for a new link in your host."
    )]
    UnknownState,
    #[error(
        "This sign-in was begun in another browser. If someone has sent you here, close this page."
    )]
    WrongBrowser,
    #[error("This link was made for someone else. Ask for one of your own in your host.")]
    WrongCaller,
    /// The identity provider or the server's authorization server returned an error.
    #[error("The sign-in has failed: {0}.")]
    Authorization(BoxError),
    #[error("Try again in a moment: {0}.")]
    ReplicaUnavailable(BoxError),
    #[error("{0}")]
    ReplicaResponse(crate::net::BodyError),
}

impl ConnectFlowError {
    pub fn from_authorization_error(error: impl Into<BoxError>) -> Self {
        ConnectFlowError::Authorization(error.into())
    }
}

impl IntoResponse for ConnectFlowError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::InvalidLink => StatusCode::NOT_FOUND,
            Self::NoLongerConfigured
            | Self::CrossOriginForm
            | Self::WrongBrowser
            | Self::WrongCaller => StatusCode::FORBIDDEN,
            Self::UnknownState | Self::Authorization(_) => StatusCode::BAD_REQUEST,
            Self::ReplicaUnavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::ReplicaResponse(_) => StatusCode::BAD_GATEWAY,
        };
        render_error_page(status, &self.to_string())
    }
}
