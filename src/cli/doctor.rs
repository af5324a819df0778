//! `trunkline doctor`: starts every server and prints each problem with a suggested fix.

use std::{collections::HashSet, path::Path, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    operations::host_install,
    support::{
        CliError, ConfigLookup, ExitStatus, GatewayBuilder, PathOptions, RuntimeMode, output,
        runtime,
        table::{
            Column::{Number, Text},
            print_table,
        },
    },
};
use crate::{
    control::diagnosis::{Diagnosis, Finding, ServerDiagnosis, Severity},
    format::{format_count, format_milliseconds},
    gateway::Gateway,
    secret,
};

/// Interval at which the servers that are still starting are listed.
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SERVER_NAME_CHARS: usize = 48;
const MAX_MESSAGE_CHARS: usize = 4000;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &DoctorArgs) -> Result<(), CliError> {
    let mut builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?;
    builder.options.bypass_catalog_cache = true;
    let config_path = builder.config.path.clone();
    let mut diagnosis = runtime::block_on(RuntimeMode::Diagnostic, async |shutdown| {
        let gateway = builder.start().gateway.clone();
        let result = match shutdown.run_until_cancelled(wait_for_startup(&gateway)).await {
            Some(()) => Ok(Diagnosis::from_snapshot(&gateway.snapshot())),
            None => Err(CliError::Interrupted),
        };
        gateway.stop().await;
        result
    })?;
    diagnosis.findings.extend(host_install::find_broken_installations(paths));

    let is_healthy = diagnosis.error_count() == 0;
    if args.json {
        output::print(serde_json::json!({
            "ok": is_healthy,
            "file": config_path.to_string_lossy(),
            "servers": diagnosis.servers,
            "problems": diagnosis.findings,
        }))?;
    } else {
        print_diagnosis(&diagnosis, &config_path)?;
    }
    if is_healthy { Ok(()) } else { Err(CliError::Reported(ExitStatus::Failure)) }
}

/// Waits until every server has started or failed, and prints a line to stderr for each one.
async fn wait_for_startup(gateway: &Gateway) {
    let mut snapshots = gateway.watch_snapshots();
    let mut reported_names = HashSet::new();
    let started_at = Instant::now();
    loop {
        let snapshot = gateway.snapshot().clone();
        let mut starting_names = Vec::new();
        for entry in &snapshot.servers {
            let name = &entry.server.name;
            let outcome = match &entry.unavailable {
                None => "has started",
                Some(unavailable) if unavailable.error.is_some() => "has failed",
                Some(_) => {
                    starting_names.push(name);
                    continue;
                }
            };
            if reported_names.insert(name.clone()) {
                let counter = format!("[{}/{}]", reported_names.len(), snapshot.servers.len());
                output::print_stderr(&secret::escape_controls(&format!(
                    "{counter} {name} {outcome}"
                )));
            }
        }
        if starting_names.is_empty() {
            return;
        }
        if timeout(REMINDER_INTERVAL, snapshots.changed()).await.is_err() {
            output::print_stderr(&secret::escape_controls(&format!(
                "waiting for {} ({} s); a server may download packages on its first start",
                output::join_quoted(starting_names),
                started_at.elapsed().as_secs()
            )));
        }
    }
}

fn print_diagnosis(diagnosis: &Diagnosis, config_path: &Path) -> Result<(), CliError> {
    let columns = [Text("Server"), Text("Status"), Text("Era"), Number("Start"), Number("Tools")];
    print_table(columns, diagnosis.servers.iter().map(format_row))?;
    for finding in &diagnosis.findings {
        print_finding(finding, config_path)?;
    }
    if diagnosis.findings.is_empty() {
        return output::print("\nNo problems.");
    }
    let error_count = diagnosis.error_count();
    let warning_count = diagnosis.findings.len() - error_count;
    output::print(format_args!(
        "\n{}, {}.",
        format_count(error_count as u64, "error"),
        format_count(warning_count as u64, "warning")
    ))
}

fn format_row(server: &ServerDiagnosis) -> [String; 5] {
    let status: &str = server.status.into();
    let era = server.era.zip(server.protocol_version);
    [
        secret::sanitize_excerpt(&server.name, MAX_SERVER_NAME_CHARS),
        status.into(),
        era.map(|(era, version)| format!("{era} ({version})")).unwrap_or_default(),
        server.startup_ms.map(|ms| format_milliseconds(ms as f64)).unwrap_or_default(),
        server.tool_count.map(|count| count.to_string()).unwrap_or_default(),
    ]
}

fn print_finding(finding: &Finding, config_path: &Path) -> Result<(), CliError> {
    let severity = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
    };
    let location =
        finding.line.map(|line| format!("{}:{line}: ", config_path.display())).unwrap_or_default();
    output::print(format_args!(
        "\n{severity}: {}\n  fix: {}",
        secret::sanitize_excerpt(&(location + &finding.message), MAX_MESSAGE_CHARS),
        secret::escape_controls(&finding.fix)
    ))
}
