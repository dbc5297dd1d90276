//! Keeps the stand-ins and git's index in step.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::{Policy, Program};

use super::contents::is_checkout_of;
use super::{InGit, Mask, MaskState, Masks, Phase};
use crate::base::files::{self, FileStamp};

impl Masks {
    /// Commands to run in the jail, each with its folder, so that git takes the stand-ins of tracked files as
    /// unchanged. Otherwise `git reset --hard` would try to write them.
    pub fn index_refreshes(&self, asked: &Policy) -> Vec<(Program, PathBuf)> {
        let is_writable =
            self.folders.first().is_some_and(|workspace| asked.can_write(workspace).is_allowed());
        let refresh = |(file, mask): (&PathBuf, &Mask)| match mask.in_git {
            _ if !is_writable || self.granted.contains_key(file) => None,
            InGit::Committed => self.git.refresh(file, false),
            InGit::Fitted { .. } => self.git.refresh(file, true),
            InGit::New => None,
        };
        self.masked().filter_map(refresh).collect()
    }

    /// Takes the indexes as they are now. Returns whether one has changed since the last call.
    pub fn note_indexes(&mut self) -> bool {
        let now = self.indexes.keys().map(|index| (index.clone(), FileStamp::of(index))).collect();
        std::mem::replace(&mut self.indexes, now) != self.indexes
    }

    /// If the user has committed a masked file, its stand-in follows.
    /// Returns whether any masked file is committed.
    pub fn follow_commits(&mut self) -> Result<bool> {
        let (mut staged, _) = self.git.staged(&Vec::from_iter(self.masked().map(|(path, _)| path.as_path())));
        let committed = self.git.contents("HEAD", &Vec::from_iter(staged.keys().map(PathBuf::as_path)));
        let is_any = !committed.is_empty();
        for (path, blob) in committed {
            let (shown, in_git) = self.committed_stand_in(&path, blob);
            if let Some((_, MaskState::Masked(mask))) = self.files.get_mut(&path) {
                (mask.in_git, mask.staged) = (in_git, staged.remove(&path));
                self.store.write(&mask.stand_in, &shown)?;
            }
        }
        Ok(is_any)
    }

    pub(super) fn find_indexes(&mut self) {
        let indexes =
            self.masked().filter_map(|(path, _)| Some(self.git.git_folder_for(path)?.join("index")));
        let stamp =
            |index: &PathBuf| self.indexes.get(index).copied().unwrap_or_else(|| FileStamp::of(index));
        self.indexes = BTreeMap::from_iter(indexes.map(|index| (stamp(&index), index)).map(|(a, b)| (b, a)));
    }

    /// Unstages masked files that got past the filter, since `git commit -a` would publish their real contents.
    /// `version` counts the jail's writes to an index. It is `None` without a supervisor.
    pub fn keep_out_of_index(&mut self, version: Option<u64>, phase: Phase, notices: &mut Vec<String>) {
        if phase == Phase::BeforeAnyCommand || version == Some(self.index_version) {
            return;
        }
        let (mut now, failure) =
            self.git.staged(&Vec::from_iter(self.masked().map(|(path, _)| path.as_path())));
        if let Some(error) = failure {
            let advice = "Look at `git status` before your next commit";
            return notices
                .push(format!("cannot see whether a masked file got into git's index: {error:#}. {advice}"));
        }
        let (mut is_settled, mut taken_out) = (true, Vec::new());
        for (path, (_, state)) in &mut self.files {
            let MaskState::Masked(Mask { in_git, staged, .. }) = state else { continue };
            let found = now.remove(path);
            // Only the user can have added the real contents.
            let is_users =
                || self.git.contents("", &[path]).values().any(|contents| is_checkout_of(contents, path));
            // A checkout goes on when it cannot write the file. Only the user knows which version is wanted.
            if *in_git != InGit::New {
                let has_changed = std::mem::replace(staged, found.clone()) != found;
                notices.extend((has_changed && !self.granted.contains_key(path) && !is_users()).then(|| {
                    format!(
                        "git's index entry for {} has changed, and the masked file itself has not. Look at \
                         `git status` and `git diff` before your next commit",
                        path.display()
                    )
                }));
                continue;
            }
            if found.is_none() || found == *staged || is_users() {
                *staged = found;
                continue;
            }
            let undone = self.git.set_staged(path, staged.as_deref());
            is_settled &= undone.is_ok();
            taken_out.push((path.clone(), undone));
        }
        notices.extend(taken_out.into_iter().map(|(path, undone)| self.index_notice(&path, undone)));
        self.index_version = version.filter(|_| is_settled).unwrap_or(self.index_version);
    }

    fn index_notice(&self, file: &Path, undone: Result<()>) -> String {
        let mut notice =
            format!("{} is hidden from the jail, and its stand-in got into git's index. ", file.display());
        notice += &match undone {
            Ok(()) => "It was taken out again".into(),
            Err(error) => {
                format!(
                    "It could not be taken out ({error:#}): run `git rm --cached` on it before you commit"
                )
            }
        };
        // A checkout would put the stand-in in the real file's place.
        if !self.git.contents("HEAD", &[file]).is_empty() {
            notice += ", but it was also committed. Commit its removal (`git commit --amend`) before any checkout or reset";
            if let Ok(kept) = self.back_up(file) {
                notice += &format!(". A copy of the real file is {}", kept.display());
            }
        }
        notice
    }

    fn back_up(&self, file: &Path) -> std::io::Result<PathBuf> {
        let kept = self.store.new_quarantine()?.join(file.file_name().unwrap_or_default());
        let mut copy = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&kept)?;
        copy.write_all(&files::read(file)?).map(|()| kept)
    }
}
