//! Which changes are refused, and how that is put.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use autohand_sandbox::{Change, Question};

use super::cases::AffectedRoot;
use super::exposure::Hazard;
use super::pending::PendingNote;
use super::roots::{KnownRoot, Ownership};
use super::rules::GuardedKind;
use super::view::{FileKind, View, is_same_place};
use super::{Guard, users_config};
use crate::base::files;
use crate::base::scrub::git;

/// A change that was not made, for the user and the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct GuardRefusal {
    pub path: PathBuf,
    pub kind: GuardedKind,
    pub reason: String,
}

impl Guard {
    /// Fails an `open` that nothing written could make good, so that a shell's redirection fails too.
    pub(super) fn refuse_hopeless(
        &mut self,
        case: &AffectedRoot,
        path: &Path,
        appends: bool,
    ) -> io::Result<()> {
        let kind = case.after.files.iter().find(|(file, _)| is_same_place(file, path)).map(|(_, kind)| *kind);
        let Some(kind) =
            kind.filter(|_| case.standing != Ownership::Throwaway && !self.territory.lifts(&case.root, path))
        else {
            return Ok(());
        };
        let scope = self.scope_of(path, &case.root, case.standing);
        let is_hopeless = match kind {
            GuardedKind::Config => {
                case.standing == Ownership::User && (appends || case.after.git_folder_holding(path).is_some())
            }
            GuardedKind::Hook | GuardedKind::Settings if appends => true,
            GuardedKind::Hook | GuardedKind::Settings
                if !path.exists() && self.namesakes(path, kind, &scope).is_empty() =>
            {
                let is_checked_out =
                    case.after.git_folder_holding(path).is_none() && self.read_history_for(path);
                !(self.versions.has_any(&scope) && (is_checked_out || scope.is_some()))
            }
            _ => false,
        };
        if is_hopeless { Err(refusal(path, kind, reason_for(kind, None))) } else { Ok(()) }
    }

    pub(super) fn refuse_if_due(&self, case: &AffectedRoot, change: &Change, view: &View) -> io::Result<()> {
        let AffectedRoot { root, standing, before, after, .. } = case;
        let target: &Path = change.target();
        // What is planted is taken out later, which must never happen to a file that the jail may not touch.
        let is_limited = |path: &Path| view.present_path(path).is_some_and(|path| self.is_limited(&path));
        let is_tolerated = |it: &Hazard| {
            (*standing == Ownership::Throwaway || it.kind == GuardedKind::Steps) && !is_limited(&it.path)
        };
        if let Some(Hazard { kind, path, part }) = after.unaccepted.iter().find(|it| !is_tolerated(it)) {
            let reason = reason_for(*kind, part.as_deref());
            let reason = if path == target {
                reason
            } else {
                format!("git would then use {}, and {reason}", path.display())
            };
            return Err(refusal(target, *kind, reason));
        } else if *standing == Ownership::Throwaway {
            return Ok(());
        } else if after.open_leads.difference(&before.open_leads).any(|it| self.pending.has_planted_in(it)) {
            return Err(refusal(
                target,
                GuardedKind::Index,
                "it could lead git to a throwaway repository's hooks".into(),
            ));
        } else if *standing == Ownership::Made || before.git_folder.is_none() {
            return Ok(());
        }
        let leaving = if let Change::Remove(path) = change { Some(path) } else { change.source() };
        let is_going =
            leaving.is_some_and(|path| before.is_touched_by(path) && !matches!(change, Change::Link { .. }));
        let is_own_config =
            |path: &Path| self.territory.git_folder.as_ref().is_some_and(|it| it.join("config") == path);
        // `rm -r` may come to `objects` or `refs` first.
        let is_deleted = matches!(change, Change::Remove(_))
            && after.git_folder.is_none()
            && !before.files.keys().any(|it| self.stand_ins.contains_key(it) || is_own_config(it));
        let objection = if is_deleted {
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
            users_config::objection(
                &before.entries,
                &after.entries,
                added.map_or(&[], |it| it),
                &is_new_branch,
            )
        };
        objection.map_or(Ok(()), |reason| Err(refusal(target, GuardedKind::Config, reason)))
    }

    /// It would keep a hook or a config from being put back.
    pub(super) fn refuse_folder_for_displaced(&self, change: &Change, after: &View) -> io::Result<()> {
        let notes = self.pending.due(|note| Path::new(&note.path).starts_with(change.target()));
        let is_blocked = |note: &&PendingNote| {
            note.missing().is_some() && matches!(after.shape(note.path.as_ref()), Ok(Some(FileKind::Folder)))
        };
        notes.iter().find(is_blocked).map_or(Ok(()), |PendingNote { path, kind, .. }| {
            Err(refusal(path.as_ref(), *kind, reason_for(*kind, None)))
        })
    }

    /// A mode adds nothing that was not judged when it came, but it can switch a hook.
    pub(super) fn refuse_switching_hooks(&self, path: &Path, mode: u32) -> io::Result<()> {
        let is_hook = |it: &KnownRoot| {
            let holds_it = |(place, kind): (&PathBuf, &GuardedKind)| {
                *kind == GuardedKind::Hook && path.starts_with(place)
            };
            it.standing == Ownership::User
                && it.reach.places.iter().any(holds_it)
                && it.reach.git_folder_holding(path).is_some()
                && it.reach.files.keys().any(|file| file.starts_with(path))
        };
        let is_rewritten = !self.pending.due(|note| note.path == path && note.displaced.is_some()).is_empty();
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

    /// The user's git renames whatever is at its lock's name into place, so nothing may be slipped there.
    pub(super) fn refuse_others_locks(
        &self,
        question: &Question,
        cases: &[AffectedRoot],
        after: &View,
    ) -> io::Result<()> {
        let Question { change, created, .. } = question;
        for case in cases.iter().filter(|case| case.standing != Ownership::Throwaway) {
            let locked = case.after.places.iter().filter(|(_, kind)| {
                matches!(kind, GuardedKind::Config | GuardedKind::Index | GuardedKind::Steps)
            });
            for (lock, kind) in locked.map(|(place, kind)| (place.with_added_extension("lock"), *kind)) {
                let is_it = |path: &Path| is_same_place(path, &lock);
                let is_others = change
                    .paths()
                    .any(|it| is_it(it) && lock.symlink_metadata().is_ok() && !created.contains(it));
                let arrives = change.source().is_some()
                    && files::below_in_any_case(&lock, change.target()).is_some()
                    && after.shape(&lock)?.is_some();
                if is_others || arrives && case.standing == Ownership::User {
                    return Err(refusal(&lock, kind, "it is the lock of a git outside this jail".into()));
                }
            }
        }
        Ok(())
    }
}

pub fn reason_for(kind: GuardedKind, part: Option<&[u8]>) -> String {
    let setting = part.filter(|_| kind == GuardedKind::Config).and_then(|part| git::parse(part).ok()?.pop());
    match (kind, setting) {
        (GuardedKind::Config, Some(entry)) => {
            format!("{} is not known to be harmless", users_config::name_of(&entry))
        }
        (GuardedKind::Config, None) => "only git may change it, and only in harmless ways".into(),
        (GuardedKind::Hook | GuardedKind::Settings, _) => {
            "it may only hold what you put there, or have committed".into()
        }
        _ => "it would lead git to a place that is not guarded".into(),
    }
}

pub fn refusal(path: &Path, kind: GuardedKind, reason: String) -> io::Error {
    io::Error::other(GuardRefusal { path: path.into(), kind, reason })
}
