//! `trunkline lock`: approves the current tool definitions, or compares them with `gateway.lock`.

use super::{
    operations::lock_update::{ChangeKind, LockUpdate, ToolChange},
    support::{CliError, PathOptions, output},
};
use crate::config::Pattern;

#[derive(clap::Args)]
pub struct LockArgs {
    /// Tools to approve, as a server/tool pattern
    #[arg(default_value = "*", value_parser = |text: &str| Pattern::parse_qualified(text, 0))]
    pattern: Pattern,
    /// Print the differences from gateway.lock without writing it, and fail if there are any
    #[arg(long)]
    check: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &LockArgs) -> Result<(), CliError> {
    let update = LockUpdate::from_servers(paths, &args.pattern)?;
    let is_partial = args.pattern.text != "*";
    if is_partial && update.selected_count == 0 && update.failed_servers.is_empty() {
        return Err(CliError::Usage(format!("`{}` matches no tool", args.pattern.text)));
    }
    let should_save = !args.check && update.is_safe_to_save();
    if should_save {
        update.save()?;
        if is_partial && !update.has_existing_file() {
            output::print_stderr(
                "warning: this is the first gateway.lock, so every other tool is now withheld",
            );
        }
    }
    let changes = update.list_changes();
    if args.json {
        output::print(serde_json::json!({
            "file": update.path.to_string_lossy(),
            "changes": changes,
            "failed": update.failed_servers,
        }))?;
    } else if args.check || should_save {
        print_changes(&changes, args.check)?;
    }

    if !update.failed_servers.is_empty() {
        let names = output::join_quoted(&update.failed_servers);
        let consequence = if args.check || should_save {
            "its tools were left as they are"
        } else {
            "no file was written"
        };
        return Err(CliError::Failed(format!("{names} could not be listed, so {consequence}")));
    }
    if args.check && !update.has_existing_file() {
        let path = update.path.display();
        return Err(CliError::Failed(format!("there is no {path}; `trunkline lock` writes it")));
    }
    if args.check && !changes.is_empty() {
        return Err(CliError::failed(
            "the tools differ from gateway.lock; `trunkline lock [SERVER/TOOL]` approves them",
        ));
    }
    Ok(())
}

fn print_changes(changes: &[ToolChange], is_check: bool) -> Result<(), CliError> {
    if changes.is_empty() {
        return output::print("gateway.lock is up to date");
    }
    for change in changes {
        let label: &str = change.kind.into();
        output::print_escaped(&format!("{label:7}  {}", change.tool))?;
        if is_check && change.kind != ChangeKind::Removed {
            output::print(&change.diff)?;
        }
    }
    if !is_check {
        output::print(format_args!("wrote {} changes to gateway.lock", changes.len()))?;
    }
    Ok(())
}
