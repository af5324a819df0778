//! The process-wide registry of secret values, and their removal from text.

use std::{borrow::Cow, sync::LazyLock};

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{detect::is_sensitive_name, list_encodings, tokens, value::MASK};

/// A shorter value is not registered, because it would match ordinary text too often.
const MIN_SECRET_BYTES: usize = 6;
/// The maximum number of registered encodings. Secrets stay registered after a reload, because a
/// draining server may still print them. The least recently registered are evicted first.
const MAX_KNOWN_SECRETS: usize = 16_384;

// Global, because the logger that scrubs every line is global.
static REGISTRY: LazyLock<Mutex<SecretRegistry>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct SecretRegistry {
    /// Each encoding, with the sequence number of its latest registration.
    encodings: IndexMap<String, u64>,
    sequence_number: u64,
    /// Built on first use after a new encoding is added.
    matcher: Option<AhoCorasick>,
}

impl SecretRegistry {
    fn add_secret(&mut self, secret: &str) {
        self.sequence_number += 1;
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_BYTES);
        for encoding in lines.flat_map(list_encodings) {
            if self.encodings.insert(encoding, self.sequence_number).is_none() {
                self.matcher = None;
            }
        }
        let excess_count = self.encodings.len().saturating_sub(MAX_KNOWN_SECRETS);
        if record_limit_hit!(MAX_KNOWN_SECRETS, excess_count > 0) {
            self.encodings.sort_by_key(|_, sequence_number| *sequence_number);
            self.encodings.drain(..excess_count);
        }
    }

    /// Returns `None` if no secret is registered.
    fn get_or_build_matcher(&mut self) -> Result<Option<AhoCorasick>, BuildError> {
        if self.matcher.is_none() && !self.encodings.is_empty() {
            let matcher = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(self.encodings.keys())?;
            self.matcher = Some(matcher);
        }
        Ok(self.matcher.clone())
    }
}

/// Makes [`scrub`] remove each line of `secret`, in every form that [`list_encodings`] returns.
pub fn register(secret: &str) {
    REGISTRY.lock().add_secret(secret);
}

/// Like [`register`], for the many short-lived access tokens. It does not rebuild the matcher.
pub fn register_token(token: &str) {
    if token.len() < tokens::SUFFIX_BYTES {
        register(token);
    } else {
        tokens::add_token(token);
    }
}

/// Registers `value` if `name` denotes a secret. If `value` is a URL, its credentials are
/// registered regardless of `name`.
pub fn register_setting(name: &str, value: &str) {
    if is_sensitive_name(name) {
        register(value);
        // The token in "Bearer TOKEN" can be printed without its scheme.
        register(value.rsplit(' ').next().unwrap_or_default());
    }
    register_url(value);
}

/// If `text` is a URL, registers its password and the values of its query parameters.
pub fn register_url(text: &str) {
    let Ok(url) = url::Url::parse(text) else { return };
    if let Some(password) = url.password() {
        register(password);
        register(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
    for (_, value) in url.query_pairs() {
        register(&value);
    }
}

/// A snapshot of the registry, for scrubbing many strings without locking it for each. Access
/// tokens are not part of the snapshot: they are looked up on every call.
pub struct Scrubber {
    matcher: Result<Option<AhoCorasick>, BuildError>,
}

impl Scrubber {
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        tokens::scrub_tokens(match &self.matcher {
            Ok(Some(matcher)) if matcher.is_match(text) => {
                let mut scrubbed = String::new();
                matcher.replace_all_with(text, &mut scrubbed, |_, _, output| {
                    output.push_str(MASK);
                    true
                });
                Cow::Owned(scrubbed)
            }
            Ok(_) => Cow::Borrowed(text),
            // Without a matcher any text could contain a secret, so all of it is masked.
            Err(_) => Cow::Borrowed(MASK),
        })
    }
}

pub fn current_scrubber() -> Scrubber {
    Scrubber { matcher: REGISTRY.lock().get_or_build_matcher() }
}

/// Replaces each registered secret in `text` with `[secret]`.
pub fn scrub(text: &str) -> Cow<'_, str> {
    if text.len() < MIN_SECRET_BYTES { Cow::Borrowed(text) } else { current_scrubber().scrub(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_is_scrubbed_in_every_encoding() {
        register("p@ss \"w0rd\"");
        let text = r#"a p@ss "w0rd" b p@ss \"w0rd\" c p%40ss+%22w0rd%22"#;
        assert_eq!(scrub(text), "a [secret] b [secret] c [secret]");
    }

    #[test]
    fn token_is_scrubbed_but_text_with_the_same_suffix_is_not() {
        register_token("one/token-that-ends-so");
        let text = r"é one/token-that-ends-so, one\/token-that-ends-so two/token-that-ends-so";
        assert_eq!(scrub(text), "é [secret], [secret] two/token-that-ends-so");
    }

    #[test]
    fn least_recently_registered_secret_is_evicted_first() {
        let mut registry = SecretRegistry::default();
        for reload_index in 0..=MAX_KNOWN_SECRETS {
            registry.add_secret("unchanged");
            registry.add_secret(&format!("rotated{reload_index}"));
        }
        let is_registered = ["unchanged", "rotated0", "rotated2"]
            .map(|secret| registry.encodings.contains_key(secret));
        assert_eq!(is_registered, [true, false, true]);
    }
}
