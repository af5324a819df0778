//! The `install` and `uninstall` commands.

use crate::harness::*;

const CURSOR_PATH: &str = ".cursor/mcp.json";
const CURSOR_CONFIG: &str = r#"// my servers
{
	"theme": "dark", // stays
	"mcpServers": {
		// about a
		"a": {"command": "a", /* inside */ "env": {"API_KEY": "k3y-of-a", "T": "${env:T}"}}, // after a
		"odd": {"url": "ws://x"},
		"b": {"command": "b", "args": ["--token", "t0ken"]},
	},
}
"#;

fn import_cursor_config(contents: impl AsRef<[u8]>) -> TestEnvironment {
    let env = TestEnvironment::empty();
    env.write_file(CURSOR_PATH, contents);
    env.run_expect_success(&["import"]);
    env
}

#[test]
fn uninstall_restores_the_file_byte_for_byte_in_any_encoding() {
    let windows_text = format!("\u{feff}{}", CURSOR_CONFIG.replace('\n', "\r\n"));
    for bytes in [
        CURSOR_CONFIG.into(),
        windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows_text.into_bytes(),
    ] {
        let env = import_cursor_config(&bytes);
        assert_contains_all(
            &env.run_expect_success(&["install", "cursor"]),
            &["in place of `a`, `b`", "`odd` stays"],
        );
        let installed = std::fs::read(env.path(CURSOR_PATH)).unwrap();
        let (text, ..) = encoding_rs::UTF_8.decode(&installed);
        assert_contains_all(
            &text,
            &[
                "// my servers",
                "// stays",
                "// about a",
                "// after a",
                "ws://x",
                "--state-dir",
                "${env:T}",
            ],
        );
        assert_eq!((&installed[..2], text.contains("k3y")), (&bytes[..2], false));
        assert_contains_all(
            &env.run_expect_success(&["install", "cursor"]),
            &["Nothing has changed"],
        );
        env.run_expect_success(&["uninstall", "cursor"]);
        assert_eq!(std::fs::read(env.path(CURSOR_PATH)).unwrap(), bytes);
    }
}

#[test]
fn uninstall_keeps_edits_made_after_install() {
    let env = import_cursor_config(CURSOR_CONFIG);
    env.run_expect_success(&["install", "cursor"]);
    env.write_file(
        CURSOR_PATH,
        env.read_file(CURSOR_PATH)
            .replace("dark", "light")
            .replace(r#""odd""#, r#""b": {"command": "mine"}, "odd""#),
    );
    // The installed entry names the state directory that holds the install record.
    assert_contains_all(
        &env.run_expect_success(&["uninstall", "cursor", "--state-dir", "elsewhere"]),
        &["`b` is left as you have it"],
    );
    let text = env.read_file(CURSOR_PATH);
    assert_contains_all(
        &text,
        &["light", "mine", r#""a": {"command": "a", /* inside */"#, "// about a"],
    );
    assert!(!text.contains("trunkline") && !text.contains("t0ken"));
}

#[test]
fn codex_comments_and_other_tables_are_preserved() {
    let env = TestEnvironment::empty();
    let path = ".codex/config.toml";
    let original = "# top\n[mcp_servers.a]\ncommand = 'a' # own\nenv_vars = ['T']\n[mcp_servers.a.env]\nM = 'x'\n\n# other\n[tui]\nx = 1\n";
    env.write_file(path, original);
    env.run_expect_success(&["import"]);
    env.run_expect_success(&["install", "codex"]);
    assert_contains_all(
        &env.read_file(path),
        &["# top", "# other\n[tui]", "env_vars = [\"T\"]", "[mcp_servers.trunkline]"],
    );
    env.write_file(path, env.read_file(path).replace("x = 1", "x = 2"));
    env.run_expect_success(&["uninstall", "codex"]);
    assert_contains_all(&env.read_file(path), &["# top", "# own", "# other"]);
    assert_eq!(
        env.read_file(path).parse::<toml::Table>().unwrap(),
        original.replace("x = 1", "x = 2").parse().unwrap()
    );
}

#[test]
fn dry_run_shows_no_secret_and_writes_nothing() {
    let env =
        import_cursor_config(CURSOR_CONFIG.replace("// about a", r#"// "OLD_TOKEN": "0ld-one""#));
    for command in ["install", "uninstall"] {
        let before = env.read_file(CURSOR_PATH);
        let diff = env.run_expect_success(&[command, "cursor", "--dry-run"]);
        assert_contains_all(&diff, &["@@", "\"trunkline\"", r#""API_KEY": "[secret]""#]);
        assert!(["k3y", "t0ken", "0ld-one"].iter().all(|secret| !diff.contains(secret)), "{diff}");
        assert_eq!(env.read_file(CURSOR_PATH), before);
        env.run_expect_success(&[command, "cursor"]);
    }
}

#[cfg(unix)]
#[test]
fn symlink_and_file_mode_are_preserved_and_the_backup_is_private() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let env = import_cursor_config(CURSOR_CONFIG);
    std::fs::rename(env.path(CURSOR_PATH), env.path("real")).unwrap();
    symlink("../real", env.path(CURSOR_PATH)).unwrap();
    std::fs::set_permissions(env.path("real"), PermissionsExt::from_mode(0o640)).unwrap();
    let report = Message::new(&env.run_expect_success(&["install", "cursor", "--json"]));
    let mode = |name: &str| env.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode("real"), mode(report["changes"][0]["backup"].as_str().unwrap())),
        (0o640, 0o600)
    );
    assert!(env.path(CURSOR_PATH).is_symlink() && env.read_file("real").contains("trunkline"));
}

#[test]
fn remote_install_replaces_no_server_and_uninstall_deletes_a_created_file() {
    let env = import_cursor_config(CURSOR_CONFIG);
    env.run_expect_success(&[
        "install",
        "cursor",
        "--url",
        "https://mcp.example.com/mcp",
        "--key-env",
        "K",
    ]);
    assert_contains_all(
        &env.read_file(CURSOR_PATH),
        &["k3y-of-a", r#""url": "https://mcp.example.com/mcp""#, "Bearer ${env:K}"],
    );
    env.run_expect_success(&[
        "install",
        "gemini",
        "--url",
        "https://mcp.example.com/mcp",
        "--key-secret",
        "work",
    ]);
    assert_eq!(
        Message::new(&env.read_file(".gemini/settings.json"))["mcpServers"]["trunkline"]["args"][4],
        "work"
    );
    env.run_expect_success(&["uninstall", "gemini"]);
    assert!(!env.path(".gemini/settings.json").exists());
}

#[test]
fn install_reports_a_duplicated_project_entry() {
    let env = TestEnvironment::empty();
    let entry = r#"{"mcpServers": {"db": {"command": "db"}}}"#;
    env.write_file("app/.mcp.json", entry);
    env.run_expect_success(&["import", "app/.mcp.json"]);
    assert_contains_all(
        &env.run_expect_success(&["install", "claude-code"]),
        &["`db` will appear twice"],
    );
    assert_eq!(env.read_file("app/.mcp.json"), entry);
}

#[test]
fn install_never_widens_permissions() {
    let env = import_cursor_config(CURSOR_CONFIG);
    env.write_file(".cursor/cli-config.json", r#"{"permissions": {"deny": ["Mcp(a:drop)"]}}"#);
    assert_contains_all(
        &env.run_for_stderr(&["install", "cursor"]),
        &["run `trunkline import` first"],
    );
    env.run_expect_success(&["import"]);
    env.run_expect_success(&["install", "cursor"]);
    env.write_file(
        CURSOR_PATH,
        env.read_file(CURSOR_PATH).replace(r#""stdio","#, r#""stdio","--profile","ro","#),
    );
    env.run_expect_success(&["install", "cursor"]);
    assert_contains_all(&env.read_file(CURSOR_PATH), &[r#""--profile","ro"]"#]);
}
