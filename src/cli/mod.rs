//! The command line: one module per command, with its arguments and its output.
//!
//! `operations` has the logic of the commands, and `support` has the helpers that they share.

mod operations;
mod support;

mod add;
mod audit;
mod block;
mod call;
mod check;
mod cost;
mod doctor;
mod explain;
mod import;
mod install;
mod key;
mod lock;
mod login;
mod logout;
mod remove;
mod secret;
mod serve;
mod stdio;
mod tools;
mod unblock;
mod uninstall;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::support::{CliError, PathOptions, output};
use crate::{config, gateway::builtin::script::sandbox, process::reaper, sample_server};

/// An MCP gateway: many servers behind one endpoint.
#[derive(Parser)]
#[command(name = "trunkline", version)]
struct Cli {
    #[command(flatten)]
    paths: PathOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Import servers from the hosts' configuration files into gateway.toml
    Import(import::ImportArgs),
    /// Add the gateway to a host's configuration, replacing the imported servers
    Install(install::InstallArgs),
    /// Remove the gateway from a host's configuration and restore the original servers
    Uninstall(install::HostArgs),
    /// Add a server to gateway.toml from a command, a URL or a JSON snippet
    Add(add::AddArgs),
    /// Remove a server from gateway.toml
    Remove(remove::RemoveArgs),
    /// Manage the values of ${secret:NAME} references
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Start every server and report each problem with a suggested fix
    Doctor(doctor::DoctorArgs),
    /// Run the gateway as a Streamable HTTP server at /mcp
    Serve(serve::ServeArgs),
    /// Run the gateway for one host over stdin and stdout
    Stdio(stdio::StdioArgs),
    /// Validate the configuration without starting any server
    Check(check::CheckArgs),
    /// List the tools that the gateway exposes
    Tools(tools::ToolsArgs),
    /// Call a tool through the gateway
    Call(call::CallArgs),
    /// Count the tokens that tool definitions add to the model's context
    Cost(cost::CostArgs),
    /// Show the policy decision for a call and the configuration lines that cause it
    Explain(explain::ExplainArgs),
    /// Manage API keys
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Sign in to a remote server with OAuth
    Login(login::LoginArgs),
    /// Revoke and delete the OAuth tokens for a remote server
    Logout(logout::LogoutArgs),
    /// Approve the current tool definitions by recording them in gateway.lock
    Lock(lock::LockArgs),
    /// Block tools or a caller without editing the configuration, or list the active blocks
    Block(block::BlockArgs),
    /// Remove a block
    Unblock(block::BlockTargetArgs),
    /// Query, export and verify the audit journal
    Audit(audit::AuditArgs),
    /// Print a shell completion script
    Completions {
        /// Shell to generate the script for
        shell: clap_complete::Shell,
    },
    /// Print the JSON Schema of gateway.toml
    Schema,
    /// Run a small example MCP server over stdin and stdout
    Sample,
    #[command(name = reaper::REAPER_COMMAND, hide = true)]
    Reap,
    #[command(name = sandbox::COMMAND, hide = true)]
    Script,
}

/// Parses the process's arguments, runs the command and returns the exit status.
pub fn run() -> ExitCode {
    let Cli { paths, command } = Cli::parse();
    match run_command(&paths, command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::report_error(&error),
    }
}

fn run_command(paths: &PathOptions, command: Command) -> Result<(), CliError> {
    match command {
        Command::Import(args) => import::run(paths, &args)?,
        Command::Install(args) => install::run(paths, &args)?,
        Command::Uninstall(args) => uninstall::run(paths, &args)?,
        Command::Add(args) => add::run(paths, &args)?,
        Command::Remove(args) => remove::run(paths, &args)?,
        Command::Secret(command) => secret::run(paths, &command)?,
        Command::Doctor(args) => doctor::run(paths, &args)?,
        Command::Serve(args) => serve::run(paths, &args)?,
        Command::Stdio(args) => stdio::run(paths, &args)?,
        Command::Check(args) => check::run(paths, &args)?,
        Command::Tools(args) => tools::run(paths, &args)?,
        Command::Call(args) => call::run(paths, &args)?,
        Command::Cost(args) => cost::run(paths, &args)?,
        Command::Explain(args) => explain::run(paths, &args)?,
        Command::Key(command) => key::run(paths, command)?,
        Command::Login(args) => login::run(paths, &args)?,
        Command::Logout(args) => logout::run(paths, &args)?,
        Command::Lock(args) => lock::run(paths, &args)?,
        Command::Block(args) => block::run(paths, args)?,
        Command::Unblock(args) => unblock::run(paths, &args)?,
        Command::Audit(args) => audit::run(paths, args)?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Schema => output::print(format_args!("{:#}", config::generate_schema()))?,
        Command::Sample => sample_server::serve_stdio(),
        Command::Reap => reaper::run_reaper(),
        Command::Script => sandbox::run_engine(),
    }
    Ok(())
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), CliError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "trunkline", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn argument_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
