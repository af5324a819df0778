//! `x-mcp-header` parameters: validated on client requests and regenerated for upstream requests.

use crate::harness::*;

fn set_header_param_tools(server: &MockServer, region_header: &str) {
    let header_param = |kind, header| json!({ "type": kind, "x-mcp-header": header });
    let nested =
        json!({ "type": "object", "properties": { "size": header_param("integer", "Size") } });
    let properties = json!({ "region": header_param("string", region_header), "org": header_param("string", "Org"), "in": nested });
    let misplaced =
        json!({ "properties": { "list": { "items": header_param("string", "Item") } } });
    let tools = json!([{ "name": "work", "inputSchema": { "properties": properties } }, { "name": "odd", "inputSchema": misplaced }]);
    server.stub_method("tools/list", json!({ "tools": tools }));
}

#[test]
fn headers_are_derived_from_the_arguments_sent_upstream() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    set_header_param_tools(&server, "Region");
    let env = TestEnvironment::new(&format!(
        "{}tools.work.arguments.org = 'acme'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    assert_eq!(client.list_tool_names(), ["s__work"]);
    client.gateway.wait_for_log("`odd` is omitted");
    client.send_request(
        "tools/call",
        json!({ "name": "s__work", "arguments": { "region": "é\n", "in": { "size": 4 } } }),
    );
    let call = server.next_message();
    let sent = ["region", "org", "size"].map(|name| call.header(&format!("mcp-param-{name}")));
    assert_eq!(sent, [Some("=?base64?w6kK?="), Some("acme"), Some("4")]);

    // The definition changes without a notification. A header mismatch means that the call did not
    // run, so the gateway resends it.
    set_header_param_tools(&server, "Zone");
    call.reply_with_error(-32020, "Header mismatch");
    assert_eq!(server.next_message().header("mcp-param-zone"), Some("=?base64?w6kK?="));
}

#[test]
fn modern_client_headers_must_match_the_body() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    set_header_param_tools(&server, "Region");
    server.stub_method("tools/call", json!({ "content": [] }));
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    let invalid_tool = client.request("tools/list", json!({}))["result"]["tools"][1].to_string();
    assert!(
        invalid_tool.contains("s__odd") && !invalid_tool.contains("x-mcp-header"),
        "a client would drop a tool with an invalid annotation"
    );

    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    let params = json!({ "name": "s__work", "arguments": { "region": "eu", "org": null, "in": { "size": 4 } }, "_meta": meta });
    let body =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    for (header_override, status) in [
        (("mcp-param-size", "4.0"), 200),
        (("mcp-param-region", "=?base64?ZXU=?="), 200),
        (("mcp-param-region", "us"), 400),
        (("mcp-param-region", ""), 400),
        (("mcp-param-org", "acme"), 400),
    ] {
        let standard = [
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", "tools/call"),
            ("mcp-name", "s__work"),
        ];
        let headers = [
            &standard[..],
            &[("mcp-param-region", "eu"), ("mcp-param-size", "4"), header_override],
        ]
        .concat();
        assert_eq!(
            http::request(&client.gateway.address(), "POST /mcp", &headers, &body).status,
            status,
            "{header_override:?}"
        );
    }
    assert_eq!(server.count_received("tools/call"), 2);
}
