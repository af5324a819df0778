//! Decides when a client gets a `list_changed` notification: only if its own list really differs.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    gateway::CallerContext,
    protocol::{ByKind, Era, ListKind},
};

/// The digest of a list that the client has neither fetched nor been notified about.
const UNSET: u64 = 0;

/// For each kind of list, the digest of the version that the client has or was told to fetch.
#[derive(Default)]
pub struct ListDigests(ByKind<AtomicU64>);

impl ListDigests {
    /// The digests, in the order of `ListKind::WITH_LIST_CHANGED`.
    pub fn to_array(&self) -> [u64; 3] {
        ListKind::WITH_LIST_CHANGED.map(|kind| self.0[kind].load(Relaxed))
    }

    /// Stores each of `digests` unless that list already has a digest.
    pub fn set_baseline(&self, digests: [u64; 3]) {
        for (kind, digest) in ListKind::WITH_LIST_CHANGED.into_iter().zip(digests) {
            let _ = self.0[kind].compare_exchange(UNSET, digest, Relaxed, Relaxed);
        }
    }

    /// Takes the caller's current lists as the baseline. Does nothing until the catalogs are ready,
    /// because a server that starts before the first list is returned is not a change.
    pub fn set_baseline_from_view(&self, context: &CallerContext, era: Era) {
        if context.gateway.are_catalogs_ready() {
            let view = context.view();
            self.set_baseline(ListKind::WITH_LIST_CHANGED.map(|kind| view.digest(kind, era)));
        }
    }

    /// Calls `on_change` each time that a list differs from its stored digest.
    pub async fn watch_lists(
        &self,
        context: &CallerContext,
        era: Era,
        on_change: impl Fn(ListKind),
    ) -> Infallible {
        let mut watcher = context.watch_view();
        context.gateway.wait_for_catalogs().await;
        loop {
            for kind in ListKind::WITH_LIST_CHANGED {
                let digest = context.view().digest(kind, era);
                // If a session has several streams, only the first one to swap notifies the client.
                let previous = self.0[kind].swap(digest, Relaxed);
                if previous != UNSET && previous != digest {
                    on_change(kind);
                }
            }
            watcher.wait_for_change().await;
        }
    }
}
