//! The paths of each host's configuration files, and the host that a given file belongs to.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::host::Host;
use crate::storage;

/// Each host's project-level file, relative to the project directory.
const PROJECT_FILES: [(Host, &str); 6] = [
    (Host::ClaudeCode, ".mcp.json"),
    (Host::Cursor, ".cursor/mcp.json"),
    (Host::Vscode, ".vscode/mcp.json"),
    (Host::Codex, ".codex/config.toml"),
    (Host::Gemini, ".gemini/settings.json"),
    (Host::Zed, ".zed/settings.json"),
];
/// The path suffixes that identify a user-level file outside its usual location, as in a backup.
const USER_FILE_SUFFIXES: [(Host, &str); 6] = [
    (Host::ClaudeDesktop, "claude_desktop_config.json"),
    (Host::ClaudeCode, ".claude.json"),
    (Host::Vscode, "User/mcp.json"),
    (Host::Vscode, "User/settings.json"),
    (Host::Windsurf, "windsurf/mcp_config.json"),
    (Host::Zed, "zed/settings.json"),
];

#[derive(Clone)]
pub struct HostFile {
    /// `None` if the file belongs to no known host.
    pub host: Option<Host>,
    pub path: PathBuf,
    /// The project directory that the file's servers are limited to. `None` for a user-level file.
    pub project: Option<PathBuf>,
}

impl HostFile {
    /// Whether the gateway's entry can be installed in this file. VS Code reads servers from its
    /// `settings.json` only to migrate them to `mcp.json`.
    pub fn accepts_gateway_entry(&self) -> bool {
        self.host != Some(Host::Vscode) || !self.path.ends_with("settings.json")
    }
}

pub struct HostLocations {
    /// The user's home directory.
    pub home: PathBuf,
}

impl HostLocations {
    /// All user-level files that `host` may have, whether or not they exist. The list is not empty,
    /// and its first element is the file to create if none exists.
    pub fn user_files(&self, host: Host) -> Vec<HostFile> {
        let home = &self.home;
        let paths = match host {
            Host::ClaudeDesktop => self.list_claude_desktop_paths(),
            Host::ClaudeCode => {
                vec![
                    get_path_variable("CLAUDE_CONFIG_DIR")
                        .unwrap_or(home.clone())
                        .join(".claude.json"),
                ]
            }
            Host::Cursor => vec![home.join(".cursor/mcp.json")],
            Host::Vscode => self.list_vscode_paths(),
            Host::Windsurf => vec![
                home.join(".codeium/windsurf/mcp_config.json"),
                home.join(".codeium/mcp_config.json"),
            ],
            Host::Codex => {
                vec![
                    get_path_variable("CODEX_HOME")
                        .unwrap_or(home.join(".codex"))
                        .join("config.toml"),
                ]
            }
            Host::Gemini => vec![self.gemini_directory().join("settings.json")],
            Host::Zed => vec![match env::consts::OS {
                "macos" => home.join(".config/zed/settings.json"),
                "windows" => self.app_config_directory().join("Zed/settings.json"),
                _ => self.app_config_directory().join("zed/settings.json"),
            }],
        };
        paths.into_iter().map(|path| HostFile { host: Some(host), path, project: None }).collect()
    }

    /// The project-level files that exist in `project`.
    pub fn project_files(&self, project: &Path) -> Vec<HostFile> {
        PROJECT_FILES
            .iter()
            .map(|(_, name)| project.join(name))
            .filter(|path| path.is_file())
            .map(|path| self.identify_file(&path))
            // In the home directory, some of these paths are user-level files.
            .filter(|file| file.project.is_some())
            .collect()
    }

    /// Determines the host and the project of the file at `path`.
    pub fn identify_file(&self, path: &Path) -> HostFile {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        if let Ok(canonical_path) = path.canonicalize()
            && let Some(user_file) = Host::all()
                .flat_map(|host| self.user_files(host))
                .find(|file| file.path.canonicalize().is_ok_and(|other| other == canonical_path))
        {
            return user_file;
        }
        let has_suffix = |(_, suffix): &(Host, &str)| path.ends_with(suffix);
        if let Some((host, suffix)) = PROJECT_FILES.into_iter().find(has_suffix) {
            let project = path.ancestors().nth(suffix.split('/').count());
            let project = project.and_then(|directory| directory.canonicalize().ok());
            return HostFile { host: Some(host), path, project };
        }
        let host = USER_FILE_SUFFIXES.into_iter().find(has_suffix).map(|(host, _)| host);
        HostFile { host, path, project: None }
    }

    pub(super) fn claude_directory(&self) -> PathBuf {
        get_path_variable("CLAUDE_CONFIG_DIR").unwrap_or(self.home.join(".claude"))
    }

    pub(super) fn gemini_directory(&self) -> PathBuf {
        get_path_variable("GEMINI_CLI_HOME").unwrap_or(self.home.clone()).join(".gemini")
    }

    /// The directory of an administrator's settings for Claude Code.
    pub(super) fn claude_managed_directory(&self) -> PathBuf {
        get_system_root().join(match env::consts::OS {
            "macos" => "Library/Application Support/ClaudeCode",
            "windows" => r"Program Files\ClaudeCode",
            _ => "etc/claude-code",
        })
    }

    /// The directory of an administrator's settings for Gemini.
    pub(super) fn gemini_managed_directory(&self) -> PathBuf {
        get_system_root().join(match env::consts::OS {
            "macos" => "Library/Application Support/GeminiCli",
            "windows" => r"ProgramData\gemini-cli",
            _ => "etc/gemini-cli",
        })
    }

    /// The directory in which desktop applications store their settings.
    fn app_config_directory(&self) -> PathBuf {
        match env::consts::OS {
            "macos" => self.home.join("Library/Application Support"),
            "windows" => get_path_variable("APPDATA").unwrap_or(self.home.join("AppData/Roaming")),
            _ => get_path_variable("XDG_CONFIG_HOME").unwrap_or(self.home.join(".config")),
        }
    }

    /// On Windows, a Microsoft Store package has its own copy of the file, which comes first.
    fn list_claude_desktop_paths(&self) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        if cfg!(windows)
            && let Some(local_app_data) = get_path_variable("LOCALAPPDATA")
        {
            for package in list_directory(&local_app_data.join("Packages")) {
                let name = package.file_name().unwrap_or_default();
                if name.as_encoded_bytes().starts_with(b"Claude_") {
                    directories.push(package.join("LocalCache/Roaming"));
                }
            }
        }
        directories.push(self.app_config_directory());
        directories
            .into_iter()
            .map(|directory| directory.join("Claude/claude_desktop_config.json"))
            .collect()
    }

    fn list_vscode_paths(&self) -> Vec<PathBuf> {
        let user_directories = ["Code", "Code - Insiders"]
            .map(|edition| self.app_config_directory().join(edition).join("User"));
        let profile_directories = user_directories
            .iter()
            .flat_map(|directory| list_directory(&directory.join("profiles")));
        user_directories
            .iter()
            .cloned()
            .chain(profile_directories)
            .map(|directory| directory.join("mcp.json"))
            .chain(user_directories.iter().map(|directory| directory.join("settings.json")))
            .collect()
    }
}

/// Returns the sorted paths in `directory`, or none if it cannot be read.
pub(super) fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let mut names = storage::list_file_names(directory).unwrap_or_default();
    names.sort();
    names.into_iter().map(|name| directory.join(name)).collect()
}

fn get_system_root() -> PathBuf {
    let default = if cfg!(windows) { r"C:\" } else { "/" };
    get_path_variable("TRUNKLINE_SYSTEM_ROOT").unwrap_or(default.into())
}

/// Returns the environment variable `name` as a path, unless it is unset or empty.
fn get_path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
