//! One file or folder where a change could make the host run something, and how to judge a change.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::{Access, Evidence};

use super::committed::same_but_for_line_endings;
use super::known::{self, Known, TIME_TO_STAND};
use super::mount::{Author, Mount, Site};
use super::named::{MAX_LINKS, Named};
use super::saves::Proof;
use super::snapshot::{self, Node, Snapshot};
use super::{Circumstances, LimitList, Phase, Tools, inert};
use crate::broker::files::{self, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    GitConfig,
    Hooks,
    /// A `.git` that is a file or a link.
    Pointer,
    /// `commondir`, which makes git take its config and hooks from another folder.
    CommonFolder,
    /// The steps that `git rebase --continue` will take.
    RebaseSteps,
    Settings,
    /// Under `denyWrite`.
    Denied,
}

impl Kind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::GitConfig => "git config, which can run programs",
            Self::Hooks => "git hooks",
            Self::Pointer | Self::CommonFolder => "where git finds its config and hooks",
            Self::RebaseSteps => "commands for a rebase to run",
            Self::Settings => "autohand's own settings",
            Self::Denied => "sandbox.filesystem.denyWrite",
        }
    }
}

/// Something that the jail may have left for the host to run.
pub struct Plant {
    pub path: PathBuf,
    pub kind: Kind,
    /// What to put in its place.
    pub replacement: Option<Node>,
}

enum Protection {
    /// The jail may change it in harmless ways.
    SweepOnly,
    /// Git must be able to switch between these committed versions.
    Tracked(Vec<Vec<u8>>),
    /// Another worktree's hooks, which may be any that are committed in the user's.
    CheckedOut,
    /// It has a read-only rule.
    Limit(Box<Mount>),
}

pub struct Watched {
    path: PathBuf,
    top: PathBuf,
    kind: Kind,
    protection: Protection,
    known: Known,
    /// The state at the last sweep.
    seen: Snapshot,
    /// See [`Named::is_on_the_way`].
    is_on_the_way: bool,
}

impl Watched {
    /// In a repository that the jail may have made: all that is there is yet to be judged.
    pub fn unvetted(path: &Path, kind: Kind, tools: &Tools) -> Self {
        let tops = tools.territory.changeable.iter().filter(|top| path.starts_with(top));
        let top = tops.min().map_or(path, PathBuf::as_path).into();
        Self {
            path: path.into(),
            top,
            kind,
            protection: Protection::SweepOnly,
            known: Known::default(),
            seen: Snapshot::new(),
            is_on_the_way: false,
        }
    }

    /// What is there now is the user's, and git may go on changing it.
    pub fn unlimited(path: &Path, kind: Kind, tools: &Tools) -> Self {
        let mut watched = Self::unvetted(path, kind, tools);
        watched.seen = snapshot::take(path, &watched.top);
        watched.known = Known::of(watched.seen.clone());
        watched
    }

    /// What is there now is the user's, and is to stay as it is.
    pub fn users(path: &Path, kind: Kind, tools: &Tools) -> Self {
        let may_be_tracked = kind != Kind::Denied && !is_in_git_folder(path);
        let is_there = path.symlink_metadata().is_ok();
        let watched = Self::unlimited(path, kind, tools);
        let versions = match kind {
            _ if !may_be_tracked => Vec::new(),
            // Hooks that only another branch has must be known before the jail can commit its own.
            Kind::Hooks => tools.committed_hooks.borrow_mut().recall(path, &watched.seen, &tools.git),
            _ if is_there => tools.git.committed_versions(path),
            _ => Vec::new(),
        };
        let protection = match kind {
            _ if !versions.is_empty() => Protection::Tracked(versions),
            // Settings do nothing until they are trusted, so any branch may bring its own.
            Kind::Settings if !is_there && !path.ends_with("settings.local.json") => Protection::SweepOnly,
            _ => Protection::Limit(Mount::on(path).into()),
        };
        Self { protection, ..watched }
    }

    /// For a place that a setting or a link leads to. `start` is one of the three above.
    pub fn named(named: &Named, start: fn(&Path, Kind, &Tools) -> Self, tools: &Tools) -> Self {
        let mut watched =
            Self { is_on_the_way: named.is_on_the_way, ..start(&named.path, named.kind, tools) };
        if named.kind == Kind::Hooks && matches!(watched.protection, Protection::SweepOnly) {
            watched.protection = Protection::CheckedOut;
        }
        watched
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.known.nodes().keys()
    }

    /// Whether the last sweep saw `file` here.
    pub fn holds(&self, file: &Path) -> bool {
        self.seen.contains_key(file)
    }

    /// Each that is to be followed, with what it says and whether it is the user's.
    pub fn links(&self) -> impl Iterator<Item = (&Path, &Path, bool)> {
        self.seen.iter().filter(|_| !self.is_on_the_way).filter_map(|(path, node)| {
            let Node::Link(target) = node else { return None };
            Some((&**path, &**target, self.known.nodes().get(path) == Some(node)))
        })
    }

    /// What the user has there, if it is a place where the next session lets git check out hooks.
    pub fn hooks_to_commit(&self) -> Option<(&Path, &Snapshot)> {
        let is_users = matches!(self.protection, Protection::Tracked(_) | Protection::Limit(_));
        (self.kind == Kind::Hooks && is_users && !is_in_git_folder(&self.path))
            .then(|| (&*self.path, self.known.nodes()))
    }

    /// The last known contents, if it is a file.
    pub fn contents(&self) -> Option<&[u8]> {
        self.known.nodes().get(&self.path)?.contents()
    }

    /// What it held at the last sweep, whoever wrote that.
    pub fn latest_contents(&self) -> Option<&[u8]> {
        self.seen.get(&self.path)?.contents()
    }

    /// Follows a folder above it that was renamed.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        if from == to {
            return;
        }
        let rebased = &|path: &Path| match path.strip_prefix(from) {
            Ok(rest) => to.join(rest).components().collect(),
            Err(_) => path.to_path_buf(),
        };
        self.path = rebased(&self.path);
        self.known.moved(rebased);
        known::rebase_keys(&mut self.seen, rebased);
    }

    pub fn add_limit(&self, limits: &mut LimitList) -> Result<()> {
        match self.protection {
            Protection::Limit(_) => limits.add(&self.path, Access::ReadOnly, self.kind.describe()),
            Protection::SweepOnly | Protection::Tracked(_) | Protection::CheckedOut => Ok(()),
        }
    }

    /// Whether it is known that no command can write it.
    pub fn is_sealed(&self) -> bool {
        matches!(&self.protection, Protection::Limit(mount) if mount.is_sealed())
    }

    /// `proof` is for a file that has been replaced while a command was busy.
    pub fn inspect(
        &mut self,
        proof: Proof<'_>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> Vec<Plant> {
        let (now, author) = match &mut self.protection {
            Protection::Limit(mount) => mount.look(
                Site { path: &self.path, top: &self.top, seen: &self.seen },
                proof,
                circumstances,
                tools,
            ),
            Protection::SweepOnly | Protection::Tracked(_) | Protection::CheckedOut => {
                (snapshot::take(&self.path, &self.top), Author::Anyone)
            }
        };
        self.take_users_changes(&now, author, circumstances, tools);
        // The jail's own rebase may run its commands. They are a plant only if it leaves them.
        if self.kind == Kind::RebaseSteps && circumstances.phase != Phase::Last {
            return Vec::new();
        }
        let changed = now.into_iter().filter(|(path, node)| self.known.nodes().get(path) != Some(node));
        let judged = changed.map(|(path, node)| (self.judge(&path, &node, tools), path));
        let plants = judged.filter_map(|(verdict, path)| {
            let replacement = match verdict {
                Verdict::Harmless => return None,
                Verdict::TakeBack => self.known.nodes().get(&path).cloned(),
                Verdict::Keep(cleaned) => Some(cleaned),
            };
            Some(Plant { path, kind: self.kind, replacement })
        });
        plants.collect()
    }

    /// Makes the changes that cannot be the jail's part of what is known.
    fn take_users_changes(
        &mut self,
        now: &Snapshot,
        author: Author,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) {
        let is_users = |path: &Path| match author {
            // A link, or a closed folder, on the way here is no part of what the limit covers.
            Author::Host if path.starts_with(&self.path) => {
                !circumstances.jail_was_active || (circumstances.evidence)(path) != Evidence::Jail
            }
            Author::Host | Author::Anyone => !circumstances.may_be_jails(path),
            Author::AnyoneEarlier => false,
        };
        for failed in self.known.review(now) {
            self.seen.remove(&failed);
        }
        let is_alone = LazyCell::new(|| !tools.store.has_company());
        let is_old = |it: &Path| {
            tools.pinned.contains(it) || Stamp::of(it).is_some_and(|stamp| stamp.age() > TIME_TO_STAND)
        };
        for (path, node) in
            now.iter().filter(|(path, node)| self.seen.get(*path) != Some(node) && is_users(path))
        {
            // A folder can be swapped for one that was filled long ago.
            let has_stood = || path.ancestors().take_while(|it| *it != self.top).all(is_old);
            let is_certain = author == Author::Host || has_stood() || *is_alone;
            self.known.learn(path, node, is_certain);
            if is_certain && self.kind == Kind::Hooks && matches!(self.protection, Protection::Tracked(_)) {
                tools.committed_hooks.borrow_mut().learn(node);
            }
        }
        let was_just_removed =
            |path: &Path| self.seen.contains_key(path) && !circumstances.may_be_jails(path);
        self.known.retain(|path| {
            now.contains_key(path) || circumstances.jail_was_active && !was_just_removed(path)
        });
        self.seen = now.clone();
    }

    fn is_committed(&self, path: &Path, node: &Node, tools: &Tools) -> bool {
        let committed_hooks = tools.committed_hooks.borrow();
        let versions = match &self.protection {
            Protection::Tracked(versions) => versions,
            Protection::CheckedOut => committed_hooks.users(),
            Protection::SweepOnly | Protection::Limit(_) => return false,
        };
        let blob = match node {
            // A link may stay only if it is followed, so that what it leads to is judged in its turn.
            Node::Link(_)
                if self.kind != Kind::Hooks
                    || !path.starts_with(&self.path)
                    || self.links().count() > MAX_LINKS =>
            {
                None
            }
            Node::Opaque(_) => files::read(path).ok(),
            Node::File { .. } | Node::Link(_) => node.as_blob().map(Vec::from),
        };
        blob.is_some_and(|blob| versions.iter().any(|it| same_but_for_line_endings(it, &blob)))
    }

    fn judge(&self, path: &Path, node: &Node, tools: &Tools) -> Verdict {
        if self.is_committed(path, node, tools) {
            return Verdict::Harmless;
        }
        let Node::File { contents, mode } = node else { return Verdict::TakeBack };
        let is_among =
            |versions: &[Vec<u8>]| versions.iter().any(|it| same_but_for_line_endings(it, contents));
        let unless = |is_harmless| if is_harmless { Verdict::Harmless } else { Verdict::TakeBack };
        let cleaned = |kept: Option<Vec<u8>>| {
            kept.map_or(Verdict::Harmless, |contents| Verdict::Keep(Node::File { contents, mode: *mode }))
        };
        let (known, territory) = (self.contents().unwrap_or_default(), &tools.territory);
        match (&self.protection, self.kind) {
            (_, Kind::Denied) => Verdict::TakeBack,
            // Git creates a file before it fills it.
            (_, Kind::Hooks | Kind::Pointer | Kind::CommonFolder) if contents.is_empty() => Verdict::Harmless,
            (Protection::Tracked(_), _) if contents.is_empty() => Verdict::Harmless,
            (_, Kind::GitConfig) => inert::clean_config(contents, known, path, &territory.folders)
                .map_or(Verdict::TakeBack, cleaned),
            (_, Kind::RebaseSteps) => cleaned(inert::clean_rebase_steps(contents, known)),
            (_, Kind::Pointer) => unless(inert::is_pointer_within(contents, path, &territory.changeable)),
            (_, Kind::CommonFolder) => unless(inert::is_worktrees_common_folder(contents, path)),
            (_, Kind::Hooks) => unless(territory.template_hook(path).is_some_and(|hook| hook == *contents)),
            (Protection::SweepOnly, Kind::Settings) => unless(is_among(&tools.git.committed_versions(path))),
            (_, Kind::Settings) => Verdict::TakeBack,
        }
    }
}

enum Verdict {
    Harmless,
    /// Back to what was known there, if anything was.
    TakeBack,
    /// The part of the change that may stay.
    Keep(Node),
}

fn is_in_git_folder(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}
