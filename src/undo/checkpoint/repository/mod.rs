//! What undo must know about git folders. Their files are saved like any others, but depend on
//! each other, so taking back one and keeping another could break the repository.

pub(super) mod refs;

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use self::refs::{STASH, STASH_LOG};
use super::index;
use super::kept::{KeptBecause, RevertMode};
use super::objects::Objects;
use super::record::{Authors, Record};
use super::scope::Scope;
use super::sides::Sides;
use super::tree::{self, Entry, EntryKind, Tree, is_alike};
use crate::base::files;
use crate::base::git_index::Index;

/// The files that describe one worktree's checkout, apart from its branch.
const CHECKOUT: [&str; 5] = ["HEAD", "index", "logs/HEAD", "ORIG_HEAD", "COMMIT_EDITMSG"];
/// What the main checkout's git folder holds for all worktrees.
const SHARED: [&str; 7] = ["objects", "lfs", "refs", "packed-refs", "reftable", "logs", "worktrees"];

pub struct GitFolder {
    path: PathBuf,
    /// The record made it, so it goes as a whole.
    is_new: bool,
    was_changed: bool,
    /// What each ref pointed at after the record, and what it points at now.
    tips: [BTreeMap<PathBuf, Vec<u8>>; 2],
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

    pub fn must_restore(&self, path: &Path) -> bool {
        self.was_changed && self.holds_objects(path) && !self.never_writes(path)
    }

    /// Git may since have packed a ref that the record made.
    pub fn must_check(&self, path: &Path) -> bool {
        self.was_changed && self.inner(path) == Path::new("packed-refs")
    }

    fn tips_of(&self, name: &Path) -> [Option<&Vec<u8>>; 2] {
        self.tips.each_ref().map(|tips| tips.get(name))
    }

    pub fn holds_objects(&self, path: &Path) -> bool {
        let inner = self.inner(path);
        // These only describe the objects, and have to match them.
        let is_summary = inner.starts_with("objects/info") || inner.ends_with("multi-pack-index");
        inner.starts_with("objects") && !is_summary || inner.starts_with("lfs")
    }
}

pub struct Repositories<'a> {
    snapshots: Sides<&'a Tree>,
    scope: &'a Scope,
    authors: Authors,
    /// What somebody else has changed during the record, or may have.
    others: Vec<&'a Path>,
    objects: &'a Objects,
    held: BTreeMap<PathBuf, KeptBecause>,
    settled: BTreeMap<PathBuf, Option<Entry>>,
}

impl<'a> Repositories<'a> {
    pub fn new(
        snapshots: Sides<&'a Tree>,
        record: &'a Record,
        others: Vec<&'a Path>,
        pushed: &[PathBuf],
        objects: &'a Objects,
    ) -> Self {
        let (scope, authors) = (&record.scope, record.authors);
        let held = pushed.iter().map(|path| (path.clone(), KeptBecause::ChangedSince)).collect();
        Self { snapshots, scope, authors, others, objects, held, settled: BTreeMap::new() }
    }

    pub fn hold(&self, path: &Path) -> Option<KeptBecause> {
        self.held.get(path).cloned()
    }

    /// The entry to put at `path`, if it merges the record's state and the user's.
    pub fn settled(&self, path: &Path) -> Option<&Option<Entry>> {
        self.settled.get(path)
    }

    /// Decides what in this git folder has to stay as it is.
    pub fn enter(&mut self, path: &Path, sides: Sides<Option<&Entry>>) -> io::Result<GitFolder> {
        let mut git = GitFolder {
            path: path.into(),
            is_new: !sides.before.is_some_and(Entry::is_folder),
            was_changed: false,
            tips: [
                refs::all(self.snapshots.after, path, self.objects)?,
                refs::all(self.snapshots.now, path, self.objects)?,
            ],
        };
        git.was_changed = !self.real_changes(&git, sides.before, sides.after)?.is_empty();
        let mut since = self.real_changes(&git, sides.after, sides.now)?;
        since.extend(self.refs_set_meanwhile(path).map(|name| path.join(name)));
        if git.is_new && !since.is_empty() {
            self.held.insert(path.into(), KeptBecause::RepositoryMovedOn);
        }
        // A reftable's tables and their list only make sense together.
        let reftable = path.join("reftable");
        if since.iter().any(|changed| changed.starts_with(&reftable)) {
            self.held.insert(reftable, KeptBecause::RepositoryMovedOn);
        }

        let linked = self.snapshots.now.find(&path.join("worktrees"), self.objects)?;
        let linked = Tree::within(linked.as_ref(), self.objects)?;
        let linked = linked.entries().iter().map(|entry| path.join("worktrees").join(&entry.name));
        let checkouts = Vec::from_iter(linked.chain([path.into()]));
        if self.authors != Authors::Known {
            self.hold_shared_refs(path, &checkouts)?;
        }
        for checkout in &checkouts {
            self.hold_if_in_use(&git, checkout)?;
        }
        for name in self.refs_set_meanwhile(path).filter(|name| name.starts_with("refs")) {
            for file in ref_and_log(path, name) {
                self.held.entry(file).or_insert(KeptBecause::Shared);
            }
        }
        self.return_dropped_stashes(path)?;
        Ok(git)
    }

    /// The refs that the user set during the record.
    fn refs_set_meanwhile<'p>(&self, common: &'p Path) -> impl Iterator<Item = &'a Path> + use<'a, 'p> {
        let names = self.others.clone().into_iter().filter_map(move |path| path.strip_prefix(common).ok());
        names.filter(|name| {
            name.starts_with("refs")
                || name.starts_with("reftable")
                || name.ends_with("HEAD") && !name.iter().any(|it| it == "logs")
        })
    }

    /// Whether the user committed or switched in `checkout` during the record.
    fn has_moved_meanwhile(&self, common: &Path, checkout: &Path) -> io::Result<bool> {
        let visited = refs::visited([self.snapshots.before, self.snapshots.after], checkout, self.objects)?;
        let is_its_own = |name: &Path| {
            visited.contains(name)
                || name.starts_with("reftable")
                || common.join(name) == checkout.join("HEAD")
        };
        Ok(self.refs_set_meanwhile(common).any(is_its_own)
            || self.others.contains(&&*checkout.join("logs/HEAD")))
    }

    /// Git does not record in which worktree a tag, a stash or a fetch was made. So of the refs that
    /// changed during the task, only the branches that the task alone had checked out count as the task's.
    fn hold_shared_refs(&mut self, common: &Path, checkouts: &[PathBuf]) -> io::Result<()> {
        let [own, shared] = self.scope.git_folders.as_slice() else { return Ok(()) };
        if shared != common {
            return Ok(());
        }
        let Sides { before, after, .. } = self.snapshots;
        let visited = |checkout| refs::visited([before, after], checkout, self.objects);
        let (mut tasks, mut is_shared) = (visited(own)?, own != shared);
        for other in checkouts {
            if self.is_used_elsewhere(common, other)? {
                tasks = &tasks - &visited(other)?;
                is_shared = true;
            }
        }
        if !is_shared {
            return Ok(());
        }
        let old = refs::all(before, common, self.objects)?;
        for (name, tip) in refs::all(after, common, self.objects)? {
            if old.get(&name) != Some(&tip) && !tasks.contains(&name) {
                self.held.extend(ref_and_log(common, &name).map(|path| (path, KeptBecause::SharedRef)));
            }
        }
        if self.read(after, &common.join("reftable/tables.list"))?.is_some_and(|list| !list.is_empty()) {
            self.held.entry(common.join("reftable")).or_insert(KeptBecause::SharedRef);
        }
        Ok(())
    }

    /// If the stash list cannot be reverted as a whole, the stashes that the record dropped are added as
    /// its oldest entries.
    fn return_dropped_stashes(&mut self, common: &Path) -> io::Result<()> {
        let (log, tip) = (common.join(STASH_LOG), common.join(STASH));
        let texts = self.snapshots.try_map(|it| self.read(it, &log).map(Option::unwrap_or_default))?;
        let Sides { before: mut stashes, after, now } = texts.as_ref().map(|text| refs::stashes(text));
        stashes.retain(|(commit, _)| !after.iter().chain(&now).any(|(other, _)| other == commit));
        if stashes.is_empty() || now.is_empty() || after == now && self.hold(&tip).is_none() {
            return Ok(());
        }
        stashes.extend(now);
        let text = refs::stash_log(&stashes);
        let (id, size) = (self.objects.put(&text)?, text.len() as u64);
        let merged = self.snapshots.now.find(&log, self.objects)?.map(|file| Entry { id, size, ..file });
        let top = self.snapshots.now.find(&tip, self.objects)?;
        // Reverting `packed-refs` must not bring back an older `refs/stash`.
        self.held.insert(tip.clone(), KeptBecause::ChangedSince);
        self.settled.extend([(log, merged), (tip, top)]);
        Ok(())
    }

    pub fn why_index_is_kept(&self, path: &Path) -> io::Result<KeptBecause> {
        let indexes = self.snapshots.try_map(|it| self.read(it, path).map(Option::unwrap_or_default))?;
        let staged = index::still_staged(indexes.as_ref().map(Vec::as_slice));
        Ok(if staged.is_empty() { KeptBecause::ChangedSince } else { KeptBecause::StillStaged(staged) })
    }

    fn hold_if_in_use(&mut self, git: &GitFolder, checkout: &Path) -> io::Result<()> {
        let common = git.path.as_path();
        let heads = self.snapshots.try_map(|snapshot| self.read(snapshot, &checkout.join("HEAD")))?;
        let Some(head) = &heads.now else { return Ok(()) };
        let branch = head.strip_prefix(b"ref: ").map(files::path_from);
        let branch = branch.filter(|branch| branch.components().all(|it| matches!(it, Component::Normal(_))));
        let [left, present] = git.tips_of(branch.as_deref().unwrap_or(Path::new("")));
        let is_used_elsewhere = self.is_used_elsewhere(common, checkout)?;
        if is_used_elsewhere {
            self.hold_checkout(common, checkout)?;
        }
        let why = if heads.after.is_none() && checkout != common {
            KeptBecause::OtherWorktree
        } else if heads.after.is_some() && (heads.after != heads.now || left != present) {
            KeptBecause::RepositoryMovedOn
        } else if is_used_elsewhere {
            KeptBecause::OtherWorktree
        } else if self.has_moved_meanwhile(common, checkout)? {
            KeptBecause::RepositoryMovedOn
        } else {
            return Ok(());
        };
        let of_branch = branch.iter().flat_map(|branch| ref_and_log(common, branch));
        let paths = CHECKOUT.iter().map(|name| checkout.join(name)).chain(of_branch);
        self.held.extend(paths.map(|path| (path, why.clone())));
        Ok(())
    }

    /// Keeps a checkout's state, including any merge or rebase that is under way there.
    fn hold_checkout(&mut self, common: &Path, checkout: &Path) -> io::Result<()> {
        if checkout != common {
            self.held.insert(checkout.into(), KeptBecause::OtherWorktree);
            return Ok(());
        }
        let trees = self
            .snapshots
            .try_map(|it| Tree::within(it.find(common, self.objects)?.as_ref(), self.objects))?;
        let names = Tree::names(trees.as_ref().all()).into_iter();
        let own = names.filter(|name| !SHARED.iter().any(|shared| name == shared));
        self.held.extend(own.map(|name| (common.join(name), KeptBecause::OtherWorktree)));
        Ok(())
    }

    /// Whether this is a worktree that the task could not see, in which somebody worked meanwhile.
    fn is_used_elsewhere(&self, common: &Path, checkout: &Path) -> io::Result<bool> {
        let [own, shared] = self.scope.git_folders.as_slice() else { return Ok(false) };
        let named = self.read(self.snapshots.now, &checkout.join("gitdir"))?;
        let dot_git =
            named.map_or(common.into(), |it| files::normalised(&checkout.join(files::path_from(&it))));
        if self.authors == Authors::Known
            || shared != common
            || own == checkout
            || files::is_within_any(&dot_git.with_file_name(""), &self.scope.roots)
        {
            return Ok(false);
        }
        let read = |name| self.snapshots.try_map(|snapshot| self.read(snapshot, &checkout.join(name)));
        let (logs, indexes) = (read("logs/HEAD")?, read("index")?);
        let (old_log, old_index) = (logs.before.unwrap_or_default(), indexes.before.unwrap_or_default());
        let is_restaged = |new: Vec<u8>| {
            new != old_index && Index::parse(&new).is_some() && !index::stage_the_same(&old_index, &new)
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
        let may_be_ref = [after, now].into_iter().flatten().all(|entry| entry.kind == EntryKind::File);
        match git.filter(|_| may_be_ref).map(|git| git.tips_of(git.inner(path))) {
            Some([left, present]) if left.or(present).is_some() => Ok(left == present),
            _ => Ok(is_alike(after, now) || index::is_only_refreshed(path, after, now, self.objects)?),
        }
    }

    /// Reverts `packed-refs` ref by ref, since the file also holds the user's later refs. `None` if it can
    /// be reverted as a whole.
    pub fn revert_packed_refs(
        &self,
        git: &GitFolder,
        sides: Sides<Option<&Entry>>,
        mode: RevertMode,
        kept: &mut BTreeMap<PathBuf, KeptBecause>,
    ) -> io::Result<Option<Entry>> {
        let Some(file) = sides.now.filter(|it| it.kind == EntryKind::File && mode != RevertMode::Resumed)
        else {
            return Ok(None);
        };
        let texts = self.snapshots.try_map(|snapshot| self.read(snapshot, &git.path.join("packed-refs")))?;
        let Sides { before, after, now } =
            texts.as_ref().map(|text| refs::packed(text.as_deref().unwrap_or_default()));
        let mut merged = now.clone();
        for name in before.keys().chain(after.keys()) {
            let (path, wanted) = (git.path.join(files::path_from(name)), before.get(name));
            if wanted == after.get(name) || wanted == now.get(name) {
                continue;
            }
            let why =
                self.hold(&path).or((after.get(name) != now.get(name)).then_some(KeptBecause::ChangedSince));
            match (why.filter(|_| mode.keeps_users_changes()), wanted) {
                (Some(why), _) => drop(kept.insert(path, why)),
                (None, Some(lines)) => drop(merged.insert(name, lines.clone())),
                (None, None) => drop(merged.remove(name)),
            }
        }
        let earlier = refs::all(self.snapshots.before, &git.path, self.objects)?;
        merged.retain(|name, _| {
            let name = files::path_from(name);
            let [left, present] = git.tips_of(&name);
            earlier.contains_key(&name)
                || left.is_none()
                || left != present
                || self.hold(&git.path.join(name)).is_some()
        });
        if merged == before && is_alike(sides.after, sides.now) {
            return Ok(None);
        } else if merged == now {
            return Ok(Some(file.clone()));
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
            let is_refreshed = index::is_only_refreshed(&change.path, old, new, self.objects)?;
            paths.extend((!is_refreshed).then_some(change.path));
        }
        Ok(paths)
    }

    fn read(&self, snapshot: &Tree, path: &Path) -> io::Result<Option<Vec<u8>>> {
        snapshot.read_file(path, self.objects)
    }
}

pub fn ref_and_log(common: &Path, name: &Path) -> [PathBuf; 2] {
    [common.join(name), common.join("logs").join(name)]
}
