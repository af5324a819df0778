//! `trunkline cost`: prints the token cost of each server, tool and discovery mode.

use super::{
    operations::token_cost::{self, CostReport, ModeCost, ServerCost, ToolCost},
    support::{
        CliError, ConfigLookup, GatewayBuilder, PathOptions, ProfileArgs, catalogs, output,
        table::{
            Column::{Number, Text},
            print_table,
        },
    },
};
use crate::{config::DiscoveryMode, format::format_thousands, secret};

/// Width of the longest bar, in terminal columns.
const BAR_WIDTH: usize = 24;
/// Number of tools that are shown without `--all`.
const DEFAULT_TOOL_COUNT: usize = 10;
const MAX_SERVER_NAME_CHARS: usize = 48;

#[derive(clap::Args)]
pub struct CostArgs {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Show every tool instead of the ten largest
    #[arg(long)]
    all: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &CostArgs) -> Result<(), CliError> {
    let mut builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?
        .with_profile(&args.profile)?;
    let discovery = builder.discovery_mut().clone();
    builder.discovery_mut().mode = DiscoveryMode::All;
    let server_names =
        token_cost::list_usable_servers(&builder.config, args.profile.profile.as_deref());
    let server_names: Vec<&str> = server_names.iter().map(String::as_str).collect();
    catalogs::with_current_view(builder, |view| {
        let report = CostReport::new(view, &discovery, &server_names);
        if args.json {
            output::print(serde_json::json!(report))?;
        } else {
            print_report(&report, args.all)?;
        }
        catalogs::require_any_listing(view)
    })
}

fn print_report(report: &CostReport, show_all_tools: bool) -> Result<(), CliError> {
    let total_tokens = report.servers.iter().map(|server| server.tokens).sum();
    let tool_count = if show_all_tools { usize::MAX } else { DEFAULT_TOOL_COUNT };
    print_servers(&report.servers, total_tokens)?;
    output::print("")?;
    print_tools(&report.tools[..tool_count.min(report.tools.len())], total_tokens)?;
    output::print("")?;
    print_modes(&report.modes)?;
    output::print(
        "\nThese are o200k tokens of names, descriptions, input schemas and instructions.\nWith mode = \"all\", `enabled = false` saves a server's share, and `deny` a tool's.",
    )
}

fn print_servers(servers: &[ServerCost], total_tokens: usize) -> Result<(), CliError> {
    let max_tokens = servers.first().map_or(0, |server| server.tokens);
    let rows = servers.iter().map(|server| {
        [
            secret::sanitize_excerpt(&server.name, MAX_SERVER_NAME_CHARS),
            format_thousands(server.tool_count as u64),
            format_thousands(server.tokens as u64),
            format_percent(server.tokens, total_tokens),
            format_bar(server.tokens, max_tokens),
        ]
    });
    print_table(
        [Text("Server"), Number("Tools"), Number("Tokens"), Number("Share"), Text("")],
        rows,
    )
}

fn print_tools(tools: &[ToolCost], total_tokens: usize) -> Result<(), CliError> {
    let max_tokens = tools.first().map_or(0, |tool| tool.tokens);
    let rows = tools.iter().map(|tool| {
        [
            tool.name.clone(),
            format_thousands(tool.tokens as u64),
            format_percent(tool.tokens, total_tokens),
            format_bar(tool.tokens, max_tokens),
        ]
    });
    print_table([Text("Tool"), Number("Tokens"), Number("Share"), Text("")], rows)
}

fn print_modes(modes: &[ModeCost]) -> Result<(), CliError> {
    let baseline_tokens = modes[0].tokens;
    let max_tokens = modes.iter().map(|mode| mode.tokens).max().unwrap_or(0);
    let rows = modes.iter().map(|mode| {
        let saving = match baseline_tokens.saturating_sub(mode.tokens) {
            0 => String::new(),
            saved_tokens => format_percent(saved_tokens, baseline_tokens),
        };
        [
            format!("{}{}", mode.setting, if mode.is_current { "  (now)" } else { "" }),
            format_thousands(mode.tokens as u64),
            saving,
            format_bar(mode.tokens, max_tokens),
        ]
    });
    print_table([Text("[discovery]"), Number("Tokens"), Number("Saving"), Text("")], rows)
}

fn format_percent(value: usize, total: usize) -> String {
    format!("{:.1}%", value as f64 * 100.0 / total.max(1) as f64)
}

/// Draws a bar in eighths of a column. The length is rounded up, so only a zero `value` has no bar.
fn format_bar(value: usize, max_value: usize) -> String {
    let eighths = (value * BAR_WIDTH * 8).div_ceil(max_value.max(1));
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
