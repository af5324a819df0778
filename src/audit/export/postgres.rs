//! Exports records to PostgreSQL. A record's id is its row's key, so a repeated export is ignored.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_postgres::types::Type;

use crate::{
    audit::{
        postgres::PostgresClient, record::parse_record_id, segment::ChainFiles,
        timestamp::Timestamp,
    },
    config::Config,
    protocol::{Object, Value},
};

/// The view `trunkline_calls` treats a chain as ended 30 seconds after its last report.
const LIVENESS_REPORT_INTERVAL: Duration = Duration::from_secs(10);

const INSERT_RECORDS: &str = "
WITH batch AS (
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) AS batch
    (chain, number, time, type, caller_kind, caller, tool, outcome, duration_ms, call, line, node)
), chains AS (
    INSERT INTO trunkline_chains (chain, node, shipped_at)
    SELECT chain, max(node), now() FROM batch GROUP BY chain
    ON CONFLICT (chain) DO UPDATE
    SET node = coalesce(excluded.node, trunkline_chains.node), shipped_at = now()
)
INSERT INTO trunkline_records
    (chain, number, time, type, caller_kind, caller, tool, outcome, duration_ms, call, line)
SELECT chain, number, time, type, caller_kind, caller, tool, outcome, duration_ms, call, line
FROM batch
ON CONFLICT DO NOTHING";

const UPDATE_LIVE_CHAINS: &str = "
INSERT INTO trunkline_chains (chain, alive_at) SELECT unnest($1), now()
ON CONFLICT (chain) DO UPDATE SET alive_at = now()";

pub struct PostgresSink {
    client: PostgresClient,
    liveness_reported_at: Mutex<Option<Instant>>,
}

/// A batch of records with one array per column, as `unnest` takes them.
#[derive(Default)]
struct RecordColumns<'a> {
    chain_ids: Vec<String>,
    numbers: Vec<i64>,
    times: Vec<SystemTime>,
    kinds: Vec<String>,
    caller_kinds: Vec<Option<String>>,
    callers: Vec<Option<String>>,
    tools: Vec<Option<String>>,
    outcomes: Vec<Option<String>>,
    durations_ms: Vec<Option<f64>>,
    start_record_numbers: Vec<Option<i64>>,
    lines: Vec<&'a str>,
    nodes: Vec<Option<String>>,
}

impl PostgresSink {
    /// Returns `None` if `audit.postgres_url` is not set.
    pub fn from_config(config: &Config) -> Option<PostgresSink> {
        let client = PostgresClient::from_config(config)?;
        Some(PostgresSink { client, liveness_reported_at: Mutex::default() })
    }

    /// Inserts `lines` in one statement. A damaged line is skipped and stays only in the journal.
    pub fn insert_records(&self, lines: &[Bytes]) -> io::Result<()> {
        let mut columns = RecordColumns::default();
        for line in lines {
            columns.push_line(line);
        }
        self.client.execute(
            INSERT_RECORDS,
            &[
                (&columns.chain_ids, Type::TEXT_ARRAY),
                (&columns.numbers, Type::INT8_ARRAY),
                (&columns.times, Type::TIMESTAMPTZ_ARRAY),
                (&columns.kinds, Type::TEXT_ARRAY),
                (&columns.caller_kinds, Type::TEXT_ARRAY),
                (&columns.callers, Type::TEXT_ARRAY),
                (&columns.tools, Type::TEXT_ARRAY),
                (&columns.outcomes, Type::TEXT_ARRAY),
                (&columns.durations_ms, Type::FLOAT8_ARRAY),
                (&columns.start_record_numbers, Type::INT8_ARRAY),
                (&columns.lines, Type::TEXT_ARRAY),
                (&columns.nodes, Type::TEXT_ARRAY),
            ],
        )
    }

    /// Reports which chains are live, so that their unfinished calls show as `running` instead of
    /// `unknown`.
    pub fn report_live_chains_if_due(&self, chains: &[Arc<ChainFiles>]) -> io::Result<()> {
        let mut reported_at = self.liveness_reported_at.lock();
        if reported_at.is_some_and(|time| time.elapsed() <= LIVENESS_REPORT_INTERVAL) {
            return Ok(());
        }
        let live_chain_ids: Vec<&str> =
            chains.iter().filter(|chain| chain.is_live).map(|chain| &*chain.id).collect();
        self.client.execute(UPDATE_LIVE_CHAINS, &[(&live_chain_ids, Type::TEXT_ARRAY)])?;
        *reported_at = Some(Instant::now());
        Ok(())
    }
}

impl<'a> RecordColumns<'a> {
    /// Appends one row. Returns `None`, and appends nothing, if `line` is not a valid record.
    fn push_line(&mut self, line: &'a Bytes) -> Option<()> {
        let fields = Object::parse(line.clone())?;
        // PostgreSQL's `text` cannot hold NUL. In `line` itself, NUL is escaped.
        let get_text = |key| Some(fields.get_str(key)?.replace('\0', "\u{fffd}"));
        let kind = get_text("type")?;
        let id = fields.get_str("id")?;
        let (chain_id, number) = parse_record_id(&id)?;
        let time = Timestamp::from_line(line)?;
        let line = str::from_utf8(line).ok()?;
        let start_record_number =
            fields.get_str("call").and_then(|id| Some(parse_record_id(&id)?.1 as i64));

        self.chain_ids.push(chain_id.into());
        self.numbers.push(number as i64);
        self.times.push(time.into());
        self.kinds.push(kind);
        self.caller_kinds.push(get_text("caller_kind"));
        self.callers.push(get_text("caller"));
        self.tools.push(get_text("tool").or_else(|| get_text("asked_for")));
        self.outcomes.push(get_text("outcome"));
        self.durations_ms.push(fields.get("duration_ms").and_then(Value::as_f64));
        self.start_record_numbers.push(start_record_number);
        self.lines.push(line);
        self.nodes.push(get_text("node"));
        Some(())
    }
}
