//! Finds cycles among the modules of a crate.
//!
//! A module uses another if it names something that the other defines, through any re-exports. Siblings are
//! compared with all that lies below them, so `a::x` using `b::y` and `b::z` using `a::w` is a cycle too.
//! Test modules are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

/// Names from the crate's root, or as the source spells them.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that it imports stands for.
    imports: BTreeMap<String, Names>,
    paths: Vec<Names>,
}

impl Module {
    fn import(&mut self, mut path: Names, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                return self.import([path, vec![step.ident.to_string()]].concat(), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        path.extend((name != "self").then(|| name.to_string()));
        let alias =
            if alias == "self" { path.last().cloned().unwrap_or_default() } else { alias.to_string() };
        self.imports.insert(alias, path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::a)` says who may use an item, not what it uses.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// Each is read as a module of its own.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

#[derive(Default)]
struct Tree(BTreeMap<Names, Module>);

impl Tree {
    fn read_file(&mut self, name: Names, file: &Path, folder: &Path) {
        let text =
            std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.read(name, &syn::parse_file(&text).expect("the source parses").items, folder);
    }

    /// `folder` holds the files of the module's children.
    fn read(&mut self, name: Names, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            module.visit_item(item);
            let Item::Mod(child) = item else { continue };
            let is_for_tests = |attribute: &syn::Attribute| {
                attribute
                    .meta
                    .require_list()
                    .is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
            };
            if child.attrs.iter().any(is_for_tests) {
                continue;
            }
            let (own, folder) =
                ([&name[..], &[child.ident.to_string()]].concat(), folder.join(child.ident.to_string()));
            match &child.content {
                Some((_, items)) => self.read(own, items, &folder),
                None if folder.join("mod.rs").exists() => {
                    self.read_file(own, &folder.join("mod.rs"), &folder)
                }
                None => self.read_file(own, &folder.with_extension("rs"), &folder),
            }
        }
        self.0.insert(name, module);
    }

    /// The module that is, or that defines, what `path` means in the module `at`.
    fn home(&self, at: &[String], path: &[String]) -> Names {
        let Some((first, rest)) = path.split_first() else { return at.to_vec() };
        let child = [at, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[at].imports.get(first)) {
            ("crate", _) => self.home(&[], rest),
            ("super", _) => self.home(&at[..at.len() - 1], rest),
            ("self", _) => self.home(at, rest),
            _ if self.0.contains_key(&child) => self.home(&child, rest),
            // An import that starts with its own name is another crate's, as in `use anyhow::anyhow`.
            (_, Some(import)) if import[0] != *first => self.home(at, &[import, rest].concat()),
            _ => at.to_vec(),
        }
    }
}

/// Each group of sibling modules that use each other, in the crate with this root file.
pub fn cycles(root: &Path) -> Vec<String> {
    let mut tree = Tree::default();
    tree.read_file(Vec::new(), root, root.parent().expect("a file is in a folder"));
    let names: Vec<&Names> = tree.0.keys().collect();
    let number = |name: &[String]| names.partition_point(|other| other[..] < *name) as u32;
    let mut uses = BTreeSet::new();
    for (user, module) in &tree.0 {
        for used in module.paths.iter().map(|path| tree.home(user, path)) {
            if let Some(depth) = user.iter().zip(&used).position(|(one, other)| one != other) {
                uses.insert((number(&user[..=depth]), number(&used[..=depth])));
            }
        }
    }
    let groups = kosaraju_scc(&DiGraph::<(), ()>::from_edges(&uses));
    let describe = |group: &Vec<petgraph::graph::NodeIndex>| {
        let is_member = |node: u32| group.iter().any(|member| member.index() == node as usize);
        let edges = uses.iter().filter(|&&(user, used)| is_member(user) && is_member(used));
        let name = |node: u32| names[node as usize].join("::");
        edges
            .map(|&(user, used)| format!("{} uses {}", name(user), name(used)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    groups.iter().filter(|group| group.len() > 1).map(describe).collect()
}
