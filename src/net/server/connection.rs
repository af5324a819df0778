//! Serves one accepted connection: the TLS handshake, then HTTP/1.1 or HTTP/2 until it closes.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use hyper::service::service_fn;
use hyper_util::{rt::TokioIo, server::conn::auto};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    activity::{Activity, Command},
    http2::{MAX_CONCURRENT_STREAMS, MAX_HEADER_LIST_BYTES, StreamExecutor},
    metered_stream::MeteredStream,
    service::ConnectionService,
};
use crate::net::CoalescingStream;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a draining HTTP/2 connection with no open stream waits for the client to acknowledge
/// GOAWAY. A client that does not poll its idle connections never does.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve_tls_connection(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    service: ConnectionService,
) {
    // The copy shares the certificate and the session cache with the original.
    let mut config = Arc::unwrap_or_clone(config);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let handshake = TlsAcceptor::from(Arc::new(config)).accept(stream);
    match timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(stream)) => serve_connection(stream, service).await,
        Ok(Err(error)) => {
            tracing::debug!("the TLS handshake with {} failed: {error}", service.peer.address);
        }
        Err(_) => record_limit_hit!(TLS_HANDSHAKE_TIMEOUT),
    }
}

/// Detects the protocol from the client's first bytes, and serves requests until either side closes.
pub async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: ConnectionService,
) {
    let activity = service.registration.activity.clone();
    let mut builder = auto::Builder::new(StreamExecutor {
        registry: service.registration.registry.clone(),
        connection: activity.clone(),
    });
    builder
        .http2()
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        .max_header_list_size(MAX_HEADER_LIST_BYTES);

    let service = Arc::new(service);
    let handler = service_fn(move |request| {
        let service = service.clone();
        async move { Ok::<_, Infallible>(service.handle_request(request).await) }
    });
    let io = TokioIo::new(MeteredStream::new(CoalescingStream(stream), activity.clone()));
    let mut connection = pin!(builder.serve_connection(io, handler));

    tokio::select! {
        biased;
        () = activity.wait_for_command(Command::Drain) => {}
        _ = connection.as_mut() => return,
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        () = activity.wait_for_command(Command::Close) => {}
        _ = connection => {}
        () = wait_for_goaway_timeout(&activity) => {}
    }
}

/// Completes when a connection that is not HTTP/1 has been unused for a whole `GOAWAY_TIMEOUT`.
async fn wait_for_goaway_timeout(activity: &Activity) {
    let is_unused = || {
        !activity.is_http1.load(Relaxed)
            && activity.open_stream_count.load(Relaxed) == 0
            && !activity.has_unread_output()
    };
    loop {
        let was_unused = is_unused();
        let response_count = activity.response_count.load(Relaxed);
        sleep(GOAWAY_TIMEOUT).await;
        if was_unused && is_unused() && activity.response_count.load(Relaxed) == response_count {
            return;
        }
    }
}
