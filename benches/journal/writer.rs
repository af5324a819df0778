//! Generates a journal in the format of `docs/audit.md`, independently of the gateway's code.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};

const MAX_FILE_BYTES: usize = 32 << 20;
/// Two replicas, each restarted twice.
const REPLICA_COUNT: u64 = 2;
const RUNS_PER_REPLICA: u64 = 3;
const CALLER_COUNT: u64 = 1000;
const TOOL_COUNT: u64 = 500;
const VERBS: [&str; 5] = ["get", "list", "search", "create", "update"];

struct Chain<'a> {
    directory: &'a Path,
    id: String,
    next_sequence: u64,
    /// The time and the hash of the last record.
    last_record: (u64, String),
    file: Option<(BufWriter<File>, usize)>,
}

fn format_timestamp(micros: u64) -> String {
    humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + Duration::from_micros(micros))
        .to_string()
}

impl Chain<'_> {
    fn append_record(&mut self, time: u64, record_type: &str, fields: &str) -> io::Result<u64> {
        if self.file.as_ref().is_none_or(|(_, bytes)| *bytes >= MAX_FILE_BYTES) {
            let start = time.max(self.last_record.0 + 1);
            let name = format!(
                "{}-{}-{}.jsonl",
                format_timestamp(start).replace(':', ""),
                self.id,
                self.next_sequence
            );
            self.file = Some((
                BufWriter::with_capacity(1 << 20, File::create(self.directory.join(name))?),
                0,
            ));
            let previous = format!(
                r#","previous":"{}","previous_time":"{}""#,
                self.last_record.1,
                format_timestamp(self.last_record.0)
            );
            self.append_record(
                start,
                "file",
                &format!(
                    r#""version":1,"node":"bench:1"{}"#,
                    if self.next_sequence > 0 { &previous } else { "" }
                ),
            )?;
        }
        let time = time.max(self.last_record.0 + 1);
        let contents = format!(
            r#"{{"time":"{}","id":"{}-{}","type":"{record_type}",{fields}"#,
            format_timestamp(time),
            self.id,
            self.next_sequence
        );
        self.last_record = (
            time,
            hex::encode(
                Sha256::new().chain_update(&self.last_record.1).chain_update(&contents).finalize(),
            ),
        );
        if let Some((file, bytes)) = &mut self.file {
            writeln!(file, r#"{contents},"hash":"{}"}}"#, self.last_record.1)?;
            *bytes += contents.len() + 76;
        }
        self.next_sequence += 1;
        Ok(self.next_sequence - 1)
    }
}

pub fn write_journal(
    directory: &Path,
    call_count: u64,
    day_count: u64,
    mut seed: u64,
) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut next_random = move |upper_bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % upper_bound
    };
    let now =
        SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros()
            as u64;
    let run_duration_micros = day_count * 86_400_000_000 / RUNS_PER_REPLICA;
    let calls_per_run = call_count.div_ceil(REPLICA_COUNT * RUNS_PER_REPLICA);
    for index in 0..REPLICA_COUNT * RUNS_PER_REPLICA {
        let mut chain = Chain {
            directory,
            id: format!("{:012x}", next_random(1 << 30) << 8 | index),
            next_sequence: 0,
            last_record: (0, "0".repeat(64)),
            file: None,
        };
        let start = now - (RUNS_PER_REPLICA - index / REPLICA_COUNT) * run_duration_micros;
        let mut pending_outcomes = BinaryHeap::new();
        for call in 0..=calls_per_run {
            let time = if call < calls_per_run {
                start
                    + call * (run_duration_micros / calls_per_run)
                    + next_random(run_duration_micros / calls_per_run)
            } else {
                u64::MAX
            };
            while pending_outcomes.peek().is_some_and(|Reverse((end, _))| *end <= time)
                && let Some(Reverse((end, fields))) = pending_outcomes.pop()
            {
                chain.append_record(u64::min(end, now), "outcome", String::as_str(&fields))?;
            }
            if call == calls_per_run {
                break;
            }
            let (tool, caller) = (
                next_random(TOOL_COUNT).min(next_random(TOOL_COUNT)),
                next_random(CALLER_COUNT).min(next_random(CALLER_COUNT)),
            );
            let common_fields = format!(
                r#""caller":"user-{caller}","tool":"server-{}/{}_item_{tool}""#,
                tool % 25,
                VERBS[tool as usize % 5]
            );
            let intent = format!(
                r#"{common_fields},"caller_kind":"oidc","groups":["staff","team-{}"],"host":"a-host","host_version":"1.2.3","address":"10.0.{}.{}","method":"tools/call","definition_hash":"{:016x}","config_hash":"0123456789abcdef","request_bytes":{}"#,
                caller % 40,
                caller / 250,
                caller % 250,
                tool * 0x0051_7cc1_b727_220a,
                40 + next_random(400),
            );
            let outcome = match next_random(1000) {
                ..8 => "denied",
                8..12 => "limited",
                12..40 => "tool_error",
                40..45 => "error",
                45 => "timeout",
                _ => "ok",
            };
            if matches!(outcome, "denied" | "limited") {
                chain.append_record(
                    time,
                    "call",
                    &format!(
                        r#"{intent},"response_bytes":120,"outcome":"{outcome}","duration_ms":0.020"#
                    ),
                )?;
                continue;
            }
            let sequence = chain.append_record(time, "call", &intent)?;
            let scale = 2000 << next_random(10);
            let duration_micros =
                if outcome == "timeout" { 300_000_000 } else { scale + next_random(scale) };
            let fields = format!(
                r#"{common_fields},"response_bytes":{},"outcome":"{outcome}","duration_ms":{:.3},"call":"{}-{sequence}""#,
                100 + next_random(20_000),
                duration_micros as f64 / 1000.0,
                chain.id
            );
            pending_outcomes.push(Reverse((time + duration_micros, fields)));
        }
        if let Some((file, _)) = &mut chain.file {
            file.flush()?;
        }
    }
    Ok(())
}
