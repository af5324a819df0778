//! Times startup, reload, CLI commands and console pages at two configuration sizes, 1× and 10×.

use std::time::Instant;

use serde_json::json;

use super::deployment::{CONSOLE_CONFIG, Deployment, SEARCH_CONFIG};
use super::to_milliseconds;
use crate::cases::SMALL_CALL_WORKLOAD;
use crate::payload::Tool;
use crate::trial::BenchContext;
use crate::workload::{Feature, Workload};
use crate::{Result, machine};

type Measurements = Vec<(String, f64)>;

pub async fn run_scenario(bench: &BenchContext) -> Result<()> {
    let (small, large) = (measure_at_scale(bench, 1).await?, measure_at_scale(bench, 10).await?);
    println!(
        "\n| One run, in ms | 100 servers, 10,000 tools, 1,000 callers | Ten times each | Ratio |\n|---|--:|--:|--:|"
    );
    for ((title, small), (_, large)) in small.into_iter().zip(large) {
        println!("| {title} | {small:.1} | {large:.0} | {:.1} |", large / small);
    }
    Ok(())
}

async fn measure_at_scale(bench: &BenchContext, scale: usize) -> Result<Measurements> {
    let workload = Workload {
        extra_tool_count: 10_000 * scale,
        feature: Feature::ManyKeys(1000 * scale),
        ..SMALL_CALL_WORKLOAD
    };
    let mut deployment =
        Deployment::start(bench, workload, &[CONSOLE_CONFIG, SEARCH_CONFIG].concat()).await?;
    let process_id =
        deployment.proxy.process.as_ref().ok_or("the gateway process is not running")?.id();
    let mut measurements =
        vec![("Memory, ready (MiB)".into(), machine::read_memory_mib(process_id, "VmRSS")?)];
    let mut record_duration =
        |title: &str, duration| measurements.push((title.into(), to_milliseconds(duration)));
    record_duration("Ready, with no cache", deployment.startup_duration);
    record_duration(
        "First call",
        deployment.time_request(&deployment.build_tool_call(Tool::Small)).await?,
    );
    record_duration(
        "First search",
        deployment
            .time_request(
                &deployment.build_named_call("search_tools", json!({"query": "list the invoices"})),
            )
            .await?,
    );
    record_duration("Reload", deployment.time_reload().await?);
    record_duration(
        "First call after the reload",
        deployment.time_request(&deployment.build_tool_call(Tool::Small)).await?,
    );
    for path in ["/", "/calls", "/servers", "/tools", "/metrics"] {
        record_duration(&format!("`{path}`"), deployment.time_page(path).await?);
    }
    // Stop the gateway, which would otherwise reload while the commands edit `gateway.toml`.
    deployment.proxy.process.take().ok_or("the gateway process is not running")?.stop().await?;
    let arguments =
        json!({"call_id": "1", "text": Tool::Small.generate_input(bench.seed)}).to_string();
    let commands: [&[&str]; 12] = [
        &["check"],
        &["tools"],
        &["cost"],
        &["call", "work__get_note", &arguments],
        &["explain", "work/get_note"],
        &["doctor"],
        &["block", "work/get_file"],
        &["audit", "stats"],
        &["key", "new", "another"],
        &["add", "another", "http://127.0.0.1:1/mcp"],
        &["remove", "another"],
        &["lock"],
    ];
    for command in commands {
        let start_time = Instant::now();
        let output = deployment.build_command(command).output().await?;
        // `doctor` reports on every server, then exits with an error because some rules match no
        // tool.
        let has_full_doctor_report = command == ["doctor"]
            && String::from_utf8_lossy(&output.stdout).lines().count() > 100 * scale;
        if !output.status.success() && !has_full_doctor_report {
            return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        record_duration(&format!("`{}`", command[0]), start_time.elapsed());
    }
    Ok(measurements)
}
