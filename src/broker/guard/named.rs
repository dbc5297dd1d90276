//! The places that git's settings and the user's links lead to: included configs, and the hooks that
//! git really runs.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Territory;
use super::watched::{Kind, Watched};
use crate::broker::files;
use crate::broker::route::Route;
use crate::broker::workspace::common_folder_of;
use crate::scrub::git::{self, Entry};

/// Followed one by one where the hooks folder is the whole worktree, or out of the jail's reach.
const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite post-index-change sendemail-validate \
    pre-receive update proc-receive post-receive post-update push-to-checkout";

/// Git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
/// In one hooks folder, the outermost first. Its dependencies can have many more.
pub const MAX_LINKS: usize = 100;

pub struct Named {
    pub path: PathBuf,
    pub kind: Kind,
    /// A link that leads on to the place, and is not to be followed for its own sake.
    pub is_on_the_way: bool,
    /// What the setting or the link says. `None` if the jail may have put that link there.
    pub wording: Option<Vec<u8>>,
}

/// One repository's view.
pub struct Search<'a> {
    pub git_folder: &'a Path,
    pub worktrees: Vec<&'a Path>,
    pub watched: &'a [Watched],
    /// What other repositories of the user's watch.
    pub guarded: &'a BTreeSet<PathBuf>,
    pub territory: &'a Territory,
}

/// What the configs have given so far.
struct Reading {
    /// Each is read once, however often it is included.
    configs: BTreeSet<PathBuf>,
    entries: Vec<Entry>,
    named: Vec<Named>,
}

impl Search<'_> {
    pub fn all(&self) -> Vec<Named> {
        let own = self.watched.iter().filter(|watched| watched.kind() == Kind::GitConfig);
        let configs = own.clone().map(|watched| watched.path().into()).collect();
        let mut reading =
            Reading { configs, entries: self.territory.user_git_config.clone(), named: Vec::new() };
        for watched in own {
            self.read(watched.path(), watched.contents().unwrap_or_default(), 0, &mut reading);
        }
        let common_folder = common_folder_of(self.git_folder);
        if let Some(shared) = common_folder.map(|common| common.join("config")) {
            self.read(&shared, &files::read(&shared).unwrap_or_default(), 0, &mut reading);
        }
        let Reading { entries, mut named, .. } = reading;

        // A push runs the hooks from the git folder.
        let pushed_to = (common_folder.is_none() || self.worktrees.is_empty()).then_some(self.git_folder);
        for value in entries.iter().filter(|it| it.is("core", "hookspath")).filter_map(|it| it.value.as_ref())
        {
            for start in self.worktrees.iter().copied().chain(pushed_to) {
                self.hooks_at(&self.expand(value, start), value, &mut named);
            }
        }
        named.extend(self.watched.iter().flat_map(by_links));
        named
    }

    /// Whether the jail could write it, and no watch on a folder above has it in view.
    pub fn needs_watch(&self, Named { path, kind, .. }: &Named) -> bool {
        files::is_within_any(path, &self.territory.changeable)
            && !self.holds_repository(path)
            && !self.watched.iter().any(|watched| watched.kind() == *kind && watched.holds(path))
    }

    fn read(&self, config: &Path, contents: &[u8], depth: usize, reading: &mut Reading) {
        let found = git::parse(contents).unwrap_or_default();
        let is_include =
            |it: &&Entry| matches!(it.section.as_str(), "include" | "includeif") && it.key == "path";
        for value in found.iter().filter(is_include).filter_map(|entry| entry.value.as_ref()) {
            let Ok(route) = Route::to(&self.expand(value, config.parent().unwrap_or(config))) else {
                continue;
            };
            // The rest are read once they are watched, as they are known and not as they are.
            let is_safe = !files::is_within_any(&route.end, &self.territory.changeable)
                || self.guarded.contains(&route.end);
            if is_safe && depth < MAX_INCLUDE_DEPTH && reading.configs.insert(route.end.clone()) {
                self.read(&route.end, &files::read(&route.end).unwrap_or_default(), depth + 1, reading);
            }
            reading.named.extend(along(route, Kind::GitConfig, Some(value)));
        }
        reading.entries.extend(found);
    }

    fn hooks_at(&self, path: &Path, value: &[u8], named: &mut Vec<Named>) {
        let Ok(route) = Route::to(path) else { return };
        // Husky's `_` only passes each hook on to a file beside it.
        let husky = route
            .end
            .parent()
            .filter(|_| route.end.ends_with("_"))
            .map(|folder| Route { end: folder.into(), links: Vec::new() });
        for route in husky.into_iter().chain([route]) {
            let folder = &route.end;
            if self.holds_repository(folder) || !files::is_within_any(folder, &self.territory.changeable) {
                let hooks =
                    HOOK_NAMES.split_whitespace().filter_map(|name| Route::to(&folder.join(name)).ok());
                named.extend(hooks.flat_map(|hook| along(hook, Kind::Hooks, Some(value))));
            }
            named.extend(along(route, Kind::Hooks, Some(value)));
        }
    }

    fn expand(&self, value: &[u8], from: &Path) -> PathBuf {
        let named = files::path_from(value);
        named.strip_prefix("~").map_or_else(|_| from.join(&named), |rest| self.territory.home.join(rest))
    }

    /// Such a folder must stay writable.
    fn holds_repository(&self, folder: &Path) -> bool {
        self.worktrees.iter().chain([&self.git_folder]).any(|it| it.starts_with(folder))
    }
}

/// Where the links among what `watched` holds lead.
pub fn by_links(watched: &Watched) -> Vec<Named> {
    let mut links = Vec::from_iter(watched.links());
    links.sort_by_key(|(link, ..)| link.components().count());
    let follow = |(link, target, is_known): (&Path, &Path, bool)| {
        // A link above the watched path leads on to it.
        let route = Route::to(link.max(watched.path())).ok()?;
        Some(
            along(route, watched.kind(), is_known.then_some(target.as_os_str().as_bytes()))
                .collect::<Vec<_>>(),
        )
    };
    links.into_iter().take(MAX_LINKS).filter_map(follow).flatten().collect()
}

fn along(route: Route, kind: Kind, wording: Option<&[u8]>) -> impl Iterator<Item = Named> {
    let places = route.links.into_iter().map(|(link, _)| (link, true)).chain([(route.end, false)]);
    places.map(move |(path, is_on_the_way)| Named {
        path,
        kind,
        is_on_the_way,
        wording: wording.map(Vec::from),
    })
}
