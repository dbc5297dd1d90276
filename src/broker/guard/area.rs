//! The folders that a jail can write, and what is known of the user before it starts.

use std::path::{Path, PathBuf};

use autohand_sandbox::{AbsPath, Guarded, Policy};

use super::rules::{self, GuardedKind};
use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::base::scrub::git::ConfigEntry;
use crate::broker::profiles::GuardedSettings;

/// Tools such as husky install hooks in these npm scripts. If they saw the refusal, the whole install would
/// fail.
const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];

#[derive(Clone, Default)]
pub struct GuardedArea {
    /// The workspace and the added folders.
    pub folders: Vec<PathBuf>,
    /// `folders`, and the repository's git folder.
    pub changeable: Vec<PathBuf>,
    pub git_folder: Option<PathBuf>,
    /// The temp folders, where the jail shares them with the host.
    pub shared_temp: Vec<PathBuf>,
    /// Where jails write with no guard: their caches.
    pub unguarded: PathBuf,
    pub home: PathBuf,
    pub user_git_config: Vec<ConfigEntry>,
    pub git_template: Option<PathBuf>,
    pub settings: GuardedSettings,
    /// What flags, settings and profiles ask for.
    pub asked: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Changeable,
    Temp,
    /// A jail can write here, and the guard is not asked.
    Unguarded,
    Outside,
}

impl GuardedArea {
    pub fn zone(&self, path: &Path) -> Zone {
        // Links in `/proc` lead elsewhere for each process.
        let is_kernels = path.starts_with("/proc") || path.starts_with("/dev/fd");
        if files::is_within_any(path, &self.changeable) {
            Zone::Changeable
        } else if path.starts_with(&self.unguarded) || is_kernels {
            Zone::Unguarded
        } else if files::is_within_any(path, &self.shared_temp) {
            Zone::Temp
        } else {
            Zone::Outside
        }
    }

    /// The paths that the supervisor must ask about, so that a new repository or settings file is noticed.
    pub fn patterns(&self) -> Guarded {
        let (mut names, mut folder_names) =
            (Vec::new(), Vec::from_iter(self.settings.names().map(String::from)));
        names.extend(rules::repository_names().map(String::from));
        for (_, name, kind) in rules::files() {
            match name.split_once('/') {
                Some((folder, _)) => folder_names.push(folder.into()),
                None if kind == GuardedKind::Hook => folder_names.push(name.into()),
                None => names.extend([name.into(), format!("{name}.lock")]),
            }
        }
        folder_names.sort();
        folder_names.dedup();
        let folders = self.changeable.iter().filter_map(|folder| AbsPath::new(folder).ok()).collect();
        let tolerated = INSTALL_SCRIPTS.map(|script| format!("npm_lifecycle_event={script}")).into();
        Guarded { folders, names, folder_names, markers: vec![".git".into()], tolerated }
    }

    /// The hook of this name that `git init` copies from the user's template.
    pub fn template_hook(&self, hook: &Path) -> Option<PathBuf> {
        let resolved =
            ResolvedPath::to(&self.git_template.as_ref()?.join("hooks").join(hook.file_name()?)).ok()?;
        let is_users =
            resolved.link_within(&self.changeable).is_none() && self.zone(&resolved.end) == Zone::Outside;
        (is_users && resolved.end.exists()).then_some(resolved.end)
    }
}
