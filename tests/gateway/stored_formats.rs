//! Data that release 0.1.0 stored must open in every later release.
//!
//! `tests/fixtures/v1/README.md` describes the fixtures. If a test here fails, fix the product:
//! regenerating a fixture would hide the incompatibility.

use std::{
    fs,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crate::harness::{oauth_server::parse_query, *};

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn read_fixture(name: &str) -> String {
    fs::read_to_string(fixture_path(name)).unwrap()
}

fn copy_directory(source: &Path, destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for entry in source.read_dir().unwrap() {
        let entry = entry.unwrap();
        let target = destination.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            copy_directory(&entry.path(), &target);
        } else {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

/// Copies the fixture's configuration and state directory into a new environment.
///
/// A login is bound to its server's URL, so the URLs cannot change. The returned mock is configured
/// as the HTTP proxy, so it receives the requests for those URLs without listening on their port.
fn restore_fixture() -> (TestEnvironment, MockServer) {
    let server = MockServer::new(Transport::Http, Era::Modern);
    server.stub_method("tools/list", read_fixture("tools.json").parse().unwrap());
    let config = read_fixture("gateway.toml");
    let env = TestEnvironment::new(&format!(
        "{config}\n[network]\nproxy = 'http://{}'\n",
        server.address
    ));
    copy_directory(&fixture_path("state"), &env.path("state"));
    (env, server)
}

fn connect_with_key(env: &TestEnvironment, key_name: &str) -> TestClient {
    TestClient::connect_as(&env.start_gateway(), Era::Modern, key_name, "/mcp")
}

#[test]
fn keyed_journal_is_listed_verified_and_extended() {
    let (env, _server) = restore_fixture();
    let expected = Vec::from_iter(
        read_fixture("audit-list.jsonl").lines().map(|line| line.parse::<Value>().unwrap()),
    );
    let records = env.list_audit_records(&[]);
    assert_eq!((records.len(), expected.len()), (5, 5));
    for (record, expected) in records.iter().zip(&expected) {
        // A later release may print more fields.
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(record.get(field), Some(value), "{field}");
        }
    }

    let head = read_fixture("audit-head.txt");
    let options = ["--head", head.trim()];
    let (exit_code, output) = env.verify_journal(&options);
    assert_eq!(exit_code, 0, "{output}");

    env.run_expect_success(&["call", "notes__echo"]);
    assert_eq!(env.list_audit_records(&[]).len(), 6);
    let (exit_code, output) = env.verify_journal(&options);
    assert_eq!(exit_code, 0, "{output}");

    env.write_config(&env.read_file("gateway.toml").replace("made-up key", "different key"));
    assert_eq!(env.verify_journal(&options).0, 1, "the journal verifies only with its own key");
}

#[test]
fn sealed_secret_is_sent_to_its_server() {
    let (env, server) = restore_fixture();
    assert_eq!(env.run_expect_success(&["secret", "list"]), "notes-key\n");
    let mut client = connect_with_key(&env, "ci");
    client.start_call("notes__work");
    assert_eq!(server.next_message().header("x-api-key"), Some("made-up secret value"));
}

#[test]
fn oauth_login_authorizes_calls_and_can_be_refreshed() {
    let (env, server) = restore_fixture();
    let mut client = connect_with_key(&env, "ci");
    client.start_call("tracker__work");
    let call = server.next_message();
    assert_eq!(call.header("authorization"), Some("Bearer fixture-access-token"));

    call.reply_with_status("401 Unauthorized", "www-authenticate: Bearer\r\n", "");
    let refresh = server.next_message();
    let start_line = &refresh.head.as_ref().unwrap().start_line;
    assert_eq!(start_line, "POST http://127.0.0.1:1/token HTTP/1.1");
    let form = parse_query(&refresh.message.raw);
    assert_eq!(
        ["grant_type", "refresh_token", "client_id", "resource"].map(|field| form[field].as_str()),
        ["refresh_token", "fixture-refresh-token", "fixture-client", "http://127.0.0.1:1/tracker"]
    );
    let tokens = r#"{"access_token":"refreshed-access-token"}"#;
    refresh.reply_with_status("200 OK", "content-type: application/json\r\n", tokens);
    let retry = server.next_message();
    assert_eq!(retry.header("authorization"), Some("Bearer refreshed-access-token"));
}

#[test]
fn block_list_denies_its_tool_and_its_caller() {
    let (env, server) = restore_fixture();
    server.stub_method("tools/call", json!({ "content": [{ "type": "text", "text": "done" }] }));
    let mut client = connect_with_key(&env, "ci");
    assert_contains_all(
        client.call_tool("notes__purge", json!({})).expect_tool_error(),
        &["`notes/pur*`", "under review"],
    );
    let mut blocked = TestClient::connect_as(&client.gateway, Era::Modern, "retired", "/mcp");
    assert_contains_all(&blocked.call_tool("notes__echo", json!({})).raw, &["left the team"]);
    assert_eq!(server.count_received("tools/call"), 0);

    // The list also has an entry for a block on this tool that was lifted.
    assert_eq!(client.call_tool("tracker__work", json!({})).text(), "done");
}

/// The fixture's bucket was emptied at `EMPTIED_AT`. It regains one call per day, and its `burst`
/// is so large that it takes 107 years to fill. A gateway that ignored the file would admit the
/// whole burst.
#[test]
fn daily_limit_has_refilled_by_one_call_per_day() {
    /// In seconds since the Unix epoch, rounded down.
    const EMPTIED_AT: u64 = 1_799_533_870;
    const SECONDS_PER_DAY: u64 = 86_400;
    let count_days_since =
        |time: u64| UNIX_EPOCH.elapsed().unwrap().as_secs().saturating_sub(time) / SECONDS_PER_DAY;

    let (env, _server) = restore_fixture();
    let mut client = connect_with_key(&env, "batch");
    let min_admitted = count_days_since(EMPTIED_AT + 1);
    let mut admitted = 0;
    let rejection = loop {
        let reply = client.call_tool("notes__echo", json!({}));
        if reply["result"]["isError"] == true {
            break reply;
        }
        admitted += 1;
        assert!(admitted <= count_days_since(EMPTIED_AT), "{admitted} calls were admitted");
    };
    assert_contains_all(rejection.expect_tool_error(), &["Rate limit", "1 per day"]);
    assert!(admitted >= min_admitted, "{admitted} calls were admitted, expected {min_admitted}");
}

/// Renames a record whose file name contains the digest of a path, from the path that `file` had
/// when the fixture was generated to its path in `env`.
#[cfg(unix)]
fn relocate_record(env: &TestEnvironment, prefix: &str, file: &str) {
    let record_path = |path: &Path| {
        let digest = <sha2::Sha256 as sha2::Digest>::digest(path.to_str().unwrap());
        env.path(&format!("state/hosts/{prefix}-{}.json", hex::encode(&digest[..8])))
    };
    let original_path = Path::new("/tmp/trunkline-fixture").join(file);
    fs::rename(record_path(&original_path), record_path(&env.path(file))).unwrap();
}

#[cfg(unix)]
#[test]
fn install_record_lets_uninstall_restore_the_host_file() {
    let installed = read_fixture("cursor-mcp.jsonc");
    let backup = fixture_path("state/hosts/backups").read_dir().unwrap().next().unwrap().unwrap();
    let original = fs::read_to_string(backup.path()).unwrap();
    let uninstall = |contents: &str| {
        let (env, _server) = restore_fixture();
        relocate_record(&env, "cursor", ".cursor/mcp.json");
        env.write_file(".cursor/mcp.json", contents);
        env.run_expect_success(&["uninstall", "cursor"]);
        env.read_file(".cursor/mcp.json")
    };
    assert_eq!(uninstall(&installed), original);

    // After an edit, the server entry comes from the record instead of the backup.
    let restored = uninstall(&installed.replace("dark", "light"));
    assert_contains_all(&restored, &["light", r#"{"command": "files-server", /* version 1 */"#]);
    assert!(!restored.contains("trunkline"), "{restored}");
}

#[cfg(unix)]
#[test]
fn import_history_identifies_a_server_that_was_edited_since() {
    let (env, _server) = restore_fixture();
    relocate_record(&env, "imported", "gateway.toml");
    let config = env.read_file("gateway.toml").replace("--read-only", "--edited");
    env.write_config(&config);
    env.write_file(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"files": {"command": "files-server", "args": ["--read-only"]}}}"#,
    );
    assert_contains_all(&env.run_expect_success(&["import"]), &["already  files"]);
    assert_eq!(env.read_file("gateway.toml"), config);
}

#[test]
fn lock_file_approves_its_definitions_and_withholds_a_changed_one() {
    let (env, server) = restore_fixture();
    env.write_file("gateway.lock", read_fixture("gateway.lock"));
    env.run_expect_success(&["lock", "--check"]);
    let mut client = connect_with_key(&env, "ci");
    client.assert_echo_works("notes");
    assert_eq!(client.list_tool_names().len(), 6);
    drop(client);

    let changed_tools = read_fixture("tools.json").replace("Runs a job.", "Runs any job.");
    server.stub_method("tools/list", changed_tools.parse().unwrap());
    let (exit_code, diff, _) = env.run_command(&["lock", "--check"]);
    assert_eq!(exit_code, 1);
    assert_contains_all(&diff, &["changed  notes/work", "Runs a job.", "Runs any job."]);
    let tools = env.run_for_stdout(&["tools"]);
    assert!(tools.contains("notes__echo") && !tools.contains("notes__work"), "{tools}");
}

#[test]
fn session_id_restores_the_client_version_capabilities_and_caller() {
    let (env, _server) = restore_fixture();
    let ask_rule = "[[rules]]\ntools = ['notes/work']\naction = 'ask'";
    env.write_config(&(env.read_file("gateway.toml") + ask_rule));
    // A modern client sends no `initialize`, so the fixture's session is the only one.
    let mut client = connect_with_key(&env, "ci");
    client.era = Era::Legacy;
    client.session_id = read_fixture("session-id.txt").trim().into();

    client.call_tool("notes__echo", json!({ "text": "resumed" }));
    let records = env.list_audit_records(&["--outcome", "ok"]);
    let record = records.iter().find(|record| record["arguments"]["text"] == "resumed").unwrap();
    assert_eq!([&record["host"], &record["host_version"]], ["fixture-client", "1.2.3"]);

    // Only a client that declared the elicitation capability is asked for approval.
    client.start_call("notes__work");
    assert_eq!(client.next_message()["method"], "elicitation/create");

    // Only revision 2025-03-26 allows a batch.
    let batch = r#"[{"jsonrpc":"2.0","id":"batched","method":"ping"}]"#;
    assert_eq!(client.send_http("POST", batch).next().unwrap()[0]["result"], json!({}));

    client.authorization = "Bearer key-of-batch".into();
    assert_eq!(client.send_http("POST", batch).status, 404);
}
