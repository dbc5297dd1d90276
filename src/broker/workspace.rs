//! Which folder is the workspace, and which git folders belong to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::Policy;

use super::roots;
use super::settings::SandboxFlags;
use crate::base::files;
use crate::base::host::Host;
use crate::base::scrub::git;

#[derive(Clone, Debug)]
pub struct Workspace {
    pub root: PathBuf,
    /// Where commands start: the current folder if that is in the workspace, else `root`.
    pub cwd: PathBuf,
}

impl Workspace {
    /// Refuses dangerous roots, the added folders included, so call it before anything else.
    pub fn resolve(flags: &SandboxFlags, host: &Host) -> Result<Self> {
        let current = std::env::current_dir().context("the current folder is gone or cannot be read");
        let (root, current) = match &flags.path {
            Some(path) => (existing_folder(path, "--path")?, current.ok()),
            None => {
                let current = current?;
                (Self::root_around(&current, host).into(), Some(current))
            }
        };
        roots::refuse_if_dangerous(&root, "the workspace", host)?;
        for folder in &flags.add_dir {
            roots::refuse_if_dangerous(&existing_folder(folder, "--add-dir")?, "--add-dir", host)?;
        }
        let cwd = current.filter(|current| current.starts_with(&root)).unwrap_or_else(|| root.clone());
        Ok(Self { root, cwd })
    }

    /// The repository that holds `folder`, unless that would be refused.
    pub fn root_around<'a>(folder: &'a Path, host: &Host) -> &'a Path {
        let repository = folder.ancestors().find(|folder| is_worktree(folder));
        repository.filter(|root| roots::refuse_if_dangerous(root, "", host).is_ok()).unwrap_or(folder)
    }

    /// The workspace's git folder, and the one that holds its objects and refs. A `.git` file can
    /// name any repository on the machine, so it counts only if that repository names it too.
    pub fn git_folders(&self) -> Option<GitFolders> {
        let dot_git = self.root.join(".git");
        if dot_git.symlink_metadata().ok()?.is_dir() {
            return Some(GitFolders { own: dot_git.clone(), common: dot_git });
        }
        let own = self.root.join(read_pointer(&dot_git)?).canonicalize().ok()?;
        let leads_to =
            |named: PathBuf, wanted: &Path| own.join(named).canonicalize().is_ok_and(|it| it == wanted);
        let common = common_folder_of(&own);
        if common != own {
            let points_back = leads_to(files::read_path(&own.join("gitdir"))?, &dot_git);
            return (points_back && common.join("HEAD").is_file())
                .then(|| GitFolders { common: common.into(), own: own.clone() });
        }
        let config = git::read(&own.join("config"))?;
        let worktree = config.into_iter().rev().find(|entry| entry.is("core", "worktree"))?.value?;
        leads_to(files::path_from(&worktree), &self.root)
            .then(|| GitFolders { common: own.clone(), own: own.clone() })
    }

    /// The jail could have written both of the files that name these folders, so neither is granted.
    pub fn why_git_fails(&self, git: Option<&GitFolders>, policy: &Policy) -> Option<String> {
        let hidden =
            |folder: PathBuf| folder.canonicalize().ok().filter(|it| !policy.can_read(it).is_allowed());
        let Some(git) = git else {
            let dot_git = self.root.join(".git");
            let folder = hidden(read_pointer(&dot_git).map_or(dot_git, |named| self.root.join(named)))?;
            return Some(format!(
                "git will not work in the jail: .git leads to a folder that does not point back to this workspace. \
                 If it is this project's, pass --add-dir {}",
                folder.display()
            ));
        };
        let objects = git.common.join("objects");
        let alternates = files::read(&objects.join("info/alternates")).ok()?;
        let mut lenders =
            alternates.split(|byte| *byte == b'\n').map(|line| objects.join(files::path_from(line)));
        Some(format!(
            "git will miss objects in the jail: this repository borrows them from another. If that one is yours, \
             pass --allow-read {}",
            lenders.find_map(hidden)?.display()
        ))
    }
}

pub struct GitFolders {
    pub own: PathBuf,
    pub common: PathBuf,
}

/// The repository that `git_folder` is a linked worktree of, or else `git_folder` itself.
pub fn common_folder_of(git_folder: &Path) -> &Path {
    let common = git_folder.parent().filter(|folder| folder.ends_with("worktrees")).and_then(Path::parent);
    common.filter(|_| git_folder.join("commondir").symlink_metadata().is_ok()).unwrap_or(git_folder)
}

/// The path that a `.git` file names.
pub fn read_pointer(file: &Path) -> Option<PathBuf> {
    files::gitdir_from(&files::read(file).ok()?)
}

fn is_worktree(folder: &Path) -> bool {
    let dot_git = folder.join(".git");
    dot_git.is_file() || dot_git.join("HEAD").symlink_metadata().is_ok()
}

fn existing_folder(path: &Path, flag: &str) -> Result<PathBuf> {
    let folder = path.canonicalize().with_context(|| format!("cannot use {flag} {}", path.display()))?;
    ensure!(folder.is_dir(), "cannot use {flag} {}: it is not a folder", path.display());
    Ok(folder)
}
