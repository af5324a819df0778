//! The `run_script` tool: its API, its sandbox and its limits.

use crate::harness::*;

fn start_fixture(settings: &str) -> (TestClient, MockServer, TestEnvironment) {
    let server = MockServer::new(Transport::Stdio, Era::Legacy);
    server.set_tools(&["echo", "work", "hidden", "listed"]);
    let discovery = "[discovery]\nmode = 'search'\nscripts = true\ndirect = ['s/listed']";
    let env = TestEnvironment::new(&format!(
        "{}deny = ['hidden']\n{discovery}\n{settings}",
        server.config_toml("s")
    ));
    (TestClient::start(&env, Transport::Stdio, Era::Legacy), server, env)
}

fn run_script(client: &mut TestClient, code: &str) -> Message {
    client.call_tool("run_script", json!({ "code": code }))
}

#[test]
fn script_combines_tool_results_and_returns_only_its_own_output() {
    let (mut client, server, _env) = start_fixture("max_result_tokens = 300");
    let code = "const all = await Promise.all([1, 2].map(n => tools.s__echo({ n, pad: 'x '.repeat(5000) })));\n\
                console.log('got', all.length); return all.map(one => one.n + one.pad.length)";
    assert_eq!(run_script(&mut client, code).text(), "got 2\n[10001,10002]");
    assert_eq!(run_script(&mut client, "async () => 6 * 7").text(), "42");
    assert_contains_all(&run_script(&mut client, "'word '.repeat(5000)").raw, &["read_result"]);

    client.send_request("tools/call", json!({ "name": "run_script", "arguments": { "code": "return tools.s__work(await tools.s__work())" } }));
    let big_numbers = r#"{"id":123456789012345678901234567890,"text":"12345678901234567890"}"#;
    server.next_message().reply_raw(&format!(r#""result":{{"structuredContent":{big_numbers}}}"#));
    let second = server.next_message();
    assert_contains_all(&second.message.raw, &[big_numbers]);
    second.send_request("mine", "elicitation/create", &json!({ "message": "Sure?" }));
    let input_request = client.next_message();
    client.send_response(&input_request, &json!({ "action": "accept" }));
    second.reply_with_text(server.next_message()["result"]["action"].as_str().unwrap());
    assert_eq!(client.next_message().text(), "accept");
}

#[test]
fn script_tool_calls_are_subject_to_policy() {
    let (mut client, server, _env) =
        start_fixture("[[limits]]\ntools = ['s/echo']\nrate = '1/day'");
    for (code, expected_text) in [
        ("await tools.s__hidden()", "There is no tool"),
        ("await tools.s__listed()", "directly"),
        ("await tools.run_script({ code: '1' })", "There is no tool"),
        ("await tools.s__echo(); await tools.s__echo()", "Rate limit"),
    ] {
        assert_contains_all(run_script(&mut client, code).expect_tool_error(), &[expected_text]);
    }
    assert_eq!(server.count_received("tools/call"), 1);
}

#[test]
fn script_errors_and_output_are_always_reported() {
    let (mut client, _server, _env) = start_fixture("");
    for (code, expected_text) in [
        (
            "[1, 2].forEach(() => tools.s__nothing()); return 'sent'",
            "2 of the script's promises failed",
        ),
        ("async function main() { await tools.s__nothing() }; main()", "There is no tool"),
        ("return { a: tools.s__echo() }", "`await` is missing"),
        ("await tools.s-t__echo()", r#"tools["NAME"]"#),
        ("const a = null;\nreturn a.b", "(line 2)"),
        ("console.log('so far'); for (;;) await tools.s__echo()", "so far\nThe script was stopped"),
    ] {
        assert_contains_all(run_script(&mut client, code).expect_tool_error(), &[expected_text]);
    }
    for (code, expected_text) in [
        (
            "const late = tools.s__nothing(); await tools.s__echo(); return late.catch(() => 'caught')",
            "caught",
        ),
        ("tools.s__echo(); tools.s__echo()", "made 2 tool calls. It returned nothing"),
        ("return JSON.stringify([2n ** 64n])", "[18446744073709551616]"),
        (
            "for (let i = 0; i < 20; i++) console.log('x'.repeat(1e5)); return 1",
            "cut here, at 1 MiB.]\n1",
        ),
    ] {
        assert_contains_all(run_script(&mut client, code).text(), &[expected_text]);
    }
}

#[test]
fn script_has_no_system_access() {
    let (mut client, _server, _env) = start_fixture("");
    let code = "return [typeof require, typeof process, typeof fetch, typeof std, typeof os, await import('os').catch(() => 'undefined')].join()";
    assert_eq!(run_script(&mut client, code).text(), ["undefined"; 6].join(","));
    let env_without_scripts = TestEnvironment::new("[discovery]\nmode = 'search'");
    assert_eq!(
        run_script(
            &mut TestClient::start(&env_without_scripts, Transport::Stdio, Era::Modern),
            "1"
        )["error"]["code"],
        -32602
    );
}

#[test]
fn runaway_script_is_stopped_and_does_not_block_other_calls() {
    let (mut client, server, _env) = start_fixture("");
    for (code, expected_text) in [
        ("const f = () => f() + 1; f()", "stack"),
        (
            "const all = []; for (;;) all.push('x'.repeat(1 << 20) + all.length, new ArrayBuffer(1 << 20))",
            "memory",
        ),
        ("await new Promise(() => {})", "never happen"),
        ("return (", "SyntaxError"),
        ("for (;;) await tools.s__echo()", "at most 100 tool calls"),
    ] {
        assert_contains_all(run_script(&mut client, code).expect_tool_error(), &[expected_text]);
    }
    assert_eq!(server.count_received("tools/call"), 100);
    for code in ["for (;;) try { for (;;); } catch {}", "for (;;) await null"] {
        client.send_request(
            "tools/call",
            json!({ "name": "run_script", "arguments": { "code": code } }),
        );
    }
    client.assert_echo_works("s");
    for _ in 0..2 {
        assert_contains_all(client.next_message().expect_tool_error(), &["stopped", "5 s"]);
    }
}

#[test]
fn cancelling_a_script_cancels_its_calls() {
    let (mut client, server, _env) = start_fixture("");
    let id = client.send_request(
        "tools/call",
        json!({ "name": "run_script", "arguments": { "code": "await tools.s__work()" } }),
    );
    let call = server.next_message();
    client.cancel_request(id);
    server.expect_cancellation(&call);
}
