//! `trunkline check`: validates the configuration without starting a server.

use super::support::{CliError, ConfigLookup, ExitStatus, PathOptions, catalogs, output};
use crate::{
    config::{Config, ConfigErrors, Diagnostic, Environment},
    control::diagnosis,
};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Do not require references to resolve or executables to be installed (for CI)
    #[arg(long)]
    no_secrets: bool,
    /// Treat warnings as errors
    #[arg(long)]
    strict: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &CheckArgs) -> Result<(), CliError> {
    let path = paths.find_config_file(ConfigLookup::WorkingDirectoryFirst)?;
    let environment = Environment { without_secrets: args.no_secrets, ..paths.load_environment()? };
    let (errors, warnings) = match Config::load(&path, &environment) {
        Err(ConfigErrors(errors)) => (errors, Vec::new()),
        Ok(config) if args.no_secrets => (Vec::new(), config.warnings),
        Ok(config) => (Vec::new(), collect_warnings(paths, &config)?),
    };
    let is_valid = errors.is_empty() && (warnings.is_empty() || !args.strict);
    if args.json {
        output::print(serde_json::json!({
            "ok": is_valid,
            "file": path.to_string_lossy(),
            "errors": errors,
            "warnings": warnings,
        }))?;
    } else {
        for error in &errors {
            output::print_diagnostic("error", error);
        }
        for warning in &warnings {
            output::print_diagnostic("warning", warning);
        }
        if is_valid {
            output::print(format_args!("{} is valid", path.display()))?;
        }
    }
    if is_valid { Ok(()) } else { Err(CliError::Reported(ExitStatus::Usage)) }
}

fn collect_warnings(paths: &PathOptions, config: &Config) -> Result<Vec<Diagnostic>, CliError> {
    let state = paths.open_state()?;
    Ok(catalogs::with_cached_catalogs(&state, config, config.servers.iter(), |catalogs| {
        diagnosis::find_offline_warnings(config, catalogs)
    }))
}
