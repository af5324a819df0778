//! Keeps one topic subscribed at the server, across restarts, while it has subscribers.

use std::{convert::Infallible, sync::Arc};

use tokio::time::{Instant, sleep, timeout};

use super::state::InstanceState;
use crate::{
    protocol::{Era, ErrorCode, Json, Object, Reply, names::method},
    upstream::{
        backoff::Backoff,
        error::{ErrorCause, RequestResult, UpstreamError},
        rpc::{Topic, TopicChannel},
        session::{UpstreamSession, send_listen_request},
    },
};

/// One task runs for the whole life of a topic, so that its subscribe and unsubscribe requests stay
/// in order when a new subscriber arrives just after the last one has left.
pub async fn run_topic_task(state: Arc<InstanceState>, topic: Topic, channel: TopicChannel) {
    loop {
        let mut legacy_session = None;
        tokio::select! {
            never = maintain_subscription(&state, &topic, &channel, &mut legacy_session) => match never {},
            () = channel.wait_until_unused() => {}
        }
        channel.clear_acknowledgement();
        if let (Some(session), Topic::Resource(uri)) = (legacy_session, &topic) {
            let params = Object::new().with("uri", Json::string(uri));
            let request = session.send_internal_request(method::UNSUBSCRIBE, params);
            let _ = timeout(state.start_timeout(), request).await;
        }
        if state.subscriptions.remove_if_unused(&topic) {
            return;
        }
    }
}

/// Subscribes on each new session. `legacy_session` is kept set to the session, if any, that needs
/// a `resources/unsubscribe` after this future is dropped.
async fn maintain_subscription(
    state: &InstanceState,
    topic: &Topic,
    channel: &TopicChannel,
    legacy_session: &mut Option<Arc<UpstreamSession>>,
) -> Infallible {
    let mut backoff = Backoff::new();
    loop {
        let started_at = Instant::now();
        match state.wait_for_session().await {
            Ok(session) => subscribe_on_session(session, topic, channel, legacy_session).await,
            Err(error) => channel.set_acknowledgement(Err(error)),
        }
        sleep(backoff.next_delay_after(started_at.elapsed())).await;
    }
}

/// Returns when another attempt is due.
async fn subscribe_on_session(
    session: Arc<UpstreamSession>,
    topic: &Topic,
    channel: &TopicChannel,
    legacy_session: &mut Option<Arc<UpstreamSession>>,
) {
    let result = match (session.era(), topic) {
        (Era::Legacy, Topic::Task(_)) => Ok(build_unsupported_reply()),
        (Era::Legacy, Topic::Resource(uri)) => {
            // Set before the request, because this future may be dropped while it is in flight.
            *legacy_session = Some(session.clone());
            let params = Object::new().with("uri", Json::string(uri));
            session.send_internal_request(method::SUBSCRIBE, params).await
        }
        (Era::Modern, _) => listen_to_topic(&session, topic, channel).await,
    };
    let is_subscribed = matches!(result, Ok(Reply::Result(_)));
    if !is_subscribed {
        *legacy_session = None;
    }
    // A JSON-RPC error is retried, for subscribers that the server had accepted before a restart.
    let is_final = is_subscribed || result.as_ref().is_err_and(|error| !error.is_transient());
    if !matches!(result, Err(UpstreamError::ConnectionClosed(_))) {
        channel.set_acknowledgement(result);
    }
    if is_final {
        session.connection.wait_until_closed().await;
    }
}

/// Holds a modern `subscriptions/listen` open, and returns the reason that it ended.
async fn listen_to_topic(
    session: &UpstreamSession,
    topic: &Topic,
    channel: &TopicChannel,
) -> RequestResult {
    let (filter_key, subject) = match topic {
        Topic::Resource(uri) => ("resourceSubscriptions", Json::string(uri)),
        Topic::Task(id) => ("taskIds", Json::string(id)),
    };
    let filter = Object::new().with(filter_key, Json::array([&subject]));
    let on_acknowledged = |accepted: Object| {
        let reply = if accepted.get_items(filter_key).is_empty() {
            build_unsupported_reply()
        } else {
            Reply::Result(Object::new())
        };
        channel.set_acknowledgement(Ok(reply));
    };
    match send_listen_request(session, &filter, on_acknowledged).await {
        Ok(Reply::Result(_)) => {
            Err(UpstreamError::ConnectionLost(ErrorCause::SubscriptionEnded.into()))
        }
        result => result,
    }
}

fn build_unsupported_reply() -> Reply {
    ErrorCode::METHOD_NOT_FOUND
        .with_message("The server offers no subscription to this resource or task")
        .into()
}
