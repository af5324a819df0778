//! Rules with the actions `deny` and `ask`.

use crate::harness::*;

const ASK_RULE: &str = "tools.work.arguments.owner = 'acme'\n[[rules]]\ntools = ['s/work']\naction = 'ask'\nreason = 'It costs money'\n";

fn set_tools_with_owner_param(server: &MockServer) {
    server.stub_method("tools/list", json!({ "tools": [{ "name": "echo" }, { "name": "work", "inputSchema": { "properties": { "owner": {} } } }] }));
}

#[test]
fn condition_can_read_the_arguments_the_caller_and_the_tool() {
    let env = TestEnvironment::new("[servers]");
    for (when, arguments, decision) in [
        (r#"args.sql.matches("(?i)\\bdrop\\b")"#, r#"{"sql":"x; \u0044ROP t"}"#, "deny"),
        (r#"matches(args.sql, "drop")"#, r#"{"sql":"select"}"#, "allow"),
        (r#"args.sql.matches(args.pattern)"#, r#"{"sql":"a","pattern":"b"}"#, "allow"),
        (r#"args.sql.matches("drop")"#, "{}", "deny"),
        (r#"args.sql.matches("drop")"#, r#"{"sql":["select"]}"#, "deny"),
        (r#"has(args.sql) && args.sql.lowerAscii().contains("drop")"#, "{}", "allow"),
        (r#"args.?force.orValue(false)"#, "{}", "allow"),
        (r#"args.?force.orValue(false)"#, r#"{"Force":true}"#, "deny"),
        (r#"has(args.force) && !(args.force in [null, false])"#, r#"{"force":null}"#, "allow"),
        (r#"has(args.force) && !(args.force in [null, false])"#, r#"{"force":"true"}"#, "deny"),
        (r#""force" in args"#, r#"{"FORCE":true}"#, "deny"),
        (r#"args.exists(name, name == "force")"#, r#"{"Force":true}"#, "deny"),
        (r#"args.exists(name, name == "force")"#, r#"{"other":true}"#, "allow"),
        (r#"args["a-b"].c > 100"#, r#"{"a-b":{"c":1e2}}"#, "allow"),
        (r#"args.n == 100"#, r#"{"n":1e2}"#, "deny"),
        (r#"args.n > 100"#, r#"{"n":123456789012345678901234567890}"#, "deny"),
        (r#"args.n > 100.5"#, r#"{"n":7}"#, "allow"),
        (
            r#"args.files.exists(f, f.path.startsWith("/etc"))"#,
            r#"{"files":[{"path":"/a","path":"/b"}]}"#,
            "deny",
        ),
        (
            r#"args.files.exists(f, f.path.startsWith("/etc"))"#,
            r#"{"files":[{"path":"/a"}]}"#,
            "allow",
        ),
        (r#"type(args.n) != int"#, r#"{"n":1}"#, "allow"),
        (&format!("args.n{} < 0", " + 1".repeat(44)), r#"{"n":1}"#, "allow"),
        (r#"args.n"#, r#"{"n":1}"#, "deny"),
        (r#"args.fixed != "acme""#, r#"{"fixed":"other"}"#, "allow"),
        (r#"!("dev" in caller.groups && caller.id == "key:a" && caller == "a")"#, "{}", "allow"),
        (r#"!sets.intersects(caller.groups, ["dev"])"#, "{}", "allow"),
        (
            r#"!(tool == "s/t" && tool.name == "t" && tool.server == "s" && tool.read_only)"#,
            "{}",
            "allow",
        ),
    ] {
        let server =
            "[servers.s]\ncommand = 'x'\nread_tools = ['t']\ntools.t.arguments.fixed = 'acme'\n";
        env.write_config(&format!(
            "{server}{}[[rules]]\ntools = ['*']\naction = 'deny'\nwhen = '{when}'",
            api_key_toml("a", &["dev"])
        ));
        let (exit_code, stdout, stderr) =
            env.run_command(&["explain", "s/t", arguments, "--caller", "a", "--expect", decision]);
        assert_eq!(exit_code, 0, "{when} {arguments}: {stdout}{stderr}");
    }
}

#[test]
fn deny_overrides_ask_and_groups_select_the_callers_of_a_rule() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let rule = |settings| format!("[[rules]]\ntools = ['s/echo']\n{settings}\n");
    let rules = rule("action = 'ask'\ngroups = ['x']")
        + &rule("action = 'deny'\nexcept_groups = ['y']\nreason = 'Not you.'");
    let env = TestEnvironment::new(
        &[
            server.config_toml("s"),
            rules,
            api_key_toml("a", &["x"]),
            api_key_toml("b", &["y"]),
            api_key_toml("c", &["x", "y"]),
        ]
        .concat(),
    );
    let gateway = env.start_gateway();
    let call = |name| {
        TestClient::connect_as(&gateway, Era::Modern, name, "/mcp").call_tool("s__echo", json!({}))
    };
    assert_contains_all(call("a").expect_tool_error(), &["Denied", "Not you.", "not run"]);
    assert_eq!(call("b").text(), "{}");
    assert_eq!(call("c")["result"]["resultType"], "input_required");
}

/// Calls `s__work` and responds to the approval request with `action`. Returns the request's
/// message.
fn call_and_respond_to_approval(client: &mut TestClient, action: &str) -> String {
    let call = json!({ "name": "s__work", "arguments": { "sum": "1\n\u{202e}2" } });
    client.send_request("tools/call", call.clone());
    let approval_request = client.next_message();
    let response = json!({ "action": action });
    if client.era == Era::Legacy {
        client.send_response(&approval_request, &response);
        return approval_request["params"]["message"].as_str().unwrap().into();
    }
    let (key, input_request) =
        approval_request["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
    let state = &approval_request["result"]["requestState"];
    client.send_request("tools/call", json!({ "name": call["name"], "arguments": call["arguments"], "requestState": state, "inputResponses": { key: response } }));
    input_request["params"]["message"].as_str().unwrap().into()
}

#[test]
fn approval_covers_one_call_and_is_not_sent_to_the_server() {
    for_each_combination_with(
        &format!("{ASK_RULE}[[limits]]\ntools = ['*']\nrate = '1/h'"),
        set_tools_with_owner_param,
        |client, server| {
            for action in ["decline", "cancel"] {
                call_and_respond_to_approval(client, action);
                assert_contains_all(
                    client.next_message().expect_tool_error(),
                    &["declined", "not run"],
                );
            }
            let prompt = call_and_respond_to_approval(client, "accept");
            assert_eq!(
                prompt,
                "Allow s/work? It costs money.\nsum: \"1\\n\\u202e2\"\nowner: \"acme\""
            );
            let call = server.next_message();
            assert!(
                !["inputResponses", "requestState"]
                    .iter()
                    .any(|key| call.message.raw.contains(key))
            );
            call.reply_with_text("paid");
            assert_eq!(client.next_message().text(), "paid");
            call_and_respond_to_approval(client, "accept");
            assert_contains_all(client.next_message().expect_tool_error(), &["Rate limit"]);
            assert_eq!(server.count_received("tools/call"), 1);
        },
    );
}

#[test]
fn approval_covers_later_round_trips_of_the_call() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    set_tools_with_owner_param(&server);
    let env = TestEnvironment::new(&format!("{}{ASK_RULE}", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    call_and_respond_to_approval(&mut client, "accept");
    server
        .next_message()
        .reply_with_result(&json!({ "resultType": "input_required", "requestState": "own" }));
    let state = client.next_message()["result"]["requestState"].clone();
    client.send_request(
        "tools/call",
        json!({ "name": "s__work", "arguments": { "sum": "1\n\u{202e}2" }, "requestState": state }),
    );
    assert_eq!(server.next_message()["params"]["requestState"], "own");
}

#[test]
fn ask_denies_without_elicitation_support_on_timeout_or_after_a_new_deny_rule() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    set_tools_with_owner_param(&server);
    let config = format!("{}{ASK_RULE}", server.config_toml("s"));
    let env = TestEnvironment::new(&config);
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    for era in [Era::Legacy, Era::Modern] {
        let mut client_without_elicitation =
            TestClient::connect(&client.gateway, Transport::Http, era, json!({}));
        assert_contains_all(
            client_without_elicitation.call_tool("s__work", json!({})).expect_tool_error(),
            &["approval", "It costs money"],
        );
    }
    assert_contains_all(&env.run_for_stdout(&["call", "s__work"]), &["approval"]);

    client.start_call("s__work");
    let approval_request = client.next_message();
    client.gateway.reload_config(&env, &config.replace("'ask'", "'deny'"));
    client.send_response(&approval_request, &json!({ "action": "accept" }));
    assert_contains_all(client.next_message().expect_tool_error(), &["Denied"]);

    client.gateway.reload_config(
        &env,
        &format!("{}question_timeout = '50ms'\n{ASK_RULE}", server.config_toml("s")),
    );
    client.start_call("s__work");
    assert_eq!(
        [client.next_message()["method"].clone(), client.next_message()["method"].clone()],
        ["elicitation/create", "notifications/cancelled"]
    );
    assert_contains_all(client.next_message().expect_tool_error(), &["no answer"]);
    assert_eq!(server.count_received("tools/call"), 0);
}

#[test]
fn rule_that_reads_an_unknown_parameter_is_reported() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    set_tools_with_owner_param(&server);
    let env = TestEnvironment::new(&format!(
        "{}[[rules]]\ntools = ['s/work']\naction = 'deny'\nwhen = 'has(args.onwer) || has(args.owner)'",
        server.config_toml("s")
    ));
    env.start_gateway().wait_for_log("gateway.toml:3: this rule reads `args.onwer`");
    env.run_command(&["tools"]);
    let (exit_code, _, stderr) = env.run_command(&["check", "--strict"]);
    assert_eq!((exit_code, stderr.matches("this rule reads").count()), (2, 1));
}

#[test]
fn condition_with_decomposed_unicode_causes_a_warning() {
    let env = TestEnvironment::new(
        "servers.s.command = 'x'\n[[rules]]\ntools = ['s/*']\naction = 'deny'\nwhen = 'args.a == \"e\u{301}\"'",
    );
    assert_contains_all(&env.run_for_stderr(&["check"]), &["gateway.toml:5", "accent apart"]);
}
