//! `trunkline audit tail`: prints the most recent calls and follows the journal.

use std::{collections::HashSet, io, thread, time::Duration};

use super::{call_writer::CallWriter, filter::FilterArgs, source::AuditRecords};
use crate::{
    audit::{AuditSource, CallFilter, Outcome},
    cli::support::{CliError, output},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct TailArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// Number of recent calls to show
    #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=10_000))]
    lines: u16,
    /// Exit after showing the recent calls
    #[arg(long)]
    no_follow: bool,
    /// Has no effect, because following is the default; accepted for compatibility with `tail -f`
    #[arg(short, long, hide = true)]
    follow: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

pub fn run(records: AuditRecords<'_>, args: TailArgs) -> Result<(), CliError> {
    let filter = args.filter.into_filter()?;
    let writer = CallWriter::for_stdout(args.json);
    let result = write_tail(records.source, &filter, args.lines.into(), !args.no_follow, writer);
    output::ignore_broken_pipe(result)
}

fn write_tail(
    source: AuditSource<'_>,
    filter: &CallFilter,
    recent_count: usize,
    should_follow: bool,
    mut writer: CallWriter,
) -> io::Result<()> {
    // Following starts before the recent calls are read, so no call is missed. A call that completes
    // between the two steps appears in both, and `written_ids` removes it from the first poll.
    let mut poll_calls = source.follow_calls(filter)?;
    let recent_calls = source.find_recent_calls(filter, recent_count, None)?.calls;
    let mut written_ids = HashSet::new();
    writer.write_header()?;
    for recent in recent_calls.into_iter().rev() {
        // A poll reports a running call when it completes.
        if should_follow && recent.call.outcome == Outcome::Running {
            continue;
        }
        written_ids.insert(recent.call.get_text("id").into_owned());
        writer.write_call(&recent.load_complete_call()?)?;
    }
    writer.flush()?;
    if !should_follow {
        return Ok(());
    }
    loop {
        thread::sleep(POLL_INTERVAL);
        poll_calls(&mut |call| {
            if written_ids.contains(&*call.get_text("id")) {
                Ok(())
            } else {
                writer.write_call(&call)
            }
        })?;
        written_ids.clear();
        writer.flush()?;
    }
}
