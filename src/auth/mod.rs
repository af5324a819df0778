//! Inbound authentication: identifies the caller of a request from its API key or OIDC token.

mod authenticator;
mod caller;
mod claims;
mod credential;
mod error;
mod oidc_login;
mod provider;
mod token_validator;

pub use self::{
    authenticator::Authenticator,
    caller::{Caller, CallerId, CallerKind},
    credential::{generate_api_key, hash_credential},
    error::AuthError,
    oidc_login::OidcLogin,
};
