//! Parses the Bearer challenge in a server's `WWW-Authenticate` headers.

use std::sync::LazyLock;

use http::{HeaderMap, header::WWW_AUTHENTICATE};
use regex::Regex;
use serde::{Deserialize, Serialize};

const MAX_SCOPES: usize = 256;

/// Matches a scheme (group 1 alone), or a parameter with a quoted (2) or a bare (3) value.
static SCHEME_OR_PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([^ \t,="]+)(?:[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|([^ \t,]*)))?"#)
        .expect("the pattern is valid")
});

/// The serialized field names are a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    #[serde(rename = "wants_more_scope")]
    pub(super) is_insufficient_scope: bool,
}

impl Challenge {
    /// Ignores the parameters of every scheme other than Bearer.
    pub fn from_headers(headers: &HeaderMap) -> Challenge {
        let mut challenge = Challenge::default();
        let mut is_bearer = false;
        let header_values = headers
            .get_all(WWW_AUTHENTICATE)
            .into_iter()
            .filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        for captures in header_values.flat_map(|value| SCHEME_OR_PARAMETER.captures_iter(value)) {
            let name = captures[1].to_ascii_lowercase();
            let Some(value) = captures.get(2).or(captures.get(3)) else {
                is_bearer = name == "bearer";
                continue;
            };
            if !is_bearer {
                continue;
            }
            let value = value.as_str().replace('\\', "");
            match name.as_str() {
                "resource_metadata" => challenge.resource_metadata = Some(value),
                "scope" => {
                    challenge.scopes =
                        value.split_whitespace().take(MAX_SCOPES).map(Into::into).collect();
                }
                "error" => challenge.is_insufficient_scope = value == "insufficient_scope",
                _ => {}
            }
        }
        challenge
    }

    /// Whether the challenge has `error="insufficient_scope"`.
    pub fn is_insufficient_scope(&self) -> bool {
        self.is_insufficient_scope
    }
}

/// Appends each of `additional` that `scopes` lacks, up to `MAX_SCOPES` in total.
pub(super) fn merge_scopes(scopes: &mut Vec<String>, additional: &[String]) {
    for scope in additional {
        if !scopes.contains(scope) && !record_limit_hit!(MAX_SCOPES, scopes.len() >= MAX_SCOPES) {
            scopes.push(scope.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn quoted_text_and_other_schemes_are_not_parsed_as_bearer_parameters(
            quoted in r#"(scope=x|Bearer|[ ,="\\é])*"#,
            scopes in prop::collection::vec("[a-z:,=]{1,6}", 0..4),
            space in " ?",
        ) {
            let header = format!(
                r#"Negotiate a==, Basic scope="b", bearer d={quoted:?},{space}SCOPE{space}={space}"{}", resource_metadata=https://a/b, DPoP scope=c"#,
                scopes.join(" "),
            );
            let headers =
                HeaderMap::from_iter([(WWW_AUTHENTICATE, header.into_bytes().try_into().unwrap())]);
            let expected = Challenge {
                resource_metadata: Some("https://a/b".into()),
                scopes,
                is_insufficient_scope: false,
            };
            prop_assert_eq!(Challenge::from_headers(&headers), expected);
        }
    }
}
