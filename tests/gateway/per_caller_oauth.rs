//! Upstream OAuth with `grant = "per-caller"`, where each caller connects its own account.

use crate::harness::{oauth_server::*, *};

fn get_connect_link(client: &mut TestClient) -> String {
    client.call_tool("s__connect", json!({})).text().split_whitespace().last().unwrap().into()
}

/// Authenticates as `caller` at `link`. Returns the callback URL for the upstream account `user`,
/// and the browser's cookie.
fn authenticate_caller(link: &str, caller: &str, user: &str) -> (String, String) {
    let response_head =
        send_browser_request("POST", link, &[], &format!("key=key-of-{caller}")).head;
    (
        build_callback_url(response_head.header("location").unwrap(), user),
        response_head.header("set-cookie").unwrap().split(';').next().unwrap().into(),
    )
}

fn connect_account(link: &str, caller: &str, user: &str) {
    let (callback_url, cookie) = authenticate_caller(link, caller, user);
    assert_contains_all(
        &send_browser_request("GET", &callback_url, &[("cookie", &cookie)], "").read_text(),
        &["s is connected"],
    );
}

fn create_fixture(settings: &str) -> (MockOAuthServer, TestEnvironment) {
    let server = MockOAuthServer::new();
    let env = TestEnvironment::new(&format!(
        "{}{settings}\n{}{}",
        server.config_toml("grant = 'per-caller'"),
        api_key_toml("a", &[]),
        api_key_toml("b", &[])
    ));
    (server, env)
}

#[test]
fn each_caller_keeps_its_own_account_across_restart_until_disconnect() {
    let (server, env) = create_fixture(
        "allow = ['whoami', 'write']\n[profiles.p]\ngroups = ['*']\nallow = ['s/w*']",
    );
    let gateway = env.start_gateway();
    let [mut a, mut b] =
        ["a", "b"].map(|name| TestClient::connect_as(&gateway, Era::Modern, name, "/mcp"));
    assert_eq!(a.list_tool_names(), ["s__connect"]);
    let link_of_a = get_connect_link(&mut a);
    a.listen_for_notifications(json!({ "toolsListChanged": true }));
    connect_account(&link_of_a, "a", "first");
    assert_eq!(a.next_message()["method"], "notifications/tools/list_changed");
    assert_eq!(b.list_tool_names(), ["s__connect"]);
    connect_account(&get_connect_link(&mut b), "b", "second");
    let scope_error = b.call_tool("s__write", json!({}));
    connect_account(scope_error.expect_tool_error().rsplit(' ').next().unwrap(), "b", "second");
    assert_eq!(server.count_requests("/register"), 1);

    let gateway = env.start_gateway();
    let [mut a, mut b] = [("a", Era::Legacy), ("b", Era::Modern)]
        .map(|(name, era)| TestClient::connect_as(&gateway, era, name, "/mcp"));
    assert_eq!(a.list_tool_names(), ["s__whoami", "s__write", "s__disconnect"]);
    assert_eq!(
        [&mut a, &mut b].map(|client| client.call_tool("s__whoami", json!({})).text().to_owned()),
        ["first read", "second read write"]
    );
    b.call_tool("s__disconnect", json!({})).text();
    assert_eq!(b.list_tool_names(), ["s__connect"]);
    assert_contains_all(
        &env.run_for_stdout(&["logout", "s", "--caller", "key:a"]),
        &["signed out"],
    );
    gateway.allow_log("server `s`");
    assert_contains_all(
        a.call_tool("s__whoami", json!({})).expect_tool_error(),
        &["needs a login", "/connect/"],
    );
    assert!(!env.path("state/catalogs").exists());
}

#[test]
fn connect_flow_rejects_another_caller_origin_or_browser() {
    let (server, env) = create_fixture("");
    let mut a = TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp");
    let link = get_connect_link(&mut a);
    assert_eq!(send_browser_request("GET", &format!("{link}x"), &[], "").status, 404);
    assert_eq!(send_browser_request("POST", &link, &[], "key=key-of-b").status, 403);
    assert_eq!(
        send_browser_request("POST", &link, &[("origin", "https://other.example")], "key=key-of-a")
            .status,
        403
    );
    let (callback_url, cookie) = authenticate_caller(&link, "a", "victim");
    assert_eq!(
        [
            send_browser_request("GET", &callback_url, &[], "").status,
            send_browser_request("GET", &callback_url, &[("cookie", &cookie)], "").status
        ],
        [403, 400]
    );
    assert_eq!(
        (server.count_requests("/token"), a.list_tool_names()),
        (0, vec!["s__connect".into()])
    );
}

#[test]
fn client_with_url_elicitation_gets_the_connect_url_as_an_elicitation() {
    let (_server, env) = create_fixture("");
    let gateway = env.start_gateway();
    let mut client = TestClient::connect_as(&gateway, Era::Modern, "a", "/mcp");
    client.capabilities = json!({ "elicitation": { "url": {} } });
    let input_required = client.call_tool("s__connect", json!({}));
    connect_account(
        input_required["result"]["inputRequests"]["connect"]["params"]["url"].as_str().unwrap(),
        "a",
        "me",
    );
    let retry =
        json!({ "name": "s__connect", "inputResponses": { "connect": { "action": "accept" } } });
    assert_contains_all(client.request("tools/call", retry).text(), &["is connected"]);
}
