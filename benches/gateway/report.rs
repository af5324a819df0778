//! Reduces the samples to medians and ratios, and prints them as a Markdown table.

use std::collections::HashMap;

use crate::cases::{BenchCase, Metric};
use crate::machine;
use crate::proxy::Proxy;
use crate::trial::{BenchContext, Sample, Trial};

/// Each trial's samples, one per round.
#[derive(Default)]
pub struct Results(HashMap<Trial, Vec<Sample>>);

impl Results {
    pub fn add_sample(&mut self, trial: Trial, sample: Sample) {
        self.0.entry(trial).or_default().push(sample);
    }

    /// Returns the median of `case.metric` over the rounds, or `None` if `proxy` did not run
    /// `case`.
    fn compute_median(&self, case: &BenchCase, proxy: Proxy) -> Option<f64> {
        let get_samples = |proxy| {
            let trial = Trial::new(proxy, case.workload);
            self.0.get(&trial).filter(|_| case.list_trials().any(|required| required == trial))
        };
        let rounds = get_samples(proxy)?.iter();
        let mut values: Vec<f64> = match case.metric {
            Metric::Cpu => rounds.map(|sample| sample.cpu_micros).collect(),
            Metric::Latency => rounds.map(|sample| sample.median_latency_micros).collect(),
            Metric::IdleMemory => rounds.map(|sample| sample.idle_memory_mib).collect(),
            Metric::IdleHeap => rounds.map(|sample| sample.idle_heap_mib).collect(),
            Metric::LoadedMemory => rounds.map(|sample| sample.loaded_memory_mib).collect(),
            Metric::AddedLatency => rounds
                .zip(get_samples(Proxy::Direct)?)
                .map(|(proxied, direct)| {
                    proxied.median_latency_micros - direct.median_latency_micros
                })
                .collect(),
        };
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    }
}

pub fn print_report(bench: &BenchContext, rounds: u8, cases: &[&BenchCase], results: &Results) {
    let has_baseline = bench.executables.is_available(Proxy::Baseline);
    let mut headings = vec!["nginx", "mcp-proxy", "Trunkline", "× nginx", "× mcp-proxy"];
    if has_baseline {
        headings.extend(["Baseline", "× baseline"]);
    }
    println!("\n| Row | CPU µs per call | {} |", headings.join(" | "));
    println!("|---|---|{}", "--:|".repeat(headings.len()));
    for case in cases {
        let cells = format_cells(case, results, has_baseline);
        println!("| `{}` | {} | {} |", case.name, case.title, cells.join(" | "));
    }
    println!(
        "\nMedians of {rounds} rounds of {:?} with seed {}, on one core of: {}.",
        bench.duration,
        bench.seed,
        machine::read_cpu_model()
    );
    println!("Clients and servers are modern unless the row says otherwise.");
    if bench.executables.is_available(Proxy::Nginx) {
        println!("nginx streams bodies through 64 KiB buffers, and does not parse them.");
    }
    if bench.executables.is_available(Proxy::McpProxy) {
        println!("mcp-proxy's servers are always legacy: it supports no other era upstream.");
    }
    for note in bench.executables.describe_missing_peers() {
        println!("{note}");
    }
}

/// Formats the numeric cells of `case`. A cell is empty if its proxy did not run the workload.
fn format_cells(case: &BenchCase, results: &Results, has_baseline: bool) -> Vec<String> {
    let trunkline = results.compute_median(case, Proxy::Trunkline);
    let mcp_proxy = results.compute_median(case, Proxy::McpProxy);
    let nginx_reference =
        results.compute_median(case.nginx_reference.unwrap_or(case), Proxy::Nginx);
    let reference_suffix =
        case.nginx_reference.map(|case| format!(" of `{}`", case.name)).unwrap_or_default();
    let format_ratio = |divisor: Option<f64>| Some(format!("{:.2}", trunkline? / divisor?));
    let mut cells = vec![
        results.compute_median(case, Proxy::Nginx).map(format_number),
        mcp_proxy.map(format_number),
        trunkline.map(format_number),
        format_ratio(nginx_reference).map(|ratio| ratio + &reference_suffix),
        format_ratio(mcp_proxy),
    ];
    if has_baseline {
        let baseline = results.compute_median(case, Proxy::Baseline);
        cells.extend([baseline.map(format_number), format_ratio(baseline)]);
    }
    cells.into_iter().map(Option::unwrap_or_default).collect()
}

fn format_number(value: f64) -> String {
    let decimals = usize::from(value < 100.0);
    format!("{value:.decimals$}")
}
