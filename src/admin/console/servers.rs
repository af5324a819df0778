//! The servers page: each server's health, era and recent output.

use maud::{Markup, html};

use super::{
    components::{build_url, sanitize_text},
    layout::Page,
};
use crate::{
    config::{DisabledReason, Isolation, TransportConfig, short_hash},
    gateway::{Gateway, ServerEntry},
    protocol::ListKind,
    upstream::{Health, InstanceStatus},
};

/// Instances shown per server: the primary one, then the failed ones, then the others.
const MAX_SHOWN_INSTANCES: usize = 10;

pub fn render_page(gateway: &Gateway) -> Page {
    let snapshot = gateway.snapshot();
    // `statuses` lists the primary instance first.
    let mut servers: Vec<_> =
        snapshot.servers.iter().map(|entry| (entry, entry.instances.statuses())).collect();
    servers.sort_by_key(|(_, instances)| !has_failed(&instances[0]));
    let disabled_servers = &snapshot.active_config.config.disabled_servers;
    let body = html! {
        h1 { "Servers" }
        div #live data-every="3" {
            @for (entry, instances) in servers { (render_server(entry, instances)) }
            @for server in disabled_servers {
                (render_disabled_server(&server.name, server.disabled.as_ref()))
            }
            @if snapshot.servers.is_empty() && disabled_servers.is_empty() {
                p.faint { "The configuration has no servers." }
            }
        }
    };
    Page { title: "Servers".into(), section: "/servers", is_live: true, body }
}

fn has_failed(instance: &InstanceStatus) -> bool {
    matches!(instance.health, Health::Failed(_))
}

fn render_disabled_server(name: &str, reason: Option<&DisabledReason>) -> Markup {
    let explanation = match reason {
        Some(DisabledReason::Explicit) => "It has enabled = false.",
        Some(DisabledReason::OutsideProject) => {
            "It has projects, so it is offered only by trunkline stdio in one of those directories."
        }
        _ => "One of its references does not resolve; trunkline check says which.",
    };
    html! {
        section.card.padded.server {
            div.heading { h2.name { (sanitize_text(name)) } span.badge.quiet { "disabled" } }
            p.faint { (explanation) }
        }
    }
}

fn render_server(entry: &ServerEntry, mut instances: Vec<InstanceStatus>) -> Markup {
    let server = &entry.server;
    let backend = entry.backend();
    let running_versions: Vec<_> = instances
        .iter()
        .filter_map(|instance| match instance.health {
            Health::Running(version) => Some(version),
            _ => None,
        })
        .collect();
    let version = running_versions.first().copied();
    let era =
        version.map(|version| version.era()).or(backend.and_then(|backend| backend.listing.era));
    // The server is running if any caller's instance is, even while the primary one is idle.
    let health = match (&instances[0].health, version) {
        (Health::Waiting, Some(version)) => Health::Running(version),
        (health, _) => health.clone(),
    };
    let in_flight_count: usize = instances.iter().map(|instance| instance.lease_count).sum();
    instances[1..].sort_by_cached_key(|instance| {
        (!has_failed(instance), instance.caller.as_ref().map(|caller| caller.name.clone()))
    });
    // The arguments and the rest of the URL are omitted, because they may contain secrets.
    let location = match &server.connection.transport {
        TransportConfig::Stdio(stdio) => stdio.command.display().to_string(),
        TransportConfig::Http(http) => http.url.expose().origin().ascii_serialization(),
    };
    let isolation = match server.isolation {
        Isolation::Caller => "by caller",
        Isolation::Session => "by session",
        Isolation::Shared => "shared",
    };
    let calls_url = build_url("/calls", &[("tool", Some(&format!("{}/*", server.name)))]);
    html! {
        section.card.padded.server {
            div.heading {
                h2.name { a.row href=(calls_url) { (sanitize_text(&server.name)) } }
                (render_health_badge(&health, backend.is_some()))
                span.faint.name { (sanitize_text(&location)) }
            }
            dl.inline {
                div { dt { "Era" } dd {
                    (era.map_or("unknown", |era| era.name()))
                    @if let Some(version) = version { span.faint { " " (version.as_str()) } }
                } }
                div { dt { "Tools" } dd { (render_tool_counts(entry)) } }
                div { dt { "Instances" } dd {
                    (running_versions.len()) span.faint { " " (isolation) }
                } }
                div { dt { "In flight" } dd { (in_flight_count) } }
            }
            @for instance in instances.iter().take(MAX_SHOWN_INSTANCES) {
                (render_instance(&server.name, instance))
            }
        }
    }
}

fn render_health_badge(health: &Health, has_catalog: bool) -> Markup {
    let (css_class, label) = match health {
        Health::Running(_) => ("good", "running"),
        Health::Failed(_) => ("bad", "failed"),
        Health::Waiting if has_catalog => ("quiet", "idle"),
        Health::Waiting => ("warn", "starting"),
    };
    html! { span.badge.(css_class) { (label) } }
}

/// The number of tools that are exposed, listed by the server, and withheld by the lock file.
fn render_tool_counts(entry: &ServerEntry) -> Markup {
    let Some(backend) = entry.backend() else { return html! { "–" } };
    let tools_url = build_url("/tools", &[("q", Some(&format!("{}/", entry.server.name)))]);
    let withheld_count = backend.catalog.withheld_tools.len();
    html! {
        a href=(tools_url) { (backend.catalog.tools.len()) }
        @if !backend.listing.is_placeholder {
            span.faint { " of " (backend.listing.lists[ListKind::Tool].len()) }
        }
        @if withheld_count > 0 { " " span.badge.warn { (withheld_count) " withheld" } }
    }
}

/// The error and the recent output of one instance, if it has either.
fn render_instance(server_name: &str, instance: &InstanceStatus) -> Markup {
    let output_lines = instance.recent_output();
    let owner = instance.caller.as_ref().map(|caller| sanitize_text(&caller.to_string()));
    // A stable id lets `console.js` keep the element open across refreshes.
    let element_id = short_hash(&format!("{server_name}/{owner:?}"));
    html! {
        @if let Health::Failed(error) = &instance.health {
            p.alert { @if let Some(owner) = &owner { "For " (owner) ": " } (error) }
        }
        @if !output_lines.is_empty() {
            details id=(element_id) open[owner.is_none()] {
                summary { "Last output" @if let Some(owner) = &owner { " for " (owner) } }
                pre.tail tabindex="0" { (output_lines.join("\n")) }
            }
        }
    }
}
