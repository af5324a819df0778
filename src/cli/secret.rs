//! `trunkline secret`: manages the secret store in the state directory.

use std::io::{self, IsTerminal};

use super::support::{CliError, PathOptions, input, output};
use crate::storage::SecretStore;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret, reading its value from a prompt or from stdin
    Set {
        /// Name of the secret
        #[arg(value_parser = input::parse_secret_name)]
        name: String,
    },
    /// List the names of the stored secrets
    List {
        /// Print the names as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a secret
    Remove {
        /// Name of the secret
        #[arg(value_parser = input::parse_secret_name)]
        name: String,
    },
}

pub fn run(paths: &PathOptions, command: &SecretCommand) -> Result<(), CliError> {
    let store = SecretStore::new(&paths.open_state()?);
    match command {
        SecretCommand::Set { name } => {
            store.set(name, &read_secret_value(name)?).map_err(CliError::failed)?;
            output::print(format_args!("Stored {name}. In gateway.toml it is ${{secret:{name}}}."))
        }
        SecretCommand::List { json } => {
            let names = store.list_names().map_err(CliError::failed)?;
            if *json {
                return output::print(serde_json::json!({ "secrets": names }));
            }
            names.iter().try_for_each(|name| output::print_escaped(name))
        }
        SecretCommand::Remove { name } => {
            if !store.remove(name).map_err(CliError::failed)? {
                return Err(CliError::Failed(format!("there is no secret named {name}")));
            }
            output::print(format_args!("Removed {name}."))
        }
    }
}

fn read_secret_value(name: &str) -> Result<String, CliError> {
    let text = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("Value of {name}: "))?
    } else {
        input::read_stdin()?
    };
    let value = text.trim_end_matches(['\r', '\n']);
    if value.is_empty() || value.contains('\0') {
        return Err(CliError::usage("the secret's value is empty or contains a NUL character"));
    }
    Ok(value.to_owned())
}
