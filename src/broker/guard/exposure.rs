//! Everything that the host would run, starting from one repository or one folder's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::GuardedArea;
use super::exposure_search::{Accepts, ExposureSearch};
use super::rules::GuardedKind;
use super::view::{View, is_dot_git};
use crate::base::scrub::git::ConfigEntry;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    /// A `.git`, or a git folder under any other name.
    Repository(PathBuf),
    /// A folder that an editor or an agent may be started in.
    Settings(PathBuf),
}

/// Something that the host would run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hazard {
    pub kind: GuardedKind,
    pub path: PathBuf,
    /// The setting, line or target at fault. `None` if it is the whole file.
    pub part: Option<Vec<u8>>,
}

#[derive(Default, PartialEq)]
pub struct Exposure {
    pub git_folder: Option<PathBuf>,
    pub common_folder: Option<PathBuf>,
    /// The paths that are guarded, whether or not a file is there yet. In a folder, every file is.
    pub places: BTreeMap<PathBuf, GuardedKind>,
    /// Every folder and symlink that is traversed to reach the places.
    pub traversed: BTreeSet<PathBuf>,
    /// The regular files in those places.
    pub files: BTreeMap<PathBuf, GuardedKind>,
    pub accepted: Vec<Hazard>,
    /// The search does not follow these.
    pub unaccepted: Vec<Hazard>,
    /// The repositories that git enters from this one, such as submodules and local remotes. They need not
    /// exist.
    pub entered_repositories: BTreeSet<PathBuf>,
    /// Git may enter any repository below these folders.
    pub entered_folders: BTreeSet<PathBuf>,
    pub entries: Vec<ConfigEntry>,
}

impl Root {
    pub fn path(&self) -> &Path {
        let (Self::Repository(path) | Self::Settings(path)) = self;
        path
    }

    pub fn worktree(&self) -> Option<&Path> {
        if let Self::Repository(path) = self { path.parent().filter(|_| is_dot_git(path)) } else { None }
    }

    /// Whether the user has lifted the guard on `path`, by naming these settings as writable.
    pub fn is_lifted_at(&self, path: &Path, area: &GuardedArea) -> bool {
        let is_named =
            |it: &PathBuf| path.starts_with(it) && it.starts_with(self.path()) && it != self.path();
        matches!(self, Self::Settings(_)) && area.folders.iter().any(is_named)
    }

    pub fn exposure(&self, view: &View, area: &GuardedArea, accepts: Accepts<'_>) -> io::Result<Exposure> {
        let mut search = ExposureSearch::new(view, area, accepts);
        match self {
            Self::Repository(path) => search.repository(path, self.worktree())?,
            Self::Settings(folder) => {
                let mut places = area.settings.paths();
                places.try_for_each(|name| search.place(&folder.join(name), GuardedKind::Settings))?;
            }
        }
        Ok(search.exposure)
    }
}

impl Exposure {
    pub fn is_touched_by(&self, path: &Path) -> bool {
        self.traversed.iter().any(|it| it.as_os_str().eq_ignore_ascii_case(path))
            || self.places.keys().any(|place| autohand_sandbox::below_in_any_case(path, place).is_some())
    }

    pub fn git_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.git_folder.iter().chain(&self.common_folder)
    }

    pub fn git_folder_holding(&self, path: &Path) -> Option<&PathBuf> {
        self.git_folders().find(|folder| path.starts_with(folder))
    }
}
