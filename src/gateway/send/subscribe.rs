//! Subscribes to a resource or task at a server.

use crate::{
    policy::Authorization,
    upstream::{Lease, Subscription, Topic, UpstreamError},
};

/// The instance repeats the request after each restart until the subscription is dropped, so the
/// caller must drop it when the authorization no longer holds.
#[expect(clippy::disallowed_methods, reason = "this is the send stage")]
pub fn subscribe_upstream(
    _authorization: Authorization,
    lease: &Lease,
    topic: Topic,
) -> Result<Subscription, UpstreamError> {
    lease.subscribe(topic)
}
