//! The inputs of a verification that come from outside the journal.

use super::head::JournalHead;
use crate::audit::{hash::ChainHasher, timestamp::Timestamp};

pub struct VerifyOptions {
    /// A hasher for `audit.key` and for each of `audit.former_keys`.
    pub keys: Vec<ChainHasher>,
    /// Accept chains without a key, which anyone could have written.
    pub allow_unkeyed: bool,
    /// A head that was saved earlier. Its records must still be present and unchanged.
    pub head: JournalHead,
    /// An unkeyed `retention` record justifies the loss of the head's records only up to this time.
    pub removable_until: Timestamp,
}
