//! Keeps a jail from leaving anything for the host to run.
//!
//! The supervisor asks before each change that matches [`GuardedArea::patterns`] or a known site, and
//! [`decide`] answers by the table in [`rules`]. What the jail did not ask about is the user's, and is
//! never judged: a file watch only tells the guard what else to protect.

mod affected;
mod area;
mod checks;
mod cleanup;
mod decide;
mod exposure;
mod exposure_search;
mod history;
mod known;
mod pending;
mod quarantine;
mod refusal;
mod replace;
mod restrictions;
mod rewrite;
mod roots;
mod rules;
mod shared;
mod unsupervised;
mod users_config;
mod versions;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::watch::{Interest, Watch, WatchEvent};
use autohand_sandbox::{AbsPath, Attributed, Change, Renewal, Sites};

pub use self::area::GuardedArea;
use self::area::Zone;
use self::exposure::Root;
use self::known::{AffectedRoot, KnownRoot, LastPass, Ownership};
use self::pending::Pending;
pub use self::refusal::{GuardRefusal, reason_for};
pub use self::rewrite::Rewrite;
pub use self::rules::{
    COMMON_FOLDER, GuardedKind, NamedFile, RUN_NOTHING, files_named_by, files_that_run, paths_of,
};
pub use self::shared::SharedGuard;
use self::versions::Versions;
use self::view::{Contents, is_repository};
use super::git::JailedGit;
use super::remembered::RememberedFile;
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::files::FileId;
use crate::base::scrub::git::ConfigEntry;

pub struct Guard {
    area: Arc<GuardedArea>,
    store: Arc<Store>,
    pub tree: WorkspaceTree,
    watch: Option<Arc<Watch>>,
    roots: BTreeMap<Root, KnownRoot>,
    /// Roots that could not be read at the start.
    unreadable: Vec<PathBuf>,
    versions: Versions,
    pending: Pending,
    /// The guarded files that the running commands have removed: their kind, their contents, and their
    /// worktree.
    removed: BTreeMap<PathBuf, (GuardedKind, Contents, PathBuf)>,
    /// `None` where a supervisor asks first.
    unsupervised: Option<LastPass>,
    /// The sites that the supervisor has yet to be told.
    sites: Sites,
    /// Every site so far, each with whether all below it counts too.
    sites_known: HashSet<(PathBuf, bool)>,
    /// Each config that holds a token, and what it reads as.
    stand_ins: BTreeMap<PathBuf, AbsPath>,
    /// The files that have a restriction, by inode, so that a rename does not lift it.
    pub masked: HashSet<FileId>,
    restricted_paths: Vec<PathBuf>,
    /// What the jail has set in the user's repositories, by their common folders.
    added_settings: BTreeMap<PathBuf, Vec<ConfigEntry>>,
    untold_settings: BTreeMap<PathBuf, Vec<String>>,
    /// The folders that the jail has renamed since the masks were last updated.
    pub moves: Vec<(PathBuf, PathBuf)>,
    /// Since they were last taken.
    pub rewritten: Vec<Rewrite>,
    /// Those that the supervisor has yet to be told.
    pub renewals: Vec<Renewal>,
    /// How often the jail has written an index.
    pub index_version: u64,
    refusals: Vec<Attributed<GuardRefusal>>,
    notices: Vec<String>,
    /// Whether the restrictions must be worked out again.
    pub are_restrictions_stale: bool,
    has_started: bool,
    has_made: bool,
}

impl Guard {
    /// Takes all that is there now as the user's, except what a pending note gives to a jail.
    pub fn survey(
        area: GuardedArea,
        tree: WorkspaceTree,
        git: Arc<JailedGit>,
        store: Arc<Store>,
        is_supervised: bool,
    ) -> Self {
        let mut guard = Self {
            area: Arc::new(area),
            tree,
            watch: None,
            roots: BTreeMap::new(),
            unreadable: Vec::new(),
            versions: Versions::new(git, Arc::clone(&store)),
            pending: Pending::new(&store),
            store,
            removed: BTreeMap::new(),
            unsupervised: (!is_supervised).then(Default::default),
            sites: Sites::default(),
            sites_known: HashSet::new(),
            stand_ins: BTreeMap::new(),
            masked: HashSet::new(),
            restricted_paths: Vec::new(),
            added_settings: BTreeMap::new(),
            untold_settings: BTreeMap::new(),
            moves: Vec::new(),
            rewritten: Vec::new(),
            renewals: Vec::new(),
            index_version: 0,
            refusals: Vec::new(),
            notices: Vec::new(),
            are_restrictions_stale: true,
            has_started: false,
            has_made: false,
        };
        let _held = guard.lock_shared();
        guard.pending.look_for_others();
        let roots = [guard.roots_in_tree(), guard.recall()].concat();
        // Settings sort last and must be scanned first, since their paths are part of a repository's history.
        guard.rescan(BTreeSet::from_iter(roots).into_iter().rev().collect(), true);
        guard
    }

    /// The names that the tree must take note of for the guard.
    pub fn notable_names(area: &GuardedArea) -> Vec<String> {
        rules::repository_names().chain(area.settings.names()).map(String::from).collect()
    }

    /// Call it when a jail starts. `shared_temp` are the temp folders that it shares with the host.
    pub fn start(&mut self, shared_temp: Vec<PathBuf>) -> Result<()> {
        (Arc::make_mut(&mut self.area).shared_temp, self.has_started) = (shared_temp, true);
        let of_kind = |is_tree| {
            self.sites_known.iter().filter(move |it| it.1 == is_tree).flat_map(|it| AbsPath::new(&it.0))
        };
        self.sites =
            Sites { paths: of_kind(false).collect(), trees: of_kind(true).collect(), released: Vec::new() };
        let mut ways = self.roots.values().flat_map(|known| {
            known
                .exposure
                .traversed
                .iter()
                .filter(|it| !known.exposure.places.keys().any(|place| place.starts_with(it)))
        });
        if ways.any(|passed| self.area.zone(passed) == Zone::Temp) {
            self.rescan_all();
        }
        for (notes, folder, _lock) in self.pending.abandoned() {
            self.apply_notes(&notes)?;
            std::fs::remove_dir_all(folder)?;
        }
        Ok(())
    }

    /// While the result is held, no jail in this repository can change anything.
    pub fn lock_exclusive(&self) -> Result<File> {
        let lock = self.store.change_lock()?;
        // Some network file systems have no locks.
        let _ = lock.lock();
        Ok(lock)
    }

    /// While the result is held, no other jail's guard is halfway through a change.
    pub fn lock_shared(&self) -> Result<File> {
        let lock = self.store.change_lock()?;
        let _ = lock.lock_shared();
        Ok(lock)
    }

    /// Call it when the supervisor has acted on a decision.
    pub fn changed(&mut self, change: &Change, affected: Vec<AffectedRoot>) {
        if let Change::Move { from, to, exchanges } = change
            && (to.is_dir() || *exchanges)
        {
            self.moves.push((from.to_path_buf(), to.to_path_buf()));
            self.moves.extend(exchanges.then(|| (to.to_path_buf(), from.to_path_buf())));
            self.are_restrictions_stale = true;
        }
        for affected_root in
            affected.iter().filter(|it| it.ownership != Ownership::User && is_repository(it.root.path()))
        {
            self.note_made(affected_root.root.path());
        }
        self.rescan(affected.iter().filter(|it| it.may_differ).map(|it| it.root.clone()).collect(), false);
        self.record_added_remotes(&affected);
        let mut told = BTreeSet::new();
        for AffectedRoot { root, before, .. } in affected {
            let Some(KnownRoot { exposure, ownership, .. }) = self.roots.get(&root) else { continue };
            self.index_version +=
                u64::from(exposure.files.get(&**change.target()) == Some(&GuardedKind::Index));
            let is_set = *ownership == Ownership::User
                && exposure.files.get(&**change.target()) == Some(&GuardedKind::Config);
            if let Some(common) =
                exposure.common_folder.as_ref().filter(|it| is_set && told.insert((*it).clone()))
            {
                let added = users_config::missing_from(&before.entries, &exposure.entries).cloned();
                self.added_settings.entry(common.clone()).or_default().extend(added);
                let summary = users_config::summary(&before.entries, &exposure.entries);
                if exposure.git_folder_holding(change.target()).is_some() && !summary.is_empty() {
                    self.untold_settings.entry(change.target().to_path_buf()).or_default().extend(summary);
                }
            }
        }
    }

    /// Starts the file watch, and scans everything again. If the account has no inotify watches left, each
    /// call scans again.
    pub fn start_watch(&mut self) -> Option<Arc<Watch>> {
        if self.watch.is_none() && self.unsupervised.is_none() {
            let _held = self.lock_shared();
            self.pending.look_for_others();
            self.watch = Watch::new().ok().map(Arc::new).filter(|watch| self.tree.watch_with(watch));
            self.tree.refresh(self.watch.as_deref());
            self.rescan_all();
            self.are_restrictions_stale = true;
        }
        self.watch.clone()
    }

    /// Watches the restricted files, since a bind mount is lost when the host replaces its file.
    pub fn watch_restricted(&mut self, files: Vec<PathBuf>) {
        let folders = BTreeSet::from_iter(files.iter().filter_map(|file| file.parent()));
        self.watch.iter().for_each(|watch| folders.iter().for_each(|it| _ = watch.add(it, Interest::Names)));
        self.restricted_paths = files;
    }

    /// Handles the file watch's events so far.
    pub fn catch_up(&mut self) {
        let Some(watch) = self.watch.clone() else { return };
        let mut roots = BTreeSet::new();
        for event in watch.take() {
            let WatchEvent::At { path, is_folder } = event else {
                self.tree.refresh(Some(&watch));
                return self.rescan_all();
            };
            let found = self.tree.saw(&path, is_folder, &watch);
            let is_linked =
                path.ancestors().skip(1).take(2).chain([&*path]).any(|it| it.ends_with("worktrees"));
            let is_touched = |it: &KnownRoot| {
                it.exposure.is_touched_by(&path)
                    || is_linked && it.exposure.git_folder_holding(&path).is_some()
            };
            if self.may_be_a_site(&path) || is_linked {
                roots.extend(
                    self.roots.iter().filter(|(_, known)| is_touched(known)).map(|(root, _)| root.clone()),
                );
            }
            self.are_restrictions_stale |=
                !found.is_empty() || self.restricted_paths.iter().any(|it| it.starts_with(&path));
            roots.extend(found.iter().filter_map(|path| self.root_at(path)));
        }
        if !self.tree.is_watched_whole() {
            self.watch = None;
        }
        if !roots.is_empty() {
            self.pending.look_for_others();
            self.rescan(roots.into_iter().rev().collect(), true);
        }
    }

    fn may_be_a_site(&self, path: &Path) -> bool {
        self.sites_known.contains(&(path.into(), false))
            || path.ancestors().any(|it| self.sites_known.contains(&(it.into(), true)))
    }

    pub fn take_sites(&mut self) -> Sites {
        std::mem::take(&mut self.sites)
    }

    pub fn take_refusals(&mut self) -> Vec<Attributed<GuardRefusal>> {
        std::mem::take(&mut self.refusals)
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        let tell = |(config, mut changes): (PathBuf, Vec<String>)| {
            let more = changes.split_off(changes.len().min(10)).len();
            changes.extend((more > 0).then(|| format!("and {more} more")));
            format!("git's settings were changed in {}: {}", config.display(), changes.join(", "))
        };
        std::mem::take(&mut self.untold_settings)
            .into_iter()
            .map(tell)
            .chain(self.notices.drain(..))
            .collect()
    }

    /// The places that hold only what the user puts there, for explaining.
    pub fn places(&self) -> Vec<(PathBuf, GuardedKind)> {
        let places = self.strict_roots().flat_map(|(root, exposure)| {
            exposure.places.iter().filter(|(place, _)| !root.is_lifted_at(place, &self.area))
        });
        let is_told = |(place, kind): &(&PathBuf, &GuardedKind)| {
            matches!(kind, GuardedKind::Config | GuardedKind::Hook | GuardedKind::Settings)
                && self.area.zone(place) == Zone::Changeable
        };
        BTreeMap::from_iter(places.filter(is_told).map(|(place, kind)| (place.clone(), *kind)))
            .into_iter()
            .collect()
    }

    /// Call it when the jail has ended, after [`Self::settle`].
    pub fn close(&mut self) {
        let temp = self.pending.matching(|note| self.area.zone(note.path.as_ref()) == Zone::Temp);
        temp.iter().for_each(|note| self.pending.forget(note.path.as_ref()));
        let accepted = self.roots.values().flat_map(|known| &known.exposure.accepted);
        let is_present =
            |blob: &[u8]| accepted.clone().any(|it| Contents::of(&it.path).is_ok_and(|it| it.blob() == blob));
        self.notices.extend(self.versions.close(is_present).into_iter().map(|worktree| {
            format!(
                "the jail has committed, staged or fetched a new version of a hook, or of an editor's or \
                 agent's settings, in {}. Read it before you check it out",
                worktree.display()
            )
        }));
        let is_stale = |record: &RememberedFile| {
            RememberedFile::of(&record.path).is_none_or(|now| now.key != record.key)
        };
        let records = if std::mem::take(&mut self.has_made) {
            RememberedFile::all(&self.store.made)
        } else {
            Vec::new()
        };
        records.iter().filter(|it| is_stale(it)).for_each(|record| record.forget(&self.store.made));
    }
}

#[cfg(test)]
mod tests;
