//! The messages that a legacy client receives outside any request: its HTTP GET stream, or the
//! equivalent on stdio.

use std::sync::Arc;

use super::{response_stream::ResponseStream, session::Session};
use crate::{
    gateway::{CallerContext, filter_session_event},
    protocol::{ClientInfo, Era, Event, EventQueue, Object},
};

/// The stream ends when the session closes, the gateway shuts down or the credential expires.
pub fn open_standalone_stream(
    context: &Arc<CallerContext>,
    session: &Arc<Session>,
    client: ClientInfo,
) -> ResponseStream {
    session.list_digests.set_baseline_from_view(context, Era::Legacy);
    let events = EventQueue::default();
    let producer = produce_events(context.clone(), session.clone(), client, events.clone());
    ResponseStream::for_session(session, events, producer)
}

async fn produce_events(
    context: Arc<CallerContext>,
    session: Arc<Session>,
    client: ClientInfo,
    events: EventQueue,
) {
    let watch_lists = session.list_digests.watch_lists(&context, Era::Legacy, |kind| {
        events.send(Event::Notification(kind.list_changed_method(), Object::new()));
    });
    let relay_session_events = async {
        // If the session has several streams, one at a time consumes its events.
        let _guard = session.channels.listener_lock.lock().await;
        loop {
            let event = session.channels.events.next_event().await;
            if let Some(event) = filter_session_event(&context, &client, event) {
                events.send(event);
            }
        }
    };
    tokio::select! {
        biased;
        () = session.closed.cancelled() => {}
        () = context.gateway.closing.cancelled() => {}
        () = context.wait_for_stream_expiry() => {}
        _ = async { tokio::join!(watch_lists, relay_session_events) } => {}
    }
}
