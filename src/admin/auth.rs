//! Requires the admin token: as a bearer token, or once per browser through a link or a form.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use url::form_urlencoded;

use super::{
    console::{QueryParams, render_sign_in_form},
    metrics::METRICS_PATH,
};
use crate::{
    downstream::http::{has_loopback_host, parse_cookies},
    gateway::Gateway,
    net, storage,
};

const MAX_FORM_BYTES: usize = 4096;

pub struct AdminAuth {
    gateway: Arc<Gateway>,
    /// The token that applies while the configuration has no `admin.token`.
    fallback_token: String,
    /// Browsers send a cookie to every port of its host. The cookie therefore holds a keyed hash of
    /// the token, which is valid only for this process.
    hash_key: [u8; 32],
    cookie_name: String,
    is_loopback_listener: bool,
}

/// Middleware that passes on only a request with a valid bearer token or cookie. A `token` in the
/// query or in a form is exchanged for the cookie.
pub async fn require_token(
    State(auth): State<Arc<AdminAuth>>,
    request: Request,
    next: Next,
) -> Response {
    if auth.is_public_request(&request) {
        return next.run(request).await;
    }
    let (head, mut body) = request.into_parts();
    let query = QueryParams::from_uri(&head.uri);
    let form = match head.method {
        Method::POST => {
            QueryParams::parse(&net::read_body(&mut body, MAX_FORM_BYTES).await.unwrap_or_default())
        }
        _ => QueryParams::default(),
    };
    let submitted_token = query.get("token").or(form.get("token"));
    let expected_hash = auth.hash_token(&auth.get_current_token());
    if submitted_token.is_some_and(|token| auth.hash_token(token) == expected_hash) {
        return auth.build_sign_in_redirect(&head.uri, &expected_hash);
    }
    if auth.has_valid_credential(&head.headers, &expected_hash) {
        return next.run(Request::from_parts(head, Body::empty())).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, render_sign_in_form(submitted_token.is_some())).into_response()
}

impl AdminAuth {
    pub fn new(gateway: Arc<Gateway>, address: SocketAddr) -> AdminAuth {
        AdminAuth {
            gateway,
            fallback_token: hex::encode(storage::random_bytes::<20>()),
            hash_key: storage::random_bytes(),
            cookie_name: format!("trunkline-{}", address.port()),
            is_loopback_listener: address.ip().is_loopback(),
        }
    }

    /// The random token, unless `admin.token` replaces it.
    pub fn generated_token(&self) -> Option<&str> {
        (self.get_current_token() == self.fallback_token).then_some(&self.fallback_token)
    }

    fn get_current_token(&self) -> String {
        let snapshot = self.gateway.snapshot();
        let admin = snapshot.active_config.config.admin.as_ref();
        let configured = admin.and_then(|admin| admin.token.as_ref());
        configured.map_or(&self.fallback_token, |token| token.expose()).trim().to_owned()
    }

    /// Tokens are compared by their hashes, because `blake3::Hash` compares in constant time.
    fn hash_token(&self, token: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.hash_key, token.as_bytes())
    }

    /// Metrics need no token. On a loopback listener the `Host` check stops a web page from reading
    /// them through DNS rebinding.
    fn is_public_request(&self, request: &Request) -> bool {
        request.uri().path() == METRICS_PATH
            && (!self.is_loopback_listener || has_loopback_host(request.headers()))
    }

    fn has_valid_credential(&self, headers: &HeaderMap, expected_hash: &blake3::Hash) -> bool {
        let bearer_hashes = headers
            .get_all(header::AUTHORIZATION)
            .into_iter()
            .filter_map(|value| value.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| self.hash_token(token.trim()));
        let cookie_hashes = parse_cookies(headers)
            .filter_map(|cookie| cookie.split_once('='))
            .filter(|(name, _)| *name == self.cookie_name)
            .filter_map(|(_, value)| blake3::Hash::from_hex(value).ok());
        bearer_hashes.chain(cookie_hashes).any(|hash| hash == *expected_hash)
    }

    /// Sets the cookie, and redirects to the same page without the token in its URL.
    fn build_sign_in_redirect(&self, uri: &Uri, token_hash: &blake3::Hash) -> Response {
        let parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
            .filter(|(key, _)| key != "token");
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        // A location that starts with `//` or `/\` would lead to another host.
        let path = uri.path().trim_start_matches(['/', '\\']);
        let location =
            if query.is_empty() { format!("/{path}") } else { format!("/{path}?{query}") };
        let cookie = format!("{}={token_hash}; Path=/; HttpOnly; SameSite=Lax", self.cookie_name);
        let headers = [(header::LOCATION, location), (header::SET_COOKIE, cookie)]
            .map(|(name, value)| (name, value.try_into().unwrap_or(HeaderValue::from_static("/"))));
        (StatusCode::SEE_OTHER, headers, Html("")).into_response()
    }
}
