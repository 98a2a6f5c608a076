//! The library's files import each other in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

/// The top-level modules. One may import only those in later rows.
const LEVELS: [&[&str]; 10] = [
    &["admin"],
    &["inbox", "filter"],
    &["layer", "worker"],
    &["tx"],
    &["call", "gauges", "record"],
    &["overflow", "spool"],
    &["commit"],
    &["store"],
    &["event", "monitor"],
    &["budget", "meters", "pattern", "retry_after", "threads", "throttle", "watch"],
];

/// A path from the crate's root.
type Name = Vec<String>;

/// The paths that one file names.
#[derive(Default)]
struct Imports {
    /// The module that is being visited, which may be an inline one.
    module: Name,
    used: Vec<Name>,
    /// A `pub use` passes a name on, and does not use it.
    passed_on: Vec<Name>,
}

impl Imports {
    fn absolute(&self, path: &[String]) -> Option<Name> {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path.first()?.as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.module, &path[1..]].concat()),
            "super" => Some([&self.module[..self.module.len() - ups], &path[ups..]].concat()),
            _ => None,
        }
    }
}

fn leaves(tree: &UseTree, prefix: &[String]) -> Vec<Name> {
    let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
    match tree {
        UseTree::Path(path) => leaves(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![with(&name.ident)],
        UseTree::Rename(rename) => vec![with(&rename.ident)],
        UseTree::Glob(_) => vec![prefix.to_vec()],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| leaves(tree, prefix)).collect(),
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let names: Vec<Name> =
            leaves(&item.tree, &[]).iter().flat_map(|path| self.absolute(path)).collect();
        let is_private = matches!(item.vis, Visibility::Inherited);
        if is_private { &mut self.used } else { &mut self.passed_on }.extend(names);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Name =
            path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.used.extend(self.absolute(&segments).filter(|_| segments.len() > 1));
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

/// Reads the file of `module` under `root`, and those of its children.
fn read(root: &Path, module: Name, files: &mut BTreeMap<Name, Imports>) {
    let base = root.join(module.join("/"));
    let candidates = [base.with_extension("rs"), base.join("mod.rs"), base.join("lib.rs")];
    let text = candidates.iter().find_map(|path| fs::read_to_string(path).ok()).unwrap();
    let file = syn::parse_file(&text).unwrap();
    for item in &file.items {
        if let Item::Mod(child @ ItemMod { content: None, .. }) = item {
            read(root, [&module[..], &[child.ident.to_string()]].concat(), files);
        }
    }
    let mut imports = Imports { module: module.clone(), ..Imports::default() };
    imports.visit_file(&file);
    files.insert(module, imports);
}

/// The file that defines `name`.
fn home(files: &BTreeMap<Name, Imports>, name: &[String]) -> Name {
    let length = (0..=name.len()).rfind(|length| files.contains_key(&name[..*length])).unwrap();
    let passed_on = &files[&name[..length]].passed_on;
    let origin = passed_on.iter().find(|origin| origin.last() == name.get(length));
    origin.map_or(name[..length].to_vec(), |origin| home(files, origin))
}

/// Each import that points up, and the files that are in or lead to a circle.
fn faults(root: &Path) -> Vec<String> {
    let mut files = BTreeMap::new();
    read(root, Name::new(), &mut files);
    let level = |file: &Name| {
        LEVELS.iter().position(|level| level.contains(&&**file.first().unwrap_or(&String::new())))
    };

    let (mut faults, mut graph) = (Vec::new(), BTreeMap::new());
    for (file, imports) in files.iter().filter(|(file, _)| !file.is_empty()) {
        let homes = imports.used.iter().map(|name| home(&files, name));
        let homes: BTreeSet<Name> = homes.filter(|home| home != file).collect();
        for home in homes.iter().filter(|home| home.first() != file.first()) {
            if level(file).is_none() || level(home) <= level(file) {
                faults.push(format!("{} imports crate::{}", file.join("::"), home.join("::")));
            }
        }
        graph.insert(file.clone(), homes);
    }
    // Files that import none of the rest are taken away, until only circles are left.
    let is_leaf = |graph: &BTreeMap<Name, BTreeSet<Name>>, file: &Name| {
        graph[file].iter().all(|home| !graph.contains_key(home))
    };
    while let Some(leaf) = graph.keys().find(|file| is_leaf(&graph, file)).cloned() {
        graph.remove(&leaf);
    }
    faults.extend(graph.keys().map(|file| format!("{} leads to a circle", file.join("::"))));
    faults
}

#[test]
fn no_import_points_back_up() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/hooklatch/src");
    assert_eq!(faults(&root), [""; 0]);
}

#[test]
fn an_import_that_points_up_or_closes_a_circle_is_found() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("store")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod event; mod store; mod inbox;"),
        ("inbox.rs", ""),
        ("event.rs", "fn f(_: crate::inbox::Inbox) {}"),
        ("store/mod.rs", "mod a; mod b; pub use self::a::A;"),
        ("store/a.rs", "use super::b::B;"),
        ("store/b.rs", "use crate::store::{A};"),
    ] {
        fs::write(root.path().join(file), text).unwrap();
    }
    let expected =
        ["event imports crate::inbox", "store::a leads to a circle", "store::b leads to a circle"];
    assert_eq!(faults(root.path()), expected);
}
