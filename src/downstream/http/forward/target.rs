//! Decides which replica must serve an MCP request.

use http::HeaderMap;

use crate::{
    auth::CallerKind,
    gateway::{CallerContext, REPLICA_ID_SEPARATOR},
    protocol::{
        Message, header,
        names::{extension, method},
    },
};

pub enum ForwardTarget {
    /// The replica that owns this caller id, or this hash of an anonymous session's id.
    OwnerOf([u8; 16]),
    /// The replica with this node id.
    Replica(String),
}

impl ForwardTarget {
    /// Returns `None` if any replica can serve the request.
    pub fn for_request(
        context: &CallerContext,
        headers: &HeaderMap,
        message: Option<&Message>,
    ) -> Option<ForwardTarget> {
        let caller = context.initial_caller();
        // A session's cancellations and input responses must reach the replica that runs its
        // requests, so all of its traffic goes to one owner.
        if let Some(session_id) = headers.get(header::SESSION_ID) {
            let owner_key = match caller.kind {
                CallerKind::Anonymous => {
                    *blake3::hash(session_id.as_bytes()).as_bytes().first_chunk()?
                }
                _ => caller.id,
            };
            return Some(ForwardTarget::OwnerOf(owner_key));
        }
        let Message::Request { method, params, .. } = message? else { return None };
        if let Some(request_state) = params.get_str("requestState") {
            let (node_id, _) = request_state.split_once(REPLICA_ID_SEPARATOR)?;
            return Some(ForwardTarget::Replica(node_id.into()));
        }
        let is_stateless = match method.value().as_str().as_deref() {
            Some(method::INITIALIZE | method::DISCOVER) => true,
            Some(method::CALL_TOOL) => {
                let may_create_task =
                    params.get("_meta").is_some_and(|meta| meta.may_contain_key(extension::TASKS));
                context.is_stateless_call(&params.get_str("name")?, may_create_task)
            }
            _ => false,
        };
        (!is_stateless).then_some(ForwardTarget::OwnerOf(caller.id))
    }
}
