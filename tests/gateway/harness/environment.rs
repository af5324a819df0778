//! A temporary home directory with a configuration and a state directory, and the commands that
//! run in it.

use std::{path::PathBuf, process::Command, sync::Arc};

use serde_json::Value;

use super::gateway::Gateway;

/// The directory is deleted on drop, so it must outlive every gateway that uses it.
pub struct TestEnvironment(tempfile::TempDir);

impl TestEnvironment {
    pub fn new(config: &str) -> TestEnvironment {
        let env = TestEnvironment(tempfile::tempdir().unwrap());
        env.write_config(config);
        env
    }

    /// Creates an environment without a `gateway.toml`.
    pub fn empty() -> TestEnvironment {
        TestEnvironment(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_config(&self, config: &str) {
        std::fs::write(self.path("gateway.toml"), config).unwrap();
    }

    /// Writes the file at the relative path `name`, and creates its parent directories.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a command, asserts that its exit code is 0, and returns its stdout.
    #[track_caller]
    pub fn run_expect_success(&self, args: &[&str]) -> String {
        let (exit_code, stdout, stderr) = self.run_command(args);
        assert_eq!(exit_code, 0, "{stdout}{stderr}");
        stdout
    }

    /// Returns a command for the binary under test that sees only this environment's files.
    /// `TRUNKLINE_TEST_BINARY` selects another binary, such as an earlier release, by absolute path.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("TRUNKLINE_TEST_BINARY")
            .unwrap_or_else(|| env!("CARGO_BIN_EXE_trunkline").into());
        let mut command = Command::new(binary);
        command
            .args(args)
            .env_clear()
            .envs(
                std::env::vars()
                    .filter(|(name, _)| ["PATH", "SYSTEMROOT"].contains(&name.as_str())),
            )
            .env("HOME", self.0.path())
            .env("TRUNKLINE_SYSTEM_ROOT", self.path("system"))
            .env("TRUNKLINE_CONFIG", self.path("gateway.toml"))
            .env("TRUNKLINE_STATE_DIR", self.path("state"))
            .current_dir(self.0.path());
        command
    }

    pub fn run_for_exit_code(&self, args: &[&str]) -> i32 {
        self.run_command(args).0
    }

    /// Runs a command and returns its stdout, whatever the exit code.
    pub fn run_for_stdout(&self, args: &[&str]) -> String {
        self.run_command(args).1
    }

    /// Runs a command and returns its stderr, whatever the exit code.
    pub fn run_for_stderr(&self, args: &[&str]) -> String {
        self.run_command(args).2
    }

    /// Runs a command and returns its exit code, stdout and stderr.
    pub fn run_command(&self, args: &[&str]) -> (i32, String, String) {
        let output = self.build_command(args).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    /// Returns the records that `audit list --json` prints with `filters`.
    pub fn list_audit_records(&self, filters: &[&str]) -> Vec<Value> {
        let (exit_code, stdout, stderr) =
            self.run_command(&[&["audit", "list", "--json"], filters].concat());
        assert_eq!(exit_code, 0, "{stderr}");
        stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns the paths of the journal's segment files, oldest first.
    pub fn list_journal_files(&self) -> Vec<PathBuf> {
        let paths =
            std::fs::read_dir(self.path("state/audit")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"))
            .collect();
        files.sort();
        files
    }

    /// Runs `audit verify` and returns its exit code and its combined stdout and stderr.
    #[track_caller]
    pub fn verify_journal(&self, options: &[&str]) -> (i32, String) {
        let (exit_code, stdout, stderr) =
            self.run_command(&[&["audit", "verify"], options].concat());
        (exit_code, stdout + &stderr)
    }

    /// Starts `serve` on a free loopback port.
    pub fn start_gateway(&self) -> Arc<Gateway> {
        Arc::new(Gateway::spawn(&mut self.build_command(&["serve", "--listen", "127.0.0.1:0"])))
    }
}

/// Returns the `[auth.keys.NAME]` table for the API key `key-of-NAME`. A test can append more keys
/// to the table.
pub fn api_key_toml(name: &str, groups: &[&str]) -> String {
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(format!("key-of-{name}")));
    format!("[auth.keys.{name}]\nsha256 = '{digest}'\ngroups = {groups:?}\n")
}
