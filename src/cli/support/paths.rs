//! Locates and opens the configuration file and the state directory.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use etcetera::BaseStrategy;

use super::error::CliError;
use crate::{
    config::{Config, ConfigSection, Environment, SecretReader, edit::ConfigEditor},
    hosts::HostLocations,
    storage::{RedisClient, SecretStore, StateDirectory},
};

const CONFIG_FILE_NAME: &str = "gateway.toml";

#[derive(clap::Args)]
#[command(next_help_heading = "Paths")]
pub struct PathOptions {
    /// Configuration file [default: ./gateway.toml, then gateway.toml in the user's configuration directory]
    #[arg(long, global = true, value_name = "FILE", env = "TRUNKLINE_CONFIG")]
    config: Option<PathBuf>,
    /// Directory for the journal, secrets and cached catalogs [default: the platform's state directory]
    #[arg(long, global = true, value_name = "DIR", env = "TRUNKLINE_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

/// Where to look for the configuration file if `--config` is not given.
#[derive(PartialEq, Clone, Copy)]
pub enum ConfigLookup {
    WorkingDirectoryFirst,
    /// Ignores `./gateway.toml`, for commands that may run inside an untrusted repository.
    UserOnly,
}

impl PathOptions {
    /// Returns the path of the configuration file, which may not exist yet.
    pub fn resolve_config_path(&self, lookup: ConfigLookup) -> Result<PathBuf, CliError> {
        if let Some(path) = &self.config {
            return Ok(path.clone());
        }
        if lookup == ConfigLookup::WorkingDirectoryFirst && Path::new(CONFIG_FILE_NAME).exists() {
            return Ok(CONFIG_FILE_NAME.into());
        }
        Ok(find_base_directories()?.config_dir().join("trunkline").join(CONFIG_FILE_NAME))
    }

    /// Returns the path given with `--config`, or else a default path that exists.
    pub fn find_config_file(&self, lookup: ConfigLookup) -> Result<PathBuf, CliError> {
        let path = self.resolve_config_path(lookup)?;
        if self.config.is_some() || path.exists() {
            return Ok(path);
        }
        let path = path.display();
        let problem = match lookup {
            ConfigLookup::WorkingDirectoryFirst => {
                format!("there is no {path} and no ./{CONFIG_FILE_NAME}")
            }
            ConfigLookup::UserOnly => {
                format!("there is no {path} (this command never reads ./{CONFIG_FILE_NAME})")
            }
        };
        Err(CliError::Usage(format!(
            "{problem}; create it with `trunkline import` or `trunkline add`, or pass --config"
        )))
    }

    /// Loads the configuration for a command that starts no server. Only the secrets of `sections` have
    /// to resolve.
    pub fn load_config(&self, sections: &[ConfigSection]) -> Result<Config, CliError> {
        let path = self.find_config_file(ConfigLookup::WorkingDirectoryFirst)?;
        Ok(Config::load_sections(&path, &self.load_environment()?, sections)?)
    }

    pub fn open_editor(&self, config_path: &Path) -> Result<ConfigEditor, CliError> {
        Ok(ConfigEditor::open(config_path, &self.load_environment()?)?)
    }

    /// Returns the variables and the secret store that references in the configuration resolve against.
    pub fn load_environment(&self) -> Result<Environment, CliError> {
        let state = self.open_state().ok();
        let secrets =
            state.map(|state| Arc::new(SecretStore::new(&state)) as Arc<dyn SecretReader>);
        Ok(Environment { secrets, ..Environment::from_process()? })
    }

    pub fn open_state(&self) -> Result<StateDirectory, CliError> {
        if let Some(path) = &self.state_dir {
            return Ok(StateDirectory::new(path.clone()));
        }
        let directories = find_base_directories()?;
        let parent = directories.state_dir().unwrap_or_else(|| directories.data_dir());
        Ok(StateDirectory::new(parent.join("trunkline")))
    }

    /// Opens the state directory, with a Redis client if `config` has a `[cluster]` section.
    pub fn open_shared_state(&self, config: &Config) -> Result<StateDirectory, CliError> {
        let mut state = self.open_state()?;
        state.redis =
            config.cluster.as_ref().map(|cluster| RedisClient::new(cluster, &config.network));
        Ok(state)
    }
}

pub fn find_host_locations() -> Result<HostLocations, CliError> {
    Ok(HostLocations { home: find_base_directories()?.home_dir().into() })
}

fn find_base_directories() -> Result<impl BaseStrategy, CliError> {
    etcetera::choose_base_strategy().map_err(|_| {
        CliError::usage("cannot find the home directory; pass --config and --state-dir")
    })
}
