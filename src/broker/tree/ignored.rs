//! Which folders git's ignore patterns name.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// One folder's patterns, and those of the folders above it.
pub struct Ignore {
    folder: PathBuf,
    text: Vec<u8>,
    /// Many are never asked about a folder.
    compiled: OnceLock<Gitignore>,
    outer: Option<Arc<Ignore>>,
}

impl Ignore {
    pub fn new(folder: &Path, text: Vec<u8>, outer: Option<Arc<Self>>) -> Self {
        Self { folder: folder.into(), text, compiled: OnceLock::new(), outer }
    }

    pub fn ignores(&self, folder: &Path) -> bool {
        let layers = std::iter::successors(Some(self), |ignore| ignore.outer.as_deref());
        let mut verdicts =
            layers.map(|layer| layer.compiled.get_or_init(|| layer.compile()).matched(folder, true));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn compile(&self) -> Gitignore {
        let mut builder = GitignoreBuilder::new(&self.folder);
        for line in String::from_utf8_lossy(&self.text).trim_start_matches('\u{feff}').lines() {
            // A pattern that is not understood only makes the walk longer, and the guard stricter.
            let _ = builder.add_line(None, line);
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
