//! `trunkline audit`: queries, exports and verifies the audit journal. Each subcommand has its own file.

mod call_writer;
mod export;
mod filter;
mod head;
mod list;
mod source;
mod stats;
mod tail;
mod verify;

use self::source::SourceArgs;
use super::support::{CliError, PathOptions};

#[derive(clap::Args)]
pub struct AuditArgs {
    #[command(subcommand)]
    command: AuditCommand,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Subcommand)]
enum AuditCommand {
    /// List the matching calls, oldest first
    List(list::ListArgs),
    /// Show the most recent calls, then each new call when it completes
    Tail(tail::TailArgs),
    /// Count calls by outcome, tool and caller
    Stats(stats::StatsArgs),
    /// Export the matching calls as JSON Lines or CSV
    Export(export::ExportArgs),
    /// Check that no record was modified, removed, reordered or inserted
    Verify(verify::VerifyArgs),
    /// Print the current head of the hash chains, to store elsewhere for `verify --head`
    Head(head::HeadArgs),
}

pub fn run(paths: &PathOptions, AuditArgs { command, source }: AuditArgs) -> Result<(), CliError> {
    match command {
        AuditCommand::List(args) => source.with_records(paths, |records| list::run(records, args)),
        AuditCommand::Tail(args) => source.with_records(paths, |records| tail::run(records, args)),
        AuditCommand::Stats(args) => {
            source.with_records(paths, |records| stats::run(records, args))
        }
        AuditCommand::Export(args) => {
            source.with_records(paths, |records| export::run(records, args))
        }
        AuditCommand::Verify(args) => {
            source.with_files(paths, |directory| verify::run(paths, directory, &args))
        }
        AuditCommand::Head(args) => {
            source.with_files(paths, |directory| head::run(directory, &args))
        }
    }
}
