//! The commands that read the journal: `audit list`, `tail`, `stats` and `export`.

use std::io::{BufRead, BufReader};

use crate::harness::*;

fn start_with_two_callers(settings: &str) -> (TestEnvironment, MockServer, [TestClient; 2]) {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(
        &[
            settings,
            "\n",
            &server.config_toml("s"),
            &api_key_toml("a", &[]),
            &api_key_toml("b", &[]),
        ]
        .concat(),
    );
    let gateway = env.start_gateway();
    (
        env,
        server,
        ["a", "b"].map(|name| TestClient::connect_as(&gateway, Era::Modern, name, "/mcp")),
    )
}

#[test]
fn list_tail_and_stats_agree_across_segments_long_calls_and_the_index() {
    let (env, server, [mut a, mut b]) =
        start_with_two_callers("[audit]\nfile_size = '200KiB'\nrecord = 'arguments'");
    let get_stats = |filters: &[&str]| {
        Message::new(&env.run_for_stdout(&[&["audit", "stats", "--json"], filters].concat()))
    };
    a.start_call("s__work");
    let long_call = server.next_message();
    for count in 0..600 {
        b.call_tool(
            if count % 100 == 0 { "nothing" } else { "s__echo" },
            json!({ "text": "x".repeat(count * 10) }),
        );
    }
    assert_eq!(get_stats(&[])["outcomes"]["running"], 1);
    long_call.reply_with_text("done");
    a.next_message();
    let records = env.list_audit_records(&[]);
    assert_eq!(
        (records.len(), &records[0]["outcome"], &records[0]["caller"]),
        (601, &json!("ok"), &json!("a"))
    );
    let get_time = |index: usize| records[index]["time"].as_str().unwrap();
    for (filters, expected) in [
        (&["--since", get_time(250), "--until", get_time(420)][..], records[250..420].to_vec()),
        (&["--until", get_time(1)], records[..1].to_vec()),
        (&["--since", "1h", "--caller", "key:a"], records[..1].to_vec()),
        (&["--caller", "oidc:a"], Vec::new()),
        (&["--tool", "work"], records[..1].to_vec()),
        (&["--tool", "s/e*", "--outcome", "error"], Vec::new()),
        (&["--outcome", "error,denied"], records[1..].iter().step_by(100).cloned().collect()),
        (&["--until", "2020-01-01"], Vec::new()),
        (&[], records.clone()),
    ] {
        assert!(env.list_audit_records(filters) == expected, "{filters:?}");
        // The first iteration builds the index and the second one reads it.
        for _ in 0..2 {
            assert_eq!(get_stats(filters)["calls"], expected.len(), "{filters:?}");
        }
        let tail_output = env.run_for_stdout(
            &[&["audit", "tail", "--json", "--no-follow", "-n", "150"], filters].concat(),
        );
        assert!(
            tail_output
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                .eq(expected[expected.len().saturating_sub(150)..].to_vec()),
            "{filters:?}"
        );
    }
    let totals = get_stats(&[]);
    assert_eq!(
        [&totals["callers"]["key:b"]["calls"], &totals["tools"]["s/echo"]["outcomes"]["ok"]],
        [600, 594]
    );
    let index_files = Vec::from_iter(
        std::fs::read_dir(env.path("state/audit/index"))
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    std::fs::copy(&index_files[0], &index_files[1]).unwrap();
    std::fs::write(&index_files[2], "damaged").unwrap();
    assert_eq!(*get_stats(&[]), *totals);
    assert_eq!(
        [
            env.run_for_exit_code(&["audit", "list", "--since", "soon"]),
            env.run_for_exit_code(&["audit", "list", "--since", "1h", "--until", "2h"])
        ],
        [2, 2]
    );
}

#[test]
fn tail_prints_each_call_when_it_completes_in_any_process() {
    let (env, server, [mut a, mut b]) = start_with_two_callers("");
    a.assert_echo_works("s");
    a.start_call("s__work");
    let long_call = server.next_message();
    let tail = Gateway::spawn(&mut env.build_command(&["audit", "tail", "--json"]));
    let mut lines = BufReader::new(tail.child.lock().unwrap().stdout.take().unwrap()).lines();
    let mut read_next_call = || {
        let call = Message::new(&lines.next().unwrap().unwrap());
        ["caller", "tool", "outcome"].map(|key| call[key].as_str().unwrap()).join(" ")
    };
    assert_eq!(read_next_call(), "a s/echo ok");
    long_call.reply_with_text("done");
    assert_eq!(read_next_call(), "a s/work ok");
    env.run_command(&["call", "s__echo"]);
    assert_eq!(read_next_call(), "local s/echo ok");
    b.start_call("s__work");
    let _pending_call = server.next_message();
    drop((a, b));
    assert_eq!(read_next_call(), "b s/work unknown");
}

#[test]
fn client_input_is_escaped_for_terminals_and_spreadsheets() {
    let (env, _server, [mut a, _]) = start_with_two_callers("audit.record = 'arguments'");
    let hostile_text = "=cmd|'x'!A1,\"\u{1b}[2J\u{9b}\nnext";
    let meta = json!({ "io.modelcontextprotocol/clientInfo": { "name": hostile_text } });
    a.request(
        "tools/call",
        json!({ "name": "-2+3", "arguments": { "text": hostile_text }, "_meta": meta }),
    );
    let mut stdio_client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    stdio_client.call_tool(hostile_text, json!({}));
    for command in [
        &["list"][..],
        &["list", "--json"],
        &["export"],
        &["export", "--format", "csv"],
        &["stats"],
    ] {
        let stdout = env.run_for_stdout(&[&["audit"], command].concat());
        assert!(
            !stdout.contains(|character: char| character.is_control() && character != '\n')
                && !stdout.contains("\nnext"),
            "{stdout}"
        );
    }
    assert_eq!(env.list_audit_records(&[])[0]["host"], hostile_text);
    assert_eq!(
        [0, 1].map(|_| env.run_for_exit_code(&["audit", "export", "-o", "calls.csv"])),
        [0, 1]
    );
    let rows: Vec<_> = csv::Reader::from_path(env.path("calls.csv"))
        .unwrap()
        .into_records()
        .map(Result::unwrap)
        .collect();
    assert!(rows.len() == 2 && !rows.iter().flatten().any(|cell| cell.starts_with(['=', '-'])));
    assert!(rows[0].iter().any(|cell| cell == "'-2+3"));
}
