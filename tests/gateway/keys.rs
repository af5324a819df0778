//! API keys, including their removal and rotation by a reload.

use crate::harness::*;

const INITIALIZE_REQUEST: &str =
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}"#;

pub fn send_initialize(gateway: &Gateway, path: &str, authorization: &str) -> http::Response {
    http::request(
        &gateway.address(),
        &format!("POST {path}"),
        &[("authorization", authorization)],
        INITIALIZE_REQUEST,
    )
}

#[test]
fn new_key_is_stored_as_a_digest_and_authenticates_its_caller() {
    let env = TestEnvironment::new("# mine\r\n[Auth]\r\n[servers]\r\n");
    let (exit_code, stdout, _) =
        env.run_command(&["key", "new", "ci bot", "--groups", "a,b", "--expires", "90d"]);
    let key = stdout.trim();
    let config_text = std::fs::read_to_string(env.path("gateway.toml")).unwrap();
    assert_eq!(exit_code, 0);
    assert_contains_all(
        &config_text,
        &["# mine\r\n", "keys.\"ci bot\"]\r\n", r#"groups = ["a", "b"]"#, "expires = 2"],
    );
    assert!(!config_text.contains(key));
    assert_contains_all(&env.run_for_stderr(&["key", "new", "ci bot"]), &["already a key"]);
    assert_contains_all(
        &env.run_for_stderr(&["key", "new", "x", "--profiles", "none"]),
        &["no profile named"],
    );
    assert_contains_all(
        &env.run_for_stdout(&["key", "new", "x", "--print"]),
        &["[auth.keys.x]\nsha256"],
    );
    assert_eq!(std::fs::read_to_string(env.path("gateway.toml")).unwrap(), config_text);

    let gateway = env.start_gateway();
    assert_eq!(send_initialize(&gateway, "/mcp", &format!("bearer  {key}")).status, 200);
    let digest = config_text.split('"').find(|part| part.len() == 64).unwrap();
    for invalid_header in
        ["Bearer nothing", "Bearer ", &format!("Basic {key}"), &format!("Bearer {digest}")]
    {
        let response = send_initialize(&gateway, "/mcp", invalid_header);
        assert_eq!(response.status, 401);
        assert_contains_all(
            response.head.header("www-authenticate").unwrap(),
            &[r#"Bearer error="invalid_token""#],
        );
    }
    let missing = send_initialize(&gateway, "/mcp", "");
    assert_eq!(
        (missing.status, missing.head.header("www-authenticate")),
        (401, Some(r#"Bearer realm="trunkline""#))
    );
    assert_eq!(http::request(&gateway.address(), "GET /healthz", &[], "").status, 200);
}

#[test]
fn concurrently_created_keys_are_all_stored() {
    let env = TestEnvironment::new("[servers]");
    std::thread::scope(|threads| {
        for name in ["a", "b", "c", "d", "e", "f"] {
            let env = &env;
            threads.spawn(move || env.run_command(&["key", "new", name]));
        }
    });
    assert_eq!(
        std::fs::read_to_string(env.path("gateway.toml")).unwrap().matches("sha256").count(),
        6
    );
}

#[test]
fn expired_key_is_rejected_even_when_anonymous_access_is_enabled() {
    let env = TestEnvironment::new(&format!(
        "auth.anonymous = true\n{}expires = 2020-01-01\n{}expires = '2999-01-01'",
        api_key_toml("a", &[]),
        api_key_toml("b", &[])
    ));
    let gateway = env.start_gateway();
    let statuses = ["Bearer key-of-a", "Bearer key-of-b", ""]
        .map(|key| send_initialize(&gateway, "/mcp", key).status);
    assert_eq!(statuses, [401, 200, 200]);
}

#[test]
fn removing_the_last_key_ends_its_streams_and_calls_and_keeps_auth_required() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "listen.address = '0.0.0.0:1'\n{}{}",
        server.config_toml("s"),
        api_key_toml("a", &[])
    ));
    let gateway = env.start_gateway();
    let legacy = TestClient::connect_as(&gateway, Era::Legacy, "a", "/mcp");
    let mut modern = TestClient::connect_as(&gateway, Era::Modern, "a", "/mcp");
    let mut stream = legacy.send_http("GET", "");
    modern.listen_for_notifications(json!({ "toolsListChanged": true }));
    modern.start_call("s__work");
    let call = server.next_message();
    assert_eq!(call.header("authorization"), None);

    gateway.allow_log("no [auth] any more");
    gateway
        .reload_config(&env, &format!("listen.address = '0.0.0.0:1'\n{}", server.config_toml("s")));
    assert!(stream.next().is_none());
    assert_contains_all(&modern.next_message().raw, &["access has been withdrawn"]);
    call.reply_with_text("too late");
    assert_contains_all(&modern.next_message().raw, &["access has been withdrawn"]);
    assert_eq!(
        [legacy.send_http("GET", "").status, send_initialize(&gateway, "/mcp", "").status],
        [401, 401]
    );
}

#[test]
fn session_survives_key_rotation() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_prompts_and_resources(&[], &["x://a"]);
    let env =
        TestEnvironment::new(&format!("{}{}", server.config_toml("s"), api_key_toml("a", &[])));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Legacy, "a", "/mcp");
    client.assert_echo_works("s");
    client.send_request("resources/subscribe", json!({ "uri": "x://a" }));
    let instance = server.next_message();
    instance.reply_with_result(&json!({}));
    client.next_message();
    let start_count = server.count_received("START");
    client.gateway.reload_config(
        &env,
        &format!(
            "{}{}",
            server.config_toml("s"),
            api_key_toml("b", &[]).replace("keys.b", "keys.a")
        ),
    );
    client.authorization = "Bearer key-of-b".into();
    client.assert_echo_works("s");
    assert_eq!(server.count_received("START"), start_count);
    client.listen_for_notifications(json!({}));
    instance.send_notification("notifications/resources/updated", json!({ "uri": "x://a" }));
    assert_eq!(client.next_message()["params"]["uri"], "x://a");
    client.gateway.reload_config(&env, &format!("{}[auth]", server.config_toml("s")));
    wait_until(|| {
        server.count_received("resources/unsubscribe") + server.count_received("EXIT") > 0
    });
}

#[test]
fn bridge_sends_a_key_from_an_environment_variable() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env =
        TestEnvironment::new(&format!("{}{}", server.config_toml("s"), api_key_toml("a", &[])));
    let gateway = env.start_gateway();
    let url = format!("http://{}/mcp", gateway.address());
    for key_arguments in [["--key-env", "KEY"], ["--header", "Authorization: Bearer ${KEY}"]] {
        let command = [&["stdio", "--url", &url][..], &key_arguments].concat();
        let bridge = Gateway::spawn(env.build_command(&command).env("KEY", "key-of-a")).into();
        TestClient::connect(&bridge, Transport::Stdio, Era::Legacy, json!({}))
            .assert_echo_works("s");
        let (exit_code, _, stderr) = env.run_command(&command);
        assert_eq!(exit_code, 2);
        assert_contains_all(&stderr, &["is not set"]);
    }
}
