//! Resolves `[audit]`.

use std::{sync::Arc, time::Duration};

use globset::{Glob, GlobBuilder, GlobSet};
use url::Url;

use super::{
    resolver::{ConfigSection, Resolver},
    values::{parse_nonzero_duration, parse_value, resolve_choice, resolve_secret, resolve_url},
};
use crate::{
    config::raw::{self, BoolOrUrl, Spanned, SpannedString},
    secret::{self, Secret},
};

/// Small enough that the console can scan a whole journal file while it serves a page.
const DEFAULT_FILE_SIZE: u64 = 32 << 20;
const DEFAULT_REDACT_GLOBS: [&str; 12] = [
    "*password*",
    "*passwd*",
    "*passphrase*",
    "*secret",
    "*token",
    "*api?key",
    "*apikey",
    "*private*key",
    "*secret*key",
    "*cookie",
    "*credentials",
    "authorization",
];
const SIZE_UNITS: [(&str, u64); 6] = [
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
];
const OTLP_ENDPOINT_VARIABLES: [&str; 2] =
    ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"];

#[derive(Debug, Clone)]
pub struct AuditConfig {
    pub enabled: bool,
    pub record: AuditLevel,
    /// Matches the names of JSON fields whose values are not recorded.
    pub redact: Arc<GlobSet>,
    /// `None` keeps records forever.
    pub retain: Option<Duration>,
    /// The size in bytes at which the journal continues in a new file.
    pub file_size: u64,
    pub key: Option<Secret<String>>,
    pub former_keys: Vec<Secret<String>>,
    pub stdout: bool,
    pub otlp: Option<OtlpTarget>,
    pub postgres: Option<Secret<tokio_postgres::Config>>,
}

/// How much of a call is recorded. Each level includes the previous one.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum AuditLevel {
    Metadata,
    Arguments,
    Results,
}

/// The collector to which audit records are exported.
#[derive(Debug, Clone)]
pub enum OtlpTarget {
    /// The collector that `telemetry.otlp_endpoint` or the `OTEL_*` variables name.
    TelemetryEndpoint,
    Url(Secret<Url>),
}

impl AuditLevel {
    /// The level's name in the configuration and in journal records.
    pub fn name(self) -> &'static str {
        match self {
            AuditLevel::Metadata => "metadata",
            AuditLevel::Arguments => "arguments",
            AuditLevel::Results => "results",
        }
    }
}

impl Default for AuditConfig {
    fn default() -> AuditConfig {
        AuditConfig {
            enabled: true,
            record: AuditLevel::Metadata,
            redact: build_glob_set(DEFAULT_REDACT_GLOBS.into_iter().filter_map(parse_glob)),
            retain: None,
            file_size: DEFAULT_FILE_SIZE,
            key: None,
            former_keys: Vec::new(),
            stdout: false,
            otlp: None,
            postgres: None,
        }
    }
}

pub fn resolve_audit(
    resolver: &mut Resolver,
    raw: &raw::Audit,
    has_telemetry_endpoint: bool,
) -> AuditConfig {
    let default = AuditConfig::default();
    let redact = raw.redact.as_ref().map(|values| {
        build_glob_set(values.iter().filter_map(|value| {
            parse_value(resolver, value, "pattern", r#"write it as "*password*""#, parse_glob)
        }))
    });
    let retain = raw.retain.as_ref().and_then(|value| {
        let help = r#"write it as "90d" or "7y""#;
        parse_value(resolver, value, "duration", help, parse_nonzero_duration)
    });
    let file_size = raw.file_size.as_ref().and_then(|value| {
        parse_value(resolver, value, "size", r#"write it as "32MiB""#, parse_byte_size)
    });
    let otlp = raw
        .otlp
        .as_ref()
        .and_then(|value| resolve_otlp_target(resolver, value, has_telemetry_endpoint));
    let key = resolver.in_section(ConfigSection::AuditKey, |resolver| {
        resolve_secret(resolver, raw.key.as_ref()?)
    });
    let postgres = resolver.in_section(ConfigSection::Postgres, |resolver| {
        resolve_postgres_url(resolver, raw.postgres_url.as_ref()?)
    });
    let record = resolve_audit_level(resolver, raw.record.as_ref());
    let former_keys =
        raw.former_keys.iter().filter_map(|value| resolve_secret(resolver, value)).collect();
    AuditConfig {
        enabled: raw.enabled.unwrap_or(default.enabled),
        record: record.unwrap_or(default.record),
        redact: redact.unwrap_or(default.redact),
        retain,
        file_size: file_size.unwrap_or(default.file_size),
        key,
        former_keys,
        stdout: raw.stdout,
        otlp,
        postgres,
    }
}

/// Resolves a `record` key. Returns `None` if the key is absent.
pub fn resolve_audit_level(
    resolver: &mut Resolver,
    value: Option<&SpannedString>,
) -> Option<AuditLevel> {
    let choices = [AuditLevel::Metadata, AuditLevel::Arguments, AuditLevel::Results]
        .map(|level| (level.name(), level));
    value.is_some().then(|| resolve_choice(resolver, value, &choices))
}

fn resolve_otlp_target(
    resolver: &mut Resolver,
    value: &Spanned<BoolOrUrl>,
    has_telemetry_endpoint: bool,
) -> Option<OtlpTarget> {
    match value.get_ref() {
        BoolOrUrl::Bool(false) => None,
        BoolOrUrl::Bool(true) => {
            let environment = resolver.environment;
            let has_collector = has_telemetry_endpoint
                || OTLP_ENDPOINT_VARIABLES.iter().any(|name| environment.get(name).is_some());
            if !has_collector && !environment.without_secrets {
                resolver
                    .add_key_error(value.span(), "is true, but no collector is configured")
                    .set_help("set it to a collector's URL, or set `telemetry.otlp_endpoint`");
            }
            Some(OtlpTarget::TelemetryEndpoint)
        }
        BoolOrUrl::Url(url) => {
            resolve_url(resolver, &Spanned::new(value.span(), url.clone())).map(OtlpTarget::Url)
        }
    }
}

fn resolve_postgres_url(
    resolver: &mut Resolver,
    value: &SpannedString,
) -> Option<Secret<tokio_postgres::Config>> {
    // tokio-postgres rejects these two modes. They are equivalent to `require` here, because the
    // exporter verifies the certificate of every TLS connection.
    let url = resolver
        .expand_sensitive(value)?
        .replace("sslmode=verify-full", "sslmode=require")
        .replace("sslmode=verify-ca", "sslmode=require");
    let parsed = url.trim().parse::<tokio_postgres::Config>().ok();
    let Some(postgres) = parsed.filter(|postgres| !postgres.get_hosts().is_empty()) else {
        resolver
            .add_key_error(value.span(), "is not a valid PostgreSQL URL")
            .set_help("write it as postgres://user:password@host/database");
        return None;
    };
    secret::register(&String::from_utf8_lossy(postgres.get_password().unwrap_or_default()));
    Some(Secret::new(postgres))
}

fn parse_glob(text: &str) -> Option<Glob> {
    GlobBuilder::new(text).case_insensitive(true).build().ok()
}

fn build_glob_set(globs: impl Iterator<Item = Glob>) -> Arc<GlobSet> {
    Arc::new(GlobSet::new(globs).expect("each glob has been parsed"))
}

/// Parses a nonzero size with a unit, such as `32MiB`.
fn parse_byte_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
    let (_, unit_bytes) =
        SIZE_UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<u64>().ok()?.checked_mul(unit_bytes).filter(|bytes| *bytes > 0)
}
