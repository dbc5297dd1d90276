//! Remembers where the things that the jail has renamed were at first.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

const MAX_MOVES: usize = 1 << 16;

/// The first path of each, by its present one.
#[derive(Default)]
pub struct MovedPaths(BTreeMap<PathBuf, PathBuf>);

impl MovedPaths {
    pub fn origin_of(&self, path: &Path) -> Option<PathBuf> {
        let (top, origin) = path.ancestors().find_map(|top| self.0.get_key_value(top))?;
        Some(origin.iter().chain(path.strip_prefix(top).ok()?).collect())
    }

    pub fn add(&mut self, from: &Path, to: &Path) {
        let origin = self.origin_of(from).unwrap_or_else(|| from.into());
        let later = self.0.range::<Path, _>((Bound::Included(from), Bound::Unbounded));
        let inner =
            Vec::from_iter(later.map_while(|(path, _)| path.strip_prefix(from).ok().map(PathBuf::from)));
        for rest in inner {
            let origin = self.0.remove(&from.join(&rest));
            self.0.extend(origin.map(|origin| (to.iter().chain(&rest).collect(), origin)));
        }
        self.0.extend((self.0.len() < MAX_MOVES).then(|| (to.into(), origin)));
    }
}
