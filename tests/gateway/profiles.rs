//! Profiles, and limits per caller and per group.

use crate::{harness::*, keys::send_initialize};

const PROFILES: &str = "
[profiles.dev]\ngroups = ['dev']\nallow = ['s/*']\ndeny = ['s/work']
[profiles.ops]\ngroups = ['ops']\nallow = ['s/work']\ndiscovery.mode = 'search'
[profiles.reads]\ngroups = ['*']\nallow = ['s/*']\nread_only = true
[profiles.guests]\ngroups = ['anonymous']\nallow = ['s/echo']
";

fn start_server() -> MockServer {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let tools = json!([{ "name": "echo" }, { "name": "work" }, { "name": "look", "annotations": { "readOnlyHint": true } }]);
    server.stub_method("tools/list", json!({ "tools": tools }));
    server
}

#[test]
fn each_caller_sees_only_the_profiles_granted_to_it() {
    let server = start_server();
    let keys = [
        api_key_toml("dev", &["dev"]),
        api_key_toml("both", &["dev", "ops"]),
        api_key_toml("none", &[]),
        api_key_toml("only", &["dev", "ops"]),
    ]
    .concat();
    let unavailable_server = "[servers.hidden]\ncommand = 'no-such-program'\n";
    let env = TestEnvironment::new(&format!(
        "auth.anonymous = true\n{}{unavailable_server}{PROFILES}{keys}profiles = ['ops']",
        server.config_toml("s")
    ));
    let gateway = env.start_gateway();
    gateway.allow_log("`hidden`");
    for (name, path, tools) in [
        ("dev", "/mcp", &["s__echo", "s__look"][..]),
        ("both", "/mcp", &["s__echo", "s__work", "s__look"]),
        ("both", "/mcp/reads/", &["s__look"]),
        ("both", "/mcp/ops", &["search_tools", "describe_tools", "call_read_tool", "call_tool"]),
        ("none", "/mcp", &["s__look"]),
        ("only", "/mcp", &["s__work"]),
        ("", "/mcp", &["s__echo"]),
    ] {
        for era in [Era::Legacy, Era::Modern] {
            assert_eq!(
                TestClient::connect_as(&gateway, era, name, path).list_tool_names(),
                tools,
                "{name} {path}"
            );
        }
    }
    let mut denied = send_initialize(&gateway, "/mcp/ops", "Bearer key-of-dev");
    assert_eq!(
        (denied.status, denied.next().unwrap().raw),
        (404, send_initialize(&gateway, "/mcp/none", "Bearer key-of-dev").next().unwrap().raw)
    );
    assert_eq!(
        [
            send_initialize(&gateway, "/mcp/dev", "Bearer key-of-only").status,
            send_initialize(&gateway, "/mcp/reads", "").status
        ],
        [404, 401]
    );

    let mut client = TestClient::connect_as(&gateway, Era::Modern, "both", "/mcp/ops");
    let replies = [
        client.request("server/discover", json!({})),
        client.request("tools/list", json!({})),
        client.call_tool("search_tools", json!({ "query": "echo look" })),
        client.call_tool("call_tool", json!({ "name": "s__ech" })),
    ];
    assert!(
        !replies.iter().any(|reply| ["hidden", "s__echo", "s__look"]
            .iter()
            .any(|hidden_name| reply.raw.contains(hidden_name))),
        "{replies:?}"
    );
    assert_eq!(
        client.call_tool("hidden__x", json!({}))["error"]["message"],
        "Unknown tool: hidden__x"
    );
}

#[test]
fn local_caller_may_use_any_profile() {
    let server = start_server();
    let env = TestEnvironment::new(&format!(
        "{}{PROFILES}{}",
        server.config_toml("s"),
        api_key_toml("a", &[])
    ));
    let gateway = Gateway::spawn(&mut env.build_command(&["stdio", "--profile", "reads"])).into();
    assert_eq!(
        TestClient::connect(&gateway, Transport::Stdio, Era::Legacy, json!({})).list_tool_names(),
        ["s__look"]
    );
    assert_eq!(env.run_for_stdout(&["tools", "--profile", "dev"]).lines().count(), 2);
    assert_eq!(env.run_for_stdout(&["tools"]).lines().count(), 3);
    let (status, _, stderr) = env.run_command(&["stdio", "--profile", "raeds"]);
    assert_eq!(status, 2);
    assert_contains_all(&stderr, &["did you mean `reads`"]);
}

#[test]
fn revoked_permission_applies_to_open_sessions_and_subscriptions() {
    let server = start_server();
    server.set_prompts_and_resources(&[], &["x://a"]);
    let build_config = |groups| {
        format!(
            "{}[profiles.dev]\ngroups = ['dev']\n{}",
            server.config_toml("s"),
            api_key_toml("a", groups)
        )
    };
    let env = TestEnvironment::new(&build_config(&["dev"]));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Legacy, "a", "/mcp");
    client.send_request("resources/subscribe", json!({ "uri": "x://a" }));
    let subscription = server.next_message();
    subscription.acknowledge_subscription();
    client.next_message();
    client.listen_for_notifications(json!({}));
    client.gateway.reload_config(&env, &build_config(&[]));
    assert_eq!(
        [client.next_message()["method"].clone(), client.next_message()["method"].clone()],
        ["notifications/tools/list_changed", "notifications/resources/list_changed"]
    );
    subscription.send_notification("notifications/resources/updated", json!({ "uri": "x://a" }));
    assert_eq!(client.call_tool("s__echo", json!({}))["error"]["code"], -32602);
}

#[test]
fn rate_limit_bucket_is_per_caller_or_per_group() {
    let server = start_server();
    server.set_handler("tools/call", |call| call.reply_with_text("done"));
    let limits = "[[limits]]\ntools = ['s/echo']\nrate = '1/h'\n[[limits]]\ntools = ['s/work']\nrate = '1/h'\nper = 'group'\ngroups = ['x', 'y']\n";
    let keys = [
        api_key_toml("a", &["x"]),
        api_key_toml("b", &["x"]),
        api_key_toml("c", &["y"]),
        api_key_toml("d", &[]),
    ]
    .concat();
    let env = TestEnvironment::new(&format!("{}{limits}{keys}", server.config_toml("s")));
    let gateway = env.start_gateway();
    let check_admitted = |tool, callers: [&str; 5]| {
        callers.map(|name| {
            TestClient::connect_as(&gateway, Era::Modern, name, "/mcp")
                .call_tool(tool, json!({}))
                .text()
                == "done"
        })
    };
    assert_eq!(
        check_admitted("s__echo", ["a", "a", "b", "b", "d"]),
        [true, false, true, false, true]
    );
    assert_eq!(
        check_admitted("s__work", ["a", "b", "c", "d", "d"]),
        [true, false, true, true, true]
    );
}

#[test]
fn authenticated_reply_has_private_cache_scope() {
    let server = start_server();
    server.set_prompts_and_resources(&[], &["x://a"]);
    server.stub_method(
        "resources/read",
        json!({ "contents": [], "cacheScope": "public", "ttlMs": 5 }),
    );
    let env =
        TestEnvironment::new(&format!("{}{}", server.config_toml("s"), api_key_toml("a", &[])));
    assert_eq!(
        TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp")
            .read_resource("x://a")["result"]["cacheScope"],
        "private"
    );
}
