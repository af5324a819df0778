//! Tool search: indexing and ranking of tools, their one-line signatures, and token counting.

mod lazy;
mod rank;
mod signature;
mod summary;
pub mod tokens;
mod tool_search;

pub use lazy::LazyToolSearch;
pub use signature::format_signature;
pub use summary::summarize_description;
pub use tool_search::{IndexedServer, IndexedTool, SearchError, ToolSearch};
