//! Spawns a child process with a temporary `HOME`, captures its log, and kills it on drop.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::Result;

const LOG_TAIL_LINE_COUNT: usize = 15;

/// A child process that is killed on drop. Its stdio mocks then exit on EOF.
pub struct Process {
    name: &'static str,
    id: u32,
    child: Child,
    log: PathBuf,
}

#[derive(Clone, Copy)]
pub enum Stdout {
    Piped,
    Logged,
}

impl Process {
    pub fn start(
        name: &'static str,
        mut command: Command,
        home_directory: &Path,
        stdout: Stdout,
    ) -> Result<Process> {
        let log = home_directory.join(format!("{name}.log"));
        let file = File::create(&log)?;
        let stdout = match stdout {
            Stdout::Piped => Stdio::piped(),
            Stdout::Logged => file.try_clone()?.into(),
        };
        // Inherited proxy, logging and telemetry variables would affect the measurement.
        command.env_clear().env("HOME", home_directory).current_dir(home_directory);
        command.stdin(Stdio::piped()).stdout(stdout).stderr(file).kill_on_drop(true);
        let child = command.spawn().map_err(|error| format!("cannot start {name}: {error}"))?;
        let id = child.id().ok_or("the spawned child has no process id")?;
        Ok(Process { name, id, child, log })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn take_stdin(&mut self) -> Result<ChildStdin> {
        Ok(self.child.stdin.take().ok_or("stdin is already taken")?)
    }

    pub fn take_stdout(&mut self) -> Result<ChildStdout> {
        Ok(self.child.stdout.take().ok_or("stdout is not piped")?)
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(format!("{} terminated ({status})", self.name).into()),
            None => Ok(()),
        }
    }

    /// Kills the child and returns the tail of its log, formatted for appending to an error
    /// message.
    pub async fn stop(mut self) -> Result<String> {
        let log = fs::read(&self.log)?;
        if self.child.try_wait()?.is_none() {
            self.child.kill().await?;
        }
        let log = String::from_utf8_lossy(&log);
        let lines = log.lines().skip(log.lines().count().saturating_sub(LOG_TAIL_LINE_COUNT));
        Ok(lines.map(|line| format!("\n  {}: {line}", self.name)).collect())
    }
}
