//! Streams recorded calls as a table, as JSON Lines or as CSV.

use std::io::{self, BufWriter, Write};

use super::source::AuditRecords;
use crate::{
    audit::{CallFilter, RecordedCall},
    cli::support::{CliError, output, progress},
    protocol::Json,
    secret::escape_controls,
};

const BUFFER_BYTES: usize = 64 << 10;
/// Length of a record's timestamp up to and including the milliseconds.
const TIMESTAMP_LENGTH: usize = 23;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ExportFormat {
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

pub enum CallWriter {
    /// The columns have fixed widths, because rows are written before the later ones are known.
    Table(BufWriter<Box<dyn Write>>),
    Jsonl(BufWriter<Box<dyn Write>>),
    Csv(Box<csv::Writer<Box<dyn Write>>>),
}

impl CallWriter {
    pub fn for_stdout(as_json: bool) -> CallWriter {
        let stdout: Box<dyn Write> = Box::new(io::stdout());
        let writer = BufWriter::with_capacity(BUFFER_BYTES, stdout);
        if as_json { CallWriter::Jsonl(writer) } else { CallWriter::Table(writer) }
    }

    pub fn for_export(format: ExportFormat, destination: Box<dyn Write>) -> CallWriter {
        match format {
            ExportFormat::Jsonl => {
                CallWriter::Jsonl(BufWriter::with_capacity(BUFFER_BYTES, destination))
            }
            ExportFormat::Csv => CallWriter::Csv(Box::new(
                csv::WriterBuilder::new().buffer_capacity(BUFFER_BYTES).from_writer(destination),
            )),
        }
    }

    /// Writes the header and every call that matches `filter`, and shows progress on stderr.
    pub fn write_matching_calls(
        mut self,
        records: AuditRecords<'_>,
        filter: &CallFilter,
    ) -> Result<(), CliError> {
        output::ignore_broken_pipe(progress::with_streaming_progress(records.progress, || {
            self.write_header()?;
            records.source.for_each_call(filter, |call| self.write_call(&call))?;
            self.flush()
        }))
    }

    pub fn write_header(&mut self) -> io::Result<()> {
        match self {
            CallWriter::Table(writer) => {
                write_table_row(writer, ["TIME (UTC)", "OUTCOME", "MS", "CALLER", "TOOL", "ID"])
            }
            CallWriter::Jsonl(_) => Ok(()),
            CallWriter::Csv(writer) => writer.write_record(list_csv_columns()).map_err(to_io_error),
        }
    }

    pub fn write_call(&mut self, call: &RecordedCall) -> io::Result<()> {
        match self {
            CallWriter::Table(writer) => {
                let time = call.get_text("time");
                let time = time.get(..TIMESTAMP_LENGTH).unwrap_or(&time).replace('T', " ");
                let duration = call.duration_ms().map(|ms| format!("{ms:.1}")).unwrap_or_default();
                let [caller, tool, id] =
                    [call.get_text("caller"), call.subject(), call.get_text("id")]
                        .map(|text| escape_controls(&text));
                write_table_row(
                    writer,
                    [&time, call.outcome.name(), &duration, &caller, &tool, &id],
                )
            }
            CallWriter::Jsonl(writer) => {
                writer.write_all(call.to_object().to_json().as_bytes())?;
                writer.write_all(b"\n")
            }
            CallWriter::Csv(writer) => {
                let cells = list_csv_columns().map(|column| {
                    call.get_json(column).map(|value| format_csv_cell(&value)).unwrap_or_default()
                });
                writer.write_record(cells).map_err(to_io_error)
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match self {
            CallWriter::Table(writer) | CallWriter::Jsonl(writer) => writer.flush(),
            CallWriter::Csv(writer) => writer.flush(),
        }
    }
}

fn write_table_row(writer: &mut impl Write, cells: [&str; 6]) -> io::Result<()> {
    let [time, outcome, duration, caller, tool, id] = cells;
    writeln!(writer, "{time:23}  {outcome:10}  {duration:>8}  {caller:16}  {tool:32}  {id}")
}

fn list_csv_columns() -> impl Iterator<Item = &'static str> {
    RecordedCall::FIELDS.into_iter().chain(RecordedCall::OPTIONAL_FIELDS)
}

/// Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
fn format_csv_cell(value: &Json) -> String {
    let text = escape_controls(&value.value().as_str().unwrap_or_else(|| value.to_string().into()));
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with('\t');
    if is_formula { format!("'{text}") } else { text }
}

/// Preserves the kind of an I/O error, so that the caller can recognize a broken pipe.
fn to_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
