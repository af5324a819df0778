//! Passes the caller's current identity and the gateway's current blocks to [`policy::authorize`].

use super::{context::CallerContext, registry::Backend, route::Target};
use crate::{
    policy::{self, AccessRequest, Item, Operation, Rules, ServerPolicy, Verdict},
    protocol::Value,
};

/// Authorizes a routed request. `target` must belong to the caller's current view.
pub fn authorize_target(
    context: &CallerContext,
    target: &Target,
    operation: Operation,
    arguments: Option<Value<'_>>,
    is_approved: bool,
) -> Verdict {
    let caller = context.current_caller();
    let request = AccessRequest {
        caller: &caller,
        operation,
        item: target.policy_item(),
        arguments,
        is_approved,
    };
    // Every listed tool has been compared with the lock file, so only an unlisted one can violate it.
    let lock_violation = (!target.is_listed && target.backend.server.approved_tools.is_some())
        .then_some("its current definition is not in gateway.lock");
    evaluate_policy(context, &request, &target.backend, &target.policy.rules, lock_violation)
}

/// Authorizes an operation that has no arguments, such as a subscription or a URI in a result.
pub fn authorize_item(
    context: &CallerContext,
    backend: &Backend,
    item: Item<'_>,
    operation: Operation,
    is_approved: bool,
) -> Verdict {
    let caller = context.current_caller();
    let request = AccessRequest { caller: &caller, operation, item, arguments: None, is_approved };
    evaluate_policy(context, &request, backend, &backend.policy.select_for_item(&item).rules, None)
}

fn evaluate_policy(
    context: &CallerContext,
    request: &AccessRequest<'_>,
    backend: &Backend,
    rules: &Rules,
    lock_violation: Option<&str>,
) -> Verdict {
    let blocks = context.gateway.blocks.matcher();
    let server_policy = ServerPolicy {
        server: &backend.server,
        filter: &backend.catalog.filter,
        lock_violation,
        blocks: &blocks,
        rules,
    };
    policy::authorize(request, &server_policy).verdict
}
