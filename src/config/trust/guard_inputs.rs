//! Deny settings that need trust, because they would keep the guard from working.
//!
//! The guard learns what is staged, committed or nested by running git under the same rules as the
//! jail. A project that hides the index, keeps git from creating its lock file or hides a library breaks those checks.

use std::path::{Path, PathBuf};

use crate::base::host::Host;
use crate::base::resolve::ResolvedPath;
use crate::broker::Workspace;
use crate::broker::settings::{alternatives, before_wildcard, has_wildcard, pattern_from_setting};
use crate::config::Setting;

/// How the variables that git depends on start, when written `NAME=`.
const NEEDED_VARIABLES: [&str; 5] = ["PATH=", "HOME=", "GIT_", "LD_", "DYLD_"];

pub fn may_break_the_guard(setting: &Setting, host: &Host, workspace: &Workspace) -> bool {
    let allows = |test: fn(&GuardInputs, &Path) -> bool| {
        let (inputs, [text]): (_, [&str; 1]) = (GuardInputs::new(host, workspace)?, setting.value().ok()?);
        let is_allowed = |text: &String| {
            let path = pattern_from_setting(text, "", &host.home, &workspace.root).ok()?;
            // A wildcard's matches stay in the folder before it, and out of `.git` unless that is named.
            let is_inside =
                || normal_form(before_wildcard(&path)).is_some_and(|it| it.starts_with(&inputs.workspace));
            Some(
                (!has_wildcard(text) || is_inside() && !text.contains(".."))
                    && test(&inputs, &normal_form(&path)?),
            )
        };
        Some(alternatives(text).ok()?.iter().all(|text| is_allowed(text) == Some(true)))
    };
    let is_harmless = match setting.key()[..] {
        ["sandbox", "filesystem", "denyRead"] | ["sandbox", "credentials", "files"] => {
            allows(GuardInputs::can_hide) == Some(true)
        }
        ["sandbox", "filesystem", "denyWrite"] => allows(GuardInputs::can_make_read_only) == Some(true),
        ["sandbox", "credentials", "envVars"] => {
            setting.value().is_ok_and(|[pattern]: [&str; 1]| can_unset(pattern))
        }
        _ => true,
    };
    !is_harmless
}

/// Every path here, and every path compared with them, has been through [`normal_form`].
struct GuardInputs {
    workspace: PathBuf,
    home: PathBuf,
    git_folders: Vec<PathBuf>,
    /// What the guard reads outside the workspace: its own files, and git with its libraries.
    dependencies: Vec<PathBuf>,
}

impl GuardInputs {
    fn new(host: &Host, workspace: &Workspace) -> Option<Self> {
        // Paths in the workspace do not count, or the jail could use them to make a rule need trust.
        let is_outside = |path: &PathBuf| !path.starts_with(&workspace.root);
        let git_folders = workspace.git_folders().into_iter().flat_map(|git| [git.own, git.common]);
        let git_folders = git_folders.filter(is_outside);
        let gits = which::which_in_all("git", host.var("PATH"), "/").into_iter().flatten();
        let gits = gits.filter(is_outside).flat_map(|git| git.canonicalize().into_iter().chain([git]));
        let installations = gits.filter_map(|git| Some(git.parent()?.parent()?.to_path_buf()));
        let libraries = host.var("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
        let libraries = libraries.filter(|path| path.is_absolute() && is_outside(path));
        let dependencies = installations.chain(libraries).chain([host.autohand_home.clone()]);
        Some(Self {
            workspace: normal_form(&workspace.root)?,
            home: normal_form(&host.home)?,
            git_folders: git_folders.map(|path| normal_form(&path)).collect::<Option<_>>()?,
            dependencies: dependencies.map(|path| normal_form(&path)).collect::<Option<_>>()?,
        })
    }

    fn can_hide(&self, path: &Path) -> bool {
        let overlaps = |other: &PathBuf| other.starts_with(path) || path.starts_with(other);
        let is_the_users = path.starts_with(&self.workspace)
            || path.starts_with(&self.home) && !self.dependencies.iter().any(overlaps);
        let is_gits = self.is_in_git_folder(path) || self.git_folders.iter().any(overlaps);
        is_the_users && !is_gits && !self.workspace.starts_with(path)
    }

    /// A git folder can be read-only as a whole: then there is nothing in it for the guard to undo.
    fn can_make_read_only(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace)
            && !path.parent().is_some_and(|parent| self.is_in_git_folder(parent))
    }

    fn is_in_git_folder(&self, path: &Path) -> bool {
        path.iter().any(|name| name == ".git")
            || self.git_folders.iter().any(|folder| path.starts_with(folder))
    }
}

/// Where a restriction on `path` applies: restrictions follow symlinks and ignore letter case.
fn normal_form(path: &Path) -> Option<PathBuf> {
    Some(ResolvedPath::to(path).ok()?.end.as_os_str().to_ascii_lowercase().into())
}

fn can_unset(pattern: &str) -> bool {
    let start = pattern.split_once('*').map_or_else(|| format!("{pattern}="), |(start, _)| start.into());
    !NEEDED_VARIABLES.iter().any(|needed| needed.starts_with(&start) || start.starts_with(needed))
}
