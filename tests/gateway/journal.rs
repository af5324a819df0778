//! The content of audit records, and behaviour when the journal cannot be written.

use crate::harness::*;

fn collect_field(calls: &[Value], key: &str) -> Vec<String> {
    calls.iter().map(|call| call[key].as_str().map_or(call[key].to_string(), Into::into)).collect()
}

#[test]
fn start_record_precedes_the_call_and_outcome_record_precedes_the_reply() {
    for (client_transport, era) in TRANSPORT_ERA_PAIRS {
        let server = MockServer::new(Transport::Http, Era::Modern);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, client_transport, era);
        client.send_request(
            "tools/call",
            json!({ "name": "s__work", "arguments": { "text": "private" } }),
        );
        let call = server.next_message();
        assert_eq!(collect_field(&env.list_audit_records(&[]), "outcome"), ["running"]);
        call.reply_with_text("done");
        client.next_message();
        let [call] = &env.list_audit_records(&[])[..] else { panic!() };
        assert_eq!(
            (&call["outcome"], &call["tool"], &call["caller"], &call["arguments"]),
            (&json!("ok"), &json!("s/work"), &json!("local"), &Value::Null)
        );
        assert!(
            !std::fs::read_to_string(&env.list_journal_files()[0]).unwrap().contains("private")
        );
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&env.list_journal_files()[0].metadata().unwrap())
                & 0o777,
            0o600
        );
    }
}

#[test]
fn call_record_contains_all_metadata() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let config = format!(
        "{}[profiles.ci]\ngroups = ['ci']\n{}",
        server.config_toml("s"),
        api_key_toml("bot", &["ci"])
    );
    let env = TestEnvironment::new(&config);
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Legacy, "bot", "/mcp/ci");
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    client.request("tools/call", json!({ "name": "s__echo", "arguments": {}, "_meta": { "traceparent": format!("00-{trace_id}-00f067aa0ba902b7-01") } }));
    let call = env.list_audit_records(&[]).remove(0);
    let hash = hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(&config)[..8]);
    let expected = json!({
        "caller": "bot", "caller_kind": "key", "groups": ["ci"], "host": "test", "address": "127.0.0.1", "profile": "ci", "method": "tools/call",
        "rule": null, "approval": null, "request_bytes": r#"{"name":"echo","arguments":{}}"#.len(), "config_hash": hash, "trace_id": trace_id,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(call.get(key), Some(value), "{key}");
    }
    for key in ["id", "time", "node", "definition_hash", "duration_ms", "response_bytes"] {
        assert!(!call[key].is_null(), "{key}");
    }
}

#[test]
fn each_kind_of_completion_is_recorded_with_its_outcome() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    server.set_tools(&["echo", "work", "hidden", "ruled"]);
    server.set_prompts_and_resources(&["p"], &["x://a"]);
    server.stub_resource_reads("s");
    server.stub_method("prompts/get", json!({ "messages": [] }));
    let policy = "[[rules]]\ntools = ['s/ruled']\naction = 'deny'\nreason = 'No.'\n[[limits]]\ntools = ['s/echo']\nrate = '1/h'\n[discovery]\nmode = 'search'";
    let env = TestEnvironment::new(&format!(
        "{policy}\n{}deny = ['hidden', 'resource:x://b']\ntimeout = '1s'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    for (tool, arguments) in [
        ("call_tool", json!({ "name": "s__echo" })),
        ("s__echo", json!({})),
        ("s__hidden", json!({})),
        ("call_tool", json!({ "name": "s__hidden" })),
        ("s__ruled", json!({})),
        ("nothing", json!({})),
        ("search_tools", json!({})),
    ] {
        client.call_tool(tool, arguments);
    }
    client.read_resource("x://a");
    client.read_resource("x://b");
    client.request("prompts/get", json!({ "name": "s__p" }));
    let handlers: [fn(&IncomingMessage); 3] = [
        |call| call.reply_with_result(&json!({ "content": [], "isError": true })),
        |call| call.reply_with_error(-32000, "no"),
        |_| {},
    ];
    for handler in handlers {
        client.start_call("s__work");
        handler(&server.next_message());
        client.next_message();
    }
    server.next_message();
    let id = client.start_call("s__work");
    let call = server.next_message();
    client.cancel_request(id);
    server.expect_cancellation(&call);
    wait_until(|| env.list_audit_records(&["--outcome", "cancelled"]).len() == 1);
    let calls = env.list_audit_records(&[]);
    let outcomes: Vec<_> = collect_field(&calls, "tool")
        .into_iter()
        .zip(collect_field(&calls, "outcome"))
        .map(|(tool, outcome)| format!("{tool} {outcome}"))
        .collect();
    assert_eq!(
        outcomes,
        [
            "s/echo ok",
            "s/echo limited",
            "s/hidden denied",
            "s/hidden denied",
            "s/ruled denied",
            "null error",
            "s/resource:x://a ok",
            "s/resource:x://b denied",
            "s/prompt:p ok",
            "s/work tool_error",
            "s/work error",
            "s/work timeout",
            "s/work cancelled",
        ]
    );
    assert_eq!(
        [&calls[0]["via"], &calls[4]["rule"], &calls[5]["asked_for"]],
        ["call_tool", "gateway.toml:1", "nothing"]
    );
}

#[test]
fn approved_multi_round_trip_call_is_one_record() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}question_timeout = '2s'\n[[rules]]\ntools = ['s/work']\naction = 'ask'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    let mut respond_to_approval = |action| {
        let state = client.call_tool("s__work", json!({}))["result"]["requestState"].clone();
        client.send_request("tools/call", json!({ "name": "s__work", "requestState": state, "inputResponses": { "approval": { "action": action } } }));
        if action == "decline" {
            client.next_message();
        }
    };
    respond_to_approval("decline");
    respond_to_approval("accept");
    server.next_message().reply_with_result(&json!({ "resultType": "input_required" }));
    let state = client.next_message()["result"]["requestState"].clone();
    client.send_request("tools/call", json!({ "name": "s__work", "requestState": state }));
    server.next_message().reply_with_text("done");
    client.next_message();
    client.call_tool("s__work", json!({}));
    wait_until(|| env.list_audit_records(&[]).len() >= 3);
    let calls = env.list_audit_records(&[]);
    assert_eq!(
        [collect_field(&calls, "outcome"), collect_field(&calls, "approval")],
        [["denied", "ok", "denied"], ["declined", "approved", "unanswered"]]
    );
}

#[test]
fn arguments_and_results_are_recorded_when_configured_with_secrets_redacted() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let other = MockServer::new(Transport::Http, Era::Modern);
    let servers = format!(
        "{}headers.X-Key = 'known-s3cret'\nrecord = 'results'\n{}",
        server.config_toml("s"),
        other.config_toml("o")
    );
    let env = TestEnvironment::new(&format!(
        "[audit]\nrecord = 'arguments'\nredact = ['*pin*']\n{servers}{}",
        api_key_toml("a", &[])
    ));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp");
    for tool in ["s__echo", "o__echo"] {
        client.send_raw_request("tools/call", &format!(r#""name":"{tool}","arguments":{{"n":123456789012345678901234567890,"card":{{"PIN":"4711x"}},"say":"known-s3cr\u0065t key-of-a"}}"#), "");
        client.next_message();
    }
    let journal_text = std::fs::read_to_string(&env.list_journal_files()[0]).unwrap();
    assert!(
        !["4711x", "s3cr", "key-of-a"].iter().any(|secret| journal_text.contains(secret)),
        "{journal_text}"
    );
    assert_contains_all(
        &journal_text,
        &[
            r#"{"n":123456789012345678901234567890,"card":{"PIN":"[redacted]"},"say":"[secret] [redacted]"}"#,
        ],
    );
    let calls = env.list_audit_records(&[]);
    assert!(
        calls[0]["result"]["content"].is_array()
            && calls[1]["result"].is_null()
            && calls[1]["arguments"].is_object()
    );
}

#[test]
fn caller_cannot_hide_its_arguments_or_leak_its_key_into_the_journal() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "audit.record = 'arguments'\n{}{}",
        server.config_toml("s"),
        api_key_toml("a", &[])
    ));
    let mut client = TestClient::connect_as(&env.start_gateway(), Era::Modern, "a", "/mcp");
    client.call_tool(
        "no_key-of-a",
        json!({ "sql": "DROP users", "x_token": "DROP users", "privateKey": "k" }),
    );
    let call = &env.list_audit_records(&[])[0];
    assert_eq!(
        call["arguments"],
        json!({ "sql": "DROP users", "x_token": "[redacted]", "privateKey": "[redacted]" })
    );
    assert_eq!(call["asked_for"], "no_[redacted]");
}

#[test]
fn config_change_is_recorded_even_when_it_disables_auditing() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.reload_config(
        &env,
        &format!("audit.enabled = false\n{}deny = ['work']", server.config_toml("s")),
    );
    client.assert_echo_works("s");
    assert_eq!(
        collect_field(&env.list_audit_records(&["--events"]), "changed"),
        ["null", r#"["audit","servers.s"]"#]
    );
    assert_eq!(
        collect_field(&env.list_audit_records(&["--events"]), "record"),
        ["metadata", "nothing"]
    );
    assert!(env.list_audit_records(&[]).is_empty());
}

#[test]
fn every_call_that_reached_a_server_is_recorded_after_a_kill_under_load() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "[audit]\nrecord = 'arguments'\nfile_size = '8KiB'\n{}",
        server.config_toml("s")
    ));
    let mut clients = [Transport::Http, Transport::Stdio, Transport::Stdio]
        .map(|client_transport| TestClient::start(&env, client_transport, Era::Modern));
    for (index, client) in clients.iter_mut().enumerate() {
        for call in 0..60 {
            let name = if call % 3 == 0 { "s__work" } else { "s__echo" };
            client.send_request(
                "tools/call",
                json!({ "name": name, "arguments": { "n": index * 100 + call } }),
            );
        }
    }
    let pending_calls: Vec<_> = (0..45).map(|_| server.next_message()).collect();
    drop(clients);
    let calls = env.list_audit_records(&[]);
    assert!(
        calls.len() >= server.count_received("tools/call")
            && collect_field(&calls, "time").is_sorted()
    );
    for call in pending_calls {
        let recorded =
            calls.iter().find(|recorded| recorded["arguments"] == call["params"]["arguments"]);
        assert_eq!(recorded.unwrap()["outcome"], "unknown");
    }
    assert!(
        std::collections::HashSet::<_>::from_iter(collect_field(&calls, "node")).len() == 3
            && env.list_journal_files().len() > 6
    );
    assert_eq!(env.verify_journal(&[]).0, 0);
}

#[test]
fn calls_are_rejected_until_the_journal_is_writable() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    std::fs::create_dir(env.path("state")).unwrap();
    std::fs::write(env.path("state/audit"), "in the way").unwrap();
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.wait_for_log("calls are refused until the journal");
    assert_contains_all(
        client.call_tool("s__echo", json!({})).expect_tool_error(),
        &["audit journal", "not run"],
    );
    assert_eq!(server.count_received("tools/call"), 0);
    std::fs::remove_file(env.path("state/audit")).unwrap();
    client.assert_echo_works("s");
    assert_eq!(
        (env.list_audit_records(&[]).len(), &env.list_audit_records(&["--events"])[1]["refused"]),
        (1, &json!(1))
    );
    assert_eq!(env.verify_journal(&[]).0, 0);

    std::fs::remove_dir_all(env.path("state/audit")).unwrap();
    client.gateway.wait_for_log("continues in a new chain");
    client.assert_echo_works("s");
    assert_eq!(env.list_audit_records(&[]).len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn record_truncated_by_a_full_disk_is_completed() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.assert_echo_works("s");
    let pid = Pid::from_child(&client.gateway.child.lock().unwrap());
    let set_file_size_limit =
        |current| prlimit(Some(pid), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    set_file_size_limit(Some(env.list_journal_files()[0].metadata().unwrap().len() + 100));
    client.gateway.allow_log("calls are refused until the journal");
    for _ in 0..3 {
        assert_contains_all(
            client.call_tool("s__echo", json!({})).expect_tool_error(),
            &["audit journal"],
        );
    }
    set_file_size_limit(None);
    client.assert_echo_works("s");
    assert_eq!(collect_field(&env.list_audit_records(&[]), "outcome"), ["ok", "error", "ok"]);
    assert_eq!((server.count_received("tools/call"), env.verify_journal(&[]).0), (2, 0));
}
