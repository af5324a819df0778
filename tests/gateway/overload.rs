//! Memory use and isolation when a client or a server sends too much data.

use std::{io::Write, net::TcpStream};

use crate::harness::*;

const MIB: usize = 1 << 20;

#[test]
fn large_result_is_relayed_and_oversized_message_is_rejected_in_bounded_memory() {
    for (transport, era) in [(Transport::Stdio, Era::Legacy), (Transport::Http, Era::Modern)] {
        let server = MockServer::new(transport, era);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
        let chunk = "x".repeat(MIB);
        client.start_call("s__work");
        server.next_message().reply_with_text(&chunk.repeat(10));
        assert_eq!(client.next_message().text().len(), 10 * MIB);

        client.start_call("s__work");
        let call = server.next_message();
        let write = |text: &str| {
            if transport == Transport::Stdio {
                call.write_raw(text)
            } else {
                call.write_sse_chunk(text)
            }
        };
        write(if transport == Transport::Stdio { "" } else { "data: " });
        write(&format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":""#, call["id"]));
        for _ in 0..300 {
            write(&chunk);
        }
        write("\"}}\n\n");
        client.gateway.allow_log("MiB");
        assert_contains_all(client.next_message().expect_tool_error(), &["64 MiB"]);

        let address = client.gateway.address();
        let mut stream = http::send_request(
            &address,
            "POST /mcp",
            &[("content-length", ""), ("transfer-encoding", "chunked")],
            "",
        );
        let _write_result = (0..300)
            .try_for_each(|_| stream.write_all(format!("{MIB:x}\r\n{chunk}\r\n").as_bytes()));
        assert_eq!(http::Response::read(stream).unwrap().status, 413);
        assert_eq!(
            http::request(&address, "POST /mcp", &[("content-length", "300000000")], "").status,
            413
        );
        client.assert_echo_works("s");
        assert!(
            client.gateway.read_memory_mib("VmHWM") < 200,
            "{} MiB",
            client.gateway.read_memory_mib("VmHWM")
        );
    }
}

#[test]
fn caller_over_its_byte_quota_is_rejected_and_counted_while_others_are_served() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "admin.address = '127.0.0.1:0'\n{}{}{}",
        server.config_toml("s"),
        api_key_toml("a", &[]),
        api_key_toml("b", &[])
    ));
    let gateway = env.start_gateway();
    let address = gateway.address();
    let partial_body = " ".repeat(60 * MIB);
    let send_incomplete_request = |_| {
        let mut stream = http::send_request(
            &address,
            "POST /mcp",
            &[("authorization", "Bearer key-of-a"), ("content-length", &(61 * MIB).to_string())],
            "",
        );
        let _write_result = stream.write_all(partial_body.as_bytes());
        stream
    };
    let mut streams: Vec<TcpStream> = (0..5).map(send_incomplete_request).collect();
    let rejection = http::Response::read(streams.pop().unwrap()).unwrap();
    assert_eq!((rejection.status, rejection.head.header("retry-after")), (429, Some("5")));
    let large = json!({ "text": "x".repeat(MIB) });
    assert_eq!(
        TestClient::connect_as(&gateway, Era::Modern, "b", "/mcp")
            .call_tool("s__echo", large.clone())
            .text(),
        large.to_string()
    );
    let admin = gateway.wait_for_log("the console is at");
    let metrics =
        http::request(admin.split('/').nth(2).unwrap(), "GET /metrics", &[], "").read_text();
    assert_contains_all(&metrics, &[r#"trunkline_bounds_reached_total{bound="MAX_CALLER_BYTES""#]);
}
