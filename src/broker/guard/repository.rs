//! One git folder, and what in it can make git run a program.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::{AbsPath, Access, TEMP_FOLDERS};

use super::git::{format_config_of, git_folder_of};
use super::named::Search;
use super::remembered::Record;
use super::saves::Proof;
use super::watched::{Kind, Plant, Watched};
use super::{Circumstances, LimitList, Territory, Tools};
use crate::broker::files::{self, Identity, Stamp};
use crate::broker::workspace::{common_folder_of, read_pointer};
use crate::scrub::git::{self, Entry};

const MAX_OTHER_WORKTREES: usize = 100;

pub const SCRUBBED_RULE: &str = "git config, less its tokens";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// It was there before the jail ran. Its config and hooks get limits.
    User,
    /// It was there before too, but is bare, and so mostly test data that git must be able to check
    /// out; or an earlier jail made it, and `make clean` must be able to remove it. It is only swept.
    Nobody,
    /// It appeared while the jail ran.
    Jail,
}

impl Owner {
    /// Of a git folder or a `.git` file that is seen for the first time.
    pub fn of(path: &Path, is_bare: bool, circumstances: &Circumstances<'_>, tools: &Tools) -> Self {
        let is_made = is_jail_made(path, circumstances, tools);
        match (circumstances.jail_was_active, is_bare || is_made) {
            (true, _) => Self::Jail,
            (false, true) => Self::Nobody,
            (false, false) => Self::User,
        }
    }

    pub fn way_to_watch(self) -> fn(&Path, Kind, &Tools) -> Watched {
        match self {
            Self::User => Watched::users,
            Self::Nobody => Watched::unlimited,
            Self::Jail => Watched::unvetted,
        }
    }
}

pub struct Repository {
    pub folder: PathBuf,
    worktree: Option<PathBuf>,
    /// Where the watched paths are, also while a move leaves it without a worktree.
    last_worktree: Option<PathBuf>,
    /// Those whose `.git` leads here too, as a copy's does.
    other_worktrees: Vec<PathBuf>,
    owner: Owner,
    pub watched: Vec<Watched>,
    /// How many of them this sweep has inspected.
    inspected: usize,
    /// The wording of each setting and link whose place is watched.
    followed: HashSet<Vec<u8>>,
    /// When the index was last read: its stamp, and that of the config which says how to read it.
    index: Option<[Option<Stamp>; 2]>,
    gitlinks: Vec<PathBuf>,
    config_stamp: Option<Stamp>,
    /// Each config that holds a token, with its contents and its stand-in.
    stand_ins: HashMap<PathBuf, (Vec<u8>, Option<AbsPath>)>,
}

/// A git folder that is yet to be looked at.
pub struct Lead {
    pub folder: PathBuf,
    pub worktree: Option<PathBuf>,
    pub is_bare: bool,
}

impl Repository {
    pub fn new(lead: &Lead, circumstances: &Circumstances<'_>, tools: &Tools) -> Self {
        let owner = Owner::of(&lead.folder, lead.is_bare, circumstances, tools);
        let mut repository = Self {
            folder: lead.folder.clone(),
            worktree: lead.worktree.clone(),
            last_worktree: lead.worktree.clone(),
            other_worktrees: Vec::new(),
            owner,
            watched: Vec::new(),
            inspected: 0,
            followed: HashSet::new(),
            index: None,
            gitlinks: Vec::new(),
            config_stamp: Stamp::of(&lead.folder.join("config")),
            stand_ins: HashMap::new(),
        };
        let own: &[(&str, Kind)] = &[
            ("commondir", Kind::CommonFolder),
            ("config.worktree", Kind::GitConfig),
            ("config", Kind::GitConfig),
            ("hooks", Kind::Hooks),
        ];
        for (name, kind) in own {
            repository.watched.push(owner.way_to_watch()(&lead.folder.join(name), *kind, tools));
        }
        let steps = lead.folder.join("rebase-merge/git-rebase-todo");
        let watch = if owner == Owner::Jail { Watched::unvetted } else { Watched::unlimited };
        repository.watched.push(watch(&steps, Kind::RebaseSteps, tools));
        repository
    }

    /// Those that are the user's to keep, and so worth remembering.
    pub fn users_worktrees(&self) -> impl Iterator<Item = &PathBuf> {
        self.worktree.iter().filter(|_| self.owner == Owner::User)
    }

    /// The paths for which no other repository needs a watch of its own.
    pub fn guarded(&self) -> impl Iterator<Item = &Path> {
        self.watched.iter().filter(|_| self.owner != Owner::Jail).map(Watched::path)
    }

    /// For the first time in a sweep that it is met.
    pub fn found_again(mut self, lead: &Lead) -> Self {
        // A second pointer is no move.
        let has_stayed = |it: &&PathBuf| {
            Some(*it) == lead.worktree.as_ref() || git_folder_of(it).as_ref() == Some(&lead.folder)
        };
        let worktree = self.worktree.as_ref().filter(has_stayed).or(lead.worktree.as_ref()).cloned();
        for watched in &mut self.watched {
            match self.last_worktree.as_ref().zip(worktree.as_ref()) {
                _ if watched.path().starts_with(&self.folder) => watched.moved(&self.folder, &lead.folder),
                Some((from, to)) => watched.moved(from, to),
                None => {}
            }
        }
        self.last_worktree = worktree.clone().or(self.last_worktree);
        let index = self.index.filter(|_| self.folder == lead.folder && self.worktree == worktree);
        Self {
            folder: lead.folder.clone(),
            worktree,
            other_worktrees: Vec::new(),
            inspected: 0,
            index,
            ..self
        }
    }

    /// Says whether it is new. A pointer past the number that can be guarded is a plant.
    pub fn add_worktree(&mut self, worktree: &Path) -> Result<bool, Plant> {
        let Some(first) = &self.worktree else {
            (self.worktree, self.index) = (Some(worktree.into()), None);
            self.last_worktree = self.worktree.clone();
            return Ok(true);
        };
        let real = (worktree != first).then(|| worktree.canonicalize().ok()).flatten();
        let Some(worktree) = real.filter(|it| !self.worktrees().any(|known| known == it)) else {
            return Ok(false);
        };
        let pointer = worktree.join(".git");
        if self.other_worktrees.len() >= MAX_OTHER_WORKTREES && pointer != self.folder {
            return Err(Plant { path: pointer, kind: Kind::Pointer, replacement: None });
        }
        self.other_worktrees.push(worktree);
        Ok(true)
    }

    fn worktrees(&self) -> impl Iterator<Item = &PathBuf> {
        self.worktree.iter().chain(&self.other_worktrees)
    }

    /// The folders that `git status` enters, from any of the worktrees.
    pub fn gitlinks(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.gitlinks.iter().filter_map(|link| link.strip_prefix(self.worktree.as_ref()?).ok());
        let elsewhere = names.flat_map(|name| self.other_worktrees.iter().map(move |other| other.join(name)));
        self.gitlinks.iter().cloned().chain(elsewhere)
    }

    /// Looks at what this sweep has not seen yet.
    pub fn inspect(
        &mut self,
        is_bare: bool,
        guarded: &BTreeSet<PathBuf>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> Vec<Plant> {
        let mut plants = Vec::new();
        let sealed =
            self.watched.iter().filter(|watched| watched.kind() == Kind::Hooks && watched.is_sealed());
        let sealed: Vec<PathBuf> = sealed.map(|watched| watched.path().into()).collect();
        let Territory { folders, changeable, .. } = &tools.territory;
        let is_a_tops =
            changeable.contains(&self.folder) || folders.iter().any(|top| top.join(".git") == self.folder);
        loop {
            for watched in &mut self.watched[self.inspected..] {
                let is_provable = is_a_tops && watched.path().parent() == Some(&self.folder);
                let proof = if is_provable { Proof::GitAlone { sealed: &sealed } } else { Proof::Impossible };
                plants.extend(watched.inspect(proof, circumstances, tools));
            }
            self.inspected = self.watched.len();
            // What has been looked at can lead to more. A planted link is not followed, but taken away first.
            if plants.is_empty() {
                self.watch_what_is_named(guarded, circumstances, tools);
            }
            if self.inspected == self.watched.len() {
                break;
            }
        }
        if is_bare && self.owner == Owner::Jail && !plants.is_empty() {
            // Its `config` and `hooks` may be the project's own. Without `HEAD` it is no repository.
            return vec![Plant { path: self.folder.join("HEAD"), kind: Kind::Pointer, replacement: None }];
        }
        plants
    }

    fn watch_what_is_named(
        &mut self,
        guarded: &BTreeSet<PathBuf>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) {
        let (git_folder, worktrees) = (&*self.folder, self.worktrees().map(PathBuf::as_path).collect());
        let search =
            Search { git_folder, worktrees, watched: &self.watched, guarded, territory: &tools.territory };
        let (all, mut added) = (search.all(), Vec::new());
        let mut watched: BTreeSet<PathBuf> = self.watched.iter().map(|it| it.path().into()).collect();
        for named in
            all.iter().filter(|named| watched.insert(named.path.clone()) && search.needs_watch(named))
        {
            // An old setting or link leads to a new place only because something has moved.
            let is_new_wording = named.wording.as_ref().is_some_and(|it| !self.followed.contains(it));
            let owner =
                if circumstances.jail_was_active && !is_new_wording { Owner::Jail } else { self.owner };
            if owner != Owner::Jail || !guarded.contains(&named.path) {
                added.push(Watched::named(named, owner.way_to_watch(), tools));
            }
        }
        self.watched.extend(added);
        self.followed.extend(all.into_iter().filter_map(|named| named.wording));
    }

    /// Says whether the index may have changed.
    pub fn read_index(&mut self, tools: &Tools) -> bool {
        let Some(worktree) = &self.worktree else { return false };
        let files = [self.folder.join("index"), format_config_of(&self.folder)];
        let stamps = files.each_ref().map(|file| Stamp::of(file));
        if stamps[0].is_none() || Some(stamps) == self.index {
            return false;
        }
        // A link's stamp says nothing about the file behind it.
        let is_proof = stamps.iter().flatten().all(|stamp| stamp.if_settled().is_some())
            && !files.iter().any(|file| file.is_symlink());
        // A command can make git fail for a moment, so the next sweep asks again.
        if let Ok(gitlinks) = tools.git.gitlinks(worktree) {
            (self.gitlinks, self.index) = (gitlinks, is_proof.then_some(stamps));
        }
        true
    }

    /// Git does not always fail when it cannot write its config, as when it sets up tracking.
    pub fn explain_refusal(&mut self, was_locked: bool) -> Option<String> {
        let config = self.folder.join("config");
        let is_unchanged = std::mem::replace(&mut self.config_stamp, Stamp::of(&config)) == self.config_stamp;
        (was_locked && is_unchanged && self.owner == Owner::User).then(|| {
            format!(
                "git could not change {}: the jail may not, because git config can run programs on the host \
                 (promise `persistence`). Remotes and branch tracking are not recorded; pass `-c NAME=VALUE` \
                 for one command, or make the change outside the sandbox",
                config.display()
            )
        })
    }

    pub fn add_limits(&mut self, limits: &mut LimitList, tools: &Tools) -> Result<()> {
        if self.is_another_worktrees(tools) {
            // Its folder is hidden, so to git it looks deleted and ready to prune.
            limits.add(&self.folder, Access::ReadOnly, "another worktree")?;
        } else if self.owner == Owner::User {
            limits.add(&self.folder, Access::Pinned, "a git folder")?;
            // Seatbelt cannot tell who wrote the file that becomes the config, but can guard its name.
            for lock in
                ["config.lock", "config.worktree.lock"].iter().filter(|_| !tools.territory.has_stand_ins)
            {
                limits.add(&self.folder.join(lock), Access::ReadOnly, Kind::GitConfig.describe())?;
            }
        }
        // `git submodule update` writes this setting again if it is there, and does without it.
        let is_submodules = self.owner == Owner::User
            && self.worktree.is_some()
            && self.folder.iter().any(|it| it == "modules");
        for watched in &self.watched {
            watched.add_limit(limits)?;
            // A save of the user's that cannot be told from the jail's may still hold a token.
            let contents = if self.owner == Owner::User {
                watched.latest_contents().or(watched.contents())
            } else {
                watched.contents()
            };
            let Some(contents) = contents.filter(|_| watched.kind() == Kind::GitConfig) else {
                continue;
            };
            let (scrubbed_from, stand_in) = self.stand_ins.entry(watched.path().into()).or_default();
            if scrubbed_from != contents {
                let entries = git::parse(contents).ok();
                let mut scrubbed = git::scrub(entries.as_deref().unwrap_or_default());
                scrubbed.retain(|entry| !(is_submodules && entry.is("core", "worktree")));
                if !tools.territory.has_stand_ins && entries.as_deref().is_some_and(is_free_of_tokens) {
                    *stand_in = None;
                } else if stand_in.is_some() || entries.as_ref() != Some(&scrubbed) {
                    *stand_in =
                        Some(AbsPath::new(tools.store.stand_in(watched.path(), &git::write(&scrubbed))?)?);
                }
                *scrubbed_from = contents.into();
            }
            if let Some(stand_in) = stand_in {
                limits.add(watched.path(), Access::StandIn(stand_in.clone()), SCRUBBED_RULE)?;
            }
        }
        Ok(())
    }

    fn is_another_worktrees(&self, tools: &Tools) -> bool {
        if self.worktree.is_some() || common_folder_of(&self.folder).is_none() {
            return false;
        }
        let Some(dot_git) = pointer_to(&self.folder) else {
            return self.owner == Owner::User;
        };
        let leads_to = |named| dot_git.with_file_name(named).canonicalize().ok();
        let points_back =
            read_pointer(&dot_git).and_then(leads_to).is_some_and(|folder| folder == self.folder);
        // The user may add one while the jail runs. The jail can add them only where it can write.
        let is_in_temp = TEMP_FOLDERS
            .iter()
            .any(|temp| dot_git.starts_with(temp) && !tools.territory.workspace.starts_with(temp));
        let is_users = self.owner == Owner::User || points_back && !is_in_temp;
        is_users && !files::is_within_any(&dot_git, &tools.territory.folders)
    }
}

/// The `.git` file that a linked worktree's git folder names.
pub fn pointer_to(git_folder: &Path) -> Option<PathBuf> {
    git_folder.join(files::read_path(&git_folder.join("gitdir"))?).canonicalize().ok()
}

/// A stand-in leaves out more than tokens. Where the price is the whole file, these may stay.
fn is_free_of_tokens(entries: &[Entry]) -> bool {
    let is_word = |value: &[u8]| value.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'-');
    let only_says_how = |entry: &&Entry| {
        entry.section == "credential"
            && ["helper", "provider", "usehttppath"].contains(&entry.key.as_str())
            && entry.value.as_deref().is_none_or(is_word)
            && entry.subsection.as_ref().is_none_or(|url| !url.contains(&b'@'))
    };
    let rest: Vec<Entry> = entries.iter().filter(|entry| !only_says_how(entry)).cloned().collect();
    git::scrub(&rest) == rest
}

/// Whether the git folder or `.git` file at `path` appeared while a jail ran, this one or an earlier
/// one. The workspace's own is guarded in full from the next session on, whoever made it.
fn is_jail_made(path: &Path, circumstances: &Circumstances<'_>, tools: &Tools) -> bool {
    let is_a_tops = tools.territory.folders.iter().any(|top| path == top.join(".git"));
    let Some(identity) = Identity::of(path).filter(|_| !is_a_tops) else { return false };
    let record = Record { inode: identity.inode, path: path.into() };
    // Forgetting it only makes the next session stricter.
    let is_new = circumstances.may_be_jails(path);
    is_new && record.keep(&tools.store.made).is_ok() || record.is_kept(&tools.store.made)
}
