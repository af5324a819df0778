//! The timestamps of records.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use crate::config::parse_datetime;

const MICROS_PER_SECOND: u64 = 1_000_000;
/// The length of `2030-01-31T18:00:00.000000Z`.
const FORMATTED_BYTES: usize = 27;

/// Microseconds since the Unix epoch. Formatted in UTC at a fixed width, so the text sorts by time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

#[derive(Debug, thiserror::Error)]
#[error(
    "`{input:.50}` is not a valid time; write it as 2h, 7d, 2030-01-31 or 2030-01-31T18:00:00Z"
)]
pub struct InvalidTimestamp {
    input: String,
}

impl Timestamp {
    /// The end of the year 9999.
    pub const MAX: Timestamp = Timestamp(253_402_300_799_999_999);

    pub fn now() -> Timestamp {
        SystemTime::now().into()
    }

    /// Parses RFC 3339 in UTC.
    pub fn parse(text: &[u8]) -> Option<Timestamp> {
        Some(humantime::parse_rfc3339(str::from_utf8(text).ok()?).ok()?.into())
    }

    /// Reads the `time` field at the start of a record's line.
    pub(super) fn from_line(line: &[u8]) -> Option<Timestamp> {
        Timestamp::parse(line.strip_prefix(br#"{"time":""#)?.get(..FORMATTED_BYTES)?)
    }

    /// Parses a date, a date and time, or a duration before now such as `2h`.
    pub fn parse_user_input(input: &str) -> Result<Timestamp, InvalidTimestamp> {
        let input = input.trim();
        if let Some(time) = parse_datetime(input) {
            return Ok(time.into());
        }
        match humantime::parse_duration(&input.to_lowercase()) {
            Ok(age) => Ok(Timestamp::now().saturating_sub(age)),
            Err(_) => Err(InvalidTimestamp { input: input.into() }),
        }
    }

    pub fn saturating_sub(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }

    /// The timestamp one microsecond later.
    pub(super) fn successor(self) -> Timestamp {
        Timestamp(self.0 + 1)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Timestamp {
        let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let micros = elapsed
            .as_secs()
            .saturating_mul(MICROS_PER_SECOND)
            .saturating_add(elapsed.subsec_micros().into());
        Timestamp(micros).min(Timestamp::MAX)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(time.min(Timestamp::MAX).0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros((*self).into()).fmt(formatter)
    }
}

/// Formats timestamps as `Display` does, but computes the date only when the second changes.
#[derive(Default)]
pub(super) struct TimestampFormatter {
    cached_second: Option<u64>,
    text: Vec<u8>,
}

impl TimestampFormatter {
    pub fn format(&mut self, time: Timestamp) -> &[u8] {
        let second = Some(time.0 / MICROS_PER_SECOND);
        if self.cached_second != second {
            self.cached_second = second;
            self.text = time.to_string().into();
        }
        // Overwrite the six decimals before the final `Z`.
        let mut micros = time.0;
        for digit in self.text.iter_mut().rev().skip(1).take(6) {
            *digit = b'0' + (micros % 10) as u8;
            micros /= 10;
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formatter_matches_display() {
        let mut formatter = TimestampFormatter::default();
        for micros in [0, 7, 999_999, 1_000_000, 1_800_000_000_120_034, 1_800_000_000_000_001] {
            let time = Timestamp(micros);
            assert_eq!(formatter.format(time), time.to_string().as_bytes());
        }
    }
}
