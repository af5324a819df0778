//! The context that every table's resolver shares: it expands references and collects diagnostics.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;

use crate::{
    config::{
        diagnostic::Diagnostic,
        environment::{Environment, is_base_variable},
        expand::{Segment, parse_segments},
        files::ConfigFiles,
        raw::{KeyIndex, Span, SpannedString},
    },
    secret,
};

/// The value of `${instance}` until an instance starts and substitutes its directory. No real
/// argument or path can contain it, because it contains NUL characters.
pub const INSTANCE_PLACEHOLDER: &str = "\0instance\0";

/// A group of settings that a command can require without needing the secrets of the others.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ConfigSection {
    /// Patterns, limits, rules and profiles.
    Policy,
    /// `audit.key`
    AuditKey,
    /// `audit.postgres_url`
    Postgres,
    /// `[cluster]`
    Cluster,
}

/// Whether the environment variables that a value refers to are registered as secrets. The contents
/// of `${file:…}` and `${secret:…}` are always registered.
#[derive(Clone, Copy, PartialEq)]
enum Sensitivity {
    Public,
    Sensitive,
}

/// The state of one load. A method that returns `None` has recorded a diagnostic.
pub struct Resolver<'a> {
    pub environment: &'a Environment,
    pub files: &'a mut ConfigFiles,
    /// The variables that every child process inherits.
    pub base_env: IndexMap<String, String>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// References that did not resolve. They become errors, or warnings that disable a server,
    /// once the enclosing table has been resolved.
    pub unresolved: Vec<Diagnostic>,
    pub unresolved_by_section: Vec<(ConfigSection, Diagnostic)>,
    /// The value of `auth.anonymous`.
    pub allows_anonymous: bool,
    /// Whether the value being resolved may contain `${instance}`.
    pub allows_instance_reference: bool,
    /// The text of `gateway.toml`.
    text: &'a str,
    newline_offsets: Vec<usize>,
    /// Built on first use, so that a file without diagnostics is parsed only once.
    key_index: OnceCell<KeyIndex>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        text: &'a str,
        files: &'a mut ConfigFiles,
        environment: &'a Environment,
    ) -> Resolver<'a> {
        Resolver {
            environment,
            files,
            base_env: environment.collect_base_variables(),
            errors: Vec::new(),
            warnings: Vec::new(),
            unresolved: Vec::new(),
            unresolved_by_section: Vec::new(),
            allows_anonymous: false,
            allows_instance_reference: false,
            text,
            newline_offsets: memchr::memchr_iter(b'\n', text.trim_end().as_bytes()).collect(),
            key_index: OnceCell::new(),
        }
    }

    /// Runs `resolve`, and attributes the references that it leaves unresolved to `section`.
    pub fn in_section<T>(
        &mut self,
        section: ConfigSection,
        resolve: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let earlier_count = self.unresolved.len();
        let resolved = resolve(self);
        for diagnostic in &self.unresolved[earlier_count..] {
            self.unresolved_by_section.push((section, diagnostic.clone()));
        }
        resolved
    }

    /// Returns the 1-based number of the line on which `span` starts.
    pub fn find_line(&self, span: Span) -> usize {
        self.newline_offsets.partition_point(|offset| *offset < span.start) + 1
    }

    /// Returns the dotted key at `span`, in backticks.
    pub fn describe_key(&self, span: Span) -> String {
        self.key_index.get_or_init(|| KeyIndex::new(self.text)).describe_span(&span)
    }

    fn make_diagnostic(&self, span: Span, message: &str) -> Diagnostic {
        Diagnostic::new(self.files.path(), Some(self.find_line(span)), message)
    }

    pub fn add_error(&mut self, span: Span, message: &str) -> &mut Diagnostic {
        let diagnostic = self.make_diagnostic(span, message);
        self.errors.push_mut(diagnostic)
    }

    /// Adds an error whose message is the dotted key at `span` followed by `predicate`.
    pub fn add_key_error(&mut self, span: Span, predicate: &str) -> &mut Diagnostic {
        let key = self.describe_key(span.clone());
        self.add_error(span, &format!("{key} {predicate}"))
    }

    /// Adds a warning whose message is the dotted key at `span` followed by `predicate`.
    pub fn add_key_warning(&mut self, span: Span, predicate: &str) -> &mut Diagnostic {
        let key = self.describe_key(span.clone());
        let diagnostic = self.make_diagnostic(span, &format!("{key} {predicate}"));
        self.warnings.push_mut(diagnostic)
    }

    pub fn add_unresolved(&mut self, span: Span, message: &str) -> &mut Diagnostic {
        let diagnostic = self.make_diagnostic(span, message);
        self.unresolved.push_mut(diagnostic)
    }

    /// Expands the references in `value`.
    pub fn expand_string(&mut self, value: &SpannedString) -> Option<String> {
        self.expand_references(value.get_ref(), &value.span(), Sensitivity::Public)
    }

    /// Expands the references in a value that may be a credential, and registers the variables that
    /// it refers to as secrets.
    pub fn expand_sensitive(&mut self, value: &SpannedString) -> Option<String> {
        self.expand_references(value.get_ref(), &value.span(), Sensitivity::Sensitive)
    }

    fn expand_references(
        &mut self,
        text: &str,
        span: &Span,
        sensitivity: Sensitivity,
    ) -> Option<String> {
        match parse_segments(text) {
            Ok(segments) => segments
                .into_iter()
                .map(|segment| self.expand_segment(segment, span, sensitivity))
                .collect(),
            Err(error) => {
                self.add_key_error(span.clone(), &format!("has an invalid reference: {error}"))
                    .set_help(
                        "write ${VAR}, ${VAR:-default}, ${file:PATH} or ${secret:NAME}, \
                         or $$ for a literal dollar sign",
                    );
                None
            }
        }
    }

    fn expand_segment(
        &mut self,
        segment: Segment,
        span: &Span,
        sensitivity: Sensitivity,
    ) -> Option<String> {
        match segment {
            Segment::Literal(text) => Some(text.to_owned()),
            Segment::Project => Some(self.environment.project_directory.display().to_string()),
            Segment::Executable => Some(self.environment.executable.display().to_string()),
            Segment::Instance if self.allows_instance_reference => {
                Some(INSTANCE_PLACEHOLDER.to_owned())
            }
            Segment::Instance => {
                self.add_key_error(span.clone(), "cannot contain ${instance}")
                    .set_help("use ${instance} only in a server's `args`, `env` and `cwd`");
                None
            }
            Segment::File(path) => {
                let contents =
                    self.read_file(&SpannedString::new(span.clone(), path.to_owned()))?;
                secret::register(&contents);
                Some(contents.trim_end_matches('\n').to_owned())
            }
            Segment::Secret(name) => self.read_secret(name, span.clone()),
            Segment::Variable { name, default } => match (self.environment.get(name), default) {
                (None | Some(""), Some(default)) => {
                    self.expand_references(default, span, sensitivity)
                }
                (Some(value), _) => {
                    if sensitivity == Sensitivity::Sensitive && !is_base_variable(name) {
                        secret::register(value);
                    }
                    Some(value.to_owned())
                }
                (None, None) => {
                    self.add_unresolved(span.clone(), &format!("the variable {name} is not set"))
                        .set_help(format!("set it, or give a default: ${{{name}:-…}}"));
                    None
                }
            },
        }
    }

    fn read_secret(&mut self, name: &str, span: Span) -> Option<String> {
        if let Some(store) = &self.environment.secrets {
            let path = store.path(name);
            let contents = self.files.read_text(&path).map_err(Into::into);
            match contents.and_then(|contents| store.decrypt(&contents)) {
                Ok(value) => {
                    secret::register(&value);
                    return Some(value);
                }
                Err(error) if path.exists() => {
                    self.add_unresolved(
                        span,
                        &format!("the secret {name} cannot be read: {error}"),
                    )
                    .set_help(format!(
                        "restore {}, or run `trunkline secret remove {name}` and set it again",
                        path.display()
                    ));
                    return None;
                }
                Err(_) => {}
            }
        }
        self.add_unresolved(span, &format!("the secret {name} is not set"))
            .set_help(format!("run `trunkline secret set {name}`"));
        None
    }

    /// Replaces a leading `~` or `~/` in `text` with the home directory.
    pub fn expand_tilde(&self, text: String) -> String {
        let home = self.environment.get("HOME").or(self.environment.get("USERPROFILE"));
        match (text.strip_prefix('~'), home) {
            (Some(rest), Some(home)) if rest.chars().next().is_none_or(std::path::is_separator) => {
                format!("{home}{rest}")
            }
            _ => text,
        }
    }

    /// Expands `value` to a path. A relative path is resolved against [`Self::config_directory`].
    pub fn expand_path(&mut self, value: &SpannedString) -> Option<PathBuf> {
        let path = self.expand_string(value)?;
        if path.starts_with(INSTANCE_PLACEHOLDER) {
            return Some(path.into());
        }
        Some(self.config_directory().join(self.expand_tilde(path)).components().collect())
    }

    /// The directory that contains `gateway.toml`.
    pub fn config_directory(&self) -> &Path {
        self.files.path().parent().unwrap_or(Path::new(""))
    }

    /// Reads the file whose path is `value`, and adds it to the files that are watched.
    pub fn read_file(&mut self, value: &SpannedString) -> Option<String> {
        let path = self.expand_path(value)?;
        match self.files.read_text(&path) {
            Ok(contents) => Some(contents),
            Err(error) => {
                let key = self.describe_key(value.span());
                self.add_unresolved(
                    value.span(),
                    &format!("cannot read {}: {error}", path.display()),
                )
                .set_help(format!("check the file, or correct its path in {key}"));
                None
            }
        }
    }
}
