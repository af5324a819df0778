//! Truncates results that exceed `max_result_tokens`, and caches their complete text.

pub mod cache;
pub mod paging;

/// The tool that produced a cached result. The result of a script has none.
#[derive(Clone)]
pub struct ResultOrigin {
    pub server: String,
    pub tool: String,
}
