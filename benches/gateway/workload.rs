//! The traffic of one trial: the operation, the eras and the transports.

use std::fmt;

use clap::ValueEnum;

use crate::payload::{Tool, catalog};
use crate::protocol::Era;

/// The mock server that provides every [`Tool`].
pub const TOOL_SERVER_NAME: &str = "work";

const LISTED_TOOL_COUNT: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Workload {
    pub operation: Operation,
    pub client_transport: ClientTransport,
    pub client_era: Era,
    pub upstream: UpstreamTransport,
    pub server_era: Era,
    /// The number of concurrent calls: one connection each over HTTP, or multiplexed over stdio.
    pub in_flight: usize,
    pub feature: Feature,
    /// The number of tools on additional servers that `operation` does not use.
    pub extra_tool_count: usize,
}

/// The gateway feature under test. Every variant has an allowlist, a profile and a rate limit, and
/// all but `JournalDisabled` write the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    Key,
    /// This many API keys, used in rotation, and 100 rules that match other tools.
    ManyKeys(usize),
    /// A signed token for each connection.
    Oidc,
    /// One key, and a rule that reads an argument of each call.
    Rule,
    /// One key, with the journal off.
    JournalDisabled,
    /// One key, with the admin listener enabled, which enables metrics.
    Metrics,
    /// One key, with each call's spans sent to a collector.
    Tracing,
    /// One key, over TLS.
    Tls,
    /// One key, and a daily limit, which is persisted in a file.
    DailyLimit,
    /// One key, with the limit kept in Redis.
    Cluster,
}

/// The request that the driver repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Call(Tool),
    /// A small call whose server sends progress notifications before the response.
    Progress,
    Read,
    List,
    /// `search_tools` over this many tools.
    Search(usize),
    /// A small call through `call_tool`.
    IndirectCall,
    /// A script that makes one small call.
    Script,
}

/// The transport between the driver and the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientTransport {
    Http,
    Stdio,
}

/// The transport between the proxy and the mock servers, including the HTTP response format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum UpstreamTransport {
    Json,
    Sse,
    Stdio,
}

impl Workload {
    pub fn list_server_names(self) -> Vec<String> {
        [self.operation.list_server_names(), catalog::list_server_names(self.extra_tool_count)]
            .concat()
    }
}

impl Operation {
    /// Returns the names of the mock servers that this operation needs.
    pub fn list_server_names(self) -> Vec<String> {
        match self {
            Operation::List => catalog::list_server_names(LISTED_TOOL_COUNT),
            Operation::Search(tool_count) => catalog::list_server_names(tool_count),
            _ => vec![TOOL_SERVER_NAME.to_owned()],
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Workload {
            operation,
            client_transport,
            client_era,
            upstream,
            server_era,
            in_flight,
            feature,
            extra_tool_count,
        } = self;
        write!(formatter, "{operation:?} × {in_flight}, {feature:?}, ")?;
        write!(
            formatter,
            "{client_era:?} {client_transport:?} client, {server_era:?} {upstream:?} server, {extra_tool_count} other tools"
        )
    }
}
