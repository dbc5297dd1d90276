//! Copies a folder as a jail would see it. No file is shared with the original, except that the
//! kernel shares its blocks where the file system can.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Policy, Rule, Verdict};

use crate::base::files;
use crate::undo::checkpoint::folder::{MAX_DEPTH, OpenFolder, has_vanished};
use crate::undo::checkpoint::parallel;
use crate::undo::checkpoint::progress::WorkProgress;
use crate::undo::checkpoint::tree::{Entry, EntryKind};

const MAX_BYTES_TO_REWRITE: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Copier<'a> {
    /// What it hides is left out, and what has a stand-in is copied as that.
    pub policy: &'a Policy,
    /// Links and tools' files that name one of these folders are made to name its copy.
    pub originals: &'a [PathBuf],
    /// The copy of `/a/b` is `MIRROR/a/b`.
    pub mirror: &'a Path,
    pub progress: &'a WorkProgress,
}

/// Folders that tools fill with absolute paths.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FolderKind {
    Project,
    Git,
    VirtualEnvironment,
    CmakeBuild,
}

impl Copier<'_> {
    /// Copies what is in `from` into the empty folder `to`. Returns what could not be read.
    pub fn copy(&self, from: &Path, to: &Path) -> Result<Vec<PathBuf>> {
        let open = |path| OpenFolder::open(path).with_context(|| format!("cannot open {}", path.display()));
        parallel::with_threads(|| self.contents(&open(from)?, &open(to)?, from, FolderKind::Project, 0))
    }

    fn contents(
        &self,
        from: &OpenFolder,
        to: &OpenFolder,
        path: &Path,
        outer: FolderKind,
        depth: usize,
    ) -> Result<Vec<PathBuf>> {
        let names = from.names().with_context(|| format!("cannot list {}", path.display()))?;
        let has = |name: &str| names.iter().any(|it| it == name);
        let within = match outer {
            _ if has("HEAD") && has("objects") => FolderKind::Git,
            _ if depth > 0 && has("pyvenv.cfg") => FolderKind::VirtualEnvironment,
            _ if depth > 0 && has("CMakeCache.txt") && !has("CMakeLists.txt") => FolderKind::CmakeBuild,
            outer => outer,
        };
        let unreadable = parallel::map(names, depth, |name| {
            let path = path.join(&name);
            self.entry(from, to, &name, &path, within, depth).map(Some).or_else(|error| {
                match error.downcast_ref::<io::Error>().filter(|_| error.chain().len() == 1) {
                    Some(cause) if has_vanished(cause) => Ok(None),
                    Some(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(Some(vec![path])),
                    Some(_) => Err(error.context(format!("cannot copy {}", path.display()))),
                    None => Err(error),
                }
            })
        })?;
        Ok(unreadable.concat())
    }

    fn entry(
        &self,
        from: &OpenFolder,
        to: &OpenFolder,
        name: &OsStr,
        path: &Path,
        within: FolderKind,
        depth: usize,
    ) -> Result<Vec<PathBuf>> {
        let Some(entry) = from.stat(name)? else { return Ok(Vec::new()) };
        let leads_to_grant = |rule: &Rule| rule.access.is_grant() && rule.path.starts_with(path);
        let stand_in = match self.policy.can_read(path) {
            Verdict::Allowed(Rule { access: Access::StandIn(file), .. }) => Some(file),
            Verdict::Denied(Some(_))
                if !(entry.is_folder() && self.policy.rules.iter().any(leads_to_grant)) =>
            {
                return Ok(Vec::new());
            }
            _ => None,
        };
        self.progress.count(entry.size)?;
        match (entry.kind, stand_in) {
            (EntryKind::Folder, _) if depth >= MAX_DEPTH => return Ok(vec![path.into()]),
            (EntryKind::Folder, _) => {
                let (from, mut to) = (from.enter(name)?, to.create_folder(name)?);
                let unreadable = self.contents(&from, &to, path, within, depth + 1)?;
                to.leave_with_mode(entry.mode)?;
                return Ok(unreadable);
            }
            (EntryKind::Link, _) => to.create_link(name, &self.link_target(from.read_link(name)?))?,
            (EntryKind::File, Some(stand_in)) => {
                self.file(File::open(stand_in)?, to, &entry, names_paths(path, within))?
            }
            (EntryKind::File, None) => {
                self.file(from.open_file(name)?, to, &entry, names_paths(path, within))?
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    /// The time is kept, so that builds stay warm.
    fn file(&self, mut from: File, folder: &OpenFolder, entry: &Entry, names_paths: bool) -> io::Result<()> {
        let mut to = folder.create_file(&entry.name)?;
        if names_paths && entry.size <= MAX_BYTES_TO_REWRITE {
            let mut contents = Vec::new();
            (&from).take(MAX_BYTES_TO_REWRITE).read_to_end(&mut contents)?;
            to.write_all(&if contents.contains(&0) { contents } else { self.rewritten(&contents) })?;
        } else {
            io::copy(&mut from, &mut to)?;
        }
        to.set_modified(from.metadata()?.modified()?)?;
        to.set_permissions(Permissions::from_mode(entry.mode & 0o777))
    }

    fn link_target(&self, target: OsString) -> OsString {
        let leads_to_original = files::is_within_any(target.as_ref(), self.originals);
        if leads_to_original { [self.mirror.as_os_str(), &target].into_iter().collect() } else { target }
    }

    fn rewritten(&self, text: &[u8]) -> Vec<u8> {
        let is_in_name =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || !byte.is_ascii();
        let mut starts = Vec::new();
        for original in self.originals.iter().map(|original| original.as_os_str().as_bytes()) {
            starts.extend(memchr::memmem::find_iter(text, original).filter(|start| {
                // A compiler's `-I` and `-L` stand right before their path.
                let is_option =
                    [b"-I", b"-L", b"-S", b"-B"].iter().any(|option| text[..*start].ends_with(*option));
                (is_option || !text[..*start].last().is_some_and(is_in_name))
                    && !text.get(start + original.len()).is_some_and(is_in_name)
            }));
        }
        starts.extend([0, text.len()]);
        starts.sort_unstable();
        let pieces: Vec<&[u8]> = starts.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect();
        pieces.join(self.mirror.as_os_str().as_bytes())
    }
}

/// Whether a tool wrote this file and keeps absolute paths in it, which would lead back to the real
/// workspace. Other files are not rewritten: in source code, `/app` is as likely to be part of a URL.
fn names_paths(file: &Path, within: FolderKind) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_in = |folder| file.parent().is_some_and(|parent| parent.ends_with(folder));
    match within {
        _ if name == ".git" || is_in("node_modules/.bin") => true,
        FolderKind::Project => false,
        FolderKind::Git => {
            ["gitdir", "commondir", "alternates", "config", "config.worktree"].contains(&&*name)
        }
        FolderKind::VirtualEnvironment => {
            is_in("bin")
                || name.starts_with("__editable__")
                || [".pth", ".egg-link", "direct_url.json"].iter().any(|ending| name.ends_with(ending))
        }
        FolderKind::CmakeBuild => true,
    }
}
