//! Measures the latency of fixed-rate small calls while an expensive operation runs repeatedly.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, interval_at};

use super::deployment::{CONSOLE_CONFIG, Deployment, SEARCH_CONFIG, time_exchange};
use super::to_milliseconds;
use crate::Result;
use crate::cases::SMALL_CALL_WORKLOAD;
use crate::http::HttpConnection;
use crate::payload::Tool;
use crate::trial::BenchContext;
use crate::workload::Workload;

const CALL_INTERVAL: Duration = Duration::from_millis(2);
/// Connections send in rotation. Latency is measured from the scheduled send time, so it includes
/// up to 1 ms of timer delay.
const CONNECTION_COUNT: u32 = 25;
const CALL_COUNT: u32 = 2000;
/// The number of calls written to the journal before the console search is measured.
const RECORDED_CALL_COUNT: usize = 100_000;

pub async fn run_scenario(bench: &BenchContext) -> Result<()> {
    let deployment = Deployment::start(
        bench,
        Workload { extra_tool_count: 10_000, ..SMALL_CALL_WORKLOAD },
        &[CONSOLE_CONFIG, SEARCH_CONFIG].concat(),
    )
    .await?;
    let [small_call, large_result_call, large_upload_call] =
        [Tool::Small, Tool::LargeRows, Tool::LargeUpload]
            .map(|tool| deployment.build_tool_call(tool));
    let search = deployment.build_named_call("search_tools", json!({"query": "list the invoices"}));
    let script = deployment.build_named_call(
        "run_script",
        json!({"code": "let sum = 0; for (let n = 0; n < 1e7; n++) sum += n; return sum"}),
    );
    try_join_all((0..CONNECTION_COUNT).map(async |_| {
        let mut connection =
            HttpConnection::connect(deployment.proxy.endpoint.address, None).await?;
        for _ in 0..RECORDED_CALL_COUNT / CONNECTION_COUNT as usize {
            time_exchange(&mut connection, &small_call).await?;
        }
        Result::Ok(())
    }))
    .await?;
    // Warm-up: the mock generates these payloads on first use.
    deployment.time_request(&large_result_call).await?;
    deployment.time_request(&large_upload_call).await?;
    println!(
        "\n| 500 small calls a second, among 10,000 tools, concurrent with | Completed | Median ms | 99th percentile | Maximum |\n|---|--:|--:|--:|--:|"
    );
    measure_interference(&deployment, "Nothing", async || {
        tokio::time::sleep(CALL_INTERVAL * CALL_COUNT).await;
        Ok(Duration::ZERO)
    })
    .await?;
    measure_interference(&deployment, "Reloads", async || deployment.time_reload().await).await?;
    measure_interference(&deployment, "Reloads, each with an index build", async || {
        deployment.time_reload().await?;
        deployment.time_request(&search).await
    })
    .await?;
    measure_interference(&deployment, "10 MB results", async || {
        deployment.time_request(&large_result_call).await
    })
    .await?;
    measure_interference(&deployment, "10 MiB requests", async || {
        deployment.time_request(&large_upload_call).await
    })
    .await?;
    measure_interference(&deployment, "Scripts that compute", async || {
        deployment.time_request(&script).await
    })
    .await?;
    measure_interference(&deployment, "Searches of 100,000 records in the console", async || {
        deployment.time_page("/calls?outcome=timeout").await
    })
    .await
}

async fn measure_interference(
    deployment: &Deployment<'_>,
    title: &str,
    run_background_work: impl AsyncFn() -> Result<Duration>,
) -> Result<()> {
    let address = deployment.proxy.endpoint.address;
    let request = deployment.build_tool_call(Tool::Small);
    let client_thread = std::thread::spawn(move || call_at_fixed_rate(address, &request));
    let mut completed_count = 0;
    while !client_thread.is_finished() {
        run_background_work().await?;
        completed_count += 1;
    }
    let mut latencies = client_thread.join().map_err(|_| "the client thread panicked")??;
    latencies.sort();
    let [median, p99] =
        [50, 99].map(|percent| to_milliseconds(latencies[latencies.len() * percent / 100]));
    println!(
        "| {title} | {completed_count} | {median:.1} | {p99:.1} | {:.1} |",
        to_milliseconds(latencies[latencies.len() - 1])
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn call_at_fixed_rate(address: SocketAddr, request: &[u8]) -> Result<Vec<Duration>> {
    let start = Instant::now() + Duration::from_millis(20);
    let run_connection = async |connection_index| {
        let mut connection = HttpConnection::connect(address, None).await?;
        let mut latencies = Vec::new();
        let mut ticks =
            interval_at(start + CALL_INTERVAL * connection_index, CALL_INTERVAL * CONNECTION_COUNT);
        for _ in 0..CALL_COUNT / CONNECTION_COUNT {
            let scheduled_time = ticks.tick().await;
            time_exchange(&mut connection, request).await?;
            latencies.push(scheduled_time.elapsed());
        }
        Result::Ok(latencies)
    };
    Ok(try_join_all((0..CONNECTION_COUNT).map(run_connection)).await?.concat())
}
