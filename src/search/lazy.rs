//! Builds a search index on first use, on the blocking thread pool.

use std::sync::Arc;

use tokio::{sync::OnceCell, task::spawn_blocking};

use super::{IndexedServer, IndexedTool, ToolSearch};

#[derive(Default)]
pub struct LazyToolSearch {
    servers: Vec<IndexedServer>,
    tools: Vec<IndexedTool>,
    search: OnceCell<Arc<ToolSearch>>,
}

impl LazyToolSearch {
    pub fn new(servers: Vec<IndexedServer>, tools: Vec<IndexedTool>) -> LazyToolSearch {
        LazyToolSearch { servers, tools, search: OnceCell::new() }
    }

    /// Concurrent callers share one build. If the build panics, the index is empty.
    pub async fn get_or_build(&self) -> Arc<ToolSearch> {
        let build_search = async || {
            let servers = self.servers.clone();
            let tools = self.tools.clone();
            let result = spawn_blocking(|| ToolSearch::new(servers, tools)).await;
            Arc::new(result.unwrap_or_else(|_| ToolSearch::new(Vec::new(), Vec::new())))
        };
        self.search.get_or_init(build_search).await.clone()
    }
}
