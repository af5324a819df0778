//! The `import` command, which converts the hosts' configuration files.

use crate::harness::*;

fn read_servers(env: &TestEnvironment) -> Value {
    toml::from_str::<Value>(&env.read_file("gateway.toml")).unwrap()["servers"].take()
}

#[test]
fn duplicates_merge_to_the_narrowest_filter_and_import_is_idempotent() {
    let env = TestEnvironment::new("# mine\n[servers.own] # kept\ncommand = 'x'\n\n# the end\n");
    let git = json!({ "command": "uvx", "args": ["mcp-server-git"] });
    let git_entry_with = |key: &str, value: Value| {
        let mut entry = git.clone();
        entry[key] = value;
        entry
    };
    env.write_file(
        ".claude.json",
        json!({ "mcpServers": { "git": git, "own": { "command": "y" } } }).to_string(),
    );
    env.write_file(".claude/settings.json", r#"{"permissions": {"deny": ["mcp__git__git_reset", "Bash(rm:*)"], "ask": ["mcp__git__git_push"]}}"#);
    env.write_file(
        "system/etc/claude-code/managed-settings.json",
        r#"{"deniedMcpServers": [{"serverName": "own"}]}"#,
    );
    env.write_file(
        ".gemini/settings.json",
        json!({ "mcpServers": { "vcs": git_entry_with("includeTools", json!(["a", "b(x)", "c"])) } })
            .to_string(),
    );
    env.write_file(".codex/config.toml", "[mcp_servers.git]\ncommand = 'uvx'\nargs = ['mcp-server-git']\nenabled_tools = ['b', 'c', 'd']\ndisabled_tools = ['c']");
    assert_contains_all(
        &env.run_expect_success(&["import"]),
        &["merged   vcs: as `git`", "as `own-claude-code`", "denies git_reset"],
    );

    let text = env.read_file("gateway.toml");
    let servers = read_servers(&env);
    assert_eq!(
        (&servers["git"]["allow"], &servers["git"]["deny"]),
        (&json!(["b", "c"]), &json!(["git_reset", "c"]))
    );
    assert_eq!(
        (servers.as_object().unwrap().len(), &servers["own-claude-code"]["enabled"]),
        (3, &json!(false))
    );
    assert_contains_all(&text, &["# mine\n[servers.own] # kept", "# the end"]);
    env.run_expect_success(&["explain", "git/b", "--expect", "allow"]);
    assert_contains_all(&text, &["tools = [\"git/git_push\"]\naction = \"ask\""]);
    assert_contains_all(&env.run_expect_success(&["import"]), &["up to date"]);
    assert_eq!(env.read_file("gateway.toml"), text);
}

#[test]
fn allow_list_is_narrowed_and_an_edited_server_is_still_recognized() {
    let env = TestEnvironment::new("[servers.s]\ncommand = 'x'\nallow = ['read_*', 'prompt:*']");
    env.write_file("any.json", r#"{"mcpServers": {"s": {"command": "x", "enabled_tools": ["read_a", "write"]}, "t": {"command": "t", "args": ["old"]}}}"#);
    env.run_expect_success(&["import", "any.json"]);
    assert_eq!(read_servers(&env)["s"]["allow"], json!(["prompt:*", "read_a"]));
    env.write_config(&env.read_file("gateway.toml").replace("old", "new"));
    assert_contains_all(&env.run_expect_success(&["import", "any.json"]), &["already  t"]);
}

#[cfg(unix)]
#[test]
fn values_are_preserved_and_secrets_stay_out_of_the_config_and_the_diff() {
    let env = TestEnvironment::empty();
    let special_characters = r#"a "b" $HOME ${X} $$ = é\"#;
    let script = r#"printf '%s\n' "$1" "$2" "$3" "$PLAIN" "$API_KEY" > seen; exec "$0" sample"#;
    let args = json!([
        "-c",
        script,
        env!("CARGO_BIN_EXE_trunkline"),
        special_characters,
        "~/x",
        "--token=hunter2$"
    ]);
    let entry = json!({ "command": "sh", "args": args, "env": { "PLAIN": special_characters, "API_KEY": format!("s3cret {special_characters}") } });
    env.write_file(
        "claude_desktop_config.json",
        json!({ "mcpServers": { "Ünï/ \"x\"": entry } }).to_string(),
    );
    let output = env.run_expect_success(&["import", "claude_desktop_config.json", "--dry-run"]);
    assert!(!env.path("gateway.toml").exists() && !env.path("state").exists());

    let stdout = env.run_expect_success(&["import", "claude_desktop_config.json"])
        + &output
        + &env.read_file("gateway.toml");
    assert!(!stdout.contains("s3cret") && !stdout.contains("hunter2"), "{stdout}");
    assert_contains_all(&output, &["+[servers.", ".API_KEY}"]);
    assert_contains_all(&env.run_expect_success(&["tools"]), &["Ünï- \"x\"/echo"]);
    assert_eq!(
        env.read_file("seen"),
        format!(
            "{special_characters}\n~/x\n--token=hunter2$\n{special_characters}\ns3cret {special_characters}\n"
        )
    );
}

#[test]
fn remote_servers_and_mcp_remote_wrappers_become_urls() {
    let env = TestEnvironment::empty();
    let args = [
        "-y",
        "mcp-remote@latest",
        "https://a.example/mcp",
        "--header",
        "Authorization:${AUTH}",
        "--ignore-tool",
        "rm*",
    ];
    let wrapper = json!({ "command": "npx", "args": args, "env": { "AUTH": "Bearer t0ken" } });
    let unknown =
        json!({ "command": "npx", "args": ["mcp-remote", "https://b.example/mcp", "--novel"] });
    env.write_file(
        "claude_desktop_config.json",
        json!({ "mcpServers": { "a": wrapper, "b": unknown } }).to_string(),
    );
    env.write_file("x.toml", "[mcp_servers.c]\nurl = 'https://c.example'\nbearer_token_env_var = 'C'\nenv_http_headers = { X = 'Y' }\ntool_timeout_sec = 90");
    env.write_file("y.json", r#"{"servers": {"d": {"url": "unix:///x"}, "e": {"command": "x", "sandboxEnabled": true}, "f": {"url": "http://"}}}"#);
    let report =
        env.run_expect_success(&["import", "claude_desktop_config.json", "x.toml", "y.json"]);
    assert_contains_all(
        &report,
        &[
            "skipped  d: its address",
            "skipped  e: it would lose",
            "skipped  f: `servers.f.url` is not a valid HTTP URL",
        ],
    );
    let servers = read_servers(&env);
    let headers = json!({ "Authorization": "Bearer ${secret:a.Authorization}" });
    assert_eq!(
        servers["a"],
        json!({ "url": "https://a.example/mcp", "headers": headers, "deny": ["[rR][mM]*"] })
    );
    assert_eq!(servers["b"]["command"], "npx");
    assert_eq!(
        servers["c"],
        json!({ "url": "https://c.example", "headers": { "X": "${Y}", "Authorization": "Bearer ${C}" }, "timeout": "1m 30s" })
    );
}

#[test]
fn project_servers_are_imported_only_when_named_and_are_scoped_to_the_project() {
    let env = TestEnvironment::empty();
    let sample_entry = |name: &str| json!({ name: { "command": env!("CARGO_BIN_EXE_trunkline"), "args": ["sample"], "env": { "N": name } } });
    env.write_file("app/.mcp.json", json!({ "mcpServers": sample_entry("app") }).to_string());
    env.write_file("app/src/file", "");
    let projects = json!({ env.path("app").to_str().unwrap(): { "disabledMcpServers": ["all"] } });
    env.write_file(
        ".claude.json",
        json!({ "mcpServers": sample_entry("all"), "projects": projects }).to_string(),
    );
    let run_in_directory = |directory: &str, args: &[&str]| {
        String::from_utf8(
            env.build_command(args).current_dir(env.path(directory)).output().unwrap().stdout,
        )
        .unwrap()
    };
    assert_contains_all(
        &run_in_directory("app", &["import"]),
        &["is this project's own, so it was not read"],
    );
    assert!(read_servers(&env)["app"].is_null());
    run_in_directory("app", &["import", ".mcp.json"]);
    let check_tools_listed = |directory| {
        ["all__echo", "app__echo"]
            .map(|tool| run_in_directory(directory, &["tools"]).contains(tool))
    };
    assert_eq!(
        [check_tools_listed(""), check_tools_listed("app/src")],
        [[true, false], [false, true]]
    );
    let gateway = Gateway::spawn(
        env.build_command(&["serve", "--listen", "127.0.0.1:0"]).current_dir(env.path("app")),
    );
    assert!(
        !TestClient::connect(&gateway.into(), Transport::Http, Era::Modern, json!({}))
            .list_tool_names()
            .contains(&"app__echo".into())
    );
}

#[test]
fn invalid_host_file_is_reported_with_its_line_and_not_modified() {
    let env = TestEnvironment::empty();
    let invalid_json = "{\n \"mcpServers\": {\n  \"a\": {\"command\" \"x\"}}}";
    env.write_file(".cursor/mcp.json", invalid_json);
    env.write_file(
        ".claude.json",
        r#"{"history": "cut \ud83d", "mcpServers": {"b": {"command": "x"}}}"#,
    );
    for args in [&["import"][..], &["install", "cursor"], &["uninstall", "cursor"]] {
        let (exit_code, _, stderr) = env.run_command(args);
        assert_contains_all(&stderr, &["mcp.json:3: this is not valid JSON"]);
        assert_eq!((exit_code, env.read_file(".cursor/mcp.json")), (2, invalid_json.into()));
    }
    assert_eq!(read_servers(&env)["b"]["command"], "x");
}

#[test]
fn project_overrides_denials_and_disabled_servers_are_preserved() {
    let env = TestEnvironment::empty();
    let [project_one, project_two] =
        ["one", "two"].map(|name| env.path(name).to_str().unwrap().to_owned());
    let projects = json!({ &project_one: { "mcpServers": { "fs": { "command": "narrow" } } }, &project_two: { "disabledMcpjsonServers": ["s"] } });
    let user = json!({ "fs": { "command": "wide" }, "t": { "command": "s" } });
    env.write_file(".claude.json", json!({ "mcpServers": user, "projects": projects }).to_string());
    env.write_file(
        "one/.claude/settings.local.json",
        r#"{"permissions": {"deny": ["mcp__t__add"]}}"#,
    );
    env.write_file("two/.mcp.json", r#"{"mcpServers": {"s": {"command": "s"}}}"#);
    for args in [&["import"][..], &["import", "two/.mcp.json"]].repeat(2) {
        env.run_expect_success(args);
    }
    let expected = json!({
        "fs": { "command": "wide", "except_projects": [project_one] },
        "t": { "command": "s", "deny": ["add"], "except_projects": [project_two] },
        "fs-one": { "command": "narrow", "projects": [project_one] },
    });
    assert_eq!(read_servers(&env), expected);
}

#[test]
fn secret_next_to_a_variable_reference_is_detected() {
    let env = TestEnvironment::empty();
    let variables = json!({ "A_KEY": "${K:-hunter2}", "DB": "postgres://${U}:hunter2@h", "AUTH": "${U}:hunter2", "PASSWORD": "your_hunter2" });
    env.write_file(".claude.json", json!({ "mcpServers": { "s": { "command": "s", "args": ["--password", "~hunter2"], "env": variables } } }).to_string());
    env.run_expect_success(&["import"]);
    let output = env.read_file("gateway.toml")
        + &env.run_expect_success(&["install", "claude-code", "--json"]);
    assert!(
        !output.contains("hunter2")
            && env.run_expect_success(&["secret", "list"]).lines().count() == 5,
        "{output}"
    );
    assert_contains_all(&env.read_file(".claude.json"), &[r#""K":"${K:-}""#, r#""U":"${U}""#]);
}
