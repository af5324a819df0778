//! `resources/subscribe`: a legacy session's subscriptions to resources.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::session::Session;
use crate::{
    gateway::{CallerContext, ClientSubscription, SubscriptionTarget},
    protocol::{ClientInfo, ErrorCode, Event, Reply},
};

/// Resources that one session, or one `subscriptions/listen` request, may subscribe to.
pub const MAX_SUBSCRIPTIONS: usize = 512;
/// Clients often exit without deleting their session. A session that has no standalone stream at
/// two consecutive checks loses its subscriptions.
const SESSION_LIVENESS_INTERVAL: Duration = Duration::from_secs(900);

/// Sends the updates of `uri` to the session's standalone stream. `Err` is an error reply.
pub async fn subscribe_to_resource(
    context: &Arc<CallerContext>,
    session: &Arc<Session>,
    client: &ClientInfo,
    uri: String,
) -> Result<(), Reply> {
    let target = SubscriptionTarget::Resource(uri.clone());
    let subscription =
        ClientSubscription::open(&context.clone_for_session(), target, client).await?;
    let mut subscriptions = session.subscriptions.lock();
    let is_full = subscriptions.len() >= MAX_SUBSCRIPTIONS && !subscriptions.contains_key(&uri);
    if record_limit_hit!(MAX_SUBSCRIPTIONS, is_full) {
        let message = format!("A session may have at most {MAX_SUBSCRIPTIONS} subscriptions");
        return Err(ErrorCode::INVALID_PARAMS.with_message(message).into());
    }
    let task = tokio::spawn(run_subscription(subscription, session.clone()));
    subscriptions.insert(uri, AbortOnDropHandle::new(task));
    Ok(())
}

async fn run_subscription(subscription: ClientSubscription, session: Arc<Session>) {
    let relay_updates = subscription
        .run(|method, params| session.channels.events.send(Event::Notification(method, params)));
    tokio::select! {
        never = relay_updates => match never {},
        () = wait_until_abandoned(&session) => session.subscriptions.lock().clear(),
    }
}

async fn wait_until_abandoned(session: &Session) {
    let mut failed_check_count = 0;
    while failed_check_count < 2 {
        sleep(SESSION_LIVENESS_INTERVAL).await;
        // An open standalone stream holds `listener_lock`.
        let has_stream = session.channels.listener_lock.try_lock().is_err();
        failed_check_count = if has_stream { 0 } else { failed_check_count + 1 };
    }
}
