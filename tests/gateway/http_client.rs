//! Connections to remote servers: HTTP/2 multiplexing, idle reuse, and when a call is resent.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::sleep,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

use crate::harness::*;

/// Longer than the five seconds after which many servers close an idle connection.
const LONG_IDLE_TIME: Duration = Duration::from_secs(6);
/// GOAWAY with NO_ERROR and a last stream id of 0, which declares every open stream unprocessed.
const GOAWAY_FRAME: [u8; 17] = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Builds a modern server's reply to `request`. Every tool returns `text`.
fn build_reply(request: &Value, text: &str) -> String {
    let build_tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
    let mut result = match request["method"].as_str().unwrap() {
        "server/discover" => {
            json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })
        }
        "tools/list" => {
            json!({ "tools": (["identify", "block", "crash", "large"].map(build_tool)) })
        }
        _ => json!({ "content": [{ "type": "text", "text": text }] }),
    };
    result["resultType"] = "complete".into();
    json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string()
}

/// Returns the index of the connection on which the server received a call.
fn identify_connection(client: &mut TestClient) -> usize {
    client.call_tool("s__identify", json!({})).text().parse().unwrap()
}

#[derive(Clone, Copy)]
enum Shutdown {
    /// Closes the socket without a GOAWAY.
    Abrupt,
    /// Stops processing, and answers the next request with a GOAWAY that excludes it.
    GoAwayOnNextRequest,
}

/// An HTTPS server that speaks only HTTP/2.
#[derive(Default)]
struct Http2Server {
    accepted_count: AtomicUsize,
    /// Connections on which requests are being processed.
    serving_count: AtomicUsize,
    call_count: AtomicUsize,
    /// Calls of `block` that have neither returned nor been reset.
    blocked_count: AtomicUsize,
    should_refuse_next_call: AtomicBool,
    /// Each change ends the current calls of `block`.
    unblock: watch::Sender<()>,
    /// Each change applies to the connections that are open.
    shutdown: watch::Sender<Option<Shutdown>>,
}

/// Increments a counter for as long as it lives.
struct CountGuard<'a>(&'a AtomicUsize);

impl CountGuard<'_> {
    fn new(counter: &AtomicUsize) -> CountGuard<'_> {
        counter.fetch_add(1, Ordering::SeqCst);
        CountGuard(counter)
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Http2Server {
    /// Starts a server that allows `max_streams` on a connection, and a gateway that has used it.
    fn start(max_streams: u32) -> (Arc<Http2Server>, TestEnvironment, TestClient) {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = certified.signing_key.serialize_der().try_into().unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut tls_config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certified.cert.der().clone()], key)
            .unwrap();
        tls_config.alpn_protocols = vec![b"h2".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(tls_config));

        let server = Arc::new(Http2Server::default());
        let listening_server = server.clone();
        let address = http::spawn_listener(move |socket| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let connection =
                listening_server.clone().serve_connection(socket, &acceptor, max_streams);
            let _ = runtime.unwrap().block_on(connection);
        });
        let env = TestEnvironment::new(&format!(
            "[servers.s]\nurl = 'https://{address}/mcp'\n[network]\nca_file = 'ca.pem'"
        ));
        env.write_file("ca.pem", certified.cert.pem());
        let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
        identify_connection(&mut client);
        (server, env, client)
    }

    async fn serve_connection(
        self: Arc<Self>,
        socket: TcpStream,
        acceptor: &TlsAcceptor,
        max_streams: u32,
    ) -> std::io::Result<()> {
        let connection_index = self.accepted_count.fetch_add(1, Ordering::SeqCst);
        let mut shutdown = self.shutdown.subscribe();
        let serving_guard = CountGuard::new(&self.serving_count);
        socket.set_nonblocking(true)?;
        let mut stream = acceptor.accept(tokio::net::TcpStream::from_std(socket)?).await?;
        let service = service_fn(|request| self.clone().handle_request(request, connection_index));
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(max_streams)
            .serve_connection(TokioIo::new(&mut stream), service);
        tokio::select! {
            _ = connection => return Ok(()),
            _ = shutdown.changed() => {}
        }
        let mode = *shutdown.borrow();
        if let Some(Shutdown::GoAwayOnNextRequest) = mode {
            drop(serving_guard);
            stream.read_u8().await?;
            stream.write_all(&GOAWAY_FRAME).await?;
            stream.flush().await?;
            stream.read_to_end(&mut Vec::new()).await?;
        }
        Ok(())
    }

    async fn handle_request(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection_index: usize,
    ) -> Result<Response<Full<Bytes>>, h2::Error> {
        assert!(!request.headers().contains_key("host"), "`host` duplicates `:authority`");
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let message: Value = serde_json::from_slice(&body).unwrap();
        if message["method"] == "tools/call" {
            if self.should_refuse_next_call.swap(false, Ordering::SeqCst) {
                return Err(h2::Reason::REFUSED_STREAM.into());
            }
            self.call_count.fetch_add(1, Ordering::SeqCst);
        }
        let mut text = connection_index.to_string();
        match message["params"]["name"].as_str() {
            Some("block") => {
                let mut unblock = self.unblock.subscribe();
                let _guard = CountGuard::new(&self.blocked_count);
                let _ = unblock.changed().await;
            }
            Some("crash") => return Err(h2::Reason::INTERNAL_ERROR.into()),
            Some("large") => text = "x".repeat(10 << 20),
            _ => {}
        }
        let response = Response::builder().header("content-type", "application/json");
        Ok(response.body(build_reply(&message, &text).into()).unwrap())
    }

    fn wait_for_blocked_calls(&self, expected_count: usize) {
        wait_until(|| self.blocked_count.load(Ordering::SeqCst) == expected_count);
    }

    fn shut_down_connections(&self, mode: Shutdown) {
        self.shutdown.send_replace(Some(mode));
        wait_until(|| self.serving_count.load(Ordering::SeqCst) == 0);
    }

    /// Has `call_count` calls in flight at once, then checks that each succeeds.
    fn run_concurrent_calls(&self, client: &mut TestClient, call_count: usize) {
        for _ in 0..call_count {
            client.start_call("s__block");
        }
        self.wait_for_blocked_calls(call_count);
        self.unblock.send_replace(());
        for _ in 0..call_count {
            client.next_message().text();
        }
    }
}

#[test]
fn concurrent_calls_share_http2_connections() {
    let (server, _env, mut client) = Http2Server::start(100);
    server.run_concurrent_calls(&mut client, 200);
    assert_eq!(server.accepted_count.load(Ordering::SeqCst), 2);
}

#[test]
fn concurrent_calls_share_http2_connections_after_the_server_closed_them() {
    let (server, _env, mut client) = Http2Server::start(100);
    // A failed call proves that the gateway has seen the close, so that its pool is empty.
    client.start_call("s__block");
    server.wait_for_blocked_calls(1);
    server.shut_down_connections(Shutdown::Abrupt);
    client.next_message().expect_tool_error();
    server.wait_for_blocked_calls(0);
    server.accepted_count.store(0, Ordering::SeqCst);

    server.run_concurrent_calls(&mut client, 200);
    let connection_count = server.accepted_count.load(Ordering::SeqCst);
    assert!(connection_count <= 4, "{connection_count} connections");
}

#[test]
fn calls_beyond_the_last_stream_id_of_a_goaway_are_resent() {
    let (server, _env, mut client) = Http2Server::start(100);
    server.shut_down_connections(Shutdown::GoAwayOnNextRequest);
    server.run_concurrent_calls(&mut client, 200);
    assert_eq!(server.call_count.load(Ordering::SeqCst), 201);
    let connection_count = server.accepted_count.load(Ordering::SeqCst);
    assert!(connection_count <= 4, "{connection_count} connections");
}

#[test]
fn idle_http2_connection_is_reused() {
    let (server, _env, mut client) = Http2Server::start(100);
    sleep(LONG_IDLE_TIME);
    assert_eq!(identify_connection(&mut client), 0);
    assert_eq!(server.accepted_count.load(Ordering::SeqCst), 1);
}

#[test]
#[ignore = "waits for 30 seconds"]
fn http2_connection_is_reused_after_30_seconds() {
    let (server, _env, mut client) = Http2Server::start(100);
    sleep(Duration::from_secs(30));
    assert_eq!(identify_connection(&mut client), 0);
    assert_eq!(server.accepted_count.load(Ordering::SeqCst), 1);
}

#[test]
fn small_stream_limit_does_not_stall_calls() {
    let (server, _env, mut client) = Http2Server::start(2);
    server.run_concurrent_calls(&mut client, 9);
    assert_eq!(server.accepted_count.load(Ordering::SeqCst), 5);
}

#[test]
fn result_larger_than_the_stream_window_arrives_complete() {
    let (_server, _env, mut client) = Http2Server::start(100);
    assert_eq!(client.call_tool("s__large", json!({})).text().len(), 10 << 20);
}

#[test]
fn cancelled_call_resets_its_stream_and_keeps_the_connection() {
    let (server, _env, mut client) = Http2Server::start(100);
    let id = client.start_call("s__block");
    server.wait_for_blocked_calls(1);
    client.cancel_request(id);
    server.wait_for_blocked_calls(0);
    assert_eq!(identify_connection(&mut client), 0);
}

#[test]
fn refused_stream_is_resent() {
    let (server, _env, mut client) = Http2Server::start(100);
    server.should_refuse_next_call.store(true, Ordering::SeqCst);
    identify_connection(&mut client);
    assert_eq!(server.call_count.load(Ordering::SeqCst), 2);
}

#[test]
fn call_is_not_resent_after_its_stream_is_reset() {
    let (server, _env, mut client) = Http2Server::start(100);
    let reply = client.call_tool("s__crash", json!({}));
    assert_contains_all(reply.expect_tool_error(), &["may have run"]);
    assert_eq!(server.call_count.load(Ordering::SeqCst), 2);
}

#[test]
fn call_is_not_resent_after_its_http2_connection_is_lost() {
    let (server, _env, mut client) = Http2Server::start(100);
    client.start_call("s__block");
    server.wait_for_blocked_calls(1);
    server.shut_down_connections(Shutdown::Abrupt);
    assert_contains_all(client.next_message().expect_tool_error(), &["may have run"]);
    assert_eq!(identify_connection(&mut client), 1);
    assert_eq!(server.call_count.load(Ordering::SeqCst), 3);
}

/// A cleartext HTTP/1.1 server.
#[derive(Default)]
struct Http1Server {
    /// Header lines that are added to every response.
    extra_headers: &'static str,
    idle_timeout: Option<Duration>,
    accepted_count: AtomicUsize,
    open_count: AtomicUsize,
    called_tools: Mutex<Vec<String>>,
}

impl Http1Server {
    fn start(self) -> (Arc<Http1Server>, TestEnvironment, TestClient) {
        let server = Arc::new(self);
        let listening_server = server.clone();
        let address = http::spawn_listener(move |socket| listening_server.serve_connection(socket));
        let env = TestEnvironment::new(&format!("[servers.s]\nurl = 'http://{address}/mcp'"));
        let client = TestClient::start(&env, Transport::Stdio, Era::Modern);
        (server, env, client)
    }

    fn serve_connection(&self, socket: TcpStream) {
        let connection_index = self.accepted_count.fetch_add(1, Ordering::SeqCst);
        let _guard = CountGuard::new(&self.open_count);
        socket.set_read_timeout(self.idle_timeout).unwrap();
        let mut reader = BufReader::new(socket);
        while let Some(head) = http::Head::read(&mut reader) {
            let message: Value =
                serde_json::from_slice(&head.read_body(&mut reader).unwrap()).unwrap();
            if let Some(tool) = message["params"]["name"].as_str() {
                self.called_tools.lock().unwrap().push(tool.into());
                if tool == "crash" {
                    return;
                }
            }
            let body = build_reply(&message, &connection_index.to_string());
            let response = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{}\r\n{body}",
                body.len(),
                self.extra_headers,
            );
            reader.get_mut().write_all(response.as_bytes()).unwrap();
        }
    }
}

/// Makes two calls `idle_time` apart, and returns whether they used the same connection.
fn is_reused_after(client: &mut TestClient, idle_time: Duration) -> bool {
    identify_connection(client);
    // Lets any connection that was opened in the background reach the pool before the measurement.
    sleep(Duration::from_millis(100));
    let first_connection = identify_connection(client);
    sleep(idle_time);
    identify_connection(client) == first_connection
}

#[test]
fn idle_http1_connection_is_reused_while_the_server_keeps_it_open() {
    let (_server, _env, mut client) = Http1Server::default().start();
    assert!(is_reused_after(&mut client, LONG_IDLE_TIME));
}

#[test]
fn http1_connection_is_not_reused_near_the_common_idle_timeout() {
    let (server, _env, mut client) = Http1Server::default().start();
    assert!(!is_reused_after(&mut client, Duration::from_millis(4100)));
    assert_eq!(server.called_tools.lock().unwrap().len(), 3);
}

#[test]
fn long_announced_idle_timeout_overrides_the_common_one() {
    let server = Http1Server { extra_headers: "keep-alive: timeout=60\r\n", ..Default::default() };
    let (_server, _env, mut client) = server.start();
    assert!(is_reused_after(&mut client, Duration::from_millis(4500)));
}

#[test]
fn http1_connection_is_not_reused_near_the_announced_idle_timeout() {
    let server = Http1Server { extra_headers: "keep-alive: timeout=2\r\n", ..Default::default() };
    let (_server, _env, mut client) = server.start();
    assert!(!is_reused_after(&mut client, Duration::from_millis(1200)));
}

#[test]
fn http1_connection_is_not_reused_near_the_observed_idle_timeout() {
    let server = Http1Server { idle_timeout: Some(Duration::from_secs(2)), ..Default::default() };
    let (server, _env, mut client) = server.start();
    identify_connection(&mut client);
    wait_until(|| server.open_count.load(Ordering::SeqCst) == 0);
    sleep(Duration::from_millis(100));
    assert!(!is_reused_after(&mut client, Duration::from_millis(1600)));
}

#[test]
fn call_is_not_resent_after_its_reused_http1_connection_is_lost() {
    let (server, _env, mut client) = Http1Server::default().start();
    identify_connection(&mut client);
    let reply = client.call_tool("s__crash", json!({}));
    assert_contains_all(reply.expect_tool_error(), &["may have run"]);
    identify_connection(&mut client);
    assert_eq!(*server.called_tools.lock().unwrap(), ["identify", "crash", "identify"]);
}
