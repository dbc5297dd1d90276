//! Follows a repository's pointers, configs, index and hooks, as git would, to find its [`Exposure`].

use std::cell::RefCell;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::GuardedArea;
use super::area::Zone;
use super::exposure::{Exposure, Hazard};
use super::rules::{
    self, COMMON_FOLDER, GIT_FOLDER_SIGNS, GuardedKind, HOOK_NAMES, INERT_ENDINGS, NamedFile, SettingKind,
};
use super::view::{FileKind, View, is_dot_git};
use crate::base::files::{self, anchored};
use crate::base::git_index::{self, Index};
use crate::base::resolve::ResolvedPath;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::base::wildcard;

const MAX_FILES: usize = 200_000;
const MAX_CONFIGS: usize = 100;

pub(super) type Accepts<'a> = &'a mut dyn FnMut(&Hazard) -> bool;

pub(super) struct ExposureSearch<'a, 'b> {
    view: &'a View,
    area: &'a GuardedArea,
    accepts: Accepts<'b>,
    /// The folders in which git starts hooks and other programs. The git folder is the last.
    starts: Vec<PathBuf>,
    /// Whether the index may have its other half in a `sharedindex`.
    is_split: bool,
    pub(super) exposure: Exposure,
}

impl<'a, 'b> ExposureSearch<'a, 'b> {
    pub(super) fn new(view: &'a View, area: &'a GuardedArea, accepts: Accepts<'b>) -> Self {
        Self { view, area, accepts, starts: Vec::new(), is_split: false, exposure: Exposure::default() }
    }

    pub(super) fn repository(&mut self, path: &Path, worktree: Option<&Path>) -> io::Result<()> {
        let Some(mut resolved) =
            self.resolve_and_record(path).filter(|_| self.view.is_repository(path).unwrap_or(true))
        else {
            return Ok(());
        };
        if let Some(worktree) =
            worktree.filter(|_| matches!(self.view.shape(&resolved.end), Ok(Some(FileKind::File))))
        {
            self.note_file(&resolved.end, GuardedKind::Pointer);
            let contents = self.view.contents(&resolved.end)?;
            let named = files::gitdir_from(contents.blob());
            let Some(onward) = named.and_then(|named| self.resolve_and_record(&worktree.join(named))) else {
                return Ok(());
            };
            resolved = ResolvedPath { end: onward.end, links: [resolved.links, onward.links].concat() };
        }
        // The target must be guarded too. A dangling pointer to a place that the jail cannot write is
        // harmless.
        let is_sound = self.is_guarded(&resolved)
            && match self.area.zone(&resolved.end) {
                Zone::Outside => self.view.shape(&resolved.end)?.is_none(),
                zone => {
                    zone == Zone::Changeable || resolved.end == path || self.area.zone(path) == Zone::Temp
                }
            };
        if !is_sound && !self.hazard(GuardedKind::Pointer, path, Some(resolved.end.as_os_str().as_bytes())) {
            return Ok(());
        }

        let (own, mut common) = (resolved.end.clone(), resolved.end);
        if !self.view.is_repository(&own)? {
            // Not a git folder yet, so its files are ordinary. Only the names that would make it one are
            // watched.
            self.exposure
                .traversed
                .extend(GIT_FOLDER_SIGNS.iter().chain([&COMMON_FOLDER]).map(|it| own.join(it)));
            return Ok(());
        }
        let pointer = own.join(COMMON_FOLDER);
        self.exposure.places.insert(pointer.clone(), GuardedKind::Pointer);
        if let Some(shape) = self.view.shape(&pointer)?.filter(|shape| *shape != FileKind::Folder) {
            self.exposure
                .files
                .extend((shape == FileKind::File).then(|| (pointer.clone(), GuardedKind::Pointer)));
            let named = files::path_from(self.view.contents(&pointer)?.blob());
            let is_worktrees =
                shape == FileKind::File && own.parent().is_some_and(|it| it.ends_with("worktrees"));
            let is_usual = is_worktrees && named == Path::new("../..") || named.as_os_str().is_empty();
            if is_usual || self.hazard(GuardedKind::Pointer, &pointer, Some(named.as_os_str().as_bytes())) {
                common = self.resolve_and_record(&own.join(named)).map_or(common, |resolved| resolved.end);
            }
        }
        // A push runs its hooks in the git folder.
        let worktree = worktree.map(PathBuf::from).or_else(|| usual_worktree_of(&own));
        self.starts = worktree.into_iter().chain([own.clone()]).collect();
        (self.exposure.git_folder, self.exposure.common_folder) = (Some(own.clone()), Some(common.clone()));
        for (is_common, name, kind) in rules::files() {
            let folder = if is_common { &common } else { &own };
            let mut names = if name.ends_with('*') { self.view.names(folder)? } else { [name.into()].into() };
            names.retain(|found| wildcard::matches_name(name, found));
            names.iter().try_for_each(|name| self.place(&folder.join(name), kind))?;
        }
        let area = self.area;
        area.user_git_config.iter().try_for_each(|entry| self.follow(entry, None))
    }

    pub(super) fn place(&mut self, named: &Path, kind: GuardedKind) -> io::Result<()> {
        let Some(path) = self
            .resolve_if_links_accepted(named, kind)
            .filter(|path| !self.exposure.places.contains_key(path))
        else {
            return Ok(());
        };
        let is_folder = self.view.shape(&path)? == Some(FileKind::Folder);
        let holds_repository = self.starts.iter().any(|start| start.starts_with(&path));
        if kind == GuardedKind::Hook
            && (holds_repository || is_folder && self.area.zone(&path) == Zone::Outside)
        {
            // The hooks folder is the whole worktree, which must stay writable, or lies outside the jail,
            // where only a symlink can lead back in. So each hook is guarded by its name.
            self.exposure.places.insert(path.join(HOOK_NAMES.split(' ').next().unwrap_or_default()), kind);
            return HOOK_NAMES.split_whitespace().try_for_each(|name| self.program(&path.join(name)));
        }
        self.exposure.places.insert(path.clone(), kind);
        self.examine(&path, kind)
    }

    fn program(&mut self, named: &Path) -> io::Result<()> {
        let Some(path) = self.resolve_if_links_accepted(named, GuardedKind::Hook) else { return Ok(()) };
        if self.view.shape(&path)? == Some(FileKind::Folder) {
            return Ok(());
        }
        self.exposure.places.insert(path.clone(), GuardedKind::Hook);
        self.examine(&path, GuardedKind::Hook)
    }

    fn examine(&mut self, path: &Path, kind: GuardedKind) -> io::Result<()> {
        let is_whole = matches!(kind, GuardedKind::Hook | GuardedKind::Settings | GuardedKind::Pointer);
        if self.exposure.files.len() > MAX_FILES {
            return Err(io::Error::other(format!("there are more than {MAX_FILES} files to guard")));
        }
        match self.view.shape(path)? {
            Some(FileKind::Folder) if is_whole && self.area.zone(path) != Zone::Outside => {
                // Subfolders are guarded too, since a hook may run every script in one, such as
                // `pre-commit.d`.
                let is_top = self.exposure.places.contains_key(path);
                let is_inert = |path: &PathBuf| match kind {
                    GuardedKind::Hook if is_top => {
                        INERT_ENDINGS.iter().any(|it| path.as_os_str().as_bytes().ends_with(it.as_bytes()))
                    }
                    _ => {
                        path.as_os_str().as_bytes().ends_with(rules::QUARANTINED.as_bytes())
                            || kind == GuardedKind::Settings && self.area.settings.exempts(path)
                    }
                };
                let inner = self.view.names(path)?.into_iter().map(|name| path.join(name));
                Vec::from_iter(inner.filter(|it| !is_inert(it)))
                    .iter()
                    .try_for_each(|it| self.examine(it, kind))?;
            }
            None | Some(FileKind::Folder) => {}
            Some(FileKind::Link) => self.place(path, kind)?,
            Some(FileKind::Other) => _ = self.hazard(kind, path, None),
            Some(FileKind::File) => {
                self.exposure.files.insert(path.into(), kind);
                match kind {
                    GuardedKind::Config => self.config(path)?,
                    GuardedKind::Index if self.is_split || path.ends_with("index") => {
                        let worktrees = self.starts[..self.starts.len() - 1].to_vec();
                        worktrees.iter().try_for_each(|worktree| self.index(path, worktree))?;
                    }
                    GuardedKind::Index => {}
                    GuardedKind::Steps => {
                        for line in self.view.contents(path)?.blob().split(|byte| *byte == b'\n') {
                            _ = rules::is_command(path.as_os_str().as_bytes(), line)
                                && self.hazard(kind, path, Some(line));
                        }
                    }
                    GuardedKind::Hook | GuardedKind::Settings | GuardedKind::Pointer => {
                        _ = self.hazard(kind, path, None)
                    }
                }
            }
        }
        Ok(())
    }

    fn config(&mut self, path: &Path) -> io::Result<()> {
        if self.exposure.files.values().filter(|kind| **kind == GuardedKind::Config).count() > MAX_CONFIGS {
            return Err(io::Error::other(format!("more than {MAX_CONFIGS} configs are included")));
        }
        let Ok(entries) = git::parse(self.view.contents(path)?.blob()) else {
            self.hazard(GuardedKind::Config, path, None);
            return Ok(());
        };
        for entry in &entries {
            let value = rules::value_of(entry);
            let is_remote = |name: &[u8]| entries.iter().any(|it| it.remote() == Some(name));
            let is_harmless = match (value, entry.value.as_deref()) {
                (SettingKind::Harmless, _) => true,
                (SettingKind::Address, Some(name)) if !entry.key.ends_with("url") && is_remote(name) => true,
                (SettingKind::Address, address) => address.is_some_and(|address| self.address(address)),
                (SettingKind::Worktree, Some(named)) => self.is_submodules_worktree(path, named),
                _ => false,
            };
            if !is_harmless
                && self.hazard(GuardedKind::Config, path, Some(&git::write(std::slice::from_ref(entry))))
            {
                self.follow(entry, Some(path))?;
            }
        }
        self.exposure.entries.extend(entries);
        Ok(())
    }

    /// `config` is `None` for the user's global settings, whose includes have been read.
    fn follow(&mut self, entry: &ConfigEntry, config: Option<&Path>) -> io::Result<()> {
        let (starts, home) = (self.starts.clone(), &self.area.home);
        rules::files_named_by(entry).iter().try_for_each(|named| {
            match (named, config.and_then(Path::parent)) {
                (NamedFile::Config(path), Some(folder)) => {
                    self.place(&anchored(path, folder, home), GuardedKind::Config)
                }
                (NamedFile::Config(_), None) => Ok(()),
                (NamedFile::HooksFolder(path), _) => starts
                    .iter()
                    .try_for_each(|start| self.place(&anchored(path, start, home), GuardedKind::Hook)),
                (NamedFile::Program(path), _) => {
                    starts.iter().try_for_each(|start| self.program(&anchored(path, start, home)))
                }
            }
        })
    }

    /// Returns whether every local repository that git could find at `address` is guarded.
    fn address(&mut self, address: &[u8]) -> bool {
        let local = address.strip_prefix(b"file://").map(|url| url.strip_prefix(b"localhost").unwrap_or(url));
        let is_host = address.split(|byte| *byte == b'/').next().is_some_and(|first| first.contains(&b':'));
        let Some(path) = local.or((!is_host).then_some(address)) else { return true };
        let path =
            if local.is_some() { percent_encoding::percent_decode(path).collect() } else { path.to_vec() };
        let path = &path[..path.iter().rposition(|byte| *byte != b'/').map_or(path.len(), |last| last + 1)];
        let is_others_home = path.starts_with(b"~") && !path.starts_with(b"~/");
        let start = self.starts[0].clone();
        let tried = ["", "/.git", ".git", ".git/.git"].map(|end| {
            anchored(&files::path_from(&[path, end.as_bytes()].concat()), &start, &self.area.home)
        });
        !is_others_home
            && local.is_none_or(|url| url.starts_with(b"/"))
            && tried.iter().all(|path| self.enter_repository(path))
    }

    fn index(&mut self, path: &Path, worktree: &Path) -> io::Result<()> {
        let is_sha256 =
            |it: &ConfigEntry| it.is("extensions", "objectformat") && it.value.as_deref() == Some(b"sha256");
        let format = self.exposure.entries.iter().rfind(|it| it.is("extensions", "objectformat"));
        let hash_bytes =
            if format.is_some_and(is_sha256) { git_index::SHA256_BYTES } else { git_index::SHA1_BYTES };
        let contents = self.view.contents(path)?;
        // The other half of a split index can make any of these entries a gitlink.
        self.exposure.entered_folders.extend((!path.ends_with("index")).then(|| worktree.into()));
        let blob = contents.blob();
        self.is_split |= memchr::memmem::find_iter(blob, b"link").any(|at| blob.get(at + 4) < Some(&b' '));
        let is_sound = Index::parse_with(contents.blob(), hash_bytes).is_some_and(|index| {
            index.entries.iter().all(|entry| {
                let placed = || worktree.join(std::ffi::OsStr::from_bytes(&entry.name));
                entry.stays_in_worktree()
                    && match git_index::IndexEntryKind::of(entry.mode) {
                        git_index::IndexEntryKind::Gitlink => self.enter_repository(&placed().join(".git")),
                        git_index::IndexEntryKind::Folder => {
                            self.exposure.entered_folders.insert(placed().components().collect());
                            true
                        }
                        git_index::IndexEntryKind::Other => true,
                    }
            })
        });
        _ = is_sound || contents.blob().is_empty() || self.hazard(GuardedKind::Index, path, None);
        Ok(())
    }

    /// Whether `core.worktree` names an ordinary submodule's worktree. A checkout writes to that folder, so
    /// no other value is harmless.
    fn is_submodules_worktree(&mut self, config: &Path, named: &[u8]) -> bool {
        let Some(ResolvedPath { end, links }) =
            self.resolve_and_record(&config.with_file_name(files::path_from(named)))
        else {
            return false;
        };
        if !self.starts.contains(&end) {
            self.starts.insert(self.starts.len() - 1, end.clone());
        }
        links.is_empty()
            && config.iter().any(|name| name == "modules")
            && self.area.zone(&end) == self.area.zone(config)
            && !config.starts_with(&end)
            && !end.ancestors().any(is_dot_git)
    }

    /// Notes that git enters `path`. Returns whether a repository there would be guarded.
    fn enter_repository(&mut self, path: &Path) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return path.parent().is_none();
        };
        // A `.git` symlink is not followed here: it is checked as the pointer of its own worktree.
        let resolved =
            if is_dot_git(path) { self.resolve_and_record(folder) } else { self.resolve_and_record(path) };
        resolved.is_none_or(|mut resolved| {
            resolved.end.extend(is_dot_git(path).then_some(name));
            let is_guarded = self.is_guarded(&resolved);
            self.exposure
                .entered_repositories
                .extend((self.area.zone(&resolved.end) != Zone::Outside).then_some(resolved.end));
            is_guarded
        })
    }

    fn is_guarded(&self, resolved: &ResolvedPath) -> bool {
        let mut passed = resolved.links.iter().map(|(link, _)| link).chain([&resolved.end]);
        passed.all(|path| self.area.zone(path) != Zone::Unguarded)
    }

    /// Resolves `named`. `None` if a symlink on the way, in a place that the jail can write, is not accepted.
    fn resolve_if_links_accepted(&mut self, named: &Path, kind: GuardedKind) -> Option<PathBuf> {
        let ResolvedPath { end, links } = self.resolve_and_record(named)?;
        let kind = if kind == GuardedKind::Settings { kind } else { GuardedKind::Hook };
        let mut links = links.iter().rev().filter(|(link, _)| self.area.zone(link) != Zone::Outside);
        Vec::from_iter(&mut links).into_iter().all(|(link, _)| self.hazard(kind, link, None)).then_some(end)
    }

    /// Resolves `path`, and notes each step as traversed. `None` for a symlink loop.
    fn resolve_and_record(&mut self, path: &Path) -> Option<ResolvedPath> {
        let traversed = RefCell::new(&mut self.exposure.traversed);
        let read_link = |passed: &Path| {
            traversed.borrow_mut().insert(passed.into());
            self.view.link_target(passed)
        };
        ResolvedPath::by(path, &read_link).ok()
    }

    fn note_file(&mut self, path: &Path, kind: GuardedKind) {
        self.exposure.places.insert(path.into(), kind);
        self.exposure.files.insert(path.into(), kind);
    }

    /// Notes a hazard. Returns whether it is accepted.
    fn hazard(&mut self, kind: GuardedKind, path: &Path, part: Option<&[u8]>) -> bool {
        let hazard = Hazard { kind, path: path.into(), part: part.map(Vec::from) };
        let is_accepted = (self.accepts)(&hazard);
        if is_accepted { &mut self.exposure.accepted } else { &mut self.exposure.unaccepted }.push(hazard);
        is_accepted
    }
}

/// Where a submodule that is not checked out would be, by its name.
fn usual_worktree_of(git_folder: &Path) -> Option<PathBuf> {
    let dot_git = git_folder.ancestors().find(|it| is_dot_git(it))?;
    let name = git_folder.strip_prefix(dot_git.join("modules")).ok()?;
    Some(dot_git.parent()?.iter().chain(name.iter().filter(|part| *part != "modules")).collect())
}
