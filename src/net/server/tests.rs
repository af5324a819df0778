//! The timeouts and limits under HTTP/2, on in-memory connections with a paused clock.

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    routing::any,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, StatusCode};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncWriteExt, DuplexStream, duplex},
    time::sleep,
};

use super::{
    activity::Command,
    connection::serve_connection,
    registry::{ConnectionLimit, MIN_REQUEST_PROGRESS, Registry, SWEEP_INTERVAL},
    service::{ConnectionService, PeerInfo},
};

const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\x0012345678";
const CLIENT_WINDOW_BYTES: u32 = 1024;

type Client = http2::SendRequest<Body>;

struct TestServer {
    registry: Arc<Registry>,
    router: Router,
    /// Each body of `/large` holds one strong reference, as a real body holds its caller's quota.
    quota: Arc<()>,
}

impl TestServer {
    fn new(max_connections: usize) -> TestServer {
        let quota = Arc::new(());
        let weak_quota = Arc::downgrade(&quota);
        let read_body = async |request: Request| {
            to_bytes(request.into_body(), usize::MAX).await.map_or(0, |body| body.len()).to_string()
        };
        let router = Router::new()
            .route("/upload", any(read_body))
            .route("/pending", any(pending::<()>))
            .route("/small", any(async || "x".repeat(4096)))
            .route("/large", any(move || std::future::ready(build_large_body(&weak_quota))));
        let registry = Registry::new(ConnectionLimit { max: max_connections, record_hit: || {} });
        TestServer { registry, router, quota }
    }

    fn open_socket(&self) -> DuplexStream {
        let (client, server) = duplex(1 << 20);
        let service = ConnectionService {
            router: self.router.clone(),
            peer: PeerInfo::default(),
            registration: self.registry.register(None).unwrap(),
        };
        tokio::spawn(serve_connection(server, service));
        client
    }

    async fn connect_client(&self) -> Client {
        let (client, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(5))
            .keep_alive_while_idle(true)
            .initial_stream_window_size(CLIENT_WINDOW_BYTES)
            .handshake(TokioIo::new(self.open_socket()))
            .await
            .unwrap();
        tokio::spawn(connection);
        client
    }

    async fn run_sweeps(&self, count: u32) {
        for _ in 0..count {
            sleep(SWEEP_INTERVAL / 2).await;
            self.registry.sweep_entries();
            sleep(SWEEP_INTERVAL / 2).await;
        }
    }
}

fn build_large_body(quota: &Weak<()>) -> Body {
    let quota = quota.upgrade();
    Body::from_stream(stream::iter([Bytes::from(vec![0; 1 << 20])]).map(move |chunk| {
        let _quota = &quota;
        Ok::<_, Infallible>(chunk)
    }))
}

fn send_request(
    client: &mut Client,
    path: &str,
    body: Body,
) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
    client.send_request(Request::post(format!("http://localhost{path}")).body(body).unwrap())
}

async fn get_status(client: &mut Client) -> StatusCode {
    send_request(client, "/upload", Body::empty()).await.unwrap().status()
}

/// A body of `chunk_count` chunks of `chunk_bytes` each, one every five seconds.
fn build_paced_body(chunk_count: usize, chunk_bytes: usize) -> Body {
    Body::from_stream(stream::iter(0..chunk_count).then(move |_| async move {
        sleep(Duration::from_secs(5)).await;
        Ok::<_, Infallible>(Bytes::from(vec![0; chunk_bytes]))
    }))
}

#[tokio::test(start_paused = true)]
async fn connection_that_sends_no_request_is_closed() {
    let inputs: [&[u8]; 3] = [b"", b"PRI * HT", PREFACE_AND_SETTINGS];
    for input in inputs {
        let server = TestServer::new(100);
        let mut socket = server.open_socket();
        socket.write_all(input).await.unwrap();
        server.run_sweeps(1).await;
        assert!(!server.registry.is_empty());
        if input == PREFACE_AND_SETTINGS {
            socket.write_all(PING).await.unwrap();
        }
        server.run_sweeps(1).await;
        assert!(server.registry.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn slow_upload_is_reset_while_other_streams_continue() {
    let server = TestServer::new(100);
    let mut client = server.connect_client().await;
    let slow = send_request(&mut client, "/upload", build_paced_body(100, 10));
    let fast = send_request(&mut client, "/upload", build_paced_body(20, MIN_REQUEST_PROGRESS));
    server.run_sweeps(8).await;
    assert!(slow.await.is_err());
    assert_eq!(fast.await.unwrap().status(), StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn unread_large_response_holds_its_quota_until_its_stream_is_reset() {
    let server = TestServer::new(100);
    let mut client = server.connect_client().await;
    let unread = send_request(&mut client, "/large", Body::empty()).await.unwrap();
    server.run_sweeps(3).await;
    assert_eq!(Arc::strong_count(&server.quota), 2);
    server.run_sweeps(3).await;
    assert_eq!(Arc::strong_count(&server.quota), 1);
    assert!(to_bytes(Body::new(unread.into_body()), usize::MAX).await.is_err());
    assert_eq!(get_status(&mut client).await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn unread_small_response_resets_only_its_stream() {
    let server = TestServer::new(100);
    let mut client = server.connect_client().await;
    // The second request is sent after the server has applied the client's window size.
    get_status(&mut client).await;
    let unread = send_request(&mut client, "/small", Body::empty()).await.unwrap();
    server.run_sweeps(6).await;
    assert!(to_bytes(Body::new(unread.into_body()), usize::MAX).await.is_err());
    assert_eq!(get_status(&mut client).await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn idle_connection_is_closed_at_the_idle_timeout_despite_pings() {
    let server = TestServer::new(100);
    let mut client = server.connect_client().await;
    get_status(&mut client).await;
    server.run_sweeps(44).await;
    assert!(!client.is_closed());
    server.run_sweeps(1).await;
    assert!(server.registry.is_empty());
}

#[tokio::test(start_paused = true)]
async fn request_that_waits_for_its_handler_has_no_timeout() {
    let server = TestServer::new(100);
    let mut client = server.connect_client().await;
    let waiting = tokio::spawn(send_request(&mut client, "/pending", Body::empty()));
    server.run_sweeps(60).await;
    assert!(!waiting.is_finished());
}

#[tokio::test(start_paused = true)]
async fn streams_count_against_the_connection_limit() {
    let server = TestServer::new(2);
    let mut client = server.connect_client().await;
    let waiting = send_request(&mut client, "/pending", Body::empty());
    assert_eq!(get_status(&mut client).await, StatusCode::SERVICE_UNAVAILABLE);
    drop(waiting);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(get_status(&mut client).await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn drain_does_not_wait_for_a_client_that_ignores_goaway() {
    let server = TestServer::new(100);
    let mut socket = server.open_socket();
    socket.write_all(PREFACE_AND_SETTINGS).await.unwrap();
    server.run_sweeps(1).await;
    server.registry.broadcast_command(Command::Drain);
    sleep(Duration::from_secs(2)).await;
    assert!(server.registry.is_empty());
}
