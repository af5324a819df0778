//! The audit queries, run against the copy of every replica's journal in PostgreSQL.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    time::SystemTime,
};

use bytes::Bytes;
use tokio_postgres::{Row, types::Type};

use super::{
    call::RecordedCall,
    filter::CallFilter,
    summary::{BUCKETS_PER_DOUBLING, CallSummary, GroupKey},
};
use crate::{
    audit::{
        directory::JournalDirectory,
        outcome::Outcome,
        postgres::{PostgresClient, SqlParameters},
        record::{RecordKind, RecordPrefix, is_valid_chain_id, parse_prefix, parse_record_id},
        timestamp::Timestamp,
    },
    config::Config,
    protocol::{Json, Object},
    storage,
};

const PAGE_ROW_COUNT: usize = 500;
/// Selects the columns that [`parse_call_row`] reads.
const SELECT_CALLS: &str = "SELECT time, chain, node, outcome, intent, ending FROM trunkline_calls";
/// A [`CallFilter`] in SQL. [`PostgresStore::query_filtered`] binds `$1` to `$5`.
const FILTER_CONDITION: &str = "time >= $1 AND time < $2
    AND ($3 IS NULL OR caller = $3 OR caller_kind || ':' || caller = $3)
    AND ($4 IS NULL OR tool = ANY ($4))
    AND (cardinality($5) = 0 OR outcome = ANY ($5))";

/// For each chain id, the number of the last record that has been seen, or -1.
pub type ChainOffsets = HashMap<String, i64>;

/// Every method blocks the thread.
pub struct PostgresStore {
    client: PostgresClient,
}

impl PostgresStore {
    /// Returns `None` if `audit.postgres_url` is not set.
    pub fn from_config(config: &Config) -> Option<PostgresStore> {
        Some(PostgresStore { client: PostgresClient::from_config(config)? })
    }

    /// Writes all records back into the segment files that they came from, for `verify` to check.
    pub fn copy_to_directory(&self, directory: &JournalDirectory) -> io::Result<()> {
        let statement = format!(
            "SELECT chain, number, line FROM trunkline_records WHERE (chain, number) > ($1, $2)
            ORDER BY chain, number LIMIT {PAGE_ROW_COUNT}"
        );
        storage::create_private_directory(directory.path())?;
        let mut last_chain_id = String::new();
        let mut last_number = 0i64;
        let mut writer: Option<BufWriter<File>> = None;
        loop {
            let page_start: &SqlParameters =
                &[(&last_chain_id, Type::TEXT), (&last_number, Type::INT8)];
            let rows = self.client.query(&statement, page_start)?;
            for row in &rows {
                let chain_id: String = row.get("chain");
                let line: &str = row.get("line");
                let prefix = parse_prefix(line.as_bytes()).unwrap_or(RecordPrefix {
                    time: Timestamp::default(),
                    number: 0,
                    kind: RecordKind::Other,
                });
                if prefix.kind == RecordKind::File || chain_id != last_chain_id {
                    // The column is not trusted, and must not be able to name another directory.
                    let safe_id = if is_valid_chain_id(&chain_id) { &chain_id } else { "0" };
                    let path = directory.segment_path(safe_id, prefix.number, prefix.time);
                    if let Some(mut previous) = writer.replace(BufWriter::new(File::create(path)?))
                    {
                        previous.flush()?;
                    }
                }
                if let Some(writer) = &mut writer {
                    writeln!(writer, "{line}")?;
                }
                last_chain_id = chain_id;
                last_number = row.get("number");
            }
            if rows.len() < PAGE_ROW_COUNT {
                return writer.map_or(Ok(()), |mut writer| writer.flush());
            }
        }
    }

    pub(super) fn for_each_call(
        &self,
        filter: &CallFilter,
        mut on_call: impl FnMut(RecordedCall) -> io::Result<()>,
    ) -> io::Result<()> {
        let statement = format!(
            "{SELECT_CALLS} WHERE {FILTER_CONDITION} AND (time, chain) > ($6, $7)
            ORDER BY time, chain LIMIT {PAGE_ROW_COUNT}"
        );
        let tools = self.find_matching_tools(filter)?;
        let mut last_time = SystemTime::UNIX_EPOCH;
        let mut last_chain_id = String::new();
        loop {
            let page_start: &SqlParameters =
                &[(&last_time, Type::TIMESTAMPTZ), (&last_chain_id, Type::TEXT)];
            let rows = self.query_filtered(&statement, filter, tools.as_deref(), page_start)?;
            rows.iter().map(parse_call_row).try_for_each(&mut on_call)?;
            let Some(last_row) = rows.get(PAGE_ROW_COUNT - 1) else { return Ok(()) };
            last_time = last_row.get("time");
            last_chain_id = last_row.get("chain");
        }
    }

    /// Returns the latest call first.
    pub(super) fn find_recent_calls(
        &self,
        filter: &CallFilter,
        max_count: usize,
    ) -> io::Result<Vec<RecordedCall>> {
        let statement = format!(
            "{SELECT_CALLS} WHERE {FILTER_CONDITION}
            ORDER BY time DESC, chain DESC LIMIT {max_count}"
        );
        let tools = self.find_matching_tools(filter)?;
        let rows = self.query_filtered(&statement, filter, tools.as_deref(), &[])?;
        Ok(rows.iter().map(parse_call_row).collect())
    }

    pub(super) fn find_call(&self, id: &str) -> io::Result<Option<RecordedCall>> {
        let Some((chain_id, number)) = parse_record_id(id) else { return Ok(None) };
        let rows = self.client.query(
            &format!("{SELECT_CALLS} WHERE chain = $1 AND number = $2"),
            &[(&chain_id, Type::TEXT), (&(number as i64), Type::INT8)],
        )?;
        Ok(rows.first().map(parse_call_row))
    }

    pub(super) fn list_events(&self, filter: &CallFilter) -> io::Result<Vec<Bytes>> {
        // The first condition repeats that of the partial index `trunkline_events_by_time`.
        let statement = format!(
            "SELECT line FROM trunkline_records
            WHERE type NOT IN ('call', 'outcome') AND type <> 'file' AND {FILTER_CONDITION}
            ORDER BY time"
        );
        let rows = self.query_filtered(&statement, filter, None, &[])?;
        Ok(rows.iter().map(|row| row.get::<_, String>("line").into()).collect())
    }

    /// Computes in SQL the groups and the buckets of [`CallSummary::add_call`].
    pub(super) fn summarize_calls(&self, filter: &CallFilter) -> io::Result<CallSummary> {
        let statement = format!(
            "SELECT minute, tool_name, caller_id, outcome, bucket, count(*) AS call_count FROM (
                SELECT
                    floor(date_part('epoch', time) / 60)::bigint AS minute,
                    caller_kind || ':' || caller AS caller_id,
                    outcome,
                    CASE WHEN strpos(tool, '/resource:') > 0
                        THEN split_part(tool, '/', 1) || '/resource:'
                        ELSE coalesce(tool, '')
                    END AS tool_name,
                    CASE WHEN duration_ms IS NOT NULL
                        THEN floor(ln(greatest(duration_ms * 1000, 1)) / ln(2) * $6)::integer
                    END AS bucket
                FROM trunkline_calls WHERE {FILTER_CONDITION}
            ) AS calls
            GROUP BY GROUPING SETS (
                (minute, outcome, bucket), (tool_name, outcome, bucket), (caller_id, outcome)
            )"
        );
        let tools = self.find_matching_tools(filter)?;
        let resolution: &SqlParameters = &[(&BUCKETS_PER_DOUBLING, Type::FLOAT8)];
        let mut summary = CallSummary::default();
        for row in self.query_filtered(&statement, filter, tools.as_deref(), resolution)? {
            let key = if let Some(minute) = row.get::<_, Option<i64>>("minute") {
                GroupKey::Minute(minute as u32)
            } else if let Some(tool) = row.get("tool_name") {
                GroupKey::Tool(tool)
            } else {
                GroupKey::Caller(row.get::<_, Option<&str>>("caller_id").unwrap_or_default())
            };
            let bucket = row.get::<_, Option<i32>>("bucket").map(|bucket| bucket as u8);
            let call_count = row.get::<_, i64>("call_count") as u64;
            summary.add_to_group(key, parse_outcome_column(&row), bucket, call_count);
        }
        Ok(summary)
    }

    /// Reads the current end of every chain.
    pub(super) fn read_chain_offsets(&self) -> io::Result<ChainOffsets> {
        self.read_chain_offsets_where("TRUE")
    }

    /// Returns the calls that have ended since `offsets`, sorted by time, and advances `offsets`.
    pub(super) fn poll_ended_calls(
        &self,
        filter: &CallFilter,
        offsets: &mut ChainOffsets,
    ) -> io::Result<Vec<RecordedCall>> {
        let statement = format!(
            "{SELECT_CALLS} WHERE {FILTER_CONDITION} AND chain = $6 AND number IN (
                SELECT coalesce(call, number) FROM trunkline_records
                WHERE chain = $6 AND number > $7 AND number <= $8 AND outcome IS NOT NULL
            )"
        );
        let active_chains =
            self.read_chain_offsets_where("shipped_at > now() - interval '5 minutes'")?;
        let mut calls = Vec::new();
        for (chain_id, last_number) in active_chains {
            let seen_number = offsets.insert(chain_id.clone(), last_number).unwrap_or(-1);
            if seen_number >= last_number {
                continue;
            }
            let range: &SqlParameters =
                &[(&chain_id, Type::TEXT), (&seen_number, Type::INT8), (&last_number, Type::INT8)];
            let rows = self.query_filtered(&statement, filter, None, range)?;
            let new_calls = rows.iter().map(parse_call_row);
            calls.extend(new_calls.filter(|call| filter.matches_start_record(&call.start_record)));
        }
        calls.sort_by_key(|call| call.time);
        Ok(calls)
    }

    fn read_chain_offsets_where(&self, condition: &'static str) -> io::Result<ChainOffsets> {
        let statement = format!(
            "SELECT chain, (
                SELECT coalesce(max(number), -1) FROM trunkline_records WHERE chain = chains.chain
            ) AS last_number
            FROM trunkline_chains AS chains WHERE {condition}"
        );
        let rows = self.client.query(&statement, &[])?;
        Ok(rows.iter().map(|row| (row.get("chain"), row.get("last_number"))).collect())
    }

    /// Expands the filter's tool pattern into a list of names, because PostgreSQL has no globs.
    /// Returns `None` if the filter has no pattern.
    fn find_matching_tools(&self, filter: &CallFilter) -> io::Result<Option<Vec<String>>> {
        if filter.tool.is_none() {
            return Ok(None);
        }
        let statement = format!(
            "SELECT DISTINCT tool FROM trunkline_records
            WHERE type = 'call' AND tool IS NOT NULL AND {FILTER_CONDITION}"
        );
        // The start record of a forwarded call has no outcome to filter by.
        let any_outcome = CallFilter { outcomes: Vec::new(), ..filter.clone() };
        let rows = self.query_filtered(&statement, &any_outcome, None, &[])?;
        let names = rows.iter().map(|row| row.get::<_, String>("tool"));
        Ok(Some(names.filter(|name| filter.matches_tool(name)).collect()))
    }

    /// Runs a `statement` that contains [`FILTER_CONDITION`]. `extra_parameters` start at `$6`.
    fn query_filtered(
        &self,
        statement: &str,
        filter: &CallFilter,
        tools: Option<&[String]>,
        extra_parameters: &SqlParameters,
    ) -> io::Result<Vec<Row>> {
        let since = SystemTime::from(filter.since);
        let until = SystemTime::from(filter.until);
        let outcomes: Vec<_> = filter.outcomes.iter().map(|outcome| outcome.name()).collect();
        let filter_parameters: &SqlParameters = &[
            (&since, Type::TIMESTAMPTZ),
            (&until, Type::TIMESTAMPTZ),
            (&filter.caller, Type::TEXT),
            (&tools, Type::TEXT_ARRAY),
            (&outcomes, Type::TEXT_ARRAY),
        ];
        self.client.query(statement, &[filter_parameters, extra_parameters].concat())
    }
}

fn parse_outcome_column(row: &Row) -> Outcome {
    Outcome::from_name(row.get("outcome")).unwrap_or(Outcome::Unknown)
}

fn parse_call_row(row: &Row) -> RecordedCall {
    let parse_record = |column: &str| Object::parse(row.get::<_, Option<String>>(column)?.into());
    RecordedCall {
        time: row.get::<_, SystemTime>("time").into(),
        node: row.get::<_, Option<&str>>("node").map_or(Json::from_static("null"), Json::string),
        outcome: parse_outcome_column(row),
        start_record: parse_record("intent").unwrap_or_default(),
        outcome_record: parse_record("ending"),
    }
}
