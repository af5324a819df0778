//! Measures the cost of a call through Trunkline, nginx and `mcp-proxy`. Linux only.
//!
//! The proxy is pinned to one core. A closed-loop driver and the mock servers share another. The
//! main metric is the proxy's CPU time per call, as the median of several rounds, with every reply
//! verified. Timings drift, so only ratios from one run are comparable.
//!
//! To add a row to the report, add an entry to [`cases::CASES`]. A new request type also needs a
//! [`workload::Operation`] and a handler in `mock/server.rs`.

mod callers;
mod cases;
mod driver;
mod http;
mod machine;
mod mock;
mod payload;
mod process;
mod protocol;
mod proxy;
mod report;
mod scenarios;
mod support_services;
mod trial;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::cases::{BenchCase, CASES, DEFAULT_CASE_NAMES};
use crate::machine::Cores;
use crate::proxy::Executables;
use crate::report::Results;
use crate::trial::BenchContext;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

/// Measures the cost of a call through Trunkline, nginx and mcp-proxy (Linux only).
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Options {
    /// Run these rows instead of the default set. An exact name selects only that row; any other
    /// value selects every row whose name contains it
    #[arg(value_name = "NAME")]
    filters: Vec<String>,
    /// Run every row instead of the default set
    #[arg(long, conflicts_with_all = ["filters", "scenarios"])]
    all: bool,
    /// Number of rounds; each reported value is the median over the rounds
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Duration of each trial in seconds, excluding the warm-up
    #[arg(long, default_value = "1.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// The seed that the payloads are generated from
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The trunkline binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_trunkline"))]
    binary: PathBuf,
    /// A second trunkline binary, which alternates with --binary and is reported with the ratio
    #[arg(long, value_name = "PATH", conflicts_with = "scenarios")]
    baseline: Option<PathBuf>,
    /// Run the wall-clock scenarios instead of the rows. NAME selects start, interference or scaling
    #[arg(long, alias = "scenes")]
    scenarios: bool,
    /// Passed by `cargo bench`, and ignored
    #[arg(long = "bench", hide = true)]
    _bench: bool,
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    #[command(hide = true)]
    Mock(mock::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let result = match &options.mode {
        Some(Mode::Mock(mock)) => mock::run_server(mock).await,
        // Dropping the future kills its child processes and removes its temporary files.
        None => tokio::select! {
            result = run_benchmark(&options) => result,
            Ok(()) = tokio::signal::ctrl_c() => Err("interrupted".into()),
        },
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run_benchmark(options: &Options) -> Result<()> {
    let cores = Cores::select()?;
    machine::raise_open_file_limit()?;
    let executables = Executables::find(&options.binary, options.baseline.as_deref())?;
    let bench = BenchContext {
        cores,
        executables,
        seed: options.seed,
        duration: options.seconds,
        is_pinned: !options.scenarios,
    };
    if options.scenarios {
        return scenarios::run_scenarios(&bench, &options.filters).await;
    }
    machine::set_cpu_affinity(&[cores.load])?;
    let cases = select_cases(&options.filters, options.all)?;

    let mut trials = Vec::new();
    for trial in cases.iter().flat_map(|case| case.list_trials()) {
        let lacks_redis = trial.workload.feature == workload::Feature::Cluster
            && which::which("redis-server").is_err();
        if bench.executables.is_available(trial.proxy) && !lacks_redis && !trials.contains(&trial) {
            trials.push(trial);
        }
    }

    // Each round runs every trial once, in the reverse order of the previous round, so that drift
    // affects both terms of a ratio equally.
    let mut results = Results::default();
    for round in 1..=options.rounds {
        for &trial in &trials {
            let sample =
                bench.run_trial(trial).await.map_err(|error| format!("{trial}: {error}"))?;
            eprintln!("[{round}/{}] {trial}\n      {sample}", options.rounds);
            results.add_sample(trial, sample);
        }
        trials.reverse();
    }
    report::print_report(&bench, options.rounds, &cases, &results);
    Ok(())
}

fn select_cases(filters: &[String], include_all: bool) -> Result<Vec<&'static BenchCase>> {
    let all_names: Vec<_> = CASES.iter().map(|case| case.name).collect();
    let selected_names = if filters.is_empty() && !include_all {
        DEFAULT_CASE_NAMES.to_vec()
    } else {
        select_names(&all_names, filters)?
    };
    Ok(CASES.iter().filter(|case| selected_names.contains(&case.name)).collect())
}

/// Returns the `names` that `filters` select, or all of them if `filters` is empty. A filter that
/// equals a name selects only that name; any other filter is matched as a substring.
fn select_names<'a>(names: &[&'a str], filters: &[String]) -> Result<Vec<&'a str>> {
    if filters.is_empty() {
        return Ok(names.to_vec());
    }
    let mut selected = Vec::new();
    for filter in filters {
        let matches: Vec<_> = match names.iter().find(|&name| name == filter) {
            Some(&name) => vec![name],
            None => names.iter().copied().filter(|name| name.contains(filter)).collect(),
        };
        if matches.is_empty() {
            return Err(
                format!("no name matches `{filter}`; valid names: {}", names.join(", ")).into()
            );
        }
        selected.extend(matches);
    }
    Ok(selected)
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
