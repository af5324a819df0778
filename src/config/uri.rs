//! Lists the ways in which a server might interpret a resource URI. Policy must hold for each.

use percent_encoding::percent_decode_str;
use url::Url;

/// A server behind a framework may percent-decode a URI twice. Four passes leave a margin.
const MAX_DECODE_PASSES: usize = 4;

/// Returns `uri` as written, normalized as a whole, normalized up to its query, and normalized
/// after a URL parser has rewritten it.
pub fn interpretations(uri: &str) -> [String; 4] {
    [uri.to_owned(), normalize_uri(uri), normalize_path(uri), normalize_parsed_url(uri)]
}

/// Removes the query, the fragment and trailing slashes, which many servers ignore.
pub fn strip_suffixes(uri: &str) -> &str {
    uri.split(['?', '#']).next().unwrap_or_default().trim_end_matches('/')
}

fn normalize_path(uri: &str) -> String {
    let (path, query) = uri.split_at(uri.find(['?', '#']).unwrap_or(uri.len()));
    normalize_uri(path) + query
}

fn normalize_parsed_url(uri: &str) -> String {
    let mut normalized = normalize_path(Url::parse(uri).as_ref().map_or(uri, Url::as_str));
    // The parser adds the path `/` to a URL that has only a host.
    if !uri.ends_with(['/', '.']) && normalized.ends_with('/') {
        normalized.pop();
    }
    normalized
}

/// Decodes percent escapes, then resolves dot segments, backslashes and repeated slashes.
fn normalize_uri(uri: &str) -> String {
    let mut decoded = uri.to_owned();
    for _ in 0..MAX_DECODE_PASSES {
        decoded = percent_decode_str(&decoded).decode_utf8_lossy().into_owned();
    }
    let decoded = decoded.replace('\\', "/");
    let (scheme, rest) = decoded.split_at(decoded.find(':').map_or(0, |colon| colon + 1));
    let path = rest.trim_start_matches('/');
    let leading_slashes = &rest[..rest.len() - path.len()];

    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            ".." => {
                segments.pop();
            }
            "" | "." => {}
            _ => segments.push(segment),
        }
    }
    let is_directory = matches!(path.rsplit('/').next(), Some("" | "." | ".."));
    if is_directory {
        segments.push("");
    }
    [scheme, leading_slashes, &segments.join("/")].concat()
}
