//! Makes a snapshot that differs from another at some paths.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use super::selection::Selection;
use super::tree::{Entry, EntryKind, LeftOut, Tree};

#[derive(Clone, Debug)]
pub enum Edit {
    Remove,
    /// The entry's name does not count.
    Put(Entry),
    /// There is a folder with this mode. What the snapshot has in it stays.
    Folder {
        mode: u32,
    },
}

pub type Edits = BTreeMap<PathBuf, Edit>;

/// A missing folder above an edit is added, and a large unsaved one lists the edited names. Edits in any other
/// unsaved folder have no effect.
pub fn apply(snapshot: &Tree, edits: &Edits, objects: &Objects) -> io::Result<Tree> {
    let editor = Editor { edits, selection: edits.keys().collect(), objects };
    let edit = |root: &Entry| editor.entry(root.name.as_ref(), &root.name, Some(root), root).transpose();
    snapshot.entries().iter().filter_map(edit).collect()
}

struct Editor<'a> {
    edits: &'a Edits,
    selection: Selection,
    objects: &'a Objects,
}

impl Editor<'_> {
    fn entry(
        &self,
        path: &Path,
        name: &OsStr,
        old: Option<&Entry>,
        outer: &Entry,
    ) -> io::Result<Option<Entry>> {
        let (edit, like) = (self.edits.get(path), old.unwrap_or(outer));
        let is_listable =
            |it: &&Entry| it.is_folder() || it.kind == EntryKind::UnsavedFolder && it.is_large();
        let old_folder = old.filter(is_listable);
        let unchanged = match edit {
            Some(Edit::Put(new)) => {
                return Ok(Some(Entry {
                    name: name.into(),
                    ignored: like.ignored || new.ignored,
                    ..new.clone()
                }));
            }
            _ if old.is_some_and(|it| it.kind == EntryKind::UnsavedFolder) && old_folder.is_none() => {
                return Ok(old.filter(|_| !matches!(edit, Some(Edit::Remove))).cloned());
            }
            Some(Edit::Remove) => None,
            _ => old,
        };
        let list = Tree::within(unchanged, self.objects)?;
        let mut folder = old_folder.cloned().unwrap_or_else(|| Entry {
            name: name.into(),
            left_out: outer.left_out.filter(|why| *why == LeftOut::Large),
            ..outer.clone()
        });
        let mut entries =
            BTreeMap::from_iter(list.entries().iter().map(|it| (it.name.as_os_str(), it.clone())));
        for name in self.selection.names_in(path) {
            match self.entry(&path.join(name), name, list.get(name), &folder)? {
                Some(new) => entries.insert(name, new),
                None => entries.remove(name),
            };
        }
        match edit {
            Some(Edit::Folder { mode }) => folder.mode = *mode,
            _ if entries.is_empty() && !unchanged.is_some_and(Entry::is_folder) => {
                return Ok(unchanged.cloned());
            }
            _ => {}
        }
        let id = Tree::from_iter(entries.into_values()).save(self.objects)?;
        Ok(Some(Entry { kind: EntryKind::Folder, id, ..folder }))
    }
}
