//! The `block` and `unblock` commands.

use crate::harness::*;

fn wait_for_blocks(gateway: &Gateway, block_count: usize, occurrence: usize) {
    gateway.wait_for_nth_log(&format!(" {block_count} blocks are in force"), occurrence);
}

#[test]
fn block_denies_a_tool_or_caller_persists_across_restart_and_is_audited() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}{}{}",
        server.config_toml("s"),
        api_key_toml("a", &[]),
        api_key_toml("b", &[])
    ));
    let gateway = env.start_gateway();
    let mut a = TestClient::connect_as(&gateway, Era::Legacy, "a", "/mcp");
    a.assert_echo_works("s");
    env.run_expect_success(&["block", "s/wor*", "--reason", "under review"]);
    wait_for_blocks(&gateway, 1, 1);
    assert_contains_all(
        a.call_tool("s__work", json!({})).expect_tool_error(),
        &["blocked `s/wor*`", "under review"],
    );
    a.assert_echo_works("s");
    env.run_expect_success(&["block", "--caller", "key:a"]);
    drop((a, gateway));

    let gateway = env.start_gateway();
    let [mut a, mut b] =
        ["a", "b"].map(|name| TestClient::connect_as(&gateway, Era::Modern, name, "/mcp"));
    assert_contains_all(&a.call_tool("s__echo", json!({})).raw, &["blocked the caller"]);
    b.assert_echo_works("s");
    assert_contains_all(&env.run_expect_success(&["block"]), &["s/wor*", "under review", "key:a"]);
    env.run_expect_success(&["unblock", "--caller", "key:a"]);
    wait_for_blocks(&gateway, 1, 1);
    a.assert_echo_works("s");
    assert_eq!(server.count_received("tools/call"), 4);
    assert_eq!(env.list_audit_records(&["--outcome", "denied"]).len(), 2);
    let events = Vec::from_iter(env.list_audit_records(&["--events"]).iter().filter_map(|event| {
        event["type"].as_str().filter(|kind| kind.ends_with("block")).map(String::from)
    }));
    assert_eq!(events, ["block", "block", "unblock"]);
    assert_eq!(env.verify_journal(&[]).0, 0);
}

#[test]
fn misspelled_target_is_rejected_and_corrupt_block_list_fails_closed() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!(
        "{}{}",
        server.config_toml("github"),
        api_key_toml("robot", &[])
    ));
    assert_contains_all(&env.run_for_stderr(&["block", "githib/x"]), &["did you mean `github`"]);
    assert_contains_all(
        &env.run_for_stderr(&["block", "--caller", "robt"]),
        &["did you mean `robot`"],
    );
    assert_contains_all(&env.run_for_stderr(&["unblock", "github/x"]), &["there is no block"]);
    env.write_file("state/blocks.json", "{");
    assert_contains_all(&env.run_for_stderr(&["block", "github/x"]), &["blocks.json", "damaged"]);
    let (exit_code, stdout, stderr) = env.run_command(&["call", "github__echo"]);
    assert_contains_all(&(stdout + &stderr), &["cannot tell what is blocked"]);
    assert_eq!(
        (exit_code, server.count_received("tools/call"), &*env.read_file("state/blocks.json")),
        (1, 0, "{")
    );
}
