//! Answers the supervisor by one rule: a change may add nothing to what the host would run.
//!
//! [`affected`](super::affected) works out what a change adds, and [`checks`](super::checks) whether to
//! refuse it.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use autohand_sandbox::{Attributed, Change, Decision, Question, Renewal};

use super::area::Zone;
use super::known::{AffectedRoot, Ownership};
use super::refusal::{GuardRefusal, refusal};
use super::rewrite::Rewrite;
use super::rules::GuardedKind;
use super::view::{Contents, FileKind, MAX_BYTES, View, is_same_place};
use super::{Guard, replace, users_config};
use crate::base::files::{self, FileId};

/// For each command, until they are taken.
const MAX_REFUSALS: usize = 64;

impl Guard {
    /// Hold [`Self::lock_exclusive`] from here until [`Self::changed`] has been given the affected roots.
    pub fn decide(&mut self, question: &Question, staged: Option<&File>) -> (Decision, Vec<AffectedRoot>) {
        let mut affected = Vec::new();
        let decision = self.judge(question, staged, &mut affected).unwrap_or_else(|error| {
            let errno = error.raw_os_error().filter(|errno| *errno != nix::libc::EACCES);
            let refusal = error.downcast::<GuardRefusal>().unwrap_or_else(|error| GuardRefusal {
                path: question.change.target().to_path_buf(),
                kind: GuardedKind::Pointer,
                reason: format!("what git would make of it cannot be checked: {error}"),
            });
            if let Some((kind, was, folder)) = self.removed.remove(&refusal.path) {
                // The command removed the old file, and is now refused the new one. The old one is put back
                // when it ends.
                let _ = self.pending.note_displaced(&refusal.path, kind, was, &folder, question.command);
            }
            if errno.is_none() && !matches!(question.change, Change::Write { is_complete: false, .. }) {
                let command = question.command;
                self.refusals
                    .retain(|earlier| earlier.command != command || earlier.what.path != refusal.path);
                if self.refusals.iter().filter(|earlier| earlier.command == command).count() < MAX_REFUSALS {
                    self.refusals.push(Attributed { command, what: refusal });
                }
            }
            affected.clear();
            Decision::Fail(errno.unwrap_or(nix::libc::EPERM))
        });
        (decision, affected)
    }

    fn judge(
        &mut self,
        question: &Question,
        staged: Option<&File>,
        affected: &mut Vec<AffectedRoot>,
    ) -> io::Result<Decision> {
        let Question { change, command, .. } = question;
        let target: &Path = change.target();
        self.catch_up();
        self.pending.look_for_others();
        change.paths().for_each(|path| self.discover_around(path));
        change.paths().try_for_each(|path| self.read_history_before(path))?;
        if let Change::SetMode { mode, .. } = change {
            return self.refuse_switching_hooks(target, *mode).map(|()| Decision::Proceed);
        }
        let written = self.written(change, staged)?;
        let (is_carried_over, after) = (written.is_some() && staged.is_none(), View::after(change, written));
        // A config that is removed and written anew is one change.
        let removed = self.pending.matching(|note| note.kind == GuardedKind::Config && note.path == target);
        let before =
            View::with_files(removed.iter().filter_map(|it| Some((target.into(), it.missing()?.clone()))));

        let already_guarded = self.examine(change, &before, &after, None, affected)?;
        self.refuse_others_locks(question, affected, &after)?;
        self.refuse_folder_for_displaced(change, &after)?;
        let is_guarded = |path: &Path| {
            affected.iter().any(|it| it.after.files.keys().any(|file| is_same_place(file, path)))
        };
        if let Change::Open { appends, .. } = change
            && is_guarded(target)
        {
            return affected
                .iter()
                .try_for_each(|affected_root| {
                    self.refuse_open_if_nothing_could_pass(affected_root, target, *appends)
                })
                .map(|()| Decision::Stage);
        }
        affected.iter().try_for_each(|affected_root| self.refuse_if_unsafe(affected_root, change, &after))?;

        for affected_root in affected.iter() {
            affected_root
                .after
                .unaccepted
                .iter()
                .try_for_each(|hazard| self.pending.note_planted(hazard, &after, *command))?;
            self.remember_displaced(affected_root, change, *command)?;
        }
        let is_copied = matches!(change, Change::Link { from, .. } if is_guarded(from) || is_guarded(target));
        if is_carried_over {
            // Written in place: a new inode would detach the stand-in's bind mount, and show the token.
            self.rewrite_beside_stand_in(target, after.contents(target)?.blob())?;
        } else if staged.is_some() || is_copied && after.shape(target)? == Some(FileKind::File) {
            let modified = staged.map(|file| file.metadata()?.modified()).transpose()?;
            replace::put(target, &*after.contents(target)?, modified)?;
        }
        let is_done = is_carried_over || staged.is_some() || is_copied && target.is_file();
        self.renew_inodes(affected, already_guarded, &after, is_done.then_some(target))?;
        Ok(if is_done { Decision::Done } else { Decision::Proceed })
    }

    /// The new contents, if they come from a staged file or from git's edit of a scrubbed stand-in.
    fn written(&self, change: &Change, staged: Option<&File>) -> io::Result<Option<Contents>> {
        let target: &Path = change.target();
        if let Some(file) = staged {
            let metadata = file.metadata()?;
            let too_large =
                || refusal(target, GuardedKind::Hook, format!("it is larger than {} MiB", MAX_BYTES >> 20));
            let mut bytes =
                vec![0; Some(metadata.len()).filter(|it| *it <= MAX_BYTES).ok_or_else(too_large)? as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(Some(Contents::File { bytes, mode: metadata.mode() & 0o777 }));
        }
        let Change::Move { from, .. } = change else { return Ok(None) };
        if !self.stand_ins.contains_key(target) {
            return Ok(None);
        }
        let carried = users_config::carry_over(&files::read(target)?, &files::read(from)?);
        let bytes = carried.map_err(|_| refusal(target, GuardedKind::Config, "it does not parse".into()))?;
        Ok(Some(Contents::File { bytes, mode: 0o600 }))
    }

    /// Remembers the guarded files that the change removes, so that the jail may write the same bytes again,
    /// or they can be put back.
    fn remember_displaced(
        &mut self,
        affected_root: &AffectedRoot,
        change: &Change,
        command: Option<u32>,
    ) -> io::Result<()> {
        let links = affected_root
            .before
            .accepted
            .iter()
            .filter(|it| it.part.is_none())
            .map(|it| (&it.path, &it.kind));
        let configs =
            affected_root.before.files.iter().filter(|(_, kind)| {
                **kind == GuardedKind::Config && affected_root.ownership == Ownership::User
            });
        let is_taken = |path: &Path| {
            affected_root.ownership != Ownership::Throwaway && change.paths().any(|it| path.starts_with(it))
        };
        // A file also stops being guarded when the symlink or the config that named it is removed.
        let is_going = |path: &Path| {
            is_taken(path)
                || affected_root.ownership == Ownership::User && !affected_root.after.is_touched_by(path)
        };
        for (path, kind) in links.chain(configs).filter(|(path, _)| is_going(path)) {
            let Ok(was) = Contents::of(path) else { continue };
            let git_folder = affected_root
                .before
                .git_folder_holding(path)
                .filter(|_| affected_root.ownership == Ownership::User);
            if (*kind != GuardedKind::Config || git_folder.is_none())
                && !affected_root.root.is_lifted_at(path, &self.area)
            {
                self.versions
                    .learn(self.scope_of(path, &affected_root.root, affected_root.ownership), was.blob());
            }
            if !is_taken(path) {
                continue;
            }
            // An installer removes a hook before it writes it again, so that cannot be refused.
            let stays = *kind == GuardedKind::Config && affected_root.after.files.contains_key(path);
            if let Some(folder) =
                git_folder.filter(|folder| !stays && !is_taken(folder) && *kind != GuardedKind::Index)
            {
                self.pending.note_displaced(path, *kind, was, folder, command)?;
            } else if git_folder.is_none() && !affected_root.after.files.contains_key(path) {
                let folder = affected_root.root.worktree().unwrap_or(affected_root.root.path());
                self.removed.insert(path.clone(), (*kind, was, folder.into()));
            }
        }
        Ok(())
    }

    /// Gives each newly guarded file a new inode, since a command may still hold the old one open or have a
    /// hard link to it.
    fn renew_inodes(
        &mut self,
        affected: &[AffectedRoot],
        mut guarded: HashSet<PathBuf>,
        after: &View,
        done: Option<&Path>,
    ) -> io::Result<()> {
        for file in affected
            .iter()
            .flat_map(|affected_root| affected_root.after.files.keys())
            .filter(|file| Some(&***file) != done)
        {
            let Some(present) = after.present_path(file).filter(|it| guarded.insert(it.clone())) else {
                continue;
            };
            if self.area.zone(&present) != Zone::Outside && !self.is_restricted(&present) {
                // Git compares its index's time with those of the files.
                let old = present.metadata()?;
                replace::put(&present, &*after.contents(file)?, old.modified().ok())?;
                let new = present.symlink_metadata()?;
                self.rewritten.push(Rewrite { copied: Some((&old).into()), written: (&new).into() });
                self.renewals.push(Renewal { device: old.dev(), old: (&old).into(), new: (&new).into() });
            }
        }
        Ok(())
    }

    pub(super) fn is_restricted(&self, path: &Path) -> bool {
        self.area.zone(path) == Zone::Changeable && !self.area.asked.can_write(path).is_allowed()
            || FileId::of(path).is_some_and(|file| self.masked.contains(&file))
    }
}
