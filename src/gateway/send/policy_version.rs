//! Detects a reload or a block between the authorization of a request and the moment it is written.
//!
//! That interval can be long: the request may wait for a server to start or for a token refresh.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

/// Counts the changes of the configuration and of the blocks.
#[derive(Default)]
pub struct PolicyVersion(Arc<AtomicU64>);

/// The policy version at one moment.
pub struct VersionStamp {
    version: u64,
    latest: Arc<AtomicU64>,
}

impl PolicyVersion {
    /// Call this after the new policy is visible to requests.
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Release);
    }

    /// Call this before the policy is read, so that a concurrent change invalidates the stamp.
    pub fn capture_version(&self) -> VersionStamp {
        VersionStamp { version: self.0.load(Ordering::Acquire), latest: self.0.clone() }
    }
}

impl VersionStamp {
    pub fn is_current(&self) -> bool {
        self.latest.load(Ordering::Acquire) == self.version
    }
}
