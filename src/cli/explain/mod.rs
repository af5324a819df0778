//! `trunkline explain`: prints what `authorize` decides about one call, without running it.

mod caller;
mod definition;

use clap::ValueEnum;

use self::{
    caller::resolve_caller,
    definition::{build_tool, find_definition},
};
use super::support::{CliError, PathOptions, ProfileArgs, input, output};
use crate::{
    config::{Config, ConfigSection, Pattern, ServerConfig},
    policy::{
        AccessRequest, BlockMatcher, Item, Operation, ProfileSet, RoutePolicy, Rules, ServerPolicy,
        authorize,
        explain::{Effect, Finding, describe_decision, describe_limits},
    },
    protocol::{ListKind, Object, Request, names::method},
    secret,
    storage::blocks::BlockList,
};

const MAX_FINDING_CHARS: usize = 2000;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The item as policy names it: server/tool, server/prompt:NAME or server/resource:URI
    #[arg(value_name = "SERVER/TOOL")]
    target: String,
    /// The arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// A key's name, anonymous, local, or an OIDC subject [default: local, or with --groups an OIDC user]
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// The caller's groups, which replace those of a key
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    groups: Option<Vec<String>>,
    #[command(flatten)]
    profile: ProfileArgs,
    /// Exit with status 1 unless this is the decision
    #[arg(long)]
    expect: Option<Effect>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathOptions, args: &ExplainArgs) -> Result<(), CliError> {
    let config = paths.load_config(&[ConfigSection::Policy])?;
    args.profile.validate(&config)?;
    let (server, mut item) = parse_target(&config, &args.target)?;
    let params = Object::new().with("arguments", input::parse_tool_arguments(&args.arguments)?);
    let mut call = Request::internal(method::CALL_TOOL, params);
    let mut lock_violation = None;
    if item.kind == ListKind::Tool {
        let definition = find_definition(paths, &config, server, item.name)?;
        lock_violation = (server.approved_tools.as_ref())
            .and_then(|approved| approved.rejection_reason(item.name, &definition));
        let tool = build_tool(&config, server, definition)?;
        item.is_read_only = tool.is_read_only;
        tool.rewrite_request(&mut call).map_err(|error| CliError::Usage(error.message))?;
    }
    let (caller, rejection) =
        resolve_caller(&config, args.caller.as_deref(), args.groups.as_deref())?;
    let request = AccessRequest {
        caller: &caller,
        operation: Operation::Use,
        item,
        arguments: call.params.get("arguments"),
        is_approved: false,
    };
    let blocks = BlockMatcher::new(&BlockList::load(&paths.open_state()?));
    let findings = match rejection {
        Some(rejection) => vec![rejection],
        None => {
            let profile = args.profile.profile.as_deref();
            evaluate_request(&config, server, profile, &blocks, lock_violation, &request)
        }
    };
    let effect = print_findings(&config, &request, findings, args.json)?;
    match args.expect {
        Some(expected) if expected != effect => Err(CliError::Failed(format!(
            "expected {}, but the decision is {}",
            format_effect(expected),
            format_effect(effect)
        ))),
        _ => Ok(()),
    }
}

fn parse_target<'a>(
    config: &'a Config,
    text: &'a str,
) -> Result<(&'a ServerConfig, Item<'a>), CliError> {
    let (server_name, name) = text.split_once('/').ok_or_else(|| {
        CliError::Usage(format!(
            "`{text}` is not SERVER/TOOL; `trunkline tools` shows that in its second column"
        ))
    })?;
    let mut servers = config.servers.iter().chain(&config.disabled_servers);
    let server = (servers.find(|server| server.name == server_name))
        .ok_or_else(|| CliError::unknown_server(server_name, config.server_names()))?;
    let (kind, name) = Pattern::split_kind(name);
    Ok((server, Item { server: &server.name, kind, name, is_read_only: true }))
}

/// Builds the inputs of `authorize` from the configuration, as a running gateway does.
fn evaluate_request(
    config: &Config,
    server: &ServerConfig,
    profile: Option<&str>,
    blocks: &BlockMatcher,
    lock_violation: Option<&str>,
    request: &AccessRequest<'_>,
) -> Vec<Finding> {
    let Some(profile_set) = ProfileSet::for_caller(request.caller, profile, &config.profiles)
    else {
        let name = profile.unwrap_or_default();
        let line =
            config.profiles.iter().find(|profile| profile.name == name).map(|profile| profile.line);
        return vec![Finding::deny(line, format!("profile `{name}` is not open to this caller"))];
    };
    let all_rules =
        RoutePolicy { rules: Rules::new(config.rules.clone()), ..RoutePolicy::default() };
    let policy = ServerPolicy {
        server,
        filter: &profile_set.build_filter(server, &config.profiles),
        lock_violation,
        blocks,
        rules: &all_rules.select_for_item(&request.item).rules,
    };
    let decision = authorize(request, &policy);
    describe_decision(&decision, &request.item, &policy, &profile_set, &config.profiles)
}

/// Prints the findings, and the limits that apply unless the call is denied. Returns the decision.
fn print_findings(
    config: &Config,
    request: &AccessRequest<'_>,
    mut findings: Vec<Finding>,
    as_json: bool,
) -> Result<Effect, CliError> {
    let (effect, line) =
        findings.last().map_or((Effect::Allow, None), |last| (last.effect, last.line));
    if effect != Effect::Deny {
        findings.extend(describe_limits(&config.limits, request));
    }
    let caller = request.caller;
    let identity = request.item.identity();
    if as_json {
        output::print(serde_json::json!({
            "decision": effect, "line": line, "tool": identity, "caller": caller.to_string(),
            "groups": caller.groups, "file": config.path.to_string_lossy(), "findings": findings,
        }))?;
        return Ok(effect);
    }
    let groups = Vec::from_iter(caller.groups.iter().map(String::as_str)).join(", ");
    let groups = if groups.is_empty() { groups } else { format!(" (in {groups})") };
    output::print_escaped(&format!("{}: {identity} for {caller}{groups}", format_effect(effect)))?;
    let file_name = config.path.file_name().unwrap_or_default().display();
    for Finding { line, text, .. } in &findings {
        let location = line.map(|line| format!("{file_name}:{line}: ")).unwrap_or_default();
        output::print(format_args!(
            "  {location}{}",
            secret::sanitize_excerpt(text, MAX_FINDING_CHARS)
        ))?;
    }
    Ok(effect)
}

fn format_effect(effect: Effect) -> String {
    effect.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
