//! Formats numbers and durations for display.

/// Inserts thousands separators: `1,234,567`.
pub fn format_thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_thousands(number / 1000), number % 1000),
    }
}

/// Formats a duration with a unit and two or three significant digits: `4.2 ms`, `1.5 s`.
pub fn format_milliseconds(milliseconds: f64) -> String {
    match milliseconds {
        ..0.995 => format!("{milliseconds:.2} ms"),
        ..9.95 => format!("{milliseconds:.1} ms"),
        ..999.5 => format!("{milliseconds:.0} ms"),
        ..99_950.0 => format!("{:.1} s", milliseconds / 1000.0),
        _ => format!("{:.1} min", milliseconds / 60_000.0),
    }
}

/// Formats `1 tool` or `2 tools`. The plural of `noun` must be formed by appending `s`.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_thousands(count), if count == 1 { "" } else { "s" })
}
