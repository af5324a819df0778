//! The merged tool list: pagination, naming, filters, the disk cache and change notifications.

use crate::harness::*;

#[test]
fn pagination_stops_when_a_cursor_repeats() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_handler("tools/list", |request| {
        let page = request["params"]["cursor"].as_str().unwrap_or("a");
        let next_cursor = if page == "a" { "b" } else { "c" };
        request
            .reply_with_result(&json!({ "tools": [{ "name": page }], "nextCursor": next_cursor }));
    });
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    assert_eq!(client.list_tool_names(), ["s__a", "s__b", "s__c"]);
    client.gateway.wait_for_log("returned a repeated `nextCursor`");
}

#[test]
fn hidden_tool_is_indistinguishable_from_an_unknown_tool() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    server.set_tools(&["echo", "read_a", "read_b", "write"]);
    let settings =
        "allow = ['echo', 'read_*', 'reed']\ndeny = ['read_b']\ntools.read_b.name = 'read_c'";
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    assert_eq!(client.list_tool_names(), ["s__echo", "s__read_a"]);
    for name in ["s__read_b", "s__read_c", "s__write", "s__none", "write", "s/write"] {
        let error = json!({ "code": -32602, "message": format!("Unknown tool: {name}") });
        assert_eq!(client.call_tool(name, json!({}))["error"], error);
    }
    assert_eq!(server.count_received("tools/call"), 0);
    assert_contains_all(&client.gateway.wait_for_log("`reed` matches none"), &["gateway.toml:3"]);
}

#[test]
fn tool_name_description_and_arguments_can_be_overridden() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let schema = json!({ "type": "object", "properties": { "owner": {}, "page": {} }, "required": ["owner"] });
    server
        .stub_method("tools/list", json!({ "tools": [{ "name": "echo", "inputSchema": schema }] }));
    let settings = "prefix = 'gh'\n[servers.s.tools.echo]\nname = 'issues'\ndescription = 'Ours.'\narguments.owner = 'acme'";
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    let schema = json!({ "type": "object", "properties": { "page": {} }, "required": [] });
    let expected = json!([{ "name": "gh__issues", "description": "Ours.", "inputSchema": schema }]);
    assert_eq!(client.request("tools/list", json!({}))["result"]["tools"], expected);

    assert_eq!(
        client.call_tool("gh__issues", json!({ "owner": "other", "page": 2 })).text(),
        r#"{"owner":"acme","page":2}"#
    );
    for arguments in [r#"{"Owner":"other"}"#, r#"{"owner":"other","\u006fwner":"other"}"#] {
        client.send_raw_request(
            "tools/call",
            &format!(r#""name":"gh__issues","arguments":{arguments}"#),
            "",
        );
        assert_eq!(client.next_message()["error"]["code"], -32602);
    }
}

#[test]
fn first_configured_server_wins_a_name_collision() {
    let [first, second] = [0, 1].map(|_| MockServer::new(Transport::Http, Era::Modern));
    let env = TestEnvironment::new(&format!(
        "{}prefix = ''\n{}prefix = ''",
        first.config_toml("z"),
        second.config_toml("a")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    assert_eq!(client.list_tool_names(), ["echo", "work"]);
    client.call_tool("echo", json!({}));
    assert_eq!((first.count_received("tools/call"), second.count_received("tools/call")), (1, 0));
    client.gateway.wait_for_nth_log("is left out, since z/", 2);
}

#[test]
fn server_list_change_is_relayed_to_the_client() {
    for_each_combination("deny = ['work']", |client, server| {
        client.list_tool_names();
        client.listen_for_notifications(json!({ "toolsListChanged": true }));
        server.set_tools(&["echo", "work", "new"]);
        server.send_notification("notifications/tools/list_changed", json!({}));
        assert_eq!(client.next_message()["method"], "notifications/tools/list_changed");
        assert_eq!(client.list_tool_names(), ["s__echo", "s__new"]);
    });
}

#[test]
fn cached_catalog_is_listed_without_starting_its_server() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    assert_eq!(env.run_for_exit_code(&["tools"]), 0);
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    assert_eq!(client.list_tool_names(), ["s__echo", "s__work"]);
    assert_eq!(server.count_received("START"), 1);

    client.assert_echo_works("s");
    assert_eq!(
        (server.count_received("START"), server.count_received("server/discover")),
        (2, 1),
        "the era is cached"
    );
}

#[test]
fn corrupt_or_mismatched_catalog_cache_is_ignored() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    env.run_command(&["tools"]);
    for file in env.path("state/catalogs").read_dir().unwrap() {
        std::fs::write(file.unwrap().path(), "{\"format\":1,\"too").unwrap();
    }
    server.set_tools(&["second"]);
    assert_contains_all(&env.run_for_stdout(&["tools"]), &["s__second"]);
    env.write_config(&format!("{}env.MODE = 'other'", server.config_toml("s")));
    server.set_tools(&["third"]);
    assert_contains_all(&env.run_for_stdout(&["tools"]), &["s__third"]);
}

#[test]
fn missing_or_hung_server_does_not_affect_other_servers() {
    let [healthy, hung] = [0, 1].map(|_| MockServer::new(Transport::Stdio, Era::Modern));
    for method in ["server/discover", "initialize"] {
        hung.set_handler(method, |_| {});
    }
    let env = TestEnvironment::new(&format!(
        "[servers.gone]\ncommand = 'no-such-program'\n{}start_timeout = '1s'\n{}",
        hung.config_toml("hung"),
        healthy.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.assert_echo_works("s");
    assert_eq!(client.list_tool_names(), ["s__echo", "s__work"]);
    assert_eq!(http::request(&client.gateway.address(), "GET /readyz", &[], "").status, 200);
    assert_contains_all(
        &client.gateway.wait_for_log("server `gone`"),
        &["`no-such-program` was not found in PATH ("],
    );
    assert_contains_all(&client.gateway.wait_for_log("server `hung`"), &["`start_timeout` of 1s"]);
    assert_contains_all(
        &client.call_tool("gone__x", json!({})).raw,
        &["-32602", "no-such-program"],
    );
}

#[test]
fn readiness_and_the_first_list_wait_for_server_catalogs() {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let (request_sender, requests) = std::sync::mpsc::channel();
    server.set_handler("tools/list", move |request| drop(request_sender.send(request.clone())));
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.send_request("tools/list", json!({}));
    let request = expect_message(&requests);
    let get_status = |path| http::request(&client.gateway.address(), path, &[], "").status;
    assert_eq!((get_status("GET /healthz"), get_status("GET /readyz")), (200, 503));
    request.reply_with_result(&json!({ "tools": [{ "name": "late" }] }));
    assert_eq!(client.next_message()["result"]["tools"][0]["name"], "s__late");
    assert_eq!(get_status("GET /readyz"), 200);
}
