//! `trunkline login`: signs in to a remote server with OAuth.

use super::{
    operations::oauth_session::{LoginTarget, read_pasted_callbacks},
    support::{CliError, PathOptions, RuntimeMode, output, runtime},
};
use crate::{config::Grant, oauth, secret};

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    selector: ServerSelector,
    /// Print the authorization URL without opening a browser
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct ServerSelector {
    /// Name of the server in gateway.toml
    server: Option<String>,
    /// URL of a server that is used with `trunkline stdio --url`
    #[arg(long)]
    url: Option<String>,
}

impl ServerSelector {
    pub fn find_target(&self, paths: &PathOptions) -> Result<LoginTarget, CliError> {
        let name = self.server.as_deref().unwrap_or_default();
        match &self.url {
            Some(url) => LoginTarget::from_url(paths, url),
            // A server name cannot contain a slash, so this argument is a URL.
            None if name.contains('/') => LoginTarget::from_url(paths, name),
            None => LoginTarget::from_name(paths, name),
        }
    }
}

pub fn run(paths: &PathOptions, args: &LoginArgs) -> Result<(), CliError> {
    let target = args.selector.find_target(paths)?;
    let client = target.open_local_client()?;
    let name = secret::escape_controls(&target.server.name);
    if client.config.grant == Grant::ClientCredentials {
        return Err(CliError::Usage(format!(
            "server `{name}` has a service account, which needs no login"
        )));
    }
    runtime::block_on(RuntimeMode::Command, async |shutdown| {
        let callbacks = Some(read_pasted_callbacks());
        let login = oauth::run_browser_login(&client, !args.no_browser, print_login_url, callbacks);
        (shutdown.run_until_cancelled(login).await.ok_or(CliError::Interrupted)?)
            .map_err(|error| CliError::Failed(format!("cannot sign in to `{name}`: {error}")))
    })?;
    if target.config.auth.is_some() && target.server.connection.grant() == Some(Grant::Local) {
        output::print_stderr(
            r#"note: only `trunkline stdio` and the other local commands use this login; to share it with the callers of [auth], set oauth = { grant = "login" }"#,
        );
    }
    output::print(format_args!("signed in to `{name}`"))
}

fn print_login_url(url: &str) {
    output::print_stderr(&format!(
        "Sign in at:\n\n  {url}\n\nIf the browser is on another machine, the final redirect fails to load. Paste the URL of that page here."
    ));
}
