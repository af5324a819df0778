//! Resolves the lists of groups in keys, profiles, limits and rules.

use super::{resolver::Resolver, values::parse_value};
use crate::config::raw::{Spanned, SpannedString};

/// The caller of every request when there is no `[auth]`.
pub const LOCAL: &str = "local";
/// The caller of a request without a credential under `auth.anonymous`, and its only group.
pub const ANONYMOUS: &str = "anonymous";

pub fn resolve_groups(resolver: &mut Resolver, values: &[SpannedString]) -> Vec<String> {
    let help = r#"write the group's full name, or "*" for all groups"#;
    let parse_group = |name: &str| {
        (name == "*" || !name.is_empty() && !name.contains('*')).then(|| name.to_owned())
    };
    values
        .iter()
        .filter_map(|value| parse_value(resolver, value, "group", help, parse_group))
        .collect()
}

/// Resolves the `groups` of a limit or a rule. A caller outside these groups is not restricted, so
/// this warns about lists that cover fewer callers than the user probably intended.
pub fn resolve_restricted_groups(
    resolver: &mut Resolver,
    list: Option<&Spanned<Vec<SpannedString>>>,
) -> Option<Vec<String>> {
    let list = list?;
    let groups = resolve_groups(resolver, list.get_ref());
    let has_group = |name| groups.iter().any(|group| group == name);
    let help = "remove `groups` to cover every caller";
    if list.get_ref().is_empty() {
        resolver.add_key_warning(list.span(), "is empty, so this applies to nobody").set_help(help);
    } else if resolver.allows_anonymous && has_group("*") && !has_group(ANONYMOUS) {
        resolver
            .add_key_warning(list.span(), r#"has "*", which does not include anonymous callers"#)
            .set_help(help);
    }
    Some(groups)
}
