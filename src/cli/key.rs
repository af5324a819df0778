//! `trunkline key`: generates API keys.

use std::time::{Duration, SystemTime};

use super::support::{CliError, ConfigLookup, PathOptions, output};
use crate::{
    config,
    control::keys::{GeneratedKey, KeySettings},
    secret,
};

/// 1,000 years, which keeps the year within the four digits of RFC 3339.
const MAX_KEY_LIFETIME: Duration = Duration::from_secs(1000 * 365 * 86_400);

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Generate an API key, print it once, and add its SHA-256 digest to gateway.toml
    New(NewKeyArgs),
}

#[derive(clap::Args)]
pub struct NewKeyArgs {
    /// Name of the caller that the key identifies
    name: String,
    /// Groups that the caller belongs to
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    groups: Vec<String>,
    /// Expiry of the key: a date such as 2030-01-31, or a duration such as 90d
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    expires: Option<SystemTime>,
    /// Restrict the key to these profiles
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    profiles: Option<Vec<String>>,
    /// Print the key's TOML table instead of editing gateway.toml
    #[arg(long)]
    print: bool,
    /// Print the key, its digest and its TOML table as JSON
    #[arg(long)]
    json: bool,
}

fn parse_expiry(text: &str) -> Result<SystemTime, &'static str> {
    let now = SystemTime::now();
    let expires_at = config::parse_datetime(text)
        .or_else(|| now.checked_add(humantime::parse_duration(text).ok()?))
        .ok_or("expected a date such as 2030-01-31, or a duration such as 90d")?;
    match expires_at.duration_since(now) {
        Ok(lifetime) if lifetime < MAX_KEY_LIFETIME => Ok(expires_at),
        _ => Err("the expiry is in the past, or more than 1,000 years from now"),
    }
}

pub fn run(paths: &PathOptions, KeyCommand::New(args): KeyCommand) -> Result<(), CliError> {
    let key = GeneratedKey::new(KeySettings {
        name: args.name,
        groups: args.groups,
        expires_at: args.expires,
        profiles: args.profiles,
    })?;
    let toml = key.to_toml()?;
    let mut notice = if args.print {
        "Add the table to gateway.toml.".to_owned()
    } else {
        save_key(paths, &key)?
    };
    if let Some(time) = args.expires {
        notice += &format!(" It expires at {}.", humantime::format_rfc3339_seconds(time));
    }
    output::print_stderr(&format!("{notice} The key is not stored, and cannot be shown again."));
    if args.json {
        output::print(serde_json::json!({
            "name": key.settings.name,
            "key": key.plaintext,
            "sha256": key.sha256,
            "toml": toml,
        }))
    } else if args.print {
        output::print(format_args!("{}\n\n{}", key.plaintext, toml.trim()))
    } else {
        output::print(key.plaintext)
    }
}

/// Adds `key` to the existing configuration file, and returns a confirmation for the user.
fn save_key(paths: &PathOptions, key: &GeneratedKey) -> Result<String, CliError> {
    let path = paths.find_config_file(ConfigLookup::WorkingDirectoryFirst)?;
    let mut editor = paths.open_editor(&path)?;
    if !path.exists() {
        return Err(editor.make_error("there is no such file").into());
    }
    key.insert_into(&mut editor.document).map_err(|error| editor.make_error(&error.to_string()))?;
    let auth = editor.save()?.auth.unwrap_or_default();
    let name = secret::escape_controls(&key.settings.name);
    let mut confirmation = format!("Added `{name}` to {}.", path.display());
    if auth.keys.len() == 1 && auth.oidc.is_none() && !auth.anonymous {
        confirmation += " From now on every request over HTTP needs a key.";
    }
    Ok(confirmation)
}
