//! A client's subscription to one resource or task. It is routed and authorized again whenever the
//! caller's view changes.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    access::authorize_item,
    context::CallerContext,
    registry::Backend,
    response::{rewrite_resource_update, rewrite_task_state},
    route::{
        resources::{ResourceRoute, find_owner, resolve_resource},
        tasks::{TaskRoute, find_task, resolve_task},
    },
    send::subscribe_upstream,
};
use crate::{
    policy::{Authorization, Operation},
    protocol::{ClientInfo, ErrorCode, Json, ListKind, Object, Reply, RpcError, names::method},
    upstream::{Lease, Subscription, Topic, UpstreamError},
};

/// A server that has not acknowledged a subscription by then is assumed to have accepted it.
const SUBSCRIBE_ACK_TIMEOUT: Duration = Duration::from_secs(10);

/// The URI or task id as the client wrote it.
pub enum SubscriptionTarget {
    Resource(String),
    Task(Json),
}

pub struct ClientSubscription {
    context: Arc<CallerContext>,
    target: SubscriptionTarget,
    /// `None` while the target is hidden or denied, or its server is unavailable.
    binding: Option<UpstreamBinding>,
}

/// The subscription at the server.
struct UpstreamBinding {
    backend: Arc<Backend>,
    topic: Topic,
    subscription: Subscription,
    lease: Lease,
}

struct AuthorizedTopic {
    backend: Arc<Backend>,
    topic: Topic,
    authorization: Authorization,
}

impl ClientSubscription {
    /// Returns once the server has acknowledged, so that no later change is missed. The error is the
    /// reply for the client.
    pub async fn open(
        context: &Arc<CallerContext>,
        target: SubscriptionTarget,
        client: &ClientInfo,
    ) -> Result<ClientSubscription, Reply> {
        context.gateway.blocks.wait_for_first_sync().await;
        let authorized = match &target {
            SubscriptionTarget::Resource(uri) => {
                authorize_resource(context, resolve_resource(context, uri, client.era()).await?)
            }
            SubscriptionTarget::Task(id) => {
                authorize_task(context, resolve_task(context, id, client).await?)
            }
        };
        let authorized = authorized.ok_or_else(|| {
            ErrorCode::INVALID_PARAMS.with_message("The gateway's policy denies this subscription")
        })?;
        let server = authorized.backend.server.clone();
        let to_rpc_error = |error: UpstreamError| -> RpcError {
            ErrorCode::INTERNAL_ERROR.with_message(error.to_client_message(&server.name))
        };
        let mut binding = bind_topic(context, authorized, None).map_err(to_rpc_error)?;
        let acknowledgement = binding.subscription.wait_for_acknowledgement();
        if let Ok(acknowledgement) = timeout(SUBSCRIBE_ACK_TIMEOUT, acknowledgement).await
            && let error @ Reply::Error(_) = acknowledgement.map_err(to_rpc_error)?
        {
            return Err(error);
        }
        Ok(ClientSubscription { context: context.clone(), target, binding: Some(binding) })
    }

    /// Calls `deliver` with the method and `params` of each notification.
    pub async fn run(mut self, deliver: impl Fn(&'static str, Object)) -> Infallible {
        let mut view_watcher = self.context.watch_view();
        self.update_binding();
        loop {
            let notification = async {
                match &mut self.binding {
                    Some(binding) => binding.subscription.next_notification().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = view_watcher.wait_for_change() => self.update_binding(),
                params = notification => {
                    if let Some((method, params)) = self.rewrite_notification(params) {
                        deliver(method, params);
                    }
                }
            }
        }
    }

    fn update_binding(&mut self) {
        let context = &self.context;
        let view = context.view();
        let authorized = match &self.target {
            SubscriptionTarget::Resource(uri) => {
                find_owner(context, &view, uri).and_then(|route| authorize_resource(context, route))
            }
            SubscriptionTarget::Task(id) => {
                find_task(context, &view, id).and_then(|route| authorize_task(context, route))
            }
        };
        let previous = self.binding.take();
        self.binding =
            authorized.and_then(|authorized| bind_topic(context, authorized, previous).ok());
    }

    fn rewrite_notification(&self, mut params: Object) -> Option<(&'static str, Object)> {
        let UpstreamBinding { backend, topic, .. } = self.binding.as_ref()?;
        let (Topic::Resource(upstream_name) | Topic::Task(upstream_name)) = topic;
        match &self.target {
            SubscriptionTarget::Resource(uri) => {
                let params =
                    rewrite_resource_update(&self.context, backend, upstream_name, uri, params)?;
                Some((method::UPDATED, params))
            }
            SubscriptionTarget::Task(id) => {
                rewrite_task_state(&self.context, backend, id, &mut params);
                Some((method::TASK_CHANGED, params))
            }
        }
    }
}

fn authorize_resource(context: &CallerContext, route: ResourceRoute) -> Option<AuthorizedTopic> {
    let ResourceRoute { backend, uri } = route;
    let item = backend.describe_item(ListKind::Resource, &uri);
    let authorization =
        authorize_item(context, &backend, item, Operation::Use, false).into_authorization()?;
    Some(AuthorizedTopic { backend, topic: Topic::Resource(uri), authorization })
}

fn authorize_task(context: &CallerContext, route: TaskRoute) -> Option<AuthorizedTopic> {
    let TaskRoute { backend, tool_name, upstream_id } = route;
    let item = backend.describe_tool_by_name(&tool_name);
    let authorization = authorize_item(context, &backend, item, Operation::AccessTask, false)
        .into_authorization()?;
    Some(AuthorizedTopic { backend, topic: Topic::Task(upstream_id), authorization })
}

/// Subscribes at the server, or keeps the subscription of `previous` if it is for the same instance and topic.
fn bind_topic(
    context: &CallerContext,
    AuthorizedTopic { backend, topic, authorization }: AuthorizedTopic,
    previous: Option<UpstreamBinding>,
) -> Result<UpstreamBinding, UpstreamError> {
    let lease = context.acquire_lease(&backend, &authorization)?;
    let subscription = match previous {
        Some(previous) if previous.lease.is_same_instance(&lease) && previous.topic == topic => {
            previous.subscription
        }
        _ => subscribe_upstream(authorization, &lease, topic.clone())?,
    };
    Ok(UpstreamBinding { backend, topic, subscription, lease })
}
