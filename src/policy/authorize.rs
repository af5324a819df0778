//! The one authorization decision. The request path enforces it and `trunkline explain` prints it.

use std::sync::Arc;

use super::{
    access::{AccessRequest, Item, Operation},
    block_matcher::BlockMatcher,
    rules::{RuleDecision, RuleError, Rules},
};
use crate::{
    config::{DisabledReason, Filter, Pattern, Rule, ServerConfig},
    protocol::RpcError,
};

/// The policy that applies to one caller at one server, taken from one configuration.
pub struct ServerPolicy<'a> {
    pub server: &'a ServerConfig,
    /// The server's `allow` and `deny`, with one filter in `any_of` for each of the caller's profiles.
    pub filter: &'a Filter,
    /// Why the lock file withholds the item, if it does.
    pub lock_violation: Option<&'a str>,
    pub blocks: &'a BlockMatcher,
    /// The rules whose patterns match the item.
    pub rules: &'a Rules,
}

/// Proof that [`authorize`] allowed a request. Nothing else can construct it, and each message to
/// a server consumes one.
#[derive(Debug)]
pub struct Authorization(());

pub struct Decision<'a> {
    pub verdict: Verdict,
    /// Why the caller can or cannot see the item.
    pub visibility: Visibility<'a>,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    Allow(Authorization),
    /// This rule requires the user's approval.
    Ask(Arc<Rule>),
    Deny(Denial),
}

#[derive(Debug)]
pub enum Denial {
    /// The client must not be able to distinguish this from an item that does not exist.
    Hidden,
    /// Holds the block's message.
    Blocked(String),
    /// `error` is set if the rule denies because it could not be evaluated.
    Rule { rule: Arc<Rule>, error: Option<RuleError> },
    /// The arguments that a rule reads are malformed or ambiguous.
    InvalidArguments(RpcError),
}

#[derive(Debug, PartialEq)]
pub enum Visibility<'a> {
    /// `profile_index` is the position in `filter.any_of` of the first profile that allows the item.
    Visible {
        profile_index: Option<usize>,
    },
    ServerDisabled(DisabledReason),
    ExcludedByServer(Exclusion<'a>),
    /// Holds the lock file violation.
    Withheld(&'a str),
    /// Holds the reason of each profile in `filter.any_of`.
    ExcludedByProfiles(Vec<Exclusion<'a>>),
    /// A `deny` pattern matches a partial URI.
    PartialUriDenied,
}

/// Why one filter excludes an item.
#[derive(Debug, PartialEq)]
pub enum Exclusion<'a> {
    Denied(&'a Pattern),
    NotAllowed,
    NotReadOnly,
}

/// Checks visibility (filters, lock file and profiles), then blocks, then rules. Visibility comes
/// first so that the message of a block or rule cannot reveal a hidden item.
pub fn authorize<'a>(request: &AccessRequest<'_>, policy: &ServerPolicy<'a>) -> Decision<'a> {
    let visibility = check_visibility(request, policy);
    let verdict = if !matches!(visibility, Visibility::Visible { .. }) {
        Verdict::Deny(Denial::Hidden)
    } else if let Some(message) = find_block(request, policy.blocks) {
        Verdict::Deny(Denial::Blocked(message.to_owned()))
    } else {
        apply_rules(request, policy.rules)
    };
    Decision { verdict, visibility }
}

fn check_visibility<'a>(request: &AccessRequest<'_>, policy: &ServerPolicy<'a>) -> Visibility<'a> {
    let item = &request.item;
    match request.operation {
        Operation::ReceivePartialUri if policy.filter.denies(item.kind, item.name) => {
            return Visibility::PartialUriDenied;
        }
        Operation::ReceivePartialUri | Operation::ConnectAccount => {
            return Visibility::Visible { profile_index: None };
        }
        _ => {}
    }
    // A server with an unresolved reference is not running, but `explain` evaluates its policy,
    // because it must work without secrets.
    if let Some(reason @ (DisabledReason::Explicit | DisabledReason::OutsideProject)) =
        policy.server.disabled
    {
        return Visibility::ServerDisabled(reason);
    }
    if let Some(exclusion) = find_exclusion(policy.filter, item) {
        return Visibility::ExcludedByServer(exclusion);
    }
    if let Some(violation) = policy.lock_violation {
        return Visibility::Withheld(violation);
    }
    let Some(profiles) = &policy.filter.any_of else {
        return Visibility::Visible { profile_index: None };
    };
    let mut exclusions = Vec::new();
    for (index, profile) in profiles.iter().enumerate() {
        match find_exclusion(profile, item) {
            Some(exclusion) => exclusions.push(exclusion),
            None => return Visibility::Visible { profile_index: Some(index) },
        }
    }
    Visibility::ExcludedByProfiles(exclusions)
}

/// Applies the filter's own settings, and ignores its `any_of`.
fn find_exclusion<'a>(filter: &'a Filter, item: &Item<'_>) -> Option<Exclusion<'a>> {
    if let Some(pattern) = filter.find_deny_pattern(item.kind, item.name) {
        Some(Exclusion::Denied(pattern))
    } else if !filter.matches_allow_list(item.kind, item.name) {
        Some(Exclusion::NotAllowed)
    } else if filter.read_only && !item.is_read_only {
        Some(Exclusion::NotReadOnly)
    } else {
        None
    }
}

fn find_block<'a>(request: &AccessRequest<'_>, blocks: &'a BlockMatcher) -> Option<&'a str> {
    match request.operation {
        Operation::Use | Operation::ReadCachedResult => {
            blocks.find_for_caller(request.caller).or_else(|| blocks.find_for_item(&request.item))
        }
        Operation::AccessTask | Operation::ConnectAccount => blocks.find_for_caller(request.caller),
        Operation::ReceiveResource | Operation::ReceivePartialUri => None,
    }
}

fn apply_rules(request: &AccessRequest<'_>, rules: &Rules) -> Verdict {
    let decision = match request.operation {
        Operation::Use | Operation::ReceiveResource | Operation::ReceivePartialUri => {
            rules.evaluate(request)
        }
        Operation::AccessTask | Operation::ReadCachedResult | Operation::ConnectAccount => {
            Ok(RuleDecision::Allow)
        }
    };
    match decision {
        Ok(RuleDecision::Ask(rule)) if !request.is_approved => Verdict::Ask(rule),
        Ok(RuleDecision::Allow | RuleDecision::Ask(_)) => Verdict::Allow(Authorization(())),
        Ok(RuleDecision::Deny { rule, error }) => Verdict::Deny(Denial::Rule { rule, error }),
        Err(error) => Verdict::Deny(Denial::InvalidArguments(error)),
    }
}

impl Verdict {
    /// For operations that cannot ask the user, where `Ask` has the effect of `Deny`.
    pub fn into_authorization(self) -> Option<Authorization> {
        match self {
            Verdict::Allow(authorization) => Some(authorization),
            Verdict::Ask(_) | Verdict::Deny(_) => None,
        }
    }

    pub fn is_allowed(&self) -> bool {
        matches!(self, Verdict::Allow(_))
    }
}
