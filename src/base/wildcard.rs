//! Finds the files that a pattern names. The sandbox crate matches the patterns.

use std::fs;
use std::path::{Path, PathBuf};

pub use autohand_sandbox::wildcard::{TreeMatch, match_in_tree, matches, matches_name};

/// The existing paths below `base` that `pattern` names. A `*` stays within one component.
pub fn expand(base: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') && !pattern.contains("..") {
        let path = if pattern.is_empty() { base.into() } else { base.join(pattern.trim_matches('/')) };
        return Vec::from_iter(path.exists().then_some(path));
    }
    let mut found = vec![base.to_owned()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        if part.contains('*') {
            let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
            found = entries
                .filter(|entry| matches_name(part, &entry.file_name()))
                .map(|entry| entry.path())
                .collect();
        } else if part == ".." {
            found.retain_mut(PathBuf::pop);
        } else {
            found.iter_mut().for_each(|path| path.push(part));
        }
    }
    found.retain(|path| path.exists());
    found.sort();
    found
}
