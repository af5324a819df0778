//! Merges the resources of all servers, and finds the server that owns a URI.
//!
//! A server is identified by its index in the list of catalogs. When two servers have the same URI
//! or overlapping templates, the later one's is exposed in its namespace (see `uri_namespace`).

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use super::{ServerCatalog, server_catalog::Resource, template::UriTemplate, uri_namespace};
use crate::protocol::{Json, ListKind};

#[derive(Default)]
pub struct ResourceRouter {
    catalogs: Vec<Arc<ServerCatalog>>,
    /// The server index for the URI of each listed resource and each app view.
    owners: HashMap<String, usize>,
    /// In matching order: routes without a namespace first, then the most specific, then by server.
    template_routes: Vec<TemplateRoute>,
    /// The merged items of `resources/list`.
    pub resources: Vec<Json>,
    /// The merged items of `resources/templates/list`.
    pub resource_templates: Vec<Json>,
}

struct TemplateRoute {
    template: UriTemplate,
    /// The server's text of the template, or `None` if a filter hides it from the list.
    listed_text: Option<String>,
    server_index: usize,
    is_namespaced: bool,
}

impl ResourceRouter {
    /// `find_link_origin` returns the index of the server that has returned a URI as a resource
    /// link. That server keeps the URI even if another one lists it later.
    pub fn new(
        catalogs: Vec<Arc<ServerCatalog>>,
        find_link_origin: impl Fn(&str) -> Option<usize>,
    ) -> ResourceRouter {
        let mut router = ResourceRouter::default();
        let find_allowed_origin = |uri: &str| {
            find_link_origin(uri)
                .filter(|origin| catalogs[*origin].filter.admits(ListKind::Resource, uri))
        };
        let mut routes_by_prefix = HashMap::new();
        for (server_index, catalog) in catalogs.iter().enumerate() {
            router.add_resources(server_index, catalog, find_allowed_origin);
            router.add_templates(server_index, catalog, &mut routes_by_prefix);
        }
        router
            .template_routes
            .sort_by_key(|route| (route.is_namespaced, Reverse(route.template.specificity())));
        ResourceRouter { catalogs, ..router }
    }

    fn add_resources(
        &mut self,
        server_index: usize,
        catalog: &ServerCatalog,
        find_link_origin: impl Fn(&str) -> Option<usize>,
    ) {
        let mut assign_owner = |uri: &str| {
            let entry = self.owners.entry(uri.to_owned());
            *entry.or_insert_with(|| find_link_origin(uri).unwrap_or(server_index))
        };
        for view_uri in &catalog.view_uris {
            assign_owner(view_uri);
        }
        for resource in &catalog.resources {
            let is_namespaced = assign_owner(&resource.uri) != server_index;
            self.resources.extend(expose_definition(catalog, resource, "uri", is_namespaced));
        }
    }

    /// `routes_by_prefix` holds the indices of the routes without a namespace, by literal prefix.
    fn add_templates(
        &mut self,
        server_index: usize,
        catalog: &ServerCatalog,
        routes_by_prefix: &mut HashMap<String, Vec<usize>>,
    ) {
        for resource in &catalog.templates {
            let template = UriTemplate::new(&resource.uri);
            let same_prefix = routes_by_prefix.entry(template.prefix().to_owned()).or_default();
            let is_namespaced = same_prefix
                .iter()
                .map(|index| &self.template_routes[*index])
                .take_while(|route| route.server_index != server_index)
                .any(|route| route.template.overlaps(&template));
            if !is_namespaced {
                same_prefix.push(self.template_routes.len());
            }
            let definition = expose_definition(catalog, resource, "uriTemplate", is_namespaced);
            self.resource_templates.extend(definition);
            self.template_routes.push(TemplateRoute {
                template,
                listed_text: Some(resource.uri.clone()),
                server_index,
                is_namespaced,
            });
        }
        // A filter can hide a template and still allow some of the URIs that it matches.
        self.template_routes.extend(catalog.hidden_templates.iter().map(|text| TemplateRoute {
            template: UriTemplate::new(text),
            listed_text: None,
            server_index,
            is_namespaced: false,
        }));
    }

    /// Returns the server index and the upstream URI, if `uri` is listed or has a namespace.
    pub fn find_explicit_owner(&self, uri: &str) -> Option<(usize, String)> {
        match self.owners.get(uri) {
            Some(server_index) => Some((*server_index, uri.to_owned())),
            None => self.resolve_namespace(uri),
        }
    }

    fn resolve_namespace(&self, uri: &str) -> Option<(usize, String)> {
        let (namespace, upstream_uri) = uri_namespace::strip_namespace(uri)?;
        let server_index =
            self.catalogs.iter().position(|catalog| catalog.namespace == namespace)?;
        Some((server_index, upstream_uri))
    }

    /// Returns the server with a matching template, or else the only server that has resources and
    /// whose filter allows `uri`.
    pub fn infer_owner(&self, uri: &str) -> Option<usize> {
        let is_allowed = |index: usize| self.catalogs[index].filter.admits(ListKind::Resource, uri);
        let is_match =
            |route: &&TemplateRoute| route.template.matches(uri) && is_allowed(route.server_index);
        if let Some(route) = self.template_routes.iter().find(is_match) {
            return Some(route.server_index);
        }
        let mut candidates = (0..self.catalogs.len())
            .filter(|index| self.catalogs[*index].has_resources && is_allowed(*index));
        candidates.next().filter(|_| candidates.next().is_none())
    }

    /// Returns the server index and the upstream text of a template that clients see as
    /// `exposed_text`.
    pub fn find_template_owner(&self, exposed_text: &str) -> Option<(usize, String)> {
        let namespaced = self.resolve_namespace(exposed_text);
        self.template_routes.iter().find_map(|route| {
            let listed_text = route.listed_text.as_ref()?;
            let is_match = match &namespaced {
                Some((index, text)) => route.server_index == *index && listed_text == text,
                None => !route.is_namespaced && listed_text == exposed_text,
            };
            is_match.then(|| (route.server_index, listed_text.clone()))
        })
    }

    /// Whether the listings would route a server's `uri` elsewhere unless it has a namespace.
    pub fn needs_namespace(&self, server_index: usize, uri: &str) -> bool {
        if let Some((owner_index, upstream_uri)) = self.find_explicit_owner(uri) {
            return owner_index != server_index || upstream_uri != uri;
        }
        self.template_routes
            .iter()
            .find(|route| route.server_index == server_index && route.template.matches(uri))
            .is_some_and(|route| route.is_namespaced)
    }
}

/// Returns the definition that clients see, or `None` if its URI cannot take a required namespace.
fn expose_definition(
    catalog: &ServerCatalog,
    resource: &Resource,
    uri_key: &'static str,
    is_namespaced: bool,
) -> Option<Json> {
    if !is_namespaced {
        return Some(resource.definition.clone());
    }
    let uri = catalog.namespace_uri(&resource.uri)?;
    Some(resource.definition.value().as_object()?.with(uri_key, Json::string(&uri)).to_json())
}
