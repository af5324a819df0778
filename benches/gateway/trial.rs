//! Runs one workload through one freshly started proxy, and takes its measurements.

use std::fmt;
use std::time::{Duration, Instant};

use crate::Result;
use crate::callers::Callers;
use crate::driver::Driver;
use crate::machine::{self, Cores, CpuTime};
use crate::mock::Mocks;
use crate::process::Process;
use crate::protocol::Era;
use crate::proxy::{Executables, Proxy, RunningProxy};
use crate::support_services::SupportServices;
use crate::workload::Workload;

/// The settings shared by all trials.
pub struct BenchContext {
    pub cores: Cores,
    pub executables: Executables,
    pub seed: u64,
    pub duration: Duration,
    /// If false, the proxy and the driver may each run on both cores.
    pub is_pinned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Trial {
    pub proxy: Proxy,
    pub workload: Workload,
}

/// The measurements of one trial. Times are in µs per call, and memory is in MiB.
pub struct Sample {
    pub cpu_micros: f64,
    pub median_latency_micros: f64,
    pub idle_memory_mib: f64,
    pub idle_heap_mib: f64,
    pub loaded_memory_mib: f64,
    calls_per_second: f64,
    reply_bytes: usize,
    /// Reported to show that the driver uses less CPU than the proxy under test.
    driver_cpu_micros: f64,
    http_mock_cpu_micros: Option<f64>,
}

impl Trial {
    pub fn new(proxy: Proxy, mut workload: Workload) -> Trial {
        // `mcp-proxy` sends `initialize` to every upstream, regardless of the client's era.
        if proxy == Proxy::McpProxy {
            workload.server_era = Era::Legacy;
        }
        Trial { proxy, workload }
    }
}

impl BenchContext {
    pub async fn run_trial(&self, trial: Trial) -> Result<Sample> {
        let home_directory = tempfile::tempdir()?;
        let mocks = Mocks::start(self, trial.workload, home_directory.path()).await?;
        let callers = Callers::new(trial.workload, self.seed).await?;
        let services =
            SupportServices::start(trial.workload.feature, home_directory.path()).await?;
        let mut proxy =
            RunningProxy::start(self, trial, &mocks, callers, services, home_directory.path())?;
        let sample = self.collect_sample(trial, &mut proxy, &mocks).await;
        let mut logs = String::new();
        for process in [proxy.process, mocks.process].into_iter().flatten() {
            logs += &process.stop().await?;
        }
        sample.map_err(|error| format!("{error}{logs}").into())
    }

    async fn collect_sample(
        &self,
        trial: Trial,
        proxy: &mut RunningProxy,
        mocks: &Mocks,
    ) -> Result<Sample> {
        proxy.wait_until_ready().await?;
        let proxy_id = proxy.process.as_ref().map(Process::id);
        let read_memory = |status_field| {
            proxy_id.map_or(Ok(0.0), |id| machine::read_memory_mib(id, status_field))
        };
        let (idle_memory_mib, idle_heap_mib) = (read_memory("VmRSS")?, read_memory("RssAnon")?);

        let mut driver = Driver::connect(trial, proxy, self.seed).await?;
        let warmup_call_count = driver.run_load(self.duration / 5).await?.len();
        proxy.services.wait_for_spans(warmup_call_count).await?;

        // No call is in flight at either reading, so the CPU time covers exactly `call_count` calls.
        let proxy_cpu = proxy_id.map(CpuTime::read).transpose()?;
        let mock_cpu = mocks.process.as_ref().map(|mock| CpuTime::read(mock.id())).transpose()?;
        let driver_cpu = CpuTime::read(std::process::id())?;
        let start = Instant::now();
        let mut latencies = driver.run_load(self.duration).await?;
        let elapsed = start.elapsed();

        let call_count = latencies.len();
        proxy.services.wait_for_spans(warmup_call_count + call_count).await?;
        let compute_micros_per_call = |cpu: CpuTime| {
            cpu.elapsed().map(|cpu_time| to_microseconds(cpu_time) / call_count as f64)
        };
        Ok(Sample {
            cpu_micros: proxy_cpu.map_or(Ok(0.0), compute_micros_per_call)?,
            driver_cpu_micros: compute_micros_per_call(driver_cpu)?,
            http_mock_cpu_micros: mock_cpu.map(compute_micros_per_call).transpose()?,
            median_latency_micros: to_microseconds(
                *latencies.select_nth_unstable(call_count / 2).1,
            ),
            idle_memory_mib,
            idle_heap_mib,
            loaded_memory_mib: read_memory("VmRSS")?,
            calls_per_second: call_count as f64 / elapsed.as_secs_f64(),
            reply_bytes: driver.reply_bytes(),
        })
    }
}

fn to_microseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

impl fmt::Display for Trial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, {}", self.proxy.name(), self.workload)
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.0} replies/s of {} bytes, latency {:.0} µs; CPU µs: proxy {:.1}, driver {:.1}",
            self.calls_per_second,
            self.reply_bytes,
            self.median_latency_micros,
            self.cpu_micros,
            self.driver_cpu_micros
        )?;
        self.http_mock_cpu_micros.map_or(Ok(()), |cpu| write!(formatter, ", mock {cpu:.1}"))
    }
}
