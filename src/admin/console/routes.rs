//! The console's pages and static assets.

use std::sync::Arc;

use axum::{Router, extract::State, response::Response, routing::any};
use http::{Uri, header::CONTENT_TYPE};

use super::{
    call_details, call_list,
    overview::{self, BackgroundIndexer},
    query::QueryParams,
    renderer::{PageRenderer, render_from_journal},
    servers, tools,
};
use crate::gateway::Gateway;

/// The path, media type and content of each asset.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn build_asset_router() -> Router {
    ASSETS.into_iter().fold(Router::new(), |router, (path, media_type, content)| {
        router.route(path, any(async move || ([(CONTENT_TYPE, media_type)], content)))
    })
}

/// The routes accept any method. The admin router rejects all but GET and HEAD, after it has
/// checked the token.
pub fn build_page_router(gateway: Arc<Gateway>) -> Router {
    let renderer = Arc::new(PageRenderer::new(gateway));
    let overview = any(get_overview).with_state((renderer.clone(), BackgroundIndexer::default()));
    Router::new()
        .route("/", overview)
        .route("/calls", any(get_call_list))
        .route("/calls/{id}", any(get_call_details))
        .route("/servers", any(get_servers))
        .route("/tools", any(get_tools))
        .fallback(handle_unknown_path)
        .with_state(renderer)
}

async fn get_overview(
    State((renderer, indexer)): State<(Arc<PageRenderer>, BackgroundIndexer)>,
    uri: Uri,
) -> Response {
    let query = QueryParams::from_uri(&uri);
    let render = move |gateway: &Arc<Gateway>| {
        render_from_journal(gateway, |source| {
            overview::render_page(gateway, &indexer, source, &query).map(Some)
        })
    };
    renderer.render_response(render).await
}

async fn get_call_list(State(renderer): State<Arc<PageRenderer>>, uri: Uri) -> Response {
    let query = QueryParams::from_uri(&uri);
    let render = move |gateway: &Arc<Gateway>| {
        render_from_journal(gateway, |source| call_list::render_page(source, &query).map(Some))
    };
    renderer.render_response(render).await
}

async fn get_call_details(State(renderer): State<Arc<PageRenderer>>, uri: Uri) -> Response {
    let render = move |gateway: &Arc<Gateway>| {
        let id = uri.path().strip_prefix("/calls/").unwrap_or_default();
        render_from_journal(gateway, |source| call_details::render_page(source, id))
    };
    renderer.render_response(render).await
}

async fn get_servers(State(renderer): State<Arc<PageRenderer>>) -> Response {
    renderer.render_response(|gateway| Ok(Some(servers::render_page(gateway)))).await
}

async fn get_tools(State(renderer): State<Arc<PageRenderer>>, uri: Uri) -> Response {
    let query = QueryParams::from_uri(&uri);
    renderer.render_response(move |gateway| Ok(Some(tools::render_page(gateway, &query)))).await
}

async fn handle_unknown_path(State(renderer): State<Arc<PageRenderer>>) -> Response {
    renderer.render_response(|_| Ok(None)).await
}
