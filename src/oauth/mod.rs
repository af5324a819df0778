//! Outbound OAuth: obtains, stores and refreshes the tokens that the gateway sends to servers.

mod authorization;
mod browser;
mod challenge;
mod client;
mod discovery;
mod endpoint_policy;
mod error;
mod loopback;
mod metadata;
mod refresh_state;
mod registration;
mod token_manager;
mod tokens;

pub use self::{
    authorization::{AuthorizationRequest, Callback},
    challenge::Challenge,
    client::{OAuthClient, PendingAuthorization},
    endpoint_policy::EndpointPolicy,
    error::{OAuthError, TokenError},
    loopback::{ManualCallbacks, run_browser_login},
    metadata::AuthorizationServerMetadata,
    registration::ClientRegistration,
    token_manager::TokenManager,
};
