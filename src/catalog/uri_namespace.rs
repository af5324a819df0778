//! Adds a server's namespace to a URI that another server also uses: `file:///a` becomes
//! `file://NAMESPACE.trunkline.invalid//a`.
//!
//! The namespace directly follows the scheme, so it survives template expansion. It has the form of
//! a host name that never resolves, so a client that fetches `https` resources itself cannot reach
//! a third party.

const NAMESPACE_SUFFIX: &str = ".trunkline.invalid/";

/// Returns `None` if `uri` has no scheme.
pub fn add_namespace(namespace: &str, uri: &str) -> Option<String> {
    let (scheme, rest) = split_after_scheme(uri)?;
    Some(format!("{scheme}{namespace}{NAMESPACE_SUFFIX}{rest}"))
}

/// Returns the namespace and the upstream URI, or `None` if `uri` has no namespace.
pub fn strip_namespace(uri: &str) -> Option<(&str, String)> {
    let (scheme, rest) = split_after_scheme(uri)?;
    let (namespace, rest) = rest.split_once(NAMESPACE_SUFFIX)?;
    Some((namespace, format!("{scheme}{rest}")))
}

/// Splits after `scheme://`, or after `scheme:` if no `//` follows.
fn split_after_scheme(uri: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = uri.split_once(':')?;
    let separator = if rest.starts_with("//") { "://" } else { ":" };
    Some(uri.split_at(scheme.len() + separator.len()))
}
