//! The HTML pages of the account connection flow.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{gateway::ConnectToken, secret::sanitize_excerpt};

const STYLE: &str = ":root{color-scheme:light dark;font:16px/1.5 system-ui,sans-serif}\
    main{max-width:28rem;margin:16vh auto;padding:0 1.5rem;overflow-wrap:anywhere}h1{font-size:1.4rem}\
    input,button{box-sizing:border-box;width:100%;margin-top:.6rem;padding:.55rem;font:inherit}\
    [role=alert]{color:light-dark(#c4302b,#ff7f78)}small{opacity:.7}";

/// `error` explains why the previous submission was rejected.
pub fn render_key_form(token: &ConnectToken, error: Option<&str>) -> Response {
    let body = html! {
        form method="post" {
            label for="key" {
                "Enter your gateway key, " b { (sanitize_excerpt(&token.name, 200)) }
                ", to show that this link is yours."
            }
            input #key name="key" type="password" autocomplete="off" autofocus required;
            @if let Some(error) = error { p role="alert" { (error) } }
            button { "Continue" }
        }
    };
    let status = if error.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK };
    render_page(status, &format!("Connect {}", token.server), body)
}

pub fn render_success_page(token: &ConnectToken) -> Response {
    let body = html! { p { "Its tools are now in your host. You can close this page." } };
    render_page(StatusCode::OK, &format!("{} is connected", token.server), body)
}

pub fn render_error_page(status: StatusCode, message: &str) -> Response {
    let body = html! { p role="alert" { (sanitize_excerpt(message, 2000)) } };
    render_page(status, "Nothing was connected", body)
}

pub fn render_redirect_page() -> Response {
    render_page(StatusCode::SEE_OTHER, "Signing in", html! {})
}

fn render_page(status: StatusCode, title: &str, body: Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) " · Trunkline" }
            style { (PreEscaped(STYLE)) }
            main { small { "Trunkline" } h1 { (title) } (body) }
        }
    };
    (status, Html(document.into_string())).into_response()
}
