//! Finds programs for the host to run, where no jail can have put them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::files;
use super::host::Host;
use super::resolve::ResolvedPath;

#[derive(Clone)]
pub struct TrustedPrograms {
    folders: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

impl TrustedPrograms {
    /// A folder that is absent now is left out for good: in `/tmp`, the jail could create it.
    pub fn new(host: &Host, writable: Vec<PathBuf>) -> Self {
        let path = host.var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
        let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute() && folder.is_dir());
        Self { folders: folders.filter(|folder| !is_jail_controlled(folder, &writable)).collect(), writable }
    }

    /// A `PATH` for commands outside the jail, which start programs of their own.
    pub fn search_path(&self) -> OsString {
        // An empty `PATH` would mean the current folder.
        std::env::join_paths(&self.folders)
            .ok()
            .filter(|path| !path.is_empty())
            .unwrap_or("/nonexistent".into())
    }

    pub fn jail_can_change(&self, path: &Path) -> bool {
        is_jail_controlled(path, &self.writable)
    }

    /// `name` is a bare name, or an absolute path.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') && !self.folders.iter().any(|folder| Path::new(name).parent() == Some(folder)) {
            return None;
        }
        self.folders.iter().map(|folder| folder.join(name)).find(|program| self.is_trusted(program))
    }

    fn is_trusted(&self, program: &Path) -> bool {
        files::is_executable(program) && !self.jail_can_change(program)
    }
}

/// Whether a jail could have chosen what `path` leads to.
fn is_jail_controlled(path: &Path, writable: &[PathBuf]) -> bool {
    !ResolvedPath::to(path).is_ok_and(|resolved| {
        resolved.link_within(writable).is_none() && !files::is_within_any(&resolved.end, writable)
    })
}
