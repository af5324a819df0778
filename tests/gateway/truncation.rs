//! Truncation of results by `max_result_tokens`, and the `read_result` tool.

use crate::harness::*;

fn start_fixture() -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    server.stub_method(
        "tools/list",
        json!({ "tools": [{ "name": "work", "outputSchema": { "type": "object" } }] }),
    );
    let env = TestEnvironment::new(&format!(
        "[discovery]\nmax_result_tokens = 1000\n{}",
        server.config_toml("s")
    ));
    (TestClient::start(&env, Transport::Stdio, Era::Legacy), server, env)
}

fn relay_result(client: &mut TestClient, server: &MockServer, result: &Value) -> Message {
    client.start_call("s__work");
    server.next_message().reply_with_result(result);
    client.next_message()
}

fn extract_handles(reply: &Message) -> Vec<&str> {
    reply["result"]["content"][1]["text"]
        .as_str()
        .unwrap()
        .split('"')
        .filter(|part| part.len() > 50 && !part.contains(' '))
        .collect()
}

#[test]
fn long_result_is_truncated_at_a_line_and_readable_by_offset_or_filter() {
    let (mut client, server, env) = start_fixture();
    let list = client.request("tools/list", json!({}));
    assert_eq!(list["result"]["tools"][0]["name"], "read_result");
    assert!(!list.raw.contains("outputSchema"), "a truncated result would violate the schema");

    let text: String = (0..2000).map(|line| format!("Zeile {line} – größer\n")).collect();
    let image = json!({ "type": "image", "data": "AAAA", "mimeType": "image/png" });
    let truncated = relay_result(
        &mut client,
        &server,
        &json!({ "content": [{ "type": "text", "text": text }, image], "x": 1 }),
    );
    assert!(truncated.text().ends_with('\n') && truncated.raw.len() < 4000);
    assert_eq!(
        (&truncated["result"]["content"][2], &truncated["result"]["x"]),
        (&image, &json!(1))
    );
    let handle = extract_handles(&truncated)[0];
    let mut reassembled = truncated.text().to_owned();
    while reassembled.len() < text.len() {
        reassembled += client
            .call_tool("read_result", json!({ "handle": handle, "offset": reassembled.len() }))
            .text();
    }
    assert!(reassembled == text);

    let matches =
        client.call_tool("read_result", json!({ "handle": handle, "filter": "^zeile 199[89]" }));
    assert_eq!(
        matches.text().lines().next().unwrap(),
        format!("{}: Zeile 1998 – größer", text.find("Zeile 1998").unwrap())
    );
    assert_eq!(matches.text().lines().count(), 2);
    assert_contains_all(
        client.call_tool("read_result", json!({ "handle": handle, "filter": "(" })).text(),
        &["Nothing matches"],
    );
    assert_contains_all(
        client.call_tool("read_result", json!({ "handle": &handle[1..] })).expect_tool_error(),
        &["unknown or has expired"],
    );

    env.write_config(&format!(
        "[discovery]\nmax_result_tokens = 1000\n{}allow = []",
        server.config_toml("s")
    ));
    assert_eq!(client.next_message()["method"], "notifications/tools/list_changed");
    assert_contains_all(
        client.call_tool("read_result", json!({ "handle": handle })).expect_tool_error(),
        &["unknown or has expired"],
    );
}

#[test]
fn long_structured_content_is_cached_separately_and_a_short_result_is_unchanged() {
    let (mut client, server, _env) = start_fixture();
    let rows = json!({ "rows": Vec::from_iter(0..2000) });
    let truncated = relay_result(
        &mut client,
        &server,
        &json!({ "content": [{ "type": "text", "text": "Rows." }], "structuredContent": rows }),
    );
    assert_eq!(
        (truncated.text(), &truncated["result"]["structuredContent"]),
        ("Rows.", &Value::Null)
    );
    assert!(
        client
            .call_tool("read_result", json!({ "handle": extract_handles(&truncated)[0] }))
            .text()
            .starts_with(r#"{"rows":[0,1,2,"#)
    );

    let short = json!({ "content": [{ "type": "text", "text": "word ".repeat(900) }], "structuredContent": { "a": 1 } });
    assert_eq!(relay_result(&mut client, &server, &short)["result"], short);
}
