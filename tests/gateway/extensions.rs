//! Tasks and MCP Apps.

use crate::harness::*;

fn connect_with_tasks(env: &TestEnvironment, era: Era) -> TestClient {
    TestClient::connect(
        &env.start_gateway(),
        Transport::Http,
        era,
        json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } }),
    )
}

#[test]
fn task_requests_are_routed_to_their_server_after_a_restart() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = connect_with_tasks(&env, Era::Modern);
    client.start_call("s__work");
    server.next_message().reply_with_result(
        &json!({ "resultType": "task", "taskId": "own", "status": "working", "ttlMs": 9 }),
    );
    let created = client.next_message();
    let id = &created["result"]["taskId"];
    assert_eq!(
        created["result"],
        json!({ "resultType": "task", "taskId": id, "status": "working", "ttlMs": 9 })
    );

    let mut client = connect_with_tasks(&env, Era::Modern);
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        client.send_request(method, json!({ "taskId": id, "inputResponses": { "k": {} } }));
        let request = server.next_message();
        assert_eq!(
            (&request["params"]["taskId"], request.header("mcp-name")),
            (&json!("own"), Some("own"))
        );
        assert_eq!(request["params"]["inputResponses"], json!({ "k": {} }));
        request.reply_with_result(&json!({ "taskId": "own", "status": "input_required" }));
        assert_eq!(client.next_message()["result"]["taskId"], *id);
    }
    client.send_request(
        "subscriptions/listen",
        json!({ "notifications": { "taskIds": [id, "own"] } }),
    );
    let subscription = server.next_message();
    subscription.acknowledge_subscription();
    assert_eq!(client.next_message()["params"]["notifications"], json!({ "taskIds": [id] }));
    subscription.send_notification(
        "notifications/tasks",
        json!({ "taskId": "own", "status": "completed" }),
    );
    assert_eq!(client.next_message()["params"]["taskId"], *id);

    let mut client_without_tasks =
        TestClient::connect(&client.gateway, Transport::Http, Era::Modern, json!({}));
    assert_eq!(
        client_without_tasks.request("tasks/get", json!({ "taskId": id }))["error"]["code"],
        -32021
    );
    assert_eq!(client.request("tasks/get", json!({ "taskId": "own" }))["error"]["code"], -32602);
    env.write_config(&format!("{}deny = ['work']", server.config_toml("s")));
    client.gateway.wait_for_log("reloaded");
    assert_eq!(client.request("tasks/get", json!({ "taskId": id }))["error"]["code"], -32602);
}

#[test]
fn tasks_are_not_advertised_to_servers_for_a_legacy_client() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = connect_with_tasks(&env, Era::Legacy);
    client.send_request("tools/call", json!({ "name": "s__work", "task": {} }));
    let call = server.next_message();
    assert!(!call.message.raw.contains("task"));
    call.reply_with_result(&json!({ "resultType": "task", "taskId": "own" }));
    assert_contains_all(client.next_message().expect_tool_error(), &["did not finish"]);
}

#[test]
fn app_is_read_from_its_server_and_calls_tools_by_upstream_name() {
    let app_uri = "ui://board/main.html";
    let servers = [("a", "only_a"), ("b", "only_b")].map(|(name, unique_tool)| {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        server.set_prompts_and_resources(&[], &[]);
        server.stub_resource_reads(name);
        let show = json!({ "name": "show", "_meta": { "ui": { "resourceUri": app_uri }, "ui/resourceUri": app_uri } });
        let model_only = json!({ "name": format!("think_{name}"), "_meta": { "ui": { "visibility": ["model"] } } });
        server.stub_method("tools/list", json!({ "tools": [show, { "name": unique_tool }, model_only] }));
        server
    });
    let env = TestEnvironment::new(&format!(
        "{}deny = ['only_a']\n{}",
        servers[0].config_toml("a"),
        servers[1].config_toml("b")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    let list = client.request("tools/list", json!({}));
    for (index, name) in [(0, "a"), (2, "b")] {
        let fields = &list["result"]["tools"][index]["_meta"];
        let uri = fields["ui"]["resourceUri"].as_str().unwrap();
        assert!(
            uri.starts_with("ui://")
                && fields["ui/resourceUri"] == uri
                && (uri == app_uri) == (name == "a")
        );
        assert_eq!(
            client.read_resource(uri)["result"]["contents"],
            json!([{ "uri": uri, "text": format!("{name} {app_uri}") }])
        );
    }
    for name in ["show", "only_a", "think_b"] {
        assert_eq!(client.call_tool(name, json!({}))["error"]["code"], -32602, "{name}");
    }
    client.start_call("only_b");
    assert_eq!(servers[1].next_message()["params"]["name"], "only_b");
}
