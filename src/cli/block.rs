//! `trunkline block`: blocks tools or a caller, or lists the active blocks.

use super::support::{CliError, PathOptions, RuntimeMode, catalogs, output, runtime, table};
use crate::{
    audit::Timestamp,
    config::{Config, Pattern},
    control::blocks::{self, BlockManager},
    policy::lint,
    storage::blocks::{Block, BlockList, BlockSubject},
};

#[derive(clap::Args)]
pub struct BlockArgs {
    #[command(flatten)]
    target: BlockTargetArgs,
    /// Reason to record in the journal and to show in the error of a blocked call
    #[arg(long)]
    reason: Option<String>,
    /// Print the active blocks as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct BlockTargetArgs {
    /// Tools to match, as a server/tool pattern
    #[arg(value_parser = |text: &str| Pattern::parse_qualified(text, 0))]
    pattern: Option<Pattern>,
    /// Caller to match: NAME, key:NAME or oidc:NAME
    #[arg(long, value_name = "NAME", conflicts_with = "pattern")]
    caller: Option<String>,
}

impl BlockTargetArgs {
    pub fn to_subject(&self) -> Option<BlockSubject> {
        match &self.pattern {
            Some(pattern) => Some(BlockSubject::Tool(pattern.text.clone())),
            None => self.caller.clone().map(BlockSubject::Caller),
        }
    }
}

pub fn run(paths: &PathOptions, args: BlockArgs) -> Result<(), CliError> {
    let config = paths.load_config(&blocks::REQUIRED_SECTIONS)?;
    if let Some(pattern) = &args.target.pattern {
        blocks::validate_pattern(&config, pattern)?;
        warn_if_no_cached_tool_matches(paths, &config, pattern)?;
    }
    if let Some(caller) = &args.target.caller {
        blocks::validate_caller(&config, caller)?;
    }
    let manager = create_block_manager(paths, &config)?;
    let subject = args.target.to_subject();
    let list = runtime::block_on(RuntimeMode::Diagnostic, async |_| match &subject {
        Some(subject) => Ok(manager.add_block(subject.clone(), args.reason).await?),
        None => load_list(&manager).await,
    })?;

    let active_blocks: Vec<_> = list.active_blocks().collect();
    if args.json {
        return output::print(serde_json::json!({ "blocks": active_blocks }));
    }
    match subject {
        Some(subject) => output::print_escaped(&format!("Blocked {subject}.")),
        None if active_blocks.is_empty() => output::print("Nothing is blocked."),
        None => table::print_rows(active_blocks.into_iter().map(format_row)),
    }
}

pub fn create_block_manager<'a>(
    paths: &PathOptions,
    config: &'a Config,
) -> Result<BlockManager<'a>, CliError> {
    let state = paths.open_shared_state(config)?;
    Ok(BlockManager { config, state, environment: paths.load_environment()? })
}

async fn load_list(manager: &BlockManager<'_>) -> Result<BlockList, CliError> {
    let blocks = manager.load_blocks().await?;
    if let Some(error) = blocks.sync_error {
        output::print_stderr(&format!(
            "warning: showing only the blocks in this state directory: {error}"
        ));
    }
    Ok(blocks.list)
}

fn warn_if_no_cached_tool_matches(
    paths: &PathOptions,
    config: &Config,
    pattern: &Pattern,
) -> Result<(), CliError> {
    let servers = config.servers.iter().filter(|server| pattern.matches_server(&server.name));
    let is_unused =
        catalogs::with_cached_catalogs(&paths.open_state()?, config, servers, |catalogs| {
            lint::is_pattern_unused(pattern, catalogs)
        });
    if is_unused {
        output::print_stderr(
            "warning: the pattern matches no tool in the cached catalogs; `trunkline tools` shows server/tool in its second column",
        );
    }
    Ok(())
}

fn format_row(block: &Block) -> [String; 3] {
    // The first 19 characters of a timestamp are the date and the time in whole seconds.
    let created_at = format!("{:.19}Z", Timestamp(block.time * 1000).to_string());
    [created_at, block.subject.to_string(), block.reason.clone().unwrap_or_default()]
}
