//! `trunkline logout`: revokes and deletes the OAuth tokens for a remote server.

use super::{
    login::ServerSelector,
    support::{CliError, PathOptions, RuntimeMode, output, runtime},
};
use crate::{auth::Caller, secret};

#[derive(clap::Args)]
pub struct LogoutArgs {
    #[command(flatten)]
    selector: ServerSelector,
    /// Sign out this caller of a server with a per-caller grant: key:NAME or oidc:NAME
    #[arg(long, value_name = "CALLER")]
    caller: Option<String>,
}

pub fn run(paths: &PathOptions, args: &LogoutArgs) -> Result<(), CliError> {
    let target = args.selector.find_target(paths)?;
    let name = secret::escape_controls(&target.server.name);
    let client = match &args.caller {
        Some(caller) => target
            .open_caller_client(&target.parse_caller(caller)?)
            .ok_or_else(|| CliError::Usage(format!("server `{name}` has no per-caller grant")))?,
        None => target.open_local_client()?,
    };
    let was_revoked = runtime::block_on(RuntimeMode::Command, async |shutdown| {
        // Without --caller, also delete the client registration that all callers of the server share.
        if args.caller.is_none()
            && let Some(caller_client) = target.open_caller_client(&Caller::local())
        {
            caller_client.clear_registration().await.map_err(CliError::failed)?;
        }
        (shutdown.run_until_cancelled(client.log_out()).await.ok_or(CliError::Interrupted)?)
            .map_err(CliError::failed)
    })?;
    output::print(match was_revoked {
        None => format!("there was no login to `{name}`"),
        Some(true) => format!("signed out of `{name}`, and the issuer has revoked the tokens"),
        Some(false) => format!(
            "signed out of `{name}`; the tokens are deleted here, but the issuer has not revoked them"
        ),
    })
}
