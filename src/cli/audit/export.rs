//! `trunkline audit export`: writes calls as JSON Lines or CSV.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{
    call_writer::{CallWriter, ExportFormat},
    filter::FilterArgs,
    source::AuditRecords,
};
use crate::{cli::support::CliError, storage};

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// Output format [default: csv if the output file ends in .csv, otherwise jsonl]
    #[arg(long, ignore_case = true)]
    format: Option<ExportFormat>,
    /// Write to this file, which must not exist, instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Same as --format jsonl
    #[arg(long, hide = true, conflicts_with = "format")]
    json: bool,
}

pub fn run(records: AuditRecords<'_>, args: ExportArgs) -> Result<(), CliError> {
    let filter = args.filter.into_filter()?;
    let has_csv_extension = (args.output.as_deref().and_then(Path::extension))
        .is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
    let format = match args.format {
        Some(format) => format,
        None if has_csv_extension && !args.json => ExportFormat::Csv,
        None => ExportFormat::Jsonl,
    };
    let destination: Box<dyn Write> = match &args.output {
        Some(path) => Box::new(create_private_file(path)?),
        None => Box::new(io::stdout()),
    };
    CallWriter::for_export(format, destination).write_matching_calls(records, &filter)
}

fn create_private_file(path: &Path) -> Result<File, CliError> {
    (storage::private_file_options().write(true).create_new(true).open(path))
        .map_err(|error| CliError::Failed(format!("cannot create {}: {error}", path.display())))
}
