//! `subscriptions/listen`: the only way that a modern client receives notifications outside a call.

use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::IndexSet;

use super::{list_changed::ListDigests, subscribe::MAX_SUBSCRIPTIONS};
use crate::{
    gateway::{CallerContext, ClientSubscription, SubscriptionTarget},
    protocol::{
        Era, ErrorCode, Event, EventQueue, Json, ListKind, Object, Request, RpcError, Value,
        names::{meta, method},
    },
};

type TargetParser = fn(Value) -> Option<SubscriptionTarget>;

/// The fields of `params.notifications` that list subscription targets.
const TARGET_FIELDS: [(&str, TargetParser); 2] = [
    ("resourceSubscriptions", |uri| Some(SubscriptionTarget::Resource(uri.as_str()?.into_owned()))),
    ("taskIds", |id| Some(SubscriptionTarget::Task(id.to_json()))),
];

/// Sends notifications to `events` until the gateway shuts down or the caller's credential expires,
/// then returns the request's result.
pub async fn handle_listen_request(
    context: &Arc<CallerContext>,
    id: &Json,
    request: &Request,
    events: &EventQueue,
) -> Result<Object, RpcError> {
    let requested = request.params.get_object("notifications").ok_or_else(|| {
        ErrorCode::INVALID_PARAMS.with_message("params.notifications must be an object")
    })?;
    let digests = ListDigests::default();
    digests.set_baseline_from_view(context, Era::Modern);
    let (accepted, subscriptions) = open_subscriptions(context, request, &requested).await?;

    let send_notification = |method, params| {
        events.send(Event::Notification(method, add_subscription_id(params, id)));
    };
    let acknowledgement = Object::new().with("notifications", accepted.to_json());
    send_notification(method::ACKNOWLEDGED, acknowledgement);
    let watch_lists = digests.watch_lists(context, Era::Modern, |kind| {
        if accepted.contains_key(kind.subscription_filter_key()) {
            send_notification(kind.list_changed_method(), Object::new());
        }
    });
    let run_subscriptions =
        join_all(subscriptions.into_iter().map(|subscription| subscription.run(send_notification)));
    tokio::select! {
        biased;
        () = context.gateway.closing.cancelled() => {}
        () = context.wait_for_stream_expiry() => {}
        _ = async { tokio::join!(watch_lists, run_subscriptions) } => {}
    }
    Ok(add_subscription_id(Object::new(), id))
}

/// Returns the part of the `requested` filter that was accepted, and the subscriptions for it. A
/// target that cannot be subscribed to is omitted.
async fn open_subscriptions(
    context: &Arc<CallerContext>,
    request: &Request,
    requested: &Object,
) -> Result<(Object, Vec<ClientSubscription>), RpcError> {
    let mut accepted = Object::new();
    for key in ListKind::WITH_LIST_CHANGED.map(|kind| kind.subscription_filter_key()) {
        if requested.is_true(key) {
            accepted.set(key, Json::TRUE);
        }
    }
    if !requested.get_items("taskIds").is_empty() {
        request.client.require_tasks()?;
    }
    let mut subscriptions = Vec::new();
    for (key, parse_target) in TARGET_FIELDS {
        let items: IndexSet<Json> =
            requested.get_items(key).into_iter().map(Value::to_json).collect();
        if record_limit_hit!(MAX_SUBSCRIPTIONS, items.len() > MAX_SUBSCRIPTIONS) {
            let message = format!("{key} may have at most {MAX_SUBSCRIPTIONS} items");
            return Err(ErrorCode::INVALID_PARAMS.with_message(message));
        }
        let open_item = async |item: &Json| {
            let target = parse_target(item.value())?;
            let subscription = ClientSubscription::open(context, target, &request.client).await;
            Some((item.clone(), subscription.ok()?))
        };
        let results = join_all(items.iter().map(|item| open_item(item))).await;
        let (accepted_items, opened): (Vec<_>, Vec<_>) = results.into_iter().flatten().unzip();
        if !accepted_items.is_empty() {
            accepted.set(key, Json::array(&accepted_items));
        }
        subscriptions.extend(opened);
    }
    Ok((accepted, subscriptions))
}

fn add_subscription_id(params: Object, id: &Json) -> Object {
    let fields =
        params.get_object("_meta").unwrap_or_default().with(meta::SUBSCRIPTION, id.clone());
    params.with("_meta", fields.to_json())
}
