//! `trunkline import`: copies the hosts' servers into the configuration file.

use std::path::PathBuf;

use super::{
    operations::host_import::{self, FileReport, ImportReport},
    support::{CliError, ConfigLookup, ExitStatus, PathOptions, diff, output, paths},
};
use crate::{
    format::format_count,
    hosts::{MergeOutcome, Merger},
};

#[derive(clap::Args)]
pub struct ImportArgs {
    /// Files to import [default: the user-level configuration files of all hosts]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the diff without writing any file
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &ImportArgs) -> Result<(), CliError> {
    let locations = paths::find_host_locations()?;
    let config_path = paths.resolve_config_path(ConfigLookup::UserOnly)?;
    let mut merger = Merger::new(paths.open_editor(&config_path)?, &paths.open_state()?);
    let report = host_import::import_servers(&mut merger, &locations, &args.files)?;
    let diff = diff::format_config_diff(&merger.editor);
    // An empty configuration is invalid, so an import that found no server creates no file.
    if !merger.editor.document.to_string().trim().is_empty() {
        if args.dry_run {
            merger.editor.validate()?;
        } else {
            merger.save()?;
        }
    }

    if args.json {
        let unread_paths: Vec<_> =
            report.unread_paths.iter().map(|path| path.to_string_lossy()).collect();
        output::print(serde_json::json!({
            "file": merger.editor.path.to_string_lossy(),
            "dry_run": args.dry_run,
            "sources": report.files,
            "secrets": merger.secrets.names().collect::<Vec<_>>(),
            "unread": unread_paths,
            "errors": report.errors,
            "notes": report.build_notes(),
            "diff": diff,
        }))?;
    } else {
        print_report(&report, &merger, &diff, args.dry_run)?;
    }
    if report.errors.is_empty() { Ok(()) } else { Err(CliError::Reported(ExitStatus::Usage)) }
}

fn print_report(
    report: &ImportReport,
    merger: &Merger,
    diff: &str,
    dry_run: bool,
) -> Result<(), CliError> {
    report.files.iter().try_for_each(print_file)?;
    output::print_notes(&report.build_notes())?;
    for error in &report.errors {
        output::print_diagnostic("error", error);
    }
    let path = merger.editor.path.display();
    let secret_count = format_count(merger.secrets.names().count() as u64, "secret");
    if diff.is_empty() && report.files.is_empty() {
        output::print("No servers were found. `trunkline add` adds one.")?;
    } else if diff.is_empty() {
        output::print_escaped(&format!("{path} is up to date."))?;
    } else if dry_run {
        output::print(format_args!(
            "{diff}\nNothing was written. {secret_count} would go to the secret store."
        ))?;
    } else {
        output::print_escaped(&format!("Wrote {path}, and stored {secret_count}."))?;
    }
    let hosts = report.list_imported_hosts();
    if !dry_run && !hosts.is_empty() {
        let commands =
            output::join_quoted(hosts.iter().map(|host| format!("trunkline install {host}")));
        output::print(format_args!("Next: `trunkline doctor`, and then {commands}."))?;
    }
    Ok(())
}

fn print_file(file: &FileReport) -> Result<(), CliError> {
    let host_prefix = file.host.map(|host| format!("{host}: ")).unwrap_or_default();
    output::print_escaped(&format!("{host_prefix}{}", file.path))?;
    for server in &file.servers {
        let label = match server.outcome {
            MergeOutcome::Added => "added",
            MergeOutcome::Merged => "merged",
            MergeOutcome::Unchanged => "already",
            MergeOutcome::Skipped => "skipped",
        };
        let mut details = server.notes.clone();
        if let Some(imported_name) = &server.imported_name
            && *imported_name != server.name
        {
            details.insert(0, format!("as `{imported_name}`"));
        }
        let separator = if details.is_empty() { "" } else { ": " };
        let details = details.join("; ");
        output::print_escaped(&format!("  {label:8} {}{separator}{details}", server.name))?;
    }
    Ok(())
}
