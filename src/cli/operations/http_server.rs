//! Binds the listeners, joins the cluster and runs the gateway as an HTTP server.

use std::{io, net::SocketAddr, sync::Arc};

use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::{
    admin,
    cli::support::{CliError, GatewayBuilder},
    cluster::Membership,
    config::{self, Config},
    downstream,
};

const LISTEN_BACKLOG: u32 = 4096;

/// Serves on `address` until `shutdown` is cancelled and the requests in flight have drained.
pub async fn serve_http(
    builder: GatewayBuilder,
    address: SocketAddr,
    shutdown: &CancellationToken,
) -> Result<(), CliError> {
    check_network_exposure(&builder.config, address)?;
    let listener = bind_listener(address, "choose another with --listen")?;
    // This has the actual port if port 0 was requested.
    let address = listener.local_addr()?;
    let admin_listener = (builder.config.admin.as_ref())
        .map(|admin| bind_listener(admin.address, "choose another `address` under [admin]"))
        .transpose()?;
    let scheme = if builder.config.listen.tls.is_some() { "https" } else { "http" };
    let membership = join_cluster(&builder, scheme, address).await?;
    let gateway = builder.start_with_reload()?.gateway.clone();

    if let Some(validator) = &gateway.snapshot().active_config.auth.token_validator {
        validator.prefetch_keys();
    }
    if !address.ip().is_unspecified() {
        let _ = gateway.listen_url.set(format!("{scheme}://{address}"));
    }
    tracing::info!("serving {scheme}://{address}/mcp");
    if let Some(admin_listener) = admin_listener {
        admin::start(&gateway, admin_listener, &gateway.closing);
    }
    downstream::http::serve(&gateway, membership, listener, shutdown).await;
    gateway.stop().await;
    Ok(())
}

/// A listener that other machines can reach must have authentication, and should have TLS.
fn check_network_exposure(config: &Config, address: SocketAddr) -> Result<(), CliError> {
    if address.ip().is_loopback() {
        return Ok(());
    }
    if config.auth.is_none() {
        return Err(CliError::Usage(format!(
            "{address} is not a loopback address, so anyone who can reach it could call every tool; {}",
            config::AUTH_REQUIRED_HELP
        )));
    }
    let has_tls_proxy =
        config.listen.public_url.as_ref().is_some_and(|url| url.starts_with("https:"));
    if config.listen.tls.is_none() && !has_tls_proxy {
        tracing::warn!(
            "credentials and results cross the network unencrypted; set `tls_cert`, or set `public_url` to the URL of a proxy that terminates TLS"
        );
    }
    Ok(())
}

/// `fix` tells the user how to select another address.
fn bind_listener(address: SocketAddr, fix: &str) -> Result<TcpListener, CliError> {
    let bind_socket = || -> io::Result<TcpListener> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows, SO_REUSEADDR would let another process bind the same port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind_socket()
        .map_err(|error| CliError::Failed(format!("cannot listen on {address}: {error}; {fix}")))
}

/// Registers this replica in Redis. Returns `None` if the configuration has no `[cluster]` section.
async fn join_cluster(
    builder: &GatewayBuilder,
    scheme: &str,
    address: SocketAddr,
) -> Result<Option<Arc<Membership>>, CliError> {
    let Some(redis) = &builder.options.state.redis else { return Ok(None) };
    let Some(cluster) = &builder.config.cluster else { return Ok(None) };
    let authority = if address.ip().is_unspecified() {
        format!("{}:{}", gethostname::gethostname().to_string_lossy(), address.port())
    } else {
        address.to_string()
    };
    let url = match &cluster.advertise {
        Some(url) => url.clone(),
        None => format!("{scheme}://{authority}").parse().map_err(|_| {
            CliError::Usage(format!(
                "cannot derive this replica's URL from `{authority}`; set `advertise` under [cluster]"
            ))
        })?,
    };
    tracing::info!("other replicas reach this one at {url}");
    Ok(Some(Membership::join(redis, &url, &builder.config.network).await))
}
