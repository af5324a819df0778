//! Passes each request of a connection to the listener's router.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{Router, body::Body};
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use tower::Service;

use super::{
    activity::Command,
    http2,
    metered_body::{MeteredRequestBody, MeteredResponseBody},
    registry::Registration,
};

/// The address of the client. Every request has one in its extensions.
#[derive(Clone, Default)]
pub struct PeerInfo {
    /// The IP address, formatted once per connection.
    pub address: Arc<str>,
    pub port: u16,
}

pub struct ConnectionService {
    pub router: Router,
    pub peer: PeerInfo,
    pub registration: Registration,
}

impl ConnectionService {
    pub async fn handle_request(
        &self,
        request: Request<Incoming>,
    ) -> Response<MeteredResponseBody> {
        if request.version() == Version::HTTP_2 {
            self.handle_http2_request(request).await
        } else {
            self.handle_http1_request(request).await
        }
    }

    async fn handle_http1_request(
        &self,
        request: Request<Incoming>,
    ) -> Response<MeteredResponseBody> {
        let Registration { registry, activity } = &self.registration;
        activity.is_http1.store(true, Relaxed);
        let request = request.map(|body| MeteredRequestBody::new(body, activity.clone(), false));
        let mut response = self.route_request(request).await;
        activity.mark_response_ready();
        if registry.is_keep_alive_disabled.load(Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|body| MeteredResponseBody::new(body, None))
    }

    async fn handle_http2_request(
        &self,
        mut request: Request<Incoming>,
    ) -> Response<MeteredResponseBody> {
        let Some(stream) = http2::get_current_stream() else {
            let mut response = build_rejection(StatusCode::SERVICE_UNAVAILABLE);
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(5));
            return response;
        };
        if let Err(status) = http2::normalize_headers(&mut request) {
            return build_rejection(status);
        }
        let request =
            request.map(|body| MeteredRequestBody::new(body, stream.activity.clone(), true));
        let response = self.route_request(request).await;
        stream.activity.mark_response_ready();

        let Registration { registry, activity: connection } = &self.registration;
        connection.mark_response_ready();
        if registry.is_keep_alive_disabled.load(Relaxed) {
            // GOAWAY is HTTP/2's equivalent of `Connection: close`.
            connection.send_command(Command::Drain);
        }
        response.map(|body| MeteredResponseBody::new(body, Some(stream)))
    }

    async fn route_request(&self, mut request: Request<MeteredRequestBody>) -> Response<Body> {
        request.extensions_mut().insert(self.peer.clone());
        // A `Router` is always ready, and cloning it clones one `Arc`.
        let Ok(response) = self.router.clone().call(request).await;
        response
    }
}

fn build_rejection(status: StatusCode) -> Response<MeteredResponseBody> {
    let mut response = Response::new(MeteredResponseBody::new(Body::empty(), None));
    *response.status_mut() = status;
    response
}
