//! Resolves `[profiles.NAME]`.

use super::{
    discovery::{DiscoveryConfig, resolve_discovery},
    groups::resolve_groups,
    resolver::Resolver,
    values::resolve_qualified_patterns,
};
use crate::config::{
    filter::Filter,
    pattern::Pattern,
    raw::{self, SpannedString},
};

#[derive(Debug, Clone)]
pub struct Profile {
    pub name: String,
    pub line: usize,
    /// The groups that may use the profile.
    pub groups: Vec<String>,
    /// `None` allows everything.
    pub allow: Option<Vec<Pattern>>,
    pub deny: Vec<Pattern>,
    /// The line of `read_only = true`, or `None` if the profile is not read-only.
    pub read_only_line: Option<usize>,
    /// The top-level `[discovery]`, with this profile's overrides applied.
    pub discovery: DiscoveryConfig,
}

impl Profile {
    /// Whether `name` can be a segment of a URL path without escaping or normalization.
    pub fn is_valid_name(name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        !name.trim_matches('.').is_empty() && name.bytes().all(is_allowed)
    }

    /// Builds a filter from the patterns that apply to `server`.
    pub fn filter_for_server(&self, server: &str) -> Filter {
        let select_patterns = |patterns: &[Pattern]| {
            patterns.iter().filter_map(|pattern| pattern.to_unqualified(server)).collect()
        };
        Filter {
            allow: self.allow.as_deref().map(select_patterns),
            deny: select_patterns(&self.deny),
            read_only: self.read_only_line.is_some(),
            any_of: None,
        }
    }
}

pub fn resolve_profile(
    resolver: &mut Resolver,
    name: &SpannedString,
    raw: &raw::Profile,
    default_discovery: &DiscoveryConfig,
    server_names: &[&str],
) -> Profile {
    if !Profile::is_valid_name(name.get_ref()) {
        resolver
            .add_error(name.span(), &format!("`{name}` is not a valid profile name"))
            .set_help("use letters, digits, `_`, `-` and `.`, because the name is part of a URL");
    }
    if raw.groups.is_none() {
        resolver
            .add_error(name.span(), &format!("profile `{name}` has no `groups`"))
            .set_help(r#"add groups = ["NAME"], or ["*"] for every authenticated caller"#);
    }
    let read_only = raw.read_only.as_ref().filter(|flag| *flag.get_ref());
    Profile {
        name: name.get_ref().clone(),
        line: resolver.find_line(name.span()),
        groups: resolve_groups(resolver, raw.groups.as_deref().unwrap_or_default()),
        allow: raw
            .allow
            .as_ref()
            .map(|values| resolve_qualified_patterns(resolver, values, server_names)),
        deny: resolve_qualified_patterns(resolver, &raw.deny, server_names),
        read_only_line: read_only.map(|flag| resolver.find_line(flag.span())),
        discovery: resolve_discovery(resolver, &raw.discovery, default_discovery, server_names),
    }
}
