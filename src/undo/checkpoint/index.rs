//! Compares versions of git's index.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use super::sides::Sides;
use super::tree::{Entry, EntryKind};
use crate::base::files;
use crate::base::git_index::Index;

/// Even `git status` rewrites the index, with nothing in it changed but times.
pub fn is_only_refreshed(
    path: &Path,
    old: Option<&Entry>,
    new: Option<&Entry>,
    objects: &Objects,
) -> io::Result<bool> {
    let are_files =
        |(old, new): &(&Entry, &Entry)| [old.kind, new.kind] == [EntryKind::File; 2] && old.mode == new.mode;
    match old.zip(new).filter(are_files) {
        Some((old, new)) if path.ends_with("index") => {
            Ok(stage_the_same(&objects.read(old.id)?, &objects.read(new.id)?))
        }
        _ => Ok(false),
    }
}

pub fn stage_the_same(one: &[u8], other: &[u8]) -> bool {
    let whole = |bytes| Index::parse(bytes).filter(|index| !index.is_split);
    whole(one).zip(whole(other)).is_some_and(|(one, other)| one.entries == other.entries)
}

/// The paths that were staged between `before` and `after`, and are still staged in the same way.
pub fn still_staged(indexes: Sides<&[u8]>) -> Vec<PathBuf> {
    let [Some(before), Some(after), Some(now)] = indexes.all().map(|bytes| {
        let index = Index::parse(bytes).filter(|index| !index.is_split);
        let entries = index.map(|index| index.entries).or(bytes.is_empty().then(Vec::new))?;
        Some(BTreeMap::from_iter(entries.into_iter().map(|it| (it.name, (it.mode, it.object_and_flags)))))
    }) else {
        return Vec::new();
    };
    let names = BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter();
    let staged = names.filter(|it| before.get(*it) != after.get(*it) && after.get(*it) == now.get(*it));
    staged.map(|name| files::path_from(name)).collect()
}
