//! Decides which dotenv files are masked, and what each reads as.

mod staged;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{AbsPath, Access, Authorship, Jail, Policy, Rule, Source};

use super::git::JailedGit;
use super::guard::SharedGuard;
use super::path_rules::RestrictionList;
use super::remembered::RememberedFile;
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::digest;
use crate::base::files::{self, FileId, FileStamp};
use crate::base::secret_files::is_dotenv;

pub const DOTENV_RULE: &str = "a dotenv file";
const STAND_IN: &[u8] =
    b"# The autohand sandbox hides this file. It cannot be read, changed or removed here.\n";
/// Each needs a mount or a rule of its own.
const MAX_FILES: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    BeforeAnyCommand,
    /// Commands may be halfway through something.
    During,
    BetweenRequests,
    AfterTheLast,
}

pub struct Masks {
    folders: Vec<PathBuf>,
    git: Arc<JailedGit>,
    store: Arc<Store>,
    files: BTreeMap<PathBuf, MaskState>,
    /// Masked files that the tree does not find by their names.
    elsewhere: BTreeSet<PathBuf>,
    links: Vec<PathBuf>,
    index_version: u64,
    user_excludes: Vec<u8>,
    ignored_names: Option<BTreeSet<PathBuf>>,
}

#[derive(Clone)]
enum MaskState {
    /// Committed as it is, or made by the jail, for as long as nobody else changes it.
    Open {
        stamp: FileStamp,
        last_change: Option<u64>,
    },
    Masked {
        identity: FileId,
        stand_in: AbsPath,
        in_git: InGit,
    },
}

#[derive(Clone, PartialEq, Eq)]
enum InGit {
    /// The stand-in is the committed version, so staging it changes nothing.
    Committed,
    /// Not in `HEAD`. `staged` is the user's index entry, which the jail must not change.
    New { staged: Option<String> },
}

impl Masks {
    /// Starts with the files that earlier sessions masked in `folders`.
    pub fn recall(
        tree: &mut WorkspaceTree,
        folders: Vec<PathBuf>,
        user_excludes: Vec<u8>,
        git: Arc<JailedGit>,
        store: Arc<Store>,
    ) -> Self {
        let mut records = RememberedFile::all(&store.masked);
        records.retain(|record| files::is_within_any(&record.path, &folders));
        let is_in_place =
            |record: &RememberedFile| FileId::of(&record.path).is_some_and(|it| it.inode == record.inode);
        let (in_place, lost): (Vec<_>, Vec<_>) = records.into_iter().partition(is_in_place);
        let mut elsewhere = BTreeSet::from_iter(in_place.into_iter().map(|record| record.path));
        // A jail that was killed may have moved a masked file's folder. It cannot have renamed the file.
        if !lost.is_empty() {
            let found = tree.search_everywhere(&lost.iter().map(|record| record.inode).collect(), true);
            let has_lost_name =
                |path: &PathBuf| lost.iter().any(|record| record.path.file_name() == path.file_name());
            elsewhere.extend(found.into_iter().filter(has_lost_name));
            lost.iter().for_each(|record| record.forget(&store.masked));
        }
        let (files, links) = Default::default();
        Self {
            folders,
            git,
            store,
            files,
            elsewhere,
            links,
            index_version: 0,
            user_excludes,
            ignored_names: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// `news` has the folders that the jail has renamed. It is `None` if no notable name has appeared or
    /// gone. Returns whether the files were examined again.
    pub fn update(
        &mut self,
        guard: &SharedGuard,
        news: Option<&[(PathBuf, PathBuf)]>,
        jail: Option<&Jail>,
        phase: Phase,
        notices: &mut Vec<String>,
    ) -> Result<bool> {
        let is_edited = |(path, state): (&PathBuf, &MaskState)| matches!(state, MaskState::Open { stamp, .. } if FileStamp::of(path) != Some(*stamp));
        if news.is_none() && !self.files.iter().any(is_edited) {
            return Ok(false);
        }
        let before = self.records();
        let mut masked = BTreeSet::from_iter(before.iter().map(|(path, _)| path.clone()));
        for (from, to) in news.unwrap_or_default() {
            masked.extend(Vec::from_iter(
                masked.iter().filter_map(|path| Some(to.join(path.strip_prefix(from).ok()?))),
            ));
        }
        let is_masked = |path: &PathBuf| FileId::of(path).is_some_and(|it| self.state_of(it).is_some());
        self.elsewhere.extend(Vec::from_iter(masked.into_iter().filter(is_masked)));

        let present = self.present(guard);
        let last = present.keys().next_back().map(|file| file.display());
        ensure!(
            present.len() <= MAX_FILES,
            "there are more than {MAX_FILES} dotenv files to guard, such as {}",
            last.context("")?
        );
        let paths = present.keys().map(AbsPath::new).collect::<Result<Vec<_>, _>>()?;
        let authorships =
            jail.filter(|_| !paths.is_empty()).map(|jail| jail.authorship(paths)).transpose()?;
        let mut authorships = authorships.into_iter().flatten();
        let (mut now, mut undecided) = (BTreeMap::new(), BTreeMap::new());
        for (path, stamp) in present {
            match self.known_state(&path, stamp, authorships.next().flatten(), phase) {
                Some(state) => drop(now.insert(path, state)),
                None => drop(undecided.insert(path, stamp)),
            }
        }
        for (path, state) in self.decide(undecided, guard)? {
            if phase != Phase::BeforeAnyCommand && matches!(state, MaskState::Masked { .. }) {
                notices.push(format!(
                    "{} appeared or changed, and is now hidden from the jail (promise `dotenv`)",
                    path.display()
                ));
            }
            now.insert(path, state);
        }
        self.files = now;
        let after = self.records();
        for (path, inode) in after.difference(&before).cloned() {
            RememberedFile { inode, path }
                .keep(&self.store.masked)
                .context("cannot remember a masked file")?;
        }
        // A file that has vanished into an unreadable folder stays on record, and the next start searches for
        // it.
        for (path, inode) in before.difference(&after).cloned() {
            if news.is_none_or(<[_]>::is_empty)
                && path.parent().is_some_and(Path::is_dir)
                && path.try_exists().is_ok()
                || after.iter().any(|(_, found)| *found == inode)
            {
                RememberedFile { inode, path }.forget(&self.store.masked);
            }
        }
        self.ignore_in_git().map(|()| true)
    }

    /// A link is not masked itself, but what it leads to is, if the jail can see that.
    fn present(&mut self, guard: &SharedGuard) -> BTreeMap<PathBuf, FileStamp> {
        let is_named = |path: &&PathBuf| path.file_name().is_some_and(is_dotenv);
        let named = Vec::from_iter(guard.lock().tree.notable().filter(is_named).cloned());
        self.links = named.iter().filter(|path| path.is_symlink()).cloned().collect();
        let real = named.iter().chain(&self.elsewhere).filter_map(|path| path.canonicalize().ok());
        let with_stamp = |path: PathBuf| {
            let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir())?;
            Some((path, FileStamp::from(&metadata)))
        };
        real.filter(|path| files::is_within_any(path, &self.folders)).filter_map(with_stamp).collect()
    }

    fn state_of(&self, file: FileId) -> Option<&MaskState> {
        self.files
            .values()
            .find(|state| matches!(state, MaskState::Masked { identity, .. } if *identity == file))
    }

    /// `None` if git must be asked.
    fn known_state(
        &self,
        path: &Path,
        now: FileStamp,
        by_jail: Option<Authorship>,
        phase: Phase,
    ) -> Option<MaskState> {
        let latest = by_jail.map(|it| it.last_change);
        match self.state_of(now.identity).or(self.files.get(path)).cloned() {
            Some(MaskState::Masked { stand_in, in_git, .. }) => {
                Some(MaskState::Masked { identity: now.identity, stand_in, in_git })
            }
            Some(open @ MaskState::Open { stamp, .. }) if stamp == now => Some(open),
            Some(MaskState::Open { last_change, .. }) if latest.is_none() || latest == last_change => None,
            None if !by_jail.is_some_and(|it| it.is_created) => None,
            // A command may still be writing the file, so the last change is recorded only when the request
            // has ended.
            _ => Some(MaskState::Open { stamp: now, last_change: latest.filter(|_| phase != Phase::During) }),
        }
    }

    /// Masks each file that is not committed as it is.
    fn decide(
        &mut self,
        found: BTreeMap<PathBuf, FileStamp>,
        guard: &SharedGuard,
    ) -> Result<Vec<(PathBuf, MaskState)>> {
        let mut staged = self.git.staged(&found.keys().map(PathBuf::as_path).collect::<Vec<_>>());
        let committed = self.git.contents("HEAD", &staged.keys().map(PathBuf::as_path).collect::<Vec<_>>());
        let mut decided = Vec::new();
        for (path, stamp) in found {
            let committed = committed.get(&path).map(Vec::as_slice);
            if committed.is_some_and(|committed| is_real(committed, &path)) {
                decided.push((path, MaskState::Open { stamp, last_change: None }));
                continue;
            }
            let stand_in = AbsPath::new(self.store.stand_in(&path, committed.unwrap_or(STAND_IN))?)?;
            let in_git = if committed.is_some() {
                InGit::Committed
            } else {
                InGit::New { staged: staged.remove(&path) }
            };
            let masked = MaskState::Masked { identity: stamp.identity, stand_in, in_git };
            if path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1) {
                let mut names =
                    guard.lock().tree.search_everywhere(&BTreeSet::from([stamp.identity.inode]), false);
                names.retain(|name| *name != path && FileId::of(name) == Some(stamp.identity));
                decided.extend(names.iter().map(|name| (name.clone(), masked.clone())));
                self.elsewhere.extend(names);
            }
            decided.push((path, masked));
        }
        Ok(decided)
    }

    fn records(&self) -> BTreeSet<(PathBuf, u64)> {
        let record = |(path, state): (&PathBuf, &MaskState)| match state {
            MaskState::Masked { identity, .. } => Some((path.clone(), identity.inode)),
            MaskState::Open { .. } => None,
        };
        self.files.iter().filter_map(record).collect()
    }

    pub fn add_restrictions(&self, restrictions: &mut RestrictionList, asked: &Policy) -> Result<()> {
        for (path, state) in &self.files {
            let MaskState::Masked { stand_in, .. } = state else { continue };
            // Naming the very file is how the user lets the jail read it.
            let is_named = |rule: &Rule| {
                *rule.path == **path && matches!(rule.source, Source::Flag(_) | Source::Setting(_))
            };
            let is_granted = asked.rules.iter().any(|rule| rule.access.is_grant() && is_named(rule));
            let access = if is_granted { Access::ReadOnly } else { Access::StandIn(stand_in.clone()) };
            restrictions.add(path, access, DOTENV_RULE)?;
        }
        let is_open = |link: &Path| {
            link.canonicalize().is_ok_and(|it| matches!(self.files.get(&it), Some(MaskState::Open { .. })))
        };
        let mut links = self.links.iter().filter(|link| !is_open(link));
        links.try_for_each(|link| restrictions.add(link, Access::ReadOnly, DOTENV_RULE))
    }
}

fn is_real(contents: &[u8], file: &Path) -> bool {
    files::read(file).is_ok_and(|real| digest::of_blob(contents) == digest::of_blob(&real))
}
