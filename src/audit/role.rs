//! The kinds of process that write to the journal.

/// Determines which background jobs a process runs. Each role includes the jobs of the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ProcessRole {
    /// A short-lived command, which only writes its own records.
    Command,
    /// `trunkline stdio`, which also applies `retain` and exports to OTLP and PostgreSQL. It cannot
    /// export to stdout, which carries MCP messages.
    Stdio,
    /// `trunkline serve`, which also records its start and exports to stdout.
    Server,
}

impl ProcessRole {
    pub fn is_long_running(self) -> bool {
        self != ProcessRole::Command
    }
}
