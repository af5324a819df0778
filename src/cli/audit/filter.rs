//! The arguments that select calls, shared by `list`, `tail`, `stats` and `export`.

use globset::GlobSet;

use crate::{
    audit::{CallFilter, Outcome, Timestamp},
    cli::support::CliError,
};

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Only calls that started at or after this time: a UTC date or time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = Timestamp::parse_user_input)]
    since: Option<Timestamp>,
    /// Only calls that started before this time
    #[arg(long, value_name = "TIME", value_parser = Timestamp::parse_user_input)]
    until: Option<Timestamp>,
    /// Only calls by this caller: NAME, key:NAME or oidc:NAME
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls to these tools: a server/tool pattern, a server name or a tool name
    #[arg(long, value_name = "PATTERN", value_parser = CallFilter::parse_tool_pattern)]
    tool: Option<GlobSet>,
    /// Only calls with one of these outcomes (comma-separated)
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    outcome: Vec<Outcome>,
}

impl FilterArgs {
    pub fn into_filter(self) -> Result<CallFilter, CliError> {
        let since = self.since.unwrap_or_default();
        let until = self.until.unwrap_or(Timestamp::MAX);
        if since >= until {
            return Err(CliError::Usage(format!(
                "--since ({since}) is not before --until ({until})"
            )));
        }
        Ok(CallFilter {
            since,
            until,
            caller: self.caller,
            tool: self.tool,
            outcomes: self.outcome,
        })
    }
}
