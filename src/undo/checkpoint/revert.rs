//! Works out what the files would be with one record taken back. It changes nothing on disk.
//!
//! Each path has three states: `before` and `after` the record, and `now`. Where the first two differ
//! and `now` is still as `after`, the path goes back to `before`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::coverage::is_git_folder;
use super::index;
use super::kept::{KeptBecause, RevertMode};
use super::moves::{PendingRename, Renamed};
use super::objects::Objects;
use super::record::Record;
use super::repository::{GitFolder, Repositories, ref_and_log, refs};
use super::sides::Sides;
use super::tree::{self, Entry, EntryKind, Tree, is_alike, is_same};
use super::unvetted::UnvettedFiles;

struct Revert<'a> {
    record: &'a Record,
    objects: &'a Objects,
    mode: RevertMode,
    repositories: Repositories<'a>,
    unvetted: UnvettedFiles<'a>,
    /// The inodes of the files that are at a new path after the record.
    moved_inodes: HashSet<u64>,
    only_copies: HashMap<&'a Path, KeptBecause>,
    shared: HashSet<&'a Path>,
    unsure: HashSet<&'a Path>,
    /// The refs that tell of a push, and their logs. They stay, as the push does.
    pushed: &'a [PathBuf],
    /// The paths to which a pending rename will move something back.
    rename_targets: HashSet<&'a Path>,
    kept: &'a mut BTreeMap<PathBuf, KeptBecause>,
}

/// The results of a revert that a snapshot cannot hold.
#[derive(Default)]
pub struct Remainder {
    pub kept: BTreeMap<PathBuf, KeptBecause>,
    pub pending_renames: Vec<PendingRename>,
}

pub fn revert(
    record: &Record,
    now: &Tree,
    mode: RevertMode,
    objects: &Objects,
    Remainder { kept, pending_renames }: &mut Remainder,
) -> io::Result<Tree> {
    let snapshots = Sides { before: &record.before, after: &record.after, now };
    let changes = record.changes(objects)?;
    let new = changes.iter().filter(|it| it.old.is_none()).filter_map(|it| it.new.as_ref());
    let mut renamed = Vec::new();
    for it in &record.moves.renamed {
        // A later task may have moved it on.
        let is_pending = pending_renames.iter().any(|pending| pending.rename.to == it.to);
        renamed.extend((is_pending || now.find(&it.to, objects)?.is_some()).then_some(it));
    }
    let pushed = refs::pushed(record, objects)?;
    let pushed = &Vec::from_iter(pushed.iter().flat_map(|(git_folder, name)| ref_and_log(git_folder, name)));
    let unsure = record.unsure.iter().filter(|_| mode == RevertMode::Careful).map(PathBuf::as_path);
    let shared = record.shared.iter().map(PathBuf::as_path);
    let others =
        shared.clone().chain(unsure.clone()).filter(|path| !pushed.iter().any(|it| it.starts_with(path)));
    let mut revert = Revert {
        record,
        objects,
        mode,
        repositories: Repositories::new(snapshots, record, others.collect(), pushed, objects),
        unvetted: UnvettedFiles::new(record, objects).map_err(io::Error::other)?,
        moved_inodes: new.filter(|entry| !entry.is_folder()).map(|entry| entry.stamp.inode).collect(),
        only_copies: record.moves.held(),
        shared: shared.collect(),
        unsure: unsure.collect(),
        pushed,
        rename_targets: renamed.iter().map(|it| it.from.as_path()).collect(),
        kept,
    };
    let wanted = revert.entries(Path::new(""), snapshots, None)?;
    for Renamed { from, to } in renamed.into_iter().filter(|it| !revert.unvetted.is_guarded_path(&it.from)) {
        // The rename replaced something at `to`. Renaming it back would leave that path empty, though the
        // undo looks complete.
        if record.before.find(to, objects)?.is_some() {
            continue;
        }
        let earlier = pending_renames.iter().position(|pending| pending.rename.to == *to);
        let present =
            earlier.map_or_else(|| to.clone(), |position| pending_renames.remove(position).rename.from);
        let rename = Renamed { from: present, to: from.clone() };
        pending_renames.push(PendingRename { rename, before: record.before.clone() });
    }
    Ok(wanted)
}

impl Revert<'_> {
    fn entries(&mut self, folder: &Path, trees: Sides<&Tree>, git: Option<&GitFolder>) -> io::Result<Tree> {
        let names = Tree::names(trees.all()).into_iter();
        let reverted =
            names.map(|name| self.entry(&folder.join(name), trees.map(|tree| tree.get(name)), git));
        reverted.filter_map(Result::transpose).collect()
    }

    fn entry(
        &mut self,
        path: &Path,
        sides: Sides<Option<&Entry>>,
        git: Option<&GitFolder>,
    ) -> io::Result<Option<Entry>> {
        let Sides { before, after, now } = sides;
        if let Some(settled) = self.repositories.settled(path).filter(|_| self.mode.keeps_users_changes()) {
            return Ok(settled.clone());
        }
        // The refs that come back need their objects, whoever has removed those since.
        let must_restore = git.is_some_and(|git| git.must_restore(path));
        if is_same(before, now)
            || is_same(before, after) && !must_restore && !git.is_some_and(|git| git.must_check(path))
            || self.pushed.iter().any(|it| it == path)
        {
            return Ok(now.cloned());
        }
        if now.is_none() && self.rename_targets.contains(path) {
            return Ok(None);
        }
        if let Some(why) = self.only_copies.get(path).filter(|_| now.is_some())
            // A task must not be able to keep a hook in place by moving an old file to its path.
            && !(*why == KeptBecause::OnlyCopy(None) && self.unvetted.is_guarded_path(path))
        {
            self.kept.insert(path.into(), why.clone());
            return Ok(now.cloned());
        }
        if let Some(why) = self.hold(path, sides, git) {
            return self.keep_whole(path, sides, why);
        }
        if let Some(git) = git.filter(|git| git.inner(path) == Path::new("packed-refs"))
            && let Some(merged) = self.repositories.revert_packed_refs(git, sides, self.mode, self.kept)?
        {
            return Ok(Some(merged));
        }
        let chosen = match (before, now) {
            (Some(_), None) if must_restore => before,
            _ => self.choose(path, sides, git)?,
        };
        // There is no folder to descend into if its contents were not saved. An unsaved folder that is in
        // the way is moved aside whole.
        let is_unsaved = |side: Option<&Entry>| side.is_some_and(|entry| entry.kind.is_unsaved());
        if !sides.all().into_iter().flatten().any(Entry::is_folder)
            || is_unsaved(before)
            || is_unsaved(chosen)
        {
            return Ok(chosen.cloned());
        }
        if chosen.is_some_and(|chosen| !chosen.is_folder()) && is_alike(chosen, now) {
            return self.keep_whole(path, sides, KeptBecause::ChangedSince);
        }

        let trees = sides.try_map(|side| Tree::within(side, self.objects))?;
        let trees = trees.as_ref();
        self.unvetted.enter(path, trees.before)?;
        let is_git = path.ends_with(".git")
            || trees.all().iter().any(|tree| is_git_folder(|name| tree.get(name).is_some()));
        let inner_git = is_git.then(|| self.repositories.enter(path, sides)).transpose()?;
        if let Some(why) = self.hold(path, sides, git) {
            return self.keep_whole(path, sides, why);
        }
        let inner = self.entries(path, trees, inner_git.as_ref().or(git))?;

        let folder = match chosen {
            Some(chosen) if chosen.is_folder() => chosen,
            _ if inner.entries().is_empty() => return Ok(chosen.cloned()),
            Some(_) if !self.mode.keeps_users_changes() => return Ok(chosen.cloned()),
            _ => {
                self.kept.extend(chosen.map(|_| (path.into(), KeptBecause::Occupied)));
                let folders = [now, before].into_iter().flatten().find(|entry| entry.is_folder());
                folders.ok_or(io::ErrorKind::InvalidData)?
            }
        };
        Ok(Some(Entry { id: inner.save(self.objects)?, ..folder.clone() }))
    }

    /// What is to be at `path`, leaving aside what is in it.
    fn choose<'e>(
        &mut self,
        path: &Path,
        sides: Sides<Option<&'e Entry>>,
        git: Option<&GitFolder>,
    ) -> io::Result<Option<&'e Entry>> {
        let Sides { before, after, now } = sides;
        let kinds = sides.map(|side| side.map(|entry| entry.kind));
        if self.mode == RevertMode::Resumed {
            let is_half_done = now.is_none() && kinds.before != kinds.after
                || kinds.now == Some(EntryKind::Folder) && [kinds.before, kinds.after].contains(&kinds.now);
            return Ok(if is_half_done || is_alike(after, now) { before } else { now });
        }
        if is_alike(before, after) || is_alike(before, now) {
            return Ok(now);
        }
        if git.is_some_and(
            |git| if before.is_some() { git.never_writes(path) } else { git.never_removes(path) },
        ) {
            return Ok(now);
        }
        let is_as_left = self.repositories.is_as_left(path, after, now, git)?;
        let why = match (kinds.before, kinds.now) {
            (Some(EntryKind::UnsavedFile | EntryKind::UnsavedFolder | EntryKind::Special), _) => {
                let why = if before.is_some_and(Entry::is_built) {
                    KeptBecause::NotRebuilt
                } else {
                    KeptBecause::Lost
                };
                self.kept.extend((kinds.before != Some(EntryKind::Special)).then(|| (path.into(), why)));
                return Ok(now.filter(|_| !(is_as_left && kinds.now == Some(EntryKind::Link))));
            }
            (None, Some(kind)) if kind.is_unsaved() => KeptBecause::NotCovered,
            _ if !is_as_left && self.mode.keeps_users_changes() => {
                if index::is_only_refreshed(path, before, after, self.objects)? {
                    return Ok(now);
                }
                match git.filter(|git| git.inner(path) == Path::new("index")) {
                    Some(_) => self.repositories.why_index_is_kept(path)?,
                    None => KeptBecause::ChangedSince,
                }
            }
            _ => match before {
                Some(entry) if self.unvetted.is_unvetted(path, entry, git) => {
                    KeptBecause::Unvetted(self.objects.as_file(entry.id)?)
                }
                _ => return Ok(before),
            },
        };
        self.kept.insert(path.into(), why);
        Ok(now)
    }

    /// Why `path` stays as it is now, with all that is in it.
    fn hold(
        &self,
        path: &Path,
        Sides { before, after, .. }: Sides<Option<&Entry>>,
        git: Option<&GitFolder>,
    ) -> Option<KeptBecause> {
        if !self.mode.keeps_users_changes() {
            return None;
        }
        // The jail can move a masked file's folder away, and put a file of its own under the old name.
        let was_moved =
            before.is_some_and(|it| !it.is_folder() && self.moved_inodes.contains(&it.stamp.inode));
        let is_unwritable = self.record.scope.unwritable.iter().any(|it| it == path);
        // Git objects are only ever added, so it does not matter whose they are.
        let is_object = git.is_some_and(|git| git.holds_objects(path));
        let is_unsure = path.ancestors().any(|it| self.unsure.contains(it))
            && !self.pushed.iter().any(|it| it.starts_with(path));
        match self.repositories.hold(path) {
            _ if is_unwritable && after.is_some() && !was_moved => Some(KeptBecause::NotTheTasks),
            why @ Some(KeptBecause::OtherWorktree | KeptBecause::SharedRef) => why,
            _ if !is_object && self.shared.contains(path) => Some(KeptBecause::Shared),
            _ if !is_object && is_unsure => Some(KeptBecause::Unsure),
            why => why,
        }
    }

    fn keep_whole(
        &mut self,
        path: &Path,
        sides: Sides<Option<&Entry>>,
        why: KeptBecause,
    ) -> io::Result<Option<Entry>> {
        let differs_from =
            |other| tree::changes_at(path, sides.before, other, self.objects).map(|it| !it.is_empty());
        if differs_from(sides.after)? && differs_from(sides.now)? {
            self.kept.insert(path.into(), why);
        }
        Ok(sides.now.cloned())
    }
}
