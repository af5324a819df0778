//! Builds the caller that `--caller` and `--groups` describe.

use std::{sync::Arc, time::SystemTime};

use crate::{
    auth::{Caller, CallerKind},
    cli::support::CliError,
    config::{ANONYMOUS, Config, LOCAL},
    policy::explain::Finding,
};

/// The subject of the OIDC caller that `--groups` alone describes.
const DEFAULT_SUBJECT: &str = "someone";

/// Returns the caller, and the reason why it would fail authentication, if it would.
pub fn resolve_caller(
    config: &Config,
    name: Option<&str>,
    groups: Option<&[String]>,
) -> Result<(Caller, Option<Finding>), CliError> {
    let name = name.unwrap_or(if groups.is_some() { DEFAULT_SUBJECT } else { LOCAL });
    let auth = config.auth.clone().unwrap_or_default();
    let key_name = name.strip_prefix("key:").unwrap_or(name);
    let key = auth.keys.iter().find(|key| key.name == key_name);
    let similar_key = auth
        .keys
        .iter()
        .find(|key| strsim::damerau_levenshtein(&key.name, name) <= key.name.len().min(8) / 4);
    let (caller, rejection) = match (name, key) {
        (LOCAL | ANONYMOUS, _) if groups.is_some() => {
            return Err(CliError::Usage(format!(
                "--groups cannot be used with the caller `{name}`"
            )));
        }
        (LOCAL, _) => (Caller::local(), None),
        (ANONYMOUS, _) => {
            let rejection = Finding::deny(None, "[auth] does not have `anonymous = true`");
            (Caller::anonymous(), (!auth.anonymous).then_some(rejection))
        }
        (_, Some(key)) => {
            let has_expired = key.expires.is_some_and(|expires| expires <= SystemTime::now());
            (
                Caller::from_key(key),
                has_expired.then(|| Finding::deny(Some(key.line), "the key has expired")),
            )
        }
        // Otherwise a typo in a key's name would make every `--expect deny` pass.
        _ if name.starts_with("key:") || similar_key.is_some() && groups.is_none() => {
            let hint = similar_key.map(|key| {
                format!("; did you mean `{}`? For another caller, write oidc:{name}", key.name)
            });
            return Err(CliError::Usage(format!(
                "there is no key named `{name}`{}",
                hint.unwrap_or_default()
            )));
        }
        _ if config.auth.is_some() && auth.oidc.is_none() && groups.is_none() => {
            let rejection = Finding::deny(None, "there is no such key");
            (Arc::new(Caller::new(CallerKind::Key, "", name)), Some(rejection))
        }
        _ => (Arc::new(Caller::new(CallerKind::Oidc, "", name.trim_start_matches("oidc:"))), None),
    };
    let mut caller = Arc::unwrap_or_clone(caller);
    if let Some(groups) = groups {
        caller.groups = groups.iter().map(|group| group.trim().to_owned()).collect();
    }
    Ok((caller, rejection))
}
