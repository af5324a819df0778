//! Finds the credentials in a setting's value, by the setting's name and by their format.

use std::{cmp::Reverse, ops::Range, sync::LazyLock};

use regex::Regex;

/// Callers substitute this character for each `${…}` reference. No detected span includes it.
pub const REFERENCE_PLACEHOLDER: char = '\u{1}';

#[rustfmt::skip]
const SENSITIVE_WORDS: [&str; 11] = [
    "token", "key", "secret", "pass", "pwd", "auth", "credential", "cookie", "header", "dsn",
    "signature",
];

static AUTH_SCHEME: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^(?i-u:bearer|basic|token) +"));
/// `--name=`, `NAME=` or `Name: ` at the start of an argument.
static ARGUMENT_PREFIX: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^([A-Za-z0-9_.-]+)(?:=|: *)"));
/// The text that precedes a value: a command-line flag (group 1), or a key in a query, a
/// connection string or JSON (group 2).
static KEY_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"(?:(--[A-Za-z0-9_-]+) +|([A-Za-z0-9_.-]+)["']? *[=:] *)["']?"#)
});
/// The password in a URL (group 1) or in a MySQL data source name (group 2).
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"://[^/:@ "]*:([^/ "]+|[0-9]*[^0-9/ "][^ "]*)@|[^ ":]+:([^ "]+)@(?:tcp|unix)\("#,
    )
});
static TOKEN_CANDIDATE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"[A-Za-z0-9_+.~-]{16,}=*"));
/// The token prefixes of well-known issuers, the start of a JWT, or a UUID.
static KNOWN_TOKEN_FORMAT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"^(gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|AKIA|AIza|eyJ|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$)",
    )
});

/// The name that identifies a secret, and the secret's byte range in the value.
type SecretSpan<'a> = (&'a str, Range<usize>);

pub(super) fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the constant pattern is valid")
}

/// Whether the name of a variable, a flag or a header indicates that its value is a secret.
pub(super) fn is_sensitive_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SENSITIVE_WORDS.iter().any(|word| name.contains(word))
        || name.rsplit(['_', '-']).next() == Some("pat")
}

/// Returns `(flag, argument)` for each command-line argument. `flag` is the preceding argument if
/// this one can be its value, and is empty otherwise.
pub fn pair_flags_with_values<'a>(arguments: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let is_flag = |argument: &str| {
        argument.starts_with("--") || (argument.starts_with('-') && argument.len() <= 2)
    };
    let takes_value = |argument: &str| argument.starts_with('-') && !argument.contains('=');
    std::iter::once("")
        .chain(arguments.iter().copied())
        .zip(arguments.iter().copied())
        .map(|(previous, argument)| {
            (if takes_value(previous) && !is_flag(argument) { previous } else { "" }, argument)
        })
        .collect()
}

/// Returns the secrets in the `value` of the setting `name`, in order. Each has the most specific
/// name available, such as that of its query parameter.
pub fn find_secret_spans<'a>(name: &'a str, value: &'a str) -> Vec<SecretSpan<'a>> {
    let spans = match match_entire_value(name, value) {
        Some(span) => vec![span],
        None => find_embedded_secrets(name, value),
    };
    spans.into_iter().flat_map(|span| split_at_references(span, value)).collect()
}

/// Splits a span at each `REFERENCE_PLACEHOLDER`. A resulting fragment with at most two
/// alphanumeric characters is treated as a separator and discarded.
fn split_at_references<'a>(
    (name, span): SecretSpan<'a>,
    value: &'a str,
) -> impl Iterator<Item = SecretSpan<'a>> {
    let mut start = span.start;
    let secret = &value[span];
    secret.split(REFERENCE_PLACEHOLDER).filter_map(move |fragment| {
        let range = start..start + fragment.len();
        start = range.end + REFERENCE_PLACEHOLDER.len_utf8();
        let is_secret = fragment == secret || fragment.matches(char::is_alphanumeric).count() > 2;
        is_secret.then_some((name, range))
    })
}

/// Matches if all of `value` is a secret, or all of it after an `ARGUMENT_PREFIX`.
fn match_entire_value<'a>(name: &'a str, value: &'a str) -> Option<SecretSpan<'a>> {
    let is_sensitive = is_sensitive_name(name);
    let is_header_flag = name.starts_with('-') && name.contains("header");
    // The name in the prefix takes precedence, except that `SCHEME:` in a URL is not a name.
    let may_have_prefix = !is_shell_script_flag(name)
        && (!is_sensitive || (is_header_flag && !value.contains("://")));
    if may_have_prefix && let Some(prefix) = ARGUMENT_PREFIX.captures(value) {
        return match_named_value(&value[..prefix[1].len()], value, prefix[0].len()..value.len());
    }
    match_named_value(name, value, 0..value.len())
}

/// Finds the values of sensitive keys, URL passwords, and words that have the format of a token.
fn find_embedded_secrets<'a>(name: &'a str, value: &'a str) -> Vec<SecretSpan<'a>> {
    let keyed_values = KEY_PREFIX.captures_iter(value).filter_map(|prefix| {
        let key = prefix.get(1).or(prefix.get(2))?.as_str();
        let start = prefix.get(0)?.end();
        let is_shell_word = (is_shell_script_flag(name) || prefix.get(1).is_some())
            && !value[..start].ends_with(['"', '\'']);
        let length = value[start..].find(|character| {
            matches!(character, '"' | '\'' | '&' | ';') || (is_shell_word && character == ' ')
        });
        match_named_value(key, value, start..length.map_or(value.len(), |length| start + length))
    });
    let passwords = URL_PASSWORD
        .captures_iter(value)
        .filter_map(|url| Some(("password", url.get(1).or(url.get(2))?.range())));
    let tokens = TOKEN_CANDIDATE
        .find_iter(value)
        .filter(|word| has_token_format(word.as_str()) && !is_path(value))
        .filter(|word| !value[..word.start()].ends_with("sha256:"))
        .map(|word| (name, word.range()));
    merge_overlapping_spans(keyed_values.chain(passwords).chain(tokens).collect())
}

fn merge_overlapping_spans(mut spans: Vec<SecretSpan<'_>>) -> Vec<SecretSpan<'_>> {
    spans.sort_by_key(|(_, span)| (span.start, Reverse(span.end)));
    spans.dedup_by(|(_, later), (_, earlier)| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    spans
}

/// Matches `text[span]`, without a scheme such as `Bearer`, if `name` is sensitive and the value is
/// not evidently harmless, such as a boolean, a token count or the path of a key file.
fn match_named_value<'a>(name: &'a str, text: &str, span: Range<usize>) -> Option<SecretSpan<'a>> {
    let value = &text[span.clone()];
    let lowercase_name = name.to_lowercase();
    let start = span.start + AUTH_SCHEME.find(value).map_or(0, |scheme| scheme.end());
    let is_trivial =
        matches!(&*text[start..span.end].trim().to_lowercase(), "" | "true" | "false" | "{" | "[");
    let is_token_count = lowercase_name.ends_with("tokens") && value.parse::<u64>().is_ok();
    let is_file_setting = is_path(value)
        && ["file", "path", "dir", "credentials"].iter().any(|end| lowercase_name.ends_with(end));
    let is_harmless = is_trivial || is_token_count || is_file_setting;
    (is_sensitive_name(name) && !is_harmless).then_some((name, start..span.end))
}

fn is_shell_script_flag(flag: &str) -> bool {
    matches!(flag, "-c" | "-lc" | "/c")
}

fn is_path(value: &str) -> bool {
    value.trim_start_matches(REFERENCE_PLACEHOLDER).starts_with(['/', '~', '.'])
        || value.get(1..3) == Some(":\\")
}

fn has_token_format(word: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= 16
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    KNOWN_TOKEN_FORMAT.is_match(word)
        || word.split(|character: char| !character.is_ascii_alphanumeric()).any(is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_distinguished_from_ordinary_settings() {
        let cases: [(&str, &str, &[&str]); 21] = [
            ("-c", "API_KEY=abc exec s --token def --x", &["abc", "def"]),
            ("", "postgres://\u{1}:hunt/er@h/d", &["hunt/er"]),
            ("", "root:abc@tcp(h)/d", &["abc"]),
            ("AUTH", "\u{1}:abc\u{1}", &[":abc"]),
            ("url", "https://h:80/@me", &[]),
            ("API_KEY", "a b=c", &["a b=c"]),
            ("Authorization", "Bearer abc", &["abc"]),
            ("--header", "Authorization: Bearer abc", &["abc"]),
            ("--header", "X-Team: blue", &[]),
            ("-e", "DB_PASSWORD=a b", &["a b"]),
            ("", "--token=abc", &["abc"]),
            ("", "postgres://app:p@ss@db/x?sslmode=require", &["p@ss"]),
            ("url", "https://h/mcp?team=1&apiKey=abc&x=2", &["abc"]),
            ("url", "https://h/s/Zm9vYmFyMTIzNDU2Nzg5MA==/mcp", &["Zm9vYmFyMTIzNDU2Nzg5MA=="]),
            ("CONN", "Server=db;Password=a b;Port=1", &["a b"]),
            ("--config", r#"{"braveApiKey":"abc"}"#, &["abc"]),
            ("GITHUB", "ghp_abcdefghijklmnop", &["ghp_abcdefghijklmnop"]),
            ("MAX_TOKENS", "4096", &[]),
            ("KEY_FILE", "/home/me/key.pem", &[]),
            ("", "@modelcontextprotocol/server-filesystem@2026.8.31", &[]),
            ("", "mcp/fetch@sha256:0a1b2c3d4e5f60718293a4b5c6d7e8f9", &[]),
        ];
        for (name, value, expected) in cases {
            let spans = find_secret_spans(name, value);
            let secrets: Vec<_> = spans.into_iter().map(|(_, span)| &value[span]).collect();
            assert_eq!(secrets, expected, "{value}");
        }
    }
}
