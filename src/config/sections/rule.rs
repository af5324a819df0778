//! Resolves `[[rules]]`.

use std::sync::Arc;

use super::{
    groups::{resolve_groups, resolve_restricted_groups},
    resolver::Resolver,
    values::{resolve_choice, resolve_qualified_patterns},
};
use crate::config::{
    condition::Condition,
    pattern::Pattern,
    raw::{self, Spanned, SpannedString},
};

const ACTIONS: [(&str, RuleAction); 2] = [("deny", RuleAction::Deny), ("ask", RuleAction::Ask)];

#[derive(Debug)]
pub struct Rule {
    pub line: usize,
    pub tools: Vec<Pattern>,
    /// `None` applies the rule to every call that matches `tools`.
    pub when: Option<Condition>,
    pub action: RuleAction,
    pub reason: Option<String>,
    /// `None` applies the rule to every caller.
    pub groups: Option<Vec<String>>,
    pub except_groups: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RuleAction {
    Deny,
    /// Asks the user to approve the call.
    Ask,
}

pub fn resolve_rules(
    resolver: &mut Resolver,
    tables: &[Spanned<raw::Rule>],
    server_names: &[&str],
) -> Vec<Arc<Rule>> {
    let conditions = compile_conditions(resolver, tables);
    tables
        .iter()
        .zip(conditions)
        .map(|(table, when)| Arc::new(resolve_rule(resolver, table, when, server_names)))
        .collect()
}

/// Compiles the `when` of every rule in one batch. Returns one element for each of `tables`.
fn compile_conditions(
    resolver: &mut Resolver,
    tables: &[Spanned<raw::Rule>],
) -> Vec<Option<Condition>> {
    let sources: Vec<Option<SpannedString>> = tables
        .iter()
        .map(|table| expand_condition(resolver, table.get_ref().when.as_ref()?))
        .collect();
    let texts: Vec<_> = sources.iter().flatten().map(|source| source.get_ref().as_str()).collect();
    let mut results = Condition::compile_all(&texts).into_iter();
    let take_condition = |source: &Option<SpannedString>| {
        let span = source.as_ref()?.span();
        match results.next()? {
            Ok(condition) => Some(condition),
            Err(error) => {
                resolver.add_key_error(span, &format!("does not compile: {error}"));
                None
            }
        }
    };
    sources.iter().map(take_condition).collect()
}

fn expand_condition(resolver: &mut Resolver, value: &SpannedString) -> Option<SpannedString> {
    let source = resolver.expand_string(value)?;
    if !unicode_normalization::is_nfc(&source) {
        let predicate = "is not in Unicode NFC (it has an accent apart from its letter), \
                         so it will not match precomposed text";
        resolver
            .add_key_warning(value.span(), predicate)
            .set_help(r"retype the text, or write an intended combining character as a \u escape");
    }
    Some(Spanned::new(value.span(), source))
}

fn resolve_rule(
    resolver: &mut Resolver,
    table: &Spanned<raw::Rule>,
    when: Option<Condition>,
    server_names: &[&str],
) -> Rule {
    let raw = table.get_ref();
    if raw.tools.is_none() {
        resolver
            .add_error(table.span(), "this rule has no `tools`")
            .set_help(r#"write tools = ["*"] to match everything"#);
    }
    if raw.action.is_none() {
        resolver
            .add_error(table.span(), "this rule has no `action`")
            .set_help(r#"add action = "deny" or action = "ask""#);
    }
    let tools = raw.tools.as_deref().unwrap_or_default();
    Rule {
        line: resolver.find_line(table.span()),
        tools: resolve_qualified_patterns(resolver, tools, server_names),
        when,
        action: resolve_choice(resolver, raw.action.as_ref(), &ACTIONS),
        reason: raw.reason.as_ref().and_then(|value| resolver.expand_string(value)),
        groups: resolve_restricted_groups(resolver, raw.groups.as_ref()),
        except_groups: resolve_groups(resolver, &raw.except_groups),
    }
}
