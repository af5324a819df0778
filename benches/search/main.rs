//! Measures the token cost and hit rate of search mode on recorded catalogs and labelled queries,
//! through a running `trunkline stdio`.

mod client;
mod data;
mod replay;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, Subcommand};
use serde_json::{Value, json};
use tiktoken_rs::o200k_base_singleton;

use crate::client::Client;
use crate::data::{Query, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SEARCH_MODE: &str = "mode = \"search\"";

/// Measures the token cost and hit rate of search mode.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_subcommand = true)]
struct Options {
    /// A directory with `catalogs/*.json`, `search/*/corpus.json` and `search/*/*.jsonl`
    #[arg(required = true)]
    data: Option<PathBuf>,
    /// The trunkline binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_trunkline"))]
    binary: PathBuf,
    /// Passed by `cargo bench`, and ignored
    #[arg(long = "bench", hide = true)]
    _bench: bool,
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    #[command(hide = true)]
    Replay { file: PathBuf },
}

fn main() -> ExitCode {
    let options = Options::parse();
    let result = match (&options.mode, &options.data) {
        (Some(Mode::Replay { file }), _) => replay::serve(file),
        (None, data) => run_benchmark(&options.binary, &data.clone().unwrap_or_default()),
    };
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_benchmark(binary: &Path, data: &Path) -> Result<()> {
    let catalogs = data::load_catalogs(&data.join("catalogs"))?;
    let datasets = data::load_datasets(&data.join("search"))?;

    println!("| Initial context | Tools | Tool tokens | Instruction tokens |\n|---|--:|--:|--:|");
    let upstream_tools: Vec<Value> =
        catalogs.iter().flat_map(|server| server.tools.clone()).collect();
    let instructions = catalogs.iter().filter_map(|server| server.instructions.as_deref());
    println!(
        "| With no gateway | {} | {} | {} |",
        upstream_tools.len(),
        count_tool_tokens(&upstream_tools),
        instructions.map(count_tokens).sum::<usize>()
    );
    for discovery_config in [
        "mode = \"all\"",
        SEARCH_MODE,
        "mode = \"search\"\nscripts = true\nmax_result_tokens = 8000",
    ] {
        let mut client = Client::start(binary, &catalogs, discovery_config)?;
        let tools = client.list_tools()?;
        let instruction_tokens = count_tokens(&client.fetch_instructions()?);
        println!(
            "| `{}` | {} | {} | {instruction_tokens} |",
            discovery_config.replace('\n', ", "),
            tools.len(),
            count_tool_tokens(&tools)
        );
    }

    println!(
        "\n| Searches of those catalogs | Queries | Median tokens | 95th percentile | Median µs |"
    );
    println!("|---|--:|--:|--:|--:|");
    let mut client = Client::start(binary, &catalogs, SEARCH_MODE)?;
    for (name, queries) in datasets.iter().flat_map(|dataset| &dataset.query_files) {
        let (mut token_counts, mut latencies) = (Vec::new(), Vec::new());
        for query in queries {
            let start = Instant::now();
            let response = client.search_tools(&query.query)?;
            latencies.push(start.elapsed().as_micros() as usize);
            token_counts.push(count_tokens(&response));
        }
        let statistics = [
            compute_percentile(&mut token_counts, 50),
            compute_percentile(&mut token_counts, 95),
            compute_percentile(&mut latencies, 50),
        ];
        println!(
            "| {name} | {} | {} |",
            queries.len(),
            statistics.map(|value| value.to_string()).join(" | ")
        );
    }

    println!("\n| Expected tool | Queries | First, % | In the top five, % |\n|---|--:|--:|--:|");
    let mut scores = Vec::new();
    for dataset in &datasets {
        for (name, queries) in &dataset.query_files {
            let ranks = compute_ranks(binary, &dataset.servers, queries)?;
            let compute_hit_rate = |max_rank| {
                100.0 * ranks.iter().flatten().filter(|rank| **rank < max_rank).count() as f64
                    / ranks.len() as f64
            };
            println!(
                "| {name} | {} | {:.1} | {:.1} |",
                ranks.len(),
                compute_hit_rate(1),
                compute_hit_rate(5)
            );
            scores.push(compute_hit_rate(5));
        }
    }
    println!("| Mean | | | {:.1} |", scores.iter().sum::<f64>() / scores.len() as f64);
    Ok(())
}

/// Returns, for each query, the index of the first result line that names an expected tool.
fn compute_ranks(
    binary: &Path,
    servers: &[Server],
    queries: &[Query],
) -> Result<Vec<Option<usize>>> {
    let mut client = Client::start(binary, servers, SEARCH_MODE)?;
    let exposed = client.fetch_exposed_names()?;
    let compute_rank = |query: &Query| {
        let identities =
            query.expected.iter().map(|identity| format!("{}/{}", identity.server, identity.tool));
        let expected: HashSet<&str> =
            identities.filter_map(|identity| Some(exposed.get(&identity)?.as_str())).collect();
        let response = client.search_tools(&query.query)?;
        Ok(response
            .lines()
            .position(|line| expected.contains(line.split('(').next().unwrap_or(line))))
    };
    queries.iter().map(compute_rank).collect()
}

/// Counts the tokens of each tool's name, description and input schema as compact JSON.
fn count_tool_tokens(tools: &[Value]) -> usize {
    let select_model_fields = |tool: &Value| json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]});
    tools.iter().map(|tool| count_tokens(&select_model_fields(tool).to_string())).sum()
}

fn count_tokens(text: &str) -> usize {
    o200k_base_singleton().encode_ordinary(text).len()
}

fn compute_percentile(values: &mut [usize], percent: usize) -> usize {
    values.sort_unstable();
    values.get(values.len() * percent / 100).copied().unwrap_or(0)
}
