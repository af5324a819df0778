//! Configures Trunkline with a policy that is evaluated for every call and denies none.

use std::fs;

use serde_json::json;

use super::{ProxySetup, format_server_address};
use crate::Result;

use crate::payload::{RESOURCE_URI_PREFIX, catalog};
use crate::workload::{ClientTransport, Feature, Operation, Workload};

const POLICY_CONFIG: &str = r#"
[[limits]]
tools = ["*/*"]
rate = "10000000/s"
concurrent = 10000

[profiles.staff]
groups = ["staff"]
deny = ["*/purge_*"]
"#;

const UNMATCHED_RULE_COUNT: usize = 100;

/// Writes `gateway.toml` and returns the command-line arguments.
pub fn write_config(
    setup: &ProxySetup<'_>,
    workload: Workload,
    extra_config: &str,
) -> Result<Vec<String>> {
    let mut allow = catalog::VERBS.map(|verb| format!("{verb}_*")).to_vec();
    allow.push(format!("resource:{RESOURCE_URI_PREFIX}*"));
    let allow = json!(allow);
    let mut config = POLICY_CONFIG.to_owned() + extra_config;
    let format_rule = |tools: &str| {
        format!(
            "\n[[rules]]\ntools = ['{tools}']\nwhen = 'args.text.matches(\"(?i)drop +table\")'\naction = 'deny'\n"
        )
    };
    match workload.feature {
        Feature::ManyKeys(_) => config.extend(
            (0..UNMATCHED_RULE_COUNT).map(|index| format_rule(&format!("*/drop_{index}_*"))),
        ),
        Feature::Rule => config += &format_rule("*"),
        Feature::JournalDisabled => config += "\n[audit]\nenabled = false\n",
        Feature::Metrics => config += "\n[admin]\naddress = '127.0.0.1:0'\n",
        Feature::DailyLimit => config += "\n[[limits]]\ntools = ['*']\nrate = '1000000000/day'\n",
        _ => {}
    }
    if matches!(
        workload.operation,
        Operation::Search(_) | Operation::IndirectCall | Operation::Script
    ) {
        config += "\n[discovery]\nmode = \"search\"\nscripts = true\n";
    }
    for (name, server_address) in &setup.mocks.servers {
        config += &format!("\n[servers.{name}]\nallow = {allow}\n");
        config += &format_server_address(name, server_address);
    }
    fs::write(setup.home_directory.join("gateway.toml"), config)?;

    let address = setup.address.to_string();
    let mut arguments = match workload.client_transport {
        ClientTransport::Http => vec!["serve", "--listen", &address],
        ClientTransport::Stdio => vec!["stdio"],
    };
    arguments.extend(["--config", "gateway.toml", "--state-dir", "state"]);
    Ok(arguments.into_iter().map(String::from).collect())
}
