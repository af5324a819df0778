//! `trunkline stdio`: runs the gateway for one client over stdin and stdout.

use std::ffi::OsString;

use super::{
    operations::bridge::{BridgeHeaders, configure_bridge},
    support::{
        CliError, ConfigLookup, GatewayBuilder, PathOptions, ProfileArgs, RuntimeMode, runtime,
    },
};
use crate::{audit::ProcessRole, downstream, upstream::ClientChannels};

#[derive(clap::Args)]
pub struct StdioArgs {
    #[command(flatten)]
    profile: ProfileArgs,
    /// Working directory to use, for hosts that start servers outside the project
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    project: Option<OsString>,
    /// Forward to the server at this URL, with its original tool names and no configuration file
    #[arg(long, conflicts_with = "profile")]
    url: Option<String>,
    /// Environment variable that holds the API key for --url
    #[arg(long, value_name = "VAR", requires = "url")]
    key_env: Option<String>,
    /// Name of the stored secret that holds the API key for --url
    #[arg(long, value_name = "NAME", requires = "url", conflicts_with = "key_env")]
    key_secret: Option<String>,
    /// HTTP header for --url (repeatable); the value may contain ${VAR}, ${file:PATH} or ${secret:NAME}
    #[arg(long, value_name = "NAME: VALUE", requires = "url")]
    header: Vec<String>,
}

pub fn run(paths: &PathOptions, args: &StdioArgs) -> Result<(), CliError> {
    if let Some(directory) = &args.project {
        // A host with no open project passes its placeholder unexpanded, so the directory may not exist.
        let _ = std::env::set_current_dir(directory);
    }
    let mut builder = match &args.url {
        Some(url) => {
            let headers = BridgeHeaders {
                key_variable: args.key_env.as_deref(),
                key_secret: args.key_secret.as_deref(),
                header_lines: &args.header,
            };
            configure_bridge(paths, url, &headers)?
        }
        None => GatewayBuilder::load(paths, ConfigLookup::UserOnly)?.with_profile(&args.profile)?,
    };
    builder.options.role = ProcessRole::Stdio;
    let channels = ClientChannels::default();
    builder.dedicated_client = Some(channels.clone());
    runtime::block_on(RuntimeMode::Stdio, async |shutdown| {
        let context =
            if args.url.is_some() { builder.start() } else { builder.start_with_reload()? };
        downstream::stdio::serve(&context, channels, &shutdown).await;
        context.gateway.stop().await;
        Ok(())
    })
}
