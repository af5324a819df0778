//! Configures hyper-util's pooled client, and supplies it with connections.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::{
    client::legacy::{Client, connect::Connection},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};

use super::{
    capacity::{MAX_STREAMS_PER_CONNECTION, PING_INTERVAL, PoolCapacity, PoolPhase},
    dialer::{Alpn, Dialer},
    keep_alive::KeepAlivePolicy,
    stream::MonitoredStream,
};
use crate::{net::error::SendError, protocol::EncodedMessage};

/// Idle HTTP/1.1 connections in one pool.
const MAX_IDLE_CONNECTIONS: usize = 1024;
/// Releases the sockets of a server that never closes an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15 * 60);
/// The most that is buffered of one unread HTTP/2 response. It allows about 40 MB/s per response
/// at a round trip of 100 ms.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// 1 GiB, the sum of all stream windows, so that unread responses never block another stream.
const CONNECTION_WINDOW_BYTES: u32 = STREAM_WINDOW_BYTES * MAX_STREAMS_PER_CONNECTION;
/// hyper's HTTP/2 default of 16 KiB would reject responses that it accepts over HTTP/1.1.
const MAX_RESPONSE_HEADER_BYTES: u32 = 256 << 10;
/// The server's `SETTINGS` can arrive just before hyper-util has stored the connection. A request
/// that finds the pool empty in that moment receives the connection during this delay.
const POOL_INSERTION_DELAY: Duration = Duration::from_millis(50);

pub type PooledClient = Client<Connector, EncodedMessage>;

#[derive(Clone)]
pub struct Connector(Arc<ConnectorState>);

struct ConnectorState {
    dialer: Arc<Dialer>,
    keep_alive: Arc<KeepAlivePolicy>,
    /// `None` for a pool that does not offer HTTP/2.
    capacity: Option<Arc<PoolCapacity>>,
}

/// Builds an empty pool, which offers HTTP/2 if it has a `capacity` to report to.
pub fn build_pooled_client(
    dialer: Arc<Dialer>,
    keep_alive: Arc<KeepAlivePolicy>,
    capacity: Option<Arc<PoolCapacity>>,
) -> PooledClient {
    Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(MAX_IDLE_TIME)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        // A cleartext request arrives with its `Host` header already set.
        .set_host(dialer.is_https())
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_max_header_list_size(MAX_RESPONSE_HEADER_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_while_idle(true)
        // hyper's timeout fails the requests in flight, but a single-threaded server cannot answer
        // a ping while a tool blocks it. `PoolCapacity` diverts new requests much earlier.
        .http2_keep_alive_timeout(MAX_IDLE_TIME)
        .build(Connector(Arc::new(ConnectorState { dialer, keep_alive, capacity })))
}

impl ConnectorState {
    async fn connect(&self) -> Result<MonitoredStream, SendError> {
        let Some(capacity) = &self.capacity else {
            let transport = self.dialer.connect(Alpn::Http1Only).await?;
            let is_forwarded = self.dialer.is_forwarded_by_proxy();
            return Ok(MonitoredStream::new_http1(
                transport,
                self.keep_alive.clone(),
                is_forwarded,
            ));
        };
        if !capacity.may_open_connection() {
            tokio::time::sleep(POOL_INSERTION_DELAY).await;
            return Err(SendError::NotProcessed("the HTTP/2 connection was closed".into()));
        }
        match self.dialer.connect(Alpn::PreferHttp2).await {
            // The pool stays in `Connecting` until the server's `SETTINGS` frame arrives.
            Ok(transport) if transport.connected().is_negotiated_h2() => {
                Ok(MonitoredStream::new_http2(transport, capacity.clone()))
            }
            Ok(transport) => {
                capacity.finish_connecting(PoolPhase::Http1);
                Ok(MonitoredStream::new_http1(transport, self.keep_alive.clone(), false))
            }
            Err(error) => {
                capacity.finish_connecting(PoolPhase::Failed(error.clone()));
                Err(error)
            }
        }
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<MonitoredStream>;
    type Error = SendError;
    type Future = BoxFuture<'static, Result<Self::Response, SendError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        Poll::Ready(Ok(()))
    }

    /// Ignores the URI: the dialer connects only to its own origin.
    fn call(&mut self, _: Uri) -> Self::Future {
        let state = self.0.clone();
        Box::pin(async move { state.connect().await.map(TokioIo::new) })
    }
}
