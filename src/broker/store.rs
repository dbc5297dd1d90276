//! The broker's own folders under autohand's home.
//!
//! ```text
//! projects/NAME-HASH/cache/        the jail can write this
//! projects/NAME-HASH/cache-OWNER/  the same for a skill's or a server's jail
//! projects/NAME-HASH/log.jsonl
//! projects/NAME-HASH/ledgers/      what each jail changed
//! projects/NAME-HASH/quarantine/
//! projects/NAME-HASH/pending/RUN/  what is to be taken back when a command ends
//! projects/NAME-HASH/changes.lock
//! projects/NAME-HASH/mirrors/      a bare repository for each remote that git has reached through the host
//! projects/NAME-HASH/made/         a symlink to each repository that a jail made
//! projects/NAME-HASH/readable/     the versions of files with secret names that may be read
//! projects/NAME-HASH/worktrees/    a symlink to each of the user's repositories in the workspace
//! projects/NAME-HASH/hook-versions/ the digests of hooks that were committed while a jail ran
//! added-remotes/                   the remotes that a jail added to a repository
//! masked/                          a symlink to each file that has been masked
//! run/RANDOM/                      one session's stand-ins and scrubbed copies
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::added_remotes::AddedRemotes;
use super::spec::JailSpec;
use super::{Owner, ledgers};
use crate::base::digest;
use crate::base::files::{create_private, is_private};
use crate::base::folder_lock::FolderLock;
use crate::base::host::Host;

const SCRATCH: &str = "own";
const CHANGE_LOCK: &str = "changes.lock";
pub const LEDGERS: &str = "ledgers";

/// The folders of autohand's that a jail's policy names.
#[derive(Clone)]
pub struct JailFolders {
    /// Autohand's home. The jail sees nothing of it but the two below.
    pub home: PathBuf,
    /// The jail can write this.
    pub cache: PathBuf,
    /// This run's stand-ins and scrubbed copies. The jail can read them.
    pub run: PathBuf,
}

impl JailFolders {
    /// The jail can write this one. The host writes there only before any jail starts.
    pub fn scratch(&self) -> PathBuf {
        self.run.join(SCRATCH)
    }

    /// The file that the jail's git takes its global ignore patterns from.
    pub fn git_excludes(&self) -> PathBuf {
        self.run.join("gitignore")
    }

    /// The same for its global attributes.
    pub fn git_attributes(&self) -> PathBuf {
        self.run.join("gitattributes")
    }

    /// The git config that has each repository ignore its own masked files.
    pub fn git_mask_config(&self) -> PathBuf {
        self.run.join("gitconfig-masks")
    }

    /// The file that holds what `hidden` reads as.
    pub fn stand_in(&self, hidden: &Path) -> PathBuf {
        self.run.join(digest::of_path(hidden))
    }
}

/// The cache of a check's jail, whose own folder is `run`.
pub fn check_cache(run: &Path) -> PathBuf {
    run.join("cache")
}

pub struct Store {
    pub folders: JailFolders,
    pub ledgers: PathBuf,
    quarantine: PathBuf,
    /// The project whose jails share a lock and their pending notes with this one's.
    repository: PathBuf,
    pub(super) made: PathBuf,
    pub(super) readable: PathBuf,
    pub worktrees: PathBuf,
    pub hook_versions: PathBuf,
    pub masked: PathBuf,
    _run: RunFolder,
    own_ledgers: Mutex<Vec<PathBuf>>,
}

/// A folder that lasts as long as this value. If its process is killed, a later one removes it.
pub struct RunFolder {
    folder: TempDir,
    _lock: FolderLock,
}

impl RunFolder {
    pub fn create(host: &Host) -> Result<Self> {
        in_some_home(host, Self::create_in)
    }

    fn create_in(home: &Path) -> io::Result<Self> {
        create_private(&home.join("run"))?;
        let parent = home.canonicalize()?.join("run");
        for (dead, _lock) in FolderLock::on_abandoned(&parent, |_| false) {
            let _ = fs::remove_dir_all(dead);
        }
        let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?;
        Ok(Self { _lock: FolderLock::on_new(folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Store {
    pub fn open(host: &Host, workspace: &Path, owner: &Owner) -> Result<Self> {
        in_some_home(host, |home| {
            let (session, home) = (RunFolder::create_in(home)?, home.canonicalize()?);
            let project = project_in(&home, workspace);
            let cache = match owner {
                Owner::Session => project.join("cache"),
                Owner::Skill(folder) => project.join(format!("cache-skill-{}", digest::of_path(folder))),
                Owner::Server(name) => project.join(format!("cache-mcp-{}", digest::of_path(name.as_ref()))),
                Owner::Agent(name) => project.join(format!("cache-agent-{}", digest::of_path(name.as_ref()))),
                Owner::Reader => project.join("cache-readers"),
                Owner::Check => check_cache(session.path()),
            };
            create_private(&project)?;
            create_private(&cache)?;
            create_private(&session.path().join(SCRATCH))?;
            let [ledgers, quarantine, made, readable, worktrees, hook_versions] =
                [LEDGERS, "quarantine", "made", "readable", "worktrees", "hook-versions"]
                    .map(|name| project.join(name));
            Ok(Self {
                ledgers,
                repository: project,
                own_ledgers: Mutex::default(),
                quarantine,
                made,
                readable,
                worktrees,
                hook_versions,
                masked: home.join("masked"),
                folders: JailFolders { home, cache, run: session.path().into() },
                _run: session,
            })
        })
    }

    pub fn for_jail(spec: &JailSpec) -> Result<Self> {
        let (workspace, git) = (&spec.workspace().root, spec.workspace().git_folders());
        Ok(Self::open(spec.host(), workspace, spec.owner())?
            .in_repository(git.as_ref().map(|git| &*git.common))?)
    }

    /// Worktrees share a git folder, so their jails must know of each other.
    fn in_repository(self, common_folder: Option<&Path>) -> io::Result<Self> {
        let Some(common) = common_folder else { return Ok(self) };
        let main = if common.ends_with(".git") { common.parent().unwrap_or(common) } else { common };
        let repository = project_in(&self.folders.home, main);
        create_private(&repository)?;
        Ok(Self { hook_versions: repository.join("hook-versions"), repository, ..self })
    }

    pub fn git_mirrors(&self) -> PathBuf {
        self.repository.join("mirrors")
    }

    pub fn pending(&self) -> PathBuf {
        self.repository.join("pending")
    }

    /// See [`autohand_sandbox::GuardFiles::lock`].
    pub fn change_lock(&self) -> io::Result<File> {
        File::options().append(true).create(true).open(self.repository.join(CHANGE_LOCK))
    }

    pub fn new_quarantine(&self) -> io::Result<PathBuf> {
        create_private(&self.quarantine)?;
        Ok(tempfile::Builder::new().prefix("").tempdir_in(&self.quarantine)?.keep())
    }

    pub fn new_ledger(&self) -> io::Result<(PathBuf, File)> {
        let (path, file) = ledgers::create(&self.ledgers, self.run())?;
        self.own_ledgers.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
        Ok((path, file))
    }

    /// Tells this run from all others.
    pub fn run(&self) -> &str {
        self.folders.run.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn is_running(&self, run: &str) -> bool {
        FolderLock::may_be_held(&self.folders.run.with_file_name(run))
    }

    /// For a workspace that is gone for good. What was quarantined stays.
    pub fn remove_records(&self) {
        for folder in
            [&self.ledgers, &self.made, &self.readable, &self.worktrees, &self.hook_versions, &self.pending()]
        {
            let _ = fs::remove_dir_all(folder);
        }
        let _ = (fs::remove_file(self.repository.join(CHANGE_LOCK)), fs::remove_dir(&self.repository));
    }

    /// For a process that exits without dropping everything.
    pub fn end_run(&self) {
        let own = self.own_ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        ledgers::tidy(&self.ledgers, &own, |run| self.is_running(run));
        let _ = fs::remove_dir_all(&self.folders.run);
    }

    /// Sets what `hidden` reads as, and returns the file that holds it.
    pub fn stand_in(&self, hidden: &Path, contents: &[u8]) -> Result<PathBuf> {
        let file = self.folders.stand_in(hidden);
        self.write(&file, contents).map(|()| file)
    }

    pub fn write_program(&self, file: &Path, contents: &[u8]) -> Result<()> {
        file.parent().map(create_private).transpose()?;
        self.write(file, contents)?;
        Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o700))?)
    }

    /// Writes in place, since a mount stays with the inode.
    pub fn write(&self, file: &Path, contents: &[u8]) -> Result<()> {
        let write = || {
            let mut open = File::options().write(true).create(true).truncate(false).open(file)?;
            open.write_all(contents).and_then(|()| open.set_len(contents.len() as u64))
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

/// `run` is a run's own folder.
pub fn skill_copies(run: &Path) -> PathBuf {
    run.join("skills")
}

/// Where the workspace's state is kept. The jail sees only the cache in it.
pub fn project_folder(host: &Host, workspace: &Path) -> Result<PathBuf> {
    in_some_home(host, |home| {
        let project = project_in(home, workspace);
        create_private(&project).map(|()| project)
    })
}

pub fn added_remotes(host: &Host, common_folder: &Path) -> Result<AddedRemotes> {
    in_some_home(host, |home| {
        create_private(&home.join("run")).map(|()| AddedRemotes::of(home, common_folder))
    })
}

fn in_some_home<T>(host: &Host, open: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
    open(&host.autohand_home).or_else(|error| {
        let context = || format!("cannot keep state in {}: {error}", host.autohand_home.display());
        // A full home has room again later, and its checkpoints must not be split between two.
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        ensure!(host.var("AUTOHAND_HOME").is_none() && !is_full, context());
        // Containers often run under an account that has no home to write in.
        open(&private_temp_folder().with_context(context)?).with_context(context)
    })
}

/// Tools put the cache's path in scripts and sockets, so it is short and plain.
fn project_in(home: &Path, workspace: &Path) -> PathBuf {
    let name = workspace.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(24).collect();
    home.join("projects").join(format!("{name}-{}", digest::of_path(workspace)))
}

fn private_temp_folder() -> Result<PathBuf> {
    let folder = std::env::temp_dir().join(format!("autohand-{}", rustix::process::geteuid().as_raw()));
    create_private(&folder)?;
    ensure!(is_private(&folder), "{} is not a private folder of yours", folder.display());
    Ok(folder)
}
