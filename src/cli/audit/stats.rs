//! `trunkline audit stats`: prints call counts and latencies by tool and by caller.

use serde_json::{Value, json};

use super::{filter::FilterArgs, source::AuditRecords};
use crate::{
    audit::{CallStats, CallSummary, Outcome},
    cli::support::{
        CliError, output, progress,
        table::{
            Column::{self, Number, Text},
            print_table,
        },
    },
    format::{format_milliseconds, format_thousands},
    secret,
};

const MAX_TABLE_ROWS: usize = 15;
const MAX_NAME_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct StatsArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// Print the statistics of every tool and caller as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(records: AuditRecords<'_>, args: StatsArgs) -> Result<(), CliError> {
    let filter = args.filter.into_filter()?;
    let (summary, _) = progress::with_progress(records.progress, || {
        records.source.summarize_calls(&filter, None)
    })?;
    let total = &summary.all;
    let tools = CallSummary::sort_by_call_count(&summary.tools);
    let callers = CallSummary::sort_by_call_count(&summary.callers);
    if args.json {
        let mut report = serialize_stats(total);
        report["tools"] = serialize_groups(&tools);
        report["callers"] = serialize_groups(&callers);
        return output::print(report);
    }

    let outcome_counts: Vec<_> = (Outcome::ALL.into_iter())
        .filter(|outcome| total.outcome_count(*outcome) > 0)
        .map(|outcome| {
            format!("{} {}", format_thousands(total.outcome_count(outcome)), outcome.name())
        })
        .collect();
    if outcome_counts.is_empty() {
        return output::print("0 calls");
    }
    let call_count = format_thousands(total.call_count());
    output::print(format_args!("{call_count} calls: {}", outcome_counts.join(", ")))?;
    print_groups(Text("Tool"), [Number("Median"), Number("95%")], &tools)?;
    // Latency is not recorded by caller, so those two columns are empty.
    print_groups(Text("Caller"), [Number(""), Number("")], &callers)
}

fn print_groups(
    name_column: Column,
    [median_column, p95_column]: [Column; 2],
    groups: &[(&str, &CallStats)],
) -> Result<(), CliError> {
    let columns = [
        name_column,
        Number("Calls"),
        Number("Errors"),
        Number("Refusals"),
        median_column,
        p95_column,
    ];
    let rows = groups.iter().take(MAX_TABLE_ROWS).map(|(name, stats)| {
        [
            secret::sanitize_excerpt(name, MAX_NAME_CHARS),
            format_thousands(stats.call_count()),
            format_thousands(stats.error_count()),
            format_thousands(stats.rejected_count()),
            stats.percentile_ms(0.5).map(format_milliseconds).unwrap_or_default(),
            stats.percentile_ms(0.95).map(format_milliseconds).unwrap_or_default(),
        ]
    });
    output::print("")?;
    print_table(columns, rows)?;
    if groups.len() > MAX_TABLE_ROWS {
        let omitted_count = groups.len() - MAX_TABLE_ROWS;
        output::print(format_args!("… and {omitted_count} more; --json shows all of them"))?;
    }
    Ok(())
}

fn serialize_groups(groups: &[(&str, &CallStats)]) -> Value {
    groups.iter().map(|(name, stats)| (*name, serialize_stats(stats))).collect()
}

fn serialize_stats(stats: &CallStats) -> Value {
    let outcomes = Value::from_iter(
        Outcome::ALL.map(|outcome| (outcome.name(), stats.outcome_count(outcome))),
    );
    let mut report = json!({ "calls": stats.call_count(), "outcomes": outcomes });
    if let Some(median) = stats.percentile_ms(0.5) {
        report["duration_ms"] = json!({
            "p50": median,
            "p95": stats.percentile_ms(0.95),
            "p99": stats.percentile_ms(0.99),
        });
    }
    report
}
