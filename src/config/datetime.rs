//! Parses the dates and times that appear in TOML and on the command line.

use std::time::SystemTime;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

const FORMATS_WITH_OFFSET: [&str; 2] = ["%+", "%FT%R%#z"];
const FORMATS_WITHOUT_OFFSET: [&str; 2] = ["%FT%T%.f", "%FT%R"];

/// Parses an RFC 3339 timestamp in which the offset, the seconds or the whole time may be omitted.
/// A time without an offset is in UTC, and a date without a time is the start of that day.
pub fn parse_datetime(text: &str) -> Option<SystemTime> {
    let text = text.to_uppercase().replace(' ', "T");
    for format in FORMATS_WITH_OFFSET {
        if let Ok(datetime) = DateTime::parse_from_str(&text, format) {
            return Some(datetime.into());
        }
    }
    for format in FORMATS_WITHOUT_OFFSET {
        if let Ok(datetime) = NaiveDateTime::parse_from_str(&text, format) {
            return Some(datetime.and_utc().into());
        }
    }
    let date: NaiveDate = text.parse().ok()?;
    Some(date.and_time(NaiveTime::MIN).and_utc().into())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn parses_each_supported_format() {
        let expected = UNIX_EPOCH + Duration::from_secs(1_896_048_000);
        for text in [
            "2030-01-31",
            "2030-01-31T00:00:00Z",
            "2030-01-31 00:00",
            "2030-01-31t02:00:00+02:00",
            "2030-01-31T00:00Z",
        ] {
            assert_eq!(parse_datetime(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn rejects_invalid_dates() {
        for text in ["2030-02-30", "31/01/2030", ""] {
            assert_eq!(parse_datetime(text), None, "{text}");
        }
    }
}
