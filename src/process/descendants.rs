//! Tracks the descendants of a child that have left its process group, as browsers do.
//!
//! The scan reads `/proc`, so it finds nothing on systems other than Linux.

use std::{collections::HashSet, fs};

#[derive(Default)]
pub struct DetachedProcesses(HashSet<ProcessIdentity>);

/// Includes the start time because the system reuses process ids.
#[derive(PartialEq, Eq, Hash)]
struct ProcessIdentity {
    pid: u32,
    start_time: u64,
}

struct ProcessStat {
    group_id: u32,
    start_time: u64,
}

impl DetachedProcesses {
    /// Adds the detached descendants of `child_pid`, which leads its group, and removes those that
    /// have exited. A known process stays tracked after its parent exits.
    pub fn scan_descendants(&mut self, child_pid: u32) {
        self.0.retain(|process| process.read_stat().is_some());
        let mut unvisited: Vec<u32> = self.0.iter().map(|process| process.pid).collect();
        unvisited.push(child_pid);
        while let Some(parent_pid) = unvisited.pop() {
            for pid in list_children(parent_pid) {
                let Some(ProcessStat { group_id, start_time }) = read_stat(pid) else { continue };
                if group_id == child_pid || self.0.insert(ProcessIdentity { pid, start_time }) {
                    unvisited.push(pid);
                }
            }
        }
    }

    /// The groups that tracked processes lead. A group that one has only joined is excluded,
    /// because it may be the host application's.
    pub fn group_ids(&self) -> impl Iterator<Item = u32> {
        self.0
            .iter()
            .filter(|process| process.read_stat().is_some_and(|stat| stat.group_id == process.pid))
            .map(|process| process.pid)
    }
}

impl ProcessIdentity {
    /// Returns `None` if the process has exited, even if its id has been reused.
    fn read_stat(&self) -> Option<ProcessStat> {
        read_stat(self.pid).filter(|stat| stat.start_time == self.start_time)
    }
}

/// Reads fields 5 (`pgrp`) and 22 (`starttime`) of `/proc/<pid>/stat`.
fn read_stat(pid: u32) -> Option<ProcessStat> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // Field 2 is the command name in parentheses, and may contain spaces and parentheses.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let group_id = fields.nth(2)?.parse().ok()?;
    let start_time = fields.nth(16)?.parse().ok()?;
    Some(ProcessStat { group_id, start_time })
}

fn list_children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let child_pids: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    child_pids.split_whitespace().filter_map(|child_pid| child_pid.parse().ok()).collect()
}
