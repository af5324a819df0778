//! Terminates the children's process groups if the gateway exits without doing so.
//!
//! The reaper is this binary, run as a small process that reads the ids of live groups from a
//! pipe. The pipe closes however the gateway exits. Windows needs no reaper, because closing a job
//! object terminates its processes.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::descendants::DetachedProcesses;

/// The hidden subcommand that calls [`run_reaper`].
pub const REAPER_COMMAND: &str = "reap";
const PROCESS_SCAN_INTERVAL: Duration = Duration::from_secs(1);

// Each line on the pipe is one of these operations, followed by a process group id.
const REGISTER_GROUP: &str = "+";
const SCAN_GROUP: &str = "?";
const UNREGISTER_GROUP: &str = "-";

/// The gateway's handle to the reaper process, which is started with the first child.
#[derive(Default)]
pub struct Reaper(Mutex<ReaperState>);

#[derive(Default)]
struct ReaperState {
    process: Option<Child>,
    /// Registered again if the reaper process has to be restarted.
    group_ids: HashSet<u32>,
}

impl Reaper {
    /// Calls `spawn`, which returns a new group's id and its leader, and registers the group. The
    /// reaper process is started first, to minimize the time for which the group is unregistered.
    pub(super) fn spawn_group<T>(
        &self,
        spawn: impl FnOnce() -> io::Result<(u32, T)>,
    ) -> io::Result<(u32, T)> {
        let mut state = self.0.lock();
        if cfg!(unix) {
            state.ensure_running()?;
        }
        let (group_id, child) = spawn()?;
        state.group_ids.insert(group_id);
        state.send_operation(REGISTER_GROUP, group_id);
        Ok((group_id, child))
    }

    /// Requests an immediate scan for detached descendants, while their parents are still alive.
    pub(super) fn scan_descendants(&self, group_id: u32) {
        self.0.lock().send_operation(SCAN_GROUP, group_id);
    }

    /// Reports that the group has exited. The reaper then terminates its detached descendants.
    pub(super) fn unregister_group(&self, group_id: u32) {
        let mut state = self.0.lock();
        state.group_ids.remove(&group_id);
        state.send_operation(UNREGISTER_GROUP, group_id);
    }

    /// Closes the pipe and waits for the reaper process to exit.
    pub async fn shut_down(&self) {
        let process = self.0.lock().process.take();
        if let Some(mut process) = process {
            // `Child::wait` closes the child's stdin first.
            let _ = tokio::task::spawn_blocking(move || process.wait()).await;
        }
    }
}

impl ReaperState {
    fn ensure_running(&mut self) -> io::Result<()> {
        if self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
            return Ok(());
        }
        let mut command = Command::new(current_executable()?);
        command
            .arg(REAPER_COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // With its own group and name, the reaper survives a kill that is aimed at the gateway.
        #[cfg(unix)]
        {
            use std::os::unix::process::CommandExt;
            command.process_group(0).arg0("mcp-reaper");
        }
        self.process = Some(command.spawn()?);
        for group_id in self.group_ids.clone() {
            self.send_operation(REGISTER_GROUP, group_id);
        }
        Ok(())
    }

    fn send_operation(&mut self, operation: &str, group_id: u32) {
        if let Some(pipe) = self.process.as_mut().and_then(|process| process.stdin.as_mut()) {
            let _ = pipe.write_all(format!("{operation}{group_id}\n").as_bytes());
        }
    }
}

/// The path of the running binary. On Linux it stays valid after an upgrade replaces the file.
pub fn current_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The main function of the reaper process. Returns after stdin has closed and every registered
/// group has been terminated.
pub fn run_reaper() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"mcp-reaper");
    let (line_sender, lines) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| line_sender.send(line))
    });
    let mut groups = HashMap::<u32, DetachedProcesses>::new();
    let mut last_scan = Instant::now();
    thread::scope(|scope| {
        loop {
            let line = lines.recv_timeout(PROCESS_SCAN_INTERVAL);
            let is_pipe_closed = line == Err(RecvTimeoutError::Disconnected);
            if is_pipe_closed || last_scan.elapsed() >= PROCESS_SCAN_INTERVAL {
                for (group_id, detached) in &mut groups {
                    detached.scan_descendants(*group_id);
                }
                last_scan = Instant::now();
            }
            if is_pipe_closed {
                break;
            }
            match line.as_deref().ok().and_then(parse_operation) {
                Some((REGISTER_GROUP, group_id)) => {
                    groups.insert(group_id, DetachedProcesses::default());
                }
                Some((SCAN_GROUP, group_id)) => {
                    if let Some(detached) = groups.get_mut(&group_id) {
                        detached.scan_descendants(group_id);
                    }
                }
                Some((UNREGISTER_GROUP, group_id)) => {
                    let detached = groups.remove(&group_id).unwrap_or_default();
                    let group_ids: Vec<u32> = detached.group_ids().collect();
                    scope.spawn(move || terminate_groups(&group_ids));
                }
                _ => {}
            }
        }
        let group_ids: Vec<u32> = groups
            .iter()
            .flat_map(|(group_id, detached)| detached.group_ids().chain([*group_id]))
            .collect();
        terminate_groups(&group_ids);
    });
}

fn parse_operation(line: &str) -> Option<(&str, u32)> {
    let (operation, group_id) = line.split_at_checked(1)?;
    Some((operation, group_id.parse().ok()?))
}

/// Sends SIGTERM to each group, and SIGKILL to those that still exist one second later.
#[cfg(unix)]
pub(super) fn terminate_groups(group_ids: &[u32]) {
    use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

    const SIGTERM_GRACE_PERIOD: Duration = Duration::from_secs(1);
    const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

    let mut live_groups: Vec<Pid> = group_ids
        .iter()
        // To `kill`, group 0 means the caller's own group and group 1 means every process.
        .filter(|group_id| **group_id > 1)
        .filter_map(|group_id| Pid::from_raw(i32::try_from(*group_id).ok()?))
        .collect();
    live_groups.retain(|group| kill_process_group(*group, Signal::TERM).is_ok());
    let signalled_at = Instant::now();
    while !live_groups.is_empty() && signalled_at.elapsed() < SIGTERM_GRACE_PERIOD {
        thread::sleep(EXIT_POLL_INTERVAL);
        live_groups.retain(|group| test_kill_process_group(*group).is_ok());
    }
    for group in live_groups {
        let _ = kill_process_group(group, Signal::KILL);
    }
}

#[cfg(not(unix))]
pub(super) fn terminate_groups(_group_ids: &[u32]) {}
