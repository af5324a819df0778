//! `trunkline audit head`: prints the current head of the journal's hash chains.

use super::source::create_missing_journal_error;
use crate::{
    audit::{JournalDirectory, JournalHead},
    cli::support::{CliError, output},
};

#[derive(clap::Args)]
pub struct HeadArgs {
    /// Print the head and the number of chains as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(directory: &JournalDirectory, args: &HeadArgs) -> Result<(), CliError> {
    let head = JournalHead::read_from(directory)?;
    if head.chain_count() == 0 {
        return Err(create_missing_journal_error(directory));
    }
    if args.json {
        output::print(serde_json::json!({ "head": head.to_string(), "chains": head.chain_count() }))
    } else {
        output::print(head)
    }
}
