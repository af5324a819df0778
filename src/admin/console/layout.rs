//! The HTML document, navigation and alerts around every page.

use std::sync::atomic::Ordering;

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use crate::gateway::Gateway;

/// The path and label of each navigation entry.
const SECTIONS: [(&str, &str); 4] =
    [("/", "Overview"), ("/calls", "Calls"), ("/servers", "Servers"), ("/tools", "Tools")];

pub struct Page {
    pub title: String,
    /// The path of the navigation entry to highlight.
    pub section: &'static str,
    /// The page has an element `#live`, which `console.js` reloads every `data-every` seconds.
    pub is_live: bool,
    pub body: Markup,
}

impl Page {
    pub fn error(title: &str, message: &str) -> Page {
        let body = html! { h1 { (title) } p { (message) } };
        Page { title: title.into(), section: "", is_live: false, body }
    }
}

pub fn render_page_response(gateway: &Gateway, status: StatusCode, page: Page) -> Response {
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header {
            a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "Trunkline" }
            nav aria-label="Sections" {
                @for (index, (path, label)) in SECTIONS.into_iter().enumerate() {
                    @let current = (path == page.section).then_some("page");
                    a href=(path) data-key=(index + 1) aria-current=[current] { (label) }
                }
            }
            @if page.is_live { button #pause data-key="p" aria-pressed="false" { "Live" } }
            button #theme data-key="t" { "Theme" }
        }
        main #main {
            div #alerts { (render_alerts(gateway)) }
            (page.body)
        }
        footer {
            span { kbd { "1" } "–" kbd { "4" } " sections" }
            span { kbd { "/" } " filter" }
            span { kbd { "j" } kbd { "k" } " rows" }
            span { kbd { "Enter" } " open" }
            span { kbd { "p" } " pause" }
            span { kbd { "t" } " theme" }
            span.version { "Times are UTC · " (env!("CARGO_PKG_VERSION")) }
        }
    };
    render_document(status, &page.title, body)
}

fn render_alerts(gateway: &Gateway) -> Markup {
    html! {
        @if let Some(error) = gateway.journal.write_error() {
            p.alert role="alert" {
                "Calls are being refused, since the journal cannot be written: " (error)
            }
        }
        @if gateway.is_config_invalid.load(Ordering::Relaxed) {
            p.alert role="alert" {
                "The configuration file has an error, so its last valid version is in use. Run "
                code { "trunkline check" } "."
            }
        }
        @if !gateway.journal.is_enabled() {
            p.alert { "The journal is off, so new calls are not shown." }
        }
    }
}

/// A page that has only `text`, and no navigation.
pub fn render_notice(status: StatusCode, text: &str) -> Response {
    render_document(status, text, html! { main { p { (text) } } })
}

pub fn render_sign_in_form(was_token_rejected: bool) -> Response {
    let form = html! {
        form.sign-in method="post" {
            h1 { "Trunkline" }
            label for="token" { "Token" }
            input #token name="token" type="password" autocomplete="current-password"
                autofocus required;
            @if was_token_rejected { p.bad role="alert" { "That is not the token." } }
            button { "Open the console" }
            p.faint {
                "Enter the " code { "token" } " under " code { "[admin]" }
                ". If that is not set, the gateway logged a link when it started."
            }
        }
    };
    render_document(StatusCode::UNAUTHORIZED, "Sign in", form)
}

fn render_document(status: StatusCode, title: &str, body: Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Trunkline" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
            }
            body { (body) }
        }
    };
    (status, Html(document.into_string())).into_response()
}
