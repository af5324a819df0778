//! The inputs to resolution other than the file: environment variables, paths and load options.

use std::{env, error::Error, io, path::PathBuf, sync::Arc};

use indexmap::IndexMap;

/// The variables that every child process inherits, in addition to `LC_*` and `XDG_*`.
#[rustfmt::skip]
const BASE_VARIABLES: [&str; 36] = [
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "NO_PROXY",
    "APPDATA", "LOCALAPPDATA", "USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH", "SYSTEMROOT",
    "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "PROGRAMFILES",
    "PROGRAMFILES(X86)", "PROGRAMDATA", "PROCESSOR_ARCHITECTURE", "OS",
];
/// A child process inherits these variables only if their values contain no credentials.
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

#[derive(Clone, Default)]
pub struct Environment {
    pub variables: IndexMap<String, String>,
    /// The directory in which the gateway was started: the value of `${project}`.
    pub project_directory: PathBuf,
    /// The path of this binary: the value of `${trunkline}`.
    pub executable: PathBuf,
    /// Tolerates unresolved references, for commands that start no server.
    pub without_secrets: bool,
    /// Whether the running gateway has had `[auth]`. A reload cannot turn authentication off.
    pub requires_auth: bool,
    pub tls_load_mode: TlsLoadMode,
    /// Whether the command is `serve`, whose clients use HTTP and have no project directory.
    pub is_serving: bool,
    pub secrets: Option<Arc<dyn SecretReader>>,
}

/// The store behind `${secret:NAME}`.
///
/// The resolver reads a secret's file itself, so that the file is watched with the configuration.
pub trait SecretReader: Send + Sync {
    /// The path of the file that stores the secret `name`.
    fn path(&self, name: &str) -> PathBuf;

    /// Decrypts the contents of a secret's file.
    fn decrypt(&self, contents: &str) -> Result<String, Box<dyn Error>>;
}

/// How `listen.tls_cert` and `listen.tls_key` are loaded.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum TlsLoadMode {
    /// A certificate or key that cannot be loaded is an error.
    #[default]
    Required,
    /// A failure is a warning, and the listener keeps its current certificate. Reloads use this
    /// mode so that a partly renewed certificate cannot delay the revocation of an API key.
    KeepOnError,
    /// The files are not read, so they do not have to exist on this machine.
    Skip,
}

impl Environment {
    /// Captures the environment of this process. Variables that are not UTF-8 are omitted.
    pub fn from_process() -> io::Result<Environment> {
        let variables = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Ok(Environment {
            variables,
            project_directory: env::current_dir()?,
            executable: env::current_exe()?,
            ..Environment::default()
        })
    }

    /// Returns the value of the variable `name`. Names are case-insensitive on Windows.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables
            .iter()
            .find(|(key, _)| *key == name || cfg!(windows) && key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    /// Returns a non-empty proxy variable, whose name is by convention in upper or lower case.
    pub(super) fn get_proxy_variable(&self, name: &str) -> Option<&str> {
        [self.get(name), self.get(&name.to_lowercase())]
            .into_iter()
            .flatten()
            .find(|value| !value.is_empty())
    }

    /// Returns the variables that every child process inherits.
    pub(super) fn collect_base_variables(&self) -> IndexMap<String, String> {
        self.variables
            .iter()
            .filter(|(name, value)| {
                let is_proxy = PROXY_VARIABLES.contains(&name.to_uppercase().as_str());
                is_base_variable(name) || is_proxy && !value.contains('@')
            })
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}

/// Whether the variable `name` describes the machine or the account, and so is not a secret.
pub fn is_base_variable(name: &str) -> bool {
    let name = name.to_uppercase();
    BASE_VARIABLES.contains(&name.as_str()) || name.starts_with("LC_") || name.starts_with("XDG_")
}
