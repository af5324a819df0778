//! Builds the names under which clients see tools and prompts.
//!
//! An exposed name depends only on its own server's settings and its upstream name, so adding a
//! server never renames another server's tools.

use crate::config::ServerConfig;

/// Hosts limit names to between 60 and 64 characters, including a prefix that they add.
const MAX_NAME_CHARS: usize = 48;
const HASH_CHARS: usize = 6;
/// A prefix is never truncated to less than this.
const MIN_PREFIX_CHARS: usize = 16;
const SEPARATOR: &str = "__";

/// The server's `prefix` setting, or its default.
pub fn server_prefix(server: &ServerConfig) -> String {
    server.prefix.clone().unwrap_or_else(|| default_prefix(&server.name))
}

/// The prefix of a server that has no `prefix` setting.
pub fn default_prefix(server_name: &str) -> String {
    let sanitized = sanitize_name(server_name);
    if server_name.is_ascii() {
        return sanitized;
    }
    // Sanitizing replaces every non-ASCII character, so the hash keeps such names distinct.
    format!("{}_{}", sanitized.trim_matches('_'), hash_name(server_name))
}

/// Converts a server name to a DNS label. It is lowercase because URL parsers may lowercase hosts.
pub fn to_dns_label(server_name: &str) -> String {
    let label = sanitize_name(server_name).to_lowercase().replace('_', "-");
    if label == server_name && server_name.len() <= MAX_NAME_CHARS {
        return label;
    }
    let truncated = truncate_ascii(label.trim_matches('-'), MIN_PREFIX_CHARS);
    format!("{truncated}-{}", hash_name(server_name))
}

/// Returns `PREFIX__NAME`. A name that must be sanitized or truncated gets a hash suffix, which
/// keeps it unique.
pub fn build_exposed_name(prefix: &str, upstream_name: &str) -> String {
    let separator = if prefix.is_empty() { "" } else { SEPARATOR };
    let full_name = [prefix, separator, upstream_name].concat();
    let sanitized = sanitize_name(upstream_name);
    if sanitized == upstream_name && full_name.len() <= MAX_NAME_CHARS {
        return full_name;
    }
    let available_chars = MAX_NAME_CHARS - separator.len() - "_".len() - HASH_CHARS;
    let prefix_chars = available_chars.saturating_sub(sanitized.len()).max(MIN_PREFIX_CHARS);
    let prefix = truncate_ascii(prefix, prefix_chars);
    let name = truncate_ascii(&sanitized, available_chars - prefix.len());
    format!("{prefix}{separator}{name}_{}", hash_name(&full_name))
}

/// Whether `exposed_name` could belong to a server with `prefix`. False positives are possible, so
/// use this to choose which servers to wait for, never to route a call.
pub fn may_have_prefix(prefix: &str, exposed_name: &str) -> bool {
    exposed_name.strip_prefix(truncate_ascii(prefix, MIN_PREFIX_CHARS)).is_some_and(|rest| {
        prefix.is_empty() || prefix.len() > MIN_PREFIX_CHARS || rest.starts_with(SEPARATOR)
    })
}

fn sanitize_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
}

fn truncate_ascii(text: &str, max_chars: usize) -> &str {
    &text[..max_chars.min(text.len())]
}

fn hash_name(name: &str) -> String {
    blake3::hash(name.as_bytes()).to_hex()[..HASH_CHARS].to_owned()
}
