//! Renders pages on blocking threads, a few at a time.

use std::{io, sync::Arc};

use axum::response::Response;
use http::StatusCode;
use maud::html;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    components::sanitize_text,
    layout::{Page, render_notice, render_page_response},
};
use crate::{
    audit::{AuditSource, PostgresStore},
    gateway::Gateway,
};

/// Pages rendered at the same time. Rendering reads the journal, and must leave the CPU to calls.
const MAX_RENDERING: usize = 2;
/// Pages that are being rendered or are queued for it.
const MAX_WAITING_PAGES: usize = 64;

/// `Ok(None)` means that the page or the call does not exist.
type RenderResult = io::Result<Option<Page>>;

pub struct PageRenderer {
    gateway: Arc<Gateway>,
    queue_permits: Arc<Semaphore>,
    render_permits: Arc<Semaphore>,
}

impl PageRenderer {
    pub fn new(gateway: Arc<Gateway>) -> PageRenderer {
        PageRenderer {
            gateway,
            queue_permits: Arc::new(Semaphore::new(MAX_WAITING_PAGES)),
            render_permits: Arc::new(Semaphore::new(MAX_RENDERING)),
        }
    }

    pub async fn render_response(
        &self,
        render: impl FnOnce(&Arc<Gateway>) -> RenderResult + Send + 'static,
    ) -> Response {
        let Ok(queue_permit) = self.queue_permits.clone().try_acquire_owned() else {
            record_limit_hit!(MAX_WAITING_PAGES);
            return render_notice(
                StatusCode::SERVICE_UNAVAILABLE,
                "The console is busy. Try again.",
            );
        };
        let render_permit = self.render_permits.clone().acquire_owned().await;
        let gateway = self.gateway.clone();
        let task = spawn_blocking(move || {
            // The task continues if the browser disconnects, so the task must own the permits.
            let _permits = (queue_permit, render_permit);
            let (status, page) = match render(&gateway) {
                Ok(Some(page)) => (StatusCode::OK, page),
                Ok(None) => (
                    StatusCode::NOT_FOUND,
                    Page::error("Not found", "There is no such page or call."),
                ),
                Err(error) => (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    Page::error("The journal cannot be read", &error.to_string()),
                ),
            };
            render_page_response(&gateway, status, page)
        });
        task.await.unwrap_or_else(|_| {
            render_notice(StatusCode::INTERNAL_SERVER_ERROR, "The page could not be rendered.")
        })
    }
}

/// Renders a page from the whole cluster's calls in PostgreSQL. If no database is configured, or it
/// fails, renders the page from this replica's journal files.
pub fn render_from_journal(
    gateway: &Gateway,
    render: impl Fn(AuditSource) -> RenderResult,
) -> RenderResult {
    let files = AuditSource::Files(&gateway.journal.directory);
    let Some(database) = PostgresStore::from_config(&gateway.snapshot().active_config.config)
    else {
        return render(files);
    };
    render(AuditSource::Postgres(&database)).or_else(|error| {
        let Some(page) = render(files)? else { return Ok(None) };
        let body = html! {
            p.alert role="alert" {
                "These are only this replica's calls. " (sanitize_text(&error.to_string()))
            }
            (page.body)
        };
        Ok(Some(Page { body, ..page }))
    })
}
