//! Configures a gateway that forwards to a single URL and reads no configuration file.

use crate::{
    cli::support::{CliError, GatewayBuilder, PathOptions, output},
    config::{self, ConfigErrors, ConfigFiles, Grant, TlsLoadMode},
};

/// The credentials and headers to send to the bridged server.
#[derive(Default)]
pub struct BridgeHeaders<'a> {
    /// The environment variable that holds the API key.
    pub key_variable: Option<&'a str>,
    /// The name of the stored secret that holds the API key.
    pub key_secret: Option<&'a str>,
    /// Headers in the form `Name: value`.
    pub header_lines: &'a [String],
}

impl BridgeHeaders<'_> {
    /// Returns the server's `headers` table. The API key is written as a reference, not as its value.
    fn to_table(&self) -> Result<toml::Table, CliError> {
        let key_reference = match self.key_variable {
            // The message omits the variable's name, because the user may have passed the key itself.
            Some(variable) if std::env::var(variable).unwrap_or_default().trim().is_empty() => {
                return Err(CliError::usage(
                    "the variable that --key-env names is not set, or is empty",
                ));
            }
            Some(variable) => Some(variable.to_owned()),
            None => self.key_secret.map(|name| format!("secret:{name}")),
        };
        let mut table = toml::Table::new();
        for line in self.header_lines {
            let (name, value) = line
                .split_once(':')
                .ok_or_else(|| CliError::usage(r#"--header must have the form "Name: value""#))?;
            table.insert(name.trim().to_owned(), value.trim().into());
        }
        if let Some(reference) = key_reference {
            table.insert("Authorization".into(), format!("Bearer ${{{reference}}}").into());
        }
        Ok(table)
    }
}

pub fn configure_bridge(
    paths: &PathOptions,
    url: &str,
    headers: &BridgeHeaders<'_>,
) -> Result<GatewayBuilder, CliError> {
    let parsed_url = config::parse_http_url(url).ok_or_else(|| {
        CliError::usage("--url must be an HTTP or HTTPS URL, such as https://host/mcp")
    })?;
    let headers = headers.to_table()?;
    if !headers.is_empty() && !config::is_secure_url(&parsed_url) {
        output::print_stderr("warning: the URL is not HTTPS, so the headers are sent unencrypted");
    }
    let files = ConfigFiles::from_url(url, headers);
    let mut builder = GatewayBuilder::from_files(paths, files, TlsLoadMode::Skip)?;
    // An unresolved reference disables the server with only a warning, which is fatal for a bridge.
    let Some(server) = builder.config.servers.first_mut() else {
        return Err(ConfigErrors(builder.config.warnings).into());
    };
    server.is_bridged = true;
    server.connection.update_grant(|_| Grant::OnDemand);
    Ok(builder)
}
