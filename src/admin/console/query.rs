//! The parameters of a page's URL or of a submitted form.

use std::collections::HashMap;

use http::Uri;

/// Values are trimmed, and a parameter with an empty value is treated as absent.
#[derive(Default)]
pub struct QueryParams(HashMap<String, String>);

impl QueryParams {
    pub fn parse(encoded: &[u8]) -> QueryParams {
        let pairs =
            url::form_urlencoded::parse(encoded).filter(|(_, value)| !value.trim().is_empty());
        QueryParams(pairs.map(|(key, value)| (key.into(), value.trim().into())).collect())
    }

    pub fn from_uri(uri: &Uri) -> QueryParams {
        QueryParams::parse(uri.query().unwrap_or_default().as_bytes())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
