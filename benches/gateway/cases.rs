//! The benchmark cases. Each is one row of the report.

use crate::payload::Tool;
use crate::protocol::Era;
use crate::proxy::Proxy::{self, Baseline, Direct, McpProxy, Nginx, Trunkline};
use crate::trial::Trial;
use crate::workload::{ClientTransport, Feature, Operation, UpstreamTransport, Workload};

pub struct BenchCase {
    /// The name that command-line filters match.
    pub name: &'static str,
    pub title: &'static str,
    pub workload: Workload,
    pub metric: Metric,
    /// The other proxies that run the workload.
    pub peers: &'static [Proxy],
    /// The case whose nginx result is the divisor of the ratio, if nginx does not run this case.
    pub nginx_reference: Option<&'static BenchCase>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// The proxy's CPU time per call, in µs.
    Cpu,
    /// The median latency minus that of a direct call, in µs.
    AddedLatency,
    /// The median latency, in µs.
    Latency,
    /// Resident memory before the first connection, in MiB.
    IdleMemory,
    /// Idle resident memory excluding file mappings, in MiB.
    IdleHeap,
    /// Resident memory at the end of the trial, in MiB.
    LoadedMemory,
}

/// The cases that run without `--all` or a filter.
pub const DEFAULT_CASE_NAMES: [&str; 12] = [
    "small",
    "small-modern-legacy",
    "small-legacy-modern",
    "small-legacy-legacy",
    "small-stdio",
    "small-tls",
    "text",
    "rows",
    "list",
    "front-small",
    "latency",
    "memory-heap",
];

pub const SMALL_CALL_WORKLOAD: Workload = Workload {
    operation: Operation::Call(Tool::Small),
    client_transport: ClientTransport::Http,
    client_era: Era::Modern,
    upstream: UpstreamTransport::Json,
    server_era: Era::Modern,
    in_flight: 32,
    feature: Feature::Key,
    extra_tool_count: 0,
};

const fn build_large_workload(operation: Operation) -> Workload {
    Workload { operation, in_flight: 4, ..SMALL_CALL_WORKLOAD }
}

const fn build_sequential_workload(operation: Operation) -> Workload {
    Workload { operation, in_flight: 1, ..SMALL_CALL_WORKLOAD }
}

const fn build_stdio_workload(workload: Workload) -> Workload {
    Workload {
        client_transport: ClientTransport::Stdio,
        upstream: UpstreamTransport::Stdio,
        ..workload
    }
}

const SMALL_CASE: BenchCase =
    BenchCase::new("small", "Small call, HTTP upstream, 32 connections", SMALL_CALL_WORKLOAD)
        .with_peers(&[Nginx, McpProxy]);

const TEXT_CASE: BenchCase = BenchCase::new(
    "text",
    "1 MiB of text with escapes, 4 connections",
    build_large_workload(Operation::Call(Tool::Text)),
)
.with_peers(&[Nginx, McpProxy]);

pub const CASES: &[BenchCase] = &[
    SMALL_CASE,
    BenchCase::new(
        "small-modern-legacy",
        "Small call, modern client, legacy server",
        Workload { server_era: Era::Legacy, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[McpProxy])
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-legacy-modern",
        "Small call, legacy client, modern server",
        Workload { client_era: Era::Legacy, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-legacy-legacy",
        "Small call, legacy client, legacy server",
        Workload { client_era: Era::Legacy, server_era: Era::Legacy, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[McpProxy])
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-sse",
        "Small call, answered as an SSE stream",
        Workload { upstream: UpstreamTransport::Sse, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "small-stdio",
        "Small call, stdio upstream, 32 connections",
        Workload { upstream: UpstreamTransport::Stdio, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[McpProxy])
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "progress",
        "Small call with three progress notifications, 32 connections",
        Workload {
            operation: Operation::Progress,
            upstream: UpstreamTransport::Sse,
            ..SMALL_CALL_WORKLOAD
        },
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "read",
        "A resource of 4 KiB by its template, 32 connections",
        Workload { operation: Operation::Read, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "small-unrecorded",
        "Small call, with the journal off",
        Workload { feature: Feature::JournalDisabled, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new("small-journal", "Small call, with the journal on", SMALL_CALL_WORKLOAD)
        .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-metrics",
        "Small call, with metrics on",
        Workload { feature: Feature::Metrics, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-crowd",
        "Small call, 1,000 callers and 100 rules that do not match",
        Workload { feature: Feature::ManyKeys(1000), ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-oidc",
        "Small call with an OIDC token",
        Workload { feature: Feature::Oidc, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-rule",
        "Small call with a rule on its arguments",
        Workload { feature: Feature::Rule, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-traced",
        "Small call, with traces and metrics over OTLP",
        Workload { feature: Feature::Tracing, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-tls",
        "Small call over TLS",
        Workload { feature: Feature::Tls, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-daily",
        "Small call under a daily limit",
        Workload { feature: Feature::DailyLimit, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-redis",
        "Small call, with its limit in Redis",
        Workload { feature: Feature::Cluster, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-catalog",
        "Small call among 50,000 tools",
        Workload { extra_tool_count: 50_000, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "small-1000",
        "Small call, 1,000 connections",
        Workload { in_flight: 1000, ..SMALL_CALL_WORKLOAD },
    )
    .with_peers(&[Nginx]),
    TEXT_CASE,
    BenchCase::new(
        "rows",
        "1 MB of structured rows, 4 connections",
        build_large_workload(Operation::Call(Tool::Rows)),
    )
    .with_peers(&[Nginx, McpProxy]),
    BenchCase::new(
        "rows-10",
        "10 MB of structured rows, 4 connections",
        build_large_workload(Operation::Call(Tool::LargeRows)),
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "upload",
        "1 MiB request, 4 connections",
        build_large_workload(Operation::Call(Tool::Upload)),
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "upload-10",
        "10 MiB request, 4 connections",
        build_large_workload(Operation::Call(Tool::LargeUpload)),
    )
    .with_peers(&[Nginx]),
    BenchCase::new(
        "list",
        "`tools/list`, 10 servers of 100 tools, 4 connections",
        build_large_workload(Operation::List),
    )
    .with_peers(&[McpProxy])
    .with_nginx_reference(&TEXT_CASE),
    BenchCase::new(
        "front-small",
        "Small call, stdio on both sides, 32 in flight",
        build_stdio_workload(SMALL_CALL_WORKLOAD),
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "front-text",
        "1 MiB of text, stdio on both sides, 4 in flight",
        build_stdio_workload(TEXT_CASE.workload),
    )
    .with_nginx_reference(&TEXT_CASE),
    BenchCase::new(
        "latency",
        "Added latency, one connection (median µs)",
        build_sequential_workload(SMALL_CALL_WORKLOAD.operation),
    )
    .with_metric(Metric::AddedLatency)
    .with_peers(&[Direct, Nginx, McpProxy]),
    BenchCase::new(
        "search-500",
        "A search among 500 tools (median µs)",
        build_sequential_workload(Operation::Search(500)),
    )
    .with_metric(Metric::Latency),
    BenchCase::new(
        "search-10000",
        "A search among 10,000 tools (median µs)",
        build_sequential_workload(Operation::Search(10_000)),
    )
    .with_metric(Metric::Latency),
    BenchCase::new(
        "wrapped",
        "Small call through `call_tool`, 32 connections",
        Workload { operation: Operation::IndirectCall, ..SMALL_CALL_WORKLOAD },
    )
    .with_nginx_reference(&SMALL_CASE),
    BenchCase::new(
        "script",
        "A script that makes one small call (median µs)",
        build_sequential_workload(Operation::Script),
    )
    .with_metric(Metric::Latency),
    BenchCase::new("memory-idle", "Memory, idle (MiB)", SMALL_CALL_WORKLOAD)
        .with_metric(Metric::IdleMemory)
        .with_peers(&[Nginx, McpProxy]),
    BenchCase::new("memory-heap", "Heap, idle (MiB)", SMALL_CALL_WORKLOAD)
        .with_metric(Metric::IdleHeap)
        .with_peers(&[Nginx, McpProxy]),
    BenchCase::new("memory-loaded", "Memory, under small calls (MiB)", SMALL_CALL_WORKLOAD)
        .with_metric(Metric::LoadedMemory)
        .with_peers(&[Nginx, McpProxy]),
];

impl BenchCase {
    const fn new(name: &'static str, title: &'static str, workload: Workload) -> BenchCase {
        BenchCase { name, title, workload, metric: Metric::Cpu, peers: &[], nginx_reference: None }
    }

    const fn with_metric(self, metric: Metric) -> BenchCase {
        BenchCase { metric, ..self }
    }

    const fn with_peers(self, peers: &'static [Proxy]) -> BenchCase {
        BenchCase { peers, ..self }
    }

    const fn with_nginx_reference(self, reference: &'static BenchCase) -> BenchCase {
        BenchCase { nginx_reference: Some(reference), ..self }
    }

    /// Lists the trials that this case needs. `Baseline` is adjacent to `Trunkline`, so that the
    /// two binaries run under the same conditions.
    pub fn list_trials(&self) -> impl Iterator<Item = Trial> {
        let reference = self.nginx_reference.map(|case| Trial::new(Nginx, case.workload));
        let proxies = self.peers.iter().chain(&[Baseline, Trunkline]);
        reference.into_iter().chain(proxies.map(|&proxy| Trial::new(proxy, self.workload)))
    }
}
