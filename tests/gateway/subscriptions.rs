//! Resource subscriptions: one upstream subscription fans out to clients of either era.

use crate::harness::*;

const URI: &str = "note://a";

fn subscribe(client: &mut TestClient) -> u64 {
    match client.era {
        Era::Legacy => {
            client.listen_for_notifications(json!({}));
            client.send_request("resources/subscribe", json!({ "uri": URI }))
        }
        Era::Modern => client.send_request(
            "subscriptions/listen",
            json!({ "notifications": { "resourceSubscriptions": [URI, "other://x"] } }),
        ),
    }
}

fn expect_acknowledgement(client: &TestClient) {
    let message = client.next_message();
    match client.era {
        Era::Legacy => assert_eq!(message["result"], json!({})),
        Era::Modern => {
            assert_eq!(
                message["params"]["notifications"],
                json!({ "resourceSubscriptions": [URI] })
            )
        }
    }
}

fn accept_subscription(server: &MockServer) -> IncomingMessage {
    let request = server.next_message();
    assert_contains_all(&request.message.raw, &[URI]);
    if server.era == Era::Legacy {
        request.reply_with_result(&json!({}))
    } else {
        request.acknowledge_subscription()
    }
    request
}

fn send_resource_update(server: &MockServer, request: &IncomingMessage, uri: &str) {
    let method = "notifications/resources/updated";
    let meta = json!({ "io.modelcontextprotocol/subscriptionId": request["id"] });
    match server.era {
        Era::Legacy => server.send_notification(method, json!({ "uri": uri })),
        Era::Modern => request.send_notification(method, json!({ "uri": uri, "_meta": meta })),
    }
}

const SETTINGS: &str =
    "allow = ['echo', 'resource:note://*']\ndeny = ['resource:note://a/private']";

#[test]
fn resource_updates_reach_the_client_subject_to_policy() {
    for_each_combination_with(
        SETTINGS,
        |server| server.set_prompts_and_resources(&[], &[URI]),
        |client, server| {
            let id = subscribe(client);
            let request = accept_subscription(server);
            expect_acknowledgement(client);
            for uri in ["note://another", "note://a/private", "note://a/part"] {
                send_resource_update(server, &request, uri);
            }
            let mut expected = json!({ "uri": "note://a/part" });
            if client.era == Era::Modern {
                expected["_meta"] = json!({ "io.modelcontextprotocol/subscriptionId": id });
            }
            assert_eq!(client.next_message()["params"], expected);
        },
    );
}

#[test]
fn clients_share_one_upstream_subscription_that_survives_a_restart_but_not_a_deny() {
    for era in [Era::Legacy, Era::Modern] {
        let server = MockServer::new(Transport::Stdio, era);
        server.set_prompts_and_resources(&[], &[URI]);
        let env = TestEnvironment::new(&format!("{}{SETTINGS}", server.config_toml("s")));
        let mut legacy = TestClient::start(&env, Transport::Http, Era::Legacy);
        let mut modern =
            TestClient::connect(&legacy.gateway, Transport::Http, Era::Modern, json!({}));
        subscribe(&mut legacy);
        let first = accept_subscription(&server);
        subscribe(&mut modern);
        expect_acknowledgement(&legacy);
        expect_acknowledgement(&modern);

        first.simulate_crash();
        legacy.gateway.wait_for_log("will be started again");
        server.next_message().reply_with_error(-32603, "Not yet");
        let second = accept_subscription(&server);
        send_resource_update(&server, &second, URI);
        assert_eq!(
            [&legacy, &modern].map(|client| client.next_message()["params"]["uri"].clone()),
            [URI, URI]
        );

        legacy.request("resources/unsubscribe", json!({ "uri": URI }));
        send_resource_update(&server, &second, URI);
        assert_eq!(modern.next_message()["params"]["uri"], URI);
        legacy.assert_echo_works("s");

        env.write_config(&format!("{}deny = ['resource:*']", server.config_toml("s")));
        let expected_method =
            if era == Era::Legacy { "resources/unsubscribe" } else { "notifications/cancelled" };
        assert_eq!(server.next_message()["method"], expected_method);
        send_resource_update(&server, &second, URI);
        modern.assert_echo_works("s");
    }
}

#[test]
fn upstream_subscribe_error_is_relayed_to_the_client() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_prompts_and_resources(&[], &[URI]);
    server
        .set_handler("resources/subscribe", |request| request.reply_with_error(-32601, "Not here"));
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    assert_eq!(
        client.request("resources/subscribe", json!({ "uri": URI }))["error"]["message"],
        "Not here"
    );
}
