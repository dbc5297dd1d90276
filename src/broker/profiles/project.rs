//! The names of the files near the top of the project, which show the toolchains that it uses.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use super::inputs::ProfileInputs;
use crate::base::wildcard;

/// These keep the cost of a start the same in a repository of any size.
const MAX_DEPTH: usize = 2;
const MAX_FOLDERS: usize = 32;
const MAX_NAMES_PER_FOLDER: usize = 256;

/// Other people's code, and build output.
const SKIPPED_FOLDERS: [&str; 7] = ["node_modules", "target", "vendor", "venv", "build", "dist", "out"];

pub struct ProjectNames {
    names: Vec<OsString>,
}

impl ProjectNames {
    /// Lists the folders from the current one up to the workspace, then those below, nearest first.
    pub fn scan(inputs: &ProfileInputs) -> Self {
        let starts =
            inputs.folders_upward().filter(|&folder| folder != inputs.workspace).chain([inputs.workspace]);
        let mut queue: VecDeque<(PathBuf, usize)> = starts.map(|folder| (folder.into(), 0)).collect();
        let mut names = Vec::new();
        for _ in 0..MAX_FOLDERS {
            let Some((folder, depth)) = queue.pop_front() else { break };
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NAMES_PER_FOLDER) {
                let name = entry.file_name();
                let is_skipped =
                    wildcard::matches_name(".*", &name) || SKIPPED_FOLDERS.iter().any(|other| name == *other);
                if depth < MAX_DEPTH && !is_skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    queue.push_back((entry.path(), depth + 1));
                }
                names.push(name);
            }
        }
        names.sort();
        Self { names }
    }

    pub fn has(&self, pattern: &str) -> bool {
        if pattern.contains('*') {
            self.names.iter().any(|name| wildcard::matches_name(pattern, name))
        } else {
            self.names.binary_search(&pattern.into()).is_ok()
        }
    }
}
