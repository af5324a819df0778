//! The `add`, `remove`, `secret` and `doctor` commands.

use std::{io::Write, process::Stdio};

use crate::harness::*;

fn set_secret(env: &TestEnvironment, name: &str, value: &str) -> bool {
    let mut child = env
        .build_command(&["secret", "set", name])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(value.as_bytes()).unwrap();
    child.wait().unwrap().success()
}

#[test]
fn server_is_added_by_command_url_or_json() {
    let env = TestEnvironment::empty();
    env.run_expect_success(&["add", "s", "-e", "API_KEY=a=b", "--", "${trunkline}", "sample"]);
    assert_eq!(env.run_expect_success(&["call", "s__add", r#"{"a":1,"b":2}"#]), "3\n");
    env.run_expect_success(&[
        "add",
        "--transport",
        "sse",
        "web",
        "https://a.example/sse",
        "-H",
        "X-Team: blue",
    ]);
    env.run_expect_success(&["add", "--transport", "STDIO", "loud", "--", "x", "y"]);
    env.run_expect_success(&["add", "bare", r#"{"command": "x", "disabled": true}"#]);
    let snippet = r#""gh": {"command": "x", "env": {"TOKEN": "<YOUR_TOKEN>"}},"#;
    assert_contains_all(
        &env.run_expect_success(&["add", snippet]),
        &["trunkline secret set gh.TOKEN"],
    );
    env.run_expect_success(&["add", r#"{"mcpServers": {"whole": {"url": "https://b.example"}}}"#]);
    assert_contains_all(
        &env.read_file("gateway.toml"),
        &[
            "transport = \"sse\"",
            "X-Team = \"blue\"",
            "enabled = false",
            "${secret:s.API_KEY}",
            "[servers.whole]",
        ],
    );
    assert_eq!(
        (env.run_for_exit_code(&["add", "s", "y"]), env.run_expect_success(&["secret", "list"])),
        (2, "s.API_KEY\n".into())
    );
}

#[test]
fn server_is_removed_unless_the_config_still_references_it() {
    let env = TestEnvironment::new(
        "# head\n[servers.a]\ncommand = 'x'\n[servers.b]\ncommand = 'x'\n[[limits]]\ntools = ['b/*']\nconcurrent = 1\n",
    );
    env.run_expect_success(&["remove", "a"]);
    assert_contains_all(
        &env.run_for_stderr(&["remove", "b"]),
        &["Nothing was removed", "no server named `b`"],
    );
    assert!(env.read_file("gateway.toml").starts_with("# head\n[servers.b]"));
    env.write_config("[servers.a]\ncommand = 'x'");
    env.run_expect_success(&["remove", "a"]);
    env.run_expect_success(&["check"]);
}

#[test]
fn secret_is_sealed_applied_without_restart_and_not_overwritten_when_corrupt() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env =
        TestEnvironment::new(&format!("{}headers.X = '${{secret:key}}'", server.config_toml("s")));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.gateway.wait_for_log("run `trunkline secret set key`");
    assert!(set_secret(&env, "key", "\u{feff}op$en sesame\r\n"));
    client.gateway.wait_for_log("server `s` is ready");
    client.start_call("s__work");
    assert_eq!(server.next_message().header("x"), Some("op$en sesame"));
    drop(client);
    assert!(!env.read_file("state/secrets/key").contains("sesame"));
    env.write_file("state/secrets/key", "damaged");
    assert_contains_all(&env.run_for_stderr(&["check"]), &["the secret key cannot be read"]);
    assert_eq!(
        (set_secret(&env, "key", "new"), env.read_file("state/secrets/key")),
        (false, "damaged".into())
    );
    assert_eq!(env.run_for_exit_code(&["secret", "remove", "../seal.key"]), 2);
}

#[test]
fn doctor_reports_each_problem_with_its_fix() {
    let sample = "[servers.s]\ncommand = '${trunkline}'\nargs = ['sample']\n";
    let env = TestEnvironment::new(&format!("{sample}allow = ['echo', 'none']"));
    let (exit_code, report, progress) = env.run_command(&["doctor"]);
    assert_contains_all(
        &(report + &progress),
        &["modern (2026-07-28)", "[1/1] s has started", "warning:", "0 errors, 1 warning"],
    );
    assert_eq!(exit_code, 0);
    for (settings, expected_text) in [
        ("deny = ['none']", "`none` matches none of its tools"),
        ("tools.echo.arguments.none = 1", "has no parameter `none`"),
        ("[[rules]]\ntools = ['s/*']\nwhen = 'args.none'\naction = 'deny'", "reads `args.none`"),
        ("[servers.t]\ncommand = 'no-such-program'", "install that program"),
        ("[servers.t]\nurl = 'http://127.0.0.1:1'", "check its `url`"),
        ("[servers.t]\nurl = '${UNSET}'", "set it, or give a default"),
    ] {
        env.write_config(&format!("{sample}{settings}"));
        let (exit_code, report, _) = env.run_command(&["doctor", "--json"]);
        assert_contains_all(&report, &[expected_text]);
        assert_eq!((exit_code, &Message::new(&report)["servers"][0]["tools"]), (1, &json!(4)));
    }
}
