//! Diagnoses the configuration and the servers of a running gateway, and suggests a fix for each problem.

use serde::Serialize;

use super::fixes;
use crate::{
    config::{
        Config, Diagnostic, DiagnosticKind, DisabledReason, Grant, ServerConfig, TransportConfig,
    },
    gateway::{ServerEntry, Snapshot},
    policy::lint::{self, ServerCatalogs},
    upstream::Health,
};

/// `ServerDiagnosis` and `Finding` are serialized as the output of `doctor --json`.
pub struct Diagnosis {
    pub servers: Vec<ServerDiagnosis>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct ServerDiagnosis {
    pub name: String,
    pub status: ServerStatus,
    pub era: Option<&'static str>,
    #[serde(rename = "protocol")]
    pub protocol_version: Option<&'static str>,
    #[serde(rename = "start_ms")]
    pub startup_ms: Option<u64>,
    #[serde(rename = "tools")]
    pub tool_count: Option<usize>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(into = "&'static str")]
pub enum ServerStatus {
    Ok,
    Failed,
    /// The server is not connected until a caller signs in to it.
    PerCaller,
    /// The server is limited to a project that does not contain the working directory.
    OutsideProject,
    Disabled,
}

impl From<ServerStatus> for &'static str {
    fn from(status: ServerStatus) -> &'static str {
        match status {
            ServerStatus::Ok => "ok",
            ServerStatus::Failed => "failed",
            ServerStatus::PerCaller => "per caller",
            ServerStatus::OutsideProject => "for other folders",
            ServerStatus::Disabled => "disabled",
        }
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// The line in the configuration file.
    pub line: Option<usize>,
    pub message: String,
    pub fix: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl Diagnosis {
    /// Diagnoses `snapshot`, in which every server must have started or failed.
    pub fn from_snapshot(snapshot: &Snapshot) -> Diagnosis {
        let config = &snapshot.active_config.config;
        let mut diagnosis = Diagnosis { servers: Vec::new(), findings: Vec::new() };
        diagnosis.add_diagnostics(&config.warnings);
        for entry in &snapshot.servers {
            diagnosis.add_enabled_server(entry);
        }
        diagnosis.servers.extend(config.disabled_servers.iter().map(diagnose_disabled_server));
        let catalogs: Vec<_> = (snapshot.servers.iter())
            .map(|entry| (&*entry.server.name, entry.backend().map(|backend| &*backend.catalog)))
            .collect();
        diagnosis.add_diagnostics(&lint::find_warnings(config, &catalogs));
        diagnosis.add_diagnostics(&snapshot.find_name_collisions());
        diagnosis
    }

    pub fn error_count(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error).count()
    }

    fn add_diagnostics(&mut self, diagnostics: &[Diagnostic]) {
        self.findings.extend(diagnostics.iter().map(Finding::from_diagnostic));
    }

    fn add_enabled_server(&mut self, entry: &ServerEntry) {
        let server = &entry.server;
        // The first status is that of the primary instance.
        let health = entry.instances.statuses().swap_remove(0).health;
        let (status, version) = match health {
            Health::Failed(error) => {
                self.findings.push(Finding {
                    severity: Severity::Error,
                    line: Some(server.line),
                    message: format!("server `{}`: {error}", server.name),
                    fix: fixes::suggest_server_fix(error.cause())
                        .unwrap_or_else(|| fixes::suggest_general_fix(&server.connection.transport))
                        .into(),
                });
                (ServerStatus::Failed, None)
            }
            Health::Running(version) => (ServerStatus::Ok, Some(version)),
            Health::Waiting if server.connection.grant() == Some(Grant::PerCaller) => {
                (ServerStatus::PerCaller, None)
            }
            Health::Waiting => (ServerStatus::Ok, None),
        };
        let startup_duration = entry.instances.primary.report().startup_duration;
        self.servers.push(ServerDiagnosis {
            name: server.name.clone(),
            status,
            era: version.map(|version| version.era().name()),
            protocol_version: version.map(|version| version.as_str()),
            startup_ms: startup_duration.map(|duration| duration.as_millis() as u64),
            tool_count: entry.backend().map(|backend| backend.catalog.tools.len()),
        });
        if let Some(backend) = entry.backend() {
            self.add_diagnostics(&backend.catalog.warnings);
        }
    }
}

impl Finding {
    /// A configuration warning counts as an error if it disables a server or leaves a gap in the policy.
    fn from_diagnostic(diagnostic: &Diagnostic) -> Finding {
        let is_error =
            diagnostic.is_policy_gap || diagnostic.kind == DiagnosticKind::ServerDisabled;
        Finding {
            severity: if is_error { Severity::Error } else { Severity::Warning },
            line: diagnostic.line,
            message: diagnostic.message.clone(),
            fix: fixes::suggest_config_fix(diagnostic).into(),
        }
    }
}

/// Returns the warnings that can be found without starting a server: those of `config`, missing
/// executables, and mismatches with `catalogs`, which has one item for each of `config.servers`.
pub fn find_offline_warnings(config: &Config, catalogs: &ServerCatalogs<'_>) -> Vec<Diagnostic> {
    let mut warnings = config.warnings.clone();
    for (server, (name, catalog)) in config.servers.iter().zip(catalogs) {
        if let TransportConfig::Stdio(stdio) = &server.connection.transport
            && let Err(error) = stdio.find_executable()
        {
            warnings.push(Diagnostic::new(
                &config.path,
                None,
                &format!("server `{name}`: {error}"),
            ));
        }
        if let Some(catalog) = catalog {
            warnings.extend_from_slice(&catalog.warnings);
        }
    }
    warnings.extend(lint::find_warnings(config, catalogs));
    warnings
}

fn diagnose_disabled_server(server: &ServerConfig) -> ServerDiagnosis {
    let status = match server.disabled {
        Some(DisabledReason::OutsideProject) => ServerStatus::OutsideProject,
        Some(DisabledReason::UnresolvedReference) => ServerStatus::Failed,
        _ => ServerStatus::Disabled,
    };
    ServerDiagnosis {
        name: server.name.clone(),
        status,
        era: None,
        protocol_version: None,
        startup_ms: None,
        tool_count: None,
    }
}
