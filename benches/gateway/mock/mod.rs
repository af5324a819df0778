//! The mock MCP servers, which run as this binary's `mock` subcommand.

mod http;
mod server;
mod stdio;

use std::net::SocketAddr;
use std::path::Path;

use clap::{Args, ValueEnum};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use self::server::Server;
use crate::process::{Process, Stdout};
use crate::protocol::Era;
use crate::trial::BenchContext;
use crate::workload::{UpstreamTransport, Workload};
use crate::{Result, machine};

/// The mock servers of one trial.
pub struct Mocks {
    /// The process that serves every HTTP mock. `None` for stdio mocks, which the proxy spawns.
    pub process: Option<Process>,
    pub servers: Vec<(String, ServerAddress)>,
}

pub enum ServerAddress {
    /// Served at `/NAME`.
    Http(SocketAddr),
    Stdio {
        executable: String,
        arguments: Vec<String>,
    },
}

#[derive(Args)]
pub struct Options {
    core: usize,
    seed: u64,
    era: Era,
    upstream: UpstreamTransport,
    #[arg(required = true)]
    servers: Vec<String>,
}

impl Mocks {
    pub async fn start(
        bench: &BenchContext,
        workload: Workload,
        home_directory: &Path,
    ) -> Result<Mocks> {
        let executable = std::env::current_exe()?;
        let names = workload.list_server_names();
        let mock_arguments = [
            "mock".to_owned(),
            bench.cores.load.to_string(),
            bench.seed.to_string(),
            format_argument(&workload.server_era),
            format_argument(&workload.upstream),
        ];
        if workload.upstream == UpstreamTransport::Stdio {
            let executable = executable.to_str().ok_or("the benchmark's path is not UTF-8")?;
            let servers = names.into_iter().map(|name| {
                let arguments = mock_arguments.iter().chain([&name]).cloned().collect();
                (name, ServerAddress::Stdio { executable: executable.to_owned(), arguments })
            });
            return Ok(Mocks { process: None, servers: servers.collect() });
        }

        let mut command = Command::new(executable);
        command.args(mock_arguments).args(&names);
        let mut process = Process::start("mock", command, home_directory, Stdout::Piped)?;
        let Some(line) = BufReader::new(process.take_stdout()?).lines().next_line().await? else {
            return Err(format!("the mock did not start{}", process.stop().await?).into());
        };
        let address = line.parse()?;
        let servers = names.into_iter().map(|name| (name, ServerAddress::Http(address))).collect();
        Ok(Mocks { process: Some(process), servers })
    }

    /// Returns the address and name of the only server, for a proxy that supports one HTTP
    /// upstream.
    pub fn get_single_http_server(&self) -> Result<(SocketAddr, &str)> {
        match &self.servers[..] {
            [(name, ServerAddress::Http(address))] => Ok((*address, name)),
            _ => Err("this workload requires an MCP-aware proxy".into()),
        }
    }
}

/// Runs the `mock` subcommand.
pub async fn run_server(options: &Options) -> Result<()> {
    // A stdio mock is the proxy's child, so it inherits the proxy's CPU affinity.
    machine::set_cpu_affinity(&[options.core])?;
    let servers: Vec<_> =
        options.servers.iter().map(|name| Server::new(name, options.era, options.seed)).collect();
    match options.upstream {
        UpstreamTransport::Stdio => stdio::serve(&servers[0]),
        UpstreamTransport::Json | UpstreamTransport::Sse => {
            http::serve(servers, options.upstream).await
        }
    }
}

fn format_argument(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
