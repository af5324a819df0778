//! Relaying of tool calls, in every combination of transport and era.

use crate::harness::*;

const EDGE_CASE_JSON: &str = r#"{"z":123456789012345678901234567890,"a":1.10,"lone":"\ud800","e":-0E+00,"\u0061b":[ "é\/" ],"z":1}"#;

#[test]
fn payloads_are_relayed_unchanged_in_both_directions() {
    for_each_combination("", |client, server| {
        let sent =
            [format!(r#""arguments":{EDGE_CASE_JSON}"#), format!(r#""unknown":{EDGE_CASE_JSON}"#)];
        let meta = format!(r#""com.example/x":{EDGE_CASE_JSON}"#);
        client.send_raw_request(
            "tools/call",
            &format!(r#""name":"s__work",{}"#, sent.join(",")),
            &meta,
        );
        let call = server.next_message();
        assert_contains_all(&call.message.raw, &[r#""name":"work""#, &sent[0], &sent[1], &meta]);
        assert_eq!(
            call.message.raw.contains("io.modelcontextprotocol/"),
            server.era == Era::Modern
        );

        let result = format!(
            r#""structuredContent":{EDGE_CASE_JSON},"unknown":1.10,"_meta":{EDGE_CASE_JSON}"#
        );
        call.reply_raw(&format!("\"result\":{{\"content\":[\n],{result}}}"));
        let reply = client.next_message();
        assert_contains_all(&reply.raw, &[&result]);
        assert_eq!(reply["result"]["resultType"] == "complete", client.era == Era::Modern);

        client.start_call("s__work");
        let error = format!(r#""error":{{"code":-1,"message":"no","data":{EDGE_CASE_JSON}}}"#);
        server.next_message().reply_raw(&error);
        assert_contains_all(&client.next_message().raw, &[&error]);
    });
}

#[test]
fn large_payloads_are_relayed_completely() {
    for_each_combination("", |client, _| {
        let arguments = json!({ "text": "line \"quoted\"\n".repeat(20_000) });
        let expected = arguments.to_string();
        assert!(client.call_tool("s__echo", arguments.clone()).text() == expected);
    });
}

#[test]
fn progress_is_relayed_in_order_and_only_before_the_result() {
    for_each_combination("", |client, server| {
        let id = client.start_call("s__work");
        let call = server.next_message();
        for step in 1..=300 {
            call.send_progress(step);
        }
        call.reply_with_text("done");
        if server.transport == Transport::Stdio {
            call.send_progress(301);
        }
        for step in 1..=300 {
            assert_eq!(
                client.next_message()["params"],
                json!({ "progressToken": "p", "progress": step })
            );
        }
        assert_eq!(client.next_message()["id"], id);
        client.assert_echo_works("s");
    });
}

#[test]
fn cancellation_reaches_the_server_and_gets_no_reply() {
    for_each_combination("", |client, server| {
        let id = client.start_call("s__work");
        let call = server.next_message();
        client.cancel_request(id);
        server.expect_cancellation(&call);
        call.reply_with_text("too late");
        client.assert_echo_works("s");
    });
}

#[test]
fn timeout_cancels_the_call_and_reports_that_it_may_have_run() {
    for_each_combination("timeout = '300ms'", |client, server| {
        client.start_call("s__work");
        server.expect_cancellation(&server.next_message());
        assert_contains_all(
            client.next_message().expect_tool_error(),
            &["`s`", "timed out", "may have run"],
        );
    });
}

#[test]
fn progress_resets_the_timeout_up_to_a_maximum() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&format!("{}timeout = '500ms'", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let call = server.next_message();
    let mut replies = (0..).map(|step| {
        call.send_progress(step);
        client.next_message()
    });
    assert_contains_all(
        replies.find(|message| message["id"] == 1).unwrap().expect_tool_error(),
        &["timed out after 5s"],
    );
}

#[test]
fn legacy_client_disconnect_does_not_cancel_the_call() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    let id = client.start_call("s__work");
    let call = server.next_message();
    client.close_connection(id);
    client.assert_echo_works("s");
    assert_eq!(server.count_received("notifications/cancelled"), 0);
    client.cancel_request(id);
    assert_eq!(
        server.next_message()["params"],
        json!({ "requestId": call["id"], "reason": "enough" })
    );
}

#[test]
fn two_clients_may_use_the_same_request_id_and_progress_token() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let gateway = env.start_gateway();
    let mut clients =
        [0, 1].map(|_| TestClient::connect(&gateway, Transport::Http, Era::Legacy, json!({})));
    let calls = clients.each_mut().map(|client| {
        client.start_call("s__work");
        server.next_message()
    });
    for index in [1, 0] {
        calls[index].send_progress(index as u32);
        calls[index].reply_with_text(&index.to_string());
        assert_eq!(clients[index].next_message()["params"]["progress"], index);
        assert_eq!(clients[index].next_message().text(), index.to_string());
    }
}

#[test]
fn request_ids_are_returned_byte_for_byte() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    for id in [r#""1""#, "-1", "123456789012345678901234567890", r#""\u0041""#] {
        client.write_message(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"s__echo"}}}}"#
        ));
        assert_contains_all(&client.next_message().raw, &[&format!(r#""id":{id},"result""#)]);
    }
}

#[test]
fn call_that_may_have_run_is_not_resent() {
    for_each_combination("", |client, server| {
        client.gateway.allow_log("will be started again");
        client.start_call("s__work");
        server.next_message().simulate_crash();
        assert_contains_all(client.next_message().expect_tool_error(), &["`s`", "may have run"]);
        client.assert_echo_works("s");
        assert_eq!(server.count_received("tools/call"), 2);
    });
}

#[test]
fn invalid_reply_fails_only_its_own_call() {
    for transport in [Transport::Stdio, Transport::Http] {
        let server = MockServer::new(transport, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
        client.gateway.allow_log("the server sent a message that");
        client.start_call("s__work");
        let unrelated_call = server.next_message();
        for (value, expected_cause) in [
            (format!("\"{}\"", "x".repeat(64 << 20)), "64 MiB"),
            ("[".repeat(600) + &"]".repeat(600), "nested"),
            ("NaN".into(), "invalid JSON"),
        ] {
            client.start_call("s__work");
            server.next_message().reply_raw(&format!(r#""result":{{"x":{value}}}"#));
            assert_contains_all(
                client.next_message().expect_tool_error(),
                &[expected_cause, "may have run"],
            );
        }
        unrelated_call.reply_with_text("unharmed");
        assert_eq!(client.next_message().text(), "unharmed");
    }
}

#[test]
fn server_ping_is_answered() {
    for transport in [Transport::Stdio, Transport::Http] {
        let server = MockServer::new(transport, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
        client.start_call("s__work");
        server.next_message().send_message(r#"{"jsonrpc":"2.0","id":"mine","method":"ping"}"#);
        assert_eq!(*server.next_message(), json!({ "jsonrpc": "2.0", "id": "mine", "result": {} }));
    }
}

#[test]
fn malformed_request_gets_an_error_and_the_gateway_keeps_serving() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{params}}}"#)
    };
    let deeply_nested = "[".repeat(100_000) + &"]".repeat(100_000);
    for client_transport in [Transport::Stdio, Transport::Http] {
        let mut client = TestClient::start(&env, client_transport, Era::Legacy);
        for (text, code, id) in [
            ("{\"jsonrpc\":".into(), -32700, json!(null)),
            ("42".into(), -32600, json!(null)),
            (r#"{"id":9,"method":"ping"}"#.into(), -32600, json!(9)),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), -32600, json!(null)),
            (r#"{"jsonrpc":"2.0","id":9,"method":"ping","Method":"x"}"#.into(), -32600, json!(9)),
            (r#"{"jsonrpc":"2.0","id":9,"method":"other"}"#.into(), -32601, json!(9)),
            (call("[]"), -32602, json!(9)),
            (call("{}"), -32602, json!(9)),
            (call(r#"{"name":"s__work","arguments":[]}"#), -32602, json!(9)),
            (call(r#"{"name":"s__work","name":"s__echo"}"#), -32602, json!(9)),
            (
                call(&format!(r#"{{"name":"s__work","arguments":{{"x":{deeply_nested}}}}}"#)),
                -32600,
                json!(9),
            ),
        ] {
            client.write_message(&text);
            let reply = client.next_message();
            assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{text:.99}");
        }
        if client_transport == Transport::Stdio {
            let stdin = client.stdin.as_mut().unwrap();
            let text = call(&format!("\"{}\"", "x".repeat(64 << 20))) + "\n";
            std::io::Write::write_all(stdin, text.as_bytes()).unwrap();

            assert_contains_all(&client.next_message().raw, &["64 MiB", r#""id":9"#]);
        }
        client.assert_echo_works("s");
    }
    assert_eq!(server.count_received("tools/call"), 2);
}

#[test]
fn large_reply_and_later_replies_arrive_when_the_server_exits_immediately() {
    let numbers = format!("[{}0]", "1,".repeat(6 << 20));
    for client_transport in [Transport::Stdio, Transport::Http] {
        let server = MockServer::new(Transport::Stdio, Era::Modern);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, client_transport, Era::Modern);
        client.gateway.allow_log("will be started again");
        let [large_call, small_call] = [(); 2].map(|()| {
            client.start_call("s__work");
            server.next_message()
        });
        large_call.reply_raw(&format!(r#""result":{{"content":[],"numbers":{numbers}}}"#));
        small_call.reply_with_text(&"behind ".repeat(5000));
        small_call.simulate_crash();
        let replies = client.next_message().raw + &client.next_message().raw;
        assert!(replies.contains(&numbers) && replies.contains("behind"), "{replies:.600}");
    }
}
