//! Describes a [`Decision`] for `trunkline explain`, with the configuration line behind each reason.

use serde::Serialize;

use super::{
    access::{AccessRequest, Item},
    authorize::{Decision, Denial, Exclusion, ServerPolicy, Verdict, Visibility},
    profile_set::ProfileSet,
};
use crate::config::{DisabledReason, Filter, LimitConfig, Profile, Rule};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Deny,
    Ask,
}

/// One reason for a decision.
#[derive(Serialize)]
pub struct Finding {
    #[serde(rename = "decision")]
    pub effect: Effect,
    pub line: Option<usize>,
    pub text: String,
}

/// A filter with its position in the configuration.
struct FilterSource<'a> {
    filter: &'a Filter,
    /// For example "server `git`".
    owner: String,
    table_line: usize,
    read_only_line: Option<usize>,
}

impl Finding {
    fn allow(line: Option<usize>, text: String) -> Finding {
        Finding { effect: Effect::Allow, line, text }
    }

    pub fn deny(line: Option<usize>, text: impl Into<String>) -> Finding {
        Finding { effect: Effect::Deny, line, text: text.into() }
    }
}

/// Returns the reasons in the order of the checks, so the last one is decisive. `policy.filter`
/// must have been built from `profile_set`.
pub fn describe_decision(
    decision: &Decision<'_>,
    item: &Item<'_>,
    policy: &ServerPolicy<'_>,
    profile_set: &ProfileSet,
    all_profiles: &[Profile],
) -> Vec<Finding> {
    let mut findings =
        describe_visibility(&decision.visibility, item, policy, profile_set, all_profiles);
    match &decision.verdict {
        Verdict::Allow(_) | Verdict::Deny(Denial::Hidden) => {}
        Verdict::Deny(Denial::Blocked(message)) => findings = vec![Finding::deny(None, message)],
        Verdict::Deny(Denial::InvalidArguments(error)) => {
            findings = vec![Finding::deny(None, &error.message)];
        }
        Verdict::Deny(Denial::Rule { rule, error: None }) => {
            findings.push(describe_rule(Effect::Deny, rule, "a rule denies it"));
        }
        Verdict::Deny(Denial::Rule { rule, error: Some(error) }) => {
            let text = format!("a rule cannot be evaluated ({error}), so it denies");
            findings.push(describe_rule(Effect::Deny, rule, &text));
        }
        Verdict::Ask(rule) => {
            let text =
                "a rule asks the user, and denies if the client does not support elicitation";
            findings.push(describe_rule(Effect::Ask, rule, text));
        }
    }
    findings
}

fn describe_visibility(
    visibility: &Visibility<'_>,
    item: &Item<'_>,
    policy: &ServerPolicy<'_>,
    profile_set: &ProfileSet,
    all_profiles: &[Profile],
) -> Vec<Finding> {
    let server = FilterSource {
        filter: policy.filter,
        owner: format!("server `{}`", policy.server.name),
        table_line: policy.server.line,
        read_only_line: None,
    };
    let profile_filters = policy.filter.any_of.iter().flatten();
    let profiles = profile_set.profiles(all_profiles).unwrap_or_default();
    let mut profiles = profiles.iter().zip(profile_filters).map(|(profile, filter)| FilterSource {
        filter,
        owner: format!("profile `{}`", profile.name),
        table_line: profile.line,
        read_only_line: profile.read_only_line,
    });
    let mut findings = vec![server.describe_inclusion(item)];
    match visibility {
        Visibility::ServerDisabled(reason) => {
            let state = match reason {
                DisabledReason::OutsideProject => "is not enabled in this directory",
                _ => "has `enabled = false`",
            };
            let text = format!("{} {state}", server.owner);
            return vec![Finding::deny(Some(server.table_line), text)];
        }
        Visibility::ExcludedByServer(exclusion) => {
            return vec![server.describe_exclusion(exclusion)];
        }
        Visibility::PartialUriDenied => {
            return vec![Finding::deny(None, "a `deny` pattern matches the URI")];
        }
        Visibility::Withheld(violation) => {
            findings.push(Finding::deny(None, format!("the tool is withheld, since {violation}")));
        }
        Visibility::ExcludedByProfiles(exclusions) if exclusions.is_empty() => {
            let line = all_profiles.first().map(|profile| profile.line);
            findings.push(Finding::deny(line, "no profile is open to this caller"));
        }
        Visibility::ExcludedByProfiles(exclusions) => findings.extend(
            profiles.zip(exclusions).map(|(profile, reason)| profile.describe_exclusion(reason)),
        ),
        Visibility::Visible { profile_index } => {
            let profile = profile_index.and_then(|index| profiles.nth(index));
            findings.extend(profile.map(|profile| profile.describe_inclusion(item)));
        }
    }
    findings
}

impl FilterSource<'_> {
    fn describe_inclusion(&self, item: &Item<'_>) -> Finding {
        let owner = &self.owner;
        let mut patterns = self.filter.allow.iter().flatten();
        match patterns.find(|pattern| pattern.matches("", item.kind, item.name)) {
            Some(pattern) => {
                Finding::allow(Some(pattern.line), format!("{owner} allows `{}`", pattern.text))
            }
            None => {
                let text = format!("{owner} has no `allow`, and no `deny` matches");
                Finding::allow(Some(self.table_line), text)
            }
        }
    }

    fn describe_exclusion(&self, exclusion: &Exclusion<'_>) -> Finding {
        let owner = &self.owner;
        match exclusion {
            Exclusion::Denied(pattern) => {
                Finding::deny(Some(pattern.line), format!("{owner} denies `{}`", pattern.text))
            }
            Exclusion::NotReadOnly => Finding::deny(
                self.read_only_line,
                format!("{owner} is read-only, and the tool is not marked as read-only"),
            ),
            Exclusion::NotAllowed => {
                let first_pattern = self.filter.allow.iter().flatten().next();
                let line = first_pattern.map_or(self.table_line, |pattern| pattern.line);
                Finding::deny(Some(line), format!("nothing in the `allow` of {owner} matches"))
            }
        }
    }
}

fn describe_rule(effect: Effect, rule: &Rule, text: &str) -> Finding {
    let text = match &rule.reason {
        Some(reason) => format!("{text}: {reason}"),
        None => text.to_owned(),
    };
    Finding { effect, line: Some(rule.line), text }
}

/// Returns a finding for each limit that the request would be charged to.
pub fn describe_limits(limits: &[LimitConfig], request: &AccessRequest<'_>) -> Vec<Finding> {
    let AccessRequest { caller, item, .. } = request;
    let describe_limit = |limit: &LimitConfig| {
        let pattern = limit
            .tools
            .iter()
            .find(|pattern| pattern.matches(item.server, item.kind, item.name))?;
        let rate = limit.rate.map(|rate| rate.to_string());
        let concurrency = limit.concurrent.map(|maximum| format!("{maximum} at a time"));
        let parts: Vec<_> = rate.into_iter().chain(concurrency).collect();
        Some(Finding::allow(Some(pattern.line), format!("a limit applies: {}", parts.join(", "))))
    };
    limits
        .iter()
        .filter(|limit| limit.groups.as_ref().is_none_or(|groups| caller.is_in_any_group(groups)))
        .filter_map(describe_limit)
        .collect()
}
