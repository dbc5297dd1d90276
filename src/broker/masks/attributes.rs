//! Gives a masked file a filter of autohand's where git would otherwise store its stand-in as a change: if
//! git converts the file, as git-crypt's filter does, or the user has staged another version.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access};
use rustix::fs::{Mode, OFlags};

use super::staged::pattern_for;
use super::{InGit, Mask, Masks, contents};
use crate::base::files;
use crate::broker::path_rules::RestrictionList;
use crate::broker::profiles::MASK_FILTER;
use crate::broker::workspace;

impl Masks {
    /// What `file` is to read as, if `HEAD` has `blob` for it.
    pub(super) fn committed_stand_in(&self, file: &Path, blob: Vec<u8>) -> (Vec<u8>, InGit) {
        if self.git.converts(file) {
            // The index records a size, and the user's git takes any other as a change.
            let length = file.symlink_metadata().map_or(0, |it| it.len());
            return (contents::stand_in_of_length(length), InGit::Committed { is_filtered: true });
        }
        let is_filtered = self.git.contents("", &[file]).get(file) != Some(&blob);
        (blob, InGit::Committed { is_filtered })
    }

    /// Only `info/attributes` outranks a repository's `.gitattributes`, so that file gets a stand-in.
    pub(super) fn assign_filter(&self, restrictions: &mut RestrictionList) -> Result<()> {
        let mut lines = BTreeMap::<PathBuf, Vec<u8>>::new();
        let is_filtered = |(path, mask): &(&PathBuf, &Mask)| {
            mask.in_git == InGit::Committed { is_filtered: true } && !self.granted.contains_key(*path)
        };
        for (file, _) in self.masked().filter(is_filtered) {
            let Some((worktree, own)) = self.git.worktree_of(file).zip(self.git.git_folder_for(file)) else {
                continue;
            };
            let line = lines.entry(workspace::common_folder_of(&own).unwrap_or(&own).into()).or_default();
            line.extend([&b"\n/"[..], &pattern_for(file.strip_prefix(worktree)?)].concat());
            line.extend(format!(" filter={MASK_FILTER} -text !diff !ident !working-tree-encoding").bytes());
        }
        for (folder, lines) in lines.into_iter().filter(|(folder, _)| self.git.can_change(folder)) {
            let file = folder.join("info/attributes");
            let real = create_if_absent(&folder).and_then(|()| files::read(&file));
            let real = real.with_context(|| format!("cannot use {}", file.display()))?;
            let stand_in = AbsPath::new(self.store.stand_in(&file, &[real, lines].concat())?)?;
            restrictions.add(
                &file,
                Access::StandIn(stand_in),
                "git's attributes, with a filter for masked files",
            )?;
        }
        Ok(())
    }
}

/// A stand-in needs a file to stand in for.
fn create_if_absent(git_folder: &Path) -> io::Result<()> {
    let _ = rustix::fs::mkdirat(
        autohand_sandbox::open_without_symlinks(git_folder)?,
        "info",
        Mode::from_raw_mode(0o777),
    );
    let info = autohand_sandbox::open_without_symlinks(&git_folder.join("info"))?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    match rustix::fs::openat(info, "attributes", flags, Mode::from_raw_mode(0o666)) {
        Ok(_) | Err(rustix::io::Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
