//! Export of spans to an OTLP collector.

use std::{
    io::{BufReader, Write},
    sync::mpsc,
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message as _;

use crate::harness::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT_SPAN_ID: &str = "00f067aa0ba902b7";

fn start_collector() -> (String, mpsc::Receiver<Span>) {
    let (span_sender, spans) = mpsc::channel();
    let address = http::spawn_listener(move |stream| {
        let mut reader = BufReader::new(&stream);
        while let Some(head) = http::Head::read(&mut reader) {
            let body = head
                .read_body(&mut reader)
                .filter(|_| head.start_line == "POST /v1/traces HTTP/1.1");
            let export = ExportTraceServiceRequest::decode(&*body.unwrap_or_default()).unwrap();
            let scopes =
                export.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
            for span in scopes.flat_map(|scope| scope.spans) {
                let _ = span_sender.send(span);
            }
            let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        }
    });
    (format!("[telemetry]\notlp_endpoint = 'http://{address}'\n"), spans)
}

fn encode_hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn format_attribute(span: &Span, key: &str) -> String {
    format!("{:?}", span.attributes.iter().find(|pair| pair.key == key))
}

#[test]
fn client_trace_propagates_through_gateway_spans_to_the_server() {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let (telemetry, spans) = start_collector();
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    let meta = json!({ "traceparent": format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-01"), "tracestate": "a=b", "baggage": "c=d" });
    let params = json!({ "name": "s__work", "arguments": { "text": "private" }, "_meta": meta });
    client.send_request("tools/call", params.clone());
    assert_eq!(
        server.next_message()["params"]["_meta"],
        meta,
        "with traces off, the context passes as it is"
    );

    env.write_config(&format!("{telemetry}{}", server.config_toml("s")));
    client.gateway.wait_for_log("reloaded");
    client.send_request("tools/call", params);
    let call = server.next_message();
    call.reply_with_error(-32602, "cannot take private");
    let client_span = expect_message(&spans);
    let server_span = expect_message(&spans);

    assert_eq!(
        (&*server_span.name, server_span.kind, &*client_span.name, client_span.kind),
        ("tools/call s__work", 2, "tools/call work", 3)
    );
    assert_eq!(
        (encode_hex(&server_span.trace_id), encode_hex(&server_span.parent_span_id)),
        (TRACE_ID.into(), PARENT_SPAN_ID.into())
    );
    assert_eq!(client_span.parent_span_id, server_span.span_id);
    let traceparent = format!("00-{TRACE_ID}-{}-01", encode_hex(&client_span.span_id));
    assert_eq!(
        call["params"]["_meta"],
        json!({ "traceparent": traceparent, "tracestate": "a=b", "baggage": "c=d" })
    );
    assert_eq!(call.header("traceparent"), Some(&*traceparent));
    assert_contains_all(&format_attribute(&server_span, "trunkline.tool"), &["s/work"]);
    assert_contains_all(&format_attribute(&client_span, "mcp.protocol.version"), &["2025-06-18"]);
    assert_contains_all(&format_attribute(&client_span, "error.type"), &["-32602"]);
    assert!(!format!("{client_span:?}{server_span:?}").contains("private"));
}

#[test]
fn calls_continue_while_the_collector_is_unresponsive() {
    let (connection_sender, connections) = mpsc::channel();
    let collector = http::spawn_listener(move |stream| drop(connection_sender.send(stream)));
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}[telemetry]\notlp_endpoint = 'http://{collector}'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    client.gateway.allow_log("traces are being dropped");
    client.assert_echo_works("s");
    let _stalled_connection = expect_message(&connections);
    for _ in 0..5000 {
        client.assert_echo_works("s");
    }
}
