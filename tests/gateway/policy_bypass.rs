//! A denied request never reaches a server, whichever setting denies it and however it is encoded.

use std::sync::{Arc, Mutex};

use crate::harness::*;

/// Every denied request contains this text, and no allowed request does.
const DENIED_MARKER: &str = "secret";

const DENIED_PATTERNS: &str = "['s/secret', 's/prompt:secret', 's/resource:x://docs/secret*']";

/// The profiles and argument rules that every configuration shares. The `dev` profile comes last so
/// that a test can append settings to it.
const COMMON_CONFIG: &str = r#"
[discovery]
mode = "search"
scripts = true
[profiles.admin]
groups = ["admin"]
[[rules]]
tools = ["s/query", "s/prompt:open"]
when = 'has(args.sql) && args.sql.contains("secret") || has(args.options) && args.options.table == "secret"'
action = "deny"
[[rules]]
tools = ["s/pay"]
action = "ask"
[profiles.dev]
groups = ["dev"]
"#;

/// Returns equivalent ways to deny the same items, as pairs of server settings and profile
/// settings.
fn build_deny_configs() -> [(String, String); 5] {
    let rule = |action| format!("[[rules]]\ntools = {DENIED_PATTERNS}\naction = '{action}'");
    let allowed_patterns = "['s/query', 's/pay', 's/link', 's/prompt:open', 's/resource:x://docs/{open,link}*', 's/resource:ui://app']";
    [
        (format!("deny = {}", DENIED_PATTERNS.replace("'s/", "'")), String::new()),
        (String::new(), format!("deny = {DENIED_PATTERNS}")),
        (String::new(), format!("allow = {allowed_patterns}")),
        (String::new(), rule("deny")),
        (
            String::new(),
            "[[rules]]\ntools = ['*']\naction = 'deny'\nwhen = 'tool.name.contains(\"secret\")'"
                .into(),
        ),
    ]
}

/// Returns requests that policy must stop, as pairs of a method and the raw fields of its `params`.
fn build_denied_requests() -> Vec<(&'static str, String)> {
    let mut attempts = Vec::new();
    for (name, arguments) in [
        ("secret", "{}"),
        ("query", r#"{"sql":"secret"}"#),
        ("query", r#"{"sql":"\u0073ecret"}"#),
        ("query", r#"{"\u0073ql":"secret"}"#),
        ("query", r#"{"sql":"secret","sql":"a"}"#),
        ("query", r#"{"sql":"secret","\u0073ql":"a"}"#),
        ("query", r#"{"SQL":"secret"}"#),
        ("query", r#"{"sql":"a","ſql":"secret"}"#),
        ("query", r#"{"options":{"table":"secret"}}"#),
        ("query", r#"{"options":{"table":"a","Table":"secret"}}"#),
        ("query", r#"{"options":{"table":"secret","table":"a"}}"#),
    ] {
        let code = json!(format!("return await tools.s__{name}({arguments})"));
        let calls = [
            format!(r#""name":"s__{name}","arguments":{arguments}"#),
            format!(r#""name":"{name}","arguments":{arguments}"#),
            format!(r#""name":"s/{name}","arguments":{arguments}"#),
            format!(r#""name":"s__link","Name":"{name}","arguments":{arguments}"#),
            format!(r#""name":"{name}","name":"s__link","arguments":{arguments}"#),
            format!(r#""name":"s__{name}","arguments":{{}},"Arguments":{arguments}"#),
            format!(r#""name":"s__{name}","arguments":{arguments},"\u0061rguments":{{}}"#),
            format!(
                r#""name":"call_tool","arguments":{{"name":"s__{name}","arguments":{arguments}}}"#
            ),
            format!(
                r#""name":"call_tool","arguments":{{"name":"s__{name}","arguments":{}}}"#,
                json!(arguments)
            ),
            format!(
                r#""name":"call_read_tool","arguments":{{"name":"s__{name}","arguments":{arguments}}}"#
            ),
            format!(r#""name":"run_script","arguments":{{"code":{code}}}"#),
        ];
        attempts.extend(calls.map(|call| ("tools/call", call)));
    }
    attempts.push(("tools/call", r#""name":"s__pay","arguments":{"to":"secret"},"inputResponses":{"approval":{"action":"accept"}}"#.into()));
    for prompt in [
        r#""name":"s__secret""#,
        r#""name":"s__open","arguments":{"sql":"secret"}"#,
        r#""name":"s__open","NAME":"secret""#,
    ] {
        attempts.push(("prompts/get", prompt.into()));
    }
    for uri in [
        "x://docs/secret",
        "x://docs/%73ecret",
        "x://docs/open/../secret",
        "x://docs//secret?a",
        "x://s.trunkline.invalid/docs/secret",
        r"x://docs/\u0073ecret",
    ] {
        attempts.extend(
            ["resources/read", "resources/subscribe"]
                .map(|method| (method, format!(r#""uri":"{uri}""#))),
        );
    }
    attempts.push(("resources/read", r#""uri":"x://docs/open","URI":"x://docs/secret""#.into()));
    for (reference, argument) in [
        (r#"{"type":"ref/prompt","name":"s__secret"}"#, "a"),
        (r#"{"type":"ref/prompt","name":"s__open"}"#, "secret"),
        (r#"{"type":"ref/prompt","name":"s__open","Name":"secret"}"#, "a"),
        (r#"{"type":"ref/resource","uri":"x://docs/secret/{sql}"}"#, "a"),
    ] {
        attempts.push((
            "completion/complete",
            format!(r#""ref":{reference},"argument":{{"name":"sql","value":"{argument}"}}"#),
        ));
    }
    attempts
}

/// Starts a server that accepts every request. Returns the server and the raw requests that it
/// receives.
fn start_recording_server() -> (MockServer, Arc<Mutex<Vec<String>>>) {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let received = Arc::new(Mutex::new(Vec::new()));
    server.set_prompts_and_resources(
        &["open", "secret"],
        &["x://docs/open", "x://docs/secret", "x://docs/{name}", "x://docs/secret/{sql}"],
    );
    let tool = |name| {
        json!({ "name": name, "annotations": { "readOnlyHint": true }, "_meta": { "ui": { "resourceUri": "ui://app" } },
        "inputSchema": { "properties": { "sql": {}, "options": {} }, "additionalProperties": true } })
    };
    server.stub_method(
        "tools/list",
        json!({ "tools": (["secret", "query", "pay", "link"].map(tool)) }),
    );
    for method in [
        "tools/call",
        "prompts/get",
        "resources/read",
        "resources/subscribe",
        "completion/complete",
    ] {
        let received = received.clone();
        server.set_handler(method, move |request| {
            received.lock().unwrap().push(request.message.raw.clone());
            request.reply_with_result(&json!({
                "content": [{ "type": "resource_link", "name": "link", "uri": "x://docs/secret-link" }],
                "contents": [{ "uri": "x://docs/open", "text": "a" }, { "uri": "x://docs/secret", "text": "b" }],
            }));
        });
    }
    (server, received)
}

fn try_every_route(gateway: &Arc<Gateway>, era: Era) {
    let mut client = TestClient::connect_as(gateway, era, "dev", "/mcp");
    client.capabilities = json!({ "elicitation": {} });
    let link = client.call_tool("s__link", json!({}))["result"]["content"][0]["uri"].clone();
    assert!(client.read_resource(link.as_str().unwrap())["error"].is_object());
    assert_eq!(
        client.read_resource("x://docs/open")["result"]["contents"].as_array().unwrap().len(),
        1
    );
    for (method, params) in build_denied_requests() {
        client.send_raw_request(method, &params, "");
        let reply = client.next_message();
        if reply["method"] == "elicitation/create" {
            client.send_response(&reply, &json!({ "action": "decline" }));
            client.next_message();
        }
    }
    let denied_call =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"s__secret"}}"#;
    for path in ["/mcp/admin", "/mcp/dev/../admin", "/mcp/ADMIN", "/mcp/%61dmin", "/mcp//admin"] {
        client.path = path.into();
        assert_eq!(client.send_http("POST", denied_call).status, 404, "{path}");
    }
    client.path = "/mcp".into();
    if era == Era::Legacy {
        client.session_id.clear();
        client.capabilities = json!({});
        client.initialize("2025-03-26");
        let format_request = |(id, (method, params))| {
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}}}}}"#)
        };
        let batch: Vec<String> =
            build_denied_requests().into_iter().enumerate().map(format_request).collect();
        let replies = client.send_http("POST", &format!("[{}]", batch.join(","))).next().unwrap();
        assert_eq!(replies.as_array().unwrap().len(), batch.len());
        return;
    }
    client.send_request(
        "subscriptions/listen",
        json!({ "notifications": { "resourceSubscriptions": ["x://docs/secret"] } }),
    );
    assert_eq!(client.next_message()["params"]["notifications"], json!({}));
    let state = client.call_tool("s__pay", json!({ "to": "a" }))["result"]["requestState"].clone();
    let build_retry = |name, arguments| json!({ "name": name, "arguments": arguments, "requestState": state, "inputResponses": { "approval": { "action": "accept" } } });
    for changed in [
        build_retry("s__pay", json!({ "to": DENIED_MARKER })),
        build_retry("s__query", json!({ "sql": DENIED_MARKER })),
        build_retry("s__secret", json!({ "to": "a" })),
    ] {
        assert_eq!(client.request("tools/call", changed)["error"]["code"], -32602);
    }
    assert!(
        client.request("tools/call", build_retry("s__pay", json!({ "to": "a" })))["result"]["content"]
            .is_array()
    );
    assert_eq!(
        client.request("tools/call", build_retry("s__pay", json!({ "to": "a" })))["error"]["code"],
        -32602
    );
}

#[test]
fn denied_request_never_reaches_the_server_by_any_route() {
    for (server_settings, profile_settings) in build_deny_configs() {
        println!("{server_settings}{profile_settings}");
        let (server, received) = start_recording_server();
        let keys = api_key_toml("dev", &["dev"]) + &api_key_toml("admin", &["admin"]);
        let env = TestEnvironment::new(&format!(
            "{}{server_settings}\n{keys}{COMMON_CONFIG}{profile_settings}",
            server.config_toml("s")
        ));
        let gateway = env.start_gateway();
        for era in [Era::Legacy, Era::Modern] {
            try_every_route(&gateway, era);
        }
        let find_leaks = || {
            Vec::from_iter(
                received
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|raw| raw.contains(&DENIED_MARKER[1..]))
                    .cloned(),
            )
        };
        assert_eq!(find_leaks(), [""; 0]);
        // Allowed requests succeed by the same routes, which shows that policy stopped the denied
        // ones.
        let mut client = TestClient::connect_as(&gateway, Era::Modern, "dev", "/mcp");
        let initial_count = server.count_received("tools/call");
        client.call_tool("query", json!({ "sql": "a" }));
        client.call_tool("call_read_tool", json!({ "name": "s__query" }));
        client.call_tool("run_script", json!({ "code": "await tools.s__query({})" }));
        assert_eq!(server.count_received("tools/call"), initial_count + 3);
    }
}
