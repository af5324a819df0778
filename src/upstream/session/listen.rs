//! Keeps open the request or stream on which a server sends change notifications.

use tokio::time::{Instant, sleep};

use super::{capabilities::build_internal_request, upstream_session::UpstreamSession};
use crate::{
    protocol::{Era, Event, EventQueue, Json, ListKind, Object, Reply, names::method},
    upstream::{backoff::Backoff, error::RequestResult, rpc::OutboundRequest},
};

/// Returns if the server needs no request to send `list_changed` notifications, or rejects it.
pub async fn listen_for_list_changes(session: &UpstreamSession) {
    match session.era() {
        Era::Modern => subscribe_to_lists(session).await,
        Era::Legacy => session.connection.read_standalone_stream().await,
    }
}

/// Sends one `subscriptions/listen`, and returns when the subscription ends. `on_acknowledged`
/// receives the part of `filter` that the server accepted.
pub async fn send_listen_request(
    session: &UpstreamSession,
    filter: &Object,
    mut on_acknowledged: impl FnMut(Object),
) -> RequestResult {
    let params = Object::new().with("notifications", filter.to_json());
    let request = build_internal_request(method::LISTEN, params);
    let events = EventQueue::default();
    let mut outbound = OutboundRequest::internal(&request, &events);
    let read_acknowledgements = async {
        loop {
            if let Event::Notification(_, params) = events.next_event().await {
                on_acknowledged(params.get_object("notifications").unwrap_or_default());
            }
        }
    };
    tokio::select! {
        result = session.connection.send_request(session.version, &mut outbound) => result,
        never = read_acknowledgements => never,
    }
}

async fn subscribe_to_lists(session: &UpstreamSession) {
    let mut filter = Object::new();
    for kind in ListKind::WITH_LIST_CHANGED {
        if session.declares_list_changed(kind) {
            filter.set(kind.subscription_filter_key(), Json::TRUE);
        }
    }
    if filter.is_empty() {
        return;
    }
    let mut backoff = Backoff::new();
    loop {
        let opened_at = Instant::now();
        // A list may have changed between the last fetch and the acknowledgement.
        let on_acknowledged = |_| session.connection.router.invalidate_lists();
        match send_listen_request(session, &filter, on_acknowledged).await {
            Ok(Reply::Error(_)) => return,
            Err(error) if !error.is_transient() => return,
            _ => sleep(backoff.next_delay_after(opened_at.elapsed())).await,
        }
    }
}
