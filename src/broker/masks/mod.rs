//! Decides which files with secret names are masked, and what each reads as.
//!
//! Such a file is masked unless the jail wrote it, it is committed as it is, or its kind shows it harmless.

mod attributes;
mod contents;
mod records;
mod reflogs;
mod staged;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::secrets::{Authorship, FileVersion, SecretFiles};
use autohand_sandbox::{AbsPath, Access, Jail, Policy, Source};

use self::records::MaskRecords;
pub use self::reflogs::Reflogs;
use super::git::JailedGit;
use super::guard::SharedGuard;
use super::path_rules::RestrictionList;
use super::plan::Plan;
use super::profiles::{SecretKind, SecretKinds};
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::files::{self, FileId, FileStamp};
use crate::base::{build_folders, path_names};

pub const MASK_RULE: &str = "a secret file";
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
    kinds: SecretKinds,
    /// The files that the user has granted by name, each with whether it may be written.
    granted: BTreeMap<PathBuf, bool>,
    git: Arc<JailedGit>,
    store: Arc<Store>,
    records: MaskRecords,
    files: BTreeMap<PathBuf, (SecretKind, MaskState)>,
    /// Masked files that the tree does not find by their names.
    elsewhere: BTreeSet<PathBuf>,
    /// The symlinks with secret names.
    links: Vec<PathBuf>,
    /// Masked since the last notice.
    untold: BTreeSet<PathBuf>,
    told: BTreeSet<PathBuf>,
    index_version: u64,
    /// Each index with a masked file in its worktree, as it was when the stand-ins were last compared with it.
    indexes: BTreeMap<PathBuf, Option<FileStamp>>,
    user_excludes: Vec<u8>,
    excludes: Option<Vec<u8>>,
}

#[derive(Clone)]
enum MaskState {
    /// For as long as it stays at this version.
    Readable(FileVersion),
    /// The jail has it open for writing.
    BeingWritten,
    Masked(Mask),
}

#[derive(Clone)]
struct Mask {
    identity: FileId,
    stand_in: AbsPath,
    in_git: InGit,
}

#[derive(Clone, PartialEq, Eq)]
enum InGit {
    /// Staging the stand-in changes nothing: it is the blob in the index, or a filter gives git that blob.
    Committed { is_filtered: bool },
    /// Not in `HEAD`. `staged` is the user's index entry, which the jail must not change.
    New { staged: Option<String> },
}

/// A file that has a secret name, or that a link with one leads to.
struct Candidate {
    kind: SecretKind,
    identity: FileId,
    version: FileVersion,
    /// The link, if the file's own name is an ordinary one.
    link: Option<PathBuf>,
}

impl Masks {
    /// Starts with the files that earlier sessions masked.
    pub fn recall(
        tree: &mut WorkspaceTree,
        plan: &Plan,
        git: Arc<JailedGit>,
        store: Arc<Store>,
    ) -> Result<Self> {
        store.stand_in(Path::new(""), contents::STAND_IN)?;
        let (records, elsewhere) = MaskRecords::recall(tree, &plan.searched, &store);
        let by_user = plan.launcher.policy.rules.iter().filter(|rule| {
            rule.access.is_grant()
                && matches!(rule.source, Source::Flag(_) | Source::Setting(_))
                && !rule.path.is_dir()
        });
        let mut granted = BTreeMap::new();
        by_user.for_each(|rule| {
            *granted.entry(rule.path.to_path_buf()).or_default() |= rule.access == Access::Write
        });
        Ok(Self {
            folders: plan.searched.clone(),
            kinds: plan.secrets.clone(),
            granted,
            git,
            store,
            records,
            files: BTreeMap::new(),
            elsewhere,
            links: Vec::new(),
            untold: BTreeSet::new(),
            told: BTreeSet::new(),
            index_version: 0,
            indexes: BTreeMap::new(),
            user_excludes: plan.user_git_excludes.clone(),
            excludes: None,
        })
    }

    /// Whether there is a dotenv file that the jail can read. It gets a secret as soon as the user types one.
    pub fn has_readable_dotenv(&self) -> bool {
        self.files
            .values()
            .any(|(kind, state)| *kind == SecretKind::Dotenv && !matches!(state, MaskState::Masked(_)))
    }

    /// What the supervisor needs to mask a file that has not been seen here yet.
    pub fn for_supervisor(&self, tree: &WorkspaceTree, reflogs: &Reflogs) -> Result<SecretFiles> {
        let mut unsearched = tree.unsearched().clone();
        unsearched.insert(AbsPath::new(&self.store.folders.home)?);
        Ok(SecretFiles {
            folders: self.folders.iter().map(AbsPath::new).collect::<Result<_, _>>()?,
            names: self.kinds.names.clone(),
            stand_in: AbsPath::new(self.store.folders.stand_in(Path::new("")))?,
            granted: self.granted.keys().flat_map(AbsPath::new).collect(),
            readable: self.readable().map(|(_, version)| version).collect(),
            unsearched,
            unsearched_names: build_folders::names().map(String::from).collect(),
            internal_name: ".git".into(),
            redacted: reflogs.folders(),
        })
    }

    /// `news` has the folders that the jail has renamed. It is `None` if no notable name has appeared or
    /// gone. Returns whether the files were examined again.
    pub fn update(
        &mut self,
        guard: &SharedGuard,
        news: Option<&[(PathBuf, PathBuf)]>,
        jail: Option<&Jail>,
    ) -> Result<bool> {
        let is_edited = |(path, (_, state)): (&PathBuf, &(_, MaskState))| match state {
            MaskState::Readable(version) => {
                !path.symlink_metadata().is_ok_and(|it| FileVersion::from(&it) == *version)
            }
            MaskState::BeingWritten => true,
            MaskState::Masked(_) => false,
        };
        if news.is_none() && !self.files.iter().any(is_edited) {
            return Ok(false);
        }
        let by_identity: HashMap<_, _> =
            self.masked().map(|(_, mask)| (mask.identity, mask.clone())).collect();
        self.follow_moves(news.unwrap_or_default(), &by_identity);

        let (mut now, mut changed) = (BTreeMap::new(), BTreeMap::new());
        for (path, file) in self.candidates(guard) {
            let known = by_identity.get(&file.identity).cloned().map(MaskState::Masked);
            match known.or_else(|| Some(self.files.get(&path)?.1.clone())) {
                Some(MaskState::Masked(mask)) => {
                    now.insert(
                        path,
                        (file.kind, MaskState::Masked(Mask { identity: file.identity, ..mask })),
                    );
                }
                Some(same @ MaskState::Readable(version)) if version == file.version => {
                    _ = now.insert(path, (file.kind, same))
                }
                _ => _ = changed.insert(path, file),
            }
        }
        let by_others = self.take_jails_own(changed, jail, &mut now)?;
        self.decide(by_others, guard, &mut now)?;
        self.files = now;

        let masked = self.masked().map(|(path, mask)| (path.clone(), mask.identity.inode)).collect();
        let readable = self.readable().map(|(path, version)| (path.clone(), version)).collect();
        let has_moves = news.is_some_and(|moves| !moves.is_empty());
        self.records.update(masked, readable, has_moves).context("cannot remember the masked files")?;
        self.ignore_in_git().map(|()| true)
    }

    /// Keeps sight of the masked files, wherever the jail has moved their folders.
    fn follow_moves(&mut self, moves: &[(PathBuf, PathBuf)], by_identity: &HashMap<FileId, Mask>) {
        let mut paths = BTreeSet::from_iter(self.masked().map(|(path, _)| path.clone()));
        for (from, to) in moves {
            paths.extend(Vec::from_iter(
                paths.iter().filter_map(|path| Some(to.join(path.strip_prefix(from).ok()?))),
            ));
        }
        self.elsewhere.extend(
            paths.into_iter().filter(|it| FileId::of(it).is_some_and(|it| by_identity.contains_key(&it))),
        );
    }

    /// A link is not masked itself, but what it leads to is, if the jail can see that.
    fn candidates(&mut self, guard: &SharedGuard) -> BTreeMap<PathBuf, Candidate> {
        let with_kind = |path: &PathBuf| Some((path.clone(), self.kinds.of_file(path)?));
        let named = Vec::from_iter(guard.lock().tree.notable().filter_map(with_kind));
        let elsewhere =
            self.elsewhere.iter().map(|it| (it.clone(), self.kinds.of_file(it).unwrap_or(SecretKind::File)));
        let (mut found, mut links) = (BTreeMap::<PathBuf, Candidate>::new(), Vec::new());
        for (name, kind) in named.into_iter().chain(elsewhere) {
            links.extend(name.is_symlink().then(|| name.clone()));
            let real = name.canonicalize().ok().filter(|real| files::is_within_any(real, &self.folders));
            let Some((metadata, real)) = real.and_then(|it| Some((it.symlink_metadata().ok()?, it))) else {
                continue;
            };
            // Of several names, the one that masks most counts.
            let is_weaker =
                found.contains_key(&real) && !matches!(kind, SecretKind::Dotenv | SecretKind::File);
            if !metadata.is_dir() && !is_weaker {
                let link = Some(name).filter(|name| *name != real && self.kinds.of_file(&real).is_none());
                let (identity, version) = (FileStamp::from(&metadata).identity, FileVersion::from(&metadata));
                found.insert(real, Candidate { kind, identity, version, link });
            }
        }
        self.links = links;
        found
    }

    /// Puts the files that the jail wrote, now or in an earlier run, into `now`. Returns the others.
    fn take_jails_own(
        &self,
        changed: BTreeMap<PathBuf, Candidate>,
        jail: Option<&Jail>,
        now: &mut BTreeMap<PathBuf, (SecretKind, MaskState)>,
    ) -> Result<BTreeMap<PathBuf, Candidate>> {
        // A new link of the jail's leads to a file that it could read already.
        let asked = |(path, file): (&PathBuf, &Candidate)| {
            AbsPath::new(file.link.as_ref().filter(|_| !self.files.contains_key(path)).unwrap_or(path))
        };
        let paths = changed.iter().map(asked).collect::<Result<Vec<_>, _>>()?;
        let answers =
            jail.filter(|_| !paths.is_empty()).map(|jail| jail.authorship(paths)).transpose()?.flatten();
        let (mut answers, mut others) = (answers.map(Vec::into_iter), BTreeMap::new());
        let readable = BTreeSet::from_iter(self.readable().map(|(_, version)| version));
        for (path, mut file) in changed {
            let state = match answers.as_mut().and_then(Iterator::next) {
                Some(None) => continue,
                Some(Some(Authorship::BeingWritten)) => Some(MaskState::BeingWritten),
                Some(Some(Authorship::Jail(_))) if file.link.is_some() => {
                    Some(MaskState::Readable(file.version))
                }
                Some(Some(Authorship::Jail(version))) => Some(MaskState::Readable(version)),
                Some(Some(Authorship::Other(version))) if file.link.is_none() => {
                    file.version = version;
                    None
                }
                Some(Some(Authorship::Other(_))) | None => None,
            };
            // It may have come here with its folder.
            let is_known =
                || readable.contains(&file.version) || self.records.is_readable(&path, file.version);
            match state.or_else(|| is_known().then_some(MaskState::Readable(file.version))) {
                Some(state) => _ = now.insert(path, (file.kind, state)),
                None => _ = others.insert(path, file),
            }
        }
        Ok(others)
    }

    /// Decides by their contents about files that someone else wrote.
    fn decide(
        &mut self,
        found: BTreeMap<PathBuf, Candidate>,
        guard: &SharedGuard,
        now: &mut BTreeMap<PathBuf, (SecretKind, MaskState)>,
    ) -> Result<()> {
        let mut secret = BTreeMap::new();
        for (path, file) in found {
            match contents::stand_in_for(&path, file.kind) {
                None => _ = now.insert(path, (file.kind, MaskState::Readable(file.version))),
                Some(stand_in) => _ = secret.insert(path, (file, stand_in)),
            }
        }
        let mut staged = self.git.staged(&Vec::from_iter(secret.keys().map(PathBuf::as_path)));
        let mut committed = self.git.contents("HEAD", &Vec::from_iter(staged.keys().map(PathBuf::as_path)));
        let mut count = now.values().filter(|(_, state)| matches!(state, MaskState::Masked(_))).count();
        for (path, (Candidate { kind, identity, version, .. }, stand_in)) in secret {
            let (shown, in_git) = match committed.remove(&path) {
                Some(blob) if contents::is_checkout_of(&blob, &path) => {
                    now.insert(path, (kind, MaskState::Readable(version)));
                    continue;
                }
                Some(blob) => self.committed_stand_in(&path, blob),
                None => (stand_in, InGit::New { staged: staged.remove(&path) }),
            };
            count += 1;
            ensure!(
                count <= MAX_FILES,
                "there are more than {MAX_FILES} secret files to mask, such as {}",
                path.display()
            );
            let stand_in = AbsPath::new(self.store.stand_in(&path, &shown)?)?;
            let masked = (kind, MaskState::Masked(Mask { identity, stand_in, in_git }));
            if path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1) {
                let mut names = guard.lock().tree.search_everywhere(&BTreeSet::from([identity.inode]), false);
                names.retain(|name| *name != path && FileId::of(name) == Some(identity));
                now.extend(names.iter().map(|name| (name.clone(), masked.clone())));
                self.elsewhere.extend(names);
            }
            self.untold.insert(path.clone());
            now.insert(path, masked);
        }
        Ok(())
    }

    fn masked(&self) -> impl Iterator<Item = (&PathBuf, &Mask)> {
        self.files.iter().filter_map(|(path, (_, state))| match state {
            MaskState::Masked(mask) => Some((path, mask)),
            _ => None,
        })
    }

    fn readable(&self) -> impl Iterator<Item = (&PathBuf, FileVersion)> {
        self.files.iter().filter_map(|(path, (_, state))| match state {
            MaskState::Readable(version) => Some((path, *version)),
            _ => None,
        })
    }

    /// One line about all that is masked.
    pub fn notice(&self) -> Option<String> {
        self.notice_of(self.masked().map(|(path, _)| path.clone()).collect(), "masked")
    }

    /// One line about what has been masked since the last call.
    pub fn take_notice(&mut self) -> Option<String> {
        let is_new = |path: &PathBuf| self.files.contains_key(path) && self.told.insert(path.clone());
        let untold = std::mem::take(&mut self.untold).into_iter().filter(is_new).collect();
        self.notice_of(untold, "now masked")
    }

    fn notice_of(&self, mut files: Vec<PathBuf>, state: &str) -> Option<String> {
        files.retain(|file| !self.granted.contains_key(file));
        files.sort_by_key(|file| file.iter().count());
        let names = path_names::listed(Some(&files).filter(|it| !it.is_empty())?, self.folders.first()?);
        Some(format!(
            "{state}, so commands do not get the real contents: {names}. To show one: --allow-read FILE"
        ))
    }

    pub fn add_restrictions(&self, restrictions: &mut RestrictionList, asked: &Policy) -> Result<()> {
        for (path, mask) in self.masked() {
            match self.granted.get(path) {
                Some(true) => {}
                Some(false) => restrictions.add(path, Access::ReadOnly, MASK_RULE)?,
                None if !asked.can_read(path).is_allowed() => {}
                None => restrictions.add(path, Access::StandIn(mask.stand_in.clone()), MASK_RULE)?,
            }
        }
        // Otherwise the jail could remove the link, and the next start would not find its target.
        let is_needed =
            |link: &&PathBuf| match link.canonicalize().ok().and_then(|real| self.files.get(&real)) {
                Some((_, state)) => matches!(state, MaskState::Masked(_)),
                None => self.kinds.of_file(link) == Some(SecretKind::Dotenv),
            };
        self.links
            .iter()
            .filter(is_needed)
            .try_for_each(|link| restrictions.add(link, Access::ReadOnly, MASK_RULE))?;
        self.assign_filter(restrictions)
    }
}
