//! The policy's restrictions that follow from the repositories: what a jail may never change, so the guard
//! need not be asked.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use autohand_sandbox::{AbsPath, Access};
use rustix::fs::{Mode, OFlags};

use super::Guard;
use super::area::Zone;
use super::known::Ownership;
use super::rules::GuardedKind;
use crate::base::files;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::broker::path_rules::RestrictionList;

const SCRUBBED_RULE: &str = "git config, less its tokens";

impl Guard {
    pub fn add_restrictions(&mut self, restrictions: &mut RestrictionList) -> Result<()> {
        self.ensure_few_enough()?;
        self.tree.unreadable().try_for_each(|it| {
            restrictions.add(it, Access::Hidden, "a folder that could not be searched for secrets")
        })?;
        self.unreadable.iter().try_for_each(|it| {
            restrictions.add(it, Access::ReadOnly, "what git runs there could not be read")
        })?;
        let dot_gits = self.area.folders.iter().map(|top| top.join(".git"));
        for path in dot_gits.chain(self.area.git_folder.clone()).filter(|it| self.is_users_repository(it)) {
            restrictions.add(
                &path,
                if path.is_dir() { Access::Pinned } else { Access::ReadOnly },
                "a git folder",
            )?;
        }
        for (folder, dot_git) in self.linked_worktrees() {
            // The jail cannot see this worktree, so `git worktree prune` would take it for deleted.
            if self.area.zone(&dot_git) != Zone::Changeable && !self.is_made(&folder) {
                restrictions.add(&folder, Access::ReadOnly, "another worktree")?;
            }
        }
        self.renew_stand_ins()?;
        self.stand_ins.iter().try_for_each(|(config, file)| {
            restrictions.add(config, Access::StandIn(file.clone()), SCRUBBED_RULE)
        })?;
        self.hide_includes(restrictions)?;
        self.add_unsupervised_restrictions(restrictions)
    }

    /// Git stops at an included config that exists and cannot be opened, so a hidden one reads as empty.
    fn hide_includes(&self, restrictions: &mut RestrictionList) -> Result<()> {
        let users = self.roots.values().filter(|known| known.ownership == Ownership::User);
        let files = users.flat_map(|known| &known.exposure.files).filter(|_| self.unsupervised.is_none());
        let configs = files.filter(|(_, kind)| **kind == GuardedKind::Config).map(|(path, _)| path);
        for config in configs
            .filter(|it| !self.area.asked.can_read(it).is_allowed() && !self.stand_ins.contains_key(*it))
        {
            let empty = AbsPath::new(self.store.stand_in(config, b"")?)?;
            restrictions.add(config, Access::StandIn(empty), "a hidden file that git's config includes")?;
        }
        Ok(())
    }

    /// The git folders of the user's repositories and worktrees that the jail can see.
    pub fn git_folders(&self) -> std::collections::BTreeSet<PathBuf> {
        let users = self.roots.values().filter(|known| known.ownership == Ownership::User);
        let folders = users.flat_map(|known| known.exposure.git_folders().cloned());
        let linked = self.linked_worktrees().into_iter().map(|(folder, _)| folder);
        folders.chain(linked).filter(|it| self.area.zone(it) == Zone::Changeable).collect()
    }

    /// For a backend with no stand-ins, where the config could only be denied, and git then does not work at
    /// all.
    pub fn refuse_token_in(&self, git_folder: &Path) -> Result<()> {
        let Some(config) = self.stand_ins.keys().find(|config| config.starts_with(git_folder)) else {
            return Ok(());
        };
        bail!(
            "{} holds a login or a token, or does not parse. Seatbelt cannot show it to the jail without \
             that, so nothing runs (promise `secrets`). Take logins out of its URLs (`git remote set-url`), \
             and move headers and helpers to your global git config. With actions/checkout, set \
             `persist-credentials: false`",
            config.display()
        )
    }

    fn renew_stand_ins(&mut self) -> Result<()> {
        let configs = self.roots.values().flat_map(|known| &known.exposure.files);
        let configs = configs
            .filter(|(path, kind)| **kind == GuardedKind::Config && self.area.zone(path) == Zone::Changeable);
        let mut stand_ins = BTreeMap::new();
        for config in std::collections::BTreeSet::from_iter(configs.map(|(path, _)| path)) {
            // The user may be halfway through a save, so the old stand-in stays.
            let Ok(bytes) = files::read(config) else {
                stand_ins.extend(self.stand_ins.remove_entry(config));
                continue;
            };
            let entries = git::parse(&bytes).ok();
            let scrubbed = git::scrub(entries.as_deref().unwrap_or_default());
            let is_shown_whole = match &entries {
                Some(entries) if self.unsupervised.is_some() => is_free_of_tokens(entries),
                entries => entries.as_ref() == Some(&scrubbed) && !self.stand_ins.contains_key(config),
            };
            if !is_shown_whole {
                stand_ins.insert(
                    config.clone(),
                    AbsPath::new(self.store.stand_in(config, &git::write(&scrubbed))?)?,
                );
            }
        }
        self.stand_ins = stand_ins;
        Ok(())
    }

    /// Overwrites the real config in place. The command's git holds the config's lock meanwhile.
    pub(super) fn rewrite_beside_stand_in(&mut self, config: &Path, bytes: &[u8]) -> io::Result<()> {
        let folder = autohand_sandbox::open_without_symlinks(config.parent().unwrap_or(config))?;
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = std::fs::File::from(rustix::fs::openat(
            folder,
            config.file_name().unwrap_or_default(),
            flags,
            Mode::empty(),
        )?);
        // It grows first, so that a full disk shows before any old byte is gone.
        let length = file.metadata()?.len();
        let growth = vec![b'\n'; bytes.len().saturating_sub(length as usize)];
        file.write_all_at(&growth, length).and_then(|()| file.write_all_at(bytes, 0))?;
        file.set_len(bytes.len() as u64)?;
        self.renew_stand_ins().map_err(io::Error::other)
    }

    /// The git folder of each linked worktree of the user's repositories, and the `.git` that it names.
    pub(super) fn linked_worktrees(&self) -> Vec<(PathBuf, PathBuf)> {
        let users = self.roots.values().filter(|known| known.ownership == Ownership::User);
        let commons = std::collections::BTreeSet::from_iter(
            users.filter_map(|known| known.exposure.common_folder.as_ref()),
        );
        let commons = commons.into_iter().filter(|common| self.area.zone(common) == Zone::Changeable);
        let folders =
            commons.flat_map(|common| common.join("worktrees").read_dir().into_iter().flatten().flatten());
        let linked = |folder: PathBuf| {
            files::read(&folder.join(super::rules::COMMON_FOLDER)).ok()?;
            let dot_git = files::normalised(&folder.join(files::read_path(&folder.join("gitdir"))?));
            Some((folder, dot_git))
        };
        folders.filter_map(|entry| linked(entry.path())).collect()
    }
}

/// Where a config is either shown whole or denied, credential settings that only name a helper are no reason
/// to deny it.
fn is_free_of_tokens(entries: &[ConfigEntry]) -> bool {
    let is_word = |value: &[u8]| value.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'-');
    let only_says_how = |entry: &&ConfigEntry| {
        entry.section == "credential"
            && ["helper", "provider", "usehttppath"].contains(&entry.key.as_str())
            && entry.value.as_deref().is_none_or(is_word)
            && entry.subsection.as_ref().is_none_or(|url| !url.contains(&b'@'))
    };
    let rest: Vec<ConfigEntry> = entries.iter().filter(|entry| !only_says_how(entry)).cloned().collect();
    git::scrub(&rest) == rest
}
