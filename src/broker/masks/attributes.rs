//! The ignore patterns and attributes with which the jail's git leaves masked files as its index has them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access};
use rustix::fs::{Mode, OFlags};

use super::{InGit, Masks, contents};
use crate::base::files;
use crate::base::text::split_bom;
use crate::broker::path_rules::RestrictionList;
use crate::broker::profiles::mask_filter::{CHAINING_MASK_FILTER, MASK_FILTER, MASKED_LIST, OWN_FILTER};
use crate::broker::workspace;

impl Masks {
    /// What `file` is to read as, if `HEAD` has `blob` for it.
    pub(super) fn committed_stand_in(&self, file: &Path, blob: Vec<u8>) -> (Vec<u8>, InGit) {
        let is_staged = || self.git.contents("", &[file]).get(file) != Some(&blob);
        match self.git.conversion(file).or_else(|| is_staged().then(String::new)) {
            Some(filter) => (contents::fitted_stand_in(file), InGit::Fitted { filter }),
            None => (blob, InGit::Committed),
        }
    }

    /// Masked files are ignored, so `git add -A`, `git clean` and `git stash -u` skip those that are untracked.
    /// A readable one gets the filter too, since the user may save a secret in it at any moment.
    pub(super) fn write_git_files(&mut self) -> Result<()> {
        let masked = || self.masked().map(|(path, _)| path);
        let by_name = |path: &PathBuf| Some(pattern_for(path.file_name()?.as_ref()));
        // With no repository yet, one may be made in any folder.
        let ignored = masked().filter_map(|path| match self.git.worktree_of(path) {
            Some(worktree) => Some([&b"/"[..], &pattern_for(path.strip_prefix(worktree).ok()?)].concat()),
            None => by_name(path),
        });
        let filtered = self
            .files
            .keys()
            .filter_map(by_name)
            .map(|name| [name, format!(" filter={MASK_FILTER}").into()].concat());
        let listed = masked()
            .filter(|it| !self.granted.contains_key(*it))
            .map(|it| it.as_os_str().as_encoded_bytes().to_vec());
        let folders = &self.store.folders;
        // The last line that matches decides, and a filter of the user's own must stay in force.
        let texts = [
            (folders.git_excludes(), [self.user_excludes.clone(), lines(ignored)].join(&b'\n')),
            (
                folders.git_attributes(),
                [lines(filtered), split_bom(&self.user_attributes).1.into()].join(&b'\n'),
            ),
            (folders.run.join(MASKED_LIST), lines(listed)),
        ];
        for (file, text) in texts {
            if self.git_files.get(&file) != Some(&text) {
                self.store.write(&file, &text)?;
                self.git_files.insert(file, text);
            }
        }
        Ok(())
    }

    /// Only `info/attributes` outranks a repository's `.gitattributes`, so that file gets a stand-in.
    pub(super) fn outrank_filters(&self, restrictions: &mut RestrictionList) -> Result<()> {
        let mut lines = BTreeMap::<PathBuf, Vec<u8>>::new();
        for (file, mask) in self.masked().filter(|(file, _)| !self.granted.contains_key(*file)) {
            let InGit::Fitted { filter } = &mask.in_git else { continue };
            let Some((worktree, own)) = self.git.worktree_of(file).zip(self.git.git_folder_for(file)) else {
                continue;
            };
            let line = lines.entry(workspace::common_folder_of(&own).unwrap_or(&own).into()).or_default();
            line.extend([&b"\n/"[..], &pattern_for(file.strip_prefix(worktree)?)].concat());
            line.extend(
                format!(
                    " filter={CHAINING_MASK_FILTER} {OWN_FILTER}={filter} !diff !ident !working-tree-encoding"
                )
                .bytes(),
            );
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

fn lines(lines: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    Vec::from_iter(BTreeSet::from_iter(lines)).join(&b'\n')
}

/// A pattern for git's ignore and attribute files that matches `path`.
fn pattern_for(path: &Path) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        _ if byte.is_ascii_whitespace() || *byte == b'"' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b'#' | b'!' => vec![b'\\', *byte],
        _ => vec![*byte],
    };
    path.as_os_str().as_encoded_bytes().iter().flat_map(escaped).collect()
}
