//! The active blocks, compiled for matching against requests.

use std::{collections::HashMap, fmt::Display};

use super::access::Item;
use crate::{
    auth::Caller,
    config::Pattern,
    storage::blocks::{Block, BlockList, BlockSubject},
};

/// Each block is stored with the message that a refused call gets.
#[derive(Default)]
pub struct BlockMatcher {
    items: Vec<(Pattern, String)>,
    callers: HashMap<String, String>,
    /// Set if the block list cannot be loaded, in which case every caller is blocked.
    load_error: Option<String>,
}

impl BlockMatcher {
    pub fn new(block_list: &Result<BlockList, impl Display>) -> BlockMatcher {
        let mut matcher = BlockMatcher::default();
        match block_list {
            Ok(block_list) => block_list.active_blocks().for_each(|block| matcher.add_block(block)),
            Err(error) => {
                matcher.load_error =
                    Some(format!("The gateway cannot tell what is blocked ({error})."));
            }
        }
        matcher
    }

    fn add_block(&mut self, Block { subject, reason, .. }: &Block) {
        let message = match reason {
            Some(reason) => {
                format!("An administrator has blocked {subject}: {}.", reason.trim_end_matches('.'))
            }
            None => format!("An administrator has blocked {subject}."),
        };
        match subject {
            BlockSubject::Tool(text) => {
                if let Ok(pattern) = Pattern::parse_qualified(text, 0) {
                    self.items.push((pattern, message));
                }
            }
            BlockSubject::Caller(name) => {
                self.callers.insert(name.clone(), message);
            }
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.load_error.is_none()
    }

    /// Returns the message of a block on `NAME` or `KIND:NAME`.
    pub(super) fn find_for_caller(&self, caller: &Caller) -> Option<&str> {
        if self.load_error.is_some() || self.callers.is_empty() {
            return self.load_error.as_deref();
        }
        let qualified_name = || format!("{}:{}", caller.kind.name(), caller.name);
        let message =
            self.callers.get(&caller.name).or_else(|| self.callers.get(&qualified_name()));
        message.map(String::as_str)
    }

    pub(super) fn find_for_item(&self, item: &Item<'_>) -> Option<&str> {
        self.items
            .iter()
            .find(|(pattern, _)| pattern.matches(item.server, item.kind, item.name))
            .map(|(_, message)| message.as_str())
    }
}
