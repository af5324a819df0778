//! The downstream HTTP endpoint: header validation, status codes, sessions and streams.

use crate::harness::*;

fn build_modern_request(method: &str, version: &str) -> String {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": { "name": "é", "_meta": meta } })
        .to_string()
}

#[test]
fn each_invalid_request_gets_its_http_status_and_error_code() {
    let env = TestEnvironment::new("[listen]\nallowed_origins = ['HTTPS://App.Example:443/']");
    let gateway = env.start_gateway();
    let list = build_modern_request("tools/list", "2026-07-28");
    let call = build_modern_request("tools/call", "2026-07-28");
    let request_without_meta = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#.to_owned();
    let call_method_header = ("mcp-method", "tools/call");
    type Headers<'a> = &'a [(&'a str, &'a str)];
    let cases: &[(Headers, &String, u16, Option<i64>)] = &[
        (&[], &list, 200, None),
        (&[("origin", "http://localhost:6274"), ("host", "[::1]:1")], &list, 200, None),
        (&[("origin", "https://app.example"), ("host", "LOCALHOST")], &list, 200, None),
        (&[("origin", "https://other.example")], &list, 403, Some(-32600)),
        (&[("origin", "http://localhost.other.example")], &list, 403, Some(-32600)),
        (&[("origin", "null")], &list, 403, Some(-32600)),
        (&[("host", "other.example:8700")], &list, 403, Some(-32600)),
        (&[("content-type", "text/plain")], &list, 415, Some(-32600)),
        (&[("accept", "text/html")], &list, 406, Some(-32600)),
        (&[("content-length", "300000000")], &list, 413, Some(-32600)),
        (&[("mcp-method", "")], &list, 400, Some(-32020)),
        (&[call_method_header], &list, 400, Some(-32020)),
        (&[("mcp-protocol-version", "")], &list, 400, Some(-32020)),
        (&[call_method_header], &call, 400, Some(-32020)),
        (&[call_method_header, ("mcp-name", "=?base64?w6k=?=")], &call, 200, Some(-32602)),
        (&[], &request_without_meta, 400, Some(-32602)),
        (
            &[("mcp-protocol-version", "2099-01-01")],
            &build_modern_request("tools/list", "2099-01-01"),
            400,
            Some(-32022),
        ),
        (&[("mcp-method", "ping")], &build_modern_request("ping", "2026-07-28"), 404, Some(-32601)),
        (&[("mcp-protocol-version", "")], &request_without_meta, 400, Some(-32602)),
        (
            &[("mcp-protocol-version", ""), ("mcp-session-id", "forged")],
            &request_without_meta,
            404,
            Some(-32600),
        ),
    ];
    for (header_overrides, body, status, code) in cases {
        let headers = [
            &[("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/list")],
            *header_overrides,
        ]
        .concat();
        let mut response = http::request(&gateway.address(), "POST /mcp", &headers, body);
        let actual = (response.status, response.next().unwrap()["error"]["code"].as_i64());
        assert_eq!(actual, (*status, *code), "{header_overrides:?}");
    }
    assert_eq!(http::request(&gateway.address(), "GET /mcp", &[], "").status, 405);
}

#[test]
fn session_survives_a_restart_but_not_deletion() {
    let env = TestEnvironment::new("[servers]");
    let session_id = TestClient::start(&env, Transport::Http, Era::Legacy).session_id;
    let gateway = env.start_gateway();
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let get_status = |line, body| {
        http::request(&gateway.address(), line, &[("mcp-session-id", &session_id)], body).status
    };
    assert_eq!(
        [
            get_status("POST /mcp", ping),
            get_status("DELETE /mcp", ""),
            get_status("POST /mcp", ping)
        ],
        [200, 200, 404]
    );
}

#[test]
fn slow_call_switches_to_a_stream_with_keep_alives() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let client = TestClient::start(&env, Transport::Http, Era::Legacy);
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"s__work"}}"#;
    let mut response = http::request(
        &client.gateway.address(),
        "POST /mcp",
        &[("mcp-session-id", &client.session_id)],
        body,
    );
    assert_eq!(response.head.header("x-accel-buffering"), Some("no"));
    assert!(response.read_chunk().unwrap().starts_with(':'));
    server.next_message().reply_with_text("at last");
    assert_eq!(response.map(|message| message.text().to_owned()).collect::<Vec<_>>(), ["at last"]);
}

#[test]
fn stalled_client_does_not_block_other_clients() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    let body = r#"{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"s__work","_meta":{"progressToken":1}}}"#;
    let stalled = http::send_request(
        &client.gateway.address(),
        "POST /mcp",
        &[("mcp-session-id", &client.session_id)],
        body,
    );
    let call = server.next_message();
    let token = &call["params"]["_meta"]["progressToken"];
    for step in 0..400 {
        call.send_notification(
            "notifications/progress",
            json!({ "progressToken": token, "progress": step, "message": "x".repeat(60_000) }),
        );
    }
    call.reply_with_text("done");
    client.assert_echo_works("s");
    let messages: Vec<_> = http::Response::read(stalled).unwrap().collect();
    assert!(messages.len() < 400, "progress is merged");
    assert_eq!(messages[messages.len() - 2]["params"]["progress"], 399);
    assert_eq!(messages[messages.len() - 1].text(), "done");
}
