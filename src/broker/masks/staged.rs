//! Keeps git in the jail from taking a stand-in for the real file.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::{Policy, Program};

use super::{InGit, MaskState, Masks, Phase, is_real};
use crate::base::files;

impl Masks {
    /// Commands to run in a new jail, each with its folder, so that git takes the stand-ins of
    /// tracked files as unchanged. Otherwise `git reset --hard` would try to write them.
    pub fn index_refreshes(&self, asked: &Policy) -> Vec<(Program, PathBuf)> {
        let is_writable =
            self.folders.first().is_some_and(|workspace| asked.can_write(workspace).is_allowed());
        let is_due = |state: &MaskState| {
            is_writable && matches!(state, MaskState::Masked { in_git: InGit::Committed, .. })
        };
        self.files
            .iter()
            .filter(|(_, state)| is_due(state))
            .filter_map(|(file, _)| self.git.refresh(file))
            .collect()
    }

    fn untracked(&self) -> impl Iterator<Item = &PathBuf> {
        let is_untracked =
            |state: &MaskState| matches!(state, MaskState::Masked { in_git: InGit::New { .. }, .. });
        self.files.iter().filter(move |(_, state)| is_untracked(state)).map(|(path, _)| path)
    }

    /// Has the jail's git ignore the untracked masked files, so that `git add -A`, `git clean` and `git stash
    /// -u` skip them.
    pub(super) fn ignore_in_git(&mut self) -> Result<()> {
        let names: BTreeSet<PathBuf> =
            self.untracked().filter_map(|path| path.file_name()).map(PathBuf::from).collect();
        if self.ignored_names.as_ref() == Some(&names) {
            return Ok(());
        }
        let mut patterns = self.user_excludes.clone();
        for name in names.iter().map(|name| name.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'))
        {
            patterns.push(b'\n');
            patterns.extend(name.iter().flat_map(|byte| [b'\\', *byte]));
        }
        self.ignored_names = Some(names);
        self.store.write(&self.store.folders.git_excludes(), &patterns)
    }

    /// Once a file is in the index, the user's next `git commit -a` publishes its real contents.
    /// `version` counts the jail's writes to an index. It is `None` without a supervisor.
    pub fn keep_out_of_index(&mut self, version: Option<u64>, phase: Phase, notices: &mut Vec<String>) {
        if phase == Phase::BeforeAnyCommand || version == Some(self.index_version) {
            return;
        }
        let mut now = self.git.staged(&self.untracked().map(PathBuf::as_path).collect::<Vec<_>>());
        let (mut is_settled, mut taken_out) = (true, Vec::new());
        for (path, state) in &mut self.files {
            let MaskState::Masked { in_git: InGit::New { staged }, .. } = state else { continue };
            let found = now.remove(path);
            // Only the user can have added the real contents, and taking an entry out harms nothing.
            let is_users = || self.git.contents("", &[path]).values().any(|contents| is_real(contents, path));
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
