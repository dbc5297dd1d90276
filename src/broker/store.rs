//! The broker's own folders under autohand's home.
//!
//! ```text
//! projects/NAME-HASH/cache/        the jail can write this
//! projects/NAME-HASH/cache-TENANT/ the same for a skill's or a server's jail
//! projects/NAME-HASH/log.jsonl
//! projects/NAME-HASH/quarantine/
//! projects/NAME-HASH/made/         a symlink to each repository that a jail made
//! projects/NAME-HASH/worktrees/    a symlink to each of the user's repositories in the workspace
//! projects/NAME-HASH/hook-versions/ the digests of hooks that were committed while a jail ran
//! masked/                          a symlink to each file that has been masked
//! run/RANDOM/                      one session's stand-ins and scrubbed copies
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::Tenant;
use super::claim::Claim;
use crate::host::Host;

const SCRATCH: &str = "own";

pub struct Store {
    pub home: PathBuf,
    pub cache: PathBuf,
    pub quarantine: PathBuf,
    pub made: PathBuf,
    pub worktrees: PathBuf,
    pub hook_versions: PathBuf,
    pub masked: PathBuf,
    session: RunFolder,
}

/// A folder that lasts as long as this value. If its process is killed, a later one removes it.
pub struct RunFolder {
    folder: TempDir,
    _claim: Claim,
}

impl RunFolder {
    pub fn create(host: &Host) -> Result<Self> {
        in_some_home(host, Self::create_in)
    }

    fn create_in(home: &Path) -> io::Result<Self> {
        create_private(&home.join("run"))?;
        let parent = home.canonicalize()?.join("run");
        for (dead, _claim) in Claim::on_abandoned(&parent, |_| false) {
            let _ = fs::remove_dir_all(dead);
        }
        let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?;
        Ok(Self { _claim: Claim::on_new(folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Store {
    pub fn open(host: &Host, workspace: &Path, tenant: Option<&Tenant>) -> Result<Self> {
        in_some_home(host, |home| {
            let (session, home) = (RunFolder::create_in(home)?, home.canonicalize()?);
            let project = project_in(&home, workspace);
            let cache = project.join(match tenant {
                None => "cache".into(),
                Some(Tenant::Skill(folder)) => format!("cache-skill-{}", digest(folder)),
                Some(Tenant::Server(name)) => format!("cache-mcp-{}", digest(name.as_ref())),
            });
            create_private(&cache)?;
            create_private(&session.path().join(SCRATCH))?;
            let [quarantine, made, worktrees, hook_versions] =
                ["quarantine", "made", "worktrees", "hook-versions"].map(|name| project.join(name));
            Ok(Self {
                cache,
                quarantine,
                made,
                worktrees,
                hook_versions,
                masked: home.join("masked"),
                home,
                session,
            })
        })
    }

    /// The jail can read this folder, and not write it.
    pub fn session(&self) -> &Path {
        self.session.path()
    }

    /// The jail can write this one. The host writes there only before any jail starts.
    pub fn scratch(&self) -> PathBuf {
        self.session().join(SCRATCH)
    }

    /// Whether another jail of this account is alive, in any workspace.
    pub fn has_company(&self) -> bool {
        let runs =
            self.session().with_file_name("").read_dir().into_iter().flatten().flatten().map(|it| it.path());
        // Only a store's folder has a scratch folder, which it makes once it has its claim.
        runs.filter(|run| run != self.session() && run.join(SCRATCH).exists())
            .any(|run| Claim::may_be_held(&run))
    }

    /// For a process that exits without dropping everything.
    pub fn remove_session(&self) {
        let _ = fs::remove_dir_all(self.session());
    }

    /// Sets what `hidden` reads as, and returns the file that holds it.
    pub fn stand_in(&self, hidden: &Path, contents: &[u8]) -> Result<PathBuf> {
        let file = self.session().join(digest(hidden));
        self.write(&file, contents).map(|()| file)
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

/// Where the workspace's state is kept. The jail sees only the cache in it.
pub fn project_folder(host: &Host, workspace: &Path) -> Result<PathBuf> {
    in_some_home(host, |home| {
        let project = project_in(home, workspace);
        create_private(&project).map(|()| project)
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
    home.join("projects").join(format!("{name}-{}", digest(workspace)))
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn digest(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}

pub fn is_private(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
}

fn private_temp_folder() -> Result<PathBuf> {
    let folder = std::env::temp_dir().join(format!("autohand-{}", rustix::process::geteuid().as_raw()));
    create_private(&folder)?;
    ensure!(is_private(&folder), "{} is not a private folder of yours", folder.display());
    Ok(folder)
}
