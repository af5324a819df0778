//! A child process together with its descendants: one process group, or one job object on Windows.

use std::{
    io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use super::reaper::{Reaper, terminate_groups};
use crate::config::{ExecutableError, StdioConfig};

/// How long a child has to exit by itself after its stdin is closed.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("`cwd`, {}, is not a directory", path.display())]
    InvalidWorkingDirectory { path: PathBuf },
    #[error(transparent)]
    Executable(ExecutableError),
    #[error("`{}` cannot be run: {error}", executable.display())]
    Io { executable: PathBuf, error: io::Error },
}

pub struct ChildPipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

pub struct ChildProcess {
    child: Box<dyn ChildWrapper>,
    group_id: u32,
    reaper: Arc<Reaper>,
}

impl ChildProcess {
    /// Starts the command with only the configured environment, and registers it with `reaper`.
    pub fn spawn(
        config: &StdioConfig,
        reaper: &Arc<Reaper>,
    ) -> Result<(ChildProcess, ChildPipes), SpawnError> {
        if !config.cwd.is_dir() {
            return Err(SpawnError::InvalidWorkingDirectory { path: config.cwd.clone() });
        }
        let executable = config.find_executable().map_err(SpawnError::Executable)?;
        let mut command = Command::new(&executable);
        command
            .args(config.args.expose())
            .current_dir(&config.cwd)
            .env_clear()
            .envs(config.base_env.iter().chain(config.env.expose()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        command.wrap(KillOnDrop);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);

        let to_spawn_error = |error| SpawnError::Io { executable: executable.clone(), error };
        let (group_id, mut child) = reaper
            .spawn_group(|| command.spawn().map(|child| (child.id().unwrap_or(0), child)))
            .map_err(to_spawn_error)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin().take(), child.stdout().take(), child.stderr().take())
        else {
            return Err(to_spawn_error(io::Error::other("the child has no stdio pipes")));
        };
        let process = ChildProcess { child, group_id, reaper: reaper.clone() };
        Ok((process, ChildPipes { stdin, stdout, stderr }))
    }

    /// Waits for the child itself to exit. Its descendants may still be running.
    pub async fn wait_for_exit(&mut self) -> Option<ExitStatus> {
        self.child.inner_mut().wait().await.ok()
    }

    /// Terminates the whole process group. The caller must have closed the child's stdin.
    pub async fn terminate(mut self) {
        let group_id = self.group_id;
        self.reaper.scan_descendants(group_id);
        let _ = timeout(EXIT_GRACE_PERIOD, self.wait_for_exit()).await;
        let termination = tokio::task::spawn_blocking(move || terminate_groups(&[group_id]));
        #[cfg(windows)]
        let _ = self.child.start_kill();
        // A zombie still counts as a member of its group, so the child is waited for concurrently.
        let _ = tokio::join!(termination, timeout(EXIT_GRACE_PERIOD * 2, self.wait_for_exit()));
        self.reaper.unregister_group(group_id);
    }
}
