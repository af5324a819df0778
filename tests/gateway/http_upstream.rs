//! Upstream HTTP servers: sessions, HTTP errors, redirects, TLS and proxies.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    sync::{Arc, mpsc},
};

use crate::harness::*;

fn start_fixture(era: Era, settings: &str) -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(Transport::Http, era);
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    (TestClient::start(&env, Transport::Http, Era::Modern), server, env)
}

#[test]
fn requests_carry_the_headers_of_the_server_era() {
    let names =
        ["mcp-protocol-version", "mcp-session-id", "mcp-method", "mcp-name", "authorization"];
    for (era, expected) in [
        (Era::Legacy, [Some("2025-06-18"), Some("s1"), None, None, Some("Bearer own")]),
        (
            Era::Modern,
            [Some("2026-07-28"), None, Some("tools/call"), Some("work"), Some("Bearer own")],
        ),
    ] {
        let (mut client, server, _env) = start_fixture(era, "headers.Authorization = 'Bearer own'");
        client.start_call("s__work");
        let call = server.next_message();
        assert_eq!(names.map(|name| call.header(name)), expected);
        assert!(call.header("content-length").is_some());
    }
}

#[test]
fn expired_session_is_reinitialized_and_the_call_is_resent_once() {
    let (mut client, server, _env) = start_fixture(Era::Legacy, "");
    client.gateway.allow_log("no longer recognizes the session id");
    client.start_call("s__work");
    server.next_message().reply_with_status("404 Not Found", "", "");
    server.next_message().reply_with_text("ran");
    assert_eq!((client.next_message().text(), server.count_received("initialize")), ("ran", 2));

    client.start_call("s__work");
    server.next_message().reply_with_status(
        "400 Bad Request",
        "",
        "Bad Request: No valid session ID provided",
    );
    server.next_message().reply_with_status("404 Not Found", "", "");
    assert_contains_all(client.next_message().expect_tool_error(), &["404", "was not run"]);
}

#[test]
fn http_error_becomes_a_tool_error_that_names_the_server() {
    let (mut client, server, _env) =
        start_fixture(Era::Modern, "headers.Authorization = 'Bearer sesame-1234'");
    for (status, headers, body, expected_text) in [
        (
            "401 Unauthorized",
            "",
            "sesame-1234 is wrong",
            ["401", "[secret] is wrong", "was not run"],
        ),
        ("502 Bad Gateway", "", "<html>…</html>", ["502", "an HTML page", "may have run"]),
        ("200 OK", "", "<html>…</html>", ["no MCP reply", "an HTML page", "may have run"]),
        (
            "307 Temporary Redirect",
            "location: http://127.0.0.1:1/\r\n",
            "",
            ["307", "within the origin", "not run"],
        ),
    ] {
        client.start_call("s__work");
        server.next_message().reply_with_status(status, headers, body);
        assert_contains_all(
            client.next_message().expect_tool_error(),
            &[&["`s`"], &expected_text[..]].concat(),
        );
    }
    assert_eq!(server.count_received("tools/call"), 4);
}

#[test]
fn same_origin_redirect_is_followed_and_cached() {
    let (mut client, server, _env) = start_fixture(Era::Modern, "");
    client.start_call("s__work");
    server.next_message().reply_with_status("307 Temporary Redirect", "location: /mcp/\r\n", "");
    for _ in 0..2 {
        let call = server.next_message();
        assert_eq!(call.head.as_ref().unwrap().start_line, "POST /mcp/ HTTP/1.1");
        call.reply_with_text("moved");
        assert_eq!(client.next_message().text(), "moved");
        client.start_call("s__work");
    }
}

#[test]
fn rejected_stream_or_credential_is_not_retried() {
    let [without_stream, unauthorized] =
        [0, 1].map(|_| MockServer::new(Transport::Http, Era::Legacy));
    without_stream
        .set_handler("GET", |request| request.reply_with_status("405 Method Not Allowed", "", ""));
    unauthorized.set_handler("server/discover", |request| {
        request.reply_with_status("401 Unauthorized", "", "")
    });
    // An unavailable server is retried, so its fourth attempt shows that enough time has passed for
    // the other two to have been retried.
    let unavailable = MockServer::new(Transport::Http, Era::Legacy);
    for method in ["server/discover", "initialize"] {
        unavailable
            .set_handler(method, |request| request.reply_with_status("503 Unavailable", "", ""));
    }
    let env = TestEnvironment::new(
        &[
            without_stream.config_toml("a"),
            unauthorized.config_toml("b"),
            unavailable.config_toml("c"),
        ]
        .concat(),
    );
    let gateway = env.start_gateway();
    assert_contains_all(&gateway.wait_for_log("server `b`"), &["401", "`headers`"]);
    gateway.wait_for_log("server `c`");
    wait_until(|| unavailable.count_received("initialize") >= 4);
    assert_eq!(
        [
            without_stream.count_received("GET"),
            unauthorized.count_received("server/discover"),
            unauthorized.count_received("initialize")
        ],
        [1, 1, 0]
    );
}

/// Starts a TLS terminator in front of `backend_address`. Returns its address and PEM certificate.
fn start_tls_terminator(backend_address: &str) -> (String, String) {
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = certified_key.signing_key.serialize_der().try_into().unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![certified_key.cert.der().clone()], key).unwrap());
    let backend_address = backend_address.to_owned();
    let address = http::spawn_listener(move |stream| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let _ = runtime.block_on(async {
            stream.set_nonblocking(true)?;
            let stream = tokio::net::TcpStream::from_std(stream)?;
            let mut tls_stream =
                tokio_rustls::TlsAcceptor::from(config.clone()).accept(stream).await?;
            tokio::io::copy_bidirectional(
                &mut tls_stream,
                &mut tokio::net::TcpStream::connect(&backend_address).await?,
            )
            .await
        });
    });
    (address, certified_key.cert.pem())
}

#[test]
fn https_requires_a_trusted_certificate_and_tunnels_through_a_proxy() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let (address, certificate) = start_tls_terminator(&server.address);
    let server_toml = format!("[servers.s]\nurl = 'https://{address}/mcp'\n");
    let env = TestEnvironment::new(&server_toml);
    assert_contains_all(&env.run_for_stderr(&["call", "s__echo"]), &["certificate", "`ca_file`"]);

    let (tunnel_sender, tunnels) = mpsc::channel();
    let proxy = http::spawn_listener(move |mut stream| {
        let _ = tunnel_sender.send(http::Head::read(&mut BufReader::new(&stream)).unwrap());
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        http::splice_streams(stream, TcpStream::connect(&address).unwrap());
    });
    std::fs::write(env.path("ca.pem"), certificate).unwrap();
    env.write_config(&format!("{server_toml}[network]\nca_file = 'ca.pem'"));
    let inherited =
        env.build_command(&["call", "s__echo"]).env("HTTPS_PROXY", &proxy).output().unwrap();
    assert!(
        inherited.status.success() && tunnels.try_recv().is_err(),
        "loopback skips an inherited proxy"
    );

    env.write_config(&format!(
        "{server_toml}[network]\nca_file = 'ca.pem'\nproxy = 'http://a:b@{proxy}'"
    ));
    assert_eq!(env.run_for_stdout(&["call", "s__echo"]), "{}\n");
    let tunnel = expect_message(&tunnels);
    assert!(tunnel.start_line.starts_with("CONNECT 127.0.0.1:"));
    assert_eq!(tunnel.header("proxy-authorization"), Some("Basic YTpi"));
}

#[test]
fn plain_http_is_sent_to_a_proxy_in_absolute_form() {
    let proxy = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "[servers.s]\nurl = 'http://127.0.0.1:1/mcp'\n[network]\nproxy = 'http://{}'",
        proxy.address
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    assert_eq!(
        proxy.next_message().head.unwrap().start_line,
        "POST http://127.0.0.1:1/mcp HTTP/1.1"
    );
}
