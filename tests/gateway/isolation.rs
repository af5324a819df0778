//! Which callers share a server instance, and isolation of state between callers.

use crate::harness::*;

fn start_with_two_callers(
    server: &MockServer,
    settings: &str,
    era: Era,
) -> (TestEnvironment, TestClient, TestClient) {
    let env = TestEnvironment::new(
        &[
            server.config_toml("s"),
            settings.into(),
            "\n".into(),
            api_key_toml("a", &[]),
            api_key_toml("b", &[]),
            api_key_toml("c", &[]),
        ]
        .concat(),
    );
    let gateway = env.start_gateway();
    let [mut a, b] = ["a", "b"].map(|name| TestClient::connect_as(&gateway, era, name, "/mcp"));
    a.list_tool_names();
    (env, a, b)
}

#[test]
fn isolation_determines_who_shares_a_process_or_session() {
    for (transport, era) in TRANSPORT_ERA_PAIRS {
        for (isolation, instance_count) in [("caller", 2), ("session", 3), ("shared", 0)] {
            let server = MockServer::new(transport, era);
            let (_env, mut a, mut b) =
                start_with_two_callers(&server, &format!("isolation = '{isolation}'"), Era::Legacy);
            let mut second_a = TestClient::connect_as(&a.gateway, Era::Legacy, "a", "/mcp");
            for _ in 0..2 {
                for client in [&mut a, &mut b, &mut second_a] {
                    client.assert_echo_works("s");
                }
            }
            let handshake_method =
                if era == Era::Legacy { "initialize" } else { "server/discover" };
            let expected =
                if (transport, era) == (Transport::Http, Era::Modern) { 0 } else { instance_count };
            assert_eq!(
                server.count_received(handshake_method),
                1 + expected,
                "{transport:?} {era:?} {isolation}"
            );
        }
    }
}

#[test]
fn session_request_state_result_handle_and_task_are_bound_to_their_caller() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let (_env, mut a, mut b) =
        start_with_two_callers(&server, "[discovery]\nmax_result_tokens = 100", Era::Modern);
    let mut relay_result = |result| {
        a.start_call("s__work");
        server.next_message().reply_with_result(&result);
        a.next_message()["result"].clone()
    };
    let state =
        relay_result(json!({ "resultType": "input_required", "requestState": "own" }))["requestState"]
            .clone();
    let task = relay_result(json!({ "resultType": "task", "taskId": "own" }))["taskId"].clone();
    let truncated =
        relay_result(json!({ "content": [{ "type": "text", "text": "word ".repeat(1000) }] }));
    let handle = truncated["content"][1]["text"]
        .as_str()
        .unwrap()
        .split('"')
        .find(|part| part.len() > 50 && !part.contains(' '));
    let retry = json!({ "name": "s__work", "requestState": state });

    assert_eq!(b.request("tools/call", retry.clone())["error"]["code"], -32602);
    assert_eq!(b.request("tasks/cancel", json!({ "taskId": task }))["error"]["code"], -32602);
    assert_contains_all(
        b.call_tool("read_result", json!({ "handle": handle })).expect_tool_error(),
        &["unknown"],
    );
    b.send_request("subscriptions/listen", json!({ "notifications": { "taskIds": [task] } }));
    assert_eq!(b.next_message()["params"]["notifications"], json!({}));

    assert_contains_all(
        a.call_tool("read_result", json!({ "handle": handle })).text(),
        &["word word"],
    );
    a.send_request("tools/call", retry);
    assert_eq!(server.next_message()["params"]["requestState"], "own");
    a.send_request("tasks/get", json!({ "taskId": task }));
    assert_eq!(server.next_message()["params"]["taskId"], "own");

    let mut legacy = TestClient::connect_as(&a.gateway, Era::Legacy, "a", "/mcp");
    legacy.authorization = b.authorization;
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    assert_eq!(
        [("POST", ping), ("GET", ""), ("DELETE", "")]
            .map(|(method, body)| legacy.send_http(method, body).status),
        [404; 3]
    );
    legacy.authorization = a.authorization;
    legacy.assert_echo_works("s");
}

#[test]
fn lists_and_notifications_of_an_instance_are_private_to_its_caller() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_prompts_and_resources(&[], &["x://a"]);
    let (env, mut a, mut b) = start_with_two_callers(&server, "", Era::Legacy);
    let [instance_of_b, instance_of_a] = [&mut b, &mut a].map(|client| {
        client.send_request("resources/subscribe", json!({ "uri": "x://a" }));
        let instance = server.next_message();
        instance.reply_with_result(&json!({}));
        client.next_message();
        client.listen_for_notifications(json!({}));
        instance
    });
    wait_until(|| server.count_received("tools/list") == 3);
    server.set_tools(&["echo", "work", "private"]);
    instance_of_a.send_notification("notifications/tools/list_changed", json!({}));
    assert_eq!(a.next_message()["method"], "notifications/tools/list_changed");
    instance_of_a.send_notification("notifications/resources/updated", json!({ "uri": "x://a" }));
    assert_eq!(a.next_message()["method"], "notifications/resources/updated");
    assert_eq!(a.list_tool_names(), ["s__echo", "s__work", "s__private"]);
    assert_eq!(
        TestClient::connect_as(&a.gateway, Era::Modern, "a", "/mcp").list_tool_names().len(),
        3
    );

    instance_of_b.send_notification("notifications/resources/updated", json!({ "uri": "x://a/b" }));
    assert_eq!(b.next_message()["params"]["uri"], "x://a/b");
    assert_eq!(b.list_tool_names(), ["s__echo", "s__work"]);
    assert_eq!(b.call_tool("s__private", json!({}))["error"]["code"], -32602);
    assert_eq!(
        TestClient::connect_as(&env.start_gateway(), Era::Modern, "c", "/mcp")
            .list_tool_names()
            .len(),
        2
    );
}

#[test]
fn resource_link_is_readable_only_by_the_caller_that_received_it() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let other = MockServer::new(Transport::Http, Era::Modern);
    for server in [&server, &other] {
        server.set_prompts_and_resources(&[], &[]);
    }
    server.stub_resource_reads("s");
    let (_env, mut a, mut b) =
        start_with_two_callers(&server, &other.config_toml("other"), Era::Modern);
    a.start_call("s__work");
    server.next_message().reply_with_result(
        &json!({ "content": [{ "type": "resource_link", "name": "n", "uri": "x://given" }] }),
    );
    a.next_message();
    assert!(b.read_resource("x://given")["error"].is_object());
    assert_eq!(a.read_resource("x://given")["result"]["contents"][0]["text"], "s x://given");
}

#[test]
fn max_instances_evicts_an_idle_instance_but_never_a_busy_one() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let (_env, mut a, mut b) = start_with_two_callers(&server, "max_instances = 1", Era::Modern);
    a.start_call("s__work");
    let call = server.next_message();
    wait_until(|| server.count_received("EXIT") == 1);
    assert_contains_all(
        b.call_tool("s__echo", json!({})).expect_tool_error(),
        &["max_instances", "not run"],
    );
    call.reply_with_text("done");
    a.next_message();
    b.assert_echo_works("s");
    wait_until(|| server.count_received("EXIT") == 2);
    assert_eq!(server.count_received("START"), 3);
}

#[test]
fn caller_cannot_exhaust_instances_or_evict_another_callers_approval() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let settings =
        "isolation = 'session'\nmax_instances = 4\n[[rules]]\ntools = ['s/echo']\naction = 'ask'";
    let (_env, mut a, mut b) = start_with_two_callers(&server, settings, Era::Modern);
    let mut sessions =
        [(); 4].map(|()| TestClient::connect_as(&a.gateway, Era::Legacy, "b", "/mcp"));
    for session in &mut sessions[1..] {
        session.start_call("s__work");
        server.next_message();
    }
    assert_contains_all(
        sessions[0].call_tool("s__work", json!({})).expect_tool_error(),
        &["max_instances"],
    );
    let state = a.call_tool("s__echo", json!({}))["result"]["requestState"].clone();
    for _ in 0..4100 {
        b.call_tool("s__echo", json!({}));
    }
    let retry = json!({ "name": "s__echo", "arguments": {}, "requestState": state, "inputResponses": { "approval": { "action": "accept" } } });
    assert_eq!(a.request("tools/call", retry).text(), "{}");
}

#[test]
fn idle_timeout_spares_an_instance_with_an_active_or_suspended_call() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let (_env, mut a, mut b) =
        start_with_two_callers(&server, "idle_timeout = '200ms'", Era::Modern);
    a.start_call("s__work");
    let call = server.next_message();
    call.send_request("q", "elicitation/create", &json!({ "message": "?" }));
    let input_required = a.next_message()["result"].clone();
    b.assert_echo_works("s");
    wait_until(|| server.count_received("EXIT") == 2);
    b.assert_echo_works("s");
    wait_until(|| server.count_received("EXIT") == 3);
    let input_key = input_required["inputRequests"].as_object().unwrap().keys().next().unwrap();
    a.send_request("tools/call", json!({ "name": "s__work", "requestState": input_required["requestState"], "inputResponses": { input_key: {} } }));
    server.next_message();
    call.reply_with_text("done");
    assert_eq!(a.next_message().text(), "done");
    wait_until(|| server.count_received("EXIT") == 4);
    assert_eq!(a.list_tool_names().len(), 2);
}

#[test]
fn explicit_idle_timeout_applies_to_the_local_caller() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!("{}idle_timeout = '100ms'", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    for _ in 0..2 {
        client.assert_echo_works("s");
        wait_until(|| server.count_received("EXIT") == server.count_received("START"));
    }
}

#[test]
fn session_instance_gets_the_client_roots_and_stops_with_the_session() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let (_env, mut a, _) = start_with_two_callers(&server, "isolation = 'session'", Era::Legacy);
    a.listen_for_notifications(json!({}));
    a.start_call("s__work");
    let call = server.next_message();
    call.reply_with_text("done");
    a.next_message();
    call.send_request("r", "roots/list", &json!({}));
    let input_key = a.next_message();
    a.send_response(&input_key, &json!({ "roots": [{ "uri": "file:///a" }] }));
    assert_eq!(server.next_message()["result"]["roots"][0]["uri"], "file:///a");
    assert_eq!(a.send_http("DELETE", "").status, 200);
    wait_until(|| server.count_received("EXIT") == 1);
}

#[test]
fn anonymous_callers_share_a_stateful_server_only_with_shared_isolation() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&format!("auth.anonymous = true\n{}", server.config_toml("s")));
    let gateway = env.start_gateway();
    for _ in 0..2 {
        TestClient::connect_as(&gateway, Era::Legacy, "", "/mcp").assert_echo_works("s");
    }
    assert_eq!(server.count_received("START"), 3);
    let mut modern = TestClient::connect_as(&gateway, Era::Modern, "", "/mcp");
    assert_contains_all(
        modern.call_tool("s__echo", json!({})).expect_tool_error(),
        &["isolation", "not run"],
    );
    gateway.reload_config(
        &env,
        &format!("auth.anonymous = true\n{}isolation = 'shared'", server.config_toml("s")),
    );
    modern.assert_echo_works("s");
}

#[cfg(unix)]
#[test]
fn each_caller_has_a_private_home_directory_and_a_shared_package_cache() {
    let script = r#"echo "at $HOME $1 $XDG_CONFIG_HOME $TMPDIR $npm_config_cache $(ls "$HOME"/login)" >&2; touch "$HOME"/login; exec "$0" sample"#;
    let server = format!(
        "[servers.s]\ncommand = 'sh'\nargs = ['-c', {script:?}, '${{trunkline}}', '${{instance}}']\nenv.TMPDIR = '/own'\n"
    );
    let env =
        TestEnvironment::new(&[server, api_key_toml("a", &[]), api_key_toml("b", &[])].concat());
    let read_instance_paths = |name, count| {
        let gateway = env.start_gateway();
        TestClient::connect_as(&gateway, Era::Modern, name, "/mcp").call_tool("s__time", json!({}));
        let line = gateway.wait_for_nth_log("] at ", count);
        Vec::from_iter(line.split("] at ").nth(1).unwrap().split(' ').map(std::path::PathBuf::from))
    };
    let a = read_instance_paths("a", 2);
    let b = read_instance_paths("b", 1);
    let second_a = read_instance_paths("a", 1);
    assert!(a[0].starts_with(env.path("state")) && a[0] != b[0]);
    assert_eq!(a[1..], [a[0].clone(), a[0].join(".config"), "/own".into(), env.path(".npm")]);
    assert!(env.path("state/instances/s/catalog/login").exists() && !env.path("login").exists());
    assert_eq!((b.len(), &second_a[5]), (5, &a[0].join("login")));
}
