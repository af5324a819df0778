//! Reloading of the configuration while the gateway runs.

use std::{
    fs,
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::harness::*;

#[test]
fn clients_are_notified_only_when_their_list_changes() {
    for (client_transport, era) in TRANSPORT_ERA_PAIRS {
        let server = MockServer::new(Transport::Stdio, Era::Legacy);
        let env = TestEnvironment::new(&server.config_toml("s"));
        let mut client = TestClient::start(&env, client_transport, era);
        client.list_tool_names();
        client.listen_for_notifications(json!({ "toolsListChanged": true }));
        env.write_config(&format!("{}timeout = '1m'", server.config_toml("s")));
        client.gateway.wait_for_log("reloaded");
        client.assert_echo_works("s");

        env.write_config(&format!("{}deny = ['work']", server.config_toml("s")));
        assert_eq!(client.next_message()["method"], "notifications/tools/list_changed");
        assert_eq!(client.list_tool_names(), ["s__echo"]);
        assert_eq!(client.call_tool("s__work", json!({}))["error"]["code"], -32602);
        assert_eq!(server.count_received("START"), 1);
    }
}

#[test]
fn removed_server_completes_its_calls_and_then_stops() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.start_call("s__work");
    let call = server.next_message();
    env.write_config("[servers]");
    client.gateway.wait_for_log("reloaded");
    assert_eq!((client.list_tool_names().len(), server.count_received("EXIT")), (0, 0));
    call.reply_with_text("finished");
    assert_eq!(client.next_message().text(), "finished");
    wait_until(|| server.count_received("EXIT") == 1);
}

#[test]
fn unchanged_limit_keeps_its_bucket() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let build_config =
        |rate| format!("{}[[limits]]\ntools = ['*']\nrate = '{rate}'\n", server.config_toml("s"));
    let env = TestEnvironment::new(&build_config("1/h"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.assert_echo_works("s");
    env.write_config(&format!(
        "[[limits]]\ntools = ['s/work']\nconcurrent = 1\n{}",
        build_config("1/h")
    ));
    client.gateway.wait_for_log("reloaded");
    assert_contains_all(
        client.call_tool("s__echo", json!({})).expect_tool_error(),
        &["Rate limit"],
    );
    env.write_config(&build_config("2/h"));
    client.gateway.wait_for_nth_log("reloaded", 2);
    client.assert_echo_works("s");
}

#[test]
fn invalid_empty_or_missing_config_is_not_applied() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&server.config_toml("s"));
    let mut client = TestClient::start(&env, Transport::Http, Era::Legacy);
    env.write_config("[servers.s]\ncomand = 'x'");
    client.gateway.wait_for_log("gateway.toml:2: unknown key `comand`");
    env.write_config("");
    client.gateway.wait_for_log("the file is empty");
    fs::remove_file(env.path("gateway.toml")).unwrap();
    client.gateway.wait_for_log("cannot read the file");
    client.assert_echo_works("s");
    env.write_config("[servers]");
    client.gateway.wait_for_log(" INFO reloaded");
    assert!(client.list_tool_names().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn partially_written_config_never_drops_a_deny() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    let env = TestEnvironment::new(&format!("{}deny = ['work']", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.assert_echo_works("s");
    let mut file = fs::File::create(env.path("gateway.toml")).unwrap();
    file.write_all(server.config_toml("s").as_bytes()).unwrap();
    let paused = std::time::Instant::now();
    while paused.elapsed().as_millis() < 1500 {
        assert_eq!(client.list_tool_names(), ["s__echo"]);
    }
    file.write_all(b"deny = ['work', 'echo']").unwrap();
    drop(file);
    client.gateway.wait_for_log("reloaded");
    assert!(client.list_tool_names().is_empty());
}

#[test]
fn changed_secret_file_is_applied_to_its_server() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}headers.Authorization = '${{file:token}}'",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.wait_for_log("server `s` is disabled");
    for (round, token) in ["first", "second"].into_iter().enumerate() {
        fs::write(env.path("token"), token).unwrap();
        client.gateway.wait_for_nth_log("reloaded", round + 1);
        client.start_call("s__work");
        assert_eq!(server.next_message().header("authorization"), Some(token));
    }
}

#[cfg(unix)]
#[test]
fn sighup_reloads_the_config() {
    let env = TestEnvironment::new("[servers]");
    let gateway = env.start_gateway();
    gateway.address();
    gateway.send_signal(rustix::process::Signal::HUP);
    gateway.wait_for_log("reloaded");
    assert_eq!(http::request(&gateway.address(), "GET /healthz", &[], "").status, 200);
}

/// Reloads 100 times under load. Each reload changes the tool list, and every second one replaces a
/// server that has calls in flight.
fn assert_reloads_lose_no_call(save_config: fn(&TestEnvironment, &str, usize)) {
    let unchanged = MockServer::new(Transport::Http, Era::Legacy);
    let replaced = MockServer::new(Transport::Stdio, Era::Modern);
    let build_config = |round: usize| {
        let a = unchanged.config_toml("a");
        let b = replaced.config_toml("b");
        format!("{a}tools.work.name = 'v{round}'\n{b}env.ROUND = '{}'\n", round / 2)
    };
    let env = TestEnvironment::new("");
    save_config(&env, &build_config(0), 0);
    let mut observer = TestClient::start(&env, Transport::Http, Era::Modern);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        for era in [Era::Legacy, Era::Modern] {
            let mut client =
                TestClient::connect(&observer.gateway, Transport::Http, era, json!({}));
            let is_done = &is_done;
            threads.spawn(move || {
                // The loop is bounded so that a panic in the main thread cannot leave it running.
                for _ in (0..4000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                    for server in ["a", "b"] {
                        client.assert_echo_works(server);
                    }
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
        }
        for round in 1..=100 {
            save_config(&env, &build_config(round), round);
            observer.gateway.wait_for_nth_log("reloaded", round);
            assert!(observer.list_tool_names().contains(&format!("a__v{round}")));
        }
        is_done.store(true, Ordering::SeqCst);
    });
    assert_eq!(unchanged.count_received("initialize"), 1);
    wait_until(|| (replaced.count_received("START"), replaced.count_received("EXIT")) == (51, 50));
}

#[test]
fn hundred_in_place_writes_lose_no_call() {
    assert_reloads_lose_no_call(|env, text, _| env.write_config(text));
}

#[test]
fn hundred_renames_lose_no_call() {
    assert_reloads_lose_no_call(|env, text, _| {
        fs::write(env.path("new"), text).unwrap();
        fs::rename(env.path("new"), env.path("gateway.toml")).unwrap();
    });
}

/// Kubernetes updates a ConfigMap this way: the file is a symlink whose target passes through a
/// symlink to a directory.
#[cfg(unix)]
#[test]
fn hundred_symlink_swaps_lose_no_call() {
    assert_reloads_lose_no_call(|env, text, round| {
        let replace_symlink = |target: &str, name: &str| {
            std::os::unix::fs::symlink(target, env.path("link")).unwrap();
            fs::rename(env.path("link"), env.path(name)).unwrap();
        };
        fs::create_dir(env.path(&format!("..{round}"))).unwrap();
        fs::write(env.path(&format!("..{round}/gateway.toml")), text).unwrap();
        replace_symlink(&format!("..{round}"), "..data");
        match round.checked_sub(1) {
            Some(previous_round) => {
                fs::remove_dir_all(env.path(&format!("..{previous_round}"))).unwrap()
            }
            None => replace_symlink("..data/gateway.toml", "gateway.toml"),
        }
    });
}
