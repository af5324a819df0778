//! The tools page: each tool's cost in tokens, who may use it, and its rules and limits.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::{
    components::{build_url, render_ratio_bar, sanitize_text},
    layout::Page,
    query::QueryParams,
};
use crate::{
    catalog::Tool,
    config::{Config, Pattern, RuleAction},
    format::format_thousands,
    gateway::Gateway,
    protocol::{Era, ListKind},
    search::{summarize_description, tokens::count_definition_tokens},
};

const PAGE_SIZE: usize = 200;

struct ToolRow<'a> {
    server_name: &'a str,
    tool: &'a Tool,
    token_count: u64,
}

pub fn render_page(gateway: &Gateway, query: &QueryParams) -> Page {
    let snapshot = gateway.snapshot();
    let search_text = query.get("q").unwrap_or_default().to_lowercase();
    let is_match = |name: &str| name.to_lowercase().contains(&search_text);
    let mut tools = Vec::new();
    let mut withheld_names = Vec::new();
    for backend in snapshot.backends() {
        let server_name = &*backend.server.name;
        for tool in backend.catalog.tools.iter() {
            if is_match(&format!("{server_name}/{}", tool.name)) || is_match(&tool.exposed_name) {
                tools.push((server_name, &**tool));
            }
        }
        let withheld = backend.catalog.withheld_tools.iter();
        let qualified_names = withheld.map(|name| format!("{server_name}/{name}"));
        withheld_names.extend(qualified_names.filter(|name| is_match(name)));
    }

    let total_count = tools.len();
    let offset = query.get("from").and_then(|from| from.parse().ok()).unwrap_or(0).min(total_count);
    let rows = select_rows(tools, offset);
    // Only the first page shows the withheld tools.
    withheld_names.truncate(if offset == 0 { PAGE_SIZE } else { 0 });
    let token_count = rows.iter().map(|row| row.token_count).sum();
    let next_offset = (offset + PAGE_SIZE).to_string();
    let next_page_url = build_url("/tools", &[("q", query.get("q")), ("from", Some(&next_offset))]);
    let body = html! {
        div.heading {
            h1 { "Tools" }
            span.faint {
                @if rows.len() < total_count { (offset + 1) "–" (offset + rows.len()) " of " }
                (format_thousands(total_count as u64)) " tools, with "
                (format_thousands(token_count)) " tokens on this page"
            }
        }
        form.filters role="search" {
            label {
                "Name"
                input name="q" value=[query.get("q")] placeholder="server/tool" autocomplete="off"
                    spellcheck="false";
            }
            button { "Filter" }
            @if query.get("q").is_some() { a href="/tools" { "Clear" } }
        }
        (render_table(&snapshot.active_config.config, &withheld_names, &rows))
        @if offset + rows.len() < total_count {
            p.more { a.row href=(next_page_url) { "Cheaper tools" } }
        }
    };
    Page { title: "Tools".into(), section: "/tools", is_live: false, body }
}

/// Returns the page of `tools` that starts at `offset`, with the most expensive tool first.
fn select_rows<'a>(mut tools: Vec<(&'a str, &'a Tool)>, offset: usize) -> Vec<ToolRow<'a>> {
    // Counting tokens is slow, so the page is selected by byte length and only its tools are counted.
    tools.sort_by_key(|(_, tool)| Reverse(tool.definition(Era::Legacy).as_bytes().len()));
    let mut rows: Vec<_> = tools
        .into_iter()
        .skip(offset)
        .take(PAGE_SIZE)
        .map(|(server_name, tool)| {
            let token_count = count_definition_tokens(tool.definition(Era::Legacy)) as u64;
            ToolRow { server_name, tool, token_count }
        })
        .collect();
    rows.sort_by_key(|row| Reverse(row.token_count));
    rows
}

fn render_table(config: &Config, withheld_names: &[String], rows: &[ToolRow<'_>]) -> Markup {
    html! {
        div.card { table {
            thead { tr {
                th { "Tool" } th.number { "Tokens" } th.bar {}
                th { "Who may use it" } th { "Rules and limits" }
            } }
            tbody {
                @for name in withheld_names {
                    tr {
                        td.name { (sanitize_text(name)) } td {} td.bar {}
                        td colspan="2" {
                            span.badge.warn { "withheld" }
                            " until " code { "trunkline lock" } " approves it"
                        }
                    }
                }
                @for row in rows { (render_row(config, row, rows[0].token_count)) }
                @if rows.is_empty() && withheld_names.is_empty() {
                    tr { td.empty colspan="5" { "No tool matches." } }
                }
            }
        } }
    }
}

fn render_row(config: &Config, row: &ToolRow<'_>, max_token_count: u64) -> Markup {
    let ToolRow { server_name, tool, token_count } = *row;
    let qualified_name = format!("{server_name}/{}", tool.name);
    let calls_url = build_url("/calls", &[("tool", Some(&qualified_name))]);
    let fields = tool.definition_fields();
    let description = fields.get_str("description").unwrap_or_default();
    html! {
        tr {
            td.described {
                a.row href=(calls_url) title=(tool.exposed_name) { (sanitize_text(&qualified_name)) }
                @if tool.is_read_only { " " span.badge.quiet { "read" } }
                div.faint { (sanitize_text(&summarize_description(&description))) }
            }
            td.number { (format_thousands(token_count)) }
            td.bar { (render_ratio_bar(token_count, max_token_count)) }
            td { (render_profiles(config, server_name, tool)) }
            td { (render_rules_and_limits(config, server_name, tool)) }
        }
    }
}

/// The profiles that include `tool`, each with its groups.
fn render_profiles(config: &Config, server_name: &str, tool: &Tool) -> Markup {
    let profiles: Vec<_> = config
        .profiles
        .iter()
        .filter(|profile| {
            let filter = profile.filter_for_server(server_name);
            filter.admits_item(ListKind::Tool, &tool.name, tool.is_read_only)
        })
        .collect();
    html! {
        @if config.profiles.is_empty() {
            "Every caller"
        } @else if profiles.is_empty() {
            span.faint { "Nobody" }
        }
        @for profile in profiles {
            div { (format_groups(&profile.groups)) span.faint { " · profile " (profile.name) } }
        }
    }
}

fn render_rules_and_limits(config: &Config, server_name: &str, tool: &Tool) -> Markup {
    let matches_tool = |patterns: &[Pattern]| {
        patterns.iter().any(|pattern| pattern.matches(server_name, ListKind::Tool, &tool.name))
    };
    html! {
        @for rule in config.rules.iter().filter(|rule| matches_tool(&rule.tools)) {
            div title=[rule.reason.as_deref().map(sanitize_text)] {
                @if rule.action == RuleAction::Deny {
                    span.badge.bad { "deny" }
                } @else {
                    span.badge.warn { "ask" }
                }
                @if rule.when.is_some() { " on a condition" }
                @if let Some(groups) = &rule.groups { " for " (format_groups(groups)) }
                @if !rule.except_groups.is_empty() { " except " (format_groups(&rule.except_groups)) }
                span.faint { " · line " (rule.line) }
            }
        }
        @for limit in config.limits.iter().filter(|limit| matches_tool(&limit.tools)) {
            div.faint {
                @if let Some(rate) = limit.rate { (rate) " " }
                @if let Some(concurrent) = limit.concurrent { (concurrent.get()) " at a time " }
                @if let Some(groups) = &limit.groups { "for " (format_groups(groups)) }
            }
        }
    }
}

fn format_groups(groups: &[String]) -> String {
    let names: Vec<_> =
        groups.iter().map(|group| if group == "*" { "all signed in" } else { group }).collect();
    sanitize_text(&names.join(", "))
}
