//! The HTTP client behind every outbound request.
//!
//! hyper-util pools the connections. This module adds what an MCP gateway needs beyond that:
//!
//! - A request is sent again only if the server provably did not process it ([`HttpClient::send`]).
//! - Concurrent requests share HTTP/2 connections, and never queue behind a full one (`capacity`).
//! - An HTTP/1.1 connection is not reused just as the server closes it (`keep_alive`).

mod capacity;
mod connector;
mod dialer;
mod frames;
mod keep_alive;
mod response_body;
mod stream;

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, Uri,
    header::{ACCEPT, HOST, PROXY_AUTHORIZATION, USER_AGENT},
    uri::PathAndQuery,
};
use hyper_util::client::legacy;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use url::{Position, Url};

pub use self::response_body::ResponseBody;
use self::{
    capacity::{PoolCapacity, RequestPermit},
    connector::{PooledClient, build_pooled_client},
    dialer::Dialer,
    keep_alive::KeepAlivePolicy,
    stream::StaleConnection,
};
use super::{
    address_policy::NetworkScope,
    body::read_body,
    error::{FetchError, SendError, describe_root_cause, find_cause},
    request::{DEFAULT_USER_AGENT, to_origin_form},
};
use crate::{
    config::NetworkConfig,
    protocol::{EncodedMessage, header},
};

/// Attempts of one request that the server may reject unprocessed before the request fails.
const MAX_SEND_ATTEMPTS: usize = 5;
/// The timeout of [`HttpClient::fetch_json`]. Every timeout of a fetch is counted under this name.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest body that [`HttpClient::fetch`] buffers.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A pooled client for one origin. It negotiates HTTP/2 over TLS, and uses HTTP/1.1 otherwise.
pub struct HttpClient {
    /// The scheme and authority of every request.
    origin: Uri,
    host_header: HeaderValue,
    dialer: Arc<Dialer>,
    keep_alive: Arc<KeepAlivePolicy>,
    /// Serves cleartext requests, and requests with their own `Host` header, which under HTTP/2
    /// would contradict `:authority`.
    http1_pool: PooledClient,
    /// Serve all other requests: one pool for HTTP/1.1, or one for each HTTP/2 connection.
    negotiated_pools: Mutex<Vec<Arc<NegotiatedPool>>>,
}

struct NegotiatedPool {
    client: PooledClient,
    capacity: Arc<PoolCapacity>,
}

impl HttpClient {
    /// Creates a client for the origin of `url`. No connection is opened until the first request.
    pub fn new(url: &Url, network: &NetworkConfig) -> HttpClient {
        HttpClient::with_scope(url, network, None)
    }

    /// Creates a client that connects only to addresses that `scope` allows, if there is one.
    pub fn with_scope(
        url: &Url,
        network: &NetworkConfig,
        scope: Option<NetworkScope>,
    ) -> HttpClient {
        let dialer = Arc::new(Dialer::new(url, network, scope));
        let keep_alive = Arc::new(KeepAlivePolicy::default());
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        HttpClient {
            origin: url.origin().ascii_serialization().parse().unwrap_or_default(),
            host_header: authority.parse().unwrap_or(HeaderValue::from_static("")),
            http1_pool: build_pooled_client(dialer.clone(), keep_alive.clone(), None),
            negotiated_pools: Mutex::default(),
            dialer,
            keep_alive,
        }
    }

    /// The address of the first connection. `None` before that, and through a proxy.
    pub fn peer_address(&self) -> Option<IpAddr> {
        self.dialer.first_peer()
    }

    /// Sends a request to this client's origin, and returns when the response head has arrived.
    ///
    /// Only the path and query of the request's URI are used. `build_request` is called again only
    /// if the server provably did not process the previous attempt. Dropping the future closes the
    /// request's HTTP/1.1 connection or resets its HTTP/2 stream.
    pub async fn send(
        &self,
        build_request: impl Fn() -> Request<EncodedMessage>,
    ) -> Result<Response<ResponseBody>, SendError> {
        let mut attempt_count = 0;
        loop {
            let (response, permit) = self.start_attempt(build_request()).await?;
            let error = match response.await {
                Ok(response) => {
                    self.keep_alive.record_announcement(response.headers());
                    return Ok(response.map(|body| ResponseBody::new(body, permit)));
                }
                Err(error) => error,
            };
            // Each of these closes one idle connection, so the pool's size bounds them.
            if find_cause::<StaleConnection>(&error).is_some() {
                continue;
            }
            let send_error = classify_error(&error);
            if !matches!(send_error, SendError::NotProcessed(_)) {
                return Err(send_error);
            }
            if let Some(permit) = permit {
                permit.retire_pool();
            }
            attempt_count += 1;
            if record_limit_hit!(MAX_SEND_ATTEMPTS, attempt_count >= MAX_SEND_ATTEMPTS) {
                return Err(send_error);
            }
        }
    }

    /// Sends `request` to the path of `url` and buffers the response, all within `timeout`.
    /// The body of an event stream is returned empty, because it may never end.
    pub async fn fetch(
        &self,
        url: &Url,
        mut request: Request<EncodedMessage>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, FetchError> {
        *request.uri_mut() = to_origin_form(url);
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static(header::JSON));
        request.headers_mut().entry(USER_AGENT).or_insert(DEFAULT_USER_AGENT);
        let format_origin = || url.origin().ascii_serialization();
        let exchange = async {
            let response = self.send(|| request.clone()).await;
            let (head, mut body) = response
                .map_err(|cause| FetchError::Send { origin: format_origin(), cause })?
                .into_parts();
            if header::has_content_type(&head.headers, header::EVENT_STREAM) {
                return Ok(Response::from_parts(head, Bytes::new()));
            }
            match read_body(&mut body, MAX_RESPONSE_BYTES).await {
                Ok(bytes) => Ok(Response::from_parts(head, bytes)),
                Err(cause) => Err(FetchError::Body { origin: format_origin(), cause }),
            }
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            record_limit_hit!(RESPONSE_TIMEOUT);
            Err(FetchError::Timeout { origin: format_origin(), timeout })
        })
    }

    /// Fetches a JSON document. Any response other than a success that parses as `T` is an error.
    pub async fn fetch_json<T: DeserializeOwned>(
        &self,
        url: &Url,
        request: Request<EncodedMessage>,
    ) -> Result<T, FetchError> {
        let response = self.fetch(url, request, RESPONSE_TIMEOUT).await?;
        if !response.status().is_success() {
            return Err(FetchError::Status { url: url.to_string(), status: response.status() });
        }
        serde_json::from_slice(response.body())
            .map_err(|_| FetchError::InvalidJson { url: url.to_string() })
    }

    /// Addresses `request` to the origin and assigns it to a pool.
    async fn start_attempt(
        &self,
        mut request: Request<EncodedMessage>,
    ) -> Result<(legacy::ResponseFuture, Option<RequestPermit>), SendError> {
        let mut uri = self.origin.clone().into_parts();
        let path = std::mem::take(request.uri_mut()).into_parts().path_and_query;
        uri.path_and_query = path.or_else(|| Some(PathAndQuery::from_static("/")));
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();

        if self.dialer.is_https() && !request.headers().contains_key(HOST) {
            let (pool, permit) = self.acquire_pool().await?;
            return Ok((pool.client.request(request), Some(permit)));
        }
        request.headers_mut().entry(HOST).or_insert_with(|| self.host_header.clone());
        if let Some(credentials) = self.dialer.proxy_authorization() {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        Ok((self.http1_pool.request(request), None))
    }

    /// Finds a pool with capacity for one request, or adds one. Only one pool connects at a time.
    async fn acquire_pool(&self) -> Result<(Arc<NegotiatedPool>, RequestPermit), SendError> {
        loop {
            let connecting = {
                let mut pools = self.negotiated_pools.lock();
                pools.retain(|pool| pool.capacity.is_usable());
                // Checked first, so that a pool which becomes ready in between is not missed.
                let connecting = pools.last().filter(|pool| pool.capacity.is_connecting());
                for pool in pools.iter() {
                    if let Some(permit) = pool.capacity.try_acquire() {
                        return Ok((pool.clone(), permit));
                    }
                }
                match connecting {
                    Some(pool) => pool.capacity.clone(),
                    None => {
                        let (pool, permit) = self.create_pool();
                        pools.push(pool.clone());
                        return Ok((pool, permit));
                    }
                }
            };
            connecting.wait_for_connection().await?;
        }
    }

    fn create_pool(&self) -> (Arc<NegotiatedPool>, RequestPermit) {
        let (capacity, permit) = PoolCapacity::new();
        let client = build_pooled_client(
            self.dialer.clone(),
            self.keep_alive.clone(),
            Some(capacity.clone()),
        );
        (Arc::new(NegotiatedPool { client, capacity }), permit)
    }
}

/// Returns [`SendError::NotProcessed`] only with proof that the server did not process the request.
fn classify_error(error: &legacy::Error) -> SendError {
    if let Some(connector_error) = find_cause::<SendError>(error) {
        return connector_error.clone();
    }
    // hyper-util attaches the connection to an error only after it has handed the request over,
    // and hyper cancels a request only before it has started to write the body.
    let is_unsent = error.connect_info().is_none()
        || find_cause::<hyper::Error>(error).is_some_and(hyper::Error::is_canceled);
    // RFC 9113, section 8.7. `h2` reports a GOAWAY only to streams beyond its last stream id.
    let is_refused = find_cause::<h2::Error>(error).is_some_and(|error| {
        error.is_remote()
            && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    });
    let cause = describe_root_cause(error);
    if is_unsent || is_refused {
        SendError::NotProcessed(cause)
    } else {
        SendError::ConnectionLost(cause)
    }
}
