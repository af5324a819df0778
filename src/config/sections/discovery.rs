//! Resolves `[discovery]` and `[profiles.NAME.discovery]`.

use super::{
    resolver::Resolver,
    values::{resolve_choice, resolve_nonzero, resolve_qualified_patterns},
};
use crate::config::{pattern::Pattern, raw};

const MODES: [(&str, DiscoveryMode); 2] =
    [("all", DiscoveryMode::All), ("search", DiscoveryMode::Search)];

#[derive(Debug, Clone, PartialEq, Default)]
pub struct DiscoveryConfig {
    pub mode: DiscoveryMode,
    /// The tools that are still listed in search mode.
    pub direct: Vec<Pattern>,
    /// Whether the built-in tool `run_script` is offered.
    pub scripts: bool,
    pub max_result_tokens: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum DiscoveryMode {
    /// Lists every tool.
    #[default]
    All,
    /// Lists built-in tools that find and call the others.
    Search,
}

/// A key that is absent from `raw` takes its value from `defaults`.
pub fn resolve_discovery(
    resolver: &mut Resolver,
    raw: &raw::Discovery,
    defaults: &DiscoveryConfig,
    server_names: &[&str],
) -> DiscoveryConfig {
    DiscoveryConfig {
        direct: match &raw.direct {
            Some(values) => resolve_qualified_patterns(resolver, values, server_names),
            None => defaults.direct.clone(),
        },
        max_result_tokens: resolve_nonzero(resolver, raw.max_result_tokens.as_ref())
            .map(|count| count.get() as usize)
            .or(defaults.max_result_tokens),
        mode: match &raw.mode {
            Some(value) => resolve_choice(resolver, Some(value), &MODES),
            None => defaults.mode,
        },
        scripts: raw.scripts.unwrap_or(defaults.scripts),
    }
}
