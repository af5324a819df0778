//! Resolves the types of value that several tables use.
//!
//! A function that returns `None` for a value that is present has recorded a diagnostic.

use std::{num::NonZeroU32, time::Duration};

use url::{Position, Url};

use super::resolver::Resolver;
use crate::{
    config::{
        address::parse_http_url,
        diagnostic::{DiagnosticKind, suggest_nearest},
        pattern::{Pattern, PatternError},
        raw::{Spanned, SpannedString},
    },
    secret::{self, Secret},
};

pub const GENERATE_SECRET_HELP: &str = "generate one with `openssl rand -hex 32`";

const MAX_DURATION: Duration = Duration::from_secs(30 * 86_400);
/// The length below which a key or a token gets a warning that it can be guessed.
const MIN_RECOMMENDED_SECRET_CHARS: usize = 16;

/// Expands and trims `value`, then applies `parse`. If that returns `None`, records an error that
/// quotes the value as an invalid `type_name`, so this function is not for credentials.
pub fn parse_value<T>(
    resolver: &mut Resolver,
    value: &SpannedString,
    type_name: &str,
    help: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let text = resolver.expand_string(value)?;
    let parsed = parse(text.trim());
    if parsed.is_none() {
        let key = resolver.describe_key(value.span());
        resolver
            .add_error(value.span(), &format!("`{text}` is not a valid {type_name} for {key}"))
            .set_help(help);
    }
    parsed
}

/// Selects one of `choices` by its case-insensitive name. The first choice is the default.
pub fn resolve_choice<T: Copy>(
    resolver: &mut Resolver,
    value: Option<&SpannedString>,
    choices: &[(&str, T)],
) -> T {
    let default = choices[0].1;
    let Some(value) = value else { return default };
    let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let help = format!("write {}", names.join(" or "));
    let choice = parse_value(resolver, value, "choice", &help, |text| {
        choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text))
    });
    choice.map_or(default, |(_, choice)| *choice)
}

pub fn resolve_duration(
    resolver: &mut Resolver,
    value: Option<&SpannedString>,
) -> Option<Duration> {
    let help = r#"write a duration from "1ms" to "30d", such as "30s" or "5m""#;
    parse_value(resolver, value?, "duration", help, |text| {
        parse_nonzero_duration(text).filter(|duration| *duration <= MAX_DURATION)
    })
}

pub fn parse_nonzero_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_lowercase()).ok().filter(|duration| !duration.is_zero())
}

pub fn resolve_nonzero(
    resolver: &mut Resolver,
    value: Option<&Spanned<u32>>,
) -> Option<NonZeroU32> {
    let value = value?;
    let number = NonZeroU32::new(*value.get_ref());
    if number.is_none() {
        resolver.add_key_error(value.span(), "is 0, but must be at least 1").set_help(
            "remove the key to use its default; to forbid a tool, add it to its server's `deny`",
        );
    }
    number
}

/// Resolves an HTTP URL. The URL may contain credentials, so the error does not quote it.
pub fn resolve_url(resolver: &mut Resolver, value: &SpannedString) -> Option<Secret<Url>> {
    let text = resolver.expand_sensitive(value)?;
    secret::register_url(&text);
    // The HTTP client rejects some paths and queries that the URL parser accepts.
    let url = parse_http_url(text.trim())
        .filter(|url| url[Position::BeforePath..Position::AfterQuery].parse::<http::Uri>().is_ok());
    if url.is_none() {
        resolver
            .add_key_error(value.span(), "is not a valid HTTP URL")
            .set_help("write it as https://host/path or http://host:port/path");
    }
    url.map(Secret::new)
}

/// Resolves a key or a token that the user has generated, and checks its length.
pub fn resolve_secret(resolver: &mut Resolver, value: &SpannedString) -> Option<Secret<String>> {
    let text = resolver.expand_string(value)?;
    secret::register(&text);
    match text.trim().chars().count() {
        0 => resolver.add_key_error(value.span(), "is empty").set_help(GENERATE_SECRET_HELP),
        1..MIN_RECOMMENDED_SECRET_CHARS => {
            let predicate = format!(
                "has fewer than {MIN_RECOMMENDED_SECRET_CHARS} characters and can be guessed"
            );
            resolver.add_key_warning(value.span(), &predicate).set_help(GENERATE_SECRET_HELP);
        }
        _ => {}
    }
    Some(Secret::new(text))
}

/// Resolves patterns in a server's own table, which have no `server/` part.
pub fn resolve_unqualified_patterns(
    resolver: &mut Resolver,
    values: &[SpannedString],
) -> Vec<Pattern> {
    values
        .iter()
        .filter_map(|value| resolve_pattern(resolver, value, Pattern::parse_unqualified))
        .collect()
}

/// Resolves patterns of the form `server/tool`, and checks that each matches a configured server.
pub fn resolve_qualified_patterns(
    resolver: &mut Resolver,
    values: &[SpannedString],
    server_names: &[&str],
) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for value in values {
        let Some(pattern) = resolve_pattern(resolver, value, Pattern::parse_qualified) else {
            continue;
        };
        if !server_names.iter().any(|server| pattern.matches_server(server)) {
            report_unmatched_server(resolver, value, &pattern, server_names);
        }
        patterns.push(pattern);
    }
    patterns
}

/// A misspelled server name is an error. A wildcard that matches no server is only a warning.
fn report_unmatched_server(
    resolver: &mut Resolver,
    value: &SpannedString,
    pattern: &Pattern,
    server_names: &[&str],
) {
    let Some(name) = pattern.exact_server_name() else {
        let predicate = format!("has the pattern `{}`, which matches no server", pattern.text);
        resolver.add_key_warning(value.span(), &predicate).kind = DiagnosticKind::UnmatchedPattern;
        return;
    };
    let help = suggest_nearest(name, server_names.iter().copied())
        .unwrap_or_else(|| format!("add [servers.{name}], or remove the pattern"));
    let predicate =
        format!("has the pattern `{}`, but there is no server named `{name}`", pattern.text);
    resolver.add_key_error(value.span(), &predicate).set_help(help);
}

fn resolve_pattern(
    resolver: &mut Resolver,
    value: &SpannedString,
    parse: fn(&str, usize) -> Result<Pattern, PatternError>,
) -> Option<Pattern> {
    let text = resolver.expand_string(value)?;
    match parse(text.trim(), resolver.find_line(value.span())) {
        Ok(pattern) => Some(pattern),
        Err(error) => {
            let key = resolver.describe_key(value.span());
            let message = format!("`{text}` is not a valid pattern for {key}: {error}");
            resolver.add_error(value.span(), &message);
            None
        }
    }
}
