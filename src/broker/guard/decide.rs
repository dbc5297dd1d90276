//! The one rule: a change may add nothing to what the host would run.
//!
//! [`cases`](super::cases) works out what a change adds, and [`refusals`](super::refusals) which of that
//! may not be. This carries out the answer.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use autohand_sandbox::{Attributed, Change, Decision, Question};

use super::cases::AffectedRoot;
use super::refusals::{GuardRefusal, refusal};
use super::roots::Ownership;
use super::rules::GuardedKind;
use super::scope::Zone;
use super::view::{Contents, FileKind, MAX_BYTES, View, is_same_place};
use super::{Guard, quarantine, users_config};
use crate::base::files::{self, FileId};

/// For each command, until they are taken.
const MAX_REFUSALS: usize = 64;

impl Guard {
    /// No jail may change anything from now until [`Self::changed`], which takes the cases.
    pub fn decide(&mut self, question: &Question, staged: Option<&File>) -> (Decision, Vec<AffectedRoot>) {
        let mut cases = Vec::new();
        let decision = self.judge(question, staged, &mut cases).unwrap_or_else(|error| {
            let errno = error.raw_os_error().filter(|errno| *errno != nix::libc::EACCES);
            let refusal = error.downcast::<GuardRefusal>().unwrap_or_else(|error| GuardRefusal {
                path: question.change.target().to_path_buf(),
                kind: GuardedKind::Pointer,
                reason: format!("what git would make of it cannot be checked: {error}"),
            });
            if let Some((kind, was, folder)) = self.removed.remove(&refusal.path) {
                // The command has lost the old file, and may not have its new one.
                let _ = self.pending.displace(&refusal.path, kind, was, &folder, question.command);
            }
            if errno.is_none() && !matches!(question.change, Change::Write { is_complete: false, .. }) {
                let command = question.command;
                self.refusals
                    .retain(|earlier| earlier.command != command || earlier.what.path != refusal.path);
                if self.refusals.iter().filter(|earlier| earlier.command == command).count() < MAX_REFUSALS {
                    self.refusals.push(Attributed { command, what: refusal });
                }
            }
            cases.clear();
            Decision::Fail(errno.unwrap_or(nix::libc::EPERM))
        });
        (decision, cases)
    }

    fn judge(
        &mut self,
        question: &Question,
        staged: Option<&File>,
        cases: &mut Vec<AffectedRoot>,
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
        let removed = self.pending.due(|note| note.kind == GuardedKind::Config && note.path == target);
        let before =
            View::with_files(removed.iter().filter_map(|it| Some((target.into(), it.missing()?.clone()))));

        let already_guarded = self.examine(change, &before, &after, None, cases)?;
        self.refuse_others_locks(question, cases, &after)?;
        self.refuse_folder_for_displaced(change, &after)?;
        let is_guarded =
            |path: &Path| cases.iter().any(|it| it.after.files.keys().any(|file| is_same_place(file, path)));
        if let Change::Open { appends, .. } = change
            && is_guarded(target)
        {
            return cases
                .iter()
                .try_for_each(|case| self.refuse_hopeless(case, target, *appends))
                .map(|()| Decision::Stage);
        }
        cases.iter().try_for_each(|case| self.refuse_if_due(case, change, &after))?;

        for case in cases.iter() {
            case.after
                .unaccepted
                .iter()
                .try_for_each(|hazard| self.pending.plant(hazard, &after, *command))?;
            self.keep_displaced(case, change, *command)?;
        }
        let is_copied = matches!(change, Change::Link { from, .. } if is_guarded(from) || is_guarded(target));
        if is_carried_over {
            // A new inode would take the stand-in's mount off, and show the token.
            self.rewrite_beside_stand_in(target, after.contents(target)?.blob())?;
        } else if staged.is_some() || is_copied && after.shape(target)? == Some(FileKind::File) {
            let modified = staged.map(|file| file.metadata()?.modified()).transpose()?;
            quarantine::put(target, &*after.contents(target)?, modified)?;
        }
        let is_done = is_carried_over || staged.is_some() || is_copied && target.is_file();
        self.renew_inodes(cases, already_guarded, &after, is_done.then_some(target))?;
        Ok(if is_done { Decision::Done } else { Decision::Proceed })
    }

    /// The contents that the change brings, where they are not simply another file's.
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

    /// Remembers what the change takes away, so that it may be written again, or be put back.
    fn keep_displaced(
        &mut self,
        case: &AffectedRoot,
        change: &Change,
        command: Option<u32>,
    ) -> io::Result<()> {
        let links = case.before.accepted.iter().filter(|it| it.part.is_none()).map(|it| (&it.path, &it.kind));
        let configs = case
            .before
            .files
            .iter()
            .filter(|(_, kind)| **kind == GuardedKind::Config && case.standing == Ownership::User);
        let is_taken = |path: &Path| {
            case.standing != Ownership::Throwaway && change.paths().any(|it| path.starts_with(it))
        };
        // Also what a link or a config that goes has led to.
        let is_going = |path: &Path| {
            is_taken(path) || case.standing == Ownership::User && !case.after.is_touched_by(path)
        };
        for (path, kind) in links.chain(configs).filter(|(path, _)| is_going(path)) {
            let Ok(was) = Contents::of(path) else { continue };
            let git_folder =
                case.before.git_folder_holding(path).filter(|_| case.standing == Ownership::User);
            if (*kind != GuardedKind::Config || git_folder.is_none())
                && !self.territory.lifts(&case.root, path)
            {
                self.versions.learn(self.scope_of(path, &case.root, case.standing), was.blob());
            }
            if !is_taken(path) {
                continue;
            }
            // An installer removes a hook before it writes it again, so that cannot be refused.
            let stays = *kind == GuardedKind::Config && case.after.files.contains_key(path);
            if let Some(folder) =
                git_folder.filter(|folder| !stays && !is_taken(folder) && *kind != GuardedKind::Index)
            {
                self.pending.displace(path, *kind, was, folder, command)?;
            } else if git_folder.is_none() && !case.after.files.contains_key(path) {
                let folder = case.root.worktree().unwrap_or(case.root.path());
                self.removed.insert(path.clone(), (*kind, was, folder.into()));
            }
        }
        Ok(())
    }

    /// A command may hold a file open that is about to be guarded, or have another name for it.
    fn renew_inodes(
        &self,
        cases: &[AffectedRoot],
        mut guarded: HashSet<PathBuf>,
        after: &View,
        done: Option<&Path>,
    ) -> io::Result<()> {
        for file in
            cases.iter().flat_map(|case| case.after.files.keys()).filter(|file| Some(&***file) != done)
        {
            let Some(present) = after.present_path(file).filter(|it| guarded.insert(it.clone())) else {
                continue;
            };
            if self.territory.zone(&present) != Zone::Outside && !self.is_limited(&present) {
                // Git compares its index's time with those of the files.
                quarantine::put(&present, &*after.contents(file)?, present.metadata()?.modified().ok())?;
            }
        }
        Ok(())
    }

    pub(super) fn is_limited(&self, path: &Path) -> bool {
        self.territory.zone(path) == Zone::Changeable && !self.territory.asked.can_write(path).is_allowed()
            || FileId::of(path).is_some_and(|file| self.masked.contains(&file))
    }
}
