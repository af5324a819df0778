//! Flows whose browser is at an authorization server, and the cookie that binds each to its browser.

use std::sync::Arc;

use http::HeaderMap;
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{
    auth::{Caller, OidcLogin},
    config::short_hash,
    downstream::http::cookies::parse_cookies,
    gateway::{ConnectToken, REPLICA_ID_SEPARATOR},
    oauth::PendingAuthorization,
    storage,
};

/// Pending flows. Each takes a few KiB.
const MAX_SIGN_INS: usize = 4096;
/// Browsers do not let another host of the same domain set a cookie that has this prefix.
const HOST_ONLY_PREFIX: &str = "__Host-";

pub struct PendingFlow {
    pub token: ConnectToken,
    /// The `name=value` that the callback request must present.
    pub cookie: String,
    pub stage: FlowStage,
}

pub enum FlowStage {
    /// The browser is at the gateway's OIDC provider, which identifies its user.
    VerifyingCaller(Box<OidcLogin>),
    /// The browser is at the upstream server's authorization server.
    AuthorizingServer(Arc<Caller>, Box<PendingAuthorization>),
}

/// The pending flows in insertion order, keyed by their OAuth `state`.
#[derive(Default)]
pub struct PendingFlows(Mutex<IndexMap<String, PendingFlow>>);

impl PendingFlows {
    /// At `MAX_SIGN_INS`, evicts the oldest flow of the caller that has the most.
    pub fn insert(&self, state: String, flow: PendingFlow) {
        let mut flows = self.0.lock();
        flows.retain(|_, flow| !flow.token.has_expired());
        flows.insert(state, flow);
        if record_limit_hit!(MAX_SIGN_INS, flows.len() > MAX_SIGN_INS) {
            let weights = flows.values().map(|flow| (flow.token.caller, 1));
            let index = storage::select_eviction_index(weights);
            flows.shift_remove_index(index);
        }
    }

    /// Removes the flow, so each `state` works once. Returns `None` if it is unknown or expired.
    pub fn take(&self, state: &str) -> Option<PendingFlow> {
        self.0.lock().shift_remove(state).filter(|flow| !flow.token.has_expired())
    }
}

/// Returns `name=value`. The value is a nonce, and the id of the replica that stores the flow.
pub fn create_flow_cookie(state: &str, node_id: &str, is_https: bool) -> String {
    let prefix = if is_https { HOST_ONLY_PREFIX } else { "" };
    let nonce = hex::encode(storage::random_bytes::<16>());
    format!("{prefix}{}={nonce}{REPLICA_ID_SEPARATOR}{node_id}", format_cookie_name(state))
}

/// Returns the id of the replica that stores the flow with this `state`, according to its cookie.
pub fn find_flow_node_id<'a>(headers: &'a HeaderMap, state: &str) -> Option<&'a str> {
    let name = format_cookie_name(state);
    let value = parse_cookies(headers).find_map(|cookie| {
        cookie.trim_start_matches(HOST_ONLY_PREFIX).strip_prefix(&name)?.strip_prefix('=')
    })?;
    let (_nonce, node_id) = value.split_once(REPLICA_ID_SEPARATOR)?;
    Some(node_id)
}

/// Each flow has its own cookie name, so one browser can run several flows at the same time.
fn format_cookie_name(state: &str) -> String {
    format!("trunkline-{:.8}", short_hash(state))
}
