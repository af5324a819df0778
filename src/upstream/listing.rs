//! The tools, prompts and resources that a server reports, before any filtering.

use std::sync::Arc;

use crate::protocol::{ByKind, Era, Json};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Listing {
    /// The server's era. `None` if detection was inconclusive.
    pub era: Option<Era>,
    /// Every list is the first response of a new process or session, so no caller's activity has
    /// affected it. Only such a listing may be cached on disk.
    pub is_initial: bool,
    pub lists: ByKind<Arc<[Json]>>,
    /// The server declared the `resources` capability. The list may still be empty.
    pub has_resources: bool,
    /// The server has sent `roots/list`.
    pub uses_roots: bool,
    /// An empty listing for a server that lists only for callers who have connected an account.
    pub is_placeholder: bool,
    pub instructions: Option<String>,
    pub server_info: Option<Json>,
}
