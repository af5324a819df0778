//! `trunkline add`: adds servers to the configuration file.

use super::{
    operations::server_spec::ServerSpec,
    support::{CliError, ConfigLookup, PathOptions, diff, output},
};
use crate::hosts::Merger;

#[derive(clap::Args)]
#[command(
    override_usage = "trunkline add [OPTIONS] NAME -- COMMAND [ARGS]...\n       trunkline add [OPTIONS] NAME URL\n       trunkline add [OPTIONS] [NAME] JSON"
)]
pub struct AddArgs {
    /// Server name followed by a URL, a command or a JSON snippet; - reads the JSON from stdin
    #[arg(required = true, value_name = "ARGS")]
    positional_args: Vec<String>,
    /// Transport of the server [default: detected automatically]
    #[arg(short, long, value_parser = ["stdio", "http", "sse"], ignore_case = true)]
    transport: Option<String>,
    /// Environment variable for a stdio server (repeatable)
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// HTTP header for a remote server (repeatable)
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Where the server is enabled; `local` and `project` limit it to the current directory
    #[arg(short, long, value_parser = ["user", "local", "project"], default_value = "user")]
    scope: String,
    /// Print the diff without writing any file
    #[arg(long)]
    dry_run: bool,
}

pub fn run(paths: &PathOptions, args: &AddArgs) -> Result<(), CliError> {
    let spec = ServerSpec {
        positional_args: &args.positional_args,
        transport: args.transport.as_deref(),
        variables: &args.env,
        headers: &args.header,
        is_project_scoped: args.scope != "user",
    };
    let servers = spec.parse_servers()?;
    let config_path = paths.resolve_config_path(ConfigLookup::WorkingDirectoryFirst)?;
    let mut merger = Merger::new(paths.open_editor(&config_path)?, &paths.open_state()?);
    merger.secrets.detect_placeholders = true;
    let mut added_names = Vec::new();
    for server in &servers {
        let name = server.name.replace('/', "-");
        if merger.is_name_taken(&name) {
            return Err(CliError::Usage(format!(
                "there is already a server named `{name}`; choose another name, or run `trunkline remove` first"
            )));
        }
        merger.add_server(&name, server).map_err(CliError::usage)?;
        added_names.push(name);
    }
    if args.dry_run {
        return diff::print_dry_run(&merger.editor);
    }
    merger.save()?;

    for (name, server) in added_names.iter().zip(&servers) {
        output::print_escaped(&format!("Added `{name}` to {}.", merger.editor.path.display()))?;
        output::print_notes(&server.describe_import())?;
    }
    for name in merger.secrets.names() {
        output::print_escaped(&format!("Stored the secret {name}."))?;
    }
    for name in merger.secrets.placeholders() {
        output::print_escaped(&format!(
            "note: a value is a placeholder; set the real value with `trunkline secret set {name}`"
        ))?;
    }
    Ok(())
}
