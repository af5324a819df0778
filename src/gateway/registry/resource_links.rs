//! Remembers which server returned each resource link, so that the link is read from that server.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::view::View;
use crate::upstream::TenantId;

/// At least this many of the most recent links are kept, at under 100 bytes each.
const MAX_RESOURCE_LINKS: usize = 32_768;

/// Maps a hash of the owner and the URI to the server's name.
///
/// A general-purpose cache would evict new entries first, but a link is read soon after it is
/// returned. Two generations guarantee that the most recent links are present.
#[derive(Default)]
pub struct ResourceLinkCache(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    current: HashMap<blake3::Hash, Arc<str>>,
    previous: HashMap<blake3::Hash, Arc<str>>,
}

impl ResourceLinkCache {
    /// Returns the index in `view.backends` of the server that returned `uri` to `owner`.
    pub fn find_origin(&self, owner: &TenantId, uri: &str, view: &View) -> Option<usize> {
        let key = hash_link(owner, uri);
        let generations = self.0.lock();
        let server = generations.current.get(&key).or_else(|| generations.previous.get(&key))?;
        view.find_backend_index(server)
    }

    /// Records `server` as the origin of `uri`, unless another server in `view` already is.
    /// Returns whether it was recorded.
    pub fn claim_link(&self, owner: &TenantId, uri: &str, server: &str, view: &View) -> bool {
        let key = hash_link(owner, uri);
        let mut generations = self.0.lock();
        let origin = generations.current.get(&key).or_else(|| generations.previous.get(&key));
        if origin.is_some_and(|origin| **origin != *server && view.find_backend(origin).is_some()) {
            return false;
        }
        generations.insert(key, server);
        true
    }

    /// Records `server` as the origin of `uri`, replacing any other.
    pub fn insert_link(&self, owner: &TenantId, uri: &str, server: &str) {
        self.0.lock().insert(hash_link(owner, uri), server);
    }
}

impl Generations {
    fn insert(&mut self, key: blake3::Hash, server: &str) {
        if record_limit_hit!(MAX_RESOURCE_LINKS, self.current.len() >= MAX_RESOURCE_LINKS) {
            self.previous = std::mem::take(&mut self.current);
        }
        self.current.insert(key, server.into());
    }
}

fn hash_link(owner: &TenantId, uri: &str) -> blake3::Hash {
    blake3::Hasher::new().update(owner).update(uri.as_bytes()).finalize()
}
