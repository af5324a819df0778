//! The page of one recorded call.

use std::io;

use maud::{Markup, html};

use super::{
    components::{
        TimeFormat, build_url, format_size_field, format_time, render_outcome_badge, sanitize_text,
    },
    layout::Page,
};
use crate::{
    audit::{AuditSource, RecordedCall, Timestamp},
    format::format_milliseconds,
    protocol::{
        Value,
        pretty::{Layout, format_json},
    },
    secret,
};

const MAX_FIELD_LENGTH: usize = 4000;
/// The record field and heading of each JSON payload.
const PAYLOADS: [(&str, &str); 3] =
    [("arguments", "Arguments"), ("result", "Result"), ("error", "Error")];

/// Returns `None` if no call has this `id`.
pub fn render_page(source: AuditSource, id: &str) -> io::Result<Option<Page>> {
    let Some(call) = source.find_call(id)? else { return Ok(None) };
    let title = sanitize_text(&call.subject());
    let body = html! {
        div.heading { h1.name { (title) } (render_outcome_badge(call.outcome)) }
        (render_related_links(&call))
        div.trio { (render_field_cards(&call)) }
        @for (key, heading) in PAYLOADS { (render_payload(&call, key, heading)) }
        @if call.get("arguments").is_none() {
            p.faint {
                "The arguments were not recorded. " code { "record" } " under " code { "[audit]" }
                " selects what is recorded."
            }
        }
    };
    Ok(Some(Page { title, section: "/calls", is_live: false, body }))
}

fn render_related_links(call: &RecordedCall) -> Markup {
    let build_filter_url = |key, value: &str| build_url("/calls", &[(key, Some(value))]);
    let caller = format!("{}:{}", call.get_text("caller_kind"), call.get_text("caller"));
    // `until` is exclusive, and the list should start with this call.
    let until = Timestamp(call.time.0 + 1).to_string();
    html! {
        p.links {
            a.row href=(build_filter_url("tool", &call.subject())) { "Calls of this tool" }
            a.row href=(build_filter_url("caller", &caller)) { "Calls by this caller" }
            a.row href=(build_filter_url("until", &until)) { "Calls before it" }
        }
    }
}

fn render_field_cards(call: &RecordedCall) -> Markup {
    let call_fields = [
        ("Began", Some(format_time(call.time, TimeFormat::Microseconds))),
        ("Took", call.duration_ms().map(format_milliseconds)),
        ("Method", format_field(call, "method")),
        ("Through", format_field(call, "via")),
        ("Request", format_size_field(call, "request_bytes")),
        ("Reply", format_size_field(call, "response_bytes")),
        ("Failure", format_field(call, "failure")),
        ("Error code", format_field(call, "error_code")),
    ];
    let caller_fields = [
        ("Identity", "caller"),
        ("Kind", "caller_kind"),
        ("Name", "caller_name"),
        ("Groups", "groups"),
        ("Host", "host"),
        ("Host version", "host_version"),
        ("Address", "address"),
        ("Forwarded for", "forwarded_for"),
        ("Profile", "profile"),
    ];
    let policy_fields = [
        ("Rule", "rule"),
        ("Reason", "reason"),
        ("Approval", "approval"),
        ("Id", "id"),
        ("Node", "node"),
        ("Configuration", "config_hash"),
        ("Definition", "definition_hash"),
        ("Trace", "trace_id"),
    ];
    let read_field = |(label, key)| (label, format_field(call, key));
    html! {
        (render_card("Call", &call_fields))
        (render_card("Caller", &caller_fields.map(read_field)))
        (render_card("Policy and record", &policy_fields.map(read_field)))
    }
}

/// Omits each field whose value is `None`.
fn render_card(heading: &str, fields: &[(&str, Option<String>)]) -> Markup {
    html! {
        section.card.padded {
            h2 { (heading) }
            dl {
                @for (label, value) in fields {
                    @if let Some(value) = value { dt { (label) } dd { (value) } }
                }
            }
        }
    }
}

/// Joins the items of an array with commas. Returns `None` if the field is absent or empty.
fn format_field(call: &RecordedCall, key: &str) -> Option<String> {
    let value = call.get(key)?;
    let items = value.as_array().unwrap_or_else(|| vec![value]);
    let format_item =
        |item: &Value| item.as_str().map_or_else(|| item.to_json().to_string(), Into::into);
    let joined = items.iter().map(format_item).collect::<Vec<_>>().join(", ");
    Some(secret::sanitize_excerpt(&joined, MAX_FIELD_LENGTH)).filter(|text| !text.is_empty())
}

fn render_payload(call: &RecordedCall, key: &str, heading: &str) -> Markup {
    let is_truncated = call.get(&format!("{key}_cut")).is_some();
    html! {
        @if let Some(payload) = call.get_json(key) {
            section.card.padded {
                h2 { (heading) @if is_truncated { " " span.badge.quiet { "truncated" } } }
                pre tabindex="0" { (format_json(payload.value(), Layout::Indented)) }
            }
        }
    }
}
