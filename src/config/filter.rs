//! Decides which of a server's tools, prompts and resources pass `allow` and `deny` lists.

use super::{pattern::Pattern, uri};
use crate::protocol::ListKind;

/// The restrictions on one server, from its own table and from a caller's profiles.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Filter {
    /// `None` allows everything.
    pub allow: Option<Vec<Pattern>>,
    pub deny: Vec<Pattern>,
    /// Rejects tools that are not marked read-only.
    pub read_only: bool,
    /// One filter for each of the caller's profiles. At least one must also admit the item.
    pub any_of: Option<Vec<Filter>>,
}

impl Filter {
    /// Like [`Self::admits_item`], but assumes that a tool is not read-only.
    pub fn admits(&self, kind: ListKind, name: &str) -> bool {
        self.admits_item(kind, name, kind != ListKind::Tool)
    }

    /// Whether the item passes. A URI must be allowed, and not denied, in every interpretation.
    pub fn admits_item(&self, kind: ListKind, name: &str, is_read_only: bool) -> bool {
        (is_read_only || !self.read_only)
            && self.matches_allow_list(kind, name)
            && self.find_deny_pattern(kind, name).is_none()
            && self.any_profile(|profile| profile.admits_item(kind, name, is_read_only))
    }

    /// Whether this filter's own `allow` matches. `deny` and `any_of` are not considered.
    pub fn matches_allow_list(&self, kind: ListKind, name: &str) -> bool {
        let Some(allow) = &self.allow else { return true };
        let is_allowed = |name: &str| {
            allow.iter().any(|pattern| pattern.applies_to_kind(kind) && pattern.matches_name(name))
        };
        match kind {
            ListKind::Tool | ListKind::Prompt => is_allowed(name),
            _ => uri::interpretations(name).iter().all(|uri| is_allowed(uri)),
        }
    }

    /// Returns the first pattern in this filter's own `deny` that matches.
    pub fn find_deny_pattern(&self, kind: ListKind, name: &str) -> Option<&Pattern> {
        self.deny.iter().find(|pattern| pattern.matches("", kind, name))
    }

    /// Whether a `deny` pattern rejects the item. Unlike [`Self::admits`], this does not require an
    /// `allow` pattern to match, so `name` may be an incomplete URI.
    pub fn denies(&self, kind: ListKind, name: &str) -> bool {
        self.find_deny_pattern(kind, name).is_some()
            || self.any_of.as_ref().is_some_and(|profiles| {
                profiles.iter().any(|profile| profile.denies(kind, name))
                    && !profiles.iter().any(|profile| profile.admits(kind, name))
            })
    }

    /// Whether some item of `kind` could pass.
    pub fn may_admit(&self, kind: ListKind) -> bool {
        let applies = |pattern: &Pattern| pattern.applies_to_kind(kind);
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(applies))
            && !self.deny.iter().any(|pattern| pattern.matches_all(kind))
            && self.any_profile(|profile| profile.may_admit(kind))
    }

    pub fn may_admit_anything(&self) -> bool {
        ListKind::ALL.into_iter().any(|kind| self.may_admit(kind))
    }

    /// Whether every item of `kind` passes.
    pub fn admits_all(&self, kind: ListKind) -> bool {
        let matches_all = |pattern: &Pattern| pattern.matches_all(kind);
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(matches_all))
            && !self.deny.iter().any(|pattern| pattern.applies_to_kind(kind))
            && !(self.read_only && kind == ListKind::Tool)
            && self.any_profile(|profile| profile.admits_all(kind))
    }

    /// This filter's own `allow` and `deny` patterns.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.allow.iter().flatten().chain(&self.deny)
    }

    /// Whether `any_of` is absent or has a filter that satisfies `predicate`.
    fn any_profile(&self, predicate: impl FnMut(&Filter) -> bool) -> bool {
        self.any_of.as_ref().is_none_or(|profiles| profiles.iter().any(predicate))
    }
}
