//! Output and exit codes of the CLI commands.

use std::{io::Write, process::Stdio};

use crate::harness::*;

fn create_default_environment() -> TestEnvironment {
    TestEnvironment::new(include_str!("../../gateway.toml"))
}

#[test]
fn default_config_serves_the_sample_server() {
    let env = create_default_environment();
    assert_eq!(env.run_for_exit_code(&["check", "--strict"]), 0);
    assert_contains_all(
        &env.run_for_stdout(&["tools"]),
        &["sample__echo", "sample/add", "Add two numbers."],
    );
    assert_eq!(
        Message::new(&env.run_for_stdout(&["tools", "--json"]))["tools"][0]["name"],
        "sample__echo"
    );
    let sum = env.run_command(&["call", "sample__add", r#"{"a":100000000000000000000,"b":1}"#]);
    assert_eq!(sum, (0, "100000000000000000001\n".into(), String::new()));
}

#[test]
fn commented_settings_in_the_default_config_are_valid() {
    let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines =
        include_str!("../../gateway.toml").lines().map(|line| line.trim_start_matches("# "));
    let env = TestEnvironment::new(&lines.filter(is_setting).collect::<Vec<_>>().join("\n"));
    assert_eq!(env.run_for_exit_code(&["check", "--strict", "--no-secrets"]), 0);
    let (exit_code, _, warnings) = env.run_command(&["check"]);
    assert_contains_all(&warnings, &["server `github` is disabled", "GITHUB_TOKEN"]);
    assert_eq!((exit_code, env.run_for_exit_code(&["check", "--strict"])), (0, 2));
}

#[test]
fn call_exit_code_reflects_the_outcome() {
    let env = create_default_environment();
    let get_exit_code = |args: &[&str]| env.run_for_exit_code(&[&["call"], args].concat());
    assert_eq!(
        [
            get_exit_code(&["sample__add"]),
            get_exit_code(&["none"]),
            get_exit_code(&["sample__add", "{"])
        ],
        [1, 1, 2]
    );
    let echoed = env.run_for_stdout(&["call", "sample__echo", r#"{"text":"a\n\u001b[2Jb"}"#]);
    assert_eq!(echoed, "a\n\\u{1b}[2Jb\n");
    assert_contains_all(
        &env.run_for_stdout(&["call", "--json", "sample__echo", r#"{"text":"\ud800"}"#]),
        &[r#""text":"\ud800""#],
    );
}

#[test]
fn invalid_config_exits_with_code_2_from_every_command() {
    let env = TestEnvironment::new("[servers.a]\ncomand = 'x'");
    for args in [&["serve"][..], &["stdio"], &["check"], &["tools"], &["call", "x"]] {
        let (exit_code, stdout, stderr) = env.run_command(args);
        assert_eq!((exit_code, &*stdout), (2, ""));
        assert_contains_all(
            &stderr,
            &["gateway.toml:2", "unknown key `comand`", "did you mean `command`?"],
        );
    }
    assert_eq!(Message::new(&env.run_for_stdout(&["check", "--json"]))["errors"][0]["line"], 2);
}

#[test]
fn non_loopback_listen_address_is_rejected() {
    let (exit_code, _, stderr) =
        create_default_environment().run_command(&["serve", "--listen", "0.0.0.0:0"]);
    assert_eq!(exit_code, 2);
    assert_contains_all(&stderr, &["is not a loopback address"]);
}

#[test]
fn stdio_ignores_the_config_in_the_working_directory() {
    let env = create_default_environment();
    let get_exit_code = |command| {
        env.build_command(&[command]).env_remove("TRUNKLINE_CONFIG").output().unwrap().status.code()
    };
    assert_eq!((get_exit_code("check"), get_exit_code("stdio")), (Some(0), Some(2)));
}

#[test]
fn requests_piped_into_stdio_are_answered_before_it_exits() {
    let env = create_default_environment();
    let mut child = env
        .build_command(&["stdio"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let requests = [
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"sample__wait","arguments":{"seconds":1}}}"#,
    ];
    child.stdin.take().unwrap().write_all(requests.join("\r\n").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_contains_all(&String::from_utf8(output.stdout).unwrap(), &["2025-06-18", "Waited 1 s."]);
}
