//! Optional dependencies of a trial: an OTLP collector, a TLS certificate or Redis.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::http::HttpConnection;
use crate::process::{Process, Stdout};
use crate::workload::Feature;

const SPAN_EXPORT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SupportServices {
    /// The `gateway.toml` tables that enable these services.
    pub config_toml: String,
    pub tls: Option<TlsConnector>,
    /// The collector's task and the number of spans that it has received.
    collector: Option<(AbortOnDropHandle<Result<()>>, Arc<AtomicUsize>)>,
    _redis: Option<Process>,
}

impl SupportServices {
    pub async fn start(feature: Feature, home_directory: &Path) -> Result<SupportServices> {
        let mut services = SupportServices::default();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        match feature {
            Feature::Tracing => {
                let span_count = Arc::new(AtomicUsize::new(0));
                services.collector = Some((
                    AbortOnDropHandle::new(tokio::spawn(serve_collector(
                        listener,
                        span_count.clone(),
                    ))),
                    span_count,
                ));
                services.config_toml =
                    format!("\n[telemetry]\notlp_endpoint = 'http://{address}'\n");
            }
            Feature::Tls => {
                let certificate = rcgen::generate_simple_self_signed(["localhost".into()])?;
                std::fs::write(home_directory.join("cert.pem"), certificate.cert.pem())?;
                std::fs::write(
                    home_directory.join("key.pem"),
                    certificate.signing_key.serialize_pem(),
                )?;
                let mut roots = rustls::RootCertStore::empty();
                roots.add(certificate.cert.der().to_vec().into())?;
                services.tls = Some(
                    Arc::new(
                        rustls::ClientConfig::builder_with_provider(
                            rustls::crypto::aws_lc_rs::default_provider().into(),
                        )
                        .with_safe_default_protocol_versions()?
                        .with_root_certificates(roots)
                        .with_no_client_auth(),
                    )
                    .into(),
                );
                services.config_toml =
                    "\n[listen]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\n".into();
            }
            Feature::Cluster => {
                drop(listener);
                services._redis = Some(start_redis(address, home_directory).await?);
                services.config_toml =
                    format!("\n[cluster]\nredis_url = 'redis://{address}'\nsecret = '{:032}'\n", 7);
            }
            _ => {}
        }
        Ok(services)
    }

    /// Waits for two spans per call, so that dropping spans cannot lower the measured CPU time.
    pub async fn wait_for_spans(&self, call_count: usize) -> Result<()> {
        let Some((_, span_count)) = &self.collector else { return Ok(()) };
        let poll = async {
            while span_count.load(Ordering::Relaxed) < 2 * call_count {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(SPAN_EXPORT_TIMEOUT, poll).await.map_err(|_| {
            format!("received {span_count:?} spans for {call_count} calls; expected 2 per call")
                .into()
        })
    }
}

async fn serve_collector(listener: TcpListener, span_count: Arc<AtomicUsize>) -> Result<()> {
    loop {
        let (mut connection, span_count) =
            (HttpConnection::new(listener.accept().await?.0)?, span_count.clone());
        tokio::spawn(async move {
            while let Ok((request, body)) = connection.read_request().await {
                if request.path.ends_with("traces") {
                    span_count.fetch_add(
                        memchr::memmem::find_iter(body, "execute_tool").count(),
                        Ordering::Relaxed,
                    );
                }
                let _ = connection.send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await;
            }
        });
    }
}

async fn start_redis(address: SocketAddr, home_directory: &Path) -> Result<Process> {
    let mut command = Command::new(which::which("redis-server")?);
    command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
    let mut process = Process::start("redis", command, home_directory, Stdout::Logged)?;
    while TcpStream::connect(address).await.is_err() {
        process.ensure_running()?;
        sleep(Duration::from_millis(10)).await;
    }
    Ok(process)
}
