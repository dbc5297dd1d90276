//! What undo must know about git folders. Their files are saved like any others, but depend on
//! each other, so taking back one and keeping another could break the repository.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::index;
use super::objects::Objects;
use super::revert::{Kept, Manner, Sides};
use super::scope::Scope;
use super::tree::{self, Entry, Kind, Tree, is_alike};
use crate::broker::files;

/// What one worktree has checked out, beside its branch.
const CHECKOUT: [&str; 5] = ["HEAD", "index", "logs/HEAD", "ORIG_HEAD", "COMMIT_EDITMSG"];

pub struct GitFolder {
    path: PathBuf,
    /// The record made it, so it goes as a whole.
    is_new: bool,
    was_changed: bool,
}

impl GitFolder {
    pub fn inner<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.path).unwrap_or(path)
    }

    /// Later commits may build on the task's objects. Those that nothing needs go with `git gc`.
    pub fn never_removes(&self, path: &Path) -> bool {
        let is_shared_index = self.inner(path).to_string_lossy().starts_with("sharedindex.");
        !self.is_new && (self.holds_objects(path) || is_shared_index)
    }

    /// A lock that some git held for a moment would block every later one.
    pub fn never_writes(&self, path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending == "lock")
    }

    pub fn revives(&self, path: &Path) -> bool {
        self.was_changed && self.holds_objects(path) && !self.never_writes(path)
    }

    fn holds_objects(&self, path: &Path) -> bool {
        let inner = self.inner(path);
        // These only describe the objects, and have to match them.
        let is_summary = inner.starts_with("objects/info") || inner.ends_with("multi-pack-index");
        inner.starts_with("objects") && !is_summary || inner.starts_with("lfs")
    }
}

pub struct Repositories<'a> {
    snapshots: Sides<&'a Tree>,
    scope: &'a Scope,
    objects: &'a Objects,
    held: BTreeMap<PathBuf, Kept>,
}

impl<'a> Repositories<'a> {
    pub fn new(snapshots: Sides<&'a Tree>, scope: &'a Scope, objects: &'a Objects) -> Self {
        Self { snapshots, scope, objects, held: BTreeMap::new() }
    }

    pub fn hold(&self, path: &Path) -> Option<Kept> {
        self.held.get(path).cloned()
    }

    /// Decides what in this git folder has to stay as it is.
    pub fn enter(&mut self, path: &Path, sides: Sides<Option<&Entry>>) -> io::Result<GitFolder> {
        let mut git = GitFolder {
            path: path.into(),
            is_new: !sides.before.is_some_and(Entry::is_folder),
            was_changed: false,
        };
        git.was_changed = !self.real_changes(&git, sides.before, sides.after)?.is_empty();
        let since = self.real_changes(&git, sides.after, sides.now)?;
        if git.is_new && !since.is_empty() {
            self.held.insert(path.into(), Kept::RepositoryMovedOn);
        }
        // Its tables and their list only make sense together.
        let reftable = path.join("reftable");
        if since.iter().any(|changed| changed.starts_with(&reftable)) {
            self.held.insert(reftable, Kept::RepositoryMovedOn);
        }

        let linked = self.snapshots.now.find(&path.join("worktrees"), self.objects)?;
        let linked = Tree::within(linked.as_ref(), self.objects)?;
        let linked = linked.entries().iter().map(|entry| path.join("worktrees").join(&entry.name));
        for checkout in linked.chain([path.into()]) {
            self.hold_if_in_use(path, &checkout)?;
        }
        Ok(git)
    }

    fn hold_if_in_use(&mut self, common: &Path, checkout: &Path) -> io::Result<()> {
        let heads = self.snapshots.try_map(|snapshot| self.read(snapshot, &checkout.join("HEAD")))?;
        let Some(head) = &heads.now else { return Ok(()) };
        let branch = head.strip_prefix(b"ref: ").map(files::path_from);
        let branch = branch.filter(|branch| branch.components().all(|it| matches!(it, Component::Normal(_))));
        let tips = self.snapshots.try_map(|snapshot| match &branch {
            Some(branch) => self.tip(snapshot, common, branch),
            None => Ok(None),
        })?;
        let why = if heads.after.is_some() && (heads.after != heads.now || tips.after != tips.now) {
            Kept::RepositoryMovedOn
        } else if self.is_used_elsewhere(common, checkout)? {
            self.held.extend((checkout != common).then(|| (checkout.into(), Kept::OtherWorktree)));
            Kept::OtherWorktree
        } else {
            return Ok(());
        };
        let of_branch =
            branch.iter().flat_map(|branch| [common.join(branch), common.join("logs").join(branch)]);
        let paths = CHECKOUT.iter().map(|name| checkout.join(name)).chain(of_branch);
        self.held.extend(paths.map(|path| (path, why.clone())));
        Ok(())
    }

    /// Whether this is a worktree that the task could not see, in which somebody worked meanwhile.
    fn is_used_elsewhere(&self, common: &Path, checkout: &Path) -> io::Result<bool> {
        let [own, shared] = self.scope.git_folders.as_slice() else { return Ok(false) };
        let named = self.read(self.snapshots.now, &checkout.join("gitdir"))?;
        let dot_git =
            named.map_or(common.into(), |it| files::normalised(&checkout.join(files::path_from(&it))));
        if shared != common
            || own == checkout
            || files::is_within_any(&dot_git.with_file_name(""), &self.scope.roots)
        {
            return Ok(false);
        }
        let read = |name| self.snapshots.try_map(|snapshot| self.read(snapshot, &checkout.join(name)));
        let (logs, indexes) = (read("logs/HEAD")?, read("index")?);
        let (old_log, old_index) = (logs.before.unwrap_or_default(), indexes.before.unwrap_or_default());
        let is_restaged = |new: Vec<u8>| {
            new != old_index
                && index::Index::parse(&new).is_some()
                && !index::stage_the_same(&old_index, &new)
        };
        Ok(logs.after.is_some_and(|log| log.len() > old_log.len() && log.starts_with(&old_log))
            || indexes.after.is_some_and(is_restaged))
    }

    /// Whether `path` still says what it said after the record, however git has rewritten it.
    pub fn is_as_left(
        &self,
        path: &Path,
        after: Option<&Entry>,
        now: Option<&Entry>,
        git: Option<&GitFolder>,
    ) -> io::Result<bool> {
        let may_be_ref = [after, now].into_iter().flatten().all(|entry| entry.kind == Kind::File);
        match git {
            Some(git) if may_be_ref && git.inner(path).starts_with("refs") => {
                let tip = |snapshot| self.tip(snapshot, &git.path, git.inner(path));
                Ok(tip(self.snapshots.after)? == tip(self.snapshots.now)?)
            }
            _ => Ok(is_alike(after, now) || self.is_refreshed_index(path, after, now)?),
        }
    }

    pub fn is_refreshed_index(
        &self,
        path: &Path,
        old: Option<&Entry>,
        new: Option<&Entry>,
    ) -> io::Result<bool> {
        match old
            .zip(new)
            .filter(|(old, new)| old.kind == Kind::File && new.kind == Kind::File && old.mode == new.mode)
        {
            Some((old, new)) if path.ends_with("index") => {
                Ok(index::stage_the_same(&self.objects.read(old.id)?, &self.objects.read(new.id)?))
            }
            _ => Ok(false),
        }
    }

    /// Takes back ref by ref, since the file also holds the user's later ones. `None` if it can go
    /// back as a whole.
    pub fn revert_packed_refs(
        &self,
        git: &GitFolder,
        sides: Sides<Option<&Entry>>,
        manner: Manner,
        kept: &mut BTreeMap<PathBuf, Kept>,
    ) -> io::Result<Option<Entry>> {
        let Some(file) = sides.now.filter(|it| it.kind == Kind::File && manner != Manner::Resumed) else {
            return Ok(None);
        };
        let texts = self.snapshots.try_map(|snapshot| self.read(snapshot, &git.path.join("packed-refs")))?;
        let Sides { before, after, now } =
            texts.as_ref().map(|text| packed_refs(text.as_deref().unwrap_or_default()));
        let mut merged = now.clone();
        for name in before.keys().chain(after.keys()) {
            let (path, wanted) = (git.path.join(files::path_from(name)), before.get(name));
            if wanted == after.get(name) || wanted == now.get(name) {
                continue;
            }
            let why = self.hold(&path).or((after.get(name) != now.get(name)).then_some(Kept::ChangedSince));
            match (why.filter(|_| manner == Manner::Careful), wanted) {
                (Some(why), _) => drop(kept.insert(path, why)),
                (None, Some(lines)) => drop(merged.insert(name, lines.clone())),
                (None, None) => drop(merged.remove(name)),
            }
        }
        if merged == before && is_alike(sides.after, sides.now) {
            return Ok(None);
        }
        // Without a header, git assumes nothing of the lines.
        let text = Vec::from_iter(merged.into_values()).concat();
        Ok(Some(Entry { id: self.objects.put(&text)?, size: text.len() as u64, ..file.clone() }))
    }

    fn real_changes(
        &self,
        git: &GitFolder,
        old: Option<&Entry>,
        new: Option<&Entry>,
    ) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for change in tree::changes_at(&git.path, old, new, self.objects)? {
            let (old, new) = (change.old.as_ref(), change.new.as_ref());
            let is_refreshed = self.is_refreshed_index(&change.path, old, new)?;
            paths.extend((!is_refreshed).then_some(change.path));
        }
        Ok(paths)
    }

    fn tip(&self, snapshot: &Tree, common: &Path, branch: &Path) -> io::Result<Option<Vec<u8>>> {
        if let Some(loose) = self.read(snapshot, &common.join(branch))? {
            return Ok(Some(loose.trim_ascii().into()));
        }
        let packed = self.read(snapshot, &common.join("packed-refs"))?.unwrap_or_default();
        let ending = [b" ", branch.as_os_str().as_encoded_bytes()].concat();
        Ok(packed.split(|byte| *byte == b'\n').find_map(|line| line.strip_suffix(&ending[..])).map(Vec::from))
    }

    fn read(&self, snapshot: &Tree, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let file = snapshot.find(path, self.objects)?.filter(|entry| entry.kind == Kind::File);
        file.map(|file| self.objects.read(file.id)).transpose()
    }
}

/// Each ref's line, `ID NAME`, and the line `^ID` that follows a tag's.
fn packed_refs(text: &[u8]) -> BTreeMap<&[u8], Vec<u8>> {
    let (mut refs, mut name) = (BTreeMap::<_, Vec<u8>>::new(), None);
    for line in text.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#")) {
        if !line.starts_with(b"^") {
            name = line.trim_ascii_end().splitn(2, |byte| *byte == b' ').nth(1);
        }
        name.into_iter().for_each(|name| refs.entry(name).or_default().extend(line));
    }
    refs
}
