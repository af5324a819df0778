//! The directories of a stdio instance: `${instance}`, and a separate HOME that keeps one caller's
//! logins away from another caller's process.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;

use super::tenant::Tenant;
use crate::{
    auth::CallerKind,
    config::{ConnectionConfig, INSTANCE_PLACEHOLDER, StdioConfig, TransportConfig},
    secret::Secret,
    storage,
};

/// Each variable, and the path within the separate HOME that it is set to.
const HOME_VARIABLES: [(&str, &str); 7] = [
    ("HOME", ""),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_RUNTIME_DIR", "run"),
    ("TMPDIR", "tmp"),
];
/// Set on Windows in addition to [`HOME_VARIABLES`].
const WINDOWS_HOME_VARIABLES: [(&str, &str); 5] = [
    ("USERPROFILE", ""),
    ("APPDATA", "AppData/Roaming"),
    ("LOCALAPPDATA", "AppData/Local"),
    ("TEMP", "tmp"),
    ("TMP", "tmp"),
];

/// A variable that keeps pointing into the gateway's own HOME: its name, the entry of
/// [`HOME_VARIABLES`] that its default is relative to, and that relative path.
type SharedVariable = (&'static str, &'static str, &'static str);

/// Package caches, which are shared so that each package is downloaded once.
const CACHE_VARIABLES: [SharedVariable; 5] = [
    ("npm_config_cache", "HOME", ".npm"),
    ("UV_CACHE_DIR", "XDG_CACHE_HOME", "uv"),
    ("UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", "uv/python"),
    ("PIP_CACHE_DIR", "XDG_CACHE_HOME", "pip"),
    ("BUN_INSTALL_CACHE_DIR", "HOME", ".bun/install/cache"),
];

/// Installations and registry settings that launchers need. Each is set only if its path exists.
const TOOLCHAIN_VARIABLES: [SharedVariable; 11] = [
    ("PYTHONUSERBASE", "HOME", ".local"),
    ("npm_config_userconfig", "HOME", ".npmrc"),
    ("UV_CONFIG_FILE", "XDG_CONFIG_HOME", "uv/uv.toml"),
    ("PIP_CONFIG_FILE", "XDG_CONFIG_HOME", "pip/pip.conf"),
    ("PLAYWRIGHT_BROWSERS_PATH", "XDG_CACHE_HOME", "ms-playwright"),
    ("PUPPETEER_CACHE_DIR", "HOME", ".cache/puppeteer"),
    ("RUSTUP_HOME", "HOME", ".rustup"),
    ("VOLTA_HOME", "HOME", ".volta"),
    ("ASDF_DATA_DIR", "HOME", ".asdf"),
    ("MISE_DATA_DIR", "XDG_DATA_HOME", "mise"),
    ("MISE_CONFIG_DIR", "XDG_CONFIG_HOME", "mise"),
];

/// A Unix socket's path has at most 108 bytes, and Chromium appends 46 to the temporary directory.
const MAX_TEMPORARY_PATH_BYTES: usize = 60;

#[derive(Default)]
pub struct InstanceDirectories {
    /// Created before each start.
    required: Vec<PathBuf>,
    /// A session's directories, which are removed when its instance stops.
    temporary: Vec<PathBuf>,
}

impl InstanceDirectories {
    /// Chooses one instance's directories within `server_directory`, and rewrites `config` to use
    /// them. It creates nothing.
    pub fn assign(
        config: &mut ConnectionConfig,
        server_directory: &Path,
        tenant: Option<&Tenant>,
    ) -> InstanceDirectories {
        let mut directories = InstanceDirectories::default();
        let TransportConfig::Stdio(stdio) = &mut config.transport else { return directories };
        let caller_directory =
            |tenant: &Tenant| server_directory.join(hex::encode(&tenant.caller.id[..10]));
        let instance_directory = match tenant {
            Some(tenant) if tenant.client.is_some() => {
                let name = format!("session-{}", hex::encode(storage::random_bytes::<6>()));
                let directory = server_directory.join(name);
                directories.temporary =
                    vec![short_temp_directory(&directory, server_directory), directory.clone()];
                directory
            }
            Some(tenant) => caller_directory(tenant),
            None if stdio.isolate_primary_home => server_directory.join("catalog"),
            None => server_directory.join("shared"),
        };
        if expand_instance_placeholder(stdio, &instance_directory) {
            directories.required.push(instance_directory.clone());
        }
        if stdio.cwd.starts_with(&instance_directory) {
            directories.required.push(stdio.cwd.clone());
        }
        let separate_home = match tenant {
            None => stdio.isolate_primary_home.then_some(instance_directory),
            Some(tenant) => match tenant.caller.kind {
                CallerKind::Local => None,
                CallerKind::Anonymous => Some(instance_directory),
                // All sessions of an authenticated caller share one HOME.
                _ => Some(caller_directory(tenant)),
            },
        };
        if let Some(home) = separate_home {
            directories.required.extend(relocate_home(stdio, &home, server_directory));
        }
        directories
    }

    pub fn create_all(&self) -> io::Result<()> {
        self.required.iter().try_for_each(|directory| storage::create_private_directory(directory))
    }

    pub async fn remove_temporary(self) {
        for directory in self.temporary {
            let _ = tokio::task::spawn_blocking(|| fs::remove_dir_all(directory)).await;
        }
    }
}

/// The temporary directory for `home` when a path within `home` would be too long.
fn short_temp_directory(home: &Path, server_directory: &Path) -> PathBuf {
    let digest = blake3::hash(home.as_os_str().as_encoded_bytes());
    let temp_root = server_directory.parent().unwrap_or(server_directory).with_file_name("tmp");
    temp_root.join(&digest.to_hex()[..12])
}

/// Expands `${instance}` in `args`, `env` and `cwd`. Returns whether there was any occurrence.
fn expand_instance_placeholder(stdio: &mut StdioConfig, instance_directory: &Path) -> bool {
    let original = stdio.clone();
    let replacement = instance_directory.to_string_lossy();
    let expand = |text: &str| text.replace(INSTANCE_PLACEHOLDER, &replacement);
    stdio.args =
        Secret::new(original.args.expose().iter().map(|argument| expand(argument)).collect());
    stdio.env = Secret::new(
        original.env.expose().iter().map(|(name, value)| (name.clone(), expand(value))).collect(),
    );
    if let Some(cwd) = original.cwd.to_str() {
        stdio.cwd = expand(cwd).into();
    }
    *stdio != original
}

/// Points the variables of `base_env` at `home`, and returns the directories to create. The
/// server's `env` still overrides them.
fn relocate_home(stdio: &mut StdioConfig, home: &Path, server_directory: &Path) -> Vec<PathBuf> {
    let resolve = |variable| resolve_shared_variable(variable, &stdio.base_env);
    let mut shared_paths: Vec<_> = CACHE_VARIABLES.into_iter().filter_map(resolve).collect();
    shared_paths.extend(
        TOOLCHAIN_VARIABLES.into_iter().filter_map(resolve).filter(|(_, path)| path.exists()),
    );

    let windows_variables: &[_] = if cfg!(unix) { &[] } else { &WINDOWS_HOME_VARIABLES };
    let home_paths: Vec<_> = HOME_VARIABLES
        .iter()
        .chain(windows_variables)
        .map(|(name, relative_path)| {
            (*name, resolve_home_path(home, relative_path, server_directory))
        })
        .collect();

    for (name, path) in shared_paths.iter().chain(&home_paths) {
        // npm ignores the case of its variables, so a differently cased one in `env` must not get a
        // duplicate here.
        let is_overridden = name.starts_with("npm_")
            && stdio.env.expose().keys().any(|configured| configured.eq_ignore_ascii_case(name));
        if !is_overridden {
            stdio.base_env.insert((*name).into(), path.to_string_lossy().into());
        }
    }
    home_paths.into_iter().map(|(_, path)| path).collect()
}

/// Returns the variable's name and its default path in the gateway's own environment, `base_env`.
fn resolve_shared_variable(
    (name, base_name, relative_path): SharedVariable,
    base_env: &IndexMap<String, String>,
) -> Option<(&'static str, PathBuf)> {
    let base_path = match base_env.get(base_name) {
        Some(path) => PathBuf::from(path),
        None => {
            let (_, default) = HOME_VARIABLES.into_iter().find(|(name, _)| *name == base_name)?;
            Path::new(base_env.get("HOME")?).join(default)
        }
    };
    Some((name, base_path.join(relative_path)))
}

fn resolve_home_path(home: &Path, relative_path: &str, server_directory: &Path) -> PathBuf {
    let path = home.join(relative_path);
    let can_hold_sockets = |path: &Path| path.as_os_str().len() <= MAX_TEMPORARY_PATH_BYTES;
    if matches!(relative_path, "tmp" | "run") && !can_hold_sockets(&path) {
        let short_path = short_temp_directory(home, server_directory);
        if can_hold_sockets(&short_path) {
            return short_path;
        }
    }
    // Rebuilding the path removes the trailing separator that an empty `relative_path` leaves.
    path.components().collect()
}
