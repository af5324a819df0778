//! A running gateway process and its captured log.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{Arc, Condvar, Mutex},
    thread::JoinHandle,
};

use super::{TEST_TIMEOUT, TestEnvironment};

/// A gateway process, which is killed on drop. The test then fails if the log contains a warning or
/// an error that was passed to neither `wait_for_log` nor `allow_log`.
pub struct Gateway {
    pub child: Mutex<Child>,
    log: Arc<(Mutex<Vec<String>>, Condvar)>,
    reader: Option<JoinHandle<()>>,
    allowed_logs: Mutex<Vec<String>>,
}

impl Gateway {
    pub fn spawn(command: &mut Command) -> Gateway {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let log = Arc::new((Mutex::new(Vec::new()), Condvar::new()));
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let shared_log = log.clone();
        let reader = std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                println!("{line:.400}");
                shared_log.0.lock().unwrap().push(line);
                shared_log.1.notify_all();
            }
        });
        Gateway {
            child: Mutex::new(child),
            log,
            reader: Some(reader),
            allowed_logs: Mutex::default(),
        }
    }

    /// Permits warnings and errors that contain `text`.
    pub fn allow_log(&self, text: &str) {
        self.allowed_logs.lock().unwrap().push(text.into());
    }

    /// Waits for a log line that contains `text`, and returns the line.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_nth_log(text, 1)
    }

    /// Waits for the `occurrence`-th log line that contains `text`, counting from 1.
    #[track_caller]
    pub fn wait_for_nth_log(&self, text: &str, occurrence: usize) -> String {
        self.allow_log(text);
        let find = |log: &[String]| {
            log.iter().filter(|line| line.contains(text)).nth(occurrence - 1).cloned()
        };
        let log = self.log.1.wait_timeout_while(self.log.0.lock().unwrap(), TEST_TIMEOUT, |log| {
            find(log).is_none()
        });
        let found = find(&log.unwrap().0);
        found.unwrap_or_else(|| panic!("{text:?} was not logged"))
    }

    /// Replaces `gateway.toml` with `config` and waits until the gateway has applied it.
    pub fn reload_config(&self, env: &TestEnvironment, config: &str) {
        // The gateway logs its address after it has read the initial configuration.
        self.address();
        let occurrence = self.log_text().matches(" reloaded /").count();
        env.write_config(config);
        self.wait_for_nth_log(" reloaded /", occurrence + 1);
    }

    pub fn log_text(&self) -> String {
        self.log.0.lock().unwrap().join("\n")
    }

    /// Returns the MCP listener's `host:port`, waiting until the gateway has logged it.
    pub fn address(&self) -> String {
        self.wait_for_log("serving http").split('/').nth(2).unwrap().into()
    }

    /// Returns a `field` of the process's `/proc` status, such as `VmRSS`, in MiB.
    #[cfg(target_os = "linux")]
    pub fn read_memory_mib(&self, field: &str) -> u64 {
        let proc_status =
            std::fs::read_to_string(format!("/proc/{}/status", self.child.lock().unwrap().id()))
                .unwrap();
        proc_status
            .split(field)
            .nth(1)
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    }

    #[cfg(unix)]
    pub fn send_signal(&self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(&self.child.lock().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let child = self.child.get_mut().unwrap();
        let _ = child.kill();
        let _ = child.wait();
        self.reader.take().unwrap().join().unwrap();
        let log = self.log_text();
        let allowed_logs = self.allowed_logs.get_mut().unwrap();
        let is_warning_or_error = |line: &&str| {
            [" WARN ", " ERROR ", "panicked"].iter().any(|marker| line.contains(marker))
        };
        let unexpected = log
            .lines()
            .filter(is_warning_or_error)
            .find(|line| !allowed_logs.iter().any(|allowed| line.contains(allowed)));
        assert!(
            std::thread::panicking() || unexpected.is_none(),
            "unexpected log line: {unexpected:?}"
        );
    }
}
