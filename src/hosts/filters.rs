//! The restrictions that a host places on one server, and that an import must preserve.

use serde::Serialize;
use serde_json::Value;

use super::{
    glob::convert_pattern,
    json::{get_field, iter_fields, iter_strings},
};

const ALLOW_LIST_KEYS: [&str; 4] = ["includeTools", "enabled_tools", "allowedTools", "tools"];
const DENY_LIST_KEYS: [&str; 3] = ["excludeTools", "disabled_tools", "disabledTools"];

/// The import history stores a hash of this type's JSON, so the serialized names and their order
/// cannot change.
#[derive(Default, Serialize)]
pub struct ToolFilters {
    #[serde(rename = "is_off")]
    pub is_disabled: bool,
    /// The names of the allowed tools. `None` allows every tool.
    pub allow: Option<Vec<String>>,
    /// Globs for the tools that are denied.
    pub deny: Vec<String>,
    /// Globs for the tools that need the user's approval.
    pub ask: Vec<String>,
    /// The project directories in which the server is not offered.
    pub except_projects: Vec<String>,
}

impl ToolFilters {
    /// Applies the filters in the server's own entry. Every host's keys are honored in every file,
    /// because an extra filter can only narrow access.
    pub fn apply_entry(&mut self, entry: &Value) {
        let get = |key| get_field(entry, key);
        self.is_disabled |=
            parse_bool(get("disabled")) == Some(true) || parse_bool(get("enabled")) == Some(false);
        for list in ALLOW_LIST_KEYS.map(get) {
            if (list.is_array() || list.is_string()) && !iter_strings(list).any(|name| name == "*")
            {
                self.intersect_allow_list(iter_strings(list));
            }
        }
        for list in DENY_LIST_KEYS.map(get) {
            self.deny.extend(iter_strings(list).map(convert_pattern));
        }
        if get("default_tools_approval_mode") == "prompt" {
            self.ask.push("*".into());
        }
        for (tool, settings) in iter_fields(get("tools")) {
            if settings["enabled"] == false {
                self.deny.push(convert_pattern(tool));
            }
            if settings["approval_mode"] == "prompt" {
                self.ask.push(convert_pattern(tool));
            }
        }
    }

    /// Restricts `allow` to the tools that are also in `names`.
    pub(super) fn intersect_allow_list<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let intersection = names
            .map(|name| strip_arguments(name).to_owned())
            .filter(|name| self.allow.as_ref().is_none_or(|allow| allow.contains(name)))
            .collect();
        self.allow = Some(intersection);
    }
}

/// Removes the argument list from a rule such as `tool(ls *)`, so that it covers the whole tool.
pub fn strip_arguments(rule: &str) -> &str {
    rule.split_once('(').map_or(rule, |(tool, _)| tool)
}

/// Accepts a boolean, or the string `"true"` or `"false"`.
fn parse_bool(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serializes_in_the_format_that_the_import_history_hashes() {
        let expected = r#"{"is_off":false,"allow":null,"deny":[],"ask":[],"except_projects":[]}"#;
        assert_eq!(serde_json::to_string(&ToolFilters::default()).unwrap(), expected);
    }
}
