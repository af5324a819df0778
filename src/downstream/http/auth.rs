//! Authenticates an MCP request, or tells its client how to obtain a token (RFC 6750).

use std::sync::Arc;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, WWW_AUTHENTICATE},
    request::Parts,
};

use super::{error::HttpError, paths::EndpointPath, resource_metadata::build_metadata_url};
use crate::{
    auth::AuthError,
    gateway::{ActiveConfig, CallerContext, ClientOrigin, Gateway, HttpOrigin},
    net::server::PeerInfo,
};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Identifies the caller, and checks that it may use the profile in the request's path.
pub async fn authenticate_request(
    gateway: &Arc<Gateway>,
    head: &Parts,
    peer: &PeerInfo,
) -> Result<Arc<CallerContext>, HttpError> {
    let config = gateway.snapshot().active_config.clone();
    let headers = &head.headers;
    let path = EndpointPath::parse(head.uri.path()).unwrap_or_default();
    let reject = |error: AuthError| {
        if let Some(metrics) = &config.metrics {
            metrics.record_auth_rejection(error.metric_label());
        }
        build_challenge(error, &config, headers, path)
    };

    let is_auth_enabled = !config.auth.is_disabled();
    let credential = if is_auth_enabled { find_credential(headers).map_err(reject)? } else { None };
    let caller = config
        .auth
        .authenticate(credential.map(HeaderValue::as_bytes), path.profile)
        .await
        .map_err(reject)?;
    let origin = ClientOrigin::Http(HttpOrigin {
        address: peer.address.clone(),
        authorization: credential.map(copy_header_value),
        forwarded_for: headers.get(X_FORWARDED_FOR).map(copy_header_value),
    });
    match CallerContext::new(gateway, &config, caller, origin, path.profile) {
        Some(context) => Ok(context),
        // The profile may be open to this client after it authenticates.
        None if is_auth_enabled && credential.is_none() => {
            Err(reject(AuthError::MissingCredential))
        }
        None => {
            let message = "No profile of that name is open to this caller";
            Err(HttpError::invalid_request(StatusCode::NOT_FOUND, message))
        }
    }
}

fn find_credential(headers: &HeaderMap) -> Result<Option<&HeaderValue>, AuthError> {
    let mut values = headers.get_all(AUTHORIZATION).into_iter();
    let credential = values.next();
    if values.next().is_some() {
        return Err(AuthError::InvalidCredential("There is more than one Authorization header"));
    }
    Ok(credential)
}

fn build_challenge(
    error: AuthError,
    config: &ActiveConfig,
    headers: &HeaderMap,
    path: EndpointPath<'_>,
) -> HttpError {
    let (status, error_code, message) = match error {
        AuthError::MissingCredential => {
            (StatusCode::UNAUTHORIZED, None, "Sign in, or send a key as: Authorization: Bearer KEY")
        }
        AuthError::InvalidCredential(reason) => {
            (StatusCode::UNAUTHORIZED, Some("invalid_token"), reason)
        }
        AuthError::InsufficientScope => {
            (StatusCode::FORBIDDEN, Some("insufficient_scope"), "The token lacks a required scope")
        }
        // After a 401 the client would discard a token that may be valid.
        AuthError::IssuerUnavailable => {
            let message = "The token cannot be checked with its issuer now; try again";
            return HttpError::invalid_request(StatusCode::SERVICE_UNAVAILABLE, message);
        }
    };
    let mut parameters = Vec::new();
    if let Some(error_code) = error_code {
        parameters.push(format!(r#"error="{error_code}", error_description="{message}""#));
    }
    match &config.auth.token_validator {
        Some(validator) => {
            let url = build_metadata_url(&config.config.listen, headers, path);
            parameters.push(format!(r#"resource_metadata="{url}""#));
            let scopes = validator.settings.scopes.join(" ");
            if !scopes.is_empty() {
                parameters.push(format!(r#"scope="{scopes}""#));
            }
        }
        None => parameters.push(r#"realm="trunkline""#.into()),
    }
    let challenge = HeaderValue::try_from(format!("Bearer {}", parameters.join(", ")))
        .unwrap_or(HeaderValue::from_static("Bearer"));
    HttpError::invalid_request(status, message).with_header(WWW_AUTHENTICATE, challenge)
}

/// A clone would keep the connection's 8 KiB read buffer allocated for as long as a stream is open.
fn copy_header_value(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}
