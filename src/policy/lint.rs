//! Finds patterns and rules in the configuration that match nothing in the servers' catalogs.
//!
//! The outer loop is over servers, so that each large catalog is read from memory only once.

use std::{collections::HashSet, sync::Arc};

use crate::{
    catalog::ServerCatalog,
    config::{Config, Diagnostic, DiagnosticKind, Pattern, Rule},
    protocol::ListKind,
};

/// Each server's name, with its catalog if it has one.
pub type ServerCatalogs<'a> = [(&'a str, Option<&'a ServerCatalog>)];

/// A pattern that has not matched anything so far.
struct UnusedPattern<'a> {
    pattern: &'a Pattern,
    /// The pattern denies or restricts, so the policy is weaker than intended if it is unused.
    is_policy_gap: bool,
    has_server: bool,
}

/// A rule with the arguments that it references and that no tool has declared so far.
struct UnknownArguments<'a> {
    rule: &'a Rule,
    names: Vec<&'a String>,
    has_tools: bool,
}

pub fn find_warnings(config: &Config, catalogs: &ServerCatalogs<'_>) -> Vec<Diagnostic> {
    let restricting_patterns = (config.rules.iter().flat_map(|rule| &rule.tools))
        .chain(config.profiles.iter().flat_map(|profile| &profile.deny));
    let profile_patterns = (config.profiles.iter())
        .flat_map(|profile| profile.allow.iter().flatten().chain(&profile.discovery.direct));
    let other_patterns = (config.limits.iter().flat_map(|limit| &limit.tools))
        .chain(&config.discovery.direct)
        .chain(profile_patterns);
    let patterns = (restricting_patterns.map(|pattern| (pattern, true)))
        .chain(other_patterns.map(|pattern| (pattern, false)));

    let mut warnings = Vec::new();
    let mut reported = HashSet::new();
    let mut add_warning = |line, message: String, kind, is_policy_gap| {
        let diagnostic = Diagnostic::new(&config.path, Some(line), &message).with_kind(kind);
        if reported.insert((line, message, is_policy_gap)) {
            warnings.push(Diagnostic { is_policy_gap, ..diagnostic });
        }
    };
    for UnusedPattern { pattern, is_policy_gap, .. } in find_unused_patterns(patterns, catalogs) {
        let message = format!("`{}` matches nothing", pattern.text);
        add_warning(pattern.line, message, DiagnosticKind::UnmatchedPattern, is_policy_gap);
    }
    for UnknownArguments { rule, names, .. } in find_unknown_arguments(&config.rules, catalogs) {
        for name in names {
            let message = format!(
                "this rule reads `args.{name}`, but no tool that it matches has that parameter"
            );
            add_warning(rule.line, message, DiagnosticKind::UnknownParameter, true);
        }
    }
    warnings
}

/// Whether `pattern` matches nothing, although every server that it names has a catalog.
pub fn is_pattern_unused(pattern: &Pattern, catalogs: &ServerCatalogs<'_>) -> bool {
    !find_unused_patterns([(pattern, false)].into_iter(), catalogs).is_empty()
}

fn find_unused_patterns<'a>(
    patterns: impl Iterator<Item = (&'a Pattern, bool)>,
    catalogs: &ServerCatalogs<'_>,
) -> Vec<UnusedPattern<'a>> {
    let mut candidates: Vec<_> = patterns
        .map(|(pattern, is_policy_gap)| UnusedPattern { pattern, is_policy_gap, has_server: false })
        .collect();
    for (server, catalog) in catalogs {
        candidates.retain_mut(|candidate| {
            if !candidate.pattern.matches_server(server) {
                return true;
            }
            candidate.has_server = true;
            catalog.is_some_and(|catalog| !may_match_catalog(candidate.pattern, server, catalog))
        });
    }
    candidates.retain(|candidate| candidate.has_server);
    candidates
}

/// A server can have resources that it does not list, so any resource pattern may match.
fn may_match_catalog(pattern: &Pattern, server: &str, catalog: &ServerCatalog) -> bool {
    catalog.has_resources && pattern.applies_to_kind(ListKind::Resource)
        || catalog.tool_names.iter().any(|name| pattern.matches(server, ListKind::Tool, name))
        || (catalog.prompts.iter())
            .any(|prompt| pattern.matches(server, ListKind::Prompt, &prompt.name))
}

/// Reports a rule only if it matches a tool and every server that it names has a catalog.
fn find_unknown_arguments<'a>(
    rules: &'a [Arc<Rule>],
    catalogs: &ServerCatalogs<'_>,
) -> Vec<UnknownArguments<'a>> {
    let mut candidates: Vec<_> = rules
        .iter()
        .map(|rule| UnknownArguments {
            rule,
            names: rule.when.iter().flat_map(|when| &when.variables.arguments).collect(),
            has_tools: false,
        })
        .collect();
    for (server, catalog) in catalogs {
        candidates.retain_mut(|candidate| {
            if !candidate.rule.tools.iter().any(|pattern| pattern.matches_server(server)) {
                return true;
            }
            let Some(catalog) = catalog else { return false };
            candidate.remove_declared_names(server, catalog);
            !candidate.names.is_empty()
        });
    }
    candidates.retain(|candidate| candidate.has_tools);
    candidates
}

impl UnknownArguments<'_> {
    fn remove_declared_names(&mut self, server: &str, catalog: &ServerCatalog) {
        let patterns = &self.rule.tools;
        for tool in &catalog.tools {
            if patterns.iter().any(|pattern| pattern.matches(server, ListKind::Tool, &tool.name)) {
                self.has_tools = true;
                self.names.retain(|name| !tool.has_parameter(name));
            }
        }
        if catalog.has_resources
            && patterns.iter().any(|pattern| pattern.applies_to_kind(ListKind::Resource))
        {
            self.names.retain(|name| *name != "uri");
        }
    }
}
