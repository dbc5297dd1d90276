//! One file or folder where a change could make the host run something, and how to judge a change.

use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::Access;

use super::snapshot::{self, Node, Snapshot};
use super::{Circumstances, Limits, Phase, Save, Tools, inert};
use crate::broker::files::{self, Identity};
use crate::broker::route::Route;
use crate::scrub::git;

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
    /// It has a read-only rule. A mount enforces that only on the file that it was put on.
    Limit { mounted_on: Option<Mountable> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Mountable {
    file: Identity,
    folder: Identity,
}

enum Author {
    User,
    MaybeJail,
    /// The next sweep can tell.
    NotKnownYet,
}

pub struct Watched {
    path: PathBuf,
    top: PathBuf,
    kind: Kind,
    protection: Protection,
    /// The last state that was the user's, or harmless.
    known: Snapshot,
    /// The state at the last sweep.
    seen: Snapshot,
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
            known: Snapshot::new(),
            seen: Snapshot::new(),
        }
    }

    /// What is there now is the user's, and git may go on changing it.
    pub fn unlimited(path: &Path, kind: Kind, tools: &Tools) -> Self {
        let mut watched = Self::unvetted(path, kind, tools);
        watched.known = snapshot::take(path, &watched.top);
        watched
    }

    /// What is there now is the user's, and is to stay as it is.
    pub fn users(path: &Path, kind: Kind, tools: &Tools) -> Self {
        let may_be_tracked = kind != Kind::Denied && !path.iter().any(|name| name == ".git");
        let is_there = path.symlink_metadata().is_ok();
        // Hooks that only another branch has must be known before the jail can commit its own.
        let versions =
            (may_be_tracked && (is_there || kind == Kind::Hooks)).then(|| tools.git.committed_versions(path));
        let protection = match versions {
            Some(versions) if !versions.is_empty() => Protection::Tracked(versions),
            // Settings do nothing until they are trusted, so any branch may bring its own.
            _ if kind == Kind::Settings && !is_there && !path.ends_with("settings.local.json") => {
                Protection::SweepOnly
            }
            _ => Protection::Limit { mounted_on: mountable(path) },
        };
        Self { protection, ..Self::unlimited(path, kind, tools) }
    }

    /// As [`Self::users`], and also whatever its links lead to in the writable folders.
    pub fn users_with_links(path: &Path, kind: Kind, tools: &Tools) -> Vec<Self> {
        let mut all = vec![Self::users(path, kind, tools)];
        let mut next = 0;
        while let Some(watched) = all.get(next).filter(|_| next < 100) {
            let links = watched.known.iter().filter(|(_, node)| matches!(node, Node::Link(_)));
            let named: Vec<PathBuf> = links.map(|(link, _)| link.max(&watched.path).clone()).collect();
            for route in named.iter().filter_map(|path| Route::to(path).ok()) {
                let is_new = !all.iter().any(|watched| watched.path == route.end);
                if is_new && files::is_within_any(&route.end, &tools.territory.changeable) {
                    all.push(Self::users(&route.end, kind, tools));
                }
            }
            next += 1;
        }
        all
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The last known contents, if it is a file.
    pub fn contents(&self) -> Option<&[u8]> {
        match self.known.get(&self.path)? {
            Node::File { contents, .. } => Some(contents),
            Node::Link(_) | Node::Opaque(_) => None,
        }
    }

    /// Follows a folder above it that was renamed.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        let rebased = |path: &Path| match path.strip_prefix(from) {
            Ok(rest) => to.join(rest).components().collect(),
            Err(_) => path.to_path_buf(),
        };
        self.path = rebased(&self.path);
        self.known =
            std::mem::take(&mut self.known).into_iter().map(|(path, node)| (rebased(&path), node)).collect();
    }

    pub fn add_limit(&self, limits: &mut Limits) -> Result<()> {
        match self.protection {
            Protection::Limit { .. } => limits.add(&self.path, Access::ReadOnly, self.kind.describe()),
            Protection::SweepOnly | Protection::Tracked(_) => Ok(()),
        }
    }

    pub fn inspect(&mut self, circumstances: &Circumstances<'_>, tools: &Tools) -> Vec<Plant> {
        let now = snapshot::take(&self.path, &self.top);
        let is_new = std::mem::replace(&mut self.seen, now.clone()) != now;
        match self.author(circumstances, &now) {
            Author::NotKnownYet => return Vec::new(),
            // Steps that the jail left do not become the user's by lying there.
            Author::User if self.kind == Kind::RebaseSteps && !is_new => {}
            Author::User => {
                if let Protection::Limit { mounted_on } = &mut self.protection {
                    *mounted_on = mountable(&self.path);
                }
                self.known = now;
                return Vec::new();
            }
            Author::MaybeJail => {}
        }
        // The jail's own rebase may run its commands. They are a plant only if it leaves them.
        if self.kind == Kind::RebaseSteps && circumstances.phase != Phase::Last {
            return Vec::new();
        }
        let mut plants = Vec::new();
        for (path, node) in now.into_iter().filter(|(path, node)| self.known.get(path) != Some(node)) {
            if let Err(replacement) = self.judge(&path, &node, tools) {
                plants.push(Plant { path, kind: self.kind, replacement });
            }
        }
        plants
    }

    fn author(&self, circumstances: &Circumstances<'_>, now: &Snapshot) -> Author {
        let mounted_on = match self.protection {
            _ if !circumstances.jail_was_active => return Author::User,
            // A link, or a closed folder, on the way here is no part of what the limit covers.
            Protection::Limit { mounted_on } if now.keys().all(|path| path.starts_with(&self.path)) => {
                mounted_on
            }
            _ => return Author::MaybeJail,
        };
        match mounted_on.zip(mountable(&self.path)) {
            _ if circumstances.backend.limits_paths() => Author::User,
            Some((before, there)) if before == there => Author::User,
            // The mount kept the jail from replacing the file in its folder, so the host did.
            Some((before, there)) if before.folder == there.folder && self.contents().is_some() => {
                match (circumstances.save_of)(&self.path) {
                    Save::Clean if matches!(now.get(&self.path), Some(Node::File { .. })) => Author::User,
                    Save::Clean | Save::Contested => Author::MaybeJail,
                    Save::Uncovered => Author::NotKnownYet,
                }
            }
            _ => Author::MaybeJail,
        }
    }

    /// A change is harmless, or else comes with what to put in its place.
    fn judge(&self, path: &Path, node: &Node, tools: &Tools) -> Result<(), Option<Node>> {
        let before = self.known.get(path).filter(|node| !matches!(node, Node::Opaque(_))).cloned();
        let Node::File { contents, mode } = node else { return Err(before) };
        let is_among = |versions: &[Vec<u8>]| {
            versions.iter().any(|version| same_but_for_line_endings(version, contents))
        };
        let is_harmless = match (&self.protection, self.kind) {
            (_, Kind::Denied) => false,
            // Git creates a file before it fills it.
            (_, Kind::Hooks | Kind::Pointer | Kind::CommonFolder) if contents.is_empty() => true,
            (Protection::Tracked(versions), _) if contents.is_empty() || is_among(versions) => true,
            (_, Kind::GitConfig) => {
                let Ok(entries) = git::parse(contents) else { return Err(before) };
                let known =
                    self.contents().and_then(|contents| git::parse(contents).ok()).unwrap_or_default();
                let is_kept = |entry: &git::Entry| {
                    known.contains(entry) || inert::is_inert(entry, path, &tools.territory.folders)
                };
                let (kept, planted): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_kept);
                return if planted.is_empty() {
                    Ok(())
                } else {
                    Err(Some(Node::File { contents: git::write(&kept), mode: *mode }))
                };
            }
            (_, Kind::Pointer) => contents.strip_prefix(b"gitdir: ").is_some_and(|target| {
                // The folder that it names is inspected in its turn. One elsewhere could not be.
                let named = path.with_file_name(files::path_from(target));
                Route::to(&named).is_ok_and(|route| {
                    route.links.is_empty() && files::is_within_any(&route.end, &tools.territory.changeable)
                })
            }),
            (_, Kind::CommonFolder) => {
                let is_worktrees =
                    path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
                is_worktrees && files::path_from(contents) == Path::new("../..")
            }
            (_, Kind::RebaseSteps) => {
                let is_command = |line: &&[u8]| {
                    matches!(line.trim_ascii_start().first(), Some(b'x'))
                        || line.trim_ascii_start().starts_with(b"exec")
                };
                let known: Vec<&[u8]> =
                    self.contents().unwrap_or_default().split(|byte| *byte == b'\n').collect();
                let (planted, kept): (Vec<_>, Vec<_>) = contents
                    .split(|byte| *byte == b'\n')
                    .partition(|line| is_command(line) && !known.contains(line));
                return if planted.is_empty() {
                    Ok(())
                } else {
                    Err(Some(Node::File { contents: kept.join(&b'\n'), mode: *mode }))
                };
            }
            (Protection::SweepOnly, Kind::Settings) => is_among(&tools.git.committed_versions(path)),
            (_, Kind::Hooks | Kind::Settings) => false,
        };
        if is_harmless { Ok(()) } else { Err(before) }
    }
}

fn mountable(path: &Path) -> Option<Mountable> {
    let (file, folder) = (Identity::of(path)?, Identity::of(path.parent()?)?);
    Route::to(path).is_ok_and(|route| route.links.is_empty()).then_some(Mountable { file, folder })
}

/// A checkout may turn line feeds into CRLF.
pub fn same_but_for_line_endings(committed: &[u8], checked_out: &[u8]) -> bool {
    fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        text.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
    }
    lines(committed).eq(lines(checked_out))
}
