//! Batches, stream resumption, the HTTP+SSE transport, and the `stdio --url` bridge.

use std::{
    io::{BufReader, Write},
    sync::{Arc, Mutex},
};

use crate::harness::*;

#[test]
fn batch_gets_one_array_reply_only_in_revision_2025_03_26() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let batch = json!([
        { "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "s__echo", "arguments": {} } },
        { "jsonrpc": "2.0", "method": "notifications/initialized" },
        { "jsonrpc": "2.0", "id": 2, "method": "ping" },
        { "jsonrpc": "2.0", "id": 3, "method": "initialize", "params": {} },
        7,
    ]);
    let initialize = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": { "protocolVersion": "2025-03-26" } }).to_string();
    for client_transport in [Transport::Stdio, Transport::Http] {
        let mut client = TestClient::start(&env, client_transport, Era::Legacy);
        client.write_message(&batch.to_string());
        assert_contains_all(&client.next_message().raw, &["-32600", "2025-03-26"]);
        if client_transport == Transport::Stdio {
            client.write_message(&initialize);
            client.next_message();
        } else {
            let address = client.gateway.address();
            client.session_id = http::request(&address, "POST /mcp", &[], &initialize)
                .head
                .header("mcp-session-id")
                .unwrap()
                .into();
            let notification = json!([batch[1]]).to_string();
            assert_eq!(
                http::request(
                    &address,
                    "POST /mcp",
                    &[("mcp-session-id", &client.session_id)],
                    &notification
                )
                .status,
                202
            );
        }
        client.write_message(&batch.to_string());
        let replies = client.next_message();
        let outcome = |reply: &Value| (reply["id"].as_u64(), reply["error"]["code"].as_i64());
        let mut outcomes: Vec<_> = replies.as_array().unwrap().iter().map(outcome).collect();
        outcomes.sort();
        assert_eq!(
            outcomes,
            [(None, Some(-32600)), (Some(1), None), (Some(2), None), (Some(3), Some(-32600))]
        );
    }
}

#[test]
fn broken_stream_is_resumed_without_resending_the_call() {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let (resume_sender, resume_requests) = std::sync::mpsc::channel();
    server.set_handler("GET", move |get| match get.header("last-event-id") {
        Some(_) => drop(resume_sender.send(get.clone())),
        None => get.reply_with_status("405 Method Not Allowed", "", ""),
    });
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let call = server.next_message();
    call.write_sse_chunk("id: 1\nretry: 30\ndata:\n\nid: 2\ndata: {\"half\":");
    call.simulate_crash();
    let get = expect_message(&resume_requests);
    assert_eq!(get.header("last-event-id"), Some("1"));
    get.write_sse_chunk("id: 3\ndata:\n\n");
    get.write_sse_chunk("");
    let get = expect_message(&resume_requests);
    assert_eq!(get.header("last-event-id"), Some("3"));
    get.send_message(&json!({ "jsonrpc": "2.0", "id": call["id"], "result": { "content": [{ "text": "resumed" }] } }).to_string());
    assert_eq!((client.next_message().text(), server.count_received("tools/call")), ("resumed", 1));

    client.start_call("s__work");
    let call = server.next_message();
    call.write_sse_chunk("id: 9\ndata:\n\n");
    call.simulate_crash();
    expect_message(&resume_requests).reply_with_status("404 Not Found", "", "");
    assert_contains_all(client.next_message().expect_tool_error(), &["may have run"]);
}

/// Starts a 2024-11-05 HTTP+SSE server that tells clients to post to `endpoint`. Returns its URL.
fn start_sse_server(endpoint: &'static str) -> String {
    let events = Arc::new(Mutex::new(None));
    let address = http::spawn_listener(move |mut stream| {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        while let Some(head) = http::Head::read(&mut reader) {
            let message =
                Message::new(&String::from_utf8(head.read_body(&mut reader).unwrap()).unwrap());
            if head.start_line.starts_with("GET /sse") {
                let _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\nevent: endpoint\ndata: {endpoint}\n\n"
                );
                *events.lock().unwrap() = Some(stream);
                return;
            }
            let is_message_post = head.start_line.starts_with("POST /messages?session=1");
            let _ = write!(
                stream,
                "HTTP/1.1 {}\r\ncontent-length: 0\r\n\r\n",
                if is_message_post { "202 Accepted" } else { "405 No" }
            );
            let result = match message["method"].as_str().filter(|_| is_message_post) {
                Some("initialize") => {
                    json!({ "protocolVersion": "2024-11-05", "capabilities": { "tools": {} } })
                }
                Some("tools/list") => json!({ "tools": [{ "name": "old" }] }),
                Some("tools/call") => {
                    json!({ "content": [{ "type": "text", "text": "still here" }] })
                }
                _ => continue,
            };
            let reply = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
            wait_until(|| events.lock().unwrap().is_some());
            let _ = write!(
                events.lock().unwrap().as_ref().unwrap(),
                "event: message\ndata: {reply}\n\n"
            );
        }
    });
    format!("http://{address}/sse")
}

#[test]
fn sse_transport_is_detected_or_configured_and_stays_within_its_origin() {
    for (endpoint, transport, expected) in [
        ("/messages?session=1", "auto", "still here"),
        ("messages?session=1", "sse", "still here"),
        ("/messages?session=1", "http", "405"),
        ("http://127.0.0.1:1/messages", "sse", "outside the origin"),
    ] {
        let env = TestEnvironment::new(&format!(
            "[servers.s]\nurl = '{}'\ntransport = '{transport}'",
            start_sse_server(endpoint)
        ));
        let (_, stdout, stderr) = env.run_command(&["call", "s__old"]);
        assert_contains_all(&(stdout + &stderr), &[expected]);
    }
}

#[test]
fn stdio_client_reaches_a_remote_gateway_without_a_config() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let remote_env = TestEnvironment::new(&server.config_toml("s"));
    let env = TestEnvironment::new("broken");
    let remote = remote_env.start_gateway();
    let url = format!("http://{}/mcp?x=${{y}}", remote.address());
    let bridge = Arc::new(Gateway::spawn(&mut env.build_command(&["stdio", "--url", &url])));
    let mut client =
        TestClient::connect(&bridge, Transport::Stdio, Era::Legacy, json!({ "elicitation": {} }));
    assert_eq!(client.list_tool_names(), ["s__echo", "s__work"]);
    server.stub_method("logging/setLevel", json!({}));
    client.start_call("s__work");
    let call = server.next_message();
    call.send_request("mine", "elicitation/create", &json!({ "message": "Through both?" }));
    let input_request = client.next_message();
    client.send_response(&input_request, &json!({ "action": "accept" }));
    call.reply_with_text(server.next_message()["result"]["action"].as_str().unwrap());
    assert_eq!(client.next_message().text(), "accept");
    assert_eq!(env.run_for_exit_code(&["stdio", "--url", "ftp://x"]), 2);
}
