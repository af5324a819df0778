//! Resolves the keys of a server that has a `command`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::{resolver::Resolver, values::parse_value};
use crate::{
    config::{
        diagnostic::find_line_number,
        environment::is_base_variable,
        pattern::Glob,
        raw::{self, SpannedString},
    },
    secret::{self, Secret},
};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct StdioConfig {
    /// A name to find in PATH, or an absolute path.
    pub command: PathBuf,
    pub args: Secret<Vec<String>>,
    /// The variables that every child process inherits from the gateway.
    pub base_env: IndexMap<String, String>,
    /// The variables from `pass_env`, `env_file` and `env`, in increasing order of precedence.
    pub env: Secret<IndexMap<String, String>>,
    pub cwd: PathBuf,
    /// Whether the primary instance gets its own HOME. That instance supplies the lists for callers
    /// other than `local`, so it must not read the files of the user who runs the gateway.
    pub isolate_primary_home: bool,
}

/// The reason that a server's `command` cannot be started.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ExecutableError {
    /// `command` is an absolute path.
    #[error("`{}` does not exist or is not executable", command.display())]
    NotExecutable { command: PathBuf },
    /// `command` is a name. `search_path` is the value of PATH in the child's environment.
    #[error(
        "`{}` was not found in PATH ({}){}",
        command.display(),
        search_path.as_deref().unwrap_or("not set"),
        get_arguments_hint(command)
    )]
    NotInPath { command: PathBuf, search_path: Option<String> },
}

fn get_arguments_hint(command: &Path) -> &'static str {
    if command.to_string_lossy().contains(' ') {
        "; `command` is only the program, and its arguments go in `args`"
    } else {
        ""
    }
}

impl StdioConfig {
    /// Finds the file that `command` names as a shell would, using the child's PATH.
    pub fn find_executable(&self) -> Result<PathBuf, ExecutableError> {
        let search_path = self
            .env
            .expose()
            .iter()
            .chain(&self.base_env)
            .find(|(name, _)| name.eq_ignore_ascii_case("PATH"))
            .map(|(_, value)| value);
        which::which_in(&self.command, search_path, &self.cwd).map_err(|_| {
            let command = self.command.clone();
            if command.is_absolute() {
                ExecutableError::NotExecutable { command }
            } else {
                ExecutableError::NotInPath { command, search_path: search_path.cloned() }
            }
        })
    }
}

pub fn resolve_stdio(
    resolver: &mut Resolver,
    command: &SpannedString,
    raw: &raw::Server,
) -> Option<StdioConfig> {
    resolver.allows_instance_reference = true;
    let cwd = raw.cwd.as_ref().and_then(|value| resolver.expand_path(value));
    let args = resolve_args(resolver, &raw.args);
    let env = resolve_env(resolver, raw);
    resolver.allows_instance_reference = false;
    Some(StdioConfig {
        command: resolve_command(resolver, command, cwd.as_deref())?,
        args: Secret::new(args),
        base_env: resolver.base_env.clone(),
        env: Secret::new(env),
        cwd: cwd.unwrap_or_else(|| resolver.environment.project_directory.clone()),
        isolate_primary_home: false,
    })
}

/// Leaves a bare name to be found in PATH. A relative path is resolved against the directory of
/// `gateway.toml` or, if it is not there, against `cwd`. The gateway's own working directory is
/// never used, because it may be an untrusted repository.
fn resolve_command(
    resolver: &mut Resolver,
    value: &SpannedString,
    cwd: Option<&Path>,
) -> Option<PathBuf> {
    let command = resolver.expand_string(value)?;
    if command.is_empty() {
        resolver.add_key_error(value.span(), "is empty").set_help("name the program to start");
    }
    let command = resolver.expand_tilde(command);
    if !command.contains(std::path::is_separator) {
        return Some(command.into());
    }
    let mut path = resolver.config_directory().join(&command);
    if let Some(cwd) = cwd
        && !path.exists()
    {
        path = cwd.join(&command);
    }
    Some(path.components().collect())
}

fn resolve_args(resolver: &mut Resolver, values: &[SpannedString]) -> Vec<String> {
    let args: Vec<String> =
        values.iter().filter_map(|value| resolve_arg(resolver, value)).collect();
    let arg_refs: Vec<&str> = args.iter().map(String::as_str).collect();
    for (flag, arg) in secret::pair_flags_with_values(&arg_refs) {
        secret::register_setting(flag, arg);
        // In `--token=…` and `-e API_KEY=…`, the sensitive name is inside the argument.
        if let Some((name, value)) = arg.split_once('=') {
            secret::register_setting(name, value);
        }
    }
    args
}

/// A tilde is expanded only if it is written in the file, and `$~` is a literal tilde.
fn resolve_arg(resolver: &mut Resolver, value: &SpannedString) -> Option<String> {
    let arg = resolver.expand_sensitive(value)?;
    Some(match value.get_ref().as_bytes() {
        [b'~', ..] => resolver.expand_tilde(arg),
        [b'$', b'~', ..] => arg[1..].to_owned(),
        _ => arg,
    })
}

fn resolve_env(resolver: &mut Resolver, raw: &raw::Server) -> IndexMap<String, String> {
    let mut env = resolve_pass_env(resolver, &raw.pass_env);
    if let Some(path) = &raw.env_file {
        env.extend(read_env_file(resolver, path).unwrap_or_default());
    }
    // A value that is not written in `gateway.toml` is treated as a secret, whatever its name.
    for (name, value) in &env {
        if !is_base_variable(name) {
            secret::register(value);
        }
    }
    for (name, value) in &raw.env {
        if name.get_ref().is_empty() || name.get_ref().contains(['=', '\0']) {
            resolver
                .add_key_error(name.span(), "has an invalid variable name")
                .set_help(r#"write each variable as NAME = "value", without `=` in NAME"#);
        }
        if let Some(value) = resolver.expand_sensitive(value) {
            env.insert(name.get_ref().clone(), value);
        }
    }
    for (name, value) in &env {
        secret::register_setting(name, value);
    }
    env
}

fn resolve_pass_env(resolver: &mut Resolver, values: &[SpannedString]) -> IndexMap<String, String> {
    let mut env = IndexMap::new();
    for value in values {
        let help = "write NAME or PREFIX_*";
        let glob = parse_value(resolver, value, "pattern", help, |text| Glob::new(text).ok());
        let Some(glob) = glob else { continue };
        let matching = resolver.environment.variables.iter().filter(|(name, _)| glob.matches(name));
        env.extend(matching.map(|(name, value)| (name.clone(), value.clone())));
    }
    env
}

fn read_env_file(resolver: &mut Resolver, path: &SpannedString) -> Option<Vec<(String, String)>> {
    let contents = resolver.read_file(path)?;
    let error = match dotenvy::from_read_iter(contents.as_bytes()).collect() {
        Ok(variables) => return Some(variables),
        Err(error) => error,
    };
    // The parser's message quotes the line, which may contain a secret, so only its number is used.
    let offset = match &error {
        dotenvy::Error::LineParse(line, _) => contents.find(line.trim()),
        _ => None,
    };
    let line = find_line_number(&contents, offset.unwrap_or(0));
    let key = resolver.describe_key(path.span());
    resolver
        .add_unresolved(path.span(), &format!("cannot parse line {line} of the file in {key}"))
        .set_help("write NAME=value, with quotes around a value that contains spaces");
    None
}
