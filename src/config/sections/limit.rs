//! Resolves `[[limits]]`.

use std::{fmt, num::NonZeroU32, time::Duration};

use super::{
    groups::resolve_restricted_groups,
    resolver::Resolver,
    values::{parse_value, resolve_choice, resolve_nonzero, resolve_qualified_patterns},
};
use crate::config::{
    pattern::Pattern,
    raw::{self, Spanned},
};

/// The length in seconds of each period, with its accepted names. The first name is displayed.
const RATE_UNITS: [(u64, &[&str]); 4] = [
    (1, &["second", "s", "sec"]),
    (60, &["minute", "m", "min"]),
    (3600, &["hour", "h", "hr"]),
    (86_400, &["day", "d"]),
];
/// The values of `per`. `"group"` has no scope of its own: see [`resolve_limit`].
const SCOPES: [(&str, Option<LimitScope>); 3] =
    [("caller", Some(LimitScope::Caller)), ("gateway", Some(LimitScope::Gateway)), ("group", None)];

#[derive(Debug, Clone, PartialEq)]
pub struct LimitConfig {
    pub tools: Vec<Pattern>,
    pub rate: Option<Rate>,
    pub concurrent: Option<NonZeroU32>,
    pub scope: LimitScope,
    /// `None` applies the limit to every caller.
    pub groups: Option<Vec<String>>,
}

/// A token bucket that holds `burst` tokens and gains `count` tokens per `period`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub count: NonZeroU32,
    pub period: Duration,
    pub burst: NonZeroU32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LimitScope {
    /// Each caller has its own bucket.
    Caller,
    /// All callers that the limit applies to share one bucket.
    Gateway,
}

impl Rate {
    /// Parses text such as `30/min`. `burst` defaults to the count.
    fn parse(text: &str) -> Option<Rate> {
        let (count, unit) = text.split_once('/')?;
        let count = count.trim().parse().ok()?;
        let unit = unit.trim().to_lowercase();
        let (seconds, _) = RATE_UNITS.iter().find(|(_, names)| names.contains(&unit.as_str()))?;
        Some(Rate { count, period: Duration::from_secs(*seconds), burst: count })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = RATE_UNITS.iter().find(|(seconds, _)| *seconds == self.period.as_secs());
        write!(formatter, "{} per {}", self.count, unit.map_or("period", |(_, names)| names[0]))
    }
}

/// Resolves one `[[limits]]` table. With `per = "group"`, the table becomes one limit of scope
/// [`LimitScope::Gateway`] for each of its groups.
pub fn resolve_limit(
    resolver: &mut Resolver,
    table: &Spanned<raw::Limit>,
    server_names: &[&str],
) -> Vec<LimitConfig> {
    let raw = table.get_ref();
    check_required_keys(resolver, table);
    let rate = raw.rate.as_ref().and_then(|value| {
        let help = r#"write a positive count per s, min, h or day, such as "30/min""#;
        parse_value(resolver, value, "rate", help, Rate::parse)
    });
    let burst = resolve_nonzero(resolver, raw.burst.as_ref());
    let scope = resolve_choice(resolver, raw.per.as_ref(), &SCOPES);
    let tools = raw.tools.as_deref().unwrap_or_default();
    let limit = LimitConfig {
        tools: resolve_qualified_patterns(resolver, tools, server_names),
        rate: rate.map(|rate| Rate { burst: burst.unwrap_or(rate.burst), ..rate }),
        concurrent: resolve_nonzero(resolver, raw.concurrent.as_ref()),
        scope: scope.unwrap_or(LimitScope::Gateway),
        groups: resolve_restricted_groups(resolver, raw.groups.as_ref()),
    };
    if scope.is_some() {
        return vec![limit];
    }

    let groups = limit.groups.clone().unwrap_or_default();
    if groups.is_empty() || groups.iter().any(|group| group == "*") {
        resolver
            .add_error(table.span(), r#"a limit with per = "group" must name its groups"#)
            .set_help(r#"add groups = ["one", "another"], without "*""#);
    }
    groups
        .into_iter()
        .map(|group| LimitConfig { groups: Some(vec![group]), ..limit.clone() })
        .collect()
}

fn check_required_keys(resolver: &mut Resolver, table: &Spanned<raw::Limit>) {
    let raw = table.get_ref();
    if raw.tools.is_none() {
        resolver
            .add_error(table.span(), "this limit has no `tools`")
            .set_help(r#"write tools = ["*"] to limit every tool"#);
    }
    if raw.rate.is_none() && raw.concurrent.is_none() {
        resolver
            .add_error(table.span(), "this limit has neither `rate` nor `concurrent`")
            .set_help(r#"add rate = "30/min" or concurrent = 4"#);
    }
    if let (None, Some(burst)) = (&raw.rate, &raw.burst) {
        resolver.add_key_error(burst.span(), "needs a `rate`").set_help(r#"add rate = "30/min""#);
    }
}
