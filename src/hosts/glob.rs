//! Converts the hosts' patterns, in which only `*` is special, to the globs of `gateway.toml`.

/// Escapes every special character in `pattern` except `*`.
pub fn convert_pattern(pattern: &str) -> String {
    let parts: Vec<_> =
        pattern.split('*').map(|part| globset::escape(part).replace('\\', r"\\")).collect();
    parts.join("*")
}

pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    find_remainders(pattern, text).iter().any(|remainder| remainder.trim_matches('*').is_empty())
}

/// Returns a glob for every `name` such that `pattern` matches `prefix` followed by `name`, or
/// `None` if there is no such name. Hosts put such a prefix on the names of a server's tools.
pub fn strip_pattern_prefix(pattern: &str, prefix: &str) -> Option<String> {
    let mut remainders = find_remainders(pattern, prefix);
    remainders.retain(|remainder| !remainder.is_empty());
    match remainders.as_slice() {
        [] => None,
        _ if remainders.contains(&"*") => Some("*".into()),
        [remainder] => Some(convert_pattern(remainder)),
        _ => {
            let alternatives: Vec<_> = remainders.into_iter().map(convert_pattern).collect();
            Some(format!("{{{}}}", alternatives.join(",")))
        }
    }
}

/// Returns each suffix of `pattern` that can remain after matching `prefix`, shortest first.
fn find_remainders<'a>(pattern: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut remainders = vec![pattern];
    for character in prefix.chars() {
        let mut next = Vec::new();
        for remainder in remainders {
            // A leading `*` either consumes the character or matches nothing.
            if remainder.starts_with('*') {
                next.push(remainder);
            }
            next.extend(remainder.trim_start_matches('*').strip_prefix(character));
        }
        next.sort_by_key(|remainder| remainder.len());
        next.dedup();
        remainders = next;
    }
    remainders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_the_server_prefix_from_a_pattern() {
        let cases = [
            ("mcp__git__git_reset", Some("git_reset")),
            ("mcp__github__x", None),
            ("mcp__*", Some("*")),
            ("mcp__*__drop_*", Some("{drop_*,_drop_*,*__drop_*}")),
            ("mcp__git__a[1]", Some("a[[]1[]]")),
            ("Bash", None),
        ];
        for (pattern, expected) in cases {
            assert_eq!(strip_pattern_prefix(pattern, "mcp__git__").as_deref(), expected);
        }
    }
}
