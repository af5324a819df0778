//! The resolved configuration, and the order in which its tables are resolved.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use url::Url;

use super::{fingerprint::Fingerprint, parse::parse_config};
use crate::{
    config::{
        diagnostic::{ConfigErrors, Diagnostic},
        environment::Environment,
        files::ConfigFiles,
        lock::LockFile,
        raw::RawConfig,
        sections::{
            admin::{AdminConfig, resolve_admin},
            audit::{AuditConfig, resolve_audit},
            auth::{AuthConfig, resolve_auth},
            cluster::{ClusterConfig, resolve_cluster},
            discovery::{DiscoveryConfig, resolve_discovery},
            limit::{LimitConfig, resolve_limit},
            listen::{ListenConfig, resolve_listen},
            network::{NetworkConfig, resolve_network},
            profile::{Profile, resolve_profile},
            resolver::{ConfigSection, Resolver},
            rule::{Rule, resolve_rules},
            server::{ServerConfig, resolve_server},
            values::resolve_url,
        },
    },
    secret::Secret,
};

#[derive(Debug)]
pub struct Config {
    /// The path of `gateway.toml`.
    pub path: PathBuf,
    pub listen: ListenConfig,
    /// The enabled servers, in the order of the file.
    pub servers: Vec<ServerConfig>,
    pub disabled_servers: Vec<ServerConfig>,
    pub limits: Vec<LimitConfig>,
    pub rules: Vec<Arc<Rule>>,
    pub discovery: DiscoveryConfig,
    pub profiles: Vec<Profile>,
    /// `None` if there is no `[auth]`, in which case every caller is `local`.
    pub auth: Option<AuthConfig>,
    pub lock: Option<LockFile>,
    pub audit: AuditConfig,
    pub admin: Option<AdminConfig>,
    pub cluster: Option<ClusterConfig>,
    pub otlp_endpoint: Option<Secret<Url>>,
    pub network: NetworkConfig,
    pub fingerprint: Fingerprint,
    pub warnings: Vec<Diagnostic>,
    /// The unresolved references in each section that [`Config::load_sections`] can require.
    unresolved_by_section: Vec<(ConfigSection, Diagnostic)>,
}

impl Config {
    pub fn load(path: &Path, environment: &Environment) -> Result<Config, ConfigErrors> {
        Config::resolve(&mut ConfigFiles::read(path), environment)
    }

    /// Loads the configuration for a command that needs only `sections`. An unresolved reference is
    /// an error only in those sections, so the user does not need the gateway's other secrets.
    pub fn load_sections(
        path: &Path,
        environment: &Environment,
        sections: &[ConfigSection],
    ) -> Result<Config, ConfigErrors> {
        let environment = Environment { without_secrets: true, ..environment.clone() };
        let mut config = Config::load(path, &environment)?;
        let errors: Vec<_> = config
            .unresolved_by_section
            .drain(..)
            .filter(|(section, _)| sections.contains(section))
            .map(|(_, diagnostic)| diagnostic)
            .collect();
        if errors.is_empty() { Ok(config) } else { Err(ConfigErrors(errors)) }
    }

    /// Parses and resolves `gateway.toml`. Every other file that is read on the way is added to
    /// `files`, even if resolution fails, so that the caller can watch it.
    pub fn resolve(
        files: &mut ConfigFiles,
        environment: &Environment,
    ) -> Result<Config, ConfigErrors> {
        let path = files.path().to_owned();
        let text = files.read_text(&path).map_err(|error| error.to_diagnostic(&path))?;
        let (raw, mut fingerprint) =
            parse_config(&text).map_err(|error| error.into_diagnostic(&path, &text))?;
        let mut resolver = Resolver::new(&text, files, environment);
        resolver.allows_anonymous = raw.auth.as_ref().is_some_and(|auth| auth.anonymous);

        let has_auth = raw.auth.is_some() || environment.requires_auth;
        let listen = resolve_listen(&mut resolver, &raw.listen, has_auth);
        let network = resolve_network(&mut resolver, &raw.network);
        let raw_endpoint = raw.telemetry.otlp_endpoint.as_ref();
        let otlp_endpoint = raw_endpoint.and_then(|url| resolve_url(&mut resolver, url));
        let audit = resolve_audit(&mut resolver, &raw.audit, raw_endpoint.is_some());
        let admin = raw.admin.as_ref().map(|admin| resolve_admin(&mut resolver, admin));
        let cluster = resolver.in_section(ConfigSection::Cluster, |resolver| {
            resolve_cluster(resolver, raw.cluster.as_ref()?, listen.has_tls)
        });
        let PolicyTables { limits, rules, discovery, profiles } =
            resolver.in_section(ConfigSection::Policy, |resolver| resolve_policy(resolver, &raw));
        let auth = resolve_auth(&mut resolver, raw.auth.as_ref(), &listen, &profiles);
        let lock = read_lock_file(&mut resolver);
        if let Some(lock) = &lock {
            fingerprint.add_lock(lock);
        }

        // An unresolved reference in the tables above is an error. In a server's table, it only
        // disables that server.
        let unresolved = std::mem::take(&mut resolver.unresolved);
        if !environment.without_secrets {
            resolver.errors.extend(unresolved);
        }
        let (servers, disabled_servers) = raw
            .servers
            .iter()
            .map(|(name, server)| {
                resolve_server(&mut resolver, name, server, &network, lock.as_ref())
            })
            .partition(|server| server.disabled.is_none());

        let Resolver { mut errors, warnings, unresolved_by_section, .. } = resolver;
        if !errors.is_empty() {
            errors.sort_by_key(|diagnostic| diagnostic.line);
            return Err(ConfigErrors(errors));
        }
        Ok(Config {
            path,
            listen,
            servers,
            disabled_servers,
            limits,
            rules,
            discovery,
            profiles,
            auth,
            lock,
            audit,
            admin,
            cluster,
            otlp_endpoint,
            network,
            fingerprint,
            warnings,
            unresolved_by_section,
        })
    }

    /// The names of all servers, including the disabled ones.
    pub fn server_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.servers.iter().chain(&self.disabled_servers).map(|server| server.name.as_str())
    }
}

/// The top-level tables that contain `server/tool` patterns.
struct PolicyTables {
    limits: Vec<LimitConfig>,
    rules: Vec<Arc<Rule>>,
    discovery: DiscoveryConfig,
    profiles: Vec<Profile>,
}

fn resolve_policy(resolver: &mut Resolver, raw: &RawConfig) -> PolicyTables {
    let server_names: Vec<_> = raw.servers.keys().map(|name| name.get_ref().as_str()).collect();
    let limits =
        raw.limits.iter().flat_map(|limit| resolve_limit(resolver, limit, &server_names)).collect();
    let rules = resolve_rules(resolver, &raw.rules, &server_names);
    let discovery =
        resolve_discovery(resolver, &raw.discovery, &DiscoveryConfig::default(), &server_names);
    let profiles = raw
        .profiles
        .iter()
        .map(|(name, profile)| resolve_profile(resolver, name, profile, &discovery, &server_names))
        .collect();
    PolicyTables { limits, rules, discovery, profiles }
}

fn read_lock_file(resolver: &mut Resolver) -> Option<LockFile> {
    // The configuration of `stdio --url` has no real path, and so no directory to search.
    if !resolver.files.path().is_absolute() {
        return None;
    }
    LockFile::read(resolver.files).unwrap_or_else(|diagnostic| {
        resolver.errors.push(diagnostic);
        None
    })
}
