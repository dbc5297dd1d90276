//! Paths as messages show them.

use std::path::{Path, PathBuf};

const MAX_NAMES_IN_NOTE: usize = 8;

/// The first few of `paths`, on one line.
pub fn listed(paths: &[PathBuf], workspace: &Path) -> String {
    let mut names: Vec<_> = paths.iter().take(MAX_NAMES_IN_NOTE).map(|path| named(path, workspace)).collect();
    names.extend(
        paths.get(MAX_NAMES_IN_NOTE..).filter(|it| !it.is_empty()).map(|it| format!("and {} more", it.len())),
    );
    names.join(", ")
}

/// A path as the user is told it, on one line.
pub fn named(path: &Path, workspace: &Path) -> String {
    let short = path.strip_prefix(workspace).ok().filter(|it| !it.as_os_str().is_empty()).unwrap_or(path);
    short.to_string_lossy().replace('\n', "\\n")
}

/// Quotes the path, since a command may have chosen it and the user may paste it into a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| format!("{text:?}"), Into::into)
}
