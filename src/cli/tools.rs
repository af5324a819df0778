//! `trunkline tools`: lists the tools that the gateway exposes.

use super::support::{
    CliError, ConfigLookup, GatewayBuilder, PathOptions, ProfileArgs, catalogs, output, table,
};
use crate::{
    gateway::View,
    protocol::{Era, Json, Object},
    secret,
};

const MAX_CELL_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct ToolsArgs {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Print the tool definitions and their server/tool identities as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &ToolsArgs) -> Result<(), CliError> {
    let builder = GatewayBuilder::load(paths, ConfigLookup::WorkingDirectoryFirst)?
        .with_profile(&args.profile)?;
    catalogs::with_current_view(builder, |view| {
        if args.json {
            print_definitions(view)?;
        } else {
            print_summaries(view)?;
        }
        catalogs::require_any_listing(view)
    })
}

fn print_definitions(view: &View) -> Result<(), CliError> {
    let definitions: Vec<Json> =
        view.tools.values().map(|route| view.build_definition(route, Era::Modern)).collect();
    let identities: serde_json::Value =
        view.tools.iter().map(|(name, route)| (name.to_string(), route.identity())).collect();
    let report = Object::new()
        .with("tools", Json::array(&definitions))
        .with("identities", Json::from(&identities));
    output::print(report.to_json())
}

/// The columns are the exposed name, the identity that patterns match, `read` for a read-only tool, and
/// the first line of the description.
fn print_summaries(view: &View) -> Result<(), CliError> {
    table::print_rows(view.tools.iter().map(|(name, route)| {
        let definition = route.item.definition(Era::Modern).value().as_object().unwrap_or_default();
        let description = definition.get_str("description").unwrap_or_default();
        let summary = description.trim().lines().next().unwrap_or_default();
        [
            name.to_string(),
            secret::sanitize_excerpt(&route.identity(), MAX_CELL_CHARS),
            if route.item.is_read_only { "read" } else { "-" }.into(),
            secret::sanitize_excerpt(summary, MAX_CELL_CHARS),
        ]
    }))
}
