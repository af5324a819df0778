//! The overview page: call volume, errors, refusals and latency over a period.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use maud::{Markup, html};

use super::{
    chart::{Bucket, Chart, ChartKind, Series},
    components::{TimeFormat, build_url, render_ratio_bar, sanitize_text},
    layout::Page,
    query::QueryParams,
};
use crate::{
    audit::{AuditSource, CallFilter, CallStats, CallSummary, Outcome, Timestamp},
    format::{format_count, format_milliseconds, format_thousands},
    gateway::Gateway,
    upstream::Health,
};

/// After this time the page shows partial figures, and a background thread indexes the journal
/// segments that have no summary yet.
const INDEXING_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_RANKING_ROWS: usize = 8;
const MICROSECONDS_PER_MINUTE: u64 = 60_000_000;

/// A time range that the user can select.
struct Period {
    /// The value of the `period` parameter.
    name: &'static str,
    bucket_label: &'static str,
    bucket_minutes: u32,
    bucket_count: u32,
}

const PERIODS: [Period; 4] = [
    Period { name: "1h", bucket_label: "minute", bucket_minutes: 1, bucket_count: 60 },
    Period { name: "24h", bucket_label: "15 minutes", bucket_minutes: 15, bucket_count: 96 },
    Period { name: "7d", bucket_label: "2 hours", bucket_minutes: 120, bucket_count: 84 },
    Period { name: "30d", bucket_label: "8 hours", bucket_minutes: 480, bucket_count: 90 },
];

/// A series that counts the calls whose outcome is `Outcome::ALL[INDEX]`.
const fn build_series<const INDEX: usize>(name: &'static str, css_class: &'static str) -> Series {
    Series {
        name,
        css_class,
        get_value: |stats| Some(stats.outcome_count(Outcome::ALL[INDEX]) as f64),
    }
}

const VOLUME_SERIES: [Series; 1] = [Series {
    name: "calls",
    css_class: "accent",
    get_value: |stats| Some(stats.call_count() as f64),
}];
const ERROR_SERIES: [Series; 4] = [
    build_series::<{ Outcome::ToolError as usize }>("tool_error", "warn"),
    build_series::<{ Outcome::Error as usize }>("error", "bad"),
    build_series::<{ Outcome::Timeout as usize }>("timeout", "other"),
    build_series::<{ Outcome::Unknown as usize }>("unknown", "quiet"),
];
const REJECTION_SERIES: [Series; 2] = [
    build_series::<{ Outcome::Denied as usize }>("denied", "warn"),
    build_series::<{ Outcome::Limited as usize }>("limited", "other"),
];
const LATENCY_SERIES: [Series; 2] = [
    Series { name: "median", css_class: "accent", get_value: |stats| stats.percentile_ms(0.5) },
    Series {
        name: "95th percentile",
        css_class: "warn",
        get_value: |stats| stats.percentile_ms(0.95),
    },
];

/// Runs at most one thread that builds the missing summaries of journal segments.
#[derive(Clone, Default)]
pub struct BackgroundIndexer {
    is_running: Arc<AtomicBool>,
}

impl BackgroundIndexer {
    fn start_indexing(&self, gateway: Arc<Gateway>, filter: CallFilter) {
        if self.is_running.swap(true, Ordering::SeqCst) {
            return;
        }
        let is_running = self.is_running.clone();
        thread::spawn(move || {
            // Summarizing a segment stores its summary, which the next page load reads.
            let _ = AuditSource::Files(&gateway.journal.directory).summarize_calls(&filter, None);
            is_running.store(false, Ordering::SeqCst);
        });
    }
}

pub fn render_page(
    gateway: &Arc<Gateway>,
    indexer: &BackgroundIndexer,
    source: AuditSource,
    query: &QueryParams,
) -> io::Result<Page> {
    let requested = PERIODS.iter().find(|period| Some(period.name) == query.get("period"));
    let period = requested.unwrap_or(&PERIODS[0]);
    let first_minute = compute_first_minute(period);
    let filter = CallFilter { since: minute_to_timestamp(first_minute), ..CallFilter::default() };
    let (summary, is_complete) =
        source.summarize_calls(&filter, Some(Instant::now() + INDEXING_TIMEOUT))?;
    if !is_complete {
        indexer.start_indexing(gateway.clone(), filter);
    }
    let refresh_seconds = if is_complete { 5 * period.bucket_minutes.min(12) } else { 2 };
    let body = html! {
        div.heading {
            h1 { "Overview" }
            nav.choice aria-label="Period" {
                @for Period { name, .. } in PERIODS {
                    @let current = (name == period.name).then_some("true");
                    a href=(build_url("/", &[("period", Some(name))])) aria-current=[current] { (name) }
                }
            }
        }
        div #live data-every=(refresh_seconds) {
            @if !is_complete {
                p.alert.mild role="status" {
                    "Older calls are still being counted, so these figures are incomplete."
                }
            }
            div.tiles { (render_call_tiles(&summary, period)) (render_server_tile(gateway)) }
            div.pair {
                (render_charts(&build_buckets(&summary, period, first_minute), period))
                (render_ranking("Tool", "tool", &CallSummary::sort_by_call_count(&summary.tools), period))
                (render_ranking("Caller", "caller", &CallSummary::sort_by_call_count(&summary.callers), period))
            }
        }
    };
    Ok(Page { title: "Overview".into(), section: "/", is_live: true, body })
}

/// The start of the first bucket, in minutes since the Unix epoch. The last bucket contains now.
fn compute_first_minute(period: &Period) -> u32 {
    let current_minute = (Timestamp::now().0 / MICROSECONDS_PER_MINUTE) as u32;
    let end_index = current_minute / period.bucket_minutes + 1;
    end_index.saturating_sub(period.bucket_count) * period.bucket_minutes
}

fn minute_to_timestamp(minute: u32) -> Timestamp {
    Timestamp(u64::from(minute) * MICROSECONDS_PER_MINUTE)
}

fn build_buckets(summary: &CallSummary, period: &Period, first_minute: u32) -> Vec<Bucket> {
    // The first 16 characters are `2030-01-31T18:00`.
    let format_minute = |minute| minute_to_timestamp(minute).to_string()[..16].to_owned();
    let build_bucket = |index: u32| {
        let start = first_minute + index * period.bucket_minutes;
        let end = start + period.bucket_minutes;
        let mut stats = CallStats::default();
        for (_, minute_stats) in summary.minutes.range(start..end) {
            stats.merge(minute_stats);
        }
        let [since, until] = [start, end].map(format_minute);
        let calls_url = build_url("/calls", &[("since", Some(&since)), ("until", Some(&until))]);
        Bucket { start: minute_to_timestamp(start), stats, calls_url }
    };
    (0..period.bucket_count).map(build_bucket).collect()
}

fn render_call_tiles(summary: &CallSummary, period: &Period) -> Markup {
    let stats = &summary.all;
    let build_calls_url =
        |outcome| build_url("/calls", &[("since", Some(period.name)), ("outcome", outcome)]);
    let render_outcome_tile = |label, outcome, count: u64| {
        let percent = count as f64 * 100.0 / stats.call_count().max(1) as f64;
        let detail = format!("{percent:.1}% of calls");
        render_tile(
            &build_calls_url(Some(outcome)),
            label,
            &format_thousands(count),
            &detail,
            false,
        )
    };
    let format_latency =
        |quantile| stats.percentile_ms(quantile).map_or("–".into(), format_milliseconds);
    let all_calls_url = build_calls_url(None);
    let call_count = format_thousands(stats.call_count());
    let callers = format!("by {}", format_count(summary.callers.len() as u64, "caller"));
    let tail_latency = format!("95% within {}", format_latency(0.95));
    html! {
        (render_tile(&all_calls_url, "Calls", &call_count, &callers, false))
        (render_outcome_tile("Errors", "errors", stats.error_count()))
        (render_outcome_tile("Refusals", "refusals", stats.rejected_count()))
        (render_tile(&all_calls_url, "Median latency", &format_latency(0.5), &tail_latency, false))
    }
}

fn render_server_tile(gateway: &Gateway) -> Markup {
    let servers = &gateway.snapshot().servers;
    // A server's health is that of its primary instance, which is listed first.
    let failed_count = servers
        .iter()
        .filter(|entry| matches!(entry.instances.statuses()[0].health, Health::Failed(_)))
        .count();
    let value = format!("{} of {}", servers.len() - failed_count, servers.len());
    let detail =
        if failed_count > 0 { format!("{failed_count} failed") } else { "none has failed".into() };
    render_tile("/servers", "Servers", &value, &detail, failed_count > 0)
}

fn render_tile(url: &str, label: &str, value: &str, detail: &str, is_failure: bool) -> Markup {
    html! {
        a.tile href=(url) {
            span.faint { (label) }
            strong { (value) }
            span.(if is_failure { "bad" } else { "faint" }) { (detail) }
        }
    }
}

fn render_charts(buckets: &[Bucket], period: &Period) -> Markup {
    let build_bar_chart = |title, series| Chart {
        title,
        series,
        kind: ChartKind::StackedBars,
        format_value: |count| format_thousands(count as u64),
    };
    let volume_title = format!("Calls per {}", period.bucket_label);
    let charts = [
        build_bar_chart(&volume_title, &VOLUME_SERIES),
        Chart {
            title: "Latency",
            series: &LATENCY_SERIES,
            kind: ChartKind::Lines,
            format_value: format_milliseconds,
        },
        build_bar_chart("Errors", &ERROR_SERIES),
        build_bar_chart("Refusals", &REJECTION_SERIES),
    ];
    let spans_days = period.bucket_minutes * period.bucket_count > 24 * 60;
    let time_format = if spans_days { TimeFormat::MonthToMinute } else { TimeFormat::HourMinute };
    html! { @for chart in charts { (chart.render(buckets, time_format)) } }
}

/// A table of the first rows of `ranking`. Each row links to the calls page, filtered by
/// `filter_key`.
fn render_ranking(
    heading: &str,
    filter_key: &str,
    ranking: &[(&str, &CallStats)],
    period: &Period,
) -> Markup {
    let render_name = |name: &str| {
        // A name in parentheses is an aggregate, which no filter can select.
        if name.starts_with('(') {
            return html! { (name) };
        }
        let unprefixed = name.strip_prefix("local:").or(name.strip_prefix("anonymous:"));
        let name = unprefixed.filter(|_| filter_key == "caller").unwrap_or(name);
        let url = build_url("/calls", &[(filter_key, Some(name)), ("since", Some(period.name))]);
        html! { a.row href=(url) { (sanitize_text(name)) } }
    };
    html! {
        div.card { table {
            thead { tr {
                th { (heading) } th.number { "Calls" } th.bar {}
                th.number { "Errors" } th.number { "Refusals" }
            } }
            tbody {
                @for (name, stats) in ranking.iter().take(MAX_RANKING_ROWS) {
                    tr {
                        td.name { (render_name(name)) }
                        td.number { (format_thousands(stats.call_count())) }
                        td.bar { (render_ratio_bar(stats.call_count(), ranking[0].1.call_count())) }
                        td.number { (format_thousands(stats.error_count())) }
                        td.number { (format_thousands(stats.rejected_count())) }
                    }
                }
                @if ranking.is_empty() { tr { td.empty colspan="5" { "No calls in this period." } } }
            }
        } }
    }
}
