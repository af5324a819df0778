//! Shares one upstream subscription for each resource or task among all clients that follow it.
//!
//! The registry belongs to an instance and outlives its connections. The `instance` layer runs the
//! task that subscribes at the server.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::{
    protocol::{
        Json, Object,
        names::{meta, method},
    },
    upstream::error::{ErrorCause, RequestResult, UpstreamError},
};

/// Topics of one instance. Each keeps one request open at a modern HTTP server.
const MAX_TOPICS: usize = 4096;
/// Notifications queued for one subscriber. On overflow, the oldest are replaced by one update for
/// the whole resource.
const MAX_QUEUED_NOTICES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A resource URI.
    Resource(String),
    /// A task id.
    Task(String),
}

#[derive(Default)]
pub struct SubscriptionRegistry(Mutex<HashMap<Topic, TopicChannel>>);

/// The sending side of one topic.
#[derive(Clone)]
pub struct TopicChannel {
    notifications: broadcast::Sender<Object>,
    /// The server's latest response to the subscription request.
    acknowledgement: watch::Sender<Option<RequestResult>>,
}

/// One client's handle to a topic. Dropping a topic's last handle unsubscribes at the server.
pub struct Subscription {
    topic: Topic,
    notifications: broadcast::Receiver<Object>,
    acknowledgement: watch::Receiver<Option<RequestResult>>,
}

impl Subscription {
    /// Waits until the server has accepted or rejected the subscription.
    pub async fn wait_for_acknowledgement(&mut self) -> RequestResult {
        let acknowledgement = self.acknowledgement.wait_for(Option::is_some).await;
        acknowledgement
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or_else(|| Err(UpstreamError::Unavailable(ErrorCause::Stopped.into())))
    }

    /// Returns the `params` of the next notification. Cancel safe.
    pub async fn next_notification(&mut self) -> Object {
        loop {
            match self.notifications.recv().await {
                Ok(params) => return params,
                Err(broadcast::error::RecvError::Lagged(_)) => {
                    record_limit_hit!(MAX_QUEUED_NOTICES);
                    if let Topic::Resource(uri) = &self.topic {
                        return Object::new().with("uri", Json::string(uri));
                    }
                }
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

impl TopicChannel {
    pub fn set_acknowledgement(&self, result: RequestResult) {
        self.acknowledgement.send_replace(Some(result));
    }

    pub fn clear_acknowledgement(&self) {
        self.acknowledgement.send_replace(None);
    }

    pub async fn wait_until_unused(&self) {
        self.notifications.closed().await;
    }
}

impl SubscriptionRegistry {
    /// Adds a subscriber to `topic`. If the topic is new, calls `on_new_topic`, which must
    /// subscribe at the server and eventually call [`SubscriptionRegistry::remove_if_unused`].
    pub fn subscribe(
        &self,
        topic: Topic,
        on_new_topic: impl FnOnce(Topic, TopicChannel),
    ) -> Result<Subscription, UpstreamError> {
        let mut channels = self.0.lock();
        let is_new = !channels.contains_key(&topic);
        if record_limit_hit!(MAX_TOPICS, is_new && channels.len() >= MAX_TOPICS) {
            let cause = ErrorCause::TooManySubscriptions { limit: MAX_TOPICS };
            return Err(UpstreamError::Unavailable(cause.into()));
        }
        let channel = channels.entry(topic.clone()).or_insert_with(|| TopicChannel {
            notifications: broadcast::Sender::new(MAX_QUEUED_NOTICES),
            acknowledgement: watch::Sender::new(None),
        });
        // Subscribe first, so that `on_new_topic` never sees an unused channel.
        let notifications = channel.notifications.subscribe();
        let acknowledgement = channel.acknowledgement.subscribe();
        if is_new {
            on_new_topic(topic.clone(), channel.clone());
        }
        Ok(Subscription { topic, notifications, acknowledgement })
    }

    /// Removes `topic` and returns true, unless it has a subscriber.
    pub fn remove_if_unused(&self, topic: &Topic) -> bool {
        let mut channels = self.0.lock();
        let is_unused =
            channels.get(topic).is_none_or(|channel| channel.notifications.receiver_count() == 0);
        if is_unused {
            channels.remove(topic);
        }
        is_unused
    }

    /// Forwards a resource update or a task status to the subscribers of each matching topic.
    pub(super) fn publish_notification(&self, method_name: &str, mut params: Object) {
        let subject_key = if method_name == method::UPDATED { "uri" } else { "taskId" };
        let Some(subject) = params.get_str(subject_key).map(String::from) else { return };
        // A modern server's subscription id names the gateway's subscription, not the client's.
        if let Some(mut meta_fields) = params.get_object("_meta") {
            meta_fields.remove(meta::SUBSCRIPTION);
            params.remove("_meta");
            if !meta_fields.is_empty() {
                params.set("_meta", meta_fields.to_json());
            }
        }
        for (topic, channel) in self.0.lock().iter() {
            let is_match = match topic {
                Topic::Task(id) => method_name == method::TASK_CHANGED && *id == subject,
                Topic::Resource(uri) => {
                    method_name == method::UPDATED && is_same_or_sub_resource(&subject, uri)
                }
            };
            if is_match {
                let _ = channel.notifications.send(params.clone());
            }
        }
    }
}

fn is_same_or_sub_resource(uri: &str, parent_uri: &str) -> bool {
    uri.strip_prefix(parent_uri).is_some_and(|suffix| {
        suffix.is_empty() || parent_uri.ends_with('/') || suffix.starts_with(['/', '?', '#'])
    })
}
