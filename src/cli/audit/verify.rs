//! `trunkline audit verify`: checks the journal's hash chains and prints the findings.

use std::{
    fs,
    io::{self, Read},
};

use serde::Serialize;

use super::source::create_missing_journal_error;
use crate::{
    audit::{
        ChainHasher, JournalDirectory, JournalHead, Timestamp,
        verify::{Finding, VerifyOptions, VerifyReport, verify_journal},
    },
    cli::support::{CliError, ConfigLookup, ExitStatus, PathOptions, output, progress},
    config::{AuditConfig, ConfigSection},
    format::format_count,
};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Earlier output of `audit head`, or a file that contains it; - reads it from stdin
    #[arg(long, value_name = "HEAD")]
    head: Option<String>,
    /// Accept chains that were written without a key, although a key is now configured
    #[arg(long)]
    allow_unkeyed: bool,
    /// Accept records removed by retention that the current `retain` setting would keep
    #[arg(long)]
    allow_removed: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonReport<'a> {
    ok: bool,
    /// The configuration file that provided the key.
    key_from: Option<&'a str>,
    #[serde(flatten)]
    report: &'a VerifyReport,
}

pub fn run(
    paths: &PathOptions,
    directory: &JournalDirectory,
    args: &VerifyArgs,
) -> Result<(), CliError> {
    let config_path = paths.find_config_file(ConfigLookup::WorkingDirectoryFirst).ok();
    let config = match config_path {
        Some(_) => paths.load_config(&[ConfigSection::AuditKey])?.audit,
        None => AuditConfig::default(),
    };
    let retention_start = config.retain.map(|retain| Timestamp::now().saturating_sub(retain));
    let options = build_options(&config, args, retention_start)?;
    let mut report =
        progress::with_progress(&directory.progress, || verify_journal(directory, &options))?;
    if report.files == 0 && report.faults.is_empty() {
        return Err(create_missing_journal_error(directory));
    }
    let removed_through =
        report.removed_through.as_ref().and_then(|time| Timestamp::parse(time.as_bytes()));
    if removed_through > retention_start {
        let message = "the journal says that `retain` has removed records which the file, as it is now, would keep".into();
        report.notes.push(Finding { file: None, line: None, id: None, message });
    }

    let key_path =
        config_path.filter(|_| config.key.is_some()).map(|path| path.display().to_string());
    let key_path = key_path.as_deref();
    let is_intact = report.faults.is_empty();
    if args.json {
        let json_report = JsonReport { ok: is_intact, key_from: key_path, report: &report };
        output::print(serde_json::json!(json_report))?;
    } else {
        print_report(&report, key_path, args.head.is_some())?;
    }
    if is_intact { Ok(()) } else { Err(CliError::Reported(ExitStatus::Failure)) }
}

/// `retention_start` is the time of the oldest record that the current `retain` setting keeps.
fn build_options(
    config: &AuditConfig,
    args: &VerifyArgs,
    retention_start: Option<Timestamp>,
) -> Result<VerifyOptions, CliError> {
    // This bounds the removals that a retention record without a key can justify. Anyone can forge such a
    // record, so it justifies none if a key is configured.
    let removable_until = match &config.key {
        _ if args.allow_removed => Timestamp::MAX,
        Some(_) => Timestamp::default(),
        None => retention_start.unwrap_or_default(),
    };
    let keys = config.key.iter().chain(&config.former_keys);
    Ok(VerifyOptions {
        removable_until,
        keys: keys.map(|key| ChainHasher::new(Some(key.expose()))).collect(),
        allow_unkeyed: args.allow_unkeyed || config.key.is_none(),
        head: args.head.as_deref().map(read_head).transpose()?.unwrap_or_default(),
    })
}

/// Reads the plain or JSON output of `audit head` from stdin, from a file, or from `argument` itself.
fn read_head(argument: &str) -> Result<JournalHead, CliError> {
    let mut bytes = Vec::new();
    if argument == "-" {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = fs::read(argument).unwrap_or_else(|_| argument.into());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
    JournalHead::parse(json["head"].as_str().unwrap_or(&text)).ok_or_else(|| {
        CliError::usage(
            "--head must be the complete output of `trunkline audit head`, or a file that contains it",
        )
    })
}

fn print_report(
    report: &VerifyReport,
    key_path: Option<&str>,
    has_head: bool,
) -> Result<(), CliError> {
    report.faults.iter().try_for_each(|finding| print_finding("bad", finding))?;
    report.notes.iter().try_for_each(|finding| print_finding("note", finding))?;
    if let Some(time) = &report.removed_through {
        output::print(format_args!("note: `retain` has removed records up to {time}"))?;
    }
    if !report.faults.is_empty() {
        return Ok(());
    }
    let record_count = format_count(report.records, "record");
    let chain_count = format_count(report.chains as u64, "chain");
    let key_description = key_path.map_or("no key".into(), |path| format!("the key of {path}"));
    let head_description = if has_head {
        "they match the given head"
    } else {
        "only --head can show that none is missing at the end"
    };
    output::print(format_args!(
        "ok: {record_count} in {chain_count} are intact, checked with {key_description}; {head_description}"
    ))
}

fn print_finding(label: &str, finding: &Finding) -> Result<(), CliError> {
    let location = match (&finding.file, finding.line) {
        (Some(file), Some(line)) => format!("{file}:{line}: "),
        (Some(file), None) => format!("{file}: "),
        (None, _) => String::new(),
    };
    let record = finding.id.as_ref().map(|id| format!("record {id}: ")).unwrap_or_default();
    output::print_escaped(&format!("{label}: {location}{record}{}", finding.message))
}
