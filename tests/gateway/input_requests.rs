//! Input requests from servers, in every combination of transport and era, and the `requestState`
//! that resumes a call.

use crate::harness::*;

pub fn build_form_params() -> Value {
    json!({ "message": "Name?", "requestedSchema": { "type": "object", "properties": {} }, "x": 1 })
}

/// Sends an input request during `call`, with the mechanism of the server's era.
pub fn request_input(server: &MockServer, call: &IncomingMessage, method: &str, params: &Value) {
    match server.era {
        Era::Legacy => call.send_request("mine", method, params),
        Era::Modern => call.reply_with_result(&json!({
            "resultType": "input_required",
            "inputRequests": { "mine": { "method": method, "params": params } },
            "requestState": "its own",
        })),
    }
}

/// Returns the input response that `server` receives, and the request on which it can complete the
/// call.
pub fn expect_input_response(
    server: &MockServer,
    call: IncomingMessage,
) -> (Value, IncomingMessage) {
    let message = server.next_message();
    if server.era == Era::Legacy {
        assert_eq!(message["id"], "mine");
        return (message["result"].clone(), call);
    }
    assert_eq!(
        (&message["params"]["name"], &message["params"]["requestState"]),
        (&json!("work"), &json!("its own"))
    );
    (message["params"]["inputResponses"]["mine"].clone(), message)
}

fn build_retry(input_required: &Message, response: &Value) -> Value {
    let keys = input_required["result"]["inputRequests"]
        .as_object()
        .unwrap_or_else(|| panic!("{}", input_required.raw))
        .keys();
    let responses: serde_json::Map<_, _> =
        keys.map(|key| (key.clone(), response.clone())).collect();
    json!({ "name": "s__work", "inputResponses": responses, "requestState": input_required["result"]["requestState"], "_meta": { "progressToken": "p" } })
}

/// Responds to the next input request with the mechanism of the client's era, and returns that
/// request.
fn respond_to_input_request(client: &mut TestClient, response: &Value) -> Value {
    let message = client.next_message();
    if client.era == Era::Legacy {
        client.send_response(&message, response);
        return (*message).clone();
    }
    client.send_request("tools/call", build_retry(&message, response));
    message["result"]["inputRequests"].as_object().unwrap().values().next().unwrap().clone()
}

fn start_fixture(
    transport: Transport,
    era: Era,
    settings: &str,
) -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(transport, era);
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    (TestClient::start(&env, Transport::Http, Era::Modern), server, env)
}

#[test]
fn each_kind_of_input_request_is_relayed_and_the_call_is_charged_once() {
    for_each_combination(
        "[[limits]]\ntools = ['*']\nrate = '1/day'\nconcurrent = 1",
        |client, server| {
            let mut url_params =
                json!({ "mode": "url", "url": "https://example.com/", "message": "Go" });
            if server.era == Era::Legacy {
                url_params["elicitationId"] = json!("e1");
            }
            let mut input_requests = vec![
                ("elicitation/create", build_form_params()),
                ("sampling/createMessage", json!({ "messages": [], "maxTokens": 1 })),
                ("elicitation/create", url_params),
            ];
            if server.era == Era::Modern || client.stdin.is_some() {
                input_requests.push(("roots/list", json!({})));
            }
            client.start_call("s__work");
            let mut call = server.next_message();
            for (round, (method, mut params)) in input_requests.into_iter().enumerate() {
                request_input(server, &call, method, &params);
                let response = json!({ "action": "accept", "content": { "round": round } });
                let mut input_request = respond_to_input_request(client, &response);
                let id = input_request["params"].as_object_mut().unwrap().remove("elicitationId");
                assert_eq!(id.is_some(), params["mode"] == "url" && client.era == Era::Legacy);
                params.as_object_mut().unwrap().remove("elicitationId");
                assert_eq!(
                    (&input_request["method"], &input_request["params"]),
                    (&json!(method), &params)
                );
                let received;
                (received, call) = expect_input_response(server, call);
                assert_eq!(received, response);
            }
            call.send_progress(1);
            call.reply_with_text("done");
            assert_eq!(client.next_message()["params"]["progressToken"], "p");
            assert_eq!(client.next_message().text(), "done");
            assert_contains_all(
                client.call_tool("s__echo", json!({})).expect_tool_error(),
                &["Rate limit"],
            );
        },
    );
}

#[test]
fn forged_replayed_or_mismatched_request_state_reaches_no_server() {
    for era in [Era::Legacy, Era::Modern] {
        let (mut client, server, _env) = start_fixture(Transport::Stdio, era, "");
        client.send_request(
            "tools/call",
            json!({ "name": "s__work", "arguments": { "a": 1, "b": ["é"] } }),
        );
        let call = server.next_message();
        request_input(&server, &call, "elicitation/create", &build_form_params());
        let mut valid_retry = build_retry(&client.next_message(), &json!({ "action": "decline" }));
        valid_retry["arguments"] = json!({ "b": ["é"], "a": 1 });
        let state = valid_retry["requestState"].as_str().unwrap().to_owned();
        for (key, value) in [
            ("requestState", json!("its own")),
            ("requestState", json!(format!("{state}A"))),
            ("requestState", json!(7)),
            ("name", json!("s__echo")),
            ("arguments", json!({ "a": 2, "b": ["é"] })),
            ("inputResponses", json!([])),
        ] {
            let mut invalid_retry = valid_retry.clone();
            invalid_retry[key] = value;
            assert_eq!(
                client.request("tools/call", invalid_retry)["error"]["code"],
                -32602,
                "{key}"
            );
        }
        assert_eq!((server.count_received("tools/call"), server.count_received("ANSWER")), (1, 0));

        client.send_request("tools/call", valid_retry.clone());
        expect_input_response(&server, call).1.reply_with_text("once");
        assert_eq!(client.next_message().text(), "once");
        assert_contains_all(
            &client.request("tools/call", valid_retry).raw,
            &["-32602", "has been used"],
        );
    }
}

#[test]
fn retry_is_authorized_again() {
    let (mut client, server, env) = start_fixture(Transport::Stdio, Era::Legacy, "");
    client.start_call("s__work");
    request_input(&server, &server.next_message(), "elicitation/create", &build_form_params());
    let input_required = client.next_message();
    env.write_config(&format!("{}deny = ['work']", server.config_toml("s")));
    client.gateway.wait_for_log("reloaded");
    assert_contains_all(
        &client.request("tools/call", build_retry(&input_required, &json!({}))).raw,
        &["Unknown tool"],
    );
    assert_eq!(server.count_received("ANSWER"), 0);
}

#[test]
fn modern_server_request_state_is_restored_exactly_even_if_absent() {
    let (mut client, server, _env) = start_fixture(Transport::Http, Era::Modern, "");
    client.start_call("s__work");
    for state in [r#","requestState":"\u0041\ud800""#, ""] {
        server.next_message().reply_raw(&format!(
            r#""result":{{"resultType":"input_required","inputRequests":{{}}{state}}}"#
        ));
        client.send_request("tools/call", build_retry(&client.next_message(), &json!({})));
        let retry = server.next_message();
        assert_eq!(retry.message.raw.contains("requestState"), !state.is_empty());
        assert_contains_all(&retry.message.raw, &[state]);
        retry.reply_with_text("done");
        client.next_message();
        client.start_call("s__work");
    }
}

#[test]
fn input_request_that_the_client_does_not_support_is_rejected_immediately() {
    for_each_combination("", |client, server| {
        client.start_call("s__work");
        let call = server.next_message();
        request_input(
            server,
            &call,
            "sampling/createMessage",
            &json!({ "tools": [{ "name": "t" }] }),
        );
        match (server.era, client.era) {
            (Era::Legacy, _) => {
                assert_contains_all(
                    &server.next_message().message.raw,
                    &["\"mine\"", "-32601", "sampling"],
                );
                call.reply_with_error(-32603, "no answer");
                assert_eq!(
                    client.next_message()["error"]["code"],
                    if client.era == Era::Modern { -32021 } else { -32603 }
                );
            }
            (Era::Modern, Era::Legacy) => assert_contains_all(
                client.next_message().expect_tool_error(),
                &["`s`", "sampling", "did not finish"],
            ),
            (Era::Modern, Era::Modern) => {
                assert_eq!(client.next_message()["error"]["code"], -32021)
            }
        }
    });
}

#[test]
fn unanswered_input_request_times_out() {
    for_each_combination("question_timeout = '300ms'", |client, server| {
        client.start_call("s__work");
        let call = server.next_message();
        request_input(server, &call, "elicitation/create", &build_form_params());
        let input_request = client.next_message();
        if server.era == Era::Legacy {
            server.expect_cancellation(&call);
        }
        match (client.era, server.era) {
            (Era::Legacy, _) => {
                assert_eq!(client.next_message()["params"]["requestId"], input_request["id"]);
                assert_contains_all(
                    client.next_message().expect_tool_error(),
                    &["no answer in 300ms"],
                );
            }
            (Era::Modern, Era::Legacy) => {
                assert_contains_all(
                    &client.request("tools/call", build_retry(&input_request, &json!({}))).raw,
                    &["-32602", "expired"],
                );
            }
            (Era::Modern, Era::Modern) => {}
        }
    });
}

#[test]
fn input_request_pauses_the_call_timeout() {
    for era in [Era::Legacy, Era::Modern] {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let env = TestEnvironment::new(&format!("{}timeout = '1s'", server.config_toml("s")));
        let mut client = TestClient::start(&env, Transport::Stdio, era);
        client.start_call("s__work");
        let call = server.next_message();
        request_input(&server, &call, "elicitation/create", &build_form_params());
        // Simulates a user who takes longer than `timeout` to respond.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        respond_to_input_request(&mut client, &json!({ "action": "accept" }));
        expect_input_response(&server, call).1.reply_with_text("in time");
        assert_eq!(client.next_message().text(), "in time");
    }
}

#[test]
fn input_request_is_never_sent_to_the_wrong_client() {
    for era in [Era::Legacy, Era::Modern] {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut first = TestClient::start(&env, Transport::Http, era);
        let mut second =
            TestClient::connect(&first.gateway, Transport::Http, era, json!({ "elicitation": {} }));
        let assert_input_rejected = |call: &IncomingMessage| {
            request_input(&server, call, "elicitation/create", &build_form_params());
            assert_contains_all(&server.next_message().message.raw, &["No client can be asked"]);
        };
        let id = first.start_call("s__work");
        let first_call = server.next_message();
        second.start_call("s__work");
        let second_call = server.next_message();
        assert_input_rejected(&first_call);
        // The server may have sent the input request before it read the cancellation.
        first.cancel_request(id);
        server.expect_cancellation(&first_call);
        assert_input_rejected(&first_call);
        second_call.reply_with_text("undisturbed");
        assert_eq!(second.next_message().text(), "undisturbed");
        assert_input_rejected(&second_call);
    }
}

#[test]
fn only_the_session_that_received_an_input_request_can_respond() {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut recipient = TestClient::start(&env, Transport::Http, Era::Legacy);
    let mut other = TestClient::connect(
        &recipient.gateway,
        Transport::Http,
        Era::Legacy,
        json!({ "elicitation": {} }),
    );
    other.start_call("s__work");
    let _pending_call = server.next_message();
    recipient.start_call("s__work");
    let call = server.next_message();
    request_input(&server, &call, "elicitation/create", &build_form_params());
    let input_request = recipient.next_message();
    other.send_response(&input_request, &json!({ "from": "other" }));
    other.assert_echo_works("s");
    recipient.send_response(&input_request, &json!({ "from": "asked" }));
    assert_eq!(expect_input_response(&server, call).0["from"], "asked");
}

#[test]
fn batched_input_requests_are_relayed_together_and_repeated_if_unanswered() {
    let (mut client, server, _env) = start_fixture(Transport::Http, Era::Legacy, "");
    client.start_call("s__work");
    let call = server.next_message();
    let build_input_request = |id| json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": build_form_params() });
    call.send_message(&json!([build_input_request("a"), build_input_request("b")]).to_string());
    let mut partial = build_retry(&client.next_message(), &json!({}));
    let responses = partial["inputResponses"].as_object_mut().unwrap();
    let omitted_key = responses.keys().nth(1).unwrap().clone();
    responses.remove(&omitted_key);
    let second_round = client.request("tools/call", partial);
    assert_eq!(server.next_message()["id"], "a");
    assert_eq!(
        Vec::from_iter(second_round["result"]["inputRequests"].as_object().unwrap().keys()),
        [&omitted_key]
    );
}

#[test]
fn input_cancellation_and_elicitation_completion_reach_a_legacy_client() {
    for transport in [Transport::Stdio, Transport::Http] {
        let server = MockServer::new(transport, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
        client.listen_for_notifications(json!({}));
        client.start_call("s__work");
        let call = server.next_message();
        request_input(
            &server,
            &call,
            "elicitation/create",
            &json!({ "mode": "url", "elicitationId": "e1" }),
        );
        let input_request = client.next_message();
        call.send_notification("notifications/cancelled", json!({ "requestId": "mine" }));
        assert_eq!(client.next_message()["params"]["requestId"], input_request["id"]);
        call.reply_with_text("done");
        client.next_message();
        for id in ["another's", "e1"] {
            server.send_notification(
                "notifications/elicitation/complete",
                json!({ "elicitationId": id }),
            );
        }
        assert_eq!(client.next_message()["params"], json!({ "elicitationId": "e1" }));
    }
}

#[test]
fn url_elicitation_error_becomes_an_input_request_for_a_modern_client() {
    let (mut client, server, _env) = start_fixture(Transport::Stdio, Era::Legacy, "");
    let elicitation = json!({ "mode": "url", "url": "https://example.com/", "message": "Sign in", "elicitationId": "e1" });
    let error =
        json!({ "code": -32042, "message": "First", "data": { "elicitations": [elicitation] } });
    for action in ["decline", "accept"] {
        client.start_call("s__work");
        server.next_message().reply_raw(&format!(r#""error":{error}"#));
        let input_request = respond_to_input_request(&mut client, &json!({ "action": action }));
        assert_eq!(
            input_request["params"],
            json!({ "mode": "url", "url": "https://example.com/", "message": "Sign in" })
        );
        if action == "accept" {
            let retry = server.next_message();
            assert!(!retry.message.raw.contains("inputResponses"));
            retry.reply_with_text("signed in");
        }
        assert_contains_all(
            client.next_message().text(),
            &[if action == "accept" { "signed in" } else { "declined" }],
        );
    }
}

#[test]
fn round_trips_are_limited() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    server.stub_method("tools/call", json!({ "resultType": "input_required", "inputRequests": { "k": { "method": "roots/list" } } }));
    let env = TestEnvironment::new(&server.config_toml("s"));
    for era in [Era::Legacy, Era::Modern] {
        let mut client = TestClient::start(&env, Transport::Stdio, era);
        client.start_call("s__work");
        for _ in 0..32 {
            respond_to_input_request(&mut client, &json!({ "roots": [] }));
        }
        assert_contains_all(client.next_message().expect_tool_error(), &["32 times"]);
    }
}

#[test]
fn roots_capability_is_declared_only_to_a_server_with_a_dedicated_client() {
    for (client_transport, era) in TRANSPORT_ERA_PAIRS {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let (capabilities_sender, capabilities_receiver) = std::sync::mpsc::channel();
        server.set_handler("initialize", move |request| {
            let _ = capabilities_sender.send(request["params"]["capabilities"].clone());
            request.reply_with_result(
                &json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }),
            );
        });
        server.set_handler("notifications/initialized", |start| {
            start.send_request("mine", "roots/list", &json!({}))
        });
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, client_transport, era);
        let capabilities = expect_message(&capabilities_receiver);
        assert!(
            capabilities["elicitation"]["url"].is_object() && capabilities["sampling"].is_object()
        );
        assert_eq!(capabilities["roots"].is_object(), client_transport == Transport::Stdio);
        if (client_transport, era) != (Transport::Stdio, Era::Legacy) {
            client.list_tool_names();
            assert!(server.next_message()["error"].is_object());
            if client_transport == Transport::Stdio {
                // The gateway prompts the server to request roots again once a call can carry the
                // request.
                client.start_call("s__work");
                assert_eq!(server.next_message()["method"], "notifications/roots/list_changed");
                assert_eq!(server.next_message()["method"], "tools/call");
            }
            continue;
        }
        let roots = json!({ "roots": [{ "uri": "file:///project" }] });
        assert_eq!(respond_to_input_request(&mut client, &roots)["method"], "roots/list");
        assert_eq!(server.next_message()["result"], roots);
        client.send_notification("notifications/roots/list_changed", json!({}));
        assert_eq!(server.next_message()["method"], "notifications/roots/list_changed");

        // The server is started even though its catalog is cached, so that it has the roots before
        // the first call.
        client.stdin = None;
        client.gateway.child.lock().unwrap().wait().unwrap();
        assert_eq!(
            TestClient::start(&env, client_transport, era).next_message()["method"],
            "roots/list"
        );
    }
}

#[test]
fn request_state_is_not_consumed_when_a_concurrency_limit_rejects_the_retry() {
    let (mut client, server, _env) =
        start_fixture(Transport::Stdio, Era::Modern, "[[limits]]\ntools = ['*']\nconcurrent = 1");
    client.start_call("s__work");
    request_input(&server, &server.next_message(), "elicitation/create", &build_form_params());
    let retry = build_retry(&client.next_message(), &json!({ "action": "accept" }));
    client.start_call("s__work");
    let busy = server.next_message();
    assert_contains_all(
        client.request("tools/call", retry.clone()).expect_tool_error(),
        &["Concurrency limit"],
    );
    busy.reply_with_text("free");
    client.next_message();
    client.send_request("tools/call", retry);
    assert_eq!(expect_input_response(&server, busy).0["action"], "accept");
}

#[test]
fn suspended_call_keeps_running_and_releases_its_permit_on_completion() {
    let (mut client, server, _env) =
        start_fixture(Transport::Http, Era::Legacy, "[[limits]]\ntools = ['*']\nconcurrent = 1");
    client.start_call("s__work");
    let call = server.next_message();
    request_input(&server, &call, "elicitation/create", &build_form_params());
    let input_required = client.next_message();
    call.send_request("alive", "ping", &json!({}));
    assert_eq!(server.next_message()["id"], "alive");
    call.reply_with_text("gave up");
    wait_until(|| client.call_tool("s__echo", json!({})).text() == "{}");
    assert_eq!(
        client.request("tools/call", build_retry(&input_required, &json!({}))).text(),
        "gave up"
    );
}

#[test]
fn input_timeout_among_several_calls_cancels_none_of_them() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&format!(
        "{}timeout = '1s'\nquestion_timeout = '1500ms'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    let calls = [0, 1].map(|_| {
        client.start_call("s__work");
        server.next_message()
    });
    request_input(&server, &calls[1], "elicitation/create", &build_form_params());
    assert_contains_all(&server.next_message().message.raw, &["The client did not respond"]);
    assert_eq!(
        [client.next_message()["method"].clone(), client.next_message()["method"].clone()],
        ["elicitation/create", "notifications/cancelled"]
    );
    for call in calls {
        call.reply_with_text("unharmed");
        assert_eq!(client.next_message().text(), "unharmed");
    }
}

#[test]
fn progress_increases_across_round_trips_for_a_legacy_client() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    client.start_call("s__work");
    let call = server.next_message();
    call.send_progress(1);
    request_input(&server, &call, "elicitation/create", &build_form_params());
    client.next_message();
    respond_to_input_request(&mut client, &json!({}));
    let retry = expect_input_response(&server, call).1;
    for step in 1..=2 {
        retry.send_progress(step);
    }
    assert_eq!(client.next_message()["params"]["progress"], 2);
}
