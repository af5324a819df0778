//! An authenticated identity and its groups.

use std::{collections::BTreeSet, fmt, sync::Arc, time::SystemTime};

use crate::config::{ANONYMOUS, ApiKeyConfig, LOCAL};

/// A digest of a caller's kind, issuer and name, which stays the same when its credential changes.
/// It is part of storage keys, so its derivation must not change.
pub type CallerId = [u8; 16];

#[derive(Debug, Clone)]
pub struct Caller {
    pub id: CallerId,
    pub kind: CallerKind,
    pub name: String,
    /// The value of the claim that `name_claim` names. For display only; it is not unique.
    pub display_name: Option<String>,
    pub groups: BTreeSet<String>,
    /// If set, the caller may use only these profiles.
    pub profiles: Option<Vec<String>>,
    pub expires_at: Option<SystemTime>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallerKind {
    Local,
    Anonymous,
    Key,
    Oidc,
}

impl CallerKind {
    pub fn name(self) -> &'static str {
        match self {
            CallerKind::Local => LOCAL,
            CallerKind::Anonymous => ANONYMOUS,
            CallerKind::Key => "key",
            CallerKind::Oidc => "oidc",
        }
    }
}

impl Caller {
    /// `issuer` is empty for every kind except [`CallerKind::Oidc`].
    pub fn new(kind: CallerKind, issuer: &str, name: &str) -> Caller {
        let identity = serde_json::json!([kind.name(), issuer.trim_end_matches('/'), name]);
        let digest = blake3::hash(identity.to_string().as_bytes());
        Caller {
            id: *digest.as_bytes().first_chunk().expect("a BLAKE3 digest has 32 bytes"),
            kind,
            name: name.into(),
            display_name: None,
            groups: BTreeSet::new(),
            profiles: None,
            expires_at: None,
        }
    }

    pub fn local() -> Arc<Caller> {
        Arc::new(Caller::new(CallerKind::Local, "", LOCAL))
    }

    pub fn anonymous() -> Arc<Caller> {
        Arc::new(Caller {
            groups: [ANONYMOUS.into()].into(),
            ..Caller::new(CallerKind::Anonymous, "", ANONYMOUS)
        })
    }

    pub fn from_key(key: &ApiKeyConfig) -> Arc<Caller> {
        Arc::new(Caller {
            groups: key.groups.iter().cloned().collect(),
            profiles: key.profiles.clone(),
            expires_at: key.expires,
            ..Caller::new(CallerKind::Key, "", &key.name)
        })
    }

    /// The group `*` contains every caller except `anonymous`.
    pub fn is_in_any_group(&self, groups: &[String]) -> bool {
        groups.iter().any(|group| match group.as_str() {
            "*" => self.kind != CallerKind::Anonymous,
            group => self.groups.contains(group),
        })
    }

    pub fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= SystemTime::now())
    }
}

/// Formats as `key:NAME`, `oidc:NAME`, `local` or `anonymous`.
impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            CallerKind::Local | CallerKind::Anonymous => formatter.write_str(&self.name),
            kind => write!(formatter, "{}:{}", kind.name(), self.name),
        }
    }
}
