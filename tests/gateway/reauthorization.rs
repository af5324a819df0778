//! Every send is authorized against the current configuration: after an input request, after an
//! approval, and after waiting for a server to start. Most tests run in every pairing of era and transport.

use std::sync::mpsc;

use crate::{
    harness::*,
    input_requests::{build_form_params, expect_input_response, request_input},
};

const ASK_RULE: &str = "\n[[rules]]\ntools = ['s/work']\naction = 'ask'\n";
const DENY_RULE: &str = "\n[[rules]]\ntools = ['s/work']\naction = 'deny'\n";

/// A gateway with one server, `s`, and one client.
struct Fixture {
    client: TestClient,
    server: MockServer,
    env: TestEnvironment,
}

impl Fixture {
    /// Reloads the configuration, at most once. `settings` follow the server's table.
    fn reload_with(&self, settings: &str) {
        self.env.write_config(&format!("{}{settings}", self.server.config_toml("s")));
        self.client.gateway.wait_for_log("reloaded");
    }

    /// Calls `s__work`, and returns the gateway's approval request.
    fn start_approval(&mut self) -> Message {
        self.client.start_call("s__work");
        self.client.next_message()
    }

    /// Calls `s__work`, and makes the server elicit input. Returns the server's call and the message
    /// that the client receives.
    fn start_elicitation(&mut self) -> (IncomingMessage, Message) {
        self.client.start_call("s__work");
        let call = self.server.next_message();
        request_input(&self.server, &call, "elicitation/create", &build_form_params());
        (call, self.client.next_message())
    }

    /// Accepts an input request with the mechanism of the client's era.
    fn accept_input(&mut self, input_request: &Message) {
        let response = json!({ "action": "accept" });
        if self.client.era == Era::Legacy {
            return self.client.send_response(input_request, &response);
        }
        let result = &input_request["result"];
        let key = result["inputRequests"].as_object().unwrap().keys().next().unwrap();
        let retry = json!({ "name": "s__work", "requestState": result["requestState"], "inputResponses": { key: response } });
        self.client.send_request("tools/call", retry);
    }

    /// Skips the `list_changed` notification that a reload can cause.
    fn next_reply(&self) -> Message {
        let mut messages = std::iter::repeat_with(|| self.client.next_message());
        messages.find(|message| message["method"] != "notifications/tools/list_changed").unwrap()
    }

    /// Returns the text of the next reply, which must be a protocol error or a tool error.
    fn expect_refusal(&self) -> String {
        let reply = self.next_reply();
        assert!(reply["error"].is_object() || reply["result"]["isError"] == true, "{}", reply.raw);
        reply.raw.clone()
    }
}

/// Like [`for_each_combination`], but gives `test` the environment too, so that it can reload.
fn for_each_pairing(settings: &str, test: impl Fn(&mut Fixture) + Sync) {
    let run_clients = |server_transport, server_era| {
        for (client_transport, client_era) in TRANSPORT_ERA_PAIRS {
            println!(
                "{client_transport:?} {client_era:?} client, {server_transport:?} {server_era:?} server"
            );
            let server = MockServer::new(server_transport, server_era);
            server.set_tools(&["echo", "work", "barrier"]);
            let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
            let client = TestClient::start(&env, client_transport, client_era);
            test(&mut Fixture { client, server, env });
        }
    };
    std::thread::scope(|threads| {
        for (transport, era) in TRANSPORT_ERA_PAIRS {
            threads.spawn(move || run_clients(transport, era));
        }
    });
}

/// Asserts that the call was not sent again, and that the client's input did not reach the server.
fn assert_input_was_withheld(fixture: &mut Fixture) {
    // The gateway sends messages in order, so the input would arrive before this call.
    fixture.client.send_request("tools/call", json!({ "name": "s__barrier" }));
    loop {
        let message = fixture.server.next_message();
        assert!(!message.message.raw.contains("accept"), "{}", message.message.raw);
        if message["method"] == "tools/call" {
            assert_eq!(message["params"]["name"], "barrier");
            return;
        }
    }
}

#[test]
fn deny_pattern_added_during_an_elicitation_stops_the_call() {
    for_each_pairing("", |fixture| {
        let (_call, input_request) = fixture.start_elicitation();
        fixture.reload_with("deny = ['work']");
        fixture.accept_input(&input_request);
        let refusal = fixture.expect_refusal();
        let expected = match fixture.client.era {
            Era::Legacy => "s__work is no longer available",
            Era::Modern => "Unknown tool: s__work",
        };
        assert_contains_all(&refusal, &[expected]);
        assert_input_was_withheld(fixture);
    });
}

#[test]
fn deny_rule_added_during_an_elicitation_stops_the_call() {
    for_each_pairing("", |fixture| {
        let (_call, input_request) = fixture.start_elicitation();
        fixture.reload_with(DENY_RULE);
        fixture.accept_input(&input_request);
        assert_contains_all(&fixture.expect_refusal(), &["Denied", "may have run in part"]);
        assert_input_was_withheld(fixture);
        assert_eq!(fixture.env.list_audit_records(&["--tool", "s/work"])[0]["outcome"], "denied");
    });
}

#[test]
fn unrelated_reload_during_an_elicitation_lets_the_call_finish() {
    for_each_pairing("", |fixture| {
        let (call, input_request) = fixture.start_elicitation();
        fixture.reload_with("timeout = '45s'");
        fixture.accept_input(&input_request);
        let (response, call) = expect_input_response(&fixture.server, call);
        assert_eq!(response["action"], "accept");
        call.reply_with_text("done");
        assert_eq!(fixture.next_reply().text(), "done");
    });
}

#[test]
fn deny_pattern_added_during_an_approval_stops_the_call() {
    for_each_pairing(ASK_RULE, |fixture| {
        let approval_request = fixture.start_approval();
        fixture.reload_with(&format!("deny = ['work']{ASK_RULE}"));
        fixture.accept_input(&approval_request);
        assert_contains_all(&fixture.expect_refusal(), &["s__work"]);
        assert_eq!(fixture.server.count_received("tools/call"), 0);
    });
}

#[test]
fn approved_call_goes_to_the_server_that_is_configured_now() {
    for_each_pairing(ASK_RULE, |fixture| {
        let approval_request = fixture.start_approval();
        let new_server = MockServer::new(Transport::Http, Era::Modern);
        let old_server = std::mem::replace(&mut fixture.server, new_server);
        fixture.reload_with(ASK_RULE);
        fixture.accept_input(&approval_request);
        fixture.server.next_message().reply_with_text("new server");
        assert_eq!(fixture.next_reply().text(), "new server");
        assert_eq!(old_server.count_received("tools/call"), 0);
    });
}

#[test]
fn approved_call_is_charged_to_a_limit_that_was_added_meanwhile() {
    for_each_pairing(ASK_RULE, |fixture| {
        let approval_request = fixture.start_approval();
        fixture.reload_with(&format!("{ASK_RULE}[[limits]]\ntools = ['*']\nrate = '1/day'"));
        fixture.accept_input(&approval_request);
        fixture.server.next_message().reply_with_text("done");
        assert_eq!(fixture.next_reply().text(), "done");
        let reply = fixture.client.call_tool("s__echo", json!({}));
        assert_contains_all(reply.expect_tool_error(), &["Rate limit"]);
    });
}

#[test]
fn approval_is_void_if_the_fixed_arguments_change() {
    let fix_owner =
        |owner: &str| format!("tools.work.arguments = {{ owner = '{owner}' }}{ASK_RULE}");
    for_each_pairing(&fix_owner("old"), |fixture| {
        fixture.client.gateway.allow_log("has no parameter `owner`");
        let approval_request = fixture.start_approval();
        fixture.reload_with(&fix_owner("new"));
        fixture.accept_input(&approval_request);
        let expected = match fixture.client.era {
            Era::Legacy => "altered this tool's fixed arguments",
            Era::Modern => "belongs to another request",
        };
        assert_contains_all(&fixture.expect_refusal(), &[expected]);
        assert_eq!(fixture.server.count_received("tools/call"), 0);
    });
}

#[test]
fn deny_rule_added_while_the_server_starts_stops_the_call() {
    for (client_transport, client_era) in TRANSPORT_ERA_PAIRS {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        // This caches the catalog, so the gateway starts the server only when it is called.
        env.run_expect_success(&["tools"]);
        let (sender, handshakes) = mpsc::channel();
        server.set_handler("initialize", move |request| sender.send(request.clone()).unwrap());
        let client = TestClient::start(&env, client_transport, client_era);
        let mut fixture = Fixture { client, server, env };
        fixture.client.start_call("s__work");
        let handshake = expect_message(&handshakes);
        fixture.reload_with(DENY_RULE);
        handshake.reply_with_result(
            &json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } }),
        );
        assert_contains_all(&fixture.expect_refusal(), &["Denied", "was not run"]);
        assert_eq!(fixture.server.count_received("tools/call"), 0);
    }
}

/// Starts `s__barrier` and then `s__work` at a legacy stdio server, which elicits input for the second
/// call. Returns the first call at the server, its id at the client, and the client's input request.
fn start_overlapping_calls(
    client_transport: Transport,
) -> (Fixture, IncomingMessage, u64, Message) {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_tools(&["work", "barrier"]);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let client = TestClient::start(&env, client_transport, Era::Legacy);
    let mut fixture = Fixture { client, server, env };
    let first_id = fixture.client.start_call("s__barrier");
    let first_call = fixture.server.next_message();
    let (_, input_request) = fixture.start_elicitation();
    (fixture, first_call, first_id, input_request)
}

#[test]
fn denied_call_gets_no_input_that_another_call_carried_to_the_client() {
    for transport in [Transport::Stdio, Transport::Http] {
        for first_call_completes in [false, true] {
            let (mut fixture, first_call, _, input_request) = start_overlapping_calls(transport);
            if first_call_completes {
                first_call.reply_with_text("first");
                assert_eq!(fixture.next_reply().text(), "first");
            }
            fixture.reload_with("deny = ['work']");
            fixture.accept_input(&input_request);
            assert_contains_all(&fixture.expect_refusal(), &["s__work is no longer available"]);
            let mut messages = std::iter::repeat_with(|| fixture.server.next_message());
            let response = messages.find(|message| message["id"] == "mine").unwrap();
            assert_contains_all(&response.message.raw, &["error", "withheld"]);
        }
    }
}

#[test]
fn input_reaches_its_call_after_the_call_that_carried_it_is_cancelled() {
    let (mut fixture, first_call, first_id, input_request) =
        start_overlapping_calls(Transport::Stdio);
    fixture.client.cancel_request(first_id);
    fixture.server.expect_cancellation(&first_call);
    fixture.accept_input(&input_request);
    assert_eq!(fixture.server.next_message()["result"]["action"], "accept");
}

#[test]
fn approved_call_is_not_sent_if_its_tool_is_no_longer_listed() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env = TestEnvironment::new(&format!("{}{ASK_RULE}", server.config_toml("s")));
    let client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    let mut fixture = Fixture { client, server, env };
    assert_eq!(fixture.client.list_tool_names(), ["s__echo", "s__work"]);
    let approval_request = fixture.start_approval();
    fixture.client.gateway.allow_log("`s/work` matches nothing");
    fixture.server.set_tools(&["echo"]);
    fixture.server.send_notification("notifications/tools/list_changed", json!({}));
    assert_eq!(fixture.client.next_message()["method"], "notifications/tools/list_changed");
    fixture.accept_input(&approval_request);
    assert_contains_all(&fixture.expect_refusal(), &["no longer available", "was not run"]);
    assert_eq!(fixture.server.count_received("tools/call"), 0);
}
