//! Rewrites the URIs in a result, so that each is later read from the server that returned it.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{
    gateway::{context::CallerContext, registry::Backend},
    protocol::{Json, ListKind, Object},
};

static URI_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""uri""#));

/// Handles the resource links and embedded resources in a tool or prompt result. Like every function
/// in this file, it returns whether it changed its argument.
pub fn rewrite_links(context: &CallerContext, backend: &Backend, result: &mut Object) -> bool {
    if !backend.catalog.has_resources {
        return false;
    }
    let contains_uri =
        |key| result.get(key).is_some_and(|items| URI_KEY.find(items.as_bytes()).is_some());
    let rewrite = |block: &mut Object| rewrite_content_block(context, backend, block);
    if contains_uri("content") {
        result.update_items("content", rewrite)
    } else if contains_uri("messages") {
        result.update_items("messages", |message| update_nested_object(message, "content", rewrite))
    } else {
        false
    }
}

fn rewrite_content_block(context: &CallerContext, backend: &Backend, block: &mut Object) -> bool {
    let rewrite = |object: &mut Object| {
        let needs_namespace =
            object.get_str("uri").is_some_and(|uri| !register_link(context, backend, &uri));
        needs_namespace && namespace_uri_field(backend, object)
    };
    match block.get_str("type").as_deref() {
        Some("resource_link") => rewrite(block),
        Some("resource") => update_nested_object(block, "resource", rewrite),
        _ => false,
    }
}

/// Records `backend` as the origin of `uri`. Returns false if a read of `uri` would go to another server.
fn register_link(context: &CallerContext, backend: &Backend, uri: &str) -> bool {
    let view = context.view();
    let server = &backend.server.name;
    let Some(backend_index) = view.find_backend_index(server) else { return true };
    let router = &view.resource_router;
    if router.needs_namespace(backend_index, uri) {
        return false;
    }
    let links = &context.gateway.resource_links;
    let owner = context.owner_id();
    let is_listed = router.find_explicit_owner(uri).is_some();
    if !backend.catalog.filter.admits(ListKind::Resource, uri) {
        // A client can fetch a web URL itself, which a namespace would prevent. Any other link that its
        // own server may not serve must not be served by another.
        let is_web_url = uri.starts_with("https:") || uri.starts_with("http:");
        let find_other_owner =
            || links.find_origin(&owner, uri, &view).or_else(|| router.infer_owner(uri));
        return is_listed || is_web_url || find_other_owner().is_none();
    }
    if is_listed {
        links.insert_link(&owner, uri, server);
        return true;
    }
    links.claim_link(&owner, uri, server, &view)
}

/// Puts the field `uri` into the namespace of `backend`.
pub fn namespace_uri_field(backend: &Backend, object: &mut Object) -> bool {
    let Some(uri) = object.get_str("uri").and_then(|uri| backend.catalog.namespace_uri(&uri))
    else {
        return false;
    };
    object.set("uri", Json::string(&uri));
    true
}

/// Applies `update` to the field `key`, if that is an object.
pub fn update_nested_object(
    outer: &mut Object,
    key: &'static str,
    update: impl FnOnce(&mut Object) -> bool,
) -> bool {
    let Some(mut inner) = outer.get_object(key) else { return false };
    let is_changed = update(&mut inner);
    if is_changed {
        outer.set(key, inner.to_json());
    }
    is_changed
}
