//! Looks up many paths in one snapshot, and reads each folder's list once.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::io;
use std::path::Path;

use super::object_id::ObjectId;
use super::objects::Objects;
use super::tree::{Entry, Tree};

pub struct Lookup {
    snapshot: Tree,
    lists: HashMap<ObjectId, Tree>,
}

impl Lookup {
    pub fn new(snapshot: Tree) -> Self {
        Self { snapshot, lists: HashMap::new() }
    }

    pub fn find(&mut self, path: &Path, objects: &Objects) -> io::Result<Option<Entry>> {
        Ok(self.nearest(path, objects)?.filter(|(at, _)| *at == path).map(|(_, entry)| entry))
    }

    /// The entry at `path`, or else the last one on the way to it, and where that is.
    pub fn nearest<'p>(
        &mut self,
        path: &'p Path,
        objects: &Objects,
    ) -> io::Result<Option<(&'p Path, Entry)>> {
        let below =
            self.snapshot.entries().iter().find_map(|root| Some((root, path.strip_prefix(&root.name).ok()?)));
        let Some((root, rest)) = below else { return Ok(None) };
        let (mut entry, mut names) = (root.clone(), rest.iter().peekable());
        while let Some(name) = names.peek().filter(|_| entry.is_folder()) {
            let list = match self.lists.entry(entry.id) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => new.insert(Tree::within(Some(&entry), objects)?),
            };
            let Some(inner) = list.get(name) else { break };
            entry = inner.clone();
            names.next();
        }
        Ok(path.ancestors().nth(names.count()).map(|at| (at, entry)))
    }
}
