//! Runs the admin listener.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{auth::AdminAuth, router::build_router};
use crate::{
    gateway::Gateway,
    net::server::{ConnectionLimit, Server},
};

/// Connections plus HTTP/2 streams.
const MAX_ADMIN_CONNECTIONS: usize = 256;

/// Spawns a task that accepts connections until `stop` is cancelled.
pub fn start(gateway: &Arc<Gateway>, listener: TcpListener, stop: &CancellationToken) {
    let Ok(address) = listener.local_addr() else { return };
    let auth = AdminAuth::new(gateway.clone(), address);
    match auth.generated_token() {
        Some(token) => tracing::info!("the console is at http://{address}/?token={token}"),
        None => tracing::info!("the console is at http://{address}/"),
    }
    if !address.ip().is_loopback() {
        tracing::warn!(
            "the admin listener has no TLS, and /metrics needs no token; keep {address} on a private network"
        );
    }
    let limit = ConnectionLimit {
        max: MAX_ADMIN_CONNECTIONS,
        record_hit: || record_limit_hit!(MAX_ADMIN_CONNECTIONS),
    };
    let mut server = Server::new(listener, build_router(gateway, auth), limit);
    let stop = stop.clone();
    tokio::spawn(async move {
        server.serve_until(stop.cancelled()).await;
        server.close_listener().await;
        // Open connections are still served, so Prometheus can observe the gateway's drain.
        server.wait_until_closed().await;
    });
}
