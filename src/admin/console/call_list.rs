//! The page that lists recent calls, with its filter.

use std::{
    io,
    time::{Duration, Instant},
};

use maud::{Markup, html};

use super::{
    components::{
        TimeFormat, build_url, format_size_field, format_time, render_outcome_badge, sanitize_text,
    },
    layout::Page,
    query::QueryParams,
};
use crate::{
    audit::{
        AuditSource, CallFilter, CallStats, InvalidTimestamp, InvalidToolPattern, Outcome,
        RecordedCall, Timestamp,
    },
    format::format_milliseconds,
};

const PAGE_SIZE: usize = 100;
/// A search that takes longer returns what it has found, with a link that continues it.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(500);
/// Values of the `outcome` parameter that select several outcomes.
const OUTCOME_GROUPS: [(&str, &[Outcome]); 2] =
    [("errors", &CallStats::ERROR_OUTCOMES), ("refusals", &CallStats::REJECTED_OUTCOMES)];

#[derive(Debug, thiserror::Error)]
enum FilterError {
    #[error(transparent)]
    Timestamp(#[from] InvalidTimestamp),
    #[error(transparent)]
    ToolPattern(#[from] InvalidToolPattern),
    #[error("unknown `outcome` `{0:.50}`; choose one from the list")]
    UnknownOutcome(String),
}

pub fn render_page(source: AuditSource, query: &QueryParams) -> io::Result<Page> {
    let results = match parse_filter(query) {
        Ok(filter) => render_results(source, &filter, query)?,
        Err(error) => html! { p.alert role="alert" { (sanitize_text(&error.to_string())) } },
    };
    let body = html! {
        h1 { "Calls" }
        (render_filter_form(query))
        div #live data-every="2" { (results) }
    };
    let is_live = query.get("until").is_none();
    Ok(Page { title: "Calls".into(), section: "/calls", is_live, body })
}

fn parse_filter(query: &QueryParams) -> Result<CallFilter, FilterError> {
    let parse_time = |key| query.get(key).map(Timestamp::parse_user_input).transpose();
    Ok(CallFilter {
        since: parse_time("since")?.unwrap_or_default(),
        until: parse_time("until")?.unwrap_or(Timestamp::MAX),
        caller: query.get("caller").map(Into::into),
        tool: query.get("tool").map(CallFilter::parse_tool_pattern).transpose()?,
        outcomes: query.get("outcome").map(parse_outcomes).transpose()?.unwrap_or_default(),
    })
}

fn parse_outcomes(name: &str) -> Result<Vec<Outcome>, FilterError> {
    if let Some((_, outcomes)) = OUTCOME_GROUPS.iter().find(|(group, _)| *group == name) {
        return Ok(outcomes.to_vec());
    }
    let outcome =
        Outcome::from_name(name).ok_or_else(|| FilterError::UnknownOutcome(name.into()))?;
    Ok(vec![outcome])
}

fn render_filter_form(query: &QueryParams) -> Markup {
    let render_input = |key: &str, label: &str, placeholder: &str| {
        html! {
            label {
                (label)
                input name=(key) value=[query.get(key)] placeholder=(placeholder)
                    autocomplete="off" spellcheck="false";
            }
        }
    };
    let group_names = OUTCOME_GROUPS.map(|(name, _)| name);
    html! {
        form.filters role="search" {
            (render_input("tool", "Tool", "github/*"))
            (render_input("caller", "Caller", "any"))
            label {
                "Outcome"
                select name="outcome" {
                    option value="" { "any" }
                    @for name in group_names.into_iter().chain(Outcome::ALL.map(Outcome::name)) {
                        option selected[query.get("outcome") == Some(name)] { (name) }
                    }
                }
            }
            (render_input("since", "Since", "2h, or a date"))
            (render_input("until", "Until", "now"))
            button { "Filter" }
            @if !query.is_empty() { a href="/calls" { "Clear" } }
        }
    }
}

fn render_results(
    source: AuditSource,
    filter: &CallFilter,
    query: &QueryParams,
) -> io::Result<Markup> {
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let results = source.find_recent_calls(filter, PAGE_SIZE, Some(deadline))?;
    Ok(html! {
        div.card { table {
            thead { tr {
                th { "Time" } th { "Outcome" } th { "Tool" } th { "Caller" } th { "Host" }
                th.number { "Took" } th.number { "Reply" }
            } }
            tbody {
                @for result in &results.calls { (render_row(&result.call)) }
                @if results.calls.is_empty() {
                    tr { td.empty colspan="7" {
                        "No call matches" @if results.next_before.is_some() { " so far" } "."
                    } }
                }
            }
        } }
        @if let Some(before) = results.next_before {
            p.more { a.row href=(build_next_page_url(query, before)) {
                @if results.calls.len() == PAGE_SIZE {
                    "Older calls"
                } @else {
                    "Continue the search before " (format_time(before, TimeFormat::Seconds))
                }
            } }
        }
    })
}

/// The URL of the same filter, for the calls that started before `before`.
fn build_next_page_url(query: &QueryParams, before: Timestamp) -> String {
    let until = before.to_string();
    let mut parameters =
        Vec::from(["caller", "tool", "outcome", "since"].map(|key| (key, query.get(key))));
    parameters.push(("until", Some(&until)));
    build_url("/calls", &parameters)
}

fn render_row(call: &RecordedCall) -> Markup {
    let caller_key = if call.get("caller_name").is_some() { "caller_name" } else { "caller" };
    html! {
        tr {
            td.time {
                a.row href={ "/calls/" (call.get_text("id")) } {
                    (format_time(call.time, TimeFormat::Milliseconds))
                }
            }
            td { (render_outcome_badge(call.outcome)) }
            td.name { (sanitize_text(&call.subject())) }
            td.name { (sanitize_text(&call.get_text(caller_key))) }
            td.name.faint { (sanitize_text(&call.get_text("host"))) }
            td.number { (call.duration_ms().map(format_milliseconds).unwrap_or_default()) }
            td.number.faint { (format_size_field(call, "response_bytes").unwrap_or_default()) }
        }
    }
}
