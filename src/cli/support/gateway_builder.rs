//! Loads a configuration, lets a command adjust it, and starts a gateway from it.

use std::sync::Arc;

use super::{
    error::CliError,
    paths::{ConfigLookup, PathOptions},
    runtime,
};
use crate::{
    audit::ProcessRole,
    config::{Config, ConfigFiles, ConfigWatcher, DiscoveryConfig, Environment, TlsLoadMode},
    gateway::{CallerContext, Gateway, GatewayOptions},
    upstream::ClientChannels,
};

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// Use only this profile [default: the union of all profiles]
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

impl ProfileArgs {
    /// Fails if `--profile` names a profile that `config` does not define.
    pub fn validate(&self, config: &Config) -> Result<(), CliError> {
        let Some(name) = &self.profile else { return Ok(()) };
        if config.profiles.iter().any(|profile| profile.name == *name) {
            return Ok(());
        }
        let known_names = config.profiles.iter().map(|profile| &*profile.name);
        Err(CliError::unknown_name(
            &format!("there is no profile named `{name}`"),
            name,
            known_names,
        ))
    }
}

pub struct GatewayBuilder {
    pub config: Config,
    /// The channels to the only client, if the gateway serves exactly one.
    pub dedicated_client: Option<ClientChannels>,
    pub options: GatewayOptions,
    profile_name: Option<String>,
    files: ConfigFiles,
}

impl GatewayBuilder {
    /// Loads the configuration file, without the listener's TLS certificate.
    pub fn load(paths: &PathOptions, lookup: ConfigLookup) -> Result<GatewayBuilder, CliError> {
        let files = ConfigFiles::read(&paths.find_config_file(lookup)?);
        GatewayBuilder::from_files(paths, files, TlsLoadMode::Skip)
    }

    /// Resolves `files`. Only `serve` passes `TlsLoadMode::Required`.
    pub fn from_files(
        paths: &PathOptions,
        mut files: ConfigFiles,
        tls_load_mode: TlsLoadMode,
    ) -> Result<GatewayBuilder, CliError> {
        let environment = Environment {
            tls_load_mode,
            is_serving: tls_load_mode == TlsLoadMode::Required,
            ..paths.load_environment()?
        };
        let config = Config::resolve(&mut files, &environment)?;
        let options = GatewayOptions {
            environment,
            state: paths.open_shared_state(&config)?,
            bypass_catalog_cache: false,
            role: ProcessRole::Command,
            serves_remote_callers: false,
        };
        Ok(GatewayBuilder { config, dedicated_client: None, options, profile_name: None, files })
    }

    pub fn with_profile(self, args: &ProfileArgs) -> Result<GatewayBuilder, CliError> {
        args.validate(&self.config)?;
        Ok(GatewayBuilder { profile_name: args.profile.clone(), ..self })
    }

    /// The discovery settings of the selected profile, or the top-level ones if none is selected.
    pub fn discovery_mut(&mut self) -> &mut DiscoveryConfig {
        let profile_name = self.profile_name.as_ref();
        match self.config.profiles.iter_mut().find(|profile| Some(&profile.name) == profile_name) {
            Some(profile) => &mut profile.discovery,
            None => &mut self.config.discovery,
        }
    }

    /// Starts the gateway, and returns the context of the caller `local`.
    pub fn start(self) -> Arc<CallerContext> {
        let gateway = Gateway::start(self.config, self.options, self.dedicated_client);
        CallerContext::new_local(&gateway, self.profile_name.as_deref())
            .expect("`with_profile` has validated the profile name")
    }

    /// Like [`Self::start`], and reloads the configuration when its files change or on SIGHUP.
    pub fn start_with_reload(self) -> Result<Arc<CallerContext>, CliError> {
        let reload_signal = runtime::listen_for_sighup()?;
        let has_tls = self.config.listen.tls.is_some();
        let environment = Environment {
            requires_auth: self.config.auth.is_some(),
            tls_load_mode: if has_tls { TlsLoadMode::KeepOnError } else { TlsLoadMode::Skip },
            ..self.options.environment.clone()
        };
        let watcher = ConfigWatcher::new(self.files.clone(), environment);
        let context = self.start();
        tokio::spawn(context.gateway.clone().watch_config(watcher, reload_signal));
        Ok(context)
    }
}
