//! Recognizes literal values in a query, such as paths and URLs.

const MAX_EXTENSION_BYTES: usize = 4;
/// With one of these suffixes, `name.suffix` is a host name instead of a file name.
const TOP_LEVEL_DOMAINS: [&str; 8] = ["com", "org", "net", "io", "dev", "edu", "gov", "ai"];

/// If `token` is a literal value, returns the words for its type, such as `file` and `txt` for
/// `notes.txt`. The list is empty for a number. Returns `None` for an ordinary word.
pub fn classify_literal(token: &str) -> Option<Vec<&str>> {
    let token = token
        .trim_start_matches(|character: char| {
            !character.is_alphanumeric() && !"/~.".contains(character)
        })
        .trim_end_matches(|character: char| !character.is_alphanumeric());
    let extension =
        token.rsplit_once('.').map(|(_, suffix)| suffix).filter(|suffix| is_extension(suffix));
    let is_domain = extension.is_some_and(|suffix| TOP_LEVEL_DOMAINS.contains(&suffix));
    if is_domain && token.contains('@') {
        return Some(vec!["email"]);
    }
    if is_domain || token.contains("://") || token.starts_with("www.") {
        return Some(vec!["url"]);
    }
    // A name such as `Node.js` is a library, not a file.
    if extension == Some("js") && !token.contains('/') {
        return None;
    }
    if let Some(extension) = extension {
        return Some(vec!["file", extension]);
    }
    let is_unix_path = ["/", "~/", "./", "../"].iter().any(|prefix| token.starts_with(prefix));
    if is_unix_path || token.contains(":\\") {
        return Some(vec!["file", "directory"]);
    }
    (!token.contains(char::is_alphabetic)).then(Vec::new)
}

fn is_extension(suffix: &str) -> bool {
    (2..=MAX_EXTENSION_BYTES).contains(&suffix.len())
        && suffix.starts_with(|character: char| character.is_ascii_lowercase())
        && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
