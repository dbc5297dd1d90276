//! Which folders the `.gitignore` files spare the guard from walking.

use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::broker::files;

/// One folder's patterns, and those of the folders above it.
pub struct Ignore {
    own: Gitignore,
    outer: Option<Arc<Ignore>>,
}

impl Ignore {
    pub fn read(folder: &Path, outer: Option<Arc<Self>>) -> Self {
        let mut builder = GitignoreBuilder::new(folder);
        let bytes = files::read(&folder.join(".gitignore")).unwrap_or_default();
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            // A pattern that is not understood only makes the walk longer.
            let _ = builder.add_line(None, line);
        }
        Self { own: builder.build().unwrap_or_else(|_| Gitignore::empty()), outer }
    }

    pub fn ignores(&self, folder: &Path) -> bool {
        let layers = std::iter::successors(Some(self), |ignore| ignore.outer.as_deref());
        let mut verdicts = layers.map(|layer| layer.own.matched(folder, true));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
