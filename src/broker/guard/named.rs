//! The places that git's settings lead to: included configs, and the hooks that git really runs.

use std::path::{Path, PathBuf};

use super::Territory;
use super::watched::Kind;
use crate::broker::files;
use crate::broker::route::Route;
use crate::broker::workspace::common_folder_of;
use crate::scrub::git;

/// Guarded one by one where the hooks folder is the whole worktree.
const HOOK_NAMES: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit \
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push \
    reference-transaction pre-auto-gc post-rewrite post-index-change sendemail-validate";

pub struct Named {
    pub path: PathBuf,
    pub kind: Kind,
    /// As the setting has it.
    pub value: Vec<u8>,
}

/// `configs` are those of `git_folder`, each with its contents.
pub fn by_settings<'a>(
    configs: impl Iterator<Item = (&'a Path, &'a [u8])>,
    git_folder: &Path,
    worktrees: &[&PathBuf],
    territory: &Territory,
) -> Vec<Named> {
    let (mut named, mut entries) = (Vec::new(), territory.user_git_config.clone());
    let mut read = |config: &Path, contents: &[u8]| {
        let found = git::parse(contents).unwrap_or_default();
        let includes = found
            .iter()
            .filter(|it| matches!(it.section.as_str(), "include" | "includeif") && it.key == "path");
        for value in includes.filter_map(|entry| entry.value.as_ref()) {
            let path = config.parent().and_then(|from| expand(value, from, territory));
            named.extend(path.map(|path| Named { path, kind: Kind::GitConfig, value: value.clone() }));
        }
        entries.extend(found);
    };
    configs.for_each(|(config, contents)| read(config, contents));
    if let Some(shared) = common_folder_of(git_folder).map(|common| common.join("config")) {
        read(&shared, &files::read(&shared).unwrap_or_default());
    }

    let starts = worktrees.iter().map(|it| it.as_path()).chain(worktrees.is_empty().then_some(git_folder));
    for start in starts {
        for value in entries.iter().filter(|it| it.is("core", "hookspath")).filter_map(|it| it.value.as_ref())
        {
            let places =
                expand(value, start, territory).map(|hooks| places_of_hooks(hooks, [start, git_folder]));
            let name = |path| Named { path, kind: Kind::Hooks, value: value.clone() };
            named.extend(places.into_iter().flatten().map(name));
        }
    }
    named
}

fn expand(value: &[u8], from: &Path, territory: &Territory) -> Option<PathBuf> {
    let named = files::path_from(value);
    let named = named.strip_prefix("~").map_or_else(|_| from.join(&named), |rest| territory.home.join(rest));
    // Links on the way are part of what is guarded, so only those outside are followed.
    let route = Route::to(&named).ok()?;
    Some(if route.link_within(&territory.changeable).is_some() {
        files::normalised(&named)
    } else {
        route.end
    })
}

fn places_of_hooks(hooks: PathBuf, must_stay_writable: [&Path; 2]) -> Vec<PathBuf> {
    if must_stay_writable.iter().any(|folder| folder.starts_with(&hooks)) {
        return HOOK_NAMES.split_whitespace().map(|name| hooks.join(name)).collect();
    }
    // Husky's folder only passes each hook on to a file beside it.
    let husky = hooks.parent().filter(|_| hooks.ends_with(".husky/_")).map(PathBuf::from);
    husky.into_iter().chain([hooks]).collect()
}
