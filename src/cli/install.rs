//! `trunkline install`: adds the gateway to a host's configuration.

use url::Url;

use super::{
    operations::host_install::{FileChange, HostPlan, HostReport},
    support::{CliError, PathOptions, input, output},
};
use crate::{
    config,
    hosts::{CredentialSource, GATEWAY_ENTRY_NAME, Host},
};

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    host_args: HostArgs,
    /// Connect the host to the shared gateway at this URL instead of starting a local one
    #[arg(long, value_parser = parse_url)]
    url: Option<Url>,
    /// Environment variable that holds the API key for --url
    #[arg(long, value_name = "VAR", requires = "url", value_parser = input::parse_secret_name)]
    key_env: Option<String>,
    /// Name of the stored secret that holds the API key for --url
    #[arg(long, value_name = "NAME", requires = "url", conflicts_with = "key_env", value_parser = input::parse_secret_name)]
    key_secret: Option<String>,
}

#[derive(clap::Args)]
pub struct HostArgs {
    /// Host application whose configuration is edited
    #[arg(ignore_case = true)]
    pub host: Host,
    /// Print the diff without writing any file
    #[arg(long)]
    pub dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    config::parse_http_url(text).ok_or("expected an HTTP or HTTPS URL, such as https://host/mcp")
}

pub fn run(paths: &PathOptions, args: &InstallArgs) -> Result<(), CliError> {
    let credential = match &args.key_env {
        Some(variable) => Some(CredentialSource::Variable(variable)),
        None => args.key_secret.as_deref().map(CredentialSource::Secret),
    };
    let plan = HostPlan::for_install(paths, args.host_args.host, args.url.as_ref(), credential)?;
    print_report(&args.host_args, &plan.apply(args.host_args.dry_run)?, describe_change)
}

fn describe_change(change: &FileChange) -> String {
    let mut description = format!("{} has the entry `{GATEWAY_ENTRY_NAME}`", change.path);
    if !change.server_names.is_empty() {
        description += &format!(" in place of {}", output::join_quoted(&change.server_names));
    }
    description
}

/// Prints the result of `install` or `uninstall`.
pub fn print_report(
    args: &HostArgs,
    report: &HostReport,
    describe_change: fn(&FileChange) -> String,
) -> Result<(), CliError> {
    if args.json {
        return output::print(serde_json::json!(report));
    }
    for change in &report.changes {
        if report.dry_run {
            output::print(&change.diff)?;
            continue;
        }
        let mut line = format!("{}.", describe_change(change));
        if let Some(backup_path) = &change.backup_path {
            line += &format!(" A backup is in {backup_path}.");
        }
        output::print_escaped(&line)?;
    }
    output::print_notes(&report.notes)?;
    if report.dry_run {
        output::print("Nothing was written.")
    } else if report.changes.iter().any(|change| !change.diff.is_empty()) {
        output::print(format_args!("Restart {} for the change to take effect.", args.host))
    } else {
        output::print("Nothing has changed.")
    }
}
