//! Finds every git folder in the writable folders, and what in each can make git run a program.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::{AbsPath, Access};

use super::git::git_folder_of;
use super::tree::Tree;
use super::watched::{Kind, Plant, Watched};
use super::{Circumstances, Limits, Phase, Tools};
use crate::broker::files::{self, Identity, Stamp};
use crate::broker::route::Route;
use crate::broker::workspace::common_folder_of;
use crate::scrub::git::{self, Entry};

/// Guarded one by one where the hooks folder is the whole worktree.
const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite post-index-change sendemail-validate";

#[derive(Default)]
pub struct Repositories {
    /// By the git folder's identity, because a jail can rename the folders above it.
    known: HashMap<Identity, Repository>,
    /// Each `.git` that is a file or a link.
    pointers: BTreeMap<PathBuf, Vec<Watched>>,
    index_version: u64,
    /// Configs whose lock was taken since the last sweep.
    locked_configs: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// It was there before the jail ran. Its config and hooks get limits.
    User,
    /// The user's, in the open. These are mostly test data, which git must be able to check out.
    UserBare,
    /// It appeared while the jail ran.
    Jail,
}

struct Repository {
    folder: PathBuf,
    worktree: Option<PathBuf>,
    owner: Owner,
    watched: Vec<Watched>,
    index: Option<Stamp>,
    gitlinks: Vec<PathBuf>,
    config_stamp: Option<Stamp>,
    /// Each config that holds a token, with its contents and its stand-in.
    stand_ins: HashMap<PathBuf, (Vec<u8>, Option<AbsPath>)>,
}

/// A git folder that is yet to be looked at.
struct Lead {
    folder: PathBuf,
    worktree: Option<PathBuf>,
    is_bare: bool,
}

impl Repositories {
    pub fn watched(&self) -> impl Iterator<Item = &Watched> {
        self.known.values().flat_map(|repository| &repository.watched).chain(self.pointers.values().flatten())
    }

    /// Grows whenever an index may have changed.
    pub fn index_version(&self) -> u64 {
        self.index_version
    }

    pub fn saw_written(&mut self, path: &Path) {
        if path.ends_with("config.lock") {
            self.locked_configs.insert(path.with_extension(""));
        }
    }

    pub fn inspect(
        &mut self,
        tree: &Tree,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
        notices: &mut Vec<String>,
    ) -> Vec<Plant> {
        let territory = &tools.territory;
        let (mut before, mut pointers_before) =
            (std::mem::take(&mut self.known), std::mem::take(&mut self.pointers));
        let mut plants = Vec::new();
        let mut worktrees: Vec<PathBuf> = tree.worktrees().cloned().collect();
        let mut seen_worktrees = BTreeSet::new();
        let mut leads: Vec<Lead> = tree.bare_repositories().map(|folder| Lead::to(folder, true)).collect();
        loop {
            // Worktrees come first, so that each git folder is met together with its own.
            let lead = if let Some(worktree) = worktrees.pop() {
                if !files::is_within_any(&worktree, &territory.changeable)
                    || !seen_worktrees.insert(worktree.clone())
                {
                    continue;
                }
                let dot_git = worktree.join(".git");
                if dot_git.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
                    let mut pointer = pointers_before.remove(&dot_git).unwrap_or_else(|| match circumstances
                        .jail_was_active
                    {
                        true => vec![Watched::unvetted(&dot_git, Kind::Pointer, tools)],
                        false => vec![Watched::users(&dot_git, Kind::Pointer, tools)],
                    });
                    plants
                        .extend(pointer.iter_mut().flat_map(|watched| watched.inspect(circumstances, tools)));
                    self.pointers.insert(dot_git, pointer);
                }
                let Some(folder) = git_folder_of(&worktree) else { continue };
                Lead { folder, worktree: Some(worktree), is_bare: false }
            } else if let Some(lead) = leads.pop() {
                lead
            } else {
                break;
            };

            let Some(identity) = Identity::of(&lead.folder) else { continue };
            if !files::is_within_any(&lead.folder, &territory.changeable) {
                // The host's git reads it, and a folder that the sweep cannot vouch for may be the jail's.
                continue;
            }
            if self.known.contains_key(&identity) {
                continue;
            }
            let mut repository = match before.remove(&identity) {
                Some(known) => known.moved_to(&lead),
                None => Repository::new(&lead, circumstances, tools),
            };
            let found = repository.inspect(circumstances, tools);
            if lead.is_bare && repository.owner == Owner::Jail && !found.is_empty() {
                // Its `config` and `hooks` may be the project's own. Without `HEAD` it is no repository.
                plants.push(Plant { path: lead.folder.join("HEAD"), kind: Kind::Pointer, replacement: None });
            } else {
                plants.extend(found);
            }

            self.index_version += u64::from(repository.read_index(tools));
            worktrees.extend(repository.gitlinks.iter().cloned());
            leads.extend(common_folder_of(&lead.folder).map(|folder| Lead::to(folder, false)));
            for inner in ["modules", "worktrees"] {
                find_git_folders(&lead.folder.join(inner), &mut leads, &mut plants, circumstances);
            }
            if circumstances.phase != Phase::During {
                let config = lead.folder.join("config");
                notices.extend(repository.explain_refusal(self.locked_configs.remove(&config)));
            }
            self.known.insert(identity, repository);
        }
        plants
    }

    pub fn add_limits(&mut self, limits: &mut Limits, tools: &Tools) -> Result<()> {
        let mut repositories: Vec<&mut Repository> = self.known.values_mut().collect();
        repositories.sort_by(|a, b| a.folder.cmp(&b.folder));
        repositories.into_iter().try_for_each(|repository| repository.add_limits(limits, tools))?;
        self.pointers.values().flatten().try_for_each(|pointer| pointer.add_limit(limits))
    }
}

impl Lead {
    fn to(folder: &Path, is_bare: bool) -> Self {
        Self { folder: folder.into(), worktree: None, is_bare }
    }
}

/// A submodule's name can have slashes, so its git folder can be at any depth.
fn find_git_folders(
    top: &Path,
    leads: &mut Vec<Lead>,
    plants: &mut Vec<Plant>,
    circumstances: &Circumstances<'_>,
) {
    let mut pending = vec![top.to_path_buf()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_symlink() && circumstances.jail_was_active {
            plants.push(Plant { path, kind: Kind::Pointer, replacement: None });
        } else if metadata.is_dir()
            && path != top
            && ["HEAD", "config", "commondir"].iter().any(|name| path.join(name).is_file())
        {
            leads.push(Lead::to(&path, false));
        } else if metadata.is_dir() {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

impl Repository {
    fn new(lead: &Lead, circumstances: &Circumstances<'_>, tools: &Tools) -> Self {
        let owner = match (circumstances.jail_was_active, lead.is_bare) {
            (true, _) => Owner::Jail,
            (false, true) => Owner::UserBare,
            (false, false) => Owner::User,
        };
        let mut repository = Self {
            folder: lead.folder.clone(),
            worktree: lead.worktree.clone(),
            owner,
            watched: Vec::new(),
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
            repository.watch(&lead.folder.join(name), *kind, tools);
        }
        let steps = lead.folder.join("rebase-merge/git-rebase-todo");
        let watch = if owner == Owner::Jail { Watched::unvetted } else { Watched::unlimited };
        repository.watched.push(watch(&steps, Kind::RebaseSteps, tools));
        repository
    }

    fn watch(&mut self, path: &Path, kind: Kind, tools: &Tools) {
        if files::is_within_any(path, &tools.territory.changeable)
            && !self.watched.iter().any(|it| it.path() == path)
        {
            match self.owner {
                Owner::User => self.watched.extend(Watched::users_with_links(path, kind, tools)),
                Owner::UserBare => self.watched.push(Watched::unlimited(path, kind, tools)),
                Owner::Jail => self.watched.push(Watched::unvetted(path, kind, tools)),
            }
        }
    }

    fn moved_to(mut self, lead: &Lead) -> Self {
        let moves =
            [(Some(&self.folder), Some(&lead.folder)), (self.worktree.as_ref(), lead.worktree.as_ref())];
        for (from, to) in
            moves.into_iter().filter_map(|(from, to)| from.zip(to)).filter(|(from, to)| from != to)
        {
            self.watched.iter_mut().for_each(|watched| watched.moved(from, to));
            self.index = None;
        }
        Self { folder: lead.folder.clone(), worktree: lead.worktree.clone(), ..self }
    }

    fn inspect(&mut self, circumstances: &Circumstances<'_>, tools: &Tools) -> Vec<Plant> {
        let mut plants = Vec::new();
        // A config that has been looked at can name more to look at.
        let mut next = 0;
        while next < self.watched.len() {
            plants.extend(self.watched[next].inspect(circumstances, tools));
            next += 1;
            if next == self.watched.len() && next < 500 {
                self.watch_what_configs_name(tools);
            }
        }
        plants
    }

    /// Included configs, and the hooks folder that git really uses.
    fn watch_what_configs_name(&mut self, tools: &Tools) {
        let territory = &tools.territory;
        let expand = |entry: &Entry, from: &Path| {
            let named = files::path_from(entry.value.as_deref()?);
            let named =
                named.strip_prefix("~").map_or_else(|_| from.join(&named), |rest| territory.home.join(rest));
            // Links on the way are part of what is guarded, so only those outside are followed.
            let route = Route::to(&named).ok()?;
            Some(if route.link_within(&territory.changeable).is_some() {
                files::normalised(&named)
            } else {
                route.end
            })
        };
        let shared = common_folder_of(&self.folder).map(|common| common.join("config"));
        let shared = shared.and_then(|config| Some((files::read(&config).ok()?, config)));
        let own = self.watched.iter().filter(|watched| watched.kind() == Kind::GitConfig);
        let configs = own
            .filter_map(|watched| Some((watched.contents()?.to_vec(), watched.path().into())))
            .chain(shared);

        let (mut named, mut entries) = (Vec::new(), territory.user_git_config.clone());
        for (contents, config) in configs {
            for entry in git::parse(&contents).unwrap_or_default() {
                if matches!(entry.section.as_str(), "include" | "includeif") && entry.key == "path" {
                    named.extend(
                        config
                            .parent()
                            .and_then(|from| expand(&entry, from))
                            .map(|path| (path, Kind::GitConfig)),
                    );
                }
                entries.push(entry);
            }
        }
        let start = self.worktree.as_ref().unwrap_or(&self.folder);
        for hooks in entries
            .iter()
            .filter(|entry| entry.is("core", "hookspath"))
            .filter_map(|entry| expand(entry, start))
        {
            if start.starts_with(&hooks) || self.folder.starts_with(&hooks) {
                named.extend(HOOK_NAMES.split_whitespace().map(|name| (hooks.join(name), Kind::Hooks)));
                continue;
            }
            // Husky's folder only passes each hook on to a file beside it.
            if hooks.ends_with(".husky/_") {
                named.extend(hooks.parent().map(|husky| (husky.into(), Kind::Hooks)));
            }
            named.push((hooks, Kind::Hooks));
        }
        named.iter().for_each(|(path, kind)| self.watch(path, *kind, tools));
    }

    /// Says whether the index may have changed.
    fn read_index(&mut self, tools: &Tools) -> bool {
        let Some(worktree) = &self.worktree else { return false };
        let index = self.folder.join("index");
        let stamp = Stamp::of(&index);
        if stamp.is_none() || stamp == self.index {
            return false;
        }
        self.gitlinks = tools.git.gitlinks(worktree);
        // A link's stamp says nothing about the file behind it.
        self.index = stamp.and_then(Stamp::if_settled).filter(|_| !index.is_symlink());
        true
    }

    /// Git does not always fail when it cannot write its config, as when it sets up tracking.
    fn explain_refusal(&mut self, was_locked: bool) -> Option<String> {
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

    fn add_limits(&mut self, limits: &mut Limits, tools: &Tools) -> Result<()> {
        if self.owner == Owner::User {
            if self.is_another_worktrees(tools) {
                // Its folder is hidden, so to git it looks deleted and ready to prune.
                limits.add(&self.folder, Access::ReadOnly, "another worktree")?;
            } else {
                limits.add(&self.folder, Access::Pinned, "a git folder")?;
            }
        }
        for watched in &self.watched {
            watched.add_limit(limits)?;
            // A repository that the jail made holds only tokens that the jail had.
            let Some(contents) = watched.contents().filter(|_| watched.kind() == Kind::GitConfig) else {
                continue;
            };
            let (scrubbed_from, stand_in) = self.stand_ins.entry(watched.path().into()).or_default();
            if scrubbed_from != contents {
                let entries = git::parse(contents).ok();
                let scrubbed = git::scrub(entries.as_deref().unwrap_or_default());
                if stand_in.is_some() || entries.as_ref() != Some(&scrubbed) {
                    *stand_in =
                        Some(AbsPath::new(tools.store.stand_in(watched.path(), &git::write(&scrubbed))?)?);
                }
                *scrubbed_from = contents.into();
            }
            if let Some(stand_in) = stand_in {
                limits.add(
                    watched.path(),
                    Access::StandIn(stand_in.clone()),
                    "git config that holds a token",
                )?;
            }
        }
        Ok(())
    }

    fn is_another_worktrees(&self, tools: &Tools) -> bool {
        let named = files::read_path(&self.folder.join("gitdir")).map(|named| self.folder.join(named));
        let is_shown = named
            .and_then(|named| named.canonicalize().ok())
            .is_some_and(|it| files::is_within_any(&it, &tools.territory.folders));
        common_folder_of(&self.folder).is_some() && self.worktree.is_none() && !is_shown
    }
}
