//! Checks the direction of imports in `src/`, which is read relative to the current directory.
//!
//! Code that is compiled only for tests or fuzzing is ignored. Method calls are not resolved, so
//! a dependency is visible only where an item is named.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::Path,
    sync::LazyLock,
};

use syn::{
    Attribute, Expr, ImplItem, Item, Meta, Token, UseTree, Visibility,
    buffer::{Cursor, TokenBuffer},
    punctuated::Punctuated,
    visit::{self, Visit},
};

/// The top-level modules. Each may import only those that precede it.
const LAYERS: &[&str] = &[
    "hard_limit",
    "format",
    "protocol",
    "blocking",
    "secret",
    "config",
    "net",
    "process",
    "storage",
    "cluster",
    "telemetry",
    "oauth",
    "auth",
    "audit",
    "upstream",
    "catalog",
    "search",
    "policy",
    "gateway",
    "downstream",
    "control",
    "admin",
    "hosts",
    "sample_server",
    "cli",
];

/// Mutually recursive data types: a directory, and the children that may import each other.
const ALLOWED_CYCLES: &[(&str, &[&str])] = &[
    // A JSON value can be an object, and the fields of an object are values.
    ("src/protocol/json", &["object", "value"]),
];

/// The graph node for the items that a directory's own module defines.
const PARENT_NODE: &str = "mod.rs";
/// Ends name resolution when glob imports refer to each other.
const MAX_RESOLUTION_DEPTH: usize = 16;

static CRATE_SOURCE: LazyLock<SourceTree> = LazyLock::new(|| SourceTree::load(Path::new("src")));

/// The segments of a Rust path. The path of a module is relative to the crate root.
type Segments = Vec<String>;
/// The names that one child of a directory imports from another, by importer and definer.
type ImportGraph = BTreeMap<(String, String), BTreeSet<String>>;

#[test]
fn top_level_modules_import_only_earlier_layers() {
    let violations = CRATE_SOURCE.find_layer_violations(LAYERS);
    assert!(violations.is_empty(), "imports against `LAYERS`:\n{}", violations.join("\n"));
}

#[test]
fn every_top_level_module_has_a_layer() {
    let unlisted: Vec<_> = (CRATE_SOURCE.modules.keys())
        .filter_map(|path| path.first().filter(|_| path.len() == 1))
        .filter(|name| !LAYERS.contains(&name.as_str()))
        .collect();
    assert!(unlisted.is_empty(), "add these modules to `LAYERS`: {unlisted:?}");
}

#[test]
fn directories_have_no_import_cycles() {
    let cycles = CRATE_SOURCE.find_cycles();
    assert!(cycles.is_empty(), "import cycles:\n\n{}", cycles.join("\n"));
}

#[test]
fn cycle_is_detected_through_reexports_and_macro_arguments() {
    let tree = SourceTree::from_files(&[
        ("lib.rs", "mod top;"),
        ("top/mod.rs", "mod a; mod b; pub use {a::A, b::B};"),
        ("top/a.rs", "use super::B; pub struct A(B);"),
        ("top/b.rs", "pub struct B; fn run() { assert!(crate::top::A::is_valid()); }"),
    ]);
    assert_eq!(tree.find_cycles(), ["src/top:\n  a -> b: B\n  b -> a: A\n"]);
}

#[test]
fn item_defined_in_mod_rs_forms_a_cycle_only_if_mod_rs_uses_the_child() {
    let find_cycles = |parent_source| {
        SourceTree::from_files(&[
            ("lib.rs", "mod top;"),
            ("top/mod.rs", parent_source),
            ("top/a.rs", "pub struct A(super::Parent);"),
        ])
        .find_cycles()
    };
    assert_eq!(find_cycles("mod a; pub use a::A; struct Parent(A);").len(), 1);
    assert!(find_cycles("mod a; pub use a::A; struct Parent;").is_empty());
    assert!(find_cycles("mod a; struct Parent; #[cfg(test)] fn check(_: a::A) {}").is_empty());
}

#[test]
fn import_of_a_later_layer_is_detected() {
    let tree = SourceTree::from_files(&[
        ("lib.rs", "mod low; mod high;"),
        ("low.rs", "pub fn run() { super::high::run() }"),
        ("high.rs", "pub use crate::low::run;"),
    ]);
    assert_eq!(tree.find_layer_violations(&["low", "high"]), ["  low imports high::run"]);
}

/// The names that one module defines and uses.
#[derive(Default)]
struct Module {
    /// The path of the module that owns the file. It differs for an inline module.
    file_module: Segments,
    definitions: BTreeSet<String>,
    /// The target of each `use`, by the name that it binds.
    imports: BTreeMap<String, Segments>,
    glob_imports: Vec<Segments>,
    /// The targets of `pub use`, which make a name available without depending on it.
    reexports: BTreeSet<Segments>,
    /// Paths in code, and the targets of private `use` declarations.
    references: BTreeSet<Segments>,
}

/// The result of resolving a path.
enum Definition {
    Module(Segments),
    Item { module: Segments, name: String },
}

#[derive(Default)]
struct SourceTree {
    modules: BTreeMap<Segments, Module>,
}

impl SourceTree {
    fn load(root: &Path) -> SourceTree {
        SourceTree::parse(&|file| fs::read_to_string(root.join(file)).ok())
    }

    fn from_files(files: &[(&str, &str)]) -> SourceTree {
        let files = BTreeMap::from_iter(files.iter().copied());
        SourceTree::parse(&|file| files.get(file).map(|source| source.to_string()))
    }

    fn parse(read_file: &dyn Fn(&str) -> Option<String>) -> SourceTree {
        let mut tree = SourceTree::default();
        tree.add_file(&[], read_file);
        tree
    }

    fn add_file(&mut self, path: &[String], read_file: &dyn Fn(&str) -> Option<String>) {
        let stem = if path.is_empty() { "lib".to_owned() } else { path.join("/") };
        let source = read_file(&format!("{stem}.rs"))
            .or_else(|| read_file(&format!("{stem}/mod.rs")))
            .unwrap_or_else(|| panic!("cannot read the source of module `{stem}`"));
        let file = syn::parse_file(&source)
            .unwrap_or_else(|error| panic!("cannot parse module `{stem}`: {error}"));
        self.add_module(path, path, &file.items, read_file);
    }

    fn add_module(
        &mut self,
        path: &[String],
        file_module: &[String],
        items: &[Item],
        read_file: &dyn Fn(&str) -> Option<String>,
    ) {
        let mut module = Module { file_module: file_module.to_vec(), ..Module::default() };
        for item in items.iter().filter(|item| !is_test_only(get_attributes(item))) {
            let Item::Mod(child) = item else {
                module.definitions.extend(get_defined_name(item));
                module.visit_item(item);
                continue;
            };
            let child_path = append(path, &child.ident);
            match &child.content {
                Some((_, items)) => self.add_module(&child_path, file_module, items, read_file),
                None => self.add_file(&child_path, read_file),
            }
        }
        self.modules.insert(path.to_vec(), module);
    }

    /// Finds the definition of `path` as written in module `scope`, following re-exports.
    /// Returns `None` for local variables and for items of other crates.
    fn resolve_path(&self, scope: &[String], path: &[String], depth: usize) -> Option<Definition> {
        if depth > MAX_RESOLUTION_DEPTH {
            return None;
        }
        let mut current = scope.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                name => match self.resolve_name(&current, name, index + 1 < path.len(), depth)? {
                    Definition::Module(module) => current = module,
                    item => return Some(item),
                },
            }
        }
        Some(Definition::Module(current))
    }

    /// A module and a function can have the same name. `is_prefix` says that more segments
    /// follow, which selects the module.
    fn resolve_name(
        &self,
        scope: &[String],
        name: &str,
        is_prefix: bool,
        depth: usize,
    ) -> Option<Definition> {
        let module = &self.modules[scope];
        let child = Some(append(scope, name)).filter(|child| self.modules.contains_key(child));
        if is_prefix && child.is_some() {
            return child.map(Definition::Module);
        }
        if module.definitions.contains(name) {
            return Some(Definition::Item { module: scope.to_vec(), name: name.to_owned() });
        }
        if let Some(target) = module.imports.get(name) {
            return self.resolve_path(scope, target, depth + 1);
        }
        child.map(Definition::Module).or_else(|| {
            // Skipping a glob that starts with `name` avoids resolving a crate name through itself.
            let mut globs = module.glob_imports.iter().filter(|glob| glob[0] != name);
            globs.find_map(|glob| self.resolve_path(scope, &append(glob, name), depth + 4))
        })
    }

    fn find_layer_violations(&self, layers: &[&str]) -> Vec<String> {
        let find_layer = |path: &[String]| {
            let name = path.first()?;
            layers.iter().position(|layer| layer == name)
        };
        let mut violations = BTreeSet::new();
        for (scope, module) in &self.modules {
            let Some(importer_layer) = find_layer(scope) else { continue };
            for path in module.references.iter().chain(&module.reexports) {
                let Some(target) = to_absolute_path(scope, path) else { continue };
                if find_layer(&target) > Some(importer_layer) {
                    violations.insert(format!(
                        "  {} imports {}",
                        scope.join("::"),
                        target.join("::")
                    ));
                }
            }
        }
        violations.into_iter().collect()
    }

    /// Builds one graph for each directory. An import is an edge in the deepest directory that
    /// contains both the importing and the defining file.
    fn build_import_graphs(&self) -> BTreeMap<String, ImportGraph> {
        let mut graphs = BTreeMap::<String, ImportGraph>::new();
        for (scope, module) in &self.modules {
            for path in &module.references {
                let Some(Definition::Item { module: defining_module, name }) =
                    self.resolve_path(scope, path, 0)
                else {
                    continue;
                };
                let importer = &module.file_module;
                let definer = &self.modules[&defining_module].file_module;
                if importer == definer {
                    continue;
                }
                let depth = importer.iter().zip(definer).take_while(|(a, b)| a == b).count();
                let directory = [&["src".to_owned()], &importer[..depth]].concat().join("/");
                let to_node =
                    |file: &Segments| file.get(depth).cloned().unwrap_or(PARENT_NODE.into());
                let edge = (to_node(importer), to_node(definer));
                graphs.entry(directory).or_default().entry(edge).or_default().insert(name);
            }
        }
        graphs
    }

    /// Describes each strongly connected component that `ALLOWED_CYCLES` does not cover.
    fn find_cycles(&self) -> Vec<String> {
        let mut reports = Vec::new();
        for (directory, graph) in self.build_import_graphs() {
            for component in find_cyclic_components(&graph) {
                let is_allowed = ALLOWED_CYCLES.iter().any(|(allowed_directory, children)| {
                    *allowed_directory == directory
                        && component.iter().all(|node| children.contains(node))
                });
                if is_allowed {
                    continue;
                }
                let mut report = format!("{directory}:\n");
                for ((importer, definer), names) in &graph {
                    if component.contains(&**importer) && component.contains(&**definer) {
                        let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
                        writeln!(report, "  {importer} -> {definer}: {names}").unwrap();
                    }
                }
                reports.push(report);
            }
        }
        reports
    }
}

/// Returns the strongly connected components that have more than one node.
fn find_cyclic_components(graph: &ImportGraph) -> BTreeSet<BTreeSet<&str>> {
    let reachable: BTreeMap<&str, BTreeSet<&str>> =
        graph.keys().map(|(node, _)| (node.as_str(), find_reachable_nodes(graph, node))).collect();
    let mut components = BTreeSet::new();
    for (node, successors) in &reachable {
        let leads_back = |other: &&str| reachable.get(other).is_some_and(|set| set.contains(node));
        components.insert(successors.iter().copied().filter(leads_back).collect::<BTreeSet<_>>());
    }
    components.retain(|component| component.len() > 1);
    components
}

fn find_reachable_nodes<'a>(graph: &'a ImportGraph, start: &'a str) -> BTreeSet<&'a str> {
    let mut reachable = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(node) = pending.pop() {
        for (importer, definer) in graph.keys() {
            if importer == node && reachable.insert(definer.as_str()) {
                pending.push(definer);
            }
        }
    }
    reachable
}

/// Rewrites a path that starts with `crate` or `super` so that it is relative to the crate root.
fn to_absolute_path(scope: &[String], path: &[String]) -> Option<Segments> {
    if path.first()? == "crate" {
        return Some(path[1..].to_vec());
    }
    let parent_count = path.iter().take_while(|segment| *segment == "super").count();
    let base = &scope[..scope.len().checked_sub(parent_count)?];
    (parent_count > 0).then(|| [base, &path[parent_count..]].concat())
}

fn append(path: &[String], segment: impl ToString) -> Segments {
    [path, &[segment.to_string()]].concat()
}

impl Module {
    fn add_use_tree(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
            UseTree::Path(path) => {
                return self.add_use_tree(&append(prefix, &path.ident), &path.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use_tree(prefix, tree, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.glob_imports.push(prefix.to_vec());
                self.references.insert(prefix.to_vec());
                return;
            }
        };
        let target = append(prefix, name);
        let default_name = if name == "self" { prefix.last() } else { target.last() };
        if let Some(bound_name) = alias.or(default_name.cloned()) {
            self.imports.insert(bound_name, target.clone());
        }
        if is_reexport {
            self.reexports.insert(target);
        } else {
            self.references.insert(target);
        }
    }

    /// Records each `a::b::c` sequence in the arguments of a macro, which `syn` leaves unparsed.
    fn add_macro_paths(&mut self, mut cursor: Cursor<'_>) {
        while let Some((_, after_token)) = cursor.token_tree() {
            if let Some((contents, ..)) = cursor.any_group() {
                self.add_macro_paths(contents);
            }
            let Some((first, mut rest)) = cursor.ident() else {
                // An identifier after a dot is a field or a method.
                let is_dot = cursor.punct().is_some_and(|(punct, _)| punct.as_char() == '.');
                let field = after_token.ident().filter(|_| is_dot);
                cursor = field.map_or(after_token, |(_, rest)| rest);
                continue;
            };
            let mut path = vec![first.to_string()];
            while let Some((segment, next)) = skip_path_separator(rest).and_then(Cursor::ident) {
                path.push(segment.to_string());
                rest = next;
            }
            self.references.insert(path);
            cursor = rest;
        }
    }
}

fn skip_path_separator(cursor: Cursor<'_>) -> Option<Cursor<'_>> {
    let (first, rest) = cursor.punct()?;
    let (second, rest) = rest.punct()?;
    (first.as_char() == ':' && second.as_char() == ':').then_some(rest)
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item(&mut self, item: &'ast Item) {
        if !is_test_only(get_attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &'ast ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_test_only(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.add_use_tree(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.references.insert(path.segments.iter().map(|part| part.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &'ast syn::Macro) {
        self.visit_path(&invocation.path);
        self.add_macro_paths(TokenBuffer::new2(invocation.tokens.clone()).begin());
    }

    // The paths in `pub(in path)` and in attributes are not imports.
    fn visit_visibility(&mut self, _: &'ast Visibility) {}

    fn visit_attribute(&mut self, _: &'ast Attribute) {}

    fn visit_expr(&mut self, expression: &'ast Expr) {
        if !matches!(expression, Expr::Block(block) if is_test_only(&block.attrs)) {
            visit::visit_expr(self, expression);
        }
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args().is_ok_and(|condition| requires_test_build(&condition))
    })
}

/// Whether a `cfg` condition is false in every build other than a test or fuzzing build.
fn requires_test_build(condition: &Meta) -> bool {
    let Meta::List(list) = condition else {
        return condition.path().is_ident("test") || condition.path().is_ident("fuzzing");
    };
    let operands =
        list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).unwrap_or_default();
    (list.path.is_ident("all") && operands.iter().any(requires_test_build))
        || (list.path.is_ident("any") && operands.iter().all(requires_test_build))
}

fn get_attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn get_defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}
