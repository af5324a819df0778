//! Signs in the local user: opens the browser, and receives its callback on a loopback port.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use http::{StatusCode, Uri, header};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};
use url::Url;

use super::{
    authorization::Callback, browser::open_browser, client::OAuthClient, error::OAuthError,
};
use crate::net::server::{ConnectionLimit, Server};

/// The port is fixed if it is free, because an issuer may require the port that was registered.
const DEFAULT_REDIRECT_URI: &str = "http://127.0.0.1:8702/oauth/callback";
pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the response to the browser may take to be written.
const RESPONSE_FLUSH_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_CALLBACK_CONNECTIONS: usize = 256;

/// Callbacks that the user pastes, for a browser on another machine.
pub type ManualCallbacks = mpsc::Receiver<Callback>;

struct CallbackRequest {
    callback: Callback,
    /// Delivers the result of the login to the browser's page.
    result_sender: oneshot::Sender<Result<(), OAuthError>>,
}

struct CallbackRoute {
    path: String,
    requests: mpsc::Sender<CallbackRequest>,
}

/// Discards a dynamic client registration if the login is abandoned. An issuer that has forgotten
/// a client reports that only to the browser, so the next login must register again.
struct RegistrationGuard<'a>(Option<&'a OAuthClient>);

impl Drop for RegistrationGuard<'_> {
    fn drop(&mut self) {
        // Deleting a file completes in one poll. Redis cannot be awaited here, so that is skipped.
        if let Some(client) = self.0 {
            client.discard_dynamic_registration().now_or_never();
        }
    }
}

/// Runs one login and stores its tokens. `show_url` receives the URL of the sign-in page.
pub async fn run_browser_login(
    client: &OAuthClient,
    should_open_browser: bool,
    show_url: impl FnOnce(&str),
    manual_callbacks: Option<ManualCallbacks>,
) -> Result<(), OAuthError> {
    let (listener, redirect_uri) = bind_listener(client.config.redirect_uri.as_ref()).await?;
    let pending = client.begin_login(redirect_uri.as_str()).await?;
    let mut registration_guard = RegistrationGuard(Some(client));
    show_url(pending.request.url.as_str());
    if should_open_browser {
        open_browser(pending.request.url.as_str());
    }

    let (request_sender, mut requests) = mpsc::channel(1);
    let route = CallbackRoute { path: redirect_uri.path().into(), requests: request_sender };
    // A fallback, because the configured path may contain characters that are route syntax.
    let router = Router::new().fallback(handle_callback).with_state(Arc::new(route));
    let connection_limit = ConnectionLimit {
        max: MAX_CALLBACK_CONNECTIONS,
        record_hit: || record_limit_hit!(MAX_CALLBACK_CONNECTIONS),
    };
    let server = Server::new(listener, router, connection_limit);
    let first_callback = async {
        tokio::select! {
            Some(request) = requests.recv() => (request.callback, Some(request.result_sender)),
            Some(callback) = async { manual_callbacks?.recv().await } => (callback, None),
        }
    };
    let (callback, result_sender) = server
        .serve_until(timeout(LOGIN_TIMEOUT, first_callback))
        .await
        .map_err(|_| OAuthError::LoginTimeout { minutes: LOGIN_TIMEOUT.as_secs() / 60 })?;

    let result = client.finish_login(pending, &callback).await;
    registration_guard.0 = None;
    if result.is_err() {
        client.discard_dynamic_registration().await;
    }
    if result_sender.is_some_and(|sender| sender.send(result.clone()).is_ok()) {
        server.drain_connections();
        let _ = timeout(RESPONSE_FLUSH_TIMEOUT, server.wait_until_closed()).await;
    }
    result
}

/// Returns the listener, and the redirect URI with the port that was bound.
async fn bind_listener(configured_uri: Option<&Url>) -> Result<(TcpListener, Url), OAuthError> {
    let mut redirect_uri = configured_uri
        .cloned()
        .unwrap_or_else(|| DEFAULT_REDIRECT_URI.parse().expect("the default is a valid URL"));
    let host = redirect_uri.host_str().unwrap_or_default();
    let host = host.trim_matches(['[', ']']).replace("localhost", "127.0.0.1");
    let mut result = TcpListener::bind((&*host, redirect_uri.port().unwrap_or_default())).await;
    if result.is_err() && configured_uri.is_none() {
        result = TcpListener::bind((&*host, 0)).await;
    }
    let listener = result.map_err(|error| OAuthError::Listen {
        redirect_uri: redirect_uri.to_string(),
        cause: error.to_string(),
    })?;
    let _ = redirect_uri.set_port(listener.local_addr().ok().map(|address| address.port()));
    Ok((listener, redirect_uri))
}

async fn handle_callback(State(route): State<Arc<CallbackRoute>>, uri: Uri) -> Response {
    let Some(query) = uri.query().filter(|_| uri.path() == route.path) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let (result_sender, result) = oneshot::channel();
    // Only the first callback is processed. A later one gets 404 when its sender is dropped.
    let _ = route
        .requests
        .try_send(CallbackRequest { callback: Callback::parse(query), result_sender });
    let (status, text) = match result.await {
        Ok(Ok(())) => (StatusCode::OK, "Trunkline is signed in. You can close this page.".into()),
        Ok(Err(error)) => {
            (StatusCode::BAD_REQUEST, format!("Trunkline is not signed in: {error}."))
        }
        Err(_) => (StatusCode::NOT_FOUND, String::new()),
    };
    (status, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response()
}
