//! Merging, routing and filtering of prompts, resources, completions and instructions.

use crate::harness::*;

fn get_resource_text(read: &Message) -> &str {
    read["result"]["contents"][0]["text"].as_str().unwrap_or(&read.raw)
}

fn start_resource_server(name: &'static str, uris: &[&str]) -> MockServer {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    server.set_prompts_and_resources(&["brief"], uris);
    server.stub_resource_reads(name);
    server
}

fn relay_resource_link(
    client: &mut TestClient,
    name: &str,
    server: &MockServer,
    uri: &str,
) -> String {
    client.start_call(&format!("{name}__work"));
    server.next_message().reply_with_result(
        &json!({ "content": [{ "type": "resource_link", "name": "n", "uri": uri }] }),
    );
    client.next_message()["result"]["content"][0]["uri"].as_str().unwrap().into()
}

#[test]
fn prompts_resources_and_completions_are_relayed_in_every_combination() {
    for_each_combination_with(
        "",
        |server| server.set_prompts_and_resources(&["brief"], &["note://a", "note://by/{id}"]),
        |client, server| {
            assert_eq!(client.list_field("prompts/list", "name"), ["s__brief"]);
            assert_eq!(client.list_field("resources/list", "uri"), ["note://a"]);
            assert_eq!(
                client.list_field("resources/templates/list", "uriTemplate"),
                ["note://by/{id}"]
            );
            let argument = json!({ "name": "id", "value": "" });
            for (method, sent, received, name) in [
                (
                    "prompts/get",
                    json!({ "name": "s__brief" }),
                    json!({ "name": "brief" }),
                    Some("brief"),
                ),
                (
                    "resources/read",
                    json!({ "uri": "note://by/7" }),
                    json!({ "uri": "note://by/7" }),
                    Some("note://by/7"),
                ),
                (
                    "completion/complete",
                    json!({ "ref": { "type": "ref/prompt", "name": "s__brief" }, "argument": argument }),
                    json!({ "ref": { "type": "ref/prompt", "name": "brief" }, "argument": argument }),
                    None,
                ),
            ] {
                client.send_request(method, sent);
                let request = server.next_message();
                let mut params = request["params"].clone();
                params.as_object_mut().unwrap().remove("_meta");
                assert_eq!((&request["method"], params), (&json!(method), received));
                assert_eq!(
                    request.header("mcp-name"),
                    name.filter(
                        |_| (server.transport, server.era) == (Transport::Http, Era::Modern)
                    )
                );
                request.reply_raw(r#""result":{"kept":1.10}"#);
                let reply = client.next_message();
                assert_contains_all(&reply.raw, &[r#""kept":1.10"#]);
                assert_eq!(
                    reply["result"]["ttlMs"] == 0,
                    client.era == Era::Modern && method == "resources/read"
                );
            }

            let not_found_code = |era| if era == Era::Legacy { -32002 } else { -32602 };
            client.send_request("resources/read", json!({ "uri": "note://by/8" }));
            server.next_message().reply_with_error(not_found_code(server.era), "No such note");
            assert_eq!(client.next_message()["error"]["code"], not_found_code(client.era));
        },
    );
}

#[test]
fn prompt_and_resource_list_changes_reach_the_client() {
    for_each_combination_with(
        "",
        |server| server.set_prompts_and_resources(&[], &[]),
        |client, server| {
            client.list_tool_names();
            client.listen_for_notifications(
                json!({ "promptsListChanged": true, "resourcesListChanged": true }),
            );
            for (list, uris) in [("prompts", &[][..]), ("resources", &["note://{id}"])] {
                server.set_prompts_and_resources(&["new"], uris);
                let notification = format!("notifications/{list}/list_changed");
                server.send_notification(&notification, json!({}));
                assert_eq!(client.next_message()["method"], notification);
            }
        },
    );
}

#[test]
fn list_is_fresh_immediately_after_the_call_that_changed_it() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let call = server.next_message();
    server.set_tools(&["new"]);
    call.send_notification("notifications/tools/list_changed", json!({}));
    call.reply_with_text("changed");
    client.next_message();
    assert_eq!(client.list_tool_names(), ["s__new"]);
}

#[test]
fn failure_of_one_list_does_not_affect_the_other_lists() {
    for (failing_list, method) in [("prompts", "prompts/list"), ("tools", "tools/list")] {
        let server = start_resource_server("s", &["note://a"]);
        server.set_handler(method, |request| request.reply_with_error(-32603, "broken"));
        server.set_handler("resources/templates/list", |request| {
            request.reply_with_error(-32601, "Method not found")
        });
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
        assert_eq!(client.list_field("resources/list", "uri"), ["note://a"]);
        assert_eq!(client.list_tool_names().is_empty(), failing_list == "tools");
        assert_eq!(client.list_field("prompts/list", "name").is_empty(), failing_list == "prompts");
        assert_contains_all(&client.gateway.wait_for_log("server `s`: "), &[method, "broken"]);
    }
}

#[test]
fn uri_is_read_from_its_owner_and_namespaced_only_on_collision() {
    let a = start_resource_server("a", &["note://same", "note://a", "note://by/{id}"]);
    let b = start_resource_server(
        "b",
        &["note://same", "note://b", "note://by/{key}{?v}", "note://by/b/{id}"],
    );
    let env = TestEnvironment::new(&[a.config_toml("a"), b.config_toml("b")].concat());
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    let namespaced = |rest| format!("note://b.trunkline.invalid/{rest}");
    assert_eq!(
        client.list_field("resources/list", "uri"),
        ["note://same", "note://a", &namespaced("same"), "note://b"]
    );
    assert_eq!(
        client.list_field("resources/templates/list", "uriTemplate"),
        ["note://by/{id}", &namespaced("by/{key}{?v}"), "note://by/b/{id}"]
    );
    for (uri, expected) in [
        ("note://same", "a note://same"),
        (&namespaced("same"), "b note://same"),
        ("note://b", "b note://b"),
        ("note://by/1", "a note://by/1"),
        (&namespaced("by/1"), "b note://by/1"),
        ("note://by/b/1", "b note://by/b/1"),
    ] {
        let read = client.read_resource(uri);
        assert_eq!(
            (get_resource_text(&read), &read["result"]["contents"][0]["uri"]),
            (expected, &json!(uri))
        );
    }
    let unknown = client.read_resource("other://x");
    assert_eq!(
        (&unknown["error"]["code"], &unknown["error"]["data"]["uri"]),
        (&json!(-32602), &json!("other://x"))
    );
    assert_eq!(
        a.count_received("resources/read") + b.count_received("resources/read"),
        6,
        "nothing is broadcast"
    );

    client.send_request(
        "completion/complete",
        json!({ "ref": { "type": "ref/resource", "uri": namespaced("by/{key}{?v}") } }),
    );
    let completion = b.next_message();
    assert_eq!(completion["params"]["ref"]["uri"], "note://by/{key}{?v}");
    completion.reply_with_error(-32601, "Method not found");
    assert_eq!(client.next_message()["result"]["completion"]["values"], json!([]));
}

#[test]
fn resource_link_is_read_from_the_server_that_returned_it() {
    let a = start_resource_server("a", &["note://same", "note://by/{id}"]);
    let b = start_resource_server("b", &["note://by/{id}"]);
    let env = TestEnvironment::new(&[a.config_toml("a"), b.config_toml("b")].concat());
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    for (name, server, uri, is_unchanged) in [
        ("b", &b, "made://1", true),
        ("a", &a, "made://1", false),
        ("b", &b, "note://same", false),
        ("b", &b, "note://by/1", false),
        ("a", &a, "note://by/1", true),
    ] {
        let client_uri = relay_resource_link(&mut client, name, server, uri);
        assert_eq!(client_uri == uri, is_unchanged, "{client_uri}");
        assert_eq!(get_resource_text(&client.read_resource(&client_uri)), format!("{name} {uri}"));
    }

    // A link keeps its route when another server later lists the same URI.
    a.set_prompts_and_resources(&[], &["made://1"]);
    a.send_notification("notifications/resources/list_changed", json!({}));
    let namespaced = "made://a.trunkline.invalid/1";
    wait_until(|| client.list_field("resources/list", "uri") == [namespaced]);
    assert_eq!(get_resource_text(&client.read_resource("made://1")), "b made://1");
    assert_eq!(get_resource_text(&client.read_resource(namespaced)), "a made://1");
}

#[test]
fn patterns_apply_to_prompts_and_to_every_normalization_of_a_uri() {
    let server = start_resource_server(
        "s",
        &["file:///docs/a", "file:///docs/private/b", "file:///etc/c", "file:///{+path}"],
    );
    let settings = "allow = ['echo', 'resource:file:///docs/*']\ndeny = ['resource:file:///docs/private/*']\n\
                    [[limits]]\ntools = ['s/resource:*']\nrate = '2/day'";
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    assert_eq!(client.list_field("resources/list", "uri"), ["file:///docs/a"]);
    assert!(client.list_field("prompts/list", "name").is_empty());
    assert_contains_all(
        &client.request("prompts/get", json!({ "name": "s__brief" })).raw,
        &["Unknown prompt"],
    );
    for uri in [
        "file:///etc/c",
        "file:///docs/%2e%2e/etc/c",
        "file:///docs/x/../private/b",
        "file://s.trunkline.invalid//etc/c",
    ] {
        assert_eq!(client.read_resource(uri)["error"]["code"], -32002, "{uri}");
        assert_eq!(
            client.request("resources/subscribe", json!({ "uri": uri }))["error"]["code"],
            -32002
        );
    }
    assert_eq!(server.count_received("resources/read"), 0);
    assert_eq!(
        get_resource_text(&client.read_resource("file:///docs/unlisted")),
        "s file:///docs/unlisted"
    );
    client.read_resource("file:///docs/a");
    assert_contains_all(&client.read_resource("file:///docs/a").raw, &["-32603", "Rate limit"]);
}

#[test]
fn completions_and_directory_reads_omit_denied_resources() {
    let server = start_resource_server("s", &["file:///{+path}"]);
    server.stub_method(
        "completion/complete",
        json!({ "completion": { "values": ["a", "private/b"], "total": 2 } }),
    );
    let env = TestEnvironment::new(&format!(
        "{}deny = ['resource:file:///private/*']",
        server.config_toml("s")
    ));
    let reference = json!({ "type": "ref/resource", "uri": "file:///{+path}" });
    let params = json!({ "ref": reference, "argument": { "name": "path", "value": "" } });
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    assert_eq!(
        client.request("completion/complete", params)["result"]["completion"],
        json!({ "values": ["a"] })
    );
    let contents =
        json!([{ "uri": "file:///a", "text": "a" }, { "uri": "file:///private/b", "text": "b" }]);
    server.stub_method("resources/read", json!({ "contents": contents }));
    assert_eq!(client.read_resource("file:///")["result"]["contents"], json!([contents[0]]));
}

#[test]
fn instructions_are_merged_for_accessible_servers() {
    let servers = ["Use a.", "Use b."].map(|instructions| {
        let server = MockServer::new(Transport::Stdio, Era::Modern);
        server.stub_method(
            "server/discover",
            json!({ "supportedVersions": ["2026-07-28"], "instructions": instructions }),
        );
        server
    });
    let env = TestEnvironment::new(&format!(
        "{}{}allow = []",
        servers[0].config_toml("a"),
        servers[1].config_toml("b")
    ));
    let expected = "# a\n\nThe names of its tools and prompts start with `a__`.\n\nUse a.";
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    assert_eq!(client.request("server/discover", json!({}))["result"]["instructions"], expected);
    client.era = Era::Legacy;
    assert_eq!(
        client.request("initialize", json!({ "protocolVersion": "2025-11-25" }))["result"]["instructions"],
        expected
    );
}
