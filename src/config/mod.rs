//! Reads `gateway.toml` and resolves it into a [`Config`] that needs no further validation.
//!
//! The three directories are the stages of that work, and each imports only those above it:
//!
//! - `raw` is the serde model of the file, and the source of its JSON Schema.
//! - `sections` has one resolver per table, which expands references and validates values.
//! - `load` parses the file, runs the resolvers and watches for changes.
//!
//! `edit` modifies the file for the CLI. The other files here are types that the stages share.

mod address;
mod condition;
mod datetime;
mod diagnostic;
pub mod edit;
mod environment;
pub mod expand;
mod files;
mod filter;
mod load;
mod lock;
mod pattern;
mod raw;
mod sections;
pub mod uri;

#[cfg(test)]
mod tests;

pub use self::{
    address::{is_loopback, is_secure_url, parse_http_url},
    condition::{EvaluationError, ReferencedVariables},
    datetime::parse_datetime,
    diagnostic::{ConfigErrors, Diagnostic, DiagnosticKind, find_line_number, suggest_nearest},
    environment::{Environment, SecretReader, TlsLoadMode, is_base_variable},
    files::{ConfigFiles, read_file},
    filter::Filter,
    load::{Config, ConfigWatcher, Fingerprint, short_hash},
    lock::LockFile,
    pattern::Pattern,
    raw::generate_schema,
    sections::{
        admin::AdminConfig,
        audit::{AuditConfig, AuditLevel, OtlpTarget},
        auth::{ApiKeyConfig, OidcConfig},
        cluster::ClusterConfig,
        connection::{ConnectionConfig, Isolation, TransportConfig},
        discovery::{DiscoveryConfig, DiscoveryMode},
        groups::{ANONYMOUS, LOCAL},
        http::{HttpConfig, HttpTransportKind},
        limit::{LimitConfig, LimitScope, Rate},
        listen::{AUTH_REQUIRED_HELP, ListenConfig, parse_listen_address},
        network::NetworkConfig,
        oauth::{Grant, OAuthConfig},
        profile::Profile,
        resolver::{ConfigSection, INSTANCE_PLACEHOLDER},
        rule::{Rule, RuleAction},
        server::{DisabledReason, ServerConfig},
        stdio::{ExecutableError, StdioConfig},
        tool::ToolOverride,
    },
};
