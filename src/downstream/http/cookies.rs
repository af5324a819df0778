//! Reads the `Cookie` header.

use http::{HeaderMap, header::COOKIE};

/// Yields each cookie of the request as `name=value`.
pub fn parse_cookies(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.get_all(COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(';')).map(str::trim)
}
