//! A wrapper that prevents a value from being formatted by accident.

use std::fmt;

/// The text that replaces a secret in all output.
pub(super) const MASK: &str = "[secret]";

/// Does not implement `Display`, and its `Debug` output is always `[secret]`.
#[derive(Clone, PartialEq, Eq, Default)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Secret<T> {
        Secret(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(MASK)
    }
}
