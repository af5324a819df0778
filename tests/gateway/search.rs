//! Search mode, in which the tool list is fixed and policy applies to each tool's real identity.

use crate::harness::*;

fn set_issue_tracker_tools(server: &MockServer) {
    let properties = json!({
        "labels": { "type": "array", "items": { "type": "string" } },
        "title": { "type": "string" },
        "state": { "enum": ["open", "closed"] },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["title"] });
    let read_only = json!({ "readOnlyHint": true });
    server.stub_method("tools/list", json!({ "tools": [
        { "name": "createIssue", "description": "Open a new\nissue. It is public.", "inputSchema": schema },
        { "name": "echo", "description": "Repeat things.", "annotations": read_only },
        { "name": "purge_issues", "description": "Delete every issue." },
        { "name": "ship", "description": "Release a version." },
        { "name": "refresh_issues", "_meta": { "ui": { "visibility": ["app"] } } },
    ] }));
}

const SETTINGS: &str = "deny = ['purge_*']\n[discovery]\nmode = 'search'\ndirect = ['s/ship']\n";
const CREATE_ISSUE_SIGNATURE: &str = r#"s__createIssue(title: string, labels?: string[], state?: "open"|"closed") - Open a new issue."#;

fn start_fixture(settings: &str) -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    set_issue_tracker_tools(&server);
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    (TestClient::start(&env, Transport::Http, Era::Modern), server, env)
}

#[test]
fn tool_is_found_described_and_called_in_every_combination() {
    for_each_combination_with(SETTINGS, set_issue_tracker_tools, |client, server| {
        assert_eq!(
            client.list_tool_names(),
            ["search_tools", "describe_tools", "call_read_tool", "call_tool", "s__ship"]
        );
        assert_eq!(
            client.call_tool("search_tools", json!({ "query": "creating isues" })).text(),
            CREATE_ISSUE_SIGNATURE
        );
        let described = client.call_tool("describe_tools", json!({ "names": ["s__createIssue"] }));
        assert_eq!(Message::new(described.text())["inputSchema"]["required"], json!(["title"]));

        let arguments = r#"{"title":"\ud800","n":123456789012345678901234567890}"#;
        client.send_raw_request("tools/call", &format!(r#""name":"call_tool","arguments":{{"name":"s__createIssue","arguments":{arguments}}}"#), r#""progressToken":"p""#);
        let call = server.next_message();
        assert_contains_all(
            &call.message.raw,
            &[r#""name":"createIssue""#, &format!(r#""arguments":{arguments}"#)],
        );
        call.send_progress(1);
        call.reply_with_text("made");
        assert_eq!(client.next_message()["params"]["progressToken"], "p");
        assert_eq!(client.next_message().text(), "made");
    });
}

#[test]
fn tool_list_names_the_servers_and_is_stable_when_their_tools_change() {
    let (mut client, server, _env) = start_fixture(SETTINGS);
    let before = client.request("tools/list", json!({}))["result"].clone();
    assert_contains_all(before["tools"][0]["description"].as_str().unwrap(), &["Servers: s."]);
    assert_eq!(before["tools"][3]["annotations"]["destructiveHint"], true);
    client.listen_for_notifications(json!({ "toolsListChanged": true }));
    server.stub_method("tools/list", json!({ "tools": [{ "name": "ship", "description": "Release a version." }, { "name": "novel" }] }));
    server.send_notification("notifications/tools/list_changed", json!({}));
    wait_until(|| {
        client
            .call_tool("search_tools", json!({ "query": "novel" }))
            .text()
            .starts_with("s__novel(")
    });
    assert_eq!(client.request("tools/list", json!({}))["result"], before);
    client.gateway.allow_log("`purge_*` matches none");
}

#[test]
fn hidden_tool_appears_in_no_search_output() {
    let (mut client, server, _env) = start_fixture(SETTINGS);
    let mut output = String::new();
    for arguments in
        [json!({ "query": "delete purge refresh issues" }), json!({ "server": "S" }), json!({})]
    {
        output += client.call_tool("search_tools", arguments).text();
    }
    output +=
        client.call_tool("call_tool", json!({ "name": "s__purge_issue" })).expect_tool_error();
    assert!(!output.contains("purge_issues") && !output.contains("refresh_issues"), "{output}");
    assert_contains_all(
        &output,
        &[
            "s (3 tools)",
            "s__echo() [read-only] Repeat things.",
            "s__ship() [listed: call it directly]",
        ],
    );
    for name in ["s__purge_issues", "s__refresh_issues"] {
        assert_contains_all(
            client.call_tool("call_tool", json!({ "name": name })).expect_tool_error(),
            &["There is no tool"],
        );
        assert_contains_all(
            client.call_tool("describe_tools", json!({ "names": [name] })).expect_tool_error(),
            &["There is no tool"],
        );
    }
    assert_eq!(server.count_received("tools/call"), 0);
}

#[test]
fn each_invalid_call_gets_an_error_with_the_correction() {
    let (mut client, server, _env) = start_fixture(SETTINGS);
    assert_contains_all(
        client.call_tool("search_tools", json!({ "query": "zzqx" })).text(),
        &["No tool matches", "Servers: s."],
    );
    let create = |arguments: Value| json!({ "name": "s__createIssue", "arguments": arguments });
    for (tool, arguments, expected_text) in [
        ("search_tools", json!({ "server": "t" }), ["no server", "Servers: s."]),
        ("search_tools", json!({ "limit": -1 }), ["`limit`", "whole number"]),
        (
            "call_tool",
            json!({ "name": "create_issue" }),
            ["The nearest are", CREATE_ISSUE_SIGNATURE],
        ),
        ("call_tool", json!({ "name": "call_tool" }), ["There is no tool", ""]),
        (
            "call_tool",
            json!({ "name": "s__echo", "path": "/a" }),
            ["`path` is unknown", "`arguments`"],
        ),
        ("call_tool", create(json!({})), ["`title` is missing", CREATE_ISSUE_SIGNATURE]),
        (
            "call_tool",
            create(json!({ "title": 1, "state": "shut" })),
            ["type string", r#"one of ["open","closed"]"#],
        ),
        ("call_tool", json!({ "name": "s__ship" }), ["directly", ""]),
        ("call_read_tool", create(json!({ "title": "t" })), ["not marked read-only", "call_tool"]),
    ] {
        assert_contains_all(client.call_tool(tool, arguments).expect_tool_error(), &expected_text);
    }
    client.send_raw_request(
        "tools/call",
        r#""name":"call_read_tool","arguments":{"name":"s__echo","Name":"s__ship"}"#,
        "",
    );
    assert_eq!(
        (client.next_message()["error"]["code"].as_i64(), server.count_received("tools/call")),
        (Some(-32602), 0)
    );

    client.send_request(
        "tools/call",
        json!({ "name": "call_tool", "arguments": create(json!(r#"{"title":""}"#)) }),
    );
    server
        .next_message()
        .reply_raw(r#""error":{"code":-32602,"message":"Invalid","data":"The title is empty"}"#);
    assert_contains_all(
        client.next_message().expect_tool_error(),
        &["Invalid", "The title is empty", CREATE_ISSUE_SIGNATURE],
    );
}

#[test]
fn search_reports_unavailable_servers() {
    let (mut client, _server, _env) =
        start_fixture(&format!("{SETTINGS}[servers.gone]\ncommand = 'no-such-program'"));
    assert_contains_all(
        client.call_tool("search_tools", json!({ "query": "issue" })).text(),
        &[CREATE_ISSUE_SIGNATURE, "not searched: gone."],
    );
    assert_contains_all(
        client.call_tool("search_tools", json!({ "server": "gone" })).expect_tool_error(),
        &["is unavailable", "no-such-program"],
    );
    client.gateway.allow_log("no-such-program");
}

#[test]
fn read_tools_and_limits_use_the_real_tool_identity() {
    let limit = "[[limits]]\ntools = ['s/createIssue']\nrate = '1/day'";
    let (mut client, server, env) =
        start_fixture(&format!("read_tools = ['create*']\n{SETTINGS}{limit}"));
    server.stub_method("tools/call", json!({ "content": [{ "type": "text", "text": "ran" }] }));
    let create = json!({ "name": "s__createIssue", "arguments": { "title": "t" } });
    assert_contains_all(
        client.call_tool("call_read_tool", json!({ "name": "s__echo" })).expect_tool_error(),
        &["not marked read-only"],
    );
    assert_eq!(client.call_tool("call_read_tool", create.clone()).text(), "ran");
    assert_contains_all(client.call_tool("call_tool", create).expect_tool_error(), &["Rate limit"]);
    assert_contains_all(&env.run_for_stdout(&["tools"]), &["s/createIssue     read"]);
}

#[test]
fn call_tool_supports_multi_round_trip_requests() {
    let (mut client, server, _env) = start_fixture(SETTINGS);
    let mut params = json!({ "name": "call_tool", "arguments": { "name": "s__createIssue", "arguments": { "title": "t" } } });
    client.send_request("tools/call", params.clone());
    server
        .next_message()
        .reply_with_result(&json!({ "resultType": "input_required", "requestState": "own" }));
    params["requestState"] = client.next_message()["result"]["requestState"].clone();
    client.send_request("tools/call", params);
    assert_eq!(server.next_message()["params"]["requestState"], "own");
}

#[test]
fn cost_reports_tokens_for_each_server_tool_and_mode() {
    let (_client, _server, env) = start_fixture(SETTINGS);
    let cost = Message::new(&env.run_for_stdout(&["cost", "--json"]));
    let get_token_counts = |list: &str| {
        cost[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["tokens"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (&cost["tools"][0]["name"], get_token_counts("tools").len()),
        (&json!("s__createIssue"), 4)
    );
    let total: u64 = get_token_counts("tools").iter().sum();
    assert_eq!((get_token_counts("servers"), get_token_counts("modes")[1]), (vec![total], total));
    assert!(
        cost["modes"][2]["current"] == true
            && get_token_counts("modes")[2] < get_token_counts("modes")[3]
    );
    assert_contains_all(
        &env.run_for_stdout(&["cost"]),
        &["s__createIssue", "█", r#"mode = "search"  (now)"#],
    );
}
