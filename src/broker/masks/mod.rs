//! Decides which files with secret names are masked, and what each reads as.
//!
//! Such a file is masked unless the jail wrote it, it is committed as it is, or its kind shows it harmless.

mod attributes;
mod contents;
mod readable;
mod records;
mod reflogs;
mod staged;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::secrets::{FileVersion, SecretFiles};
use autohand_sandbox::{AbsPath, Access, Policy, Source};

use self::readable::ReadableVersions;
use self::records::MaskRecords;
pub use self::reflogs::Reflogs;
use super::git::JailedGit;
use super::path_rules::RestrictionList;
use super::plan::Plan;
use super::profiles::{SecretKind, SecretKinds};
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::files::{FileId, FileStamp};
use crate::base::{build_folders, path_names};

pub const MASK_RULE: &str = "a secret file";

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
    pub readable: ReadableVersions,
    /// Of the links, only the jail's own are here.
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
    own_excludes: Option<(PathBuf, Vec<u8>)>,
    user_attributes: Vec<u8>,
    /// What the files for the jail's git hold.
    git_files: BTreeMap<PathBuf, Vec<u8>>,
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
    /// Its index entry, as the user left it.
    staged: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
enum InGit {
    /// The stand-in is the blob in `HEAD` and in the index.
    Committed,
    /// The blob will not do, since git converts the file or the user has staged another version. The stand-in
    /// only has the file's length. `filter` is the repository's own.
    Fitted { filter: String },
    /// Not in `HEAD`.
    New,
}

impl Masks {
    /// Starts with the files that earlier sessions masked.
    pub fn recall(
        tree: &mut WorkspaceTree,
        plan: &Plan,
        git: Arc<JailedGit>,
        store: Arc<Store>,
    ) -> Result<Self> {
        store.stand_in(Path::new(""), contents::EARLY_STAND_IN)?;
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
            readable: ReadableVersions::new(store.readable.clone()),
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
            own_excludes: plan.own_git_excludes.clone(),
            user_attributes: plan.user_git_attributes.clone(),
            git_files: BTreeMap::new(),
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
        let is_link_target = |(path, (_, state)): &(&PathBuf, &(_, MaskState))| {
            !matches!(state, MaskState::Masked(_)) && self.kinds.of_file(path).is_none()
        };
        Ok(SecretFiles {
            link_targets: self
                .files
                .iter()
                .filter(is_link_target)
                .flat_map(|(path, _)| AbsPath::new(path))
                .collect(),
            folders: self.folders.iter().map(AbsPath::new).collect::<Result<_, _>>()?,
            names: self.kinds.names.clone(),
            stand_in: AbsPath::new(self.store.folders.stand_in(Path::new("")))?,
            granted: self.granted.keys().flat_map(AbsPath::new).collect(),
            readable: self.readable.seen(),
            unsearched,
            unsearched_names: build_folders::names().map(String::from).collect(),
            internal_name: ".git".into(),
            redacted: reflogs.folders(),
        })
    }

    fn masked(&self) -> impl Iterator<Item = (&PathBuf, &Mask)> {
        self.files.iter().filter_map(|(path, (_, state))| match state {
            MaskState::Masked(mask) => Some((path, mask)),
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
        // Otherwise the jail could remove a link of the user's, and the next start would not find its target.
        let is_needed =
            |link: &&PathBuf| match link.canonicalize().ok().and_then(|real| self.files.get(&real)) {
                Some((_, state)) => matches!(state, MaskState::Masked(_)),
                None => self.kinds.of_file(link) == Some(SecretKind::Dotenv),
            };
        self.links
            .iter()
            .filter(|link| !self.files.contains_key(*link))
            .filter(is_needed)
            .try_for_each(|link| restrictions.add(link, Access::ReadOnly, MASK_RULE))?;
        self.outrank_filters(restrictions)
    }
}
