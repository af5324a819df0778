//! The ways in which a call can end.

use crate::protocol::{Object, Reply};

/// The order of the variants is part of the index format: `CallStats` stores counts by position.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    ToolError,
    Error,
    Denied,
    Limited,
    Cancelled,
    Timeout,
    /// The gateway exited before it recorded an outcome
    Unknown,
    /// The call has not ended yet
    Running,
}

impl Outcome {
    pub const ALL: [Outcome; 9] = {
        use Outcome::*;
        [Ok, ToolError, Error, Denied, Limited, Cancelled, Timeout, Unknown, Running]
    };

    pub fn name(self) -> &'static str {
        match self {
            Outcome::Ok => "ok",
            Outcome::ToolError => "tool_error",
            Outcome::Error => "error",
            Outcome::Denied => "denied",
            Outcome::Limited => "limited",
            Outcome::Cancelled => "cancelled",
            Outcome::Timeout => "timeout",
            Outcome::Unknown => "unknown",
            Outcome::Running => "running",
        }
    }

    pub fn from_name(name: &str) -> Option<Outcome> {
        Outcome::ALL.into_iter().find(|outcome| outcome.name() == name)
    }

    /// Classifies a reply that came from a server.
    pub fn from_reply(reply: &Reply) -> Outcome {
        match reply {
            Reply::Result(result) if result.is_true("isError") => Outcome::ToolError,
            Reply::Result(_) => Outcome::Ok,
            Reply::Error(_) => Outcome::Error,
        }
    }

    /// Returns `None` if `record` has no `outcome` field, and `Unknown` for an unrecognized name.
    pub(super) fn from_record(record: &Object) -> Option<Outcome> {
        let name = record.get_str("outcome")?;
        Some(Outcome::from_name(&name).unwrap_or(Outcome::Unknown))
    }
}
