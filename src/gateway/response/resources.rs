//! Removes hidden resources from read results, completions and update notifications.

use crate::{
    catalog::template::expand_template,
    gateway::{access::authorize_item, context::CallerContext, registry::Backend},
    policy::{Operation, Verdict},
    protocol::{Json, ListKind, Object, Value},
};

/// Reading a directory can return resources that are hidden from the caller. Returns false if the
/// result had contents and none remain.
pub fn filter_contents(
    context: &CallerContext,
    backend: &Backend,
    result: &mut Object,
    is_approved: bool,
) -> bool {
    if backend.catalog.filter.admits_all(ListKind::Resource) && backend.policy.rules.is_empty() {
        return true;
    }
    let is_hidden = |content: &Value| {
        let Some(content) = content.as_object() else { return false };
        content.get_str("uri").is_some_and(|uri| {
            let item = backend.describe_item(ListKind::Resource, &uri);
            !authorize_item(context, backend, item, Operation::ReceiveResource, is_approved)
                .is_allowed()
        })
    };
    let contents = result.get_items("contents");
    let visible: Vec<Json> = contents
        .iter()
        .filter(|content| !is_hidden(content))
        .map(|content| content.to_json())
        .collect();
    if visible.len() == contents.len() {
        return true;
    }
    result.set("contents", Json::array(&visible));
    !visible.is_empty()
}

/// Removes the completion values that would reveal the name of a denied resource. `params` are those
/// of the request.
pub fn filter_completion(
    context: &CallerContext,
    backend: &Backend,
    template: &str,
    params: &Object,
    result: &mut Object,
) {
    let Some(mut completion) = result.get_object("completion") else { return };
    let argument = params.get_object("argument").unwrap_or_default();
    let completed_name = argument.get_str("name");
    let known_arguments = params
        .get_object("context")
        .and_then(|context| context.get_object("arguments"))
        .unwrap_or_default();
    let is_denied = |value: &str| {
        let uri = expand_template(template, |name| {
            if completed_name.as_deref() == Some(name) {
                Some(value.to_owned())
            } else {
                known_arguments.get_str(name).map(Into::into)
            }
        });
        let item = backend.describe_item(ListKind::Resource, &uri);
        let verdict = authorize_item(context, backend, item, Operation::ReceivePartialUri, false);
        matches!(verdict, Verdict::Deny(_))
    };
    let values = completion.get_items("values");
    let visible: Vec<Json> = (values.iter())
        .filter(|value| !value.as_str().is_some_and(|value| is_denied(&value)))
        .map(|value| value.to_json())
        .collect();
    if visible.len() < values.len() {
        completion.remove("total");
        result.set("completion", completion.with("values", Json::array(&visible)).to_json());
    }
}

/// Rewrites the `params` of `notifications/resources/updated` for a client that subscribed to
/// `client_uri`, which the server knows as `upstream_uri`. The update may name a resource below that
/// URI, so it is authorized separately.
pub fn rewrite_resource_update(
    context: &CallerContext,
    backend: &Backend,
    upstream_uri: &str,
    client_uri: &str,
    params: Object,
) -> Option<Object> {
    let updated_uri = params.get_str("uri")?;
    let item = backend.describe_item(ListKind::Resource, &updated_uri);
    if !authorize_item(context, backend, item, Operation::Use, false).is_allowed() {
        return None;
    }
    let uri = format!("{client_uri}{}", updated_uri.strip_prefix(upstream_uri)?);
    Some(params.with("uri", Json::string(&uri)))
}
