//! Opens a byte stream to one origin: directly or through a proxy, with TLS for `https`.

use std::{
    error::Error,
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{HeaderValue, Uri, uri::Scheme};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::CertificateDer};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    sync::OnceCell,
};
use tower::{ServiceExt, service_fn};
use url::Url;

use crate::{
    config::{NetworkConfig, is_loopback},
    net::{
        address_policy::NetworkScope,
        error::{ConnectError, SendError},
        tls::build_tls_config,
    },
};

/// Covers name resolution, TCP, the proxy tunnel and the TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Probes detect a dead peer on a quiet connection, and keep its NAT entry alive.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
/// With these, a connection to an unreachable server leaves the pool within a minute.
const TCP_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE_RETRIES: u32 = 3;

pub type Transport = MaybeHttpsStream<TokioIo<TcpStream>>;
type BoxError = Box<dyn Error + Send + Sync>;

/// The protocols that a TLS handshake offers.
#[derive(Clone, Copy)]
pub enum Alpn {
    Http1Only,
    PreferHttp2,
}

enum Route {
    Direct,
    Proxy(Intercept),
    /// Every connection fails: an unusable proxy setting must not bypass the proxy.
    InvalidProxy,
}

pub struct Dialer {
    /// `scheme://host:port`, always with the port.
    origin: Uri,
    route: Route,
    /// Restricts the addresses of an origin that a server named, as opposed to the configuration.
    scope: Option<NetworkScope>,
    extra_roots: Vec<CertificateDer<'static>>,
    /// Built on first use, because loading the system's roots is slow.
    tls_config: OnceCell<ClientConfig>,
    first_peer: OnceLock<IpAddr>,
}

impl Dialer {
    pub fn new(url: &Url, network: &NetworkConfig, scope: Option<NetworkScope>) -> Dialer {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let origin: Uri = format!("{}://{host}:{port}", url.scheme()).parse().unwrap_or_default();
        Dialer {
            route: select_route(&origin, network),
            origin,
            scope,
            extra_roots: network.certificates.clone(),
            tls_config: OnceCell::new(),
            first_peer: OnceLock::new(),
        }
    }

    pub fn is_https(&self) -> bool {
        self.origin.scheme() == Some(&Scheme::HTTPS)
    }

    /// Whether requests go to a proxy in absolute form, as opposed to through a tunnel.
    pub fn is_forwarded_by_proxy(&self) -> bool {
        matches!(self.route, Route::Proxy(_)) && !self.is_https()
    }

    /// The `Proxy-Authorization` value of each request. A tunnel sends it only in its `CONNECT`.
    pub fn proxy_authorization(&self) -> Option<&HeaderValue> {
        match &self.route {
            Route::Proxy(proxy) if !self.is_https() => proxy.basic_auth(),
            _ => None,
        }
    }

    pub fn first_peer(&self) -> Option<IpAddr> {
        self.first_peer.get().copied()
    }

    pub async fn connect(&self, alpn: Alpn) -> Result<Transport, SendError> {
        let cause = match tokio::time::timeout(CONNECT_TIMEOUT, self.open_transport(alpn)).await {
            Ok(Ok(transport)) => return Ok(transport),
            Ok(Err(error)) => match error.downcast::<ConnectError>() {
                Ok(cause) => *cause,
                Err(error) => ConnectError::from_transport(&*error),
            },
            Err(_) => {
                record_limit_hit!(CONNECT_TIMEOUT);
                ConnectError::Timeout
            }
        };
        Err(SendError::Connect { target: self.describe_target(), cause })
    }

    fn describe_target(&self) -> String {
        let format_authority =
            |uri: &Uri| uri.authority().map(ToString::to_string).unwrap_or_default();
        let origin = format_authority(&self.origin);
        match &self.route {
            Route::Proxy(proxy) => format!("{origin} through {}", format_authority(proxy.uri())),
            _ => origin,
        }
    }

    async fn open_transport(&self, alpn: Alpn) -> Result<Transport, BoxError> {
        let socket = self.open_socket().await?;
        socket.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new()
            .with_time(TCP_KEEPALIVE)
            .with_interval(TCP_KEEPALIVE_INTERVAL)
            .with_retries(TCP_KEEPALIVE_RETRIES);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        if !self.is_https() {
            return Ok(MaybeHttpsStream::Http(TokioIo::new(socket)));
        }
        let mut tls_config =
            self.tls_config.get_or_try_init(|| self.load_tls_config()).await?.clone();
        tls_config.alpn_protocols = match alpn {
            Alpn::Http1Only => vec![b"http/1.1".to_vec()],
            Alpn::PreferHttp2 => vec![b"h2".to_vec(), b"http/1.1".to_vec()],
        };
        // `HttpsConnector` takes its socket from a service, which `oneshot` calls exactly once.
        let mut socket = Some(TokioIo::new(socket));
        let take_socket = service_fn(move |_: Uri| {
            std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        HttpsConnector::from((take_socket, Arc::new(tls_config))).oneshot(self.origin.clone()).await
    }

    async fn load_tls_config(&self) -> Result<ClientConfig, BoxError> {
        let extra_roots = self.extra_roots.clone();
        Ok(tokio::task::spawn_blocking(move || build_tls_config(&extra_roots)).await??)
    }

    async fn open_socket(&self) -> Result<TcpStream, BoxError> {
        let checked_addresses = self.resolve_within_scope().await?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let proxy = match &self.route {
            Route::InvalidProxy => return Err(ConnectError::InvalidProxy.into()),
            Route::Proxy(proxy) => proxy,
            Route::Direct => {
                // Resolving the name again could yield an address that was not checked.
                let socket = match checked_addresses {
                    Some(addresses) => TcpStream::connect(&addresses[..]).await?,
                    None => tcp.oneshot(self.origin.clone()).await?.into_inner(),
                };
                if let Ok(peer) = socket.peer_addr() {
                    let _ = self.first_peer.set(peer.ip());
                }
                return Ok(socket);
            }
        };
        if !self.is_https() {
            return Ok(tcp.oneshot(proxy.uri().clone()).await?.into_inner());
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(tunnel.oneshot(self.origin.clone()).await?.into_inner())
    }

    /// Resolves the host and checks every address against `scope`. Returns `None` without a scope.
    async fn resolve_within_scope(&self) -> Result<Option<Vec<SocketAddr>>, BoxError> {
        let Some(scope) = self.scope else { return Ok(None) };
        let host = self.origin.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.origin.port_u16().unwrap_or_default();
        let addresses: Vec<SocketAddr> = match lookup_host((host, port)).await {
            Ok(addresses) => addresses.collect(),
            // A proxy may be able to resolve a name that this machine cannot.
            Err(_) if matches!(self.route, Route::Proxy(_)) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        match addresses.iter().find(|address| !scope.allows_address(address.ip())) {
            Some(denied) => Err(ConnectError::AddressDenied(denied.ip()).into()),
            None => Ok(Some(addresses)),
        }
    }
}

fn select_route(origin: &Uri, network: &NetworkConfig) -> Route {
    let is_https = origin.scheme() == Some(&Scheme::HTTPS);
    let proxy_url = if is_https { &network.https_proxy } else { &network.http_proxy };
    let Some(proxy_url) = proxy_url else { return Route::Direct };
    if !network.proxy_loopback && is_loopback(origin.host().unwrap_or_default()) {
        return Route::Direct;
    }
    let matcher = Matcher::builder().all(proxy_url.expose().as_str()).no(&network.no_proxy);
    let Ok(matcher) = matcher.build_strict() else { return Route::InvalidProxy };
    match matcher.intercept(origin) {
        None => Route::Direct,
        Some(proxy) if proxy.uri().scheme() == Some(&Scheme::HTTP) => Route::Proxy(proxy),
        Some(_) => Route::InvalidProxy,
    }
}
