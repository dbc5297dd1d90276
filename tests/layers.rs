//! The folders of `src/` import one another in one direction only.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each may import only those before it.
const LAYERS: [&str; 11] = [
    "base", "broker", "protocol", "config", "provider", "undo", "tools", "toolbox", "agent", "session",
    "front",
];

/// The text of each source file in a layer, by its path from `src/`.
fn sources() -> BTreeMap<String, String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = ignore::Walk::new(&top).map(|entry| entry.unwrap().into_path());
    let paths = paths
        .filter(|path| path.is_file() && !path.ends_with("src/lib.rs") && !path.ends_with("src/main.rs"));
    let name = |path: &Path| path.strip_prefix(&top).unwrap().to_str().unwrap().to_owned();
    paths.map(|path| (name(&path), fs::read_to_string(path).unwrap())).collect()
}

/// The first name of each path in `text` that starts at the crate's root.
fn imported_layers<'a>(file: &str, text: &'a str) -> BTreeSet<&'a str> {
    let depth = file.matches('/').count() + usize::from(!file.ends_with("/mod.rs"));
    let from_root = [String::from("crate::"), "super::".repeat(depth)];
    // A test module is one level deeper than its file, and imports only `super::*`.
    let text_after = |start: &String| Vec::from_iter(text.split(start.as_str()).skip(1));
    let names = from_root.iter().flat_map(text_after).filter(|rest| !rest.starts_with('*'));
    names
        .map(|rest| rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap())
        .collect()
}

#[test]
fn each_layer_imports_only_those_before_it() {
    let rank = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let (sources, mut faults) = (sources(), Vec::new());
    for (file, text) in &sources {
        let own = rank(file.split('/').next().unwrap()).unwrap_or_else(|| panic!("{file} is in no layer"));
        // `crate::{a, b}` gives an empty name, and so fails too.
        let later =
            imported_layers(file, text).into_iter().filter(|name| rank(name).is_none_or(|it| it > own));
        faults.extend(later.map(|name| format!("{file} imports crate::{name}")));
    }
    assert!(sources.len() > LAYERS.len() && faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_import_is_found_however_it_is_written() {
    let text = "use crate::front::Thing; fn f() { super::super::agent::run(); super::sibling(); }";
    assert_eq!(imported_layers("base/files.rs", text), BTreeSet::from(["agent", "front"]));
}
