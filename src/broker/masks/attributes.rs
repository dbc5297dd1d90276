//! The ignore patterns and attributes with which the jail's git leaves masked files as its index has them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access};
use rustix::fs::{Mode, OFlags};

use super::{InGit, Masks, contents};
use crate::base::files;
use crate::base::scrub::git::{self, ConfigEntry};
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

    /// A readable file gets the filter too, since the user may save a secret in it at any moment.
    pub(super) fn write_git_files(&mut self) -> Result<()> {
        let filtered = self
            .files
            .keys()
            .filter_map(|path| pattern_by_name(path))
            .map(|name| [name, format!(" filter={MASK_FILTER}").into()].concat());
        let listed = self
            .masked()
            .map(|(path, _)| path)
            .filter(|it| !self.granted.contains_key(*it))
            .map(|it| it.as_os_str().as_encoded_bytes().to_vec());
        let folders = &self.store.folders;
        // The last line that matches decides, and a filter of the user's own must stay in force.
        let texts = [
            (
                folders.git_attributes(),
                [lines(filtered), split_bom(&self.user_attributes).1.into()].join(&b'\n'),
            ),
            (folders.run.join(MASKED_LIST), lines(listed)),
        ];
        for (file, text) in self.ignore_files().into_iter().chain(texts) {
            if self.git_files.get(&file) != Some(&text) {
                self.store.write(&file, &text)?;
                self.git_files.insert(file, text);
            }
        }
        Ok(())
    }

    /// Masked files are ignored, so `git add -A`, `git clean` and `git stash -u` skip those that are untracked.
    /// Returns the files that say so, each before the one that names it.
    fn ignore_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let (mut anywhere, mut by_git_folder) = (Vec::new(), BTreeMap::<PathBuf, Vec<_>>::new());
        for (path, _) in self.masked() {
            let inner = self.git.worktree_of(path).and_then(|worktree| path.strip_prefix(worktree).ok());
            match inner.zip(self.git.git_folder_for(path).and_then(|it| it.canonicalize().ok())) {
                Some((inner, git_folder)) => by_git_folder
                    .entry(git_folder)
                    .or_default()
                    .push([&b"/"[..], &pattern_for(inner)].concat()),
                // With no repository yet, one may be made in any folder.
                None => anywhere.extend(pattern_by_name(path)),
            }
        }
        let naming =
            |file: &Path| ConfigEntry::new("core", "excludesfile", file.as_os_str().as_encoded_bytes());
        let folders = &self.store.folders;
        let mut entries = Vec::from_iter((!anywhere.is_empty()).then(|| naming(&folders.git_excludes())));
        let anywhere = lines(anywhere.into_iter());
        let mut files = vec![(folders.git_excludes(), [&self.user_excludes[..], &anywhere].join(&b'\n'))];
        for (git_folder, patterns) in by_git_folder {
            let [excludes, config] =
                ["ignore", "config"].map(|it| folders.stand_in(&git_folder).with_extension(it));
            entries.push(git::include_in_git_folder(&git::literal_pattern(&git_folder), &config));
            let text = [self.excludes_of(&git_folder), &anywhere, &lines(patterns.into_iter())].join(&b'\n');
            files.push((excludes.clone(), text));
            files.push((config, git::write(&[naming(&excludes)])));
        }
        files.push((folders.git_mask_config(), git::write(&entries)));
        files
    }

    /// Git takes only one ignore file, so ours must hold the patterns of the one that it replaces.
    fn excludes_of(&self, git_folder: &Path) -> &[u8] {
        let common = workspace::common_folder_of(git_folder);
        let own = self.own_excludes.as_ref().filter(|(folder, _)| folder == common);
        own.map_or(&self.user_excludes, |(_, patterns)| patterns)
    }

    /// Only `info/attributes` outranks a repository's `.gitattributes`, so that file gets a stand-in.
    pub(super) fn outrank_filters(&self, restrictions: &mut RestrictionList) -> Result<()> {
        let mut lines = BTreeMap::<PathBuf, Vec<u8>>::new();
        for (file, mask) in self.masked().filter(|(file, _)| !self.granted.contains_key(*file)) {
            let InGit::Fitted { filter } = &mask.in_git else { continue };
            let Some((worktree, own)) = self.git.worktree_of(file).zip(self.git.git_folder_for(file)) else {
                continue;
            };
            let line = lines.entry(workspace::common_folder_of(&own).into()).or_default();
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

fn pattern_by_name(path: &Path) -> Option<Vec<u8>> {
    Some(pattern_for(path.file_name()?.as_ref()))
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
