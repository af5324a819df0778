//! MCP log messages, and how each era sets the log level.

use crate::harness::*;

const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";

fn send_log_message(call: &IncomingMessage, level: &str) {
    call.send_notification("notifications/message", json!({ "level": level, "data": level }));
}

#[test]
fn client_log_level_reaches_the_server_and_filters_messages() {
    for_each_combination("", |client, server| {
        let mut params = json!({ "name": "s__work" });
        match client.era {
            Era::Modern => params["_meta"] = json!({ LOG_LEVEL_KEY: "warning" }),
            Era::Legacy => assert_eq!(
                client.request("logging/setLevel", json!({ "level": "warning" }))["result"],
                json!({})
            ),
        }
        client.send_request("tools/call", params);
        let mut call = server.next_message();
        if server.era == Era::Legacy {
            assert_eq!(
                (&call["method"], &call["params"]),
                (&json!("logging/setLevel"), &json!({ "level": "warning" }))
            );
            call.reply_with_result(&json!({}));
            call = server.next_message();
        } else {
            assert_eq!(call["params"]["_meta"][LOG_LEVEL_KEY], "warning");
        }
        for level in ["info", "error"] {
            send_log_message(&call, level);
        }
        call.reply_with_text("done");
        assert_eq!(client.next_message()["params"], json!({ "level": "error", "data": "error" }));
        assert_eq!(client.next_message().text(), "done");
    });
}

#[test]
fn without_a_log_level_only_legacy_clients_get_messages() {
    for_each_combination("", |client, server| {
        client.start_call("s__work");
        let call = server.next_message();
        send_log_message(&call, "info");
        call.reply_with_text("done");
        if client.era == Era::Legacy {
            assert_eq!(client.next_message()["params"]["data"], "info");
        }
        assert_eq!(client.next_message().text(), "done");
    });
}

#[test]
fn log_message_outside_a_call_goes_to_the_stdio_client_or_the_gateway_log() {
    for client_transport in [Transport::Stdio, Transport::Http] {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let client = TestClient::start(&env, client_transport, Era::Legacy);
        server.send_notification(
            "notifications/message",
            json!({ "level": "info", "data": "unasked" }),
        );
        match client_transport {
            Transport::Stdio => assert_eq!(client.next_message()["params"]["data"], "unasked"),
            Transport::Http => drop(client.gateway.wait_for_log("[s log] \"unasked\"")),
        }
    }
}

#[test]
fn unknown_log_level_is_rejected() {
    let env = TestEnvironment::new("[servers]");
    let legacy_reply = TestClient::start(&env, Transport::Http, Era::Legacy)
        .request("logging/setLevel", json!({ "level": "loud" }));
    let modern_reply = TestClient::start(&env, Transport::Http, Era::Modern)
        .request("tools/list", json!({ "_meta": { LOG_LEVEL_KEY: "loud" } }));
    assert_eq!([&legacy_reply["error"]["code"], &modern_reply["error"]["code"]], [-32602, -32602]);
}
