//! Reads the permission rules that a host keeps outside a server's entry.
//!
//! These rules use the host's names for tools. Those names change once the tools come through the
//! gateway, so the rules would stop matching unless `import` converts them to [`ToolFilters`].

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{
    document::HostDocument,
    filters::{ToolFilters, strip_arguments},
    glob::{convert_pattern, matches_pattern, strip_pattern_prefix},
    host::Host,
    json::{as_list, get_field, get_path, iter_fields, iter_strings},
    locations::{HostFile, HostLocations, list_directory},
};
use crate::config::Diagnostic;

const CLAUDE_PROJECT_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
/// Gemini's built-in tools, which its lists name in the same way as the tools of MCP servers.
const GEMINI_BUILTIN_TOOLS: [&str; 9] = [
    "run_shell_command",
    "ShellTool",
    "web_fetch",
    "google_web_search",
    "save_memory",
    "write_todos",
    "read_many_files",
    "search_file_content",
    "grep_search",
];

/// All settings that can restrict the servers of one host file.
pub struct HostRestrictions<'a> {
    /// `None` applies the rules of every host.
    host: Option<Host>,
    project: Option<PathBuf>,
    /// The settings in the host's other files, such as an administrator's.
    other_settings: Vec<Value>,
    /// The settings in the file that lists the servers.
    file_settings: &'a Value,
    /// The settings of each Claude Code project, by directory. They restrict user-level servers too.
    project_settings: Vec<(String, Value)>,
}

impl<'a> HostRestrictions<'a> {
    /// Fails if a file of rules cannot be read, because importing without it could widen access.
    pub fn read(
        file: &HostFile,
        file_settings: &'a Value,
        locations: &HostLocations,
    ) -> Result<HostRestrictions<'a>, Diagnostic> {
        let other_settings = list_rule_files(file, locations)
            .iter()
            .map(|path| Ok(HostDocument::read(path)?.settings))
            .collect::<Result<_, Diagnostic>>()?;
        let project_settings = if file.host == Some(Host::ClaudeCode) && file.project.is_none() {
            read_claude_project_settings(file_settings)
        } else {
            Vec::new()
        };
        Ok(HostRestrictions {
            host: file.host,
            project: file.project.clone(),
            other_settings,
            file_settings,
            project_settings,
        })
    }

    /// Adds to `filters` every restriction on the server `name`, including those in its `entry`.
    pub fn apply_to_server(&self, name: &str, entry: &Value, filters: &mut ToolFilters) {
        filters.apply_entry(entry);
        let may_be = |host| self.host.is_none_or(|known_host| known_host == host);
        for settings in self.other_settings.iter().chain([self.file_settings]) {
            if may_be(Host::ClaudeCode) {
                apply_claude_rules(filters, settings, name, entry, self.project.as_deref());
            }
            if may_be(Host::Cursor) {
                apply_cursor_rules(filters, settings, name);
            }
            if may_be(Host::Gemini) {
                apply_gemini_rules(filters, settings, name);
            }
            if may_be(Host::Zed) {
                apply_zed_rules(filters, get_field(settings, "agent"), name);
            }
        }
        // `gateway.toml` can exclude a whole server from a project, but not a single tool. A tool
        // that one project denies is therefore denied everywhere.
        for (directory, settings) in &self.project_settings {
            let mut project_filters = ToolFilters::default();
            apply_claude_rules(&mut project_filters, settings, name, entry, None);
            if project_filters.is_disabled || project_filters.deny.iter().any(|glob| glob == "*") {
                filters.except_projects.push(directory.clone());
            } else {
                filters.deny.extend(project_filters.deny);
            }
            filters.ask.extend(project_filters.ask);
        }
        if let Some(index) = filters.deny.iter().position(|glob| glob == "*") {
            filters.is_disabled = true;
            filters.deny.remove(index);
        }
    }
}

/// Returns the other files whose rules apply to the servers of `file`. They may not exist.
fn list_rule_files(file: &HostFile, locations: &HostLocations) -> Vec<PathBuf> {
    let join_project = |name| file.project.as_ref().map(|project| project.join(name));
    let mut paths = Vec::new();
    match file.host {
        Some(Host::ClaudeCode) => {
            let managed = locations.claude_managed_directory();
            paths.push(locations.claude_directory().join("settings.json"));
            paths.push(locations.claude_directory().join("settings.local.json"));
            paths.push(managed.join("managed-settings.json"));
            paths.extend(list_directory(&managed.join("managed-settings.d")));
            paths.extend(CLAUDE_PROJECT_SETTINGS.into_iter().filter_map(join_project));
        }
        Some(Host::Cursor) => {
            paths.extend(join_project(".cursor/cli.json"));
            paths.push(locations.home.join(".cursor/cli-config.json"));
        }
        Some(Host::Gemini) => {
            let managed = locations.gemini_managed_directory();
            paths.push(managed.join("settings.json"));
            paths.push(locations.gemini_directory().join("mcp-server-enablement.json"));
            paths.extend(list_directory(&managed.join("policies")));
            paths.extend(list_directory(&locations.gemini_directory().join("policies")));
        }
        _ => {}
    }
    // The rules in the user-level file also apply to a project's servers.
    if let Some(host) = file.host
        && file.project.is_some()
        && let Some(user_file) = locations.user_files(host).into_iter().next()
        && user_file.path != file.path
    {
        paths.push(user_file.path);
    }
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension == "json" || extension == "toml")
    });
    paths
}

/// Reads the settings of each project that `.claude.json` lists. Unreadable files are skipped.
fn read_claude_project_settings(user_settings: &Value) -> Vec<(String, Value)> {
    let mut project_settings = Vec::new();
    for (directory, _) in iter_fields(get_field(user_settings, "projects")) {
        for name in CLAUDE_PROJECT_SETTINGS {
            if let Ok(document) = HostDocument::read(&Path::new(directory).join(name)) {
                project_settings.push((directory.clone(), document.settings));
            }
        }
    }
    project_settings
}

/// `project` is the directory that the server belongs to, or `None` for a user-level server.
fn apply_claude_rules(
    filters: &mut ToolFilters,
    settings: &Value,
    server: &str,
    entry: &Value,
    project: Option<&Path>,
) {
    let convert_rules = |key| {
        iter_strings(get_path(settings, &["permissions", key]))
            .filter_map(|rule| convert_claude_rule(rule, server))
    };
    filters.deny.extend(convert_rules("deny"));
    filters.ask.extend(convert_rules("ask"));

    let disables_server = |settings: &Value| {
        ["disabledMcpServers", "disabledMcpjsonServers"]
            .iter()
            .any(|key| iter_strings(get_field(settings, key)).any(|name| name == server))
    };
    filters.is_disabled |=
        disables_server(settings) || is_blocked_by_claude(settings, server, entry);

    let projects = get_field(settings, "projects");
    for (directory, _) in iter_fields(projects).filter(|(_, settings)| disables_server(settings)) {
        match project {
            Some(project) => filters.is_disabled |= project.as_os_str() == directory.as_str(),
            None => filters.except_projects.push(directory.clone()),
        }
    }
    // A project's own server shadows a different user-level server of the same name.
    if project.is_none() {
        for (directory, settings) in iter_fields(projects) {
            if settings["mcpServers"].get(server).is_some_and(|other_entry| other_entry != entry) {
                filters.except_projects.push(directory.clone());
            }
        }
    }
}

/// Converts `mcp__SERVER` or `mcp__SERVER__TOOL` to a glob over the tools of `server`.
fn convert_claude_rule(rule: &str, server: &str) -> Option<String> {
    let rule = strip_arguments(rule);
    let sanitized = server
        .replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
    [sanitized.as_str(), server].into_iter().find_map(|name| {
        if rule == format!("mcp__{name}") {
            return Some("*".into());
        }
        strip_pattern_prefix(rule, &format!("mcp__{name}__"))
    })
}

/// Whether `deniedMcpServers` or `allowedMcpServers` prevents the server from starting.
fn is_blocked_by_claude(settings: &Value, server: &str, entry: &Value) -> bool {
    let argv: Value = iter_strings(&entry["command"]).chain(iter_strings(&entry["args"])).collect();
    let url = entry["url"].as_str().map(str::to_lowercase);
    let matches_name = |rule: &Value| rule["serverName"] == server;
    let matches_target = |rule: &Value| {
        let url_pattern = rule["serverUrl"].as_str().map(str::to_lowercase);
        rule["serverCommand"] == argv
            || url_pattern
                .zip(url.as_ref())
                .is_some_and(|(pattern, url)| matches_pattern(&pattern, url))
    };
    let denied = as_list(&settings["deniedMcpServers"]);
    if denied.iter().any(|rule| matches_name(rule) || matches_target(rule)) {
        return true;
    }
    let Some(allowed) = settings["allowedMcpServers"].as_array() else { return false };
    // A name is sufficient only if no rule identifies this kind of server by its URL or command.
    let target_key = if url.is_some() { "serverUrl" } else { "serverCommand" };
    let allows_by_name = allowed.iter().all(|rule| rule[target_key].is_null());
    !allowed.iter().any(|rule| matches_target(rule) || allows_by_name && matches_name(rule))
}

/// Applies the rules `Mcp(SERVER)` and `Mcp(SERVER:TOOL)` in `permissions.deny`.
fn apply_cursor_rules(filters: &mut ToolFilters, settings: &Value, server: &str) {
    for rule in iter_strings(get_path(settings, &["permissions", "deny"])) {
        let Some(pattern) = rule.strip_prefix("Mcp(").and_then(|rest| rest.strip_suffix(')'))
        else {
            continue;
        };
        let pattern = if pattern.contains(':') { pattern.into() } else { format!("{pattern}:*") };
        filters.deny.extend(strip_pattern_prefix(&pattern, &format!("{server}:")));
    }
}

fn apply_gemini_rules(filters: &mut ToolFilters, settings: &Value, server: &str) {
    filters.is_disabled |= is_blocked_by_gemini(settings, server);
    let convert_rules = |rules: &Value| -> Vec<String> {
        iter_strings(rules).filter_map(|rule| convert_gemini_rule(rule, server)).collect()
    };
    filters.deny.extend(convert_rules(get_path(settings, &["tools", "exclude"])));
    filters.deny.extend(convert_rules(&settings["excludeTools"]));
    filters.ask.extend(convert_rules(get_path(settings, &["tools", "confirmationRequired"])));

    // A policy file has `[[rule]]` tables.
    for rule in as_list(&settings["rule"]) {
        let tools = &rule["toolName"];
        let globs = match rule["mcpName"].as_str() {
            Some(name) if name != server && name != "*" => continue,
            Some(_) if tools.is_null() => vec!["*".into()],
            Some(_) => iter_strings(tools).map(convert_pattern).collect(),
            None => convert_rules(tools),
        };
        match rule["decision"].as_str() {
            Some("deny") => filters.deny.extend(globs),
            Some("ask_user") => filters.ask.extend(globs),
            _ => {}
        }
    }
}

fn is_blocked_by_gemini(settings: &Value, server: &str) -> bool {
    let is_not_allowed = [get_path(settings, &["mcp", "allowed"]), &settings["allowMCPServers"]]
        .into_iter()
        .any(|list| list.is_array() && !iter_strings(list).any(|name| name == server));
    let is_excluded = [get_path(settings, &["mcp", "excluded"]), &settings["excludeMCPServers"]]
        .into_iter()
        .flat_map(iter_strings)
        .any(|name| name == "*" || name.eq_ignore_ascii_case(server));
    // This is the format of `mcp-server-enablement.json`.
    let is_disabled = settings[server.to_lowercase()]["enabled"] == false;
    is_not_allowed || is_excluded || is_disabled
}

/// Converts `mcp_SERVER_TOOL`, `SERVER__TOOL` or an unqualified `TOOL` to a glob over the tools of
/// `server`.
fn convert_gemini_rule(rule: &str, server: &str) -> Option<String> {
    let rule = strip_arguments(rule);
    let is_unqualified =
        !rule.starts_with("mcp_") && !rule.contains("__") && !GEMINI_BUILTIN_TOOLS.contains(&rule);
    strip_pattern_prefix(rule, &format!("mcp_{server}_"))
        .or_else(|| strip_pattern_prefix(rule, &format!("{server}__")))
        .or_else(|| is_unqualified.then(|| convert_pattern(rule)))
}

/// `agent` is the value of Zed's `agent` setting.
fn apply_zed_rules(filters: &mut ToolFilters, agent: &Value, server: &str) {
    let iter_toggles =
        |profile| iter_fields(get_path(profile, &["context_servers", server, "tools"]));
    for (_, profile) in iter_fields(&agent["profiles"]) {
        for (tool, is_enabled) in iter_toggles(profile) {
            if *is_enabled == false {
                filters.deny.push(convert_pattern(tool));
            }
        }
    }

    let profile_name = agent["default_profile"].as_str().unwrap_or("write");
    let profile = &agent["profiles"][profile_name];
    let enables_all_servers = profile["enable_all_context_servers"]
        .as_bool()
        .unwrap_or(profile_name == "write" || profile.is_null());
    if !enables_all_servers {
        filters.intersect_allow_list(iter_toggles(profile).map(|(tool, _)| tool.as_str()));
    }

    for (key, permission) in iter_fields(&agent["tool_permissions"]["tools"]) {
        let Some(tool) = key.strip_prefix(&format!("mcp:{server}:")) else { continue };
        match permission["default"].as_str().or(permission["default_mode"].as_str()) {
            Some("deny") => filters.deny.push(convert_pattern(tool)),
            Some("confirm") => filters.ask.push(convert_pattern(tool)),
            _ => {}
        }
    }
}
