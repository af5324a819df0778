//! The routes of the admin listener, and the checks and headers that they share.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
    routing::any,
};
use http::{HeaderValue, Method, StatusCode, header};
use tower_http::set_header::SetResponseHeaderLayer;

use super::{
    auth::{AdminAuth, require_token},
    console,
    metrics::{METRICS_PATH, get_metrics},
};
use crate::gateway::Gateway;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    connect-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn build_router(gateway: &Arc<Gateway>, auth: AdminAuth) -> Router {
    let set_header =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    // A layer applies to the routes above it, and the last layer runs first.
    console::build_page_router(gateway.clone())
        .route(METRICS_PATH, any(get_metrics).with_state(gateway.clone()))
        .layer(from_fn(require_read_method))
        .layer(from_fn_with_state(Arc::new(auth), require_token))
        // The sign-in form needs the assets, so they need no token.
        .merge(console::build_asset_router())
        .layer((
            set_header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            set_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            set_header(header::REFERRER_POLICY, "no-referrer"),
            set_header(header::CACHE_CONTROL, "no-store"),
        ))
}

async fn require_read_method(request: Request, next: Next) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return console::render_notice(StatusCode::METHOD_NOT_ALLOWED, "The console is read-only.");
    }
    next.run(request).await
}
