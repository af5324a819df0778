//! Upstream OAuth: the login that all clients share, and service accounts.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::Stdio,
    sync::Arc,
};

use crate::harness::{oauth_server::*, *};

/// Runs `login` and pastes an invalid line and then the callback URL, as modified by
/// `edit_callback`. Returns whether the command succeeded, and its stderr.
fn run_manual_login(
    env: &TestEnvironment,
    server: &str,
    edit_callback: impl Fn(String) -> String,
) -> (bool, String) {
    let mut child = env
        .build_command(&["login", server])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut text = String::new();
    while stderr.read_line(&mut text).unwrap() > 0 && !text.contains("/page?") {}
    if text.contains("/page?") {
        writeln!(
            child.stdin.take().unwrap(),
            "a slip\n{}\r",
            edit_callback(build_callback_url(text.trim(), "me"))
        )
        .unwrap();
    }
    stderr.read_to_string(&mut text).unwrap();
    (child.wait().unwrap().success(), text)
}

fn log_in(env: &TestEnvironment) {
    let (succeeded, output) = run_manual_login(env, "s", |callback| callback);
    assert!(succeeded, "{output}");
}

fn call_whoami(client: &mut TestClient) -> Message {
    client.call_tool("s__whoami", json!({}))
}

#[test]
fn running_gateway_applies_login_scope_upgrade_and_logout() {
    let server = MockOAuthServer::new();
    let other = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&(server.config_toml("") + &other.config_toml("o")));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    client.gateway.allow_log("server `s`");
    client.gateway.wait_for_log("run `trunkline login s`");
    client.assert_echo_works("o");
    client.list_tool_names();
    log_in(&env);
    assert_eq!(client.next_message()["method"], "notifications/tools/list_changed");
    assert_eq!(call_whoami(&mut client).text(), "me read");
    assert_contains_all(
        client.call_tool("s__write", json!({})).expect_tool_error(),
        &["more scope (write)", "trunkline login s", "not run"],
    );
    log_in(&env);
    assert_eq!(client.call_tool("s__write", json!({})).text(), "me read write");
    assert_contains_all(&env.run_for_stdout(&["logout", "s"]), &["signed out"]);
    assert_contains_all(call_whoami(&mut client).expect_tool_error(), &["trunkline login s"]);
}

#[test]
fn new_login_does_not_reuse_the_previous_upstream_session() {
    let server = MockOAuthServer::new();
    server.state.lock().unwrap().is_legacy = true;
    let env = TestEnvironment::new(&server.config_toml(""));
    log_in(&env);
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.allow_log("the OAuth login changed");
    call_whoami(&mut client).text();
    assert!(run_manual_login(&env, "s", |callback| callback.replace("code=me", "code=other")).0);
    assert_eq!(
        (call_whoami(&mut client).text(), server.count_requests(r#""initialize""#)),
        ("other read", 2)
    );
}

#[test]
fn scope_rejected_by_the_issuer_is_not_requested_again() {
    let server = MockOAuthServer::new();
    server.state.lock().unwrap().rejects_write_scope = true;
    let env = TestEnvironment::new(&server.config_toml(""));
    log_in(&env);
    env.run_command(&["call", "s__write"]);
    assert_contains_all(
        &run_manual_login(&env, "s", |callback| callback + "&error=invalid_scope").1,
        &["read+write", "invalid_scope"],
    );
    log_in(&env);
    assert_eq!(env.run_for_stdout(&["call", "s__whoami"]).trim(), "me read");
    env.write_config(
        &server.config_toml(
            "grant = 'client-credentials', client_id = 'id', client_secret = 's3cret'",
        ),
    );
    assert_eq!(env.run_for_exit_code(&["call", "s__write"]), 1);
    server.expire_access_tokens();
    assert_eq!(env.run_for_stdout(&["call", "s__whoami"]).trim(), "service read");
}

#[test]
fn wrong_state_issuer_resource_or_endpoint_is_rejected() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&server.config_toml(""));
    for (overrides, (from, to), cause) in [
        (json!({}), ("state=", "state=x"), "wrong `state`"),
        (json!({}), ("&code", "&iss=https://other.example&error=lure&code"), "as its issuer"),
        (
            json!({ "authorization_response_iss_parameter_supported": true }),
            ("", ""),
            "as its issuer",
        ),
        (json!({ "issuer": "https://other.example" }), ("", ""), "another issuer"),
        (json!({ "resource": "https://other.example/mcp" }), ("", ""), "another resource"),
        (json!({ "authorization_endpoint": "file:///page" }), ("", ""), "not an https address"),
        (json!({ "code_challenge_methods_supported": ["plain"] }), ("", ""), "PKCE"),
        (json!({ "registration_endpoint": null }), ("", ""), "set `client_id`"),
    ] {
        server.state.lock().unwrap().metadata_overrides = overrides;
        let (succeeded, output) =
            run_manual_login(&env, "s", |callback| callback.replacen(from, to, 1));
        assert!(!succeeded && output.contains(cause) && !output.contains("lure"), "{output}");
    }
    assert_eq!(server.count_requests("/token"), 0);
}

#[test]
fn tokens_survive_a_failed_refresh_until_the_issuer_returns_invalid_grant() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&server.config_toml(""));
    log_in(&env);
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.allow_log("server `s`");
    call_whoami(&mut client).text();
    server.expire_access_tokens();
    for token_error in [(429, ""), (403, "<html>"), (503, r#"{"error":"invalid_grant"}"#)] {
        server.state.lock().unwrap().token_error = Some(token_error);
        assert_contains_all(
            call_whoami(&mut client).expect_tool_error(),
            &["the token request failed", "not run"],
        );
    }
    server.state.lock().unwrap().token_error = None;
    assert_eq!(call_whoami(&mut client).text(), "me read");
    server.expire_access_tokens();
    server.state.lock().unwrap().token_error = Some((400, r#"{"error":"invalid_grant"}"#));
    assert_contains_all(call_whoami(&mut client).expect_tool_error(), &["trunkline login s"]);
    assert_contains_all(&env.run_for_stdout(&["logout", "s"]), &["no login"]);
}

#[test]
fn token_is_refreshed_before_the_server_rejects_it() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&server.config_toml(""));
    server.state.lock().unwrap().token_ttl_seconds = Some(0);
    log_in(&env);
    server.state.lock().unwrap().token_ttl_seconds = Some(3600);
    let mut clients = [Transport::Http, Transport::Stdio]
        .map(|client_transport| TestClient::start(&env, client_transport, Era::Modern));
    for client in &mut clients {
        assert_eq!(call_whoami(client).text(), "me read");
    }
    assert_eq!(server.count_requests("grant_type=refresh_token"), 1);
}

#[test]
fn login_is_bound_to_its_url_and_shared_with_callers_only_when_configured() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&server.config_toml(""));
    log_in(&env);
    assert_eq!(env.run_for_stdout(&["call", "s__whoami"]).trim(), "me read");
    let bearer_count = server.count_requests("Bearer");
    env.write_config(&server.config_toml("").replace("/mcp", "/mcp/moved"));
    assert_contains_all(&env.run_for_stderr(&["call", "s__whoami"]), &["trunkline login s"]);
    env.write_config(&(server.config_toml("") + &api_key_toml("a", &[])));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp");
    client.gateway.wait_for_log("set its `oauth.grant`");
    assert!(client.list_tool_names().is_empty() && server.count_requests("Bearer") == bearer_count);
    client
        .gateway
        .reload_config(&env, &(server.config_toml("grant = 'login'") + &api_key_toml("a", &[])));
    assert_eq!(call_whoami(&mut client).text(), "me read");
}

#[test]
fn corrupt_login_is_reported_and_not_overwritten() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&server.config_toml(""));
    log_in(&env);
    let files = Vec::from_iter(
        env.path("state/logins").read_dir().unwrap().map(|file| file.unwrap().path()),
    );
    for file in &files {
        std::fs::write(file, "trunkline-login-v1 AAAA").unwrap();
    }
    assert_contains_all(&env.run_for_stderr(&["call", "s__whoami"]), &["is damaged"]);
    assert_contains_all(
        &run_manual_login(&env, "s", |callback| callback).1,
        &["is damaged", "trunkline logout"],
    );
    assert_eq!(env.run_for_exit_code(&["logout", "s"]), 0);
    log_in(&env);
}

#[test]
fn service_account_gets_tokens_and_sends_its_secret_to_one_issuer_only() {
    let server = MockOAuthServer::new();
    let other_issuer = MockOAuthServer::new();
    let oauth = "grant = 'client-credentials', client_id = 'id', client_secret = 's3cret'";
    let env = TestEnvironment::new(&(server.config_toml(oauth) + &api_key_toml("a", &[])));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp");
    assert_eq!(call_whoami(&mut client).text(), "service read");
    server.expire_access_tokens();
    assert_eq!(
        client
            .call_tool("s__write", json!({}))
            .expect_tool_error()
            .matches("service account")
            .count(),
        1
    );
    assert_eq!(client.call_tool("s__write", json!({})).text(), "service read write");
    assert_eq!(server.count_requests("Basic aWQ6czNjcmV0"), 3);
    server.expire_access_tokens();
    server.state.lock().unwrap().metadata_overrides =
        json!({ "authorization_servers": [other_issuer.url.replace("/mcp", "")] });
    assert_contains_all(call_whoami(&mut client).expect_tool_error(), &["issuer has changed"]);
    assert_eq!(other_issuer.count_requests("/token"), 0);
}

#[test]
fn bridge_starts_a_login_automatically_and_stores_it() {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new("[servers]");
    let start_bridge =
        || Arc::new(Gateway::spawn(&mut env.build_command(&["stdio", "--url", &server.url])));
    let first = start_bridge();
    assert_eq!(
        send_browser_request(
            "GET",
            &build_callback_url(first.wait_for_log("/page?").trim(), "me"),
            &[],
            ""
        )
        .status,
        200
    );
    for gateway in [first, start_bridge()] {
        assert_eq!(
            TestClient::connect(&gateway, Transport::Stdio, Era::Modern, json!({}))
                .call_tool("whoami", json!({}))
                .text(),
            "me read"
        );
    }
    assert_contains_all(&env.run_for_stdout(&["logout", "--url", &server.url]), &["signed out"]);
}
