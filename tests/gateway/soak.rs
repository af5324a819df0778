//! A soak test: many calls mixed with crashes, hangs, disconnects, cancellations and reloads.
//!
//! `SOAK_CALLS` sets the number of calls and `SOAK_SEED` sets the random seed.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::harness::*;

const CLIENT_COUNT: usize = 24;

#[derive(Clone, Copy, PartialEq, Debug)]
enum CallBehavior {
    Reply,
    Progress,
    Hang,
    Crash,
    Cancel,
    Disconnect,
}

/// The outcomes that a client can observe. `ABANDONED` means that it cancelled or disconnected.
const ANSWERED: u8 = 1;
const NOT_RUN: u8 = 2;
const FAILED: u8 = 3;
const ABANDONED: u8 = 4;

struct SoakTest {
    seed: usize,
    next_call: AtomicUsize,
    /// How many times a server has received each call.
    run_counts: Vec<AtomicU8>,
    outcomes: Vec<AtomicU8>,
}

impl SoakTest {
    /// Returns the server index and the behaviour of `call`, derived from the seed.
    fn plan_call(&self, call: usize) -> (usize, CallBehavior) {
        let digest = <sha2::Sha256 as sha2::Digest>::digest(
            [self.seed.to_le_bytes(), call.to_le_bytes()].concat(),
        );
        let behavior = match u16::from_le_bytes([digest[0], digest[1]]) % 2000 {
            0 => CallBehavior::Crash,
            1..4 => CallBehavior::Hang,
            4..14 => CallBehavior::Cancel,
            14..24 => CallBehavior::Disconnect,
            24..200 => CallBehavior::Progress,
            _ => CallBehavior::Reply,
        };
        (usize::from(digest[2]) % TRANSPORT_ERA_PAIRS.len(), behavior)
    }

    fn handle_call(&self, request: &IncomingMessage) {
        let call = request["params"]["arguments"]["call"].as_u64().unwrap() as usize;
        self.run_counts[call].fetch_add(1, SeqCst);
        match self.plan_call(call).1 {
            CallBehavior::Crash => request.simulate_crash(),
            CallBehavior::Hang => {}
            CallBehavior::Cancel => request.send_progress(1),
            behavior => {
                if behavior == CallBehavior::Progress {
                    request.send_progress(1);
                }
                request.reply_with_text(&call.to_string());
            }
        }
    }

    /// Makes calls on one connection until the shared call counter reaches `end`.
    fn run_client(&self, gateway: &Arc<Gateway>, era: Era, end: usize) {
        let address = gateway.address();
        let mut client = TestClient::connect_as(gateway, era, "", "/mcp");
        let mut idle_connection = None::<TcpStream>;
        while let Ok(call) =
            self.next_call.try_update(SeqCst, SeqCst, |next| (next < end).then_some(next + 1))
        {
            let (server, behavior) = self.plan_call(call);
            let name = format!("s{server}__work");
            let mut meta = json!({ "progressToken": call });
            let mut headers = vec![("mcp-session-id", &*client.session_id)];
            if era == Era::Modern {
                meta["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
                meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
                headers = vec![
                    ("mcp-protocol-version", "2026-07-28"),
                    ("mcp-method", "tools/call"),
                    ("mcp-name", &name),
                ];
            }
            let body = json!({ "jsonrpc": "2.0", "id": call, "method": "tools/call", "params": { "name": name, "arguments": { "call": call }, "_meta": meta } }).to_string();
            let stream = match idle_connection.take() {
                Some(mut stream) => {
                    stream
                        .write_all(
                            http::format_request(&address, "POST /mcp", &headers, &body).as_bytes(),
                        )
                        .unwrap();
                    stream
                }
                None => http::send_request(&address, "POST /mcp", &headers, &body),
            };
            self.outcomes[call].store(ABANDONED, SeqCst);
            if behavior == CallBehavior::Disconnect {
                continue;
            }
            let mut messages = http::Response::read(stream.try_clone().unwrap())
                .expect("a reply is lost")
                .peekable();
            if let Some(progress) = messages.next_if(|message| message["id"].is_null()) {
                assert_eq!(progress["params"]["progressToken"], call);
                if behavior == CallBehavior::Cancel {
                    if era == Era::Legacy {
                        client.send_notification(
                            "notifications/cancelled",
                            json!({ "requestId": call }),
                        );
                    }
                    continue;
                }
            }
            let [reply] = &Vec::from_iter(messages)[..] else {
                panic!("call {call} does not have exactly one reply")
            };
            assert_eq!(reply["id"], call, "{}", reply.raw);
            let client_outcome = match reply["result"]["isError"] == true {
                false => {
                    assert_eq!(reply.text(), call.to_string());
                    ANSWERED
                }
                true if reply.text().contains("not run") => NOT_RUN,
                true => FAILED,
            };
            self.outcomes[call].store(client_outcome, SeqCst);
            idle_connection = Some(stream);
        }
    }

    fn compare_with_journal(&self, env: &TestEnvironment) {
        let mut list =
            env.build_command(&["audit", "list", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut is_recorded = vec![false; self.run_counts.len()];
        for line in BufReader::new(list.stdout.take().unwrap()).lines() {
            let record = Message::new(&line.unwrap());
            let call = record["arguments"]["call"].as_u64().unwrap() as usize;
            let outcome = record["outcome"].as_str().unwrap();
            let client_outcome = self.outcomes[call].load(SeqCst);
            assert!(
                !std::mem::replace(&mut is_recorded[call], true),
                "recorded twice: {}",
                record.raw
            );
            assert!(["ok", "error", "timeout", "cancelled"].contains(&outcome), "{}", record.raw);
            assert!(
                client_outcome == ABANDONED || (outcome == "ok") == (client_outcome == ANSWERED),
                "{}",
                record.raw
            );
            assert!(outcome != "ok" || self.run_counts[call].load(SeqCst) == 1, "{}", record.raw);
        }
        assert!(list.wait().unwrap().success());
        for (call, is_recorded) in is_recorded.into_iter().enumerate() {
            let run_count = self.run_counts[call].load(SeqCst);
            let client_outcome = self.outcomes[call].load(SeqCst);
            assert!(
                run_count <= u8::from(is_recorded && client_outcome != NOT_RUN),
                "call {call} ran {run_count} times"
            );
            assert!(is_recorded || client_outcome == ABANDONED, "call {call} is not recorded");
        }
    }
}

fn read_env_setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_reply_is_lost_duplicated_or_misrouted_and_the_journal_agrees() {
    let call_count = read_env_setting("SOAK_CALLS", 8000);
    let zeros = || (0..call_count).map(|_| AtomicU8::new(0)).collect();
    let soak = Arc::new(SoakTest {
        seed: read_env_setting("SOAK_SEED", 1),
        next_call: 0.into(),
        run_counts: zeros(),
        outcomes: zeros(),
    });
    let servers = TRANSPORT_ERA_PAIRS.map(|(transport, era)| {
        let server = MockServer::new(transport, era);
        let soak = soak.clone();
        server.set_handler("tools/call", move |request| soak.handle_call(request));
        for method in ["CLOSED", "notifications/cancelled"] {
            server.set_handler(method, |_| {});
        }
        server
    });
    // Each generation of the configuration replaces one of the servers.
    let build_config = |generation: usize| {
        let server_toml = |(index, server): (usize, &MockServer)| {
            format!(
                "{}timeout = '2s'\n{}.GENERATION = '{}'\n",
                server.config_toml(&format!("s{index}")),
                if server.transport == Transport::Stdio { "env" } else { "headers" },
                (generation + index) / TRANSPORT_ERA_PAIRS.len()
            )
        };
        format!(
            "audit.record = 'arguments'\n{}",
            String::from_iter(servers.iter().enumerate().map(server_toml))
        )
    };
    let env = TestEnvironment::new(&build_config(0));
    let gateway = env.start_gateway();
    let mut generations = 1..;
    gateway.allow_log(" WARN ");
    let count_descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", gateway.child.lock().unwrap().id()))
            .unwrap()
            .count()
    };
    let usage = [1, 2, 3, 4].map(|quarter| {
        let end = call_count * quarter / 4;
        std::thread::scope(|threads| {
            let clients = Vec::from_iter(
                [Era::Legacy, Era::Modern].repeat(CLIENT_COUNT / 2).into_iter().map(|era| {
                    let soak = &soak;
                    let gateway = &gateway;
                    threads.spawn(move || soak.run_client(gateway, era, end))
                }),
            );
            while !clients.iter().all(|client| client.is_finished()) {
                gateway.reload_config(&env, &build_config(generations.next().unwrap()));
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        (gateway.read_memory_mib("VmRSS"), count_descriptors())
    });
    gateway.send_signal(rustix::process::Signal::TERM);
    assert!(gateway.child.lock().unwrap().wait().unwrap().success());

    let outcomes = [ANSWERED, NOT_RUN, FAILED, ABANDONED].map(|client_outcome| {
        soak.outcomes.iter().filter(|stored| stored.load(SeqCst) == client_outcome).count()
    });
    println!(
        "{} reloads; answered, not run, failed, abandoned: {outcomes:?}; MiB and descriptors: {usage:?}",
        generations.start - 1
    );
    assert!(outcomes[0] > call_count / 2);
    assert!(
        usage[3].0 <= usage[0].0 + 16 && usage[3].1 <= usage[0].1 + 4 * CLIENT_COUNT,
        "{usage:?}"
    );
    soak.compare_with_journal(&env);
    assert_eq!(env.verify_journal(&[]).0, 0);
}
