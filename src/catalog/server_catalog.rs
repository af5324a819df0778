//! Builds one server's catalog from its listing and its settings, independently of other servers.

use std::{path::Path, sync::Arc};

use indexmap::IndexSet;

use super::{
    AccountAction, Tool, name, optional_fields::remove_mistyped_fields, uri_namespace,
    warning::DefinitionWarning,
};
use crate::{
    config::{Diagnostic, DiagnosticKind, Filter, Grant, Pattern, ServerConfig, TransportConfig},
    protocol::{ByKind, Era, Json, ListKind, Object, pretty},
    secret,
    upstream::Listing,
};

/// How much of a withheld tool's description its warning quotes.
const MAX_QUOTED_DESCRIPTION_CHARS: usize = 500;

/// The names or URIs in a server's listing, including those that its filter hides.
type ListedNames = ByKind<IndexSet<String>>;

/// Each list contains the items that `filter` allows, in the server's order.
#[derive(Default, Clone)]
pub struct ServerCatalog {
    pub tools: Vec<Arc<Tool>>,
    pub prompts: Vec<Arc<Prompt>>,
    pub resources: Vec<Resource>,
    pub templates: Vec<Resource>,
    /// The text of each template that `filter` hides.
    pub(super) hidden_templates: Vec<String>,
    /// The URIs of the tools' MCP Apps views. The server does not have to list them as resources.
    pub(super) view_uris: Vec<String>,
    /// The upstream name of every tool, including hidden ones.
    pub tool_names: Arc<[String]>,
    pub has_apps: bool,
    /// The tool that connects a caller's account. It is callable even when it is not in `tools`,
    /// so that a caller can sign in again.
    pub connect_tool: Option<Arc<Tool>>,
    /// The upstream names of the tools that the lock file does not approve.
    pub withheld_tools: Vec<String>,
    pub has_resources: bool,
    pub instructions: Option<String>,
    pub server_info: Object,
    /// The namespace that distinguishes this server's URIs from those of other servers.
    pub(super) namespace: String,
    pub filter: Filter,
    pub warnings: Vec<Diagnostic>,
}

pub struct Prompt {
    pub exposed_name: String,
    /// The upstream name.
    pub name: String,
    pub definition: Json,
}

/// A resource or a resource template.
#[derive(Clone)]
pub struct Resource {
    /// The upstream `uri` or `uriTemplate`.
    pub(super) uri: String,
    pub(super) definition: Json,
}

impl ServerCatalog {
    /// `config_path` is the file that the diagnostics in `warnings` refer to.
    pub fn new(server: &ServerConfig, listing: &Listing, config_path: &Path) -> ServerCatalog {
        let server_info = listing.server_info.as_ref().and_then(|info| info.value().as_object());
        let has_per_caller_login = server.connection.grant() == Some(Grant::PerCaller);
        let build_account_tool =
            |action, name| Arc::new(Tool::for_account_action(server, action, name));
        let mut catalog = ServerCatalog {
            has_resources: listing.has_resources,
            server_info: server_info.unwrap_or_default(),
            namespace: name::to_dns_label(&server.name),
            filter: server.filter.clone(),
            connect_tool: has_per_caller_login
                .then(|| build_account_tool(AccountAction::Connect, "connect")),
            ..ServerCatalog::default()
        };
        if listing.is_placeholder {
            catalog.tools.extend(catalog.connect_tool.clone());
            return catalog;
        }

        let mut listed = catalog.add_listing(server, listing, config_path);
        listed[ListKind::Resource].extend(catalog.view_uris.iter().cloned());
        catalog.tool_names = listed[ListKind::Tool].iter().cloned().collect();
        catalog.has_apps = catalog.tools.iter().any(|tool| tool.app.is_declared);
        if catalog.has_usable_items() {
            catalog.instructions =
                listing.instructions.clone().filter(|text| !text.trim().is_empty());
        }
        if has_per_caller_login {
            let is_name_taken = listed[ListKind::Tool].contains("disconnect");
            let name = if is_name_taken { "disconnect_account" } else { "disconnect" };
            catalog.tools.push(build_account_tool(AccountAction::Disconnect, name));
        }
        catalog.warnings.extend(find_unused_settings(server, listing, &listed, config_path));
        catalog
    }

    /// Returns the subset that `filter` allows, without warnings. `filter` must be at least as
    /// strict as the catalog's own.
    pub fn with_filter(&self, filter: Filter) -> ServerCatalog {
        let mut catalog = ServerCatalog { warnings: Vec::new(), ..self.clone() };
        catalog.tools.retain(|tool| {
            tool.account_action.is_some()
                || filter.admits_item(ListKind::Tool, &tool.name, tool.is_read_only)
        });
        catalog.prompts.retain(|prompt| filter.admits(ListKind::Prompt, &prompt.name));
        catalog.resources.retain(|resource| filter.admits(ListKind::Resource, &resource.uri));
        catalog.view_uris.retain(|uri| filter.admits(ListKind::Resource, uri));
        let hidden_templates = catalog
            .templates
            .extract_if(.., |template| !filter.admits(ListKind::Template, &template.uri));
        catalog.hidden_templates.extend(hidden_templates.map(|template| template.uri));
        catalog.filter = filter;
        if !catalog.has_usable_items() {
            catalog.instructions = None;
        }
        catalog
    }

    /// Whether a caller may access what the tool `name` created, such as a task. The server does
    /// not have to list the tool any longer.
    pub fn allows_tool(&self, name: &str) -> bool {
        self.filter.admits(ListKind::Tool, name) || self.tools.iter().any(|tool| tool.name == name)
    }

    /// Adds this server's namespace to `uri`. Returns `None` if `uri` has no scheme.
    pub fn namespace_uri(&self, uri: &str) -> Option<String> {
        uri_namespace::add_namespace(&self.namespace, uri)
    }

    fn has_usable_items(&self) -> bool {
        (self.has_resources && self.filter.may_admit(ListKind::Resource))
            || !self.tools.is_empty()
            || !self.prompts.is_empty()
    }

    /// Adds each definition in `listing`. Of several with the same name, the first is used.
    fn add_listing(
        &mut self,
        server: &ServerConfig,
        listing: &Listing,
        config_path: &Path,
    ) -> ListedNames {
        let mut listed = ListedNames::default();
        for kind in ListKind::ALL {
            let key = get_identifier_key(kind);
            for definition in listing.lists[kind].iter() {
                let definition = definition.value().as_object().unwrap_or_default();
                let name = definition.get_str(key).unwrap_or_default().into_owned();
                if name.is_empty() {
                    let message = format!("a {} with no `{key}` is omitted", kind.display_name());
                    self.warnings.push(build_diagnostic(server, config_path, None, &message));
                    continue;
                }
                if !listed[kind].insert(name.clone()) {
                    continue;
                }
                for warning in self.add_definition(server, listing, kind, &name, definition) {
                    let message = format!("`{name}` {warning}");
                    let mut diagnostic = build_diagnostic(server, config_path, None, &message);
                    if let DefinitionWarning::UnknownFixedArgument(_) = warning {
                        // The argument may have been intended to restrict calls.
                        diagnostic = diagnostic.with_kind(DiagnosticKind::UnknownParameter);
                        diagnostic.is_policy_gap = true;
                    }
                    self.warnings.push(diagnostic);
                }
            }
        }
        listed
    }

    fn add_definition(
        &mut self,
        server: &ServerConfig,
        listing: &Listing,
        kind: ListKind,
        name: &str,
        mut definition: Object,
    ) -> Vec<DefinitionWarning> {
        if !server.filter.admits(kind, name) {
            if kind == ListKind::Template {
                self.hidden_templates.push(name.to_owned());
            }
            return Vec::new();
        }
        if kind == ListKind::Tool {
            return self.add_tool(server, listing, name, definition);
        }
        let warnings = remove_mistyped_fields(&mut definition, kind);
        if kind == ListKind::Prompt {
            let exposed_name = name::build_exposed_name(&name::server_prefix(server), name);
            let definition = definition.with("name", Json::string(&exposed_name)).to_json();
            self.prompts.push(Arc::new(Prompt { exposed_name, name: name.into(), definition }));
            return warnings;
        }
        // A resource must have a `name`, so its URI is the fallback.
        if definition.get_str("name").is_none() {
            definition.set("name", Json::string(name));
        }
        let list =
            if kind == ListKind::Resource { &mut self.resources } else { &mut self.templates };
        list.push(Resource { uri: name.into(), definition: definition.to_json() });
        warnings
    }

    fn add_tool(
        &mut self,
        server: &ServerConfig,
        listing: &Listing,
        name: &str,
        definition: Object,
    ) -> Vec<DefinitionWarning> {
        if let Some(approved_tools) = &server.approved_tools
            && let Some(reason) = approved_tools.rejection_reason(name, &definition)
        {
            self.withheld_tools.push(name.into());
            let quoted_description = definition.get_str("description").map(|text| {
                pretty::quote_string(&secret::scrub_and_truncate(
                    &text,
                    MAX_QUOTED_DESCRIPTION_CHARS,
                ))
            });
            return vec![DefinitionWarning::Withheld {
                reason: reason.to_string(),
                is_initial: listing.is_initial,
                quoted_description,
            }];
        }
        let mut overrides = server.tools.get(name).cloned().unwrap_or_default();
        overrides.is_read_only = server.read_tools.as_ref().map(|patterns| {
            patterns.iter().any(|pattern| pattern.matches(&server.name, ListKind::Tool, name))
        });
        let uses_param_headers = matches!(server.connection.transport, TransportConfig::Http(_))
            && listing.era == Some(Era::Modern);
        let prefix = name::server_prefix(server);
        let (tool, mut warnings) =
            match Tool::new(&prefix, name, definition, overrides, uses_param_headers) {
                Ok(tool_and_warnings) => tool_and_warnings,
                Err(error) => return vec![error.into()],
            };
        if let Some(view_uri) = tool.app.view_uri.clone() {
            if server.filter.admits(ListKind::Resource, &view_uri) {
                self.view_uris.push(view_uri);
            } else {
                warnings.push(DefinitionWarning::ViewNotAllowed(view_uri));
            }
        }
        self.tools.push(Arc::new(tool));
        warnings
    }
}

/// Returns a warning for each tool override and each pattern of `server` that matches no item.
fn find_unused_settings(
    server: &ServerConfig,
    listing: &Listing,
    listed: &ListedNames,
    config_path: &Path,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for name in server.tools.keys().filter(|name| !listed[ListKind::Tool].contains(*name)) {
        let message = format!("it has no tool `{name}`, so `tools.{name}` has no effect");
        warnings.push(build_diagnostic(server, config_path, None, &message));
    }
    for pattern in server.filter.patterns().chain(server.read_tools.iter().flatten()) {
        // A server can have resources that it does not list.
        let may_match_unlisted = pattern.kind == Some(ListKind::Resource) && listing.has_resources;
        if may_match_unlisted || matches_any_item(pattern, &server.name, listed) {
            continue;
        }
        let noun = pattern.kind.unwrap_or(ListKind::Tool).display_name();
        let message = format!("`{}` matches none of its {noun}s", pattern.text);
        warnings.push(Diagnostic {
            is_policy_gap: server.filter.deny.contains(pattern),
            ..build_diagnostic(server, config_path, Some(pattern.line), &message)
                .with_kind(DiagnosticKind::UnmatchedPattern)
        });
    }
    warnings
}

fn matches_any_item(pattern: &Pattern, server_name: &str, listed: &ListedNames) -> bool {
    ListKind::ALL
        .into_iter()
        .any(|kind| listed[kind].iter().any(|name| pattern.matches(server_name, kind, name)))
}

fn build_diagnostic(
    server: &ServerConfig,
    config_path: &Path,
    line: Option<usize>,
    message: &str,
) -> Diagnostic {
    Diagnostic::new(config_path, line, &format!("server `{}`: {message}", server.name))
}

/// The field that uniquely identifies a definition of this `kind`.
fn get_identifier_key(kind: ListKind) -> &'static str {
    match kind {
        ListKind::Tool | ListKind::Prompt => "name",
        ListKind::Resource => "uri",
        ListKind::Template => "uriTemplate",
    }
}
