//! Detection of a server's era, for each way in which a server can react to `server/discover`.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use crate::harness::*;

/// Calls a tool and returns the era of the request that `server` received.
fn detect_call_era(server: &MockServer, settings: &str) -> Era {
    let env = TestEnvironment::new(&format!("{}{settings}", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    if server.next_message().message.raw.contains("2026-07-28") { Era::Modern } else { Era::Legacy }
}

fn reply_to_initialize(request: &IncomingMessage) {
    request.reply_with_result(
        &json!({ "protocolVersion": "2024-11-05", "capabilities": { "tools": {} } }),
    );
}

#[test]
fn legacy_server_may_reject_ignore_or_crash_on_the_probe() {
    let probe_handlers: [fn(&IncomingMessage); 4] = [
        |probe| probe.reply_with_error(-32602, "Invalid"),
        |probe| probe.reply_with_result(&json!({})),
        |_| {},
        IncomingMessage::simulate_crash,
    ];
    for transport in [Transport::Stdio, Transport::Http] {
        for probe_handler in probe_handlers {
            let server = MockServer::new(transport, Era::Legacy);
            server.set_handler("server/discover", probe_handler);
            assert_eq!(detect_call_era(&server, ""), Era::Legacy);
        }
    }
}

#[test]
fn server_broken_by_the_probe_is_restarted() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let is_broken = Arc::new(AtomicBool::new(false));
    let shared_is_broken = is_broken.clone();
    server.set_handler("server/discover", move |_| shared_is_broken.store(true, Ordering::SeqCst));
    server.set_handler("initialize", move |request| {
        match is_broken.swap(false, Ordering::SeqCst) {
            true => request.simulate_crash(),
            false => reply_to_initialize(request),
        }
    });
    assert_eq!(detect_call_era(&server, ""), Era::Legacy);
    assert_eq!(server.count_received("START"), 2);
}

#[test]
fn slow_modern_server_is_detected_as_modern() {
    let discover_result =
        json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } });
    // Each case says whether the server answers the first probe late, and whether it also accepts
    // `initialize`.
    for (answers_probe, supports_both_eras) in [(true, false), (false, false), (true, true)] {
        let server = MockServer::new(Transport::Stdio, Era::Modern);
        let probe = Arc::new(Mutex::new(None));
        let pending_probe = probe.clone();
        let result = discover_result.clone();
        server.set_handler("server/discover", move |request| {
            if pending_probe.lock().unwrap().replace(request.clone()).is_some() {
                request.reply_with_result(&result);
            }
        });
        let result = discover_result.clone();
        server.set_handler("initialize", move |request| {
            if answers_probe && let Some(probe) = &*probe.lock().unwrap() {
                probe.reply_with_result(&result);
            }
            if supports_both_eras {
                reply_to_initialize(request)
            } else {
                request.reply_with_error(-32022, "Unsupported")
            }
        });
        assert_eq!(detect_call_era(&server, ""), Era::Modern);
    }
}

#[test]
fn pinned_era_is_not_probed() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    assert_eq!(detect_call_era(&server, "protocol = 'legacy'"), Era::Legacy);
    assert_eq!(server.count_received("server/discover"), 0);
}

#[test]
fn cached_era_is_discarded_when_the_server_changes_era() {
    let server = MockServer::new(Transport::Http, Era::Legacy);
    let env = TestEnvironment::new(&server.config_toml("s"));
    env.run_command(&["tools"]);
    server.set_handler("initialize", |request| request.reply_with_error(-32022, "Unsupported"));
    server.stub_method("server/discover", json!({ "supportedVersions": ["2026-07-28"] }));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    client.start_call("s__work");
    assert_eq!(server.next_message().header("mcp-protocol-version"), Some("2026-07-28"));
}

#[test]
fn legacy_client_gets_its_requested_version_or_the_latest_legacy_version() {
    let env = TestEnvironment::new("[servers]");
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    for (requested, expected) in
        [("2024-11-05", "2024-11-05"), ("2026-07-28", "2025-11-25"), ("x", "2025-11-25")]
    {
        let reply = client.request("initialize", json!({ "protocolVersion": requested }));
        assert_eq!(reply["result"]["protocolVersion"], expected);
    }
}
