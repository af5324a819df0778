//! Sends a request to another replica.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use axum::response::Response;
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING},
    request::Parts,
};
use tokio::time::sleep;

use super::{
    error::ForwardError,
    pending_requests::PendingRequests,
    receive::is_forwarded,
    relay::{ReplicaResponse, relay_response},
    target::ForwardTarget,
    token::{ForwardToken, REPLICA_HEADER, is_valid_receipt},
};
use crate::{
    cluster::{Membership, Replica},
    gateway::{Gateway, QuotaGuard},
    net::{self, server::PeerInfo},
    protocol::{EncodedMessage, Message},
};

const LIVENESS_POLL_INTERVAL: Duration = Duration::from_millis(500);
const HOP_BY_HOP_HEADERS: [HeaderName; 4] = [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT];

#[derive(Clone)]
pub struct Forwarder {
    gateway: Arc<Gateway>,
    membership: Arc<Membership>,
}

impl Forwarder {
    pub fn new(gateway: Arc<Gateway>, membership: Arc<Membership>) -> Forwarder {
        Forwarder { gateway, membership }
    }

    /// Forwards an MCP request if another replica must serve it, and breaks with the response.
    ///
    /// Continues with `quota` if this replica serves it. That includes a request whose owner replica
    /// is unreachable: `owner_replica_error` then fails whatever needs the owner's state.
    pub async fn forward_if_remote(
        &self,
        head: &Parts,
        body: &Bytes,
        message: Option<&Message>,
        peer: &PeerInfo,
        quota: QuotaGuard,
    ) -> ControlFlow<Response, QuotaGuard> {
        let Some(target) = ForwardTarget::for_request(&quota.context, &head.headers, message)
        else {
            return ControlFlow::Continue(quota);
        };
        // Boxed so that these futures do not enlarge the future of every local request.
        match Box::pin(self.forward_request(&target, head, body, peer)).await {
            Ok(None) => ControlFlow::Continue(quota),
            Ok(Some(response)) => {
                let pending = PendingRequests::from_message(message);
                let relay = Box::pin(relay_response(response, &self.membership, pending, quota));
                ControlFlow::Break(relay.await)
            }
            Err(error) if error.may_have_run() => {
                let pending = PendingRequests::from_message(message);
                ControlFlow::Break(pending.build_error_response(&error))
            }
            Err(error) => {
                let _ = quota.context.owner_replica_error.set(error.to_string());
                ControlFlow::Continue(quota)
            }
        }
    }

    /// Returns `None` if this replica must serve the request: it is the target, the target has left
    /// the cluster, or the request has already been forwarded once.
    pub async fn forward_request(
        &self,
        target: &ForwardTarget,
        head: &Parts,
        body: &Bytes,
        peer: &PeerInfo,
    ) -> Result<Option<ReplicaResponse>, ForwardError> {
        if is_forwarded(head) {
            return Ok(None);
        }
        // An unreachable replica may just have handed over its callers, so the second attempt
        // looks up the owner again.
        for allow_cached_owner in [true, false] {
            let replica = match target {
                ForwardTarget::OwnerOf(key) => {
                    self.membership.find_owner(*key, allow_cached_owner).await?
                }
                ForwardTarget::Replica(node_id) => self.membership.find_replica(node_id).await,
            };
            let Some(replica) = replica else { return Ok(None) };
            let result = tokio::select! {
                result = self.send_request(&replica, head, body, peer) => result,
                () = self.wait_for_replica_loss(&replica) => Err(ForwardError::ReplicaStopped),
            };
            match result {
                Ok(response) => return Ok(Some(ReplicaResponse { replica, response })),
                Err(ForwardError::Unreachable) => {}
                Err(error) => return Err(error),
            }
        }
        Err(ForwardError::Unreachable)
    }

    /// The request keeps the client's `Host` header, which the target replica checks. That makes
    /// the HTTP client use HTTP/1.1, which replicas of every release accept.
    async fn send_request(
        &self,
        replica: &Replica,
        head: &Parts,
        body: &Bytes,
        peer: &PeerInfo,
    ) -> Result<http::Response<net::ResponseBody>, ForwardError> {
        let sealer = &self.membership.redis.sealer;
        let token = ForwardToken::new(&replica.node_id, peer, head.headers.get(AUTHORIZATION));
        let sealed_token = token.seal(sealer);
        let build_request = || {
            let mut request = http::Request::new(EncodedMessage::from(body.clone()));
            *request.method_mut() = head.method.clone();
            *request.uri_mut() =
                head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
            let headers = request.headers_mut();
            *headers = head.headers.clone();
            remove_hop_by_hop_headers(headers);
            headers.remove(AUTHORIZATION);
            headers.insert(REPLICA_HEADER, sealed_token.clone());
            request
        };
        let mut response = replica.client.send(build_request).await?;

        let receipt = response.headers_mut().remove(REPLICA_HEADER);
        if receipt.is_some_and(|receipt| is_valid_receipt(sealer, &receipt, &sealed_token)) {
            remove_hop_by_hop_headers(response.headers_mut());
            return Ok(response);
        }
        match response.status() {
            // Another process now has the replica's address, and it has rejected the token.
            StatusCode::MISDIRECTED_REQUEST => Err(ForwardError::Unreachable),
            status => Err(ForwardError::MissingReceipt(status)),
        }
    }

    /// Completes when `replica` has stopped its heartbeat, or this replica's drain has expired.
    async fn wait_for_replica_loss(&self, replica: &Replica) {
        while self.membership.is_alive(&replica.node_id) && !self.gateway.is_drain_expired() {
            sleep(LIVENESS_POLL_INTERVAL).await;
        }
    }
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    for name in &HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
}
