//! The `explain` command.

use crate::harness::*;

const CONFIG: &str = r#"[servers.db]
url = "${UNSET_IN_CI}"
deny = ["drop"]
read_tools = ["query"]
[profiles.dev]
groups = ["dev"]
allow = ["db/query", "db/write", "db/resource:db://open/*"]
[profiles.reads]
groups = ["*"]
read_only = true
deny = ["db/resource:*"]
[[rules]]
tools = ["db/write"]
action = "ask"
[[rules]]
tools = ["db/query"]
when = 'args.sql.contains("drop")'
action = "deny"
"#;

#[test]
fn explain_reports_the_deciding_line_without_secrets_or_servers() {
    let env = TestEnvironment::new(&format!("{CONFIG}{}", api_key_toml("ci", &["dev"])));
    for (arguments, decision, line) in [
        (&["db/drop"][..], "deny", 3),
        (&["db/write", "--groups", "other"], "deny", 10),
        (&["db/write", "--caller", "ci"], "ask", 12),
        (&["db/write", "--caller", "ci", "--profile", "reads"], "deny", 10),
        (&["db/other", "--caller", "ci", "--profile", "dev"], "deny", 7),
        (&["db/query", "--groups", "other", "--profile", "dev"], "deny", 5),
        (&["db/query", r#"{"sql":"drop"}"#], "deny", 15),
        (&["db/query", r#"{"sql":"select"}"#, "--groups", "other"], "allow", 8),
        (&["db/resource:db://open/a", "--caller", "ci"], "allow", 7),
        (&["db/resource:db://open/../a", "--caller", "ci"], "deny", 11),
        (&["db/Resource:db://open/a", "--caller", "ci"], "allow", 7),
    ] {
        let (exit_code, report, stderr) =
            env.run_command(&[&["explain", "--json", "--expect", decision], arguments].concat());
        assert_eq!(
            (exit_code, &Message::new(&report)["line"]),
            (0, &json!(line)),
            "{arguments:?}: {report}{stderr}"
        );
    }
    let (exit_code, stdout, stderr) = env.run_command(&["explain", "db/drop", "--expect", "allow"]);
    assert_eq!(
        (exit_code, &*stdout),
        (1, "deny: db/drop for local\n  gateway.toml:3: server `db` denies `drop`\n")
    );
    assert_contains_all(&stderr, &["expected allow"]);
    for invalid_arguments in [
        &["explain", "dv/drop"][..],
        &["explain", "db__drop"],
        &["explain", "db/drop", "--caller", "key:cj"],
    ] {
        assert_eq!(env.run_for_exit_code(invalid_arguments), 2);
    }
}

#[test]
fn explain_queries_the_server_when_read_only_hint_decides() {
    let server = MockServer::new(Transport::Stdio, Era::Modern);
    server.stub_method("tools/list", json!({ "tools": [{ "name": "look", "annotations": { "readOnlyHint": true } }, { "name": "work" }] }));
    let env = TestEnvironment::new(&format!(
        "{}[profiles.reads]\ngroups = ['*']\nread_only = true",
        server.config_toml("s")
    ));
    assert_eq!(env.run_for_exit_code(&["explain", "s/look", "--expect", "allow"]), 0);
    assert_eq!(env.run_for_exit_code(&["explain", "s/work", "--expect", "deny"]), 0);
    assert_eq!(server.count_received("START"), 1);
}
