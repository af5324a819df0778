//! `trunkline serve`: runs the gateway as an HTTP server.

use std::net::SocketAddr;

use super::{
    operations::http_server,
    support::{CliError, ConfigLookup, GatewayBuilder, PathOptions, RuntimeMode, runtime},
};
use crate::{
    audit::ProcessRole,
    config::{self, ConfigFiles, TlsLoadMode},
};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Address and port to listen on, overriding the configuration
    #[arg(long, value_name = "ADDR", value_parser = config::parse_listen_address)]
    listen: Option<SocketAddr>,
}

pub fn run(paths: &PathOptions, args: &ServeArgs) -> Result<(), CliError> {
    let files = ConfigFiles::read(&paths.find_config_file(ConfigLookup::WorkingDirectoryFirst)?);
    let mut builder = GatewayBuilder::from_files(paths, files, TlsLoadMode::Required)?;
    builder.options.serves_remote_callers = true;
    builder.options.role = ProcessRole::Server;
    let address = args.listen.unwrap_or(builder.config.listen.address);
    runtime::block_on(RuntimeMode::Server, async |shutdown| {
        http_server::serve_http(builder, address, &shutdown).await
    })
}
