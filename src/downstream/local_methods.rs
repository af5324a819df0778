//! The methods that the gateway answers itself: lists, handshakes, subscriptions and log levels.

use std::sync::Arc;

use super::{handshake, listen, session::Session, subscribe};
use crate::{
    gateway::CallerContext,
    protocol::{
        Era, ErrorCode, EventQueue, IMPLEMENTATION, Json, ListKind, LogLevel, Object, Reply,
        Request, RpcError,
        names::{meta, method},
    },
};

pub async fn handle_local_request(
    context: &Arc<CallerContext>,
    id: &Json,
    request: &Request,
    events: &EventQueue,
    session: Option<Arc<Session>>,
) -> Reply {
    if request.method == method::LISTEN {
        let listen = Box::pin(listen::handle_listen_request(context, id, request, events));
        return listen.await.map_or_else(Reply::from, Reply::Result);
    }
    let mut result = match build_result(context, request, session.as_ref()).await {
        Ok(result) => result,
        Err(error_reply) => return error_reply,
    };
    if request.client.era() == Era::Modern {
        result.set("_meta", Object::new().with(meta::SERVER_INFO, IMPLEMENTATION).to_json());
    }
    Reply::Result(result)
}

/// `Err` is an error reply. It can be an upstream's own, from `resources/subscribe`.
async fn build_result(
    context: &Arc<CallerContext>,
    request: &Request,
    session: Option<&Arc<Session>>,
) -> Result<Object, Reply> {
    if let Some(kind) = ListKind::from_list_method(request.method) {
        return Ok(list_items(context, kind, request, session).await?);
    }
    let Request { params, client, .. } = request;
    match (request.method, session) {
        (method::INITIALIZE | method::DISCOVER, _) => {
            return Ok(handshake::build_handshake_result(context, client).await);
        }
        (method::SET_LEVEL, Some(session)) => {
            session.channels.log_level.send_replace(Some(LogLevel::parse(params.get("level"))?));
        }
        (method::SUBSCRIBE, Some(session)) => {
            let uri = params.require_str_param("uri")?.into();
            Box::pin(subscribe::subscribe_to_resource(context, session, client, uri)).await?;
        }
        (method::UNSUBSCRIBE, Some(session)) => {
            let uri = params.require_str_param("uri")?;
            session.subscriptions.lock().remove(&*uri);
        }
        // `ping` has no effect.
        _ => {}
    }
    Ok(Object::new())
}

async fn list_items(
    context: &Arc<CallerContext>,
    kind: ListKind,
    request: &Request,
    session: Option<&Arc<Session>>,
) -> Result<Object, RpcError> {
    let cursor = request.params.get("cursor");
    if cursor.is_some_and(|cursor| !matches!(cursor.as_bytes(), b"null" | b"\"\"")) {
        return Err(ErrorCode::INVALID_PARAMS.with_message("Invalid cursor: the list has one page"));
    }
    context.gateway.wait_for_catalogs().await;
    context.refresh_lists(kind).await;
    let era = request.client.era();
    if let (Some(session), Era::Legacy) = (session, era) {
        session.list_digests.set_baseline_from_view(context, era);
    }
    Ok(Object::new().with(kind.result_key(), context.view().list(kind, era).items.clone()))
}
