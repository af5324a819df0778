//! CPU affinity, CPU time and memory of processes. All Linux-specific code is here.

use std::fs;
use std::time::Duration;

use crate::Result;

pub use affinity::{raise_open_file_limit, set_cpu_affinity};

/// The unit of the times in `/proc/PID/stat`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Cores {
    /// The core reserved for the proxy.
    pub proxy: usize,
    /// The core shared by the driver and the mocks.
    pub load: usize,
}

impl Cores {
    pub fn select() -> Result<Cores> {
        match affinity::list_allowed_cores()?[..] {
            // Linux rarely gives SMT siblings adjacent numbers, so these are separate physical
            // cores.
            [.., load, proxy] => Ok(Cores { proxy, load }),
            _ => Err("the benchmark needs two cores".into()),
        }
    }
}

/// A reading of one process's user and system time: all its threads, and none of its children.
#[derive(Clone, Copy)]
pub struct CpuTime {
    process_id: u32,
    /// Has nanosecond resolution, but excludes threads that have exited.
    live_threads: Duration,
    /// Includes exited threads, but user and system time are each rounded down to `CLOCK_TICK`.
    all_threads: Duration,
}

impl CpuTime {
    pub fn read(process_id: u32) -> Result<CpuTime> {
        let mut live_threads = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{process_id}/task"))? {
            // A thread may exit between the listing and the read.
            if let Ok(stat) = fs::read_to_string(thread?.path().join("schedstat")) {
                live_threads += Duration::from_nanos(parse_field(&stat, 0)?);
            }
        }
        let stat = fs::read_to_string(format!("/proc/{process_id}/stat"))?;
        let (_, after_name) = stat.rsplit_once(')').ok_or("no name in /proc/PID/stat")?;
        let ticks = parse_field(after_name, 11)? + parse_field(after_name, 12)?;
        Ok(CpuTime { process_id, live_threads, all_threads: CLOCK_TICK * u32::try_from(ticks)? })
    }

    /// Returns the CPU time used since this reading. Both counters are lower bounds, so the result
    /// is their maximum.
    pub fn elapsed(self) -> Result<Duration> {
        let now = CpuTime::read(self.process_id)?;
        let exact = now.live_threads.saturating_sub(self.live_threads);
        Ok(exact.max(now.all_threads.saturating_sub(self.all_threads + 2 * CLOCK_TICK)))
    }
}

/// Reads `status_field` of `/proc/PID/status`: `VmRSS`, or `RssAnon` to exclude file mappings.
pub fn read_memory_mib(process_id: u32, status_field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status"))?;
    let kibibytes = parse_field(
        find_labelled_value(&status, status_field).ok_or("the process has exited")?,
        0,
    )?;
    Ok(kibibytes as f64 / 1024.0)
}

pub fn read_cpu_model() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    find_labelled_value(&info, "model name").unwrap_or(std::env::consts::ARCH).to_owned()
}

fn find_labelled_value<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let line = text.lines().find(|line| line.starts_with(label))?;
    Some(line.split_once(':')?.1.trim())
}

fn parse_field(text: &str, index: usize) -> Result<u64> {
    Ok(text.split_whitespace().nth(index).ok_or("a field is missing in /proc")?.parse()?)
}

#[cfg(target_os = "linux")]
mod affinity {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    use crate::Result;

    pub fn list_allowed_cores() -> Result<Vec<usize>> {
        let cores = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)).collect())
    }

    pub fn raise_open_file_limit() -> Result<()> {
        let limit = getrlimit(Resource::Nofile);
        Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
    }

    /// Restricts the calling thread to `core_ids`. New threads and child processes inherit the
    /// mask.
    pub fn set_cpu_affinity(core_ids: &[usize]) -> Result<()> {
        let mut cores = CpuSet::new();
        for &core in core_ids {
            cores.set(core);
        }
        Ok(sched_setaffinity(None, &cores)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    use crate::Result;

    const UNSUPPORTED_PLATFORM_MESSAGE: &str =
        "the benchmark runs only on Linux: it pins cores and reads /proc";

    pub fn list_allowed_cores() -> Result<Vec<usize>> {
        Err(UNSUPPORTED_PLATFORM_MESSAGE.into())
    }

    pub fn raise_open_file_limit() -> Result<()> {
        Ok(())
    }

    pub fn set_cpu_affinity(_core_ids: &[usize]) -> Result<()> {
        Err(UNSUPPORTED_PLATFORM_MESSAGE.into())
    }
}
