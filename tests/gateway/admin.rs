//! The admin listener: metrics and the console pages.

use crate::harness::*;

const ADMIN_CONFIG: &str = "[admin]\naddress = '127.0.0.1:0'\n";

/// Returns the admin listener's address and the token from the logged console URL.
fn get_console_address_and_token(gateway: &Gateway) -> (String, String) {
    let line = gateway.wait_for_log("the console is at");
    (line.split('/').nth(2).unwrap().into(), line.split("token=").nth(1).unwrap_or_default().into())
}

#[test]
fn console_requires_its_token_and_is_read_only() {
    let env = TestEnvironment::new(ADMIN_CONFIG);
    let gateway = env.start_gateway();
    let (address, token) = get_console_address_and_token(&gateway);
    let send_request = |line: &str, header| http::request(&address, line, &[header], "");
    for path in ["/", "/calls", "/calls/a-1", "/servers", "/tools", "/other", "/?token=wrong"] {
        assert_eq!(
            send_request(&format!("GET {path}"), ("authorization", "Bearer wrong")).status,
            401,
            "{path}"
        );
    }
    assert_eq!(
        [
            send_request("GET /metrics", ("", "")).status,
            send_request("GET /metrics", ("host", "evil.example")).status
        ],
        [200, 401]
    );
    assert_eq!(http::request(&gateway.address(), "GET /metrics", &[], "").status, 404);
    let redirect = send_request(&format!("GET //calls?token={token}&tool=a"), ("", "")).head;
    assert_eq!(redirect.header("location"), Some("/calls?tool=a"));
    let cookie = ("cookie", redirect.header("set-cookie").unwrap().split(';').next().unwrap());
    assert!(!cookie.1.contains(&token));
    assert_eq!(
        ["GET /", "GET /calls/a-1", "DELETE /calls"].map(|line| send_request(line, cookie).status),
        [200, 404, 405]
    );

    gateway.reload_config(&env, &format!("{ADMIN_CONFIG}token = 'a token of the file'"));
    assert_eq!(
        [
            send_request("GET /", cookie).status,
            send_request("GET /", ("authorization", "Bearer a token of the file")).status
        ],
        [401, 200]
    );
    assert_eq!(http::request(&address, "POST /", &[], "token=a+token+of+the+file").status, 303);
}

#[test]
fn client_and_server_text_is_escaped_on_every_page() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let hostile_text = "<script>alert(1)</script>\u{1b}";
    server.stub_method(
        "tools/list",
        json!({ "tools": [{ "name": "work" }, { "name": hostile_text, "description": hostile_text }] }),
    );
    let env = TestEnvironment::new(&format!(
        "{ADMIN_CONFIG}[audit]\nrecord = 'results'\n{}env.API_KEY = 'known-s3cret'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    client.send_request(
        "tools/call",
        json!({ "name": "s__work", "arguments": { hostile_text: hostile_text } }),
    );
    let call = server.next_message();
    call.write_raw(&format!("stderr:{hostile_text} known-s3cret\n"));
    client.gateway.wait_for_log("[s stderr]");
    call.reply_with_text(hostile_text);
    client.next_message();
    client.call_tool(hostile_text, json!({}));
    let (address, token) = get_console_address_and_token(&client.gateway);
    let id = env.list_audit_records(&[])[0]["id"].as_str().unwrap().to_owned();
    for path in [
        "/calls",
        &format!("/calls/{id}"),
        "/servers",
        "/tools",
        "/calls?since=%3Cscript%3Ealert(1)",
    ] {
        let page = http::request(
            &address,
            &format!("GET {path}"),
            &[("authorization", &format!("Bearer {token}"))],
            "",
        );
        assert_contains_all(
            page.head.header("content-security-policy").unwrap(),
            &["default-src 'none'"],
        );
        let page = page.read_text();
        assert!(
            page.contains("&lt;script&gt;alert")
                && !["<script>", "\u{1b}", "s3cret"]
                    .iter()
                    .any(|forbidden| page.contains(forbidden)),
            "{page}"
        );
    }
}

#[test]
fn script_that_exceeds_the_compute_limit_increments_the_limit_counter() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{ADMIN_CONFIG}{}[discovery]\nscripts = true",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    let reply = client.call_tool("run_script", json!({ "code": "for (;;);" }));
    assert_contains_all(reply.expect_tool_error(), &["stopped", "5 s"]);
    let metrics =
        http::request(&get_console_address_and_token(&client.gateway).0, "GET /metrics", &[], "")
            .read_text();
    assert_contains_all(&metrics, &[r#"bound="MAX_COMPUTE_TIME""#]);
}

#[test]
fn metrics_follow_semantic_conventions_and_clients_cannot_add_series() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{ADMIN_CONFIG}{}[servers.down]\ncommand = 'no-such-program'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.wait_for_log("`down`");
    let address = get_console_address_and_token(&client.gateway).0;
    let scrape_metrics = || http::request(&address, "GET /metrics", &[], "").read_text();
    client.list_tool_names();
    client.assert_echo_works("s");
    let mut request_unknown_name = |name: String| {
        client.call_tool(&name, json!({}));
        client.read_resource(&name);
        client.request(&name, json!({}));
    };
    request_unknown_name("first".into());
    let series_count = scrape_metrics().lines().count();
    for count in 0..50 {
        request_unknown_name(format!("invented{count}"));
    }
    let metrics = scrape_metrics();
    assert_eq!(metrics.lines().count(), series_count);
    let get_metric_value = |parts: &[&str]| {
        let line = metrics
            .lines()
            .find(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        line.unwrap_or_else(|| panic!("no {parts:?} in {metrics}")).rsplit(' ').next().unwrap()
    };
    for (parts, expected) in [
        (
            &[
                "mcp_server_operation_duration_seconds_count",
                r#"gen_ai_tool_name="s__echo""#,
                r#"mcp_method_name="tools/call""#,
            ][..],
            "1",
        ),
        (
            &[
                "mcp_client_operation_duration_seconds_count",
                r#"gen_ai_tool_name="echo""#,
                r#"trunkline_server="s""#,
            ],
            "1",
        ),
        (
            &[
                "mcp_server_operation_duration_seconds_count",
                r#"error_type="-32602""#,
                "tools/call",
            ],
            "51",
        ),
        (&["trunkline_overhead_seconds_count"], "1"),
        (&["trunkline_calls_total", r#"trunkline_outcome="ok""#], "1"),
        (&["trunkline_server_up", "down"], "0"),
        (&["trunkline_server_tools", r#""s""#], "2"),
        (&["trunkline_journal_writable"], "1"),
    ] {
        assert_eq!(get_metric_value(parts), expected, "{parts:?}");
    }
}
