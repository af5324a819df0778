//! Runs the MCP listener, and shuts it down in an order in which a load balancer loses no request.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::router::build_router;
use crate::{
    cluster::Membership,
    gateway::Gateway,
    net::server::{ConnectionLimit, Server},
};

/// Connections plus HTTP/2 streams. A connection takes about 15 KiB, and this many fit within the
/// file descriptor limit that the process requests.
const MAX_CONNECTIONS: usize = 30_000;
/// The `shutdown_delay` if none is configured and a client is connected.
const DEFAULT_SHUTDOWN_DELAY: Duration = Duration::from_secs(1);
/// Time for a connection that was accepted last to deliver its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_millis(200);
/// Time for the error replies of aborted requests to reach their clients.
const ERROR_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Serves until `stop` is cancelled, then drains the requests in flight.
pub async fn serve(
    gateway: &Arc<Gateway>,
    membership: Option<Arc<Membership>>,
    listener: TcpListener,
    stop: &CancellationToken,
) {
    let is_loopback_listener =
        listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let router = build_router(gateway, membership.clone(), is_loopback_listener, stop);
    let limit =
        ConnectionLimit { max: MAX_CONNECTIONS, record_hit: || record_limit_hit!(MAX_CONNECTIONS) };
    let server = Server::new(listener, router, limit).with_tls({
        let gateway = gateway.clone();
        move || gateway.snapshot().active_config.config.listen.tls.clone()
    });
    server.serve_until(stop.cancelled()).await;
    shut_down_server(server, gateway, membership.as_deref()).await;
}

async fn shut_down_server(mut server: Server, gateway: &Gateway, membership: Option<&Membership>) {
    let config = gateway.snapshot().active_config.config.listen.clone();
    let drain_timeout = humantime::format_duration(config.drain_timeout);

    // `/readyz` already returns 503. Serving continues until the load balancer has noticed.
    server.disable_keep_alive();
    tracing::info!("stopping; calls in flight have {drain_timeout} to end");
    let default_delay =
        if server.has_connections() { DEFAULT_SHUTDOWN_DELAY } else { Duration::ZERO };
    server.serve_until(sleep(config.shutdown_delay.unwrap_or(default_delay))).await;
    if let Some(membership) = membership {
        server.serve_until(membership.leave()).await;
    }
    server.close_listener().await;

    // This ends the streams that never end by themselves: subscriptions and standalone streams.
    gateway.closing.cancel();
    let _ = timeout(FIRST_REQUEST_TIMEOUT, wait_until_drained(&server, gateway)).await;
    server.drain_connections();
    if timeout(config.drain_timeout, wait_until_drained(&server, gateway)).await.is_ok() {
        return;
    }

    let request_count = gateway.usage.requests.load(Ordering::Relaxed);
    tracing::warn!(
        "aborted {request_count} in-flight requests after `drain_timeout` ({drain_timeout})"
    );
    gateway.abort_calls();
    // This wakes each waiting request, which then sees the expired drain and replies with an error.
    server.drain_connections();
    let _ = timeout(ERROR_FLUSH_TIMEOUT, wait_until_drained(&server, gateway)).await;
}

async fn wait_until_drained(server: &Server, gateway: &Gateway) {
    server.wait_until_closed().await;
    // A legacy client's call continues after its connection has closed.
    while gateway.usage.requests.load(Ordering::Relaxed) > 0 {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
}
