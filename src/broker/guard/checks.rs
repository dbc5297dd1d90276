//! The checks that can refuse a change.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Change, Question};

use super::exposure::Hazard;
use super::known::{AffectedRoot, KnownRoot, Ownership};
use super::pending::PendingNote;
use super::refusal::{reason_for, refusal};
use super::rules::GuardedKind;
use super::view::{FileKind, View, is_same_place};
use super::{Guard, users_config};

impl Guard {
    /// Refuses the `open` itself if no contents could be accepted. A shell sees a failed `open`, but never a
    /// failed `close`.
    pub(super) fn refuse_open_if_nothing_could_pass(
        &mut self,
        affected_root: &AffectedRoot,
        path: &Path,
        appends: bool,
    ) -> io::Result<()> {
        let kind = affected_root
            .after
            .files
            .iter()
            .find(|(file, _)| is_same_place(file, path))
            .map(|(_, kind)| *kind);
        let Some(kind) = kind.filter(|_| {
            affected_root.ownership != Ownership::Throwaway
                && !affected_root.root.is_lifted_at(path, &self.area)
        }) else {
            return Ok(());
        };
        let scope = self.scope_of(path, &affected_root.root, affected_root.ownership);
        let nothing_could_pass = match kind {
            GuardedKind::Config => {
                affected_root.ownership == Ownership::User
                    && (appends || affected_root.after.git_folder_holding(path).is_some())
            }
            GuardedKind::Hook | GuardedKind::Settings if appends => true,
            GuardedKind::Hook | GuardedKind::Settings
                if !path.exists() && self.users_files_like(path, kind, &scope).is_empty() =>
            {
                let is_checked_out =
                    affected_root.after.git_folder_holding(path).is_none() && self.read_history_for(path);
                !(self.versions.has_any(&scope) && (is_checked_out || scope.is_some()))
            }
            _ => false,
        };
        if nothing_could_pass { Err(refusal(path, kind, reason_for(kind, None))) } else { Ok(()) }
    }

    pub(super) fn refuse_if_unsafe(
        &self,
        affected_root: &AffectedRoot,
        change: &Change,
        view: &View,
    ) -> io::Result<()> {
        let AffectedRoot { root, ownership, before, after, .. } = affected_root;
        let target: &Path = change.target();
        // A tolerated hazard is removed when its command ends, and a restricted file must never be removed
        // that way.
        let is_restricted =
            |path: &Path| view.present_path(path).is_some_and(|path| self.is_restricted(&path));
        let is_tolerated = |it: &Hazard| {
            (*ownership == Ownership::Throwaway || it.kind == GuardedKind::Steps) && !is_restricted(&it.path)
        };
        if let Some(Hazard { kind, path, part }) = after.unaccepted.iter().find(|it| !is_tolerated(it)) {
            let reason = reason_for(*kind, part.as_deref());
            let reason = if path == target {
                reason
            } else {
                format!("git would then use {}, and {reason}", path.display())
            };
            return Err(refusal(target, *kind, reason));
        } else if *ownership == Ownership::Throwaway {
            return Ok(());
        } else if after
            .entered_folders
            .difference(&before.entered_folders)
            .any(|it| self.pending.has_planted_in(it))
        {
            return Err(refusal(
                target,
                GuardedKind::Index,
                "it could lead git to a throwaway repository's hooks".into(),
            ));
        } else if *ownership == Ownership::Made || before.git_folder.is_none() {
            return Ok(());
        }
        let leaving = if let Change::Remove(path) = change { Some(path) } else { change.source() };
        let is_going =
            leaving.is_some_and(|path| before.is_touched_by(path) && !matches!(change, Change::Link { .. }));
        let is_own_config =
            |path: &Path| self.area.git_folder.as_ref().is_some_and(|it| it.join("config") == path);
        // `rm -r` may remove `objects` or `refs` before the config, which ends the repository.
        let is_deleted = matches!(change, Change::Remove(_))
            && after.git_folder.is_none()
            && !before.files.keys().any(|it| self.stand_ins.contains_key(it) || is_own_config(it));
        let reason_to_refuse = if is_deleted {
            None
        } else if is_going && !after.files.contains_key(target) {
            leaving.filter(|it| is_own_config(it)).map(|_| "it is your repository's config".into())
        } else if after.git_folder_holding(target).is_none()
            && view.contents(target).is_ok_and(|it| self.versions.has(&None, it.blob()))
        {
            // Git has checked out another version of an included config.
            None
        } else {
            let is_new_branch =
                |name: &[u8]| root.worktree().is_some_and(|it| self.versions.is_new_branch(it, name));
            let added = before.common_folder.as_ref().and_then(|it| self.added_settings.get(it));
            users_config::reason_to_refuse(
                &before.entries,
                &after.entries,
                added.map_or(&[], |it| it),
                &is_new_branch,
            )
        };
        reason_to_refuse.map_or(Ok(()), |reason| Err(refusal(target, GuardedKind::Config, reason)))
    }

    /// A folder in the place of a removed hook or config would keep that file from being put back.
    pub(super) fn refuse_folder_for_displaced(&self, change: &Change, after: &View) -> io::Result<()> {
        let notes = self.pending.matching(|note| Path::new(&note.path).starts_with(change.target()));
        let is_blocked = |note: &&PendingNote| {
            note.missing().is_some() && matches!(after.shape(note.path.as_ref()), Ok(Some(FileKind::Folder)))
        };
        notes.iter().find(is_blocked).map_or(Ok(()), |PendingNote { path, kind, .. }| {
            Err(refusal(path.as_ref(), *kind, reason_for(*kind, None)))
        })
    }

    /// `chmod` adds no contents, but it can switch a hook on or off.
    pub(super) fn refuse_switching_hooks(&self, path: &Path, mode: u32) -> io::Result<()> {
        let is_hook = |it: &KnownRoot| {
            let holds_it = |(place, kind): (&PathBuf, &GuardedKind)| {
                *kind == GuardedKind::Hook && path.starts_with(place)
            };
            it.ownership == Ownership::User
                && it.exposure.places.iter().any(holds_it)
                && it.exposure.git_folder_holding(path).is_some()
                && it.exposure.files.keys().any(|file| file.starts_with(path))
        };
        let is_rewritten =
            !self.pending.matching(|note| note.path == path && note.displaced.is_some()).is_empty();
        if (path.metadata()?.mode() ^ mode) & 0o500 != 0 && !is_rewritten && self.roots.values().any(is_hook)
        {
            return Err(refusal(
                path,
                GuardedKind::Hook,
                "that would switch a hook of yours on or off".into(),
            ));
        }
        Ok(())
    }

    /// Git saves a file by renaming `NAME.lock` onto it. So a jail must not touch a lock file that the user's
    /// git holds.
    pub(super) fn refuse_others_locks(
        &self,
        question: &Question,
        affected: &[AffectedRoot],
        after: &View,
    ) -> io::Result<()> {
        let Question { change, created, .. } = question;
        for affected_root in
            affected.iter().filter(|affected_root| affected_root.ownership != Ownership::Throwaway)
        {
            let locked = affected_root.after.places.iter().filter(|(_, kind)| {
                matches!(kind, GuardedKind::Config | GuardedKind::Index | GuardedKind::Steps)
            });
            for (lock, kind) in locked.map(|(place, kind)| (place.with_added_extension("lock"), *kind)) {
                let is_it = |path: &Path| is_same_place(path, &lock);
                let is_others = change
                    .paths()
                    .any(|it| is_it(it) && lock.symlink_metadata().is_ok() && !created.contains(it));
                let arrives = change.source().is_some()
                    && autohand_sandbox::below_in_any_case(&lock, change.target()).is_some()
                    && after.shape(&lock)?.is_some();
                if is_others || arrives && affected_root.ownership == Ownership::User {
                    return Err(refusal(&lock, kind, "it is the lock of a git outside this jail".into()));
                }
            }
        }
        Ok(())
    }
}
