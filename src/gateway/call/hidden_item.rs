//! Identifies the item that an unrouted request named, so that the audit record can distinguish a
//! denial from a typo. The client is never told.

use std::sync::Arc;

use crate::{
    catalog::name,
    config::ServerConfig,
    gateway::{
        context::CallerContext,
        registry::Backend,
        route::{Invoker, resources::find_owner},
    },
    policy::ProfileSet,
    protocol::ListKind,
};

pub struct AuditSubject {
    /// `server/tool`, `server/prompt:NAME` or `server/resource:URI`.
    pub identity: String,
    pub server: Arc<ServerConfig>,
    /// The item is hidden from the caller, or `call_read_tool` may not call it.
    pub is_denied: bool,
}

/// Searches the unfiltered listings for the exposed name or URI `requested`.
pub fn find_subject(
    context: &CallerContext,
    invoker: Invoker,
    kind: ListKind,
    requested: &str,
) -> Option<AuditSubject> {
    let snapshot = context.gateway.snapshot();
    let view = context.view();
    let profiles = &snapshot.active_config.config.profiles;
    let profile = context.credential.profile.as_deref();
    let profile_set = ProfileSet::for_caller(&context.current_caller(), profile, profiles)?;
    let is_denied = match kind {
        ListKind::Tool => view
            .find_tool(requested)
            .is_none_or(|route| invoker == Invoker::CallReadTool && !route.item.is_read_only),
        ListKind::Prompt => !view.prompts.contains_key(requested),
        _ if find_owner(context, &view, requested).is_some() => return None,
        _ => true,
    };
    snapshot.backends().find_map(|backend| {
        let name = if kind == ListKind::Resource {
            let is_hidden =
                || !profile_set.build_filter(&backend.server, profiles).admits(kind, requested);
            (backend.catalog.has_resources && is_hidden()).then(|| requested.to_owned())?
        } else {
            find_original_name(backend, kind, requested)?
        };
        let identity = backend.describe_item(kind, &name).identity();
        Some(AuditSubject { identity, server: backend.server.clone(), is_denied })
    })
}

/// Returns the server's own name of the tool or prompt that would be exposed as `exposed_name`.
fn find_original_name(backend: &Backend, kind: ListKind, exposed_name: &str) -> Option<String> {
    let prefix = name::server_prefix(&backend.server);
    if !name::may_have_prefix(&prefix, exposed_name) {
        return None;
    }
    let mut names = (backend.listing.lists[kind].iter()).filter_map(|definition| {
        Some(definition.value().as_object()?.get_str("name")?.into_owned())
    });
    names.find(|original| {
        let renamed = backend.server.tools.get(original).and_then(|tool| tool.name.as_ref());
        name::build_exposed_name(&prefix, renamed.unwrap_or(original)) == exposed_name
    })
}
