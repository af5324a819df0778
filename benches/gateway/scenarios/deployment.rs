//! A running gateway with its mock servers, and the operations that scenarios time.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::sleep;

use crate::Result;
use crate::callers::Callers;
use crate::driver::format_post_request;
use crate::http::HttpConnection;
use crate::mock::Mocks;
use crate::payload::Tool;
use crate::protocol::Era;
use crate::proxy::{Proxy, RunningProxy};
use crate::support_services::SupportServices;
use crate::trial::{BenchContext, Trial};
use crate::workload::{TOOL_SERVER_NAME, Workload};

/// The gateway's delay between a change to `gateway.toml` and the reload.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(150);
pub const CONSOLE_CONFIG: &str =
    "\n[admin]\naddress = '127.0.0.1:0'\ntoken = 'the-token-of-the-benchmark'\n";
pub const SEARCH_CONFIG: &str = "\n[discovery]\nmode = 'search'\nscripts = true\n";

pub struct Deployment<'a> {
    pub proxy: RunningProxy,
    pub startup_duration: Duration,
    _mocks: Mocks,
    pub home_directory: TempDir,
    bench: &'a BenchContext,
}

impl<'a> Deployment<'a> {
    pub async fn start(
        bench: &'a BenchContext,
        workload: Workload,
        config_toml: &str,
    ) -> Result<Deployment<'a>> {
        let home_directory = tempfile::tempdir()?;
        let mocks = Mocks::start(bench, workload, home_directory.path()).await?;
        let mut services = SupportServices::default();
        services.config_toml = config_toml.into();
        let callers = Callers::new(workload, bench.seed).await?;
        let start_time = Instant::now();
        let mut proxy = RunningProxy::start(
            bench,
            Trial::new(Proxy::Trunkline, workload),
            &mocks,
            callers,
            services,
            home_directory.path(),
        )?;
        proxy.wait_until_ready().await?;
        Ok(Deployment {
            proxy,
            startup_duration: start_time.elapsed(),
            _mocks: mocks,
            home_directory,
            bench,
        })
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.bench.executables.trunkline);
        command
            .args(["--config", "gateway.toml", "--state-dir", "state"])
            .args(arguments)
            .env_clear()
            .env("HOME", self.home_directory.path())
            .current_dir(self.home_directory.path());
        command
    }

    fn read_log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.home_directory.path().join("trunkline.log"))?)
    }

    /// Toggles a `deny` pattern of the last server. Returns the reload time minus
    /// `DEBOUNCE_INTERVAL`.
    pub async fn time_reload(&self) -> Result<Duration> {
        const DENY_LINE: &str = "deny = ['get_*']\n";
        let path = self.home_directory.path().join("gateway.toml");
        let count_reloads = || self.read_log().map(|log| log.matches("reloaded").count());
        let text = fs::read_to_string(&path)?;
        let initial_reload_count = count_reloads()?;
        fs::write(
            &path,
            text.strip_suffix(DENY_LINE).map_or_else(|| text.clone() + DENY_LINE, String::from),
        )?;
        let start_time = Instant::now();
        while count_reloads()? == initial_reload_count {
            if start_time.elapsed().as_secs() > 30 {
                return Err(
                    format!("no reload was logged within 30 s: {}", self.read_log()?).into()
                );
            }
            sleep(Duration::from_millis(1)).await;
        }
        Ok(start_time.elapsed().saturating_sub(DEBOUNCE_INTERVAL))
    }

    pub fn build_request(&self, method: &'static str, params: Value) -> Vec<u8> {
        format_post_request(
            &self.proxy.endpoint,
            &self.proxy.callers.credentials[0],
            None,
            &Era::Modern.build_request("1", method, params),
        )
    }

    pub fn build_named_call(&self, name: &str, arguments: Value) -> Vec<u8> {
        self.build_request("tools/call", json!({"name": name, "arguments": arguments}))
    }

    pub fn build_tool_call(&self, tool: Tool) -> Vec<u8> {
        self.build_named_call(
            &Proxy::Trunkline.get_exposed_name(TOOL_SERVER_NAME, tool.name()),
            json!({"call_id": "1", "text": tool.generate_input(self.bench.seed)}),
        )
    }

    pub async fn time_request(&self, request: &[u8]) -> Result<Duration> {
        time_exchange(
            &mut HttpConnection::connect(self.proxy.endpoint.address, None).await?,
            request,
        )
        .await
    }

    pub async fn time_page(&self, path: &str) -> Result<Duration> {
        let log = self.read_log()?;
        let address = log
            .split_once("console is at http://")
            .and_then(|(_, rest)| rest.split(['/', '\n', ' ']).next())
            .ok_or("the log contains no console address")?;
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer the-token-of-the-benchmark\r\n\r\n"
        );
        time_exchange(
            &mut HttpConnection::connect(address.parse()?, None).await?,
            request.as_bytes(),
        )
        .await
    }
}

/// Sends `request` and returns its latency. Fails on an HTTP, JSON-RPC or tool error.
pub async fn time_exchange(connection: &mut HttpConnection, request: &[u8]) -> Result<Duration> {
    let start_time = Instant::now();
    connection.send(request).await?;
    let (response, body) = connection.read_response().await?;
    let duration = start_time.elapsed();
    let body_prefix = String::from_utf8_lossy(&body[..body.len().min(2000)]);
    match response.status != 200
        || body_prefix.contains(r#""isError":true"#)
        || body_prefix.contains(r#""id":1,"error""#)
    {
        true => {
            Err(format!("the request failed with status {}: {body_prefix}", response.status).into())
        }
        false => Ok(duration),
    }
}
