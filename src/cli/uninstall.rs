//! `trunkline uninstall`: removes the gateway from a host's configuration.

use super::{
    install::{HostArgs, print_report},
    operations::host_install::{FileChange, HostPlan},
    support::{CliError, PathOptions, output},
};
use crate::hosts::GATEWAY_ENTRY_NAME;

pub fn run(paths: &PathOptions, args: &HostArgs) -> Result<(), CliError> {
    let report = HostPlan::for_uninstall(paths, args.host)?.apply(args.dry_run)?;
    print_report(args, &report, describe_change)
}

fn describe_change(change: &FileChange) -> String {
    let path = &change.path;
    if change.server_names.is_empty() {
        return format!("{path} no longer has the entry `{GATEWAY_ENTRY_NAME}`");
    }
    let names = output::join_quoted(&change.server_names);
    format!("{path} has {names} again, in place of the entry `{GATEWAY_ENTRY_NAME}`")
}
