//! `trunkline remove`: removes a server from the configuration file.

use toml_edit::{DocumentMut, Item};

use super::support::{CliError, ConfigLookup, PathOptions, diff, output};
use crate::config::{ConfigErrors, edit};

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// Name of the server in gateway.toml
    name: String,
    /// Print the diff without writing any file
    #[arg(long)]
    dry_run: bool,
}

pub fn run(paths: &PathOptions, args: &RemoveArgs) -> Result<(), CliError> {
    let name = &args.name;
    let config_path = paths.find_config_file(ConfigLookup::WorkingDirectoryFirst)?;
    let mut editor = paths.open_editor(&config_path)?;
    let removed_table = remove_server(&mut editor.document, name)?;
    if args.dry_run {
        return diff::print_dry_run(&editor);
    }
    if let Err(ConfigErrors(diagnostics)) = editor.validate() {
        return Err(CliError::Usage(format!(
            "the configuration would be invalid without `{name}`: {}. Nothing was removed. First remove the server from the limits, rules and profiles that name it",
            diagnostics[0].message
        )));
    }
    editor.save()?;
    let mut message = format!("Removed `{name}` from {}.", editor.path.display());
    if removed_table.to_string().contains("${secret:") {
        message += " Its secrets are still stored; delete them with `trunkline secret remove`.";
    }
    output::print_escaped(&message)
}

fn remove_server(document: &mut DocumentMut, name: &str) -> Result<Item, CliError> {
    let Some(removed_table) = edit::remove_entry(document, "servers", name) else {
        let servers = edit::get_or_insert_table(document.as_table_mut(), "servers")
            .map_err(CliError::usage)?;
        return Err(CliError::unknown_server(name, servers.iter().map(|(name, _)| name)));
    };
    // An empty configuration file is invalid, so an empty `[servers]` table keeps its header.
    let key = edit::find_key_spelling(document.as_table(), "servers");
    if let Some(servers) = document[&key].as_table_mut()
        && servers.is_empty()
    {
        servers.set_implicit(false);
        servers.set_dotted(false);
    }
    Ok(removed_table)
}
