//! Locates the proxies under test, and starts one on its own core with the mocks as upstreams.

mod mcp_proxy;
mod nginx;
mod trunkline;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::callers::Callers;
use crate::http::HttpConnection;
use crate::mock::{Mocks, ServerAddress};
use crate::process::{Process, Stdout};
use crate::support_services::SupportServices;
use crate::trial::{BenchContext, Trial};
use crate::workload::ClientTransport;
use crate::{Result, machine};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "mcp-proxy is the name of a program")]
pub enum Proxy {
    /// No proxy: the driver calls the mock directly, as the reference for added latency.
    Direct,
    Nginx,
    McpProxy,
    /// The trunkline binary given as `--baseline`.
    Baseline,
    Trunkline,
}

pub struct Executables {
    nginx: Option<PathBuf>,
    mcp_proxy: Option<PathBuf>,
    baseline: Option<PathBuf>,
    pub trunkline: PathBuf,
}

pub struct RunningProxy {
    pub process: Option<Process>,
    pub endpoint: Endpoint,
    pub callers: Callers,
    pub services: SupportServices,
    client_transport: ClientTransport,
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: String,
    pub tls: Option<TlsConnector>,
}

/// The inputs of a proxy's configuration file.
struct ProxySetup<'a> {
    home_directory: &'a Path,
    address: SocketAddr,
    mocks: &'a Mocks,
}

impl Proxy {
    pub fn name(self) -> &'static str {
        match self {
            Proxy::Direct => "direct",
            Proxy::Nginx => "nginx",
            Proxy::McpProxy => "mcp-proxy",
            Proxy::Baseline => "baseline",
            Proxy::Trunkline => "trunkline",
        }
    }

    pub fn get_exposed_name(self, server: &str, tool: &str) -> String {
        match self {
            Proxy::Direct | Proxy::Nginx => tool.to_owned(),
            Proxy::McpProxy | Proxy::Baseline | Proxy::Trunkline => format!("{server}__{tool}"),
        }
    }
}

impl Executables {
    pub fn find(trunkline: &Path, baseline: Option<&Path>) -> Result<Executables> {
        // Children start in a temporary directory, where a relative path would not resolve.
        let find_executable =
            |name| which::which(name).ok().and_then(|path| std::path::absolute(path).ok());
        let canonicalize = |path: &Path| {
            path.canonicalize().map_err(|error| format!("cannot find {}: {error}", path.display()))
        };
        Ok(Executables {
            nginx: find_executable("nginx").or_else(|| find_executable("/usr/sbin/nginx")),
            mcp_proxy: find_executable("mcp-proxy"),
            baseline: baseline.map(canonicalize).transpose()?,
            trunkline: canonicalize(trunkline)?,
        })
    }

    pub fn is_available(&self, proxy: Proxy) -> bool {
        proxy == Proxy::Direct || self.get_path(proxy).is_some()
    }

    /// Returns a note for each peer that is not installed.
    pub fn describe_missing_peers(&self) -> impl Iterator<Item = String> {
        [(Proxy::Nginx, nginx::INSTALL_COMMAND), (Proxy::McpProxy, mcp_proxy::INSTALL_COMMAND)]
            .into_iter()
            .filter(|&(peer, _)| !self.is_available(peer))
            .map(|(peer, install)| {
                format!("{} is not installed, so its column is empty: `{install}`.", peer.name())
            })
    }

    fn get_path(&self, proxy: Proxy) -> Option<&Path> {
        match proxy {
            Proxy::Direct => None,
            Proxy::Nginx => self.nginx.as_deref(),
            Proxy::McpProxy => self.mcp_proxy.as_deref(),
            Proxy::Baseline => self.baseline.as_deref(),
            Proxy::Trunkline => Some(&self.trunkline),
        }
    }
}

impl RunningProxy {
    pub fn start(
        bench: &BenchContext,
        trial: Trial,
        mocks: &Mocks,
        callers: Callers,
        services: SupportServices,
        home_directory: &Path,
    ) -> Result<RunningProxy> {
        let Trial { proxy, workload } = trial;
        let client_transport = workload.client_transport;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let setup = ProxySetup { home_directory, address, mocks };
        let (arguments, path) = match proxy {
            Proxy::Direct => {
                let (address, server) = mocks.get_single_http_server()?;
                let endpoint = Endpoint { address, path: format!("/{server}"), tls: None };
                return Ok(RunningProxy {
                    process: None,
                    endpoint,
                    callers,
                    services,
                    client_transport,
                });
            }
            Proxy::Nginx => (nginx::write_config(&setup, workload.in_flight)?, "/mcp"),
            Proxy::McpProxy => (mcp_proxy::write_config(&setup)?, "/"),
            Proxy::Baseline | Proxy::Trunkline => (
                trunkline::write_config(
                    &setup,
                    workload,
                    &(callers.config_toml.clone() + &services.config_toml),
                )?,
                "/mcp",
            ),
        };
        let mut command =
            Command::new(bench.executables.get_path(proxy).ok_or("the proxy is not installed")?);
        command.args(arguments);
        let stdout =
            if client_transport == ClientTransport::Stdio { Stdout::Piped } else { Stdout::Logged };

        // The child inherits this thread's affinity, so it is pinned before it sizes its thread
        // pool.
        machine::set_cpu_affinity(
            &[bench.cores.proxy, bench.cores.load][..if bench.is_pinned { 1 } else { 2 }],
        )?;
        let process = Process::start(proxy.name(), command, home_directory, stdout);
        machine::set_cpu_affinity(
            &[bench.cores.load, bench.cores.proxy][..if bench.is_pinned { 1 } else { 2 }],
        )?;
        let endpoint = Endpoint { address, path: path.to_owned(), tls: services.tls.clone() };
        Ok(RunningProxy { process: Some(process?), endpoint, callers, services, client_transport })
    }

    /// Polls `/readyz`. Over stdio this returns at once, because the client's handshake waits
    /// instead.
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let (Some(process), ClientTransport::Http) = (&mut self.process, self.client_transport)
        else {
            return Ok(());
        };
        let poll = async {
            while !is_ready(&self.endpoint).await.unwrap_or(false) {
                process.ensure_running()?;
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        timeout(START_TIMEOUT, poll)
            .await
            .map_err(|_| format!("`/readyz` did not return 200 within {START_TIMEOUT:?}"))?
    }
}

async fn is_ready(Endpoint { address, tls, .. }: &Endpoint) -> Result<bool> {
    let mut connection = HttpConnection::connect(*address, tls.as_ref()).await?;
    let request = format!("GET /readyz HTTP/1.1\r\nHost: {address}\r\n\r\n");
    connection.send(request.as_bytes()).await?;
    Ok(connection.read_response().await?.0.status == 200)
}

/// Formats `server_address` as TOML keys, which are the same for Trunkline and `mcp-proxy`.
fn format_server_address(server: &str, server_address: &ServerAddress) -> String {
    match server_address {
        ServerAddress::Http(address) => format!("url = \"http://{address}/{server}\"\n"),
        // JSON strings and arrays of strings are valid TOML.
        ServerAddress::Stdio { executable, arguments } => {
            format!("command = {}\nargs = {}\n", json!(executable), json!(arguments))
        }
    }
}
