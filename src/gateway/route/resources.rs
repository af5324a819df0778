//! Finds the server that owns a resource URI.

use std::sync::Arc;

use super::lookup::find_after_startup;
use crate::{
    gateway::{
        context::CallerContext,
        registry::{Backend, View},
    },
    protocol::{Era, ListKind, RpcError},
};

pub struct ResourceRoute {
    pub backend: Arc<Backend>,
    /// The URI without the gateway's namespace.
    pub uri: String,
}

/// Like [`find_owner`], but waits for servers that are starting and refreshes stale lists.
pub async fn resolve_resource(
    context: &CallerContext,
    client_uri: &str,
    client_era: Era,
) -> Result<ResourceRoute, RpcError> {
    if context.view().resource_router.find_explicit_owner(client_uri).is_none() {
        // A server that is still starting may list the URI, which takes precedence over inference.
        context.gateway.wait_for_catalogs().await;
    }
    if let Some(route) =
        find_after_startup(context, |view| find_owner(context, view, client_uri)).await
    {
        return Ok(route);
    }
    context.refresh_lists(ListKind::Resource).await;
    find_owner(context, &context.view(), client_uri)
        .ok_or_else(|| RpcError::resource_not_found(client_uri, client_era))
}

/// Tries, in order: the URI's namespace, the resource lists, the links returned to this caller, the
/// templates, and the only server that has resources.
pub fn find_owner(context: &CallerContext, view: &View, client_uri: &str) -> Option<ResourceRoute> {
    let router = &view.resource_router;
    let (backend_index, uri) = router.find_explicit_owner(client_uri).or_else(|| {
        let origin =
            context.gateway.resource_links.find_origin(&context.owner_id(), client_uri, view);
        Some((origin.or_else(|| router.infer_owner(client_uri))?, client_uri.to_owned()))
    })?;
    build_route(view, backend_index, uri)
}

/// Finds the owner of a listed URI template, or of a listed resource.
pub fn find_template_owner(view: &View, template: &str) -> Option<ResourceRoute> {
    let router = &view.resource_router;
    let (backend_index, uri) =
        router.find_template_owner(template).or_else(|| router.find_explicit_owner(template))?;
    build_route(view, backend_index, uri)
}

/// A view cannot list every URI, so hidden ones are filtered here to look like unknown ones.
fn build_route(view: &View, backend_index: usize, uri: String) -> Option<ResourceRoute> {
    let backend = &view.backends[backend_index];
    let is_visible = backend.catalog.filter.admits(ListKind::Resource, &uri);
    is_visible.then(|| ResourceRoute { backend: backend.clone(), uri })
}
