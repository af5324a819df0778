//! The accept loop, and the operations that drain a listener.

use std::{
    convert::Infallible,
    future::pending,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::Router;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    activity::Command,
    connection::{serve_connection, serve_tls_connection},
    registry::{ConnectionLimit, Registry, SWEEP_INTERVAL},
    service::{ConnectionService, PeerInfo},
};

/// Without free file descriptors `accept` fails immediately, so an undelayed retry would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Time for TCP handshakes that have already started to complete before the listener closes.
const TCP_HANDSHAKE_GRACE_PERIOD: Duration = Duration::from_millis(50);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

type TlsConfigSource = Box<dyn Fn() -> Option<Arc<ServerConfig>> + Send + Sync>;

/// One listening socket and its connections. Dropping it closes all of them.
pub struct Server {
    /// `None` after [`Self::close_listener`].
    listener: Option<TcpListener>,
    router: Router,
    get_tls_config: TlsConfigSource,
    registry: Arc<Registry>,
    _sweeper: AbortOnDropHandle<()>,
}

impl Server {
    pub fn new(listener: TcpListener, router: Router, limit: ConnectionLimit) -> Server {
        let registry = Registry::new(limit);
        let sweeper = tokio::spawn(sweep_periodically(registry.clone()));
        Server {
            listener: Some(listener),
            router,
            get_tls_config: Box::new(|| None),
            registry,
            _sweeper: AbortOnDropHandle::new(sweeper),
        }
    }

    /// `get_config` runs for each new connection, so a renewed certificate applies without a
    /// restart. If it returns `None`, that connection is served in clear text.
    pub fn with_tls(
        mut self,
        get_config: impl Fn() -> Option<Arc<ServerConfig>> + Send + Sync + 'static,
    ) -> Server {
        self.get_tls_config = Box::new(get_config);
        self
    }

    /// Accepts connections until `signal` completes, and returns its output. Connections that were
    /// accepted stay open.
    pub async fn serve_until<T>(&self, signal: impl Future<Output = T>) -> T {
        tokio::select! {
            // Connections that are already queued are accepted first.
            biased;
            never = self.accept_connections() => match never {},
            output = signal => output,
        }
    }

    async fn accept_connections(&self) -> Infallible {
        let Some(listener) = &self.listener else { return pending().await };
        loop {
            match listener.accept().await {
                Ok((stream, address)) => self.spawn_connection(stream, address),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    /// Closes `stream` instead if the listener is at its connection limit.
    fn spawn_connection(&self, stream: TcpStream, address: SocketAddr) {
        let Some(registration) = self.registry.register(None) else { return };
        let _ = stream.set_nodelay(true);
        let peer = PeerInfo {
            address: address.ip().to_canonical().to_string().into(),
            port: address.port(),
        };
        let service = ConnectionService { router: self.router.clone(), peer, registration };
        match (self.get_tls_config)() {
            Some(config) => tokio::spawn(serve_tls_connection(stream, config, service)),
            None => tokio::spawn(serve_connection(stream, service)),
        };
    }

    /// Makes each response from now on the last one on its connection.
    pub fn disable_keep_alive(&self) {
        self.registry.is_keep_alive_disabled.store(true, Ordering::Relaxed);
    }

    /// Closes the listening socket without resetting a connection that a client has established.
    pub async fn close_listener(&mut self) {
        if let Some(listener) = &self.listener {
            drop_syn_packets(listener);
        }
        self.serve_until(sleep(TCP_HANDSHAKE_GRACE_PERIOD)).await;
        self.listener = None;
    }

    /// Tells each connection to close after its requests in flight. Every call also wakes the tasks
    /// that serve those requests, so their handlers and response bodies are polled again.
    pub fn drain_connections(&self) {
        self.registry.broadcast_command(Command::Drain);
    }

    pub fn has_connections(&self) -> bool {
        !self.registry.is_empty()
    }

    /// Completes when no connection is open.
    pub async fn wait_until_closed(&self) {
        while self.has_connections() {
            sleep(DRAIN_POLL_INTERVAL).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.registry.broadcast_command(Command::Close);
    }
}

async fn sweep_periodically(registry: Arc<Registry>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        registry.sweep_entries();
    }
}

/// Closing a listener resets the connections in its accept queue, and a proxy does not resend a
/// request that it has already written to one. A client whose SYN is dropped retransmits it, is
/// refused after the close, and can safely try another replica.
#[cfg(target_os = "linux")]
fn drop_syn_packets(listener: &TcpListener) {
    use socket2::{SockFilter, SockRef};

    let program = [
        SockFilter::new(0x30, 0, 0, 13),       // ldb [13]: load the TCP flags
        SockFilter::new(0x45, 0, 1, 0x02),     // jset SYN: skip the next instruction if unset
        SockFilter::new(0x06, 0, 0, 0),        // ret 0: drop the packet
        SockFilter::new(0x06, 0, 0, u32::MAX), // ret MAX: keep the packet
    ];
    let _ = SockRef::from(listener).attach_filter(&program);
}

#[cfg(not(target_os = "linux"))]
fn drop_syn_packets(_listener: &TcpListener) {}
