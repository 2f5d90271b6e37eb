//! The layout of each crate: its top-level modules import each other in no circle, and the binary
//! has no loose module beside `main.rs`.
//!
//! A module's imports are its paths that start with `crate::`, or that reach the crate's root by
//! `super::`. A name that the root re-exports counts for the module that it comes from. Test code is
//! left out, since a test may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::{Item, UseTree};
use xshell::Shell;

use super::{files, tokens};
use crate::host;

/// Each top-level module, and the others that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Collects the names that code takes from the crate's root. `depth` is how many modules deep it is.
fn names_from_root(stream: TokenStream, depth: usize, names: &mut BTreeSet<String>) {
    let tokens: Vec<_> = stream.into_iter().collect();
    // The path that is being read, as the number of modules between it and the root.
    let mut distance = None;
    let mut is_test_code = false;
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
                is_test_code |= group.stream().to_string().replace(' ', "") == "cfg(test)";
                names_from_root(group.stream(), depth, names);
            }
            // A test-only item ends with its body or with a semicolon.
            TokenTree::Group(body) if is_test_code => {
                is_test_code = body.delimiter() != Delimiter::Brace;
            }
            TokenTree::Punct(end) if is_test_code => is_test_code = end.as_char() != ';',
            _ if is_test_code => {}
            TokenTree::Ident(word) if word == "crate" => distance = Some(0),
            TokenTree::Ident(word) if word == "super" => {
                distance = distance.unwrap_or(depth).checked_sub(1);
            }
            TokenTree::Punct(colon) if colon.as_char() == ':' => {}
            TokenTree::Ident(name) if distance == Some(0) => {
                names.insert(name.to_string());
                distance = None;
            }
            TokenTree::Group(list) if distance == Some(0) => {
                let list = list.stream().to_string();
                if let Ok(tree) = syn::parse_str(&format!("{{{list}}}")) {
                    names.extend(imported(&tree).into_iter().map(|(first, _)| first));
                }
                distance = None;
            }
            TokenTree::Group(group) => {
                let is_module = matches!(&tokens[..index], [.., TokenTree::Ident(keyword), _] if keyword == "mod");
                names_from_root(group.stream(), depth + usize::from(is_module), names);
                distance = None;
            }
            _ => distance = None,
        }
    }
}

/// For each name that a `use` brings in, the first segment of its path, and the name.
fn imported(tree: &UseTree) -> Vec<(String, String)> {
    match tree {
        UseTree::Path(path) if path.ident == "self" || path.ident == "crate" => {
            imported(&path.tree)
        }
        UseTree::Path(path) => {
            let names = imported(&path.tree).into_iter();
            names.map(|(_, name)| (path.ident.to_string(), name)).collect()
        }
        UseTree::Group(group) => group.items.iter().flat_map(imported).collect(),
        UseTree::Name(name) => vec![(name.ident.to_string(), name.ident.to_string())],
        UseTree::Rename(name) => vec![(name.ident.to_string(), name.rename.to_string())],
        UseTree::Glob(_) => vec![("*".to_owned(), "*".to_owned())],
    }
}

fn imports_of(sh: &Shell, root: &str) -> Result<Imports> {
    let (mut origins, mut modules) = (BTreeMap::new(), BTreeSet::new());
    for item in syn::parse_file(&sh.read_file(root)?)?.items {
        match item {
            Item::Mod(module) => drop(modules.insert(module.ident.to_string())),
            Item::Use(import) => {
                origins.extend(imported(&import.tree).into_iter().map(|(from, name)| (name, from)));
            }
            _ => {}
        }
    }
    let (directory, mut imports) = (Path::new(root).with_file_name(""), Imports::new());
    for file in files(sh, &format!("{}*.rs", directory.display()))? {
        let path = Path::new(&file).strip_prefix(&directory)?.with_extension("");
        let path: Vec<_> = path.iter().flat_map(|name| name.to_str()).collect();
        if !modules.contains(path[0]) || path.contains(&"tests") {
            continue;
        }
        let mut names = BTreeSet::new();
        let depth = path.iter().filter(|name| **name != "mod").count();
        names_from_root(tokens(sh, &file)?, depth, &mut names);
        let targets = names.iter().filter_map(|name| {
            modules.get(name).or_else(|| modules.get(origins.get(name)?)).cloned()
        });
        let others = targets.filter(|target| target != path[0]);
        imports.entry(path[0].to_owned()).or_default().extend(others);
    }
    Ok(imports)
}

/// The shortest circle through each module that is in one, each written once, as `a -> b -> a`.
fn circles(imports: &Imports) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for start in imports.keys() {
        let (mut paths, mut seen) = (vec![vec![start.as_str()]], BTreeSet::new());
        while !paths.is_empty() {
            let mut path = paths.remove(0);
            let next = imports.get(path[path.len() - 1]).cloned().unwrap_or_default();
            if next.contains(start) {
                let least = (0..path.len()).min_by_key(|&index| path[index]).unwrap_or(0);
                path.rotate_left(least);
                found.insert(format!("{} -> {}", path.join(" -> "), path[0]));
                break;
            }
            let unseen = imports.keys().filter(|name| next.contains(*name) && seen.insert(*name));
            paths.extend(unseen.map(|name| [&path[..], &[name.as_str()]].concat()));
        }
    }
    found
}

#[test]
fn imports_are_found_in_each_form_and_not_in_test_code() {
    let source =
        "use crate::a::A; use crate::{b, c::{C, D}}; use super::sibling; use super::super::d;
        pub(crate) fn f() { say!(crate::e::E); } mod inner { use super::super::also_a_sibling; }
        #[cfg(test)] mod tests { use crate::no; } #[cfg(test)] use crate::never; use crate::F;";
    let mut names = BTreeSet::new();
    names_from_root(source.parse().unwrap(), 2, &mut names);
    assert_eq!(Vec::from_iter(names), ["F", "a", "b", "c", "d", "e"]);
}

#[test]
fn a_circle_is_named_once_and_a_diamond_is_none() {
    let graph = |edges: &[(&str, &str)]| -> Imports {
        let targets = |list: &str| list.split(' ').map(str::to_owned).collect();
        edges.iter().map(|(from, to)| ((*from).to_owned(), targets(to))).collect()
    };
    assert!(circles(&graph(&[("a", "b c"), ("b", "d"), ("c", "d")])).is_empty());
    let found = circles(&graph(&[("a", "b"), ("b", "c"), ("c", "d"), ("d", "b")]));
    assert_eq!(Vec::from_iter(found), ["b -> c -> d -> b"]);
}

#[test]
fn no_crates_top_level_modules_import_each_other_in_a_circle() {
    let sh = host::shell().unwrap();
    let roots = ["*/lib.rs", "*/main.rs"].map(|name| files(&sh, name).unwrap()).concat();
    assert!(roots.iter().any(|root| root == "enforcer/src/main.rs"), "{roots:?}");
    let mut found = Vec::new();
    for root in roots {
        let circles = circles(&imports_of(&sh, &root).unwrap());
        found.extend(circles.iter().map(|circle| format!("{root}: {circle}")));
    }
    assert!(
        found.is_empty(),
        "move what these share into a module of its own:\n{}",
        found.join("\n")
    );
}

#[test]
fn the_binary_has_no_loose_module_beside_main() {
    let beside_main = files(&host::shell().unwrap(), ":(glob)enforcer/src/*.rs").unwrap();
    assert_eq!(beside_main, ["enforcer/src/main.rs"], "put each module in a folder or in a crate");
}
