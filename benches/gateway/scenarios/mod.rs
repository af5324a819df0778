//! Wall-clock scenarios, with Trunkline on both cores. Each scenario prints a table.

mod deployment;
mod interference;
mod scaling;

use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use self::deployment::Deployment;
use crate::Result;
use crate::cases::SMALL_CALL_WORKLOAD;
use crate::process::{Process, Stdout};
use crate::protocol::Era;
use crate::trial::BenchContext;
use crate::workload::{UpstreamTransport, Workload};

const RUN_COUNT: usize = 9;

pub async fn run_scenarios(bench: &BenchContext, filters: &[String]) -> Result<()> {
    let selected = crate::select_names(&["start", "interference", "scaling"], filters)?;
    if selected.contains(&"start") {
        println!("\n| Median of {RUN_COUNT} | ms |\n|---|--:|");
        println!(
            "| First `tools/list` of `stdio`, 25 cached stdio servers of 100 tools | {:.1} |",
            measure_first_list(bench).await?
        );
        println!(
            "| Reload that changes one of 100 servers, excluding the debounce interval | {:.1} |",
            measure_reload(bench).await?
        );
    }
    if selected.contains(&"interference") {
        interference::run_scenario(bench).await?;
    }
    if selected.contains(&"scaling") {
        scaling::run_scenario(bench).await?;
    }
    Ok(())
}

fn to_milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

async fn measure_median_ms(mut run_once: impl AsyncFnMut() -> Result<Duration>) -> Result<f64> {
    let mut durations = Vec::new();
    for _ in 0..RUN_COUNT {
        durations.push(run_once().await?);
    }
    Ok(to_milliseconds(*durations.select_nth_unstable(RUN_COUNT / 2).1))
}

async fn measure_first_list(bench: &BenchContext) -> Result<f64> {
    let deployment = Deployment::start(
        bench,
        Workload {
            upstream: UpstreamTransport::Stdio,
            extra_tool_count: 2400,
            ..SMALL_CALL_WORKLOAD
        },
        "",
    )
    .await?;
    let startup_messages = String::from_iter(
        Era::Legacy.build_startup_messages().into_iter().map(|message| message.body + "\n"),
    );
    measure_median_ms(async || {
        let start_time = Instant::now();
        let mut process = Process::start(
            "stdio",
            deployment.build_command(&["stdio"]),
            deployment.home_directory.path(),
            Stdout::Piped,
        )?;
        let mut stdin = process.take_stdin()?;
        let mut stdout = BufReader::with_capacity(1 << 16, process.take_stdout()?);
        stdin.write_all(startup_messages.as_bytes()).await?;
        let mut replies = Vec::new();
        for _response_index in 0..2 {
            stdout.read_until(b'\n', &mut replies).await?;
        }
        let duration = start_time.elapsed();
        process.stop().await?;
        match memchr::memmem::find_iter(&replies, "inputSchema").count() {
            2400.. => Ok(duration),
            count => Err(format!("expected at least 2400 tools, got {count}").into()),
        }
    })
    .await
}

async fn measure_reload(bench: &BenchContext) -> Result<f64> {
    let deployment =
        Deployment::start(bench, Workload { extra_tool_count: 9900, ..SMALL_CALL_WORKLOAD }, "")
            .await?;
    measure_median_ms(async || deployment.time_reload().await).await
}
