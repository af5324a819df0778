//! Time series charts, as inline SVG.

use std::fmt::Write;

use maud::{Markup, html};

use super::components::{TimeFormat, format_time};
use crate::audit::{CallStats, Timestamp};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
const TIME_LABEL_COUNT: usize = 4;
/// The fraction of a column's width that stays empty on each side of its bar.
const BAR_MARGIN: f64 = 0.12;

/// One interval of the time axis.
pub struct Bucket {
    pub start: Timestamp,
    pub stats: CallStats,
    /// The URL that lists the calls of this interval.
    pub calls_url: String,
}

pub struct Series {
    pub name: &'static str,
    /// Selects the colour.
    pub css_class: &'static str,
    pub get_value: fn(&CallStats) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChartKind {
    StackedBars,
    Lines,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub series: &'a [Series],
    pub kind: ChartKind,
    pub format_value: fn(f64) -> String,
}

/// Converts bucket indexes and values to SVG units.
#[derive(Clone, Copy)]
struct Scale {
    column_width: f64,
    axis_max: f64,
}

impl Scale {
    fn to_height(self, value: f64) -> f64 {
        value / self.axis_max * HEIGHT
    }
}

impl Chart<'_> {
    /// `buckets` must not be empty. `time_format` applies to the labels of the time axis.
    pub fn render(&self, buckets: &[Bucket], time_format: TimeFormat) -> Markup {
        let peak = buckets.iter().map(|bucket| self.compute_peak(bucket)).fold(0.0, f64::max);
        let min_axis_max = if self.kind == ChartKind::StackedBars { 2.0 } else { 0.1 };
        let scale = Scale {
            column_width: WIDTH / buckets.len() as f64,
            axis_max: round_up_axis(peak.max(min_axis_max)),
        };
        let time_labels = (0..TIME_LABEL_COUNT).map(|index| {
            format_time(buckets[index * buckets.len() / TIME_LABEL_COUNT].start, time_format)
        });
        let format_value = self.format_value;
        html! {
            figure.chart {
                figcaption {
                    h2 { (self.title) }
                    @if self.series.len() > 1 {
                        @for series in self.series { span.key.(series.css_class) { (series.name) } }
                    }
                }
                div.scale {
                    span { (format_value(scale.axis_max)) }
                    span { (format_value(scale.axis_max / 2.0)) }
                    span { "0" }
                }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) ", at most " (format_value(peak)) }
                {
                    path.grid d=(format!("M0 0H{WIDTH}M0 {}H{WIDTH}M0 {HEIGHT}H{WIDTH}", HEIGHT / 2.0)) {}
                    @if self.kind == ChartKind::Lines {
                        @for series in self.series {
                            path.line.(series.css_class) d=(build_line_path(series, buckets, scale)) {}
                        }
                    }
                    @for (index, bucket) in buckets.iter().enumerate() {
                        (self.render_column(bucket, index as f64 * scale.column_width, scale))
                    }
                }
                div.ticks { @for label in time_labels { span { (label) } } }
            }
        }
    }

    /// The highest point that `bucket` reaches on the value axis.
    fn compute_peak(&self, bucket: &Bucket) -> f64 {
        let values = self.series.iter().filter_map(|series| (series.get_value)(&bucket.stats));
        match self.kind {
            ChartKind::StackedBars => values.fold(0.0, |total, value| total + value),
            ChartKind::Lines => values.fold(0.0, f64::max),
        }
    }

    /// The link, tooltip and bars of the bucket whose left edge is at `x`.
    fn render_column(&self, bucket: &Bucket, x: f64, scale: Scale) -> Markup {
        html! {
            a href=(bucket.calls_url) tabindex="-1" {
                title {
                    (format_time(bucket.start, TimeFormat::Minutes))
                    @for series in self.series {
                        @if let Some(value) = (series.get_value)(&bucket.stats) {
                            "\n" (series.name) ": " ((self.format_value)(value))
                        }
                    }
                }
                rect.column x=(format!("{x:.1}")) width=(format!("{:.1}", scale.column_width))
                    height=(HEIGHT) {}
                @if self.kind == ChartKind::StackedBars {
                    @for bar in self.render_bars(bucket, x, scale) { (bar) }
                }
            }
        }
    }

    /// One bar per series with a positive value. Each is at least one unit high, to be visible.
    fn render_bars(&self, bucket: &Bucket, x: f64, scale: Scale) -> Vec<Markup> {
        let left = x + scale.column_width * BAR_MARGIN;
        let width = scale.column_width * (1.0 - 2.0 * BAR_MARGIN);
        let mut bars = Vec::new();
        let mut total = 0.0;
        for series in self.series {
            let Some(value) = (series.get_value)(&bucket.stats).filter(|value| *value > 0.0) else {
                continue;
            };
            total += value;
            let top = HEIGHT - scale.to_height(total).max(1.0);
            let height = scale.to_height(value).max(1.0);
            bars.push(html! {
                rect.bar.(series.css_class) x=(format!("{left:.1}")) width=(format!("{width:.1}"))
                    y=(format!("{top:.2}")) height=(format!("{height:.2}")) {}
            });
        }
        bars
    }
}

/// The line has a gap at each bucket without a value. `h0` draws an isolated point as a dot.
fn build_line_path(series: &Series, buckets: &[Bucket], scale: Scale) -> String {
    let mut path = String::new();
    let mut has_previous_point = false;
    for (index, bucket) in buckets.iter().enumerate() {
        let value = (series.get_value)(&bucket.stats);
        if let Some(value) = value {
            let command = if has_previous_point { 'L' } else { 'M' };
            let x = (index as f64 + 0.5) * scale.column_width;
            let y = HEIGHT - scale.to_height(value);
            let _ = write!(path, "{command}{x:.1} {y:.1}h0");
        }
        has_previous_point = value.is_some();
    }
    path
}

/// Rounds `value` up to one significant digit, such that half of the result has one too.
fn round_up_axis(value: f64) -> f64 {
    let magnitude = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|digit| digit * magnitude)
        .find(|candidate| *candidate >= value)
        .unwrap_or(10.0 * magnitude)
}
