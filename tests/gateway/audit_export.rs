//! Export of audit records to stdout and to an OTLP collector.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use opentelemetry_proto::tonic::{
    collector::logs::v1::ExportLogsServiceRequest, common::v1::any_value,
};
use prost::Message as _;

use crate::harness::*;

#[derive(Default)]
struct Collector {
    is_up: AtomicBool,
    lines: Mutex<Vec<String>>,
}

fn start_collector() -> (String, Arc<Collector>) {
    let collector = Arc::new(Collector::default());
    let shared = collector.clone();
    let address = http::spawn_listener(move |stream| {
        let mut reader = BufReader::new(&stream);
        while let Some(head) =
            http::Head::read(&mut reader).filter(|_| shared.is_up.load(Ordering::SeqCst))
        {
            assert_eq!(head.start_line, "POST /v1/logs HTTP/1.1");
            let body = head.read_body(&mut reader).unwrap();
            if body.len() > 100_000 {
                let _ = (&stream).write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n");
                continue;
            }
            let mut export = ExportLogsServiceRequest::decode(&*body).unwrap();
            for record in export.resource_logs.remove(0).scope_logs.remove(0).log_records {
                let Some(any_value::Value::StringValue(line)) = record.body.unwrap().value else {
                    panic!()
                };
                assert_contains_all(
                    &format!("{:?}", record.attributes[0]),
                    &["log.record.uid", Message::new(&line)["id"].as_str().unwrap()],
                );
                shared.lines.lock().unwrap().push(line);
            }
            let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        }
    });
    (format!("[audit]\notlp = 'http://{address}'\n"), collector)
}

fn read_journal_lines(env: &TestEnvironment) -> BTreeSet<String> {
    let texts =
        env.list_journal_files().into_iter().map(|file| std::fs::read_to_string(file).unwrap());
    texts.collect::<String>().lines().map(String::from).collect()
}

#[test]
fn collector_gets_every_record_after_an_outage_and_retention_waits_for_export() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let (audit_config, collector) = start_collector();
    let env = TestEnvironment::new(&format!(
        "{audit_config}retain = '1s'\nfile_size = '2KiB'\n{}",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    for _ in 0..20 {
        client.assert_echo_works("s");
    }
    env.run_command(&["call", "s__echo"]);
    client.gateway.wait_for_log("cannot be exported to otlp");
    client.gateway.wait_for_log("have not been exported to otlp");
    assert_eq!(env.list_audit_records(&[]).len(), 21);
    drop(client);

    let before = read_journal_lines(&env);
    collector.is_up.store(true, Ordering::SeqCst);
    let gateway = env.start_gateway();
    gateway.allow_log("have not been exported to otlp");
    wait_until(|| {
        env.run_command(&["audit", "list", "--json"]) == (0, String::new(), String::new())
    });
    let exported = collector.lines.lock().unwrap().clone();
    assert!(before.is_subset(&exported.iter().cloned().collect()));
    assert_eq!(exported.len(), BTreeSet::from_iter(&exported).len());
}

#[test]
fn record_too_large_for_the_collector_does_not_block_later_records() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let (audit_config, collector) = start_collector();
    collector.is_up.store(true, Ordering::SeqCst);
    let env = TestEnvironment::new(&format!(
        "{audit_config}record = 'arguments'\n{}",
        server.config_toml("s")
    ));
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.call_tool("s__echo", json!({ "text": "x".repeat(200_000) }));
    client.assert_echo_works("s");
    client.gateway.wait_for_log("without arguments and result");
    wait_until(|| collector.lines.lock().unwrap().len() == read_journal_lines(&env).len());
    assert_contains_all(&collector.lines.lock().unwrap()[2], &["s/echo", "shipped_in_part"]);
}

#[test]
fn records_are_written_to_stdout_under_serve_but_not_under_stdio() {
    let server = MockServer::new(Transport::Http, Era::Modern);
    let env = TestEnvironment::new(&format!("audit.stdout = true\n{}", server.config_toml("s")));
    let mut stdio_client = TestClient::start(&env, Transport::Stdio, Era::Modern);
    stdio_client.assert_echo_works("s");
    let mut client = TestClient::start(&env, Transport::Http, Era::Modern);
    client.assert_echo_works("s");
    let expected = read_journal_lines(&env);
    let stdout = client.gateway.child.lock().unwrap().stdout.take().unwrap();
    assert_eq!(
        BufReader::new(stdout)
            .lines()
            .take(expected.len())
            .map(Result::unwrap)
            .collect::<BTreeSet<_>>(),
        expected
    );
    stdio_client.assert_echo_works("s");
}
