//! Child processes: stray output, restarts and termination.

use rustix::process::Signal;

use crate::harness::*;

/// A server that ignores SIGTERM and EOF on stdin, and has a child process that does the same.
const SIGTERM_IGNORING_SERVER: &str = r#"[servers.s]
command = "sh"
args = ["-c", "trap '' TERM; sleep 60 & echo $! $$$$ > pids.new; mv pids.new pids; \"$0\" sample; exec sleep 60", "${trunkline}"]
"#;

fn is_running(pid: &str) -> bool {
    // A zombie has exited, although its new parent has not reaped it yet.
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap();
    state.stdout.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[test]
fn no_child_process_outlives_the_gateway() {
    for stop_signal in [Some(Signal::KILL), Some(Signal::TERM), None] {
        let env = TestEnvironment::new(SIGTERM_IGNORING_SERVER);
        let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
        assert_eq!(client.call_tool("s__echo", json!({ "text": "up" })).text(), "up");
        let pids = std::fs::read_to_string(env.path("pids")).unwrap();
        assert_eq!(pids.split_whitespace().filter(|pid| is_running(pid)).count(), 2);
        match stop_signal {
            Some(signal) => client.gateway.send_signal(signal),
            None => client.stdin = None,
        }
        let status = client.gateway.child.lock().unwrap().wait().unwrap();
        assert_eq!(status.success(), stop_signal != Some(Signal::KILL));
        wait_until(|| !pids.split_whitespace().any(is_running));
    }
}

#[test]
fn in_flight_call_completes_during_graceful_shutdown() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.listen_for_notifications(json!({}));
    client.start_call("s__work");
    let call = server.next_message();
    client.gateway.send_signal(Signal::TERM);
    assert_eq!(
        client.next_message()["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        1
    );
    call.reply_with_text("finished");
    assert_eq!(client.next_message().text(), "finished");
}

#[test]
fn crash_is_reported_with_the_stderr_tail_and_secrets_scrubbed() {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    let env =
        TestEnvironment::new(&format!("{}env.API_KEY = 'open-sesame'", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let call = server.next_message();
    call.write_raw(&"stderr:flood\nnoise {\n{\"id\":3,\"level\":\"info\"}\n".repeat(5000));
    call.write_raw("stderr:\u{1b}[31mbad key open-sesame\n");
    client.assert_echo_works("s");
    call.write_raw("stderr:\u{1b}[31mbad key open-sesame\n");
    call.simulate_crash();
    assert_contains_all(
        client.next_message().expect_tool_error(),
        &["`s`", "exit status: 3", r"\u{1b}[31mbad key [secret]"],
    );

    client.gateway.wait_for_nth_log("server `s` is ready", 2);
    client.gateway.wait_for_log("will be started again");
    let log = client.gateway.log_text();
    assert!(!log.contains("open-sesame") && !log.contains('\u{1b}') && log.lines().count() < 1000);
}

#[test]
fn failing_server_is_restarted_with_exponential_backoff() {
    let env = TestEnvironment::new(
        "[servers.s]\ncommand = 'sh'\nargs = ['-c', 'echo >> starts; exit 1']\nprotocol = 'legacy'",
    );
    let started = std::time::Instant::now();
    let gateway = env.start_gateway();
    assert_contains_all(&gateway.wait_for_log("could not be started"), &["exit status: 1"]);
    wait_until(|| std::fs::read(env.path("starts")).unwrap().len() >= 5);
    assert!(started.elapsed().as_millis() >= 100 + 200 + 400 + 800);
}

#[test]
fn draining_gateway_is_unready_and_aborts_calls_after_drain_timeout() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "listen = {{ shutdown_delay = '3s', drain_timeout = '100ms' }}\n{}",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let _pending_call = server.next_message();
    client.gateway.send_signal(Signal::TERM);
    client.gateway.wait_for_log("stopping");
    wait_until(|| http::request(&client.gateway.address(), "GET /readyz", &[], "").status == 503);
    client.assert_echo_works("s");
    assert_contains_all(&client.next_message().raw, &["is stopping", "may have run"]);
    client.gateway.wait_for_log("aborted 1 in-flight requests after `drain_timeout`");
    assert!(client.gateway.child.lock().unwrap().wait().unwrap().success());
    assert_eq!(
        Vec::from_iter(env.list_audit_records(&[]).iter().map(|call| call["outcome"].clone())),
        ["cancelled", "ok"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn grandchild_in_a_new_session_does_not_outlive_a_killed_gateway() {
    let env =
        TestEnvironment::new(&SIGTERM_IGNORING_SERVER.replace("sleep 60 &", "setsid sleep 60 &"));
    let mut client = TestClient::start(&env, Transport::Stdio, Era::Legacy);
    assert_eq!(client.call_tool("s__echo", json!({ "text": "up" })).text(), "up");
    let pids = env.read_file("pids");
    assert!(pids.split_whitespace().all(is_running));
    client.gateway.send_signal(Signal::KILL);
    wait_until(|| !pids.split_whitespace().any(is_running));
}
