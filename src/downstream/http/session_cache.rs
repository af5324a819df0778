//! Legacy HTTP sessions. A session id is the sealed result of the handshake, so it stays valid
//! across restarts and replicas. The table in this file only caches the sessions that are in use.

use std::{sync::Arc, time::Instant};

use dashmap::DashMap;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::error::HttpError;
use crate::{
    auth::{Caller, CallerId},
    downstream::{list_changed::ListDigests, session::Session},
    gateway::CallerContext,
    protocol::{ClientInfo, Era, ErrorCode, Json, Object, ProtocolVersion, header, names::meta},
    storage::{Purpose, Sealer},
    upstream::{Tenant, TenantId},
};

/// A session takes about 3 KiB. At this count the sessions that have no request and no instance
/// are evicted; their next request unseals them again.
const MAX_CACHED_SESSIONS: usize = 16_384;
/// The session id is sent with every request, so a larger `clientInfo` is omitted from it.
const MAX_CLIENT_INFO_BYTES: usize = 256;

pub struct HttpSession {
    caller_id: CallerId,
    pub client: ClientInfo,
    pub session: Arc<Session>,
    pub tenant: Arc<Tenant>,
    pub opened_at: Instant,
}

impl HttpSession {
    /// Returns `None` if `id` was not sealed by this gateway for `caller`.
    fn from_id(sealer: &Sealer, caller: &Arc<Caller>, id: &HeaderValue) -> Option<HttpSession> {
        let plaintext = sealer.with_owner(caller.id).open(Purpose::Session, id.as_bytes())?;
        let json = Json::parse(plaintext).ok()?;
        let fields = json.value().as_object()?;
        let client = ClientInfo {
            version: ProtocolVersion::parse(&*fields.get_str("version")?)?,
            capabilities: fields.get_json("capabilities")?,
            info: fields.get_json("info"),
        };
        let id_hash = blake3::hash(id.as_bytes());
        let session = Session::new(Some(id_hash.to_hex()[..16].to_owned()), Default::default());
        let digests = serde_json::from_slice(fields.get("seen")?.as_bytes()).ok()?;
        session.list_digests.set_baseline(digests);
        let tenant_id: TenantId = *id_hash.as_bytes().last_chunk()?;
        Some(HttpSession {
            caller_id: caller.id,
            client,
            tenant: Tenant::for_session(tenant_id, caller, session.channels.clone()),
            session: Arc::new(session),
            opened_at: Instant::now(),
        })
    }

    /// Whether a request, a stream or an upstream instance refers to this session.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1 || Arc::strong_count(&self.tenant) > 1
    }
}

/// Seals the handshake into a session id that only the same caller can use. The field names are a
/// released format.
pub fn create_session_id(context: &CallerContext, client: &ClientInfo) -> HeaderValue {
    let digests = ListDigests::default();
    digests.set_baseline_from_view(context, Era::Legacy);
    let mut fields = Object::new()
        .with("version", Json::string(client.version.as_str()))
        .with("capabilities", client.capabilities.clone())
        .with("seen", Json::array(&digests.to_array().map(Json::number)));
    if let Some(info) = &client.info
        && info.as_bytes().len() <= MAX_CLIENT_INFO_BYTES
    {
        fields.set("info", info.clone());
    }
    let sealer = context.gateway.sealer().with_owner(context.initial_caller().id);
    let id = sealer.seal(Purpose::Session, fields.to_json().as_bytes());
    id.try_into().expect("Base64 is a valid header value")
}

/// The sessions in use, keyed by session id.
#[derive(Default)]
pub struct SessionCache(DashMap<HeaderValue, Arc<HttpSession>, foldhash::fast::RandomState>);

impl SessionCache {
    /// Finds the session in the `Mcp-Session-Id` header, and attaches `context` to its tenant.
    pub fn join_session(
        &self,
        context: &CallerContext,
        headers: &HeaderMap,
    ) -> Result<Arc<HttpSession>, HttpError> {
        if let Some(version) = headers.get(header::PROTOCOL_VERSION)
            && ProtocolVersion::parse(version).is_none()
        {
            let version = version.to_str().unwrap_or_default();
            return Err(ProtocolVersion::build_unsupported_version_error(version).into());
        }
        let Some(id) = headers.get(header::SESSION_ID) else {
            let message = format!(
                "Send initialize first and then its Mcp-Session-Id, or {} in params._meta",
                meta::VERSION
            );
            return Err(ErrorCode::INVALID_PARAMS.with_message(message).into());
        };
        let Some(found) = self.find_session(context.gateway.sealer(), context.initial_caller(), id)
        else {
            let message = "Unknown session: send initialize again";
            return Err(HttpError::invalid_request(StatusCode::NOT_FOUND, message));
        };
        context.join_session(&found.tenant);
        Ok(found)
    }

    /// Returns `None` if `id` is invalid, belongs to another caller, or names a deleted session.
    fn find_session(
        &self,
        sealer: &Sealer,
        caller: &Arc<Caller>,
        id: &HeaderValue,
    ) -> Option<Arc<HttpSession>> {
        let cached = self.0.get(id).map(|entry| entry.clone());
        let found = match cached {
            Some(found) => found,
            None => self.insert_session(id, HttpSession::from_id(sealer, caller, id)?)?,
        };
        (found.caller_id == caller.id && !found.session.closed.is_cancelled()).then_some(found)
    }

    /// Returns the cached session, which is another one if a concurrent request inserted it first.
    fn insert_session(&self, id: &HeaderValue, session: HttpSession) -> Option<Arc<HttpSession>> {
        if record_limit_hit!(MAX_CACHED_SESSIONS, self.0.len() >= MAX_CACHED_SESSIONS) {
            self.0.retain(|_, session| session.is_in_use());
        }
        // A clone of `id` would keep the whole read buffer of its request allocated.
        let key = HeaderValue::from_bytes(id.as_bytes()).ok()?;
        Some(self.0.entry(key).or_insert(Arc::new(session)).clone())
    }
}
