//! `trunkline audit list`: prints calls or events.

use bytes::Bytes;

use super::{call_writer::CallWriter, filter::FilterArgs, source::AuditRecords};
use crate::{
    cli::support::{CliError, output, progress},
    protocol::Object,
};

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// List events, such as configuration changes, instead of calls
    #[arg(long, conflicts_with_all = ["caller", "tool", "outcome"])]
    events: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

pub fn run(records: AuditRecords<'_>, args: ListArgs) -> Result<(), CliError> {
    let filter = args.filter.into_filter()?;
    if !args.events {
        return CallWriter::for_stdout(args.json).write_matching_calls(records, &filter);
    }
    let events = progress::with_progress(records.progress, || records.source.list_events(&filter))?;
    events.iter().try_for_each(|line| output::print_escaped(&format_event(line, args.json)))
}

/// Formats the journal line of an event as `key=value` fields, or returns it unchanged for `as_json`.
fn format_event(line: &Bytes, as_json: bool) -> String {
    let Some(record) = Object::parse(line.clone()).filter(|_| !as_json) else {
        return String::from_utf8_lossy(line).into_owned();
    };
    let mut fields = Vec::new();
    for (key, value) in record.iter() {
        let text: String = value.as_str().map_or_else(|| value.to_json().to_string(), Into::into);
        match &*key {
            "hash" => {}
            "time" | "id" | "type" => fields.push(text),
            _ => fields.push(format!("{key}={text}")),
        }
    }
    fields.join("  ")
}
