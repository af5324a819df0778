//! The listeners over HTTP/2, and their routes. The timeouts for slow and idle clients are tested
//! with a paused clock in `src/net/server/tests.rs`.

use std::{convert::Infallible, sync::Arc};

use ::http::{HeaderMap, Request, Response, request::Builder};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{future::join_all, stream};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::Runtime,
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::harness::*;

const MIB: usize = 1 << 20;

/// One HTTP/2 connection, with blocking methods.
struct Http2Client {
    runtime: Runtime,
    sender: http2::SendRequest<Body>,
}

type PendingResponse = JoinHandle<hyper::Result<Response<Incoming>>>;

impl Http2Client {
    /// Connects in clear text, with prior knowledge of HTTP/2.
    fn connect(address: &str) -> Http2Client {
        let runtime = Runtime::new().unwrap();
        let stream = runtime.block_on(TcpStream::connect(address)).unwrap();
        Http2Client::from_stream(runtime, stream)
    }

    fn from_stream(
        runtime: Runtime,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Http2Client {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // Responses that a test leaves unread must not use up the window of the connection.
        builder.initial_stream_window_size(64 << 10).initial_connection_window_size(8 << 20);
        let (sender, connection) =
            runtime.block_on(builder.handshake(TokioIo::new(stream))).unwrap();
        runtime.spawn(connection);
        Http2Client { runtime, sender }
    }

    #[track_caller]
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { timeout(TEST_TIMEOUT, future).await }).expect("timed out")
    }

    /// Aborting the returned task resets the stream.
    fn start_request(&self, request: Request<Body>) -> PendingResponse {
        self.runtime.spawn(self.sender.clone().send_request(request))
    }

    #[track_caller]
    fn wait_for_response(&self, pending: PendingResponse) -> Response<Incoming> {
        self.block_on(pending).unwrap().unwrap()
    }

    #[track_caller]
    fn send_request(&self, request: Request<Body>) -> Response<Incoming> {
        self.wait_for_response(self.start_request(request))
    }

    #[track_caller]
    fn get_status(&self, request: Request<Body>) -> u16 {
        self.send_request(request).status().as_u16()
    }

    #[track_caller]
    fn read_text(&self, response: Response<Incoming>) -> String {
        let bytes = self.block_on(response.into_body().collect()).unwrap().to_bytes();
        String::from_utf8(bytes.into()).unwrap()
    }

    #[track_caller]
    fn assert_echo_works(&self) {
        let response = self.send_request(build_call("s__echo", json!({ "text": "over HTTP/2" })));
        assert_contains_all(&self.read_text(response), &["over HTTP/2"]);
    }
}

fn build_post(url: &str) -> Builder {
    Request::post(url)
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
}

fn build_get(url: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let builder = headers
        .iter()
        .fold(Request::get(url), |builder, (name, value)| builder.header(*name, *value));
    builder.body(Body::empty()).unwrap()
}

fn encode_request(method: &str, params: Value) -> Body {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string().into()
}

/// A modern `tools/call`.
fn build_call(tool: &str, arguments: Value) -> Request<Body> {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "progressToken": 1,
    });
    let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
    build_post("http://localhost/mcp")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", tool)
        .body(encode_request("tools/call", params))
        .unwrap()
}

/// A gateway with one upstream named `s`. The fields are dropped in this order.
struct Fixture {
    client: Http2Client,
    gateway: Arc<Gateway>,
    server: MockServer,
    env: TestEnvironment,
}

fn start_fixture(settings: &str) -> Fixture {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!("{settings}\n{}", server.config_toml("s")));
    let gateway = env.start_gateway();
    Fixture { client: Http2Client::connect(&gateway.address()), gateway, server, env }
}

#[test]
fn one_clear_text_connection_carries_concurrent_calls() {
    let Fixture { client, server, .. } = &start_fixture("");
    let pending: Vec<_> =
        (0..200).map(|_| client.start_request(build_call("s__work", json!({})))).collect();
    let calls: Vec<_> = (0..200).map(|_| server.next_message()).collect();
    for call in calls {
        call.reply_with_text("finished");
    }
    for response in client.block_on(join_all(pending)) {
        assert_contains_all(&client.read_text(response.unwrap().unwrap()), &["finished"]);
    }
}

#[test]
fn tls_negotiates_the_protocol_that_the_client_offers() {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "listen = {{ tls_cert = 'cert.pem', tls_key = 'key.pem' }}\n{}",
        server.config_toml("s")
    ));
    env.write_file("cert.pem", issued.cert.pem());
    env.write_file("key.pem", issued.signing_key.serialize_pem());
    let gateway = env.start_gateway();

    let mut roots = rustls::RootCertStore::empty();
    roots.add(issued.cert.der().clone()).unwrap();
    let runtime = Runtime::new().unwrap();
    let connect = |protocols: &[&[u8]]| {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let stream = runtime.block_on(TcpStream::connect(gateway.address())).unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        runtime.block_on(connector.connect("localhost".try_into().unwrap(), stream)).unwrap()
    };
    assert_eq!(connect(&[b"http/1.1"]).get_ref().1.alpn_protocol(), Some(&b"http/1.1"[..]));
    let stream = connect(&[b"h2", b"http/1.1"]);
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    Http2Client::from_stream(runtime, stream).assert_echo_works();
}

#[test]
fn authority_and_origin_are_checked() {
    let Fixture { client, .. } = &start_fixture("listen.allowed_origins = ['https://app.example']");
    type Headers<'a> = &'a [(&'a str, &'a str)];
    // A GET that passes both checks has no session, so it gets 405.
    let cases: [(&str, Headers, u16); 5] = [
        ("http://localhost/mcp", &[], 405),
        ("http://other.example/mcp", &[], 403),
        ("http://other.example/mcp", &[("host", "localhost")], 403),
        ("http://localhost/mcp", &[("origin", "https://other.example")], 403),
        ("http://localhost/mcp", &[("origin", "https://app.example")], 405),
    ];
    for (url, headers, expected) in cases {
        assert_eq!(client.get_status(build_get(url, headers)), expected, "{url} {headers:?}");
    }
}

#[test]
fn oversized_request_is_rejected_and_the_connection_stays_usable() {
    let Fixture { client, .. } = &start_fixture("");
    let chunks = std::iter::repeat_n(Bytes::from(vec![b' '; MIB]), 65).map(Ok::<_, Infallible>);
    let oversized = Body::from_stream(stream::iter(chunks));
    assert_eq!(client.get_status(build_post("http://localhost/mcp").body(oversized).unwrap()), 413);
    let many_headers = build_get("http://localhost/healthz", &[("x-filler", "1"); 101]);
    assert_eq!(client.get_status(many_headers), 431);
    let cookie = "x".repeat(3000);
    let large_cookies = build_get("http://localhost/healthz", &[("cookie", cookie.as_str()); 6]);
    assert_eq!(client.get_status(large_cookies), 431);
    client.assert_echo_works();
}

#[test]
fn unread_large_replies_count_against_the_caller() {
    let Fixture { client, server, .. } = &start_fixture("");
    let text = "x".repeat(52 * MIB);
    let unread: Vec<_> = (0..5)
        .map(|_| {
            let mut call = build_call("s__work", json!({}));
            call.headers_mut().insert("accept", "application/json".parse().unwrap());
            let pending = client.start_request(call);
            let result =
                format!(r#""result":{{"content":[],"structuredContent":{{"x":"{text}"}}}}"#);
            server.next_message().reply_raw(&result);
            client.wait_for_response(pending)
        })
        .collect();
    assert_eq!(client.get_status(build_call("s__echo", json!({}))), 429);
    drop(unread);
    wait_until(|| client.get_status(build_call("s__echo", json!({}))) == 200);
}

#[test]
fn modern_client_cancels_one_call_by_resetting_its_stream() {
    let Fixture { client, server, .. } = &start_fixture("");
    let before_response = client.start_request(build_call("s__work", json!({})));
    let first_call = server.next_message();
    let during_response = client.start_request(build_call("s__work", json!({})));
    let second_call = server.next_message();

    before_response.abort();
    server.expect_cancellation(&first_call);
    second_call.send_progress(1);
    let response = client.wait_for_response(during_response);
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    drop(response);
    server.expect_cancellation(&second_call);
    client.assert_echo_works();
}

#[test]
fn legacy_call_survives_the_reset_of_its_stream() {
    let Fixture { client, server, env, .. } = &start_fixture("");
    let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {} });
    let initialize = build_post("http://localhost/mcp").body(encode_request("initialize", params));
    let session_id = client.send_request(initialize.unwrap()).headers()["mcp-session-id"].clone();
    let request = build_post("http://localhost/mcp")
        .header("mcp-session-id", session_id)
        .body(encode_request("tools/call", json!({ "name": "s__work" })));
    let pending = client.start_request(request.unwrap());
    let call = server.next_message();

    pending.abort();
    assert!(client.block_on(pending).is_err());
    assert_eq!(client.get_status(build_get("http://localhost/healthz", &[])), 200);
    call.reply_with_text("finished");
    wait_until(|| env.list_audit_records(&[]).iter().any(|record| record["outcome"] == "ok"));
    assert_eq!(server.count_received("notifications/cancelled"), 0);
}

#[cfg(unix)]
#[test]
fn shutdown_completes_calls_in_flight_and_closes_idle_connections() {
    let Fixture { client, gateway, server, .. } = &start_fixture("listen.shutdown_delay = '1ms'");
    let idle_client = Http2Client::connect(&gateway.address());
    idle_client.assert_echo_works();
    let pending = client.start_request(build_call("s__work", json!({})));
    let call = server.next_message();

    gateway.send_signal(rustix::process::Signal::TERM);
    wait_until(|| idle_client.sender.is_closed());
    call.reply_with_text("finished");
    assert_contains_all(&client.read_text(client.wait_for_response(pending)), &["finished"]);
    assert!(gateway.child.lock().unwrap().wait().unwrap().success());
}

#[cfg(unix)]
#[test]
fn call_that_outlasts_drain_timeout_gets_an_error() {
    let Fixture { client, gateway, server, .. } =
        &start_fixture("listen = { shutdown_delay = '1ms', drain_timeout = '100ms' }");
    let pending = client.start_request(build_call("s__work", json!({})));
    let _call = server.next_message();

    gateway.send_signal(rustix::process::Signal::TERM);
    let reply = client.read_text(client.wait_for_response(pending));
    assert_contains_all(&reply, &["is stopping", "may have run"]);
    gateway.wait_for_log("aborted 1 in-flight requests");
}

#[test]
fn admin_listener_checks_the_authority_and_reads_split_cookies() {
    let Fixture { gateway, .. } =
        &start_fixture("admin = { address = '127.0.0.1:0', token = 'the-token-of-this-test' }");
    let log_line = gateway.wait_for_log("the console is at");
    let client = Http2Client::connect(log_line.split('/').nth(2).unwrap());
    assert_eq!(client.get_status(build_get("http://localhost/metrics", &[])), 200);
    assert_eq!(client.get_status(build_get("http://other.example/metrics", &[])), 401);

    let sign_in = build_get("http://localhost/?token=the-token-of-this-test", &[]);
    let headers: HeaderMap = client.send_request(sign_in).into_parts().0.headers;
    let cookie = headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let cookies = [("cookie", "first=1"), ("cookie", cookie), ("cookie", "last=1")];
    assert_eq!(client.get_status(build_get("http://localhost/servers", &cookies)), 200);
}

#[test]
fn each_path_and_method_has_the_same_status_in_both_protocols() {
    let Fixture { client, gateway, .. } = &start_fixture("");
    let cases = [
        ("GET", "/", 404),
        ("POST", "/mcpx", 404),
        ("GET", "/.well-known/oauth-protected-resource/mcp", 404),
        ("GET", "/connect/", 404),
        ("GET", "/oauth/callback", 400),
        ("DELETE", "/healthz", 200),
        ("PUT", "/mcp", 405),
        ("OPTIONS", "/mcp/", 405),
        ("GET", "/mcp/no/such/profile", 404),
    ];
    for (method, path, expected) in cases {
        let http1 = http::request(&gateway.address(), &format!("{method} {path}"), &[], "");
        let request = Request::builder().method(method).uri(format!("http://localhost{path}"));
        let http2 = client.send_request(request.body(Body::empty()).unwrap());
        assert_eq!([http1.status, http2.status().as_u16()], [expected; 2], "{method} {path}");
        assert_eq!(http1.read_text(), client.read_text(http2), "{method} {path}");
    }
}
