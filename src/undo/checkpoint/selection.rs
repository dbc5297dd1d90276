//! A set of paths that can be walked folder by folder.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// How much of a selected folder is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The selected paths in it.
    Itself,
    /// The same, and nothing that an earlier snapshot has in it is still there.
    New,
    /// All that is in it.
    Whole,
}

/// The folders above a selected path count as selected.
#[derive(Default)]
pub struct Selection(HashMap<PathBuf, Selected>);

struct Selected {
    reach: Reach,
    names: BTreeSet<OsString>,
}

impl Selection {
    pub fn add(&mut self, path: &Path, reach: Reach) {
        let mut below = None;
        for path in path.ancestors() {
            let is_known = self.0.contains_key(path);
            let new = || Selected { reach: Reach::Itself, names: BTreeSet::new() };
            let selected = self.0.entry(path.into()).or_insert_with(new);
            match below.replace(path.file_name().unwrap_or_default()) {
                Some(name) => drop(selected.names.insert(name.into())),
                None => selected.reach = reach,
            }
            if is_known {
                return;
            }
        }
    }

    pub fn reach(&self, path: &Path) -> Option<Reach> {
        self.0.get(path).map(|selected| selected.reach)
    }

    pub fn names_in(&self, folder: &Path) -> impl Iterator<Item = &OsStr> + use<'_> {
        self.0.get(folder).into_iter().flat_map(|selected| &selected.names).map(OsString::as_os_str)
    }
}

impl<P: AsRef<Path>> FromIterator<P> for Selection {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        let mut selection = Self::default();
        paths.into_iter().for_each(|path| selection.add(path.as_ref(), Reach::Itself));
        selection
    }
}
