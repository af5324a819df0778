//! Tests that load a whole `gateway.toml` and check the resolved values or the diagnostics.

use std::{fs, path::Path};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{
    Config, ConfigErrors, Diagnostic, DiagnosticKind, Environment, ExecutableError, LockFile,
    StdioConfig, TransportConfig,
    expand::{self, Segment},
};
use crate::{
    protocol::{Json, ListKind},
    secret,
};

fn create_environment() -> Environment {
    let variables = [
        ("HOME", "/home/user"),
        ("PATH", "/bin"),
        ("TOKEN", "t0ken-of-the-test"),
        ("AWS_REGION", "north"),
        ("HTTP_PROXY", "http://proxy.invalid:1"),
        ("HTTPS_PROXY", "http://user:password@proxy.invalid:1"),
    ];
    Environment {
        variables: variables.map(|(name, value)| (name.into(), value.into())).into(),
        project_directory: "/project".into(),
        executable: "/bin/trunkline".into(),
        ..Environment::default()
    }
}

/// Loads `text` from a temporary directory that also contains `files`, given as name and contents.
fn load_with_files(text: impl AsRef<[u8]>, files: &[(&str, &str)]) -> Result<Config, ConfigErrors> {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        fs::write(directory.path().join(name), contents).unwrap();
    }
    let path = directory.path().join("gateway.toml");
    fs::write(&path, text).unwrap();
    Config::load(&path, &create_environment())
}

fn load_config(text: impl AsRef<[u8]>) -> Config {
    load_with_files(text, &[]).unwrap()
}

fn load_first_error(text: impl AsRef<[u8]>) -> Diagnostic {
    load_with_files(text, &[]).unwrap_err().0.remove(0)
}

fn get_stdio_config(config: &Config) -> &StdioConfig {
    match &config.servers[0].connection.transport {
        TransportConfig::Stdio(stdio) => stdio,
        TransportConfig::Http(_) => panic!("the first server has no `command`"),
    }
}

#[test]
fn expands_references() {
    let text = r#"[servers.a]
        command = "${trunkline}"
        args = ["${TOKEN}", "${NONE:-${HOME}/x}", "${file:key}", "${project}", "$${TOKEN} $5 $", "~/src", "~x"]"#;
    let config = load_with_files(text, &[("key", "\u{feff}from-a-file\r\n")]).unwrap();
    let expected = [
        "t0ken-of-the-test",
        "/home/user/x",
        "from-a-file",
        "/project",
        "${TOKEN} $5 $",
        "/home/user/src",
        "~x",
    ];
    let stdio = get_stdio_config(&config);
    assert_eq!(stdio.args.expose(), &expected);
    assert_eq!(stdio.command, Path::new("/bin/trunkline"));
}

#[test]
fn child_process_gets_only_base_and_configured_variables() {
    let text =
        "[servers.a]\ncommand = 'x'\npass_env = ['AWS_*']\nenv_file = '.env'\nenv = { B = 'env' }";
    let env_file = "# note\r\nexport A=\"a b\"\r\nB=file\r\n";
    let config = load_with_files(text, &[(".env", env_file)]).unwrap();
    let stdio = get_stdio_config(&config);
    let variables = stdio.base_env.iter().chain(stdio.env.expose());
    let actual: Vec<_> = variables.map(|(name, value)| format!("{name}={value}")).collect();
    let base = ["HOME=/home/user", "PATH=/bin", "HTTP_PROXY=http://proxy.invalid:1"];
    let configured = ["AWS_REGION=north", "A=a b", "B=env"];
    assert_eq!(actual, [base, configured].concat());
}

#[test]
fn unresolved_reference_disables_only_its_server() {
    let config =
        load_config("[servers.a]\ncommand = 'x'\ndeny = ['${NONE}']\n[servers.b]\ncommand = 'y'");
    assert_eq!(config.servers.iter().map(|server| &server.name).collect::<Vec<_>>(), ["b"]);
    let warning = &config.warnings[0];
    assert_eq!(warning.message, "server `a` is disabled: the variable NONE is not set");
    assert_eq!(warning.line, Some(3));
    assert_eq!(warning.kind, DiagnosticKind::ServerDisabled);
}

#[test]
fn command_name_that_is_not_in_path_reports_the_search_path() {
    let config = load_config("[servers.a]\ncommand = 'no-such-program'");
    let expected = ExecutableError::NotInPath {
        command: "no-such-program".into(),
        search_path: Some("/bin".into()),
    };
    assert_eq!(get_stdio_config(&config).find_executable(), Err(expected));
}

#[test]
fn command_path_that_does_not_exist_is_not_executable() {
    let config = load_config("[servers.a]\ncommand = './no-such-program'");
    let result = get_stdio_config(&config).find_executable();
    assert!(matches!(result, Err(ExecutableError::NotExecutable { .. })), "{result:?}");
}

#[test]
fn encoding_line_endings_and_key_case_do_not_affect_the_result() {
    let plain = "[servers.'Ünï']\ncommand = 'x'\nprotocol = 'legacy'\ntimeout = '5m'\n\
                 [servers.'Ünï'.tools.T]\ndescription = '''a\nb'''\n[[limits]]\ntools = ['*']\nrate = '3/min'\n";
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let uppercase = ["servers", "command", "legacy", "5m", "tools", "description", "limits", "min"]
        .iter()
        .fold(plain.to_owned(), |text, word| text.replace(word, &word.to_uppercase()));
    let variants = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        uppercase.into_bytes(),
    ];
    let expected = load_config(plain);
    for actual in variants.map(load_config) {
        assert_eq!(actual.servers, expected.servers);
        assert_eq!(actual.limits, expected.limits);
    }
}

#[test]
fn error_has_a_line_a_cause_and_a_fix() {
    #[rustfmt::skip]
    let cases = [
        ("alow = []", 3, "unknown key `alow`", "`allow`"),
        ("[telemetri]", 3, "unknown key `telemetri`", "`telemetry`"),
        ("args = 'a b'", 3, "expected a list for `servers.files.args`", "brackets"),
        ("timeout = 30", 3, "expected a string for `servers.files.timeout`", "\"30s\""),
        ("timeout = 'soon'", 3, "`soon` is not a valid duration for `servers.files.timeout`", "\"5m\""),
        ("cwd = \"C:\\Users\"", 3, "not valid TOML", "single quotes"),
        ("cwd =\u{a0}'a'", 3, "not valid TOML", "no-break"),
        ("cwd = 'a'\rargs = []", 3, "not valid TOML", "line endings"),
        ("```", 3, "not valid TOML", "backticks"),
        ("url = 'http://a'", 3, "both `command` and `url`", "keep one"),
        ("headers = { A = 'b' }", 3, "`headers` is for a server with a `url`", "remove"),
        ("args = ['${a b}']", 3, "`servers.files.args` has an invalid reference", "${VAR}"),
        ("Command = 'y'", 3, "`command` appears twice", "lower case"),
        ("prefix = 'a.b'", 3, "not a valid name for `servers.files.prefix`", "letters"),
        ("isolation = 'user'", 3, "not a valid choice for `servers.files.isolation`", "\"session\""),
        ("[servers.b]", 3, "no `command` and no `url`", "add"),
        ("[servers.'b c']\nurl = 'ftp://a'", 4, "`servers.\"b c\".url` is not a valid HTTP URL", "https://"),
        ("[servers.b]\nurl = 'http://a'\n[servers.b.oauth]", 5, "`servers.b.oauth` would send tokens", "https"),
        ("[listen]\naddress = '0.0.0.0:80'", 4, "beyond loopback", "key new"),
        ("[listen]\naddress = '${NONE}'", 4, "NONE is not set", "default"),
        ("[listen]\npublic_url = 'https://a'", 4, "anyone could call", "anonymous = true"),
        ("[listen]\ntls_cert = 'a'", 4, "needs both", "add `tls_key`"),
        ("[listen]\nallowed_origins = ['https://*.a.com']", 4, "not a valid origin", "app.example"),
        ("[profiles.ci]\nallow = ['*']", 3, "profile `ci` has no `groups`", "groups ="),
        ("[profiles.'a b']\ngroups = ['*']", 3, "`a b` is not a valid profile name", "letters"),
        ("[profiles.ci]\ngroups = ['dev-*']", 4, "not a valid group for `profiles.ci.groups`", "full name"),
        ("[auth.keys.a]\nsha256 = 'abc'", 4, "64 hexadecimal", "key new"),
        ("[auth.keys.a]\nexpires = 'soon'", 3, "64 hexadecimal", "key new"),
        ("[auth.keys.local]", 3, "cannot be named", "rename"),
        ("[auth.oidc]\nissuer = 'https://a'", 3, "no `audience`", "public_url"),
        ("[auth.oidc]\nissuer = 'http://a'\naudience = ['x']", 4, "not a valid issuer", "loopback"),
        ("[[rules]]\ntools = ['*']", 3, "no `action`", "deny"),
        ("[[limits]]\ntools = ['*']\nrate = '1/s'\nper = 'group'", 3, "name its groups", "groups ="),
        ("[[limits]]\ntools = ['file/*']\nrate = '1/s'", 4, "no server named `file`", "`files`"),
        ("[[limits]]\ntools = ['*']\nrate = '1/week'", 5, "not a valid rate for `limits.rate`", "30/min"),
        ("[[limits]]\ntools = ['*']\nconcurrent = 0", 5, "`limits.concurrent` is 0, but must be at least 1", "deny"),
        ("[[limits]]\ntools = ['*']", 3, "neither `rate` nor `concurrent`", "rate"),
        ("[limits]\ntools = ['*']", 3, "expected a list for `limits`", "[[limits]]"),
    ];
    for (snippet, expected_line, expected_cause, expected_fix) in cases {
        let error = load_first_error(format!("[servers.files]\ncommand = 'x'\n{snippet}\n"));
        let help = error.help.as_deref().unwrap_or_default();
        assert_eq!(error.line, Some(expected_line), "{snippet}: {error}");
        assert!(error.message.contains(expected_cause), "{snippet}: {error}");
        assert!(help.contains(expected_fix), "{snippet}: {error}");
    }
}

#[test]
fn condition_that_can_never_be_evaluated_does_not_compile() {
    for (condition, expected_cause) in [
        ("args.sql.matches(", "column"),
        ("arg.sql == 1", "`arg` is unknown"),
        ("args.mode == force", "in quotes"),
        ("\"a\" in caller.group", "`groups`"),
        ("args.sql.lower() == \"a\"", "no function `lower`"),
        ("args.sql.matches(\"(\")", "not a regular expression"),
        ("\"yes\"", "true or false"),
        (r#"args.sql.matches("\bdrop")"#, "two backslashes"),
        ("caller.groups.contains(\"a\")", "in caller.groups"),
        ("caller.groups == \"a\"", "in caller.groups"),
        (&"(".repeat(4000), "column"),
        (&("1+".repeat(4000) + "1"), "limit"),
        (&("1+".repeat(60) + "1"), "deep"),
    ] {
        let text = format!("[[rules]]\ntools = ['*']\naction = 'deny'\nwhen = '{condition}'");
        let error = load_first_error(text);
        assert_eq!(error.line, Some(4), "{condition:.50}: {error}");
        assert!(error.message.contains(expected_cause), "{condition:.50}: {error}");
    }
}

#[test]
fn empty_file_is_an_error() {
    assert_eq!(load_first_error("# nothing\n").message, "the file is empty");
}

#[test]
fn empty_servers_table_is_valid() {
    assert!(load_config("[servers]").servers.is_empty());
}

#[test]
fn diagnostics_do_not_quote_values_that_may_be_secret() {
    for snippet in [
        "command = 'x'\nenv = 'KEY=hunter22'",
        "command = 'x'\nenv = { KEY = hunter22 }",
        "command = 'x'\nenv = { 'KEY=hunter22' = '' }",
        "command = 'x'\nenv = { 'KEY=hunter22' = true }",
        "command = 'x'\nenv_file = 'invalid.env'",
        "url = 'https://a'\nheaders = { 'Authorization: Bearer hunter22' = '' }",
        "url = 'https://a'\nheaders = { 'Authorization Bearer hunter22' = '' }",
    ] {
        let files = [("invalid.env", "A=1\nKEY=hunter22 x'")];
        let diagnostics = match load_with_files(format!("[servers.a]\n{snippet}"), &files) {
            Ok(config) => config.warnings,
            Err(ConfigErrors(errors)) => errors,
        };
        assert!(!diagnostics[0].to_string().contains("hunter22"), "{}", diagnostics[0]);
    }
}

#[test]
fn argument_with_a_sensitive_name_is_registered_as_a_secret() {
    let args = "['--token', 'arg-one', '--api-key=arg-two', '-e', 'DB_PASSWORD=arg-three', \
                '-e', 'ZONE=arg-four', '--header Api-Key=arg-five']";
    load_config(format!("[servers.a]\ncommand = 'x'\nargs = {args}"));
    let scrubbed = secret::scrub("arg-one arg-two arg-three arg-four arg-five");
    assert_eq!(scrubbed, "[secret] [secret] [secret] arg-four [secret]");
}

#[test]
fn fingerprint_reports_changed_values_and_ignores_formatting() {
    let old = load_config(
        "[servers.a]\ncommand = 'x'\n[servers.b]\ncommand = 'x'\nargs = ['a', 'b']\n[admin]",
    );
    let new =
        load_config("# note\n[Servers]\nb = { command = 'x', args = ['ab'] }\na.Command = \"x\"");
    let changes: Vec<_> = new.fingerprint.changes_since(&old.fingerprint).collect();
    assert_eq!(changes, ["servers.b", "admin"]);
}

#[test]
fn each_rule_gets_its_own_condition() {
    let format_rule = |when| format!("[[rules]]\ntools = ['*']\naction = 'deny'\n{when}\n");
    let config = load_config(["when = 'args.a'", "", "when = 'args.b'"].map(format_rule).concat());
    let arguments: Vec<_> = config
        .rules
        .iter()
        .map(|rule| Some(rule.when.as_ref()?.variables.arguments[0].as_str()))
        .collect();
    assert_eq!(arguments, [Some("a"), None, Some("b")]);
}

#[test]
fn deny_takes_precedence_over_allow() {
    let config =
        load_config("[servers.a]\ncommand = 'x'\nallow = ['read_*', 'list']\ndeny = ['*secret*']");
    let is_admitted = ["read_a/b", "list", "lists", "read_secret", "read_\nsecret", "write"]
        .map(|tool| config.servers[0].filter.admits(ListKind::Tool, tool));
    assert_eq!(is_admitted, [true, true, false, false, false, false]);
}

#[test]
fn empty_allow_list_admits_nothing() {
    let config = load_config("[servers.a]\ncommand = 'x'\nallow = []");
    assert!(!config.servers[0].filter.admits(ListKind::Tool, "list"));
}

#[test]
fn uri_must_pass_the_filter_in_every_interpretation() {
    let config = load_config(
        "[servers.a]\ncommand = 'x'\n\
         allow = ['resource:x://docs/*', 'Resource:https://Host/my%20files/{name}']\n\
         deny = ['resource:x://docs/key', 'resource:x://docs/é/*']",
    );
    let filter = &config.servers[0].filter;
    for uri in ["x://docs/", "x://docs/a/../b", "x://docs/a%20b?q", "https://Host/my%20files/a"] {
        assert!(filter.admits(ListKind::Resource, uri), "{uri}");
    }
    for uri in [
        "x://docs/../etc",
        "x://docs/%2E%2e/etc",
        "x://docs/%252e%252e/etc",
        "x://docs/..%2fetc",
        r"x://docs/..\etc",
        "x://docs/../etc?/../docs/a",
        "x://docs/a/../key#/../b",
        "x://docs/./key",
        "x://docs//key",
        "x://docs/%6bey",
        "x://docs/k\tey",
        "x://docs/key?x#y",
        "x://docs/key/",
        "x://docs/%C3%A9/a",
    ] {
        assert!(!filter.admits(ListKind::Resource, uri), "{uri}");
    }
    assert!(!filter.admits(ListKind::Tool, "x://docs/a"));
}

#[test]
fn lock_file_has_a_stable_format() {
    let lock = LockFile([("a/t".into(), "{\n}".into()), ("b/t".into(), "1".into())].into());
    let expected =
        "{\n  \"version\": 1,\n  \"tools\": {\n    \"a/t\": {\n    },\n    \"b/t\": 1\n  }\n}\n";
    assert_eq!(lock.to_string(), expected);
}

/// Generates JSON whose strings contain escapes, line breaks and invisible characters.
fn generate_json() -> impl Strategy<Value = serde_json::Value> {
    let string = r#"[a"\\\n\r\u{200b}\u{e0041}é ]{0,6}"#;
    let scalar = prop_oneof![
        string.prop_map(Into::into),
        any::<i64>().prop_map(Into::into),
        Just(serde_json::Value::Null)
    ];
    scalar.prop_recursive(3, 16, 3, move |element| {
        prop_oneof![
            prop::collection::vec(element.clone(), 0..3).prop_map(Into::into),
            prop::collection::vec((string, element), 0..3).prop_map(serde_json::Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lock_file_approves_only_the_recorded_definition(
        description in generate_json(),
        schema in generate_json(),
    ) {
        let to_object = |value| Json::from(&value).value().as_object().unwrap();
        let definition = to_object(json!({ "inputSchema": schema, "description": description }));
        let lock = LockFile([("a/t".into(), LockFile::format_entry(&definition))].into());
        let lock_text = lock.to_string();
        let has_invisible_characters = lock_text.contains(['\u{200b}', '\u{e0041}']);
        prop_assert!(!has_invisible_characters);

        let windows_text = format!("\u{feff}{}", lock_text.replace('\n', "\r\n"));
        let files = [("gateway.lock", windows_text.as_str())];
        let config = load_with_files("[servers.a]\ncommand = 'x'", &files).unwrap();
        let approved_tools = config.servers[0].approved_tools.as_ref().unwrap();
        let reordered = to_object(json!({ "description": description, "inputSchema": schema }));
        prop_assert_eq!(approved_tools.rejection_reason("t", &reordered), None);
        let changed = to_object(json!({ "description": description, "inputSchema": [schema] }));
        prop_assert!(approved_tools.rejection_reason("t", &changed).is_some());
    }

    #[test]
    fn escaped_text_expands_to_itself(text in r"[$\{\}:\-aé]{0,16}") {
        // The unescaped text may be rejected, but must not cause a panic.
        let _ = expand::parse_segments(&text);
        let escaped = expand::escape(&text);
        let expect_literal = |segment| match segment {
            Segment::Literal(text) => text,
            other => panic!("expected a literal, but got {other:?}"),
        };
        let segments = expand::parse_segments(&escaped).unwrap();
        prop_assert_eq!(segments.into_iter().map(expect_literal).collect::<String>(), text);
    }
}
