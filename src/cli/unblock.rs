//! `trunkline unblock`: removes a block.

use super::{
    block::{BlockTargetArgs, create_block_manager},
    support::{CliError, PathOptions, RuntimeMode, output, runtime},
};
use crate::control::blocks;

pub fn run(paths: &PathOptions, args: &BlockTargetArgs) -> Result<(), CliError> {
    let subject =
        args.to_subject().ok_or_else(|| CliError::usage("expected a pattern or --caller"))?;
    let config = paths.load_config(&blocks::REQUIRED_SECTIONS)?;
    let manager = create_block_manager(paths, &config)?;
    runtime::block_on(RuntimeMode::Diagnostic, async |_| {
        Ok(manager.remove_block(&subject).await?)
    })?;
    output::print_escaped(&format!("Unblocked {subject}."))
}
