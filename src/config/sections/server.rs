//! Resolves `[servers.NAME]`.

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;

use super::{
    audit::{AuditLevel, resolve_audit_level},
    connection::{ConnectionConfig, Isolation, TransportConfig, resolve_transport},
    http::HttpTransportKind,
    network::NetworkConfig,
    oauth::Grant,
    resolver::{ConfigSection, Resolver},
    stdio::StdioConfig,
    tool::{ToolOverride, resolve_prefix, resolve_tool_override},
    values::{resolve_choice, resolve_duration, resolve_nonzero, resolve_unqualified_patterns},
};
use crate::{
    config::{
        diagnostic::DiagnosticKind,
        filter::Filter,
        lock::{ApprovedTools, LockFile},
        pattern::Pattern,
        raw::{self, SpannedString},
    },
    protocol::Era,
    secret,
};

/// Long enough for `npx` or `uvx` to download a server on first use.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_INPUT_TIMEOUT: Duration = Duration::from_secs(600);

const ERAS: [(&str, Option<Era>); 3] =
    [("auto", None), ("legacy", Some(Era::Legacy)), ("modern", Some(Era::Modern))];
const ISOLATIONS: [(&str, Isolation); 3] =
    [("caller", Isolation::Caller), ("shared", Isolation::Shared), ("session", Isolation::Session)];

#[derive(Debug, Clone, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    pub line: usize,
    pub disabled: Option<DisabledReason>,
    /// `None` derives the prefix from `name`.
    pub prefix: Option<String>,
    pub connection: ConnectionConfig,
    pub start_timeout: Duration,
    /// The timeout of a call.
    pub timeout: Duration,
    /// The key `question_timeout`: how long a client has to respond to an input request.
    pub input_timeout: Duration,
    pub isolation: Isolation,
    pub max_instances: Option<usize>,
    pub idle_timeout: Option<Duration>,
    /// The key `record`, which overrides `audit.record`.
    pub audit_level: Option<AuditLevel>,
    /// Whether this is the single server of `stdio --url`.
    pub is_bridged: bool,
    pub filter: Filter,
    /// `None` if there is no lock file.
    pub approved_tools: Option<ApprovedTools>,
    /// The tools that are read-only. `None` uses the server's own hints.
    pub read_tools: Option<Vec<Pattern>>,
    /// The overrides, by the tool's upstream name.
    pub tools: IndexMap<String, ToolOverride>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DisabledReason {
    /// The server has `enabled = false`.
    Explicit,
    /// A reference in the server's table does not resolve.
    UnresolvedReference,
    /// `projects` or `except_projects` excludes the directory in which the gateway was started.
    OutsideProject,
}

/// `resolver.unresolved` must be empty on entry, because its contents disable this server.
pub fn resolve_server(
    resolver: &mut Resolver,
    name: &SpannedString,
    raw: &raw::Server,
    network: &NetworkConfig,
    lock: Option<&LockFile>,
) -> ServerConfig {
    if name.get_ref().is_empty() || name.get_ref().contains('/') {
        resolver
            .add_error(name.span(), &format!("the server name `{name}` is empty or contains `/`"))
            .set_help("rename the server; in patterns, `/` separates the server from the tool");
    }
    let era = resolve_choice(resolver, raw.protocol.as_ref(), &ERAS);
    // Without a transport, the server is disabled or has an error, so the default is never started.
    let transport = resolve_transport(resolver, name, raw, network)
        .unwrap_or_else(|| TransportConfig::Stdio(StdioConfig::default()));
    let mut server = ServerConfig {
        name: name.get_ref().clone(),
        line: resolver.find_line(name.span()),
        disabled: None,
        prefix: raw.prefix.as_ref().and_then(|value| resolve_prefix(resolver, value)),
        connection: ConnectionConfig { transport, era },
        start_timeout: resolve_duration(resolver, raw.start_timeout.as_ref())
            .unwrap_or(DEFAULT_START_TIMEOUT),
        timeout: resolve_duration(resolver, raw.timeout.as_ref()).unwrap_or(DEFAULT_CALL_TIMEOUT),
        input_timeout: resolve_duration(resolver, raw.question_timeout.as_ref())
            .unwrap_or(DEFAULT_INPUT_TIMEOUT),
        filter: resolver
            .in_section(ConfigSection::Policy, |resolver| resolve_filter(resolver, raw)),
        read_tools: resolver.in_section(ConfigSection::Policy, |resolver| {
            Some(resolve_unqualified_patterns(resolver, raw.read_tools.as_ref()?))
        }),
        tools: raw
            .tools
            .iter()
            .map(|(name, tool)| (name.get_ref().clone(), resolve_tool_override(resolver, tool)))
            .collect(),
        isolation: resolve_choice(resolver, raw.isolation.as_ref(), &ISOLATIONS),
        audit_level: resolve_audit_level(resolver, raw.record.as_ref()),
        max_instances: resolve_nonzero(resolver, raw.max_instances.as_ref())
            .map(|count| count.get() as usize),
        idle_timeout: resolve_duration(resolver, raw.idle_timeout.as_ref()),
        is_bridged: false,
        approved_tools: lock.map(|lock| lock.collect_approved_tools(name.get_ref())),
    };
    check_conflicting_keys(resolver, &server, raw);
    server.disabled = resolve_disabled_reason(resolver, &server.name, raw);
    server
}

fn resolve_filter(resolver: &mut Resolver, raw: &raw::Server) -> Filter {
    Filter {
        allow: raw.allow.as_ref().map(|values| resolve_unqualified_patterns(resolver, values)),
        deny: resolve_unqualified_patterns(resolver, &raw.deny),
        ..Filter::default()
    }
}

fn check_conflicting_keys(resolver: &mut Resolver, server: &ServerConfig, raw: &raw::Server) {
    if let Some(value) = &raw.transport
        && let TransportConfig::Http(http) = &server.connection.transport
        && http.transport_kind == Some(HttpTransportKind::Sse)
        && server.connection.era == Some(Era::Modern)
    {
        resolver
            .add_key_error(value.span(), r#"is "sse", which protocol = "modern" does not support"#)
            .set_help("remove `protocol` or `transport`");
    }
    if let Some(value) = &raw.isolation
        && server.connection.grant() == Some(Grant::PerCaller)
        && server.isolation != Isolation::Caller
    {
        let predicate = format!(
            r#"is "{value}", but grant = "per-caller" needs a separate instance for each caller"#
        );
        resolver.add_key_error(value.span(), &predicate).set_help("remove `isolation`");
    }
}

/// Consumes the server's unresolved references, so this must run after its other keys are resolved.
/// The references become warnings only if they are the reason that the server is disabled.
fn resolve_disabled_reason(
    resolver: &mut Resolver,
    name: &str,
    raw: &raw::Server,
) -> Option<DisabledReason> {
    let is_in_scope = is_offered_in_project(resolver, raw);
    let unresolved = std::mem::take(&mut resolver.unresolved);
    if raw.enabled == Some(false) {
        return Some(DisabledReason::Explicit);
    }
    if !is_in_scope {
        return Some(DisabledReason::OutsideProject);
    }
    if unresolved.is_empty() {
        return None;
    }
    if !resolver.environment.without_secrets {
        let prefix = format!("server `{}` is disabled: ", secret::escape_controls(name));
        for mut diagnostic in unresolved {
            diagnostic.message.insert_str(0, &prefix);
            resolver.warnings.push(diagnostic.with_kind(DiagnosticKind::ServerDisabled));
        }
    }
    Some(DisabledReason::UnresolvedReference)
}

fn is_offered_in_project(resolver: &mut Resolver, raw: &raw::Server) -> bool {
    raw.projects.as_ref().is_none_or(|directories| contains_project(resolver, directories))
        && !contains_project(resolver, &raw.except_projects)
}

/// Whether the project directory is in or below one of `directories`. `serve` has no project.
fn contains_project(resolver: &mut Resolver, directories: &[SpannedString]) -> bool {
    let directories: Vec<_> =
        directories.iter().filter_map(|value| resolver.expand_path(value)).collect();
    if resolver.environment.is_serving || directories.is_empty() {
        return false;
    }
    let canonicalize = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let project = canonicalize(resolver.environment.project_directory.clone());
    directories.into_iter().any(|directory| project.starts_with(canonicalize(directory)))
}
