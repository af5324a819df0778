//! Keeps an instance's published listing in sync with its running server.
//!
//! Each list is fetched independently, so one that fails or is slow does not delay the others.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::{join_all, pending};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::state::InstanceState;
use crate::{
    protocol::{ByKind, Era, Json, ListKind},
    upstream::{
        backoff::Backoff,
        error::ErrorCause,
        listing::Listing,
        session::{FetchedList, ToolListStatus, UpstreamSession, fetch_list},
    },
};

/// Every list is fetched again after this long, even if the server has announced no change.
const REFETCH_INTERVAL: Duration = Duration::from_secs(300);
/// The longest pause between two fetches of a list that the server keeps announcing as changed.
const MAX_REFETCH_PAUSE: Duration = Duration::from_secs(1);
/// How long the first listing waits for the tools after another list has arrived.
const TOOL_LIST_TIMEOUT: Duration = Duration::from_secs(6);
/// How long the first listing then waits for the remaining lists.
const SECONDARY_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// For a server that announces no changes, the age at which a client's request causes its tools or
/// prompts to be fetched again.
const DEFINITION_TTL: Duration = Duration::from_secs(30);
/// Resources change with use, so their TTL is only this multiple of the time that the fetch took.
const RESOURCE_TTL_FACTOR: u32 = 10;

struct ListSync<'a> {
    state: &'a InstanceState,
    session: &'a UpstreamSession,
    pending: watch::Sender<PendingListing>,
}

/// The listing under construction. After the first publication, every change is published.
struct PendingListing {
    listing: Listing,
    /// The lists whose first fetch has neither succeeded nor failed yet.
    awaited_kinds: Vec<ListKind>,
    errors: ByKind<Option<Arc<ErrorCause>>>,
    tool_list_revision: Option<u64>,
    is_published: bool,
}

/// Runs until it is dropped. `detected_era` becomes [`Listing::era`].
pub async fn sync_lists(
    state: &InstanceState,
    session: &UpstreamSession,
    detected_era: Option<Era>,
) -> Infallible {
    // Some servers have tools without declaring them.
    let kinds: Vec<ListKind> = ListKind::ALL
        .into_iter()
        .filter(|kind| *kind == ListKind::Tool || session.declares_list(*kind))
        .collect();
    // A list that is late or fails keeps its contents from before this session.
    let previous = state.latest_listing().unwrap_or_default();
    let listing = Listing {
        era: detected_era,
        is_initial: true,
        lists: ByKind::new(|kind| {
            if kinds.contains(&kind) { previous.lists[kind].clone() } else { Arc::default() }
        }),
        has_resources: session.declares_list(ListKind::Resource),
        uses_roots: false,
        is_placeholder: false,
        instructions: session.instructions(),
        server_info: session.server_info().map(|info| info.deep_copy()),
    };
    let pending_listing = PendingListing {
        listing,
        awaited_kinds: kinds.clone(),
        errors: ByKind::default(),
        tool_list_revision: None,
        is_published: false,
    };
    let sync = ListSync { state, session, pending: watch::Sender::new(pending_listing) };
    let lists = join_all(kinds.iter().map(|kind| sync.sync_list(*kind)));
    tokio::join!(sync.publish_first_listing(), sync.track_roots_usage(), lists);
    pending().await
}

impl ListSync<'_> {
    /// Publishes the first lists together if they arrive in time, so that clients get one change.
    async fn publish_first_listing(&self) {
        let mut pending = self.pending.subscribe();
        let _ = pending
            .wait_for(|pending| pending.has_tools_result() || pending.has_fetched_items())
            .await;
        let _ =
            timeout(TOOL_LIST_TIMEOUT, pending.wait_for(PendingListing::has_tools_result)).await;
        let all_fetched = pending.wait_for(|pending| pending.awaited_kinds.is_empty());
        let _ = timeout(SECONDARY_LIST_TIMEOUT, all_fetched).await;
        self.update_listing(|pending| {
            pending.is_published = true;
            if pending.errors[ListKind::Tool].is_none() {
                tracing::info!(
                    "server `{}` is ready: {}, protocol {}",
                    self.state.server_name,
                    format_item_counts(&pending.listing),
                    self.session.version.as_str()
                );
            }
        });
    }

    async fn track_roots_usage(&self) {
        self.session.connection.router.input_requests.wait_for_roots_request().await;
        self.update_listing(|pending| pending.listing.uses_roots = true);
    }

    /// Fetches one list whenever it becomes stale. Returns if the connection closes during a fetch.
    async fn sync_list(&self, kind: ListKind) {
        let router = &self.session.connection.router;
        let freshness = &router.list_freshness[kind];
        let declares_list_changed = self.session.declares_list_changed(kind);
        let mut backoff = Backoff::new();
        let mut is_first_fetch = true;
        let mut is_rapid_refetch = true;
        loop {
            let started_at = Instant::now();
            freshness.begin_fetch();
            let tool_list_revision = router.tool_list_revision();
            let FetchedList { items, ttl } = match self.fetch_with_timeout(kind).await {
                Ok(list) => list,
                Err(_) if self.session.connection.is_closed() => return,
                Err(cause) => {
                    freshness.fail_fetch();
                    self.record_error(kind, cause);
                    // A new login may fix the error, so it ends the delay.
                    let login_change = self.state.wait_for_login_change(self.state.login_id());
                    let _ = timeout(backoff.next_delay(), login_change).await;
                    continue;
                }
            };
            let has_changed = self.record_items(kind, items, is_first_fetch, tool_list_revision);
            is_first_fetch = false;
            let min_ttl = match kind {
                ListKind::Tool | ListKind::Prompt => DEFINITION_TTL,
                ListKind::Resource | ListKind::Template => {
                    started_at.elapsed() * RESOURCE_TTL_FACTOR
                }
            };
            let expires_at = (!declares_list_changed)
                .then(|| Instant::now() + ttl.max(min_ttl).min(REFETCH_INTERVAL));
            freshness.finish_fetch(expires_at);

            // The pause grows while the server keeps announcing changes to an unchanged list.
            if has_changed || !is_rapid_refetch {
                backoff.reset();
            }
            let paused_at = Instant::now();
            let pause = backoff.next_delay();
            sleep(pause.min(MAX_REFETCH_PAUSE)).await;
            let _ = timeout(REFETCH_INTERVAL, freshness.wait_until_stale()).await;
            let has_expired = expires_at.is_some_and(|expires_at| Instant::now() >= expires_at);
            is_rapid_refetch = paused_at.elapsed() <= pause * 2 && !has_expired;
        }
    }

    async fn fetch_with_timeout(&self, kind: ListKind) -> Result<FetchedList, Arc<ErrorCause>> {
        let start_timeout = self.state.start_timeout();
        timeout(start_timeout, fetch_list(self.session, kind)).await.unwrap_or_else(|_| {
            Err(ErrorCause::ListTimeout { method: kind.list_method(), timeout: start_timeout }
                .into())
        })
    }

    /// Returns whether `items` differs from the previous list.
    fn record_items(
        &self,
        kind: ListKind,
        items: Vec<Json>,
        is_first_fetch: bool,
        tool_list_revision: u64,
    ) -> bool {
        let has_changed = *self.pending.borrow().listing.lists[kind] != *items;
        self.update_listing(|pending| {
            if has_changed {
                pending.listing.lists[kind] = items.into();
                pending.listing.is_initial &= is_first_fetch;
            }
            pending.awaited_kinds.retain(|awaited| *awaited != kind);
            pending.errors[kind] = None;
            if kind == ListKind::Tool {
                pending.tool_list_revision = Some(tool_list_revision);
            }
        });
        has_changed
    }

    fn record_error(&self, kind: ListKind, cause: Arc<ErrorCause>) {
        self.update_listing(|pending| {
            pending.awaited_kinds.retain(|awaited| *awaited != kind);
            // An error of `tools/list` is logged when it is published as the instance's error.
            if kind != ListKind::Tool && pending.errors[kind].is_none() {
                self.state.log.log_warning(&cause);
            }
            pending.errors[kind] = Some(cause);
        });
    }

    fn update_listing(&self, update: impl FnOnce(&mut PendingListing)) {
        self.pending.send_modify(|pending| {
            update(pending);
            if !pending.is_published {
                return;
            }
            let mut listing = pending.listing.clone();
            // A listing that lacks a list must not be cached as if that list were empty.
            listing.is_initial &= pending.is_complete();
            let tools_error = pending.errors[ListKind::Tool].clone();
            self.state.publish_listing(listing, tools_error.clone());
            let status =
                ToolListStatus { revision: pending.tool_list_revision, error: tools_error };
            self.session.tool_list_status.send_replace(status);
        });
    }
}

impl PendingListing {
    fn has_tools_result(&self) -> bool {
        !self.awaited_kinds.contains(&ListKind::Tool)
    }

    fn has_fetched_items(&self) -> bool {
        ListKind::ALL
            .into_iter()
            .any(|kind| !self.awaited_kinds.contains(&kind) && !self.listing.lists[kind].is_empty())
    }

    fn is_complete(&self) -> bool {
        self.awaited_kinds.is_empty()
            && ListKind::ALL.into_iter().all(|kind| self.errors[kind].is_none())
    }
}

/// Formats, for example, "3 tools, 2 prompts". Empty lists other than the tools are omitted.
fn format_item_counts(listing: &Listing) -> String {
    let counts: Vec<String> = ListKind::ALL
        .into_iter()
        .filter(|kind| *kind == ListKind::Tool || !listing.lists[*kind].is_empty())
        .map(|kind| format!("{} {}s", listing.lists[kind].len(), kind.display_name()))
        .collect();
    counts.join(", ")
}
