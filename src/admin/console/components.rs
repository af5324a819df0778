//! Formatting and markup that several pages share.

use maud::{Markup, html};

use crate::{
    audit::{Outcome, RecordedCall, Timestamp},
    format::format_thousands,
    secret,
};

const MAX_TEXT_LENGTH: usize = 300;

/// A part of `2030-01-31 18:00:00.000000`.
#[derive(Clone, Copy)]
pub enum TimeFormat {
    /// `18:00`
    HourMinute,
    /// `01-31 18:00`
    MonthToMinute,
    /// `2030-01-31 18:00`
    Minutes,
    Seconds,
    Milliseconds,
    Microseconds,
}

pub fn format_time(time: Timestamp, format: TimeFormat) -> String {
    let range = match format {
        TimeFormat::HourMinute => 11..16,
        TimeFormat::MonthToMinute => 5..16,
        TimeFormat::Minutes => 0..16,
        TimeFormat::Seconds => 0..19,
        TimeFormat::Milliseconds => 0..23,
        TimeFormat::Microseconds => 0..26,
    };
    time.to_string()[range].replace('T', " ")
}

/// Formats the byte count in the field `key` of `call`.
pub fn format_size_field(call: &RecordedCall, key: &str) -> Option<String> {
    Some(format!("{} B", format_thousands(call.get(key)?.as_i64()?.unsigned_abs())))
}

/// Appends to `path` the parameters that have a value.
pub fn build_url(path: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let present = parameters.iter().filter_map(|(key, value)| Some((key, (*value)?)));
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(present).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// Makes text from a client or an upstream one short line, with secrets scrubbed and invisible
/// characters escaped. maud does the HTML escaping.
pub fn sanitize_text(text: &str) -> String {
    secret::sanitize_excerpt(text, MAX_TEXT_LENGTH)
}

pub fn render_outcome_badge(outcome: Outcome) -> Markup {
    let css_class = match outcome {
        Outcome::Ok => "good",
        Outcome::Denied | Outcome::Limited => "warn",
        Outcome::Cancelled | Outcome::Running => "quiet",
        _ => "bad",
    };
    html! { span.badge.(css_class) { (outcome.name()) } }
}

/// A horizontal bar for a table cell, whose length is `value` relative to `max`.
pub fn render_ratio_bar(value: u64, max: u64) -> Markup {
    html! {
        svg.ratio viewBox="0 0 100 6" preserveAspectRatio="none" aria-hidden="true" {
            rect width=((value * 100).div_ceil(max.max(1))) height="6" {}
        }
    }
}
