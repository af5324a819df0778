//! The conditions that select calls in a query.

use globset::{Glob, GlobSet};

use crate::{
    audit::{outcome::Outcome, timestamp::Timestamp},
    protocol::Object,
};

/// The default filter matches every call.
#[derive(Clone)]
pub struct CallFilter {
    /// Inclusive.
    pub since: Timestamp,
    /// Exclusive.
    pub until: Timestamp,
    /// A caller's name, or `kind:name`.
    pub caller: Option<String>,
    pub tool: Option<GlobSet>,
    /// An empty list matches every outcome.
    pub outcomes: Vec<Outcome>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{pattern:.200}` is not a valid pattern: {}", cause.kind())]
pub struct InvalidToolPattern {
    pattern: String,
    cause: globset::Error,
}

impl Default for CallFilter {
    fn default() -> CallFilter {
        CallFilter {
            since: Timestamp::default(),
            until: Timestamp::MAX,
            caller: None,
            tool: None,
            outcomes: Vec::new(),
        }
    }
}

impl CallFilter {
    /// Compiles a glob over `server/tool`, which also matches its own literal text. A pattern
    /// without a slash matches a server's name or a tool's name.
    pub fn parse_tool_pattern(pattern: &str) -> Result<GlobSet, InvalidToolPattern> {
        let mut alternatives = vec![globset::escape(pattern)];
        // A resource URI is often not a valid glob, and is then matched only literally.
        if !pattern.contains("/resource:") || Glob::new(pattern).is_ok() {
            alternatives.push(pattern.to_owned());
        }
        if !pattern.contains('/') {
            alternatives.extend([format!("{pattern}/*"), format!("*/{pattern}")]);
        }
        let globs: Result<Vec<_>, _> = alternatives.iter().map(|glob| Glob::new(glob)).collect();
        globs
            .and_then(GlobSet::new)
            .map_err(|cause| InvalidToolPattern { pattern: pattern.into(), cause })
    }

    pub(super) fn is_time_only(&self) -> bool {
        self.caller.is_none() && self.tool.is_none() && self.outcomes.is_empty()
    }

    pub(super) fn matches_caller(&self, kind: &str, name: &str) -> bool {
        self.caller.as_ref().is_none_or(|expected| {
            expected == name || expected.split_once(':') == Some((kind, name))
        })
    }

    pub(super) fn matches_tool(&self, tool: &str) -> bool {
        self.tool.as_ref().is_none_or(|globs| globs.is_match(tool))
    }

    pub(super) fn matches_outcome(&self, outcome: Outcome) -> bool {
        self.outcomes.is_empty() || self.outcomes.contains(&outcome)
    }

    /// Checks the caller and the tool, but neither the time nor the outcome.
    pub(super) fn matches_start_record(&self, record: &Object) -> bool {
        let get_text = |key| record.get_str(key).unwrap_or_default();
        // The `is_none` checks skip the field lookups.
        (self.caller.is_none()
            || self.matches_caller(&get_text("caller_kind"), &get_text("caller")))
            && (self.tool.is_none() || {
                let key = if record.contains_key("tool") { "tool" } else { "asked_for" };
                self.matches_tool(&get_text(key))
            })
    }
}
