//! Finds every git folder in the writable folders, by each way that git itself would.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::git::git_folder_of;
use super::remembered::Record;
use super::repository::{self, Lead, Owner, Repository};
use super::saves::Proof;
use super::tree::Tree;
use super::watched::{Kind, Plant, Watched};
use super::{Circumstances, LimitList, Phase, Tools};
use crate::broker::files::{self, Identity};
use crate::broker::workspace::common_folder_of;

/// Each needs several mounts or rules of its own.
const MAX_REPOSITORIES: usize = 5000;

#[derive(Default)]
pub struct Repositories {
    now: Found,
    /// The user's worktrees are visited wherever they are, since a jail can have git ignore them.
    remembered: BTreeSet<PathBuf>,
    /// From earlier sessions, until the first search.
    recalled: Vec<PathBuf>,
    index_version: u64,
    /// Configs whose lock was taken since the last sweep.
    locked_configs: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Found {
    /// By the git folder's identity, because a jail can rename the folders above it.
    repositories: HashMap<Identity, Repository>,
    /// Each `.git` that is a file or a link, and each link among submodules' and worktrees' folders.
    pointers: BTreeMap<PathBuf, Watched>,
}

/// One pass over them all.
struct Search<'a> {
    before: Found,
    guarded: &'a BTreeSet<PathBuf>,
    worktrees: Vec<PathBuf>,
    leads: Vec<Lead>,
    plants: Vec<Plant>,
    circumstances: &'a Circumstances<'a>,
    tools: &'a Tools,
}

impl Repositories {
    pub fn watched(&self) -> impl Iterator<Item = &Watched> {
        self.now
            .repositories
            .values()
            .flat_map(|repository| &repository.watched)
            .chain(self.now.pointers.values())
    }

    /// Grows whenever an index may have changed.
    pub fn index_version(&self) -> u64 {
        self.index_version
    }

    pub fn saw_change(&mut self, path: &Path) {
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
        let guarded = self.guarded();
        let mut plants = self.search(tree, &guarded, circumstances, tools);
        // One repository may have left a place to another that has just moved or gone.
        let still_guarded = self.guarded();
        if !guarded.is_subset(&still_guarded) {
            plants = self.search(tree, &(&guarded & &still_guarded), circumstances, tools);
        }
        self.remember(tools);
        for repository in self.now.repositories.values_mut().filter(|_| circumstances.phase != Phase::During)
        {
            notices.extend(
                repository.explain_refusal(self.locked_configs.remove(&repository.folder.join("config"))),
            );
        }
        plants
    }

    fn guarded(&self) -> BTreeSet<PathBuf> {
        self.now.repositories.values().flat_map(Repository::guarded).map(PathBuf::from).collect()
    }

    /// Finds the worktrees that earlier sessions saw.
    pub fn recall(&mut self, tools: &Tools) {
        for record in Record::all(&tools.store.worktrees) {
            if Identity::of(&record.path).is_none_or(|it| it.inode != record.inode) {
                record.forget(&tools.store.worktrees);
            }
            self.recalled.push(record.path);
        }
    }

    fn remember(&mut self, tools: &Tools) {
        let worktrees = self.now.repositories.values().flat_map(Repository::users_worktrees);
        for path in worktrees.filter(|path| !tools.territory.folders.contains(path)) {
            if let Some(identity) = self.remembered.insert(path.clone()).then(|| Identity::of(path)).flatten()
            {
                // Without the record it is still found, for as long as git does not ignore it.
                let _ = Record { inode: identity.inode, path: path.clone() }.keep(&tools.store.worktrees);
            }
        }
    }

    fn search(
        &mut self,
        tree: &Tree,
        guarded: &BTreeSet<PathBuf>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> Vec<Plant> {
        let remembered = self.remembered.iter().cloned().chain(std::mem::take(&mut self.recalled));
        let mut search = Search {
            before: std::mem::take(&mut self.now),
            guarded,
            worktrees: remembered.chain(tree.worktrees().map(PathBuf::from)).collect(),
            leads: tree
                .bare_repositories()
                .map(|folder| Lead { folder: folder.into(), worktree: None, is_bare: true })
                .collect(),
            plants: Vec::new(),
            circumstances,
            tools,
        };
        let mut seen = BTreeSet::new();
        // Worktrees come first, so that each git folder is met together with its own.
        loop {
            match search.worktrees.pop() {
                Some(worktree) if seen.insert(worktree.clone()) => self.visit_worktree(worktree, &mut search),
                Some(_) => {}
                None => match search.leads.pop() {
                    Some(lead) => self.visit_git_folder(&lead, &mut search),
                    None => break,
                },
            }
        }
        search.plants
    }

    fn visit_worktree(&mut self, worktree: PathBuf, search: &mut Search<'_>) {
        if !files::is_within_any(&worktree, &search.tools.territory.changeable) {
            return;
        }
        let dot_git = worktree.join(".git");
        if dot_git.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            self.visit_pointer(dot_git, search);
        }
        if let Some(folder) = git_folder_of(&worktree) {
            self.visit_git_folder(&Lead { folder, worktree: Some(worktree), is_bare: false }, search);
        }
    }

    fn visit_pointer(&mut self, path: PathBuf, search: &mut Search<'_>) {
        let Search { circumstances, tools, .. } = *search;
        let mut pointer = search.before.pointers.remove(&path).unwrap_or_else(|| {
            Owner::of(&path, false, circumstances, tools).way_to_watch()(&path, Kind::Pointer, tools)
        });
        search.plants.extend(pointer.inspect(Proof::Impossible, circumstances, tools));
        self.now.pointers.insert(path, pointer);
    }

    fn visit_git_folder(&mut self, lead: &Lead, search: &mut Search<'_>) {
        let Search { circumstances, tools, .. } = *search;
        // The jail cannot change one elsewhere, and may not leave a pointer to one.
        let identity = Identity::of(&lead.folder)
            .filter(|_| files::is_within_any(&lead.folder, &tools.territory.changeable));
        let Some(identity) = identity else { return };
        let is_first_visit = !self.now.repositories.contains_key(&identity);
        let repository = self.now.repositories.entry(identity).or_insert_with(|| {
            match search.before.repositories.remove(&identity) {
                Some(known) => known.found_again(lead),
                None => Repository::new(lead, circumstances, tools),
            }
        });
        let added = lead.worktree.as_ref().map_or(Ok(false), |worktree| repository.add_worktree(worktree));
        let has_new_worktree = added.unwrap_or_else(|plant| {
            search.plants.push(plant);
            false
        });
        if is_first_visit || has_new_worktree {
            search.plants.extend(repository.inspect(lead.is_bare, search.guarded, circumstances, tools));
            self.index_version += u64::from(repository.read_index(tools));
            search.worktrees.extend(repository.gitlinks());
        }
        if !is_first_visit {
            return;
        }

        let lead_to = |folder: &Path| Lead { folder: folder.into(), worktree: None, is_bare: false };
        search.leads.extend(common_folder_of(&lead.folder).map(lead_to));
        // A submodule's name can have slashes, so its git folder can be at any depth.
        let mut pending = vec![lead.folder.join("modules"), lead.folder.join("worktrees")];
        while let Some(path) = pending.pop() {
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let is_git_folder =
                || ["HEAD", "config", "commondir"].iter().any(|name| path.join(name).is_file());
            if metadata.is_symlink() {
                self.visit_pointer(path, search);
            } else if path.parent() != Some(&lead.folder) && is_git_folder() {
                search.worktrees.extend(
                    repository::pointer_to(&path).as_deref().and_then(Path::parent).map(PathBuf::from),
                );
                search.leads.push(lead_to(&path));
            } else {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
    }

    pub fn add_limits(&mut self, limits: &mut LimitList, tools: &Tools) -> Result<()> {
        ensure!(
            self.now.repositories.len() <= MAX_REPOSITORIES,
            "there are more than {MAX_REPOSITORIES} git repositories to guard. Use --path for a part of them"
        );
        let mut repositories: Vec<&mut Repository> = self.now.repositories.values_mut().collect();
        repositories.sort_by(|a, b| a.folder.cmp(&b.folder));
        repositories.into_iter().try_for_each(|repository| repository.add_limits(limits, tools))?;
        self.now.pointers.values().try_for_each(|pointer| pointer.add_limit(limits))
    }
}
