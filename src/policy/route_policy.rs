//! Preselects the limits and rules of a route, so that a call does not match every pattern.

use super::{access::Item, limit::Limits, rules::Rules};
use crate::config::Pattern;

/// The limits and rules that apply to the whole gateway, to one server or to one item.
#[derive(Clone, Default)]
pub struct RoutePolicy {
    pub limits: Limits,
    pub rules: Rules,
}

impl RoutePolicy {
    pub fn select_for_server(&self, server: &str) -> RoutePolicy {
        self.select_matching(|pattern| pattern.matches_server(server))
    }

    pub fn select_for_item(&self, item: &Item<'_>) -> RoutePolicy {
        self.select_matching(|pattern| pattern.matches(item.server, item.kind, item.name))
    }

    fn select_matching(&self, is_match: impl Fn(&Pattern) -> bool) -> RoutePolicy {
        RoutePolicy {
            limits: self.limits.select_matching(&is_match),
            rules: self.rules.select_matching(&is_match),
        }
    }
}
