//! The destinations that records are exported to.

use std::io::{self, Write};

use bytes::Bytes;

use super::{error::ExportError, otlp::OtlpSink, postgres::PostgresSink};
use crate::{
    audit::role::ProcessRole,
    config::{AuditConfig, Config, Environment},
};

// These name the cursor files, and are the values of the metric label `sink`.
const STDOUT_NAME: &str = "stdout";
const OTLP_NAME: &str = "otlp";
const POSTGRES_NAME: &str = "postgres";

pub enum Sink {
    Stdout,
    Otlp(Box<OtlpSink>),
    Postgres(Box<PostgresSink>),
}

impl Sink {
    pub fn name(&self) -> &'static str {
        match self {
            Sink::Stdout => STDOUT_NAME,
            Sink::Otlp(_) => OTLP_NAME,
            Sink::Postgres(_) => POSTGRES_NAME,
        }
    }

    /// Sends a non-empty prefix of `lines`, and returns its length.
    pub fn send_batch(&self, lines: &[Bytes]) -> Result<usize, ExportError> {
        match self {
            Sink::Otlp(sink) => return sink.send_batch(lines),
            Sink::Postgres(sink) => sink.insert_records(lines)?,
            Sink::Stdout => write_to_stdout(lines)?,
        }
        Ok(lines.len())
    }
}

/// Creates the configured sinks that a process with `role` exports to.
pub fn create_sinks(config: &Config, environment: &Environment, role: ProcessRole) -> Vec<Sink> {
    let mut sinks = Vec::new();
    if !role.is_long_running() {
        return sinks;
    }
    if config.audit.stdout && role == ProcessRole::Server {
        sinks.push(Sink::Stdout);
    }
    if let Some(sink) = PostgresSink::from_config(config) {
        sinks.push(Sink::Postgres(Box::new(sink)));
    }
    if let Some(sink) = OtlpSink::from_config(config, environment) {
        sinks.push(Sink::Otlp(Box::new(sink)));
    }
    sinks
}

/// Lists every configured sink, whether or not this process exports to it.
pub fn list_configured_sink_names(config: &AuditConfig) -> Vec<&'static str> {
    let names = [
        config.stdout.then_some(STDOUT_NAME),
        config.otlp.is_some().then_some(OTLP_NAME),
        config.postgres.is_some().then_some(POSTGRES_NAME),
    ];
    names.into_iter().flatten().collect()
}

fn write_to_stdout(lines: &[Bytes]) -> io::Result<()> {
    // One buffer, because stdout is line-buffered and would make a system call for each line.
    let mut buffer = Vec::new();
    for line in lines {
        buffer.extend_from_slice(line);
        buffer.push(b'\n');
    }
    let mut stdout = io::stdout().lock();
    stdout.write_all(&buffer)?;
    stdout.flush()
}
