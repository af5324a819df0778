//! Rate limits and concurrency limits.

use crate::harness::*;

fn start_with_limits(limits: &str) -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}tools.echo.name = 'echo'\n{limits}",
        server.config_toml("s")
    ));
    (TestClient::start(&env, Transport::Http, Era::Modern), server, env)
}

#[test]
fn rate_limit_admits_exactly_its_burst_across_concurrent_clients() {
    let (client, server, _env) =
        start_with_limits("[[limits]]\ntools = ['s/*']\nrate = '1/day'\nburst = 25");
    std::thread::scope(|threads| {
        for _ in 0..8 {
            let mut client =
                TestClient::connect(&client.gateway, Transport::Http, Era::Modern, json!({}));
            threads.spawn(move || {
                for _ in 0..10 {
                    client.call_tool("s__echo", json!({}));
                }
            });
        }
    });
    assert_eq!(server.count_received("tools/call"), 25);
}

#[test]
fn rejected_call_is_not_charged_to_any_limit() {
    let (mut client, server, _env) = start_with_limits(
        "[[limits]]\ntools = ['*']\nrate = '3/h'\n[[limits]]\ntools = ['s/work']\nrate = '1/h'\nper = 'gateway'",
    );
    client.start_call("s__work");
    server.next_message().reply_with_text("once");
    client.next_message();
    for _ in 0..5 {
        assert_contains_all(
            client.call_tool("s__work", json!({})).expect_tool_error(),
            &["Rate limit", "1 per hour", "not run", "Retry in 3"],
        );
    }
    client.assert_echo_works("s");
    client.assert_echo_works("s");
    assert_contains_all(
        client.call_tool("s__echo", json!({})).expect_tool_error(),
        &["3 per hour"],
    );
}

#[test]
fn concurrency_permit_is_released_on_cancellation_and_completion() {
    let (mut client, server, _env) = start_with_limits("[[limits]]\ntools = ['*']\nconcurrent = 1");
    let id = client.start_call("s__work");
    let call = server.next_message();
    assert_contains_all(
        client.call_tool("s__echo", json!({})).expect_tool_error(),
        &["Concurrency limit", "1 at a time"],
    );
    client.cancel_request(id);
    server.expect_cancellation(&call);
    client.assert_echo_works("s");
    client.assert_echo_works("s");
}

#[test]
fn daily_limit_is_shared_between_processes_and_persists() {
    let (first, server, env) = start_with_limits("[[limits]]\ntools = ['s/*']\nrate = '30/day'");
    let second = TestClient::start(&env, Transport::Http, Era::Legacy);
    std::thread::scope(|threads| {
        for mut client in [first, second] {
            threads.spawn(move || {
                for _ in 0..25 {
                    client.call_tool("s__echo", json!({}));
                }
            });
        }
    });
    assert_contains_all(
        TestClient::start(&env, Transport::Stdio, Era::Modern)
            .call_tool("s__echo", json!({}))
            .expect_tool_error(),
        &["30 per day"],
    );
    assert_eq!(server.count_received("tools/call"), 30);
}
