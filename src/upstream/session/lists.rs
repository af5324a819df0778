//! Fetches all pages of one of a server's lists.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::upstream_session::UpstreamSession;
use crate::{
    protocol::{ErrorCode, Json, ListKind, Object, Reply, Value},
    upstream::error::{ErrorCause, UpstreamError},
};

const MAX_PAGES: usize = 10_000;
const MAX_LIST_BYTES: usize = 64 << 20;
/// The timeout of a list whose capability the server has not declared.
const UNDECLARED_LIST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FetchedList {
    pub items: Vec<Json>,
    /// How long the server allows the list to be cached.
    pub ttl: Duration,
}

/// If the server has not declared the list's capability, an error or a timeout gives an empty list.
pub async fn fetch_list(
    session: &UpstreamSession,
    kind: ListKind,
) -> Result<FetchedList, Arc<ErrorCause>> {
    if session.declares_list(kind) {
        return fetch_pages(session, kind).await;
    }
    let result = timeout(UNDECLARED_LIST_TIMEOUT, fetch_pages(session, kind)).await;
    Ok(result.ok().and_then(Result::ok).unwrap_or_default())
}

async fn fetch_pages(
    session: &UpstreamSession,
    kind: ListKind,
) -> Result<FetchedList, Arc<ErrorCause>> {
    let method = kind.list_method();
    let field = kind.result_key();
    let mut list = FetchedList::default();
    let mut seen_cursors = HashSet::new();
    let mut total_bytes = 0;
    let mut params = Object::new();
    let truncation_reason = loop {
        let reply = session
            .send_internal_request(method, params)
            .await
            .map_err(UpstreamError::into_cause)?;
        // Many servers have resources but no templates, or the reverse.
        if reply.error_code() == Some(ErrorCode::METHOD_NOT_FOUND) && kind != ListKind::Tool {
            return Ok(FetchedList { ttl: Duration::MAX, ..list });
        }
        let Reply::Result(page) = reply else {
            return Err(ErrorCause::from_error_reply(method, reply).into());
        };
        // Servers written in Go serialize an empty list as null.
        let items = page
            .get(field)
            .and_then(|items| items.as_array().or(items.is_null().then(Vec::new)))
            .ok_or(ErrorCause::MissingListField { method, field })?;
        list.items.extend(items.into_iter().map(|item| item.to_json().deep_copy()));
        let ttl_ms = page.get("ttlMs").and_then(Value::as_i64).unwrap_or(0);
        list.ttl = Duration::from_millis(ttl_ms.try_into().unwrap_or(0));
        total_bytes += page.memory_size();

        let cursor =
            page.get("nextCursor").filter(|cursor| cursor.is_string() || cursor.is_number());
        let Some(cursor) = cursor else { return Ok(list) };
        let cursor = cursor.to_json().deep_copy();
        if !seen_cursors.insert(cursor.clone()) {
            break "returned a repeated `nextCursor`";
        }
        if record_limit_hit!(MAX_PAGES, seen_cursors.len() >= MAX_PAGES) {
            break "returned too many pages (`MAX_PAGES`)";
        }
        if record_limit_hit!(MAX_LIST_BYTES, total_bytes > MAX_LIST_BYTES) {
            break "returned too many bytes (`MAX_LIST_BYTES`)";
        }
        params = Object::new().with("cursor", cursor);
    };
    let warning = format!("the list of {field} may be incomplete: `{method}` {truncation_reason}");
    session.connection.router.log.log_warning(warning);
    Ok(list)
}
