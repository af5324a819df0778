//! Validates the claims of a verified JWT or an introspection response, and derives the caller.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde_json::Value;
use url::Url;

use super::{
    caller::{Caller, CallerKind},
    error::AuthError,
};
use crate::config::OidcConfig;

/// How far the issuer's clock may be ahead of the gateway's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
/// Later timestamps are clamped to this one, in the year 5138, so that `SystemTime` cannot overflow.
const MAX_TIMESTAMP_SECONDS: f64 = 1e11;

#[derive(Clone)]
pub struct ValidatedToken {
    pub caller: Arc<Caller>,
    /// If set, the token was issued only for these profiles' URLs, not for the whole gateway.
    pub audience_profiles: Option<Arc<[String]>>,
}

pub fn validate_claims(claims: &Value, settings: &OidcConfig) -> Result<ValidatedToken, AuthError> {
    // An introspection response may omit `iss` and `exp`; `verify_jwt` requires both of a JWT.
    if let Some(issuer) = claims.get("iss")
        && issuer.as_str().unwrap_or_default().trim_end_matches('/')
            != settings.issuer.trim_end_matches('/')
    {
        return Err(AuthError::InvalidCredential("The token is from another issuer"));
    }
    let now = SystemTime::now();
    // An `exp` that is not a number counts as expired.
    let expires_at =
        claims.get("exp").map(|exp| parse_timestamp(exp).unwrap_or(SystemTime::UNIX_EPOCH));
    if expires_at.is_some_and(|expires_at| expires_at <= now) {
        return Err(AuthError::EXPIRED);
    }
    if let Some(not_before) = claims.get("nbf")
        && parse_timestamp(not_before).is_none_or(|not_before| not_before > now + CLOCK_SKEW)
    {
        return Err(AuthError::InvalidCredential("The token is not valid yet"));
    }
    let is_dpop =
        claims["token_type"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("dpop"));
    if is_dpop || claims.get("cnf").is_some() {
        return Err(AuthError::InvalidCredential(
            "The token is bound to a key, and this resource takes only bearer tokens",
        ));
    }
    let audience_profiles = match_audience(&collect_strings(&claims["aud"]), &settings.audience)?;
    let name = extract_caller_name(claims, settings)?;
    let granted_scopes: Vec<&str> = ["scope", "scp"]
        .into_iter()
        .flat_map(|claim_name| collect_strings(&claims[claim_name]))
        .flat_map(str::split_whitespace)
        .collect();
    if !settings.scopes.iter().all(|scope| granted_scopes.contains(&scope.as_str())) {
        return Err(AuthError::InsufficientScope);
    }
    let display_name =
        settings.name_claim.as_ref().and_then(|claim_name| find_claim(claims, claim_name).as_str());
    let groups = collect_strings(find_claim(claims, &settings.groups_claim));
    let caller = Caller {
        display_name: display_name.map(Into::into),
        groups: groups.into_iter().map(Into::into).collect(),
        expires_at,
        ..Caller::new(CallerKind::Oidc, &settings.issuer, &name)
    };
    Ok(ValidatedToken { caller: Arc::new(caller), audience_profiles })
}

/// Returns the value of the claim that `caller_claim` names.
pub fn extract_caller_name(claims: &Value, settings: &OidcConfig) -> Result<String, AuthError> {
    let email_verified = &claims["email_verified"];
    if settings.caller_claim == "email" && (*email_verified == false || email_verified == "false") {
        return Err(AuthError::InvalidCredential(
            "The token's email address has not been verified",
        ));
    }
    match find_claim(claims, &settings.caller_claim) {
        Value::String(name) if !name.is_empty() => Ok(name.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(AuthError::InvalidCredential("The token lacks the claim that names the caller")),
    }
}

/// Returns the strings of a claim that is either one string or an array.
pub fn collect_strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        value => value.as_str().into_iter().collect(),
    }
}

/// Returns `None` if the token is for one of `accepted_audiences`. Otherwise returns the profiles
/// whose URLs (`AUDIENCE/PROFILE`) the token is for, and fails if there are none.
fn match_audience(
    token_audiences: &[&str],
    accepted_audiences: &[String],
) -> Result<Option<Arc<[String]>>, AuthError> {
    let mut profiles = Vec::new();
    for accepted in accepted_audiences.iter().map(|audience| normalize_audience(audience)) {
        for audience in token_audiences.iter().map(|audience| normalize_audience(audience)) {
            match audience.strip_prefix(&accepted) {
                Some("") => return Ok(None),
                Some(suffix) if accepted.ends_with("/mcp") => {
                    profiles.extend(suffix.strip_prefix('/').map(String::from));
                }
                _ => {}
            }
        }
    }
    if profiles.is_empty() { Err(AuthError::WRONG_AUDIENCE) } else { Ok(Some(profiles.into())) }
}

fn normalize_audience(audience: &str) -> String {
    Url::parse(audience).map_or(audience.to_owned(), String::from).trim_end_matches('/').to_owned()
}

fn parse_timestamp(value: &Value) -> Option<SystemTime> {
    let seconds = value.as_f64()?.clamp(0.0, MAX_TIMESTAMP_SECONDS);
    Some(SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds))
}

/// Looks up `name` as one claim, such as `https://example.com/groups`, or else as a dotted path.
fn find_claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}
