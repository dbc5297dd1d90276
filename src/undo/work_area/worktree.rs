//! `--worktree`: the task works in a linked worktree beside the repository.
//!
//! Earlier jails have written that repository, so the git that makes the worktree runs in a jail too.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::redirect::{hide, redirect};
use crate::base::files;
use crate::base::programs::TrustedPrograms;
use crate::base::stop::TICK;
use crate::broker::settings::{Filesystem, NetworkMode, SandboxFlags, SandboxSettings};
use crate::broker::{Broker, Exit, Place, Program, Purpose, Request, Setup, Streams, Workspace};
use crate::undo::checkpoint::Waiting;
use crate::undo::checkpoint::scope::{resolved, writable};

const MAX_NAME_BYTES: usize = 100;
const MAX_COMPLAINT_BYTES: u64 = 2000;

/// Git has more rules for a branch's name, and applies them itself.
pub fn parse_name(name: &str) -> Result<String, &'static str> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "._-/".contains(letter));
    if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= MAX_NAME_BYTES {
        return Ok(name.into());
    }
    Err("a name has at most 100 letters, digits and `._-/`. If this is the task, put it before --worktree")
}

pub fn fresh_name() -> String {
    format!("autohand-{:06x}", RandomState::new().hash_one(()) >> 40)
}

/// Makes the worktree, or finds the one that an earlier run made, and points `setup` at it.
pub fn enter(name: &str, setup: &mut Setup, waiting: &mut Waiting<'_>) -> Result<()> {
    let original = setup.workspace.root.clone();
    let repository = setup.workspace.git_folders();
    let repository = repository
        .with_context(|| format!("--worktree needs a git repository, and {} is none", original.display()))?;
    let mut folder = original.clone();
    folder.as_mut_os_string().push(format!("-{}", name.replace('/', "-")));
    let worktree = Workspace { root: folder.clone(), cwd: folder.clone() };
    let git_folder = || {
        let git =
            worktree.git_folders().filter(|git| git.common == repository.common && !folder.is_symlink());
        git.map(|git| git.own)
            .with_context(|| format!("{} exists, and is no worktree of this repository", folder.display()))
    };

    let is_new = match fs::create_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        created => created.map(|()| true).with_context(|| format!("cannot create {}", folder.display()))?,
    };
    if is_new {
        add(name, &folder, setup, waiting).inspect_err(|_| drop(fs::remove_dir(&folder)))?;
    }
    // In a jail of its own, whose guard knows the worktree's tracked hooks as the user's.
    if !git_folder()?.join("index").exists() {
        let is_empty = folder.read_dir()?.count() == 1;
        ensure!(
            is_empty,
            "the worktree {} has files and no index; run `git reset` there, or remove it",
            folder.display()
        );
        WorktreeGit::start(setup, worktree.clone(), None)?
            .run(&["reset", "--quiet", "--hard"].map(OsStr::new), waiting)?;
    }
    let state = if is_new {
        format!("a new worktree on the branch {name}")
    } else {
        format!("a worktree that was there{}", present_branch(name, &git_folder()?, &folder)?)
    };
    waiting
        .output
        .notice(&format!("working in {}, {state}. It stays until `git worktree remove`", folder.display()));

    let moved = |path: &Path| {
        let inner = path.strip_prefix(&original).ok().filter(|_| !path.starts_with(&repository.common))?;
        Some(folder.join(inner).components().collect())
    };
    let Filesystem { allow_read, allow_write, .. } = &setup.settings.filesystem;
    let flagged = [&setup.flags.add_dir[..], &setup.flags.allow_read].concat();
    let granted = resolved(setup, &flagged, &[&allow_read[..], allow_write].concat(), "filesystem")?;
    redirect(setup, &moved)?;
    if files::is_within_any(&original, &granted) { Ok(()) } else { hide(setup, &original) }
}

/// Says where a worktree that is used again has got to. `a/b` and `a-b` have the same folder.
fn present_branch(name: &str, git_folder: &Path, folder: &Path) -> Result<String> {
    let head = files::read(&git_folder.join("HEAD")).unwrap_or_default();
    Ok(match String::from_utf8_lossy(&head).trim().strip_prefix("ref: refs/heads/") {
        // A reftable has the real one.
        Some(".invalid") => String::new(),
        Some(branch) if branch == name => format!(", on the branch {name}"),
        Some(branch) if branch.replace('/', "-") == name.replace('/', "-") => {
            bail!(
                "{} is the worktree of the branch {branch}; choose another name than {name}",
                folder.display()
            )
        }
        Some(branch) => format!(", now on the branch {branch:.200} and not on {name}"),
        None => ", now on no branch".into(),
    })
}

fn add(name: &str, folder: &Path, setup: &Setup, waiting: &mut Waiting<'_>) -> Result<()> {
    let git = WorktreeGit::start(setup, setup.workspace.clone(), Some(folder))?;
    let mut names =
        |revision: &str| git.run(&["rev-parse", "--verify", revision].map(OsStr::new), waiting).is_ok();
    let (has_branch, has_commit) = (names(&format!("refs/heads/{name}")), names("HEAD^{commit}"));
    waiting.check()?;
    ensure!(has_branch || has_commit, "--worktree needs a commit to start from, and git finds none");
    let (name, folder) = (OsStr::new(name), folder.as_os_str());
    let place =
        if has_branch { vec![folder, name] } else { vec!["-b".as_ref(), name, folder, "HEAD".as_ref()] };
    git.run(&[&["worktree", "add", "--quiet", "--no-checkout"].map(OsStr::new)[..], &place].concat(), waiting)
}

struct WorktreeGit {
    broker: Broker,
    program: PathBuf,
    directory: PathBuf,
}

impl WorktreeGit {
    /// The user's limits are for the task: a checkout has to write every tracked file.
    fn start(setup: &Setup, workspace: Workspace, added: Option<&Path>) -> Result<Self> {
        let directory = workspace.root.clone();
        let Setup { flags, settings, .. } = setup;
        let mut host = setup.host.clone();
        let trusted = TrustedPrograms::new(&host, writable(setup)?);
        host.env.insert("PATH".into(), trusted.search_path());
        let broker = Broker::start(Setup {
            ask: None,
            tenant: None,
            origin: None,
            host,
            workspace,
            flags: SandboxFlags {
                add_dir: added.map(PathBuf::from).into_iter().collect(),
                allow_read: flags.allow_read.clone(),
                sandbox_backend: flags.sandbox_backend,
                sandbox_network: Some(NetworkMode::Off),
                ..SandboxFlags::default()
            },
            settings: SandboxSettings {
                backend: settings.backend,
                fail_if_unavailable: settings.fail_if_unavailable,
                profiles: Some(Vec::new()),
                ..SandboxSettings::default()
            },
            config_file: setup.config_file.clone(),
            read_only: false,
            unconfined: setup.unconfined,
            secrets: setup.secrets.clone(),
        })?;
        let program =
            broker.trusted_program("git").context("--worktree needs git, and there is none on PATH")?;
        Ok(Self { broker, program, directory })
    }

    fn run(&self, arguments: &[&OsStr], waiting: &mut Waiting<'_>) -> Result<()> {
        let options = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"].map(OsStr::new);
        let words = [&[self.program.as_os_str()][..], &options, arguments].concat();
        let ((stdin, _), (mut complaints, stderr)) = (io::pipe()?, io::pipe()?);
        let process = self.broker.spawn(Request {
            program: Program::Exec(words.into_iter().map(OsString::from).collect()),
            directory: self.directory.clone(),
            place: Place::Jail,
            streams: Streams {
                stdin: stdin.into(),
                stdout: stderr.try_clone()?.into(),
                stderr: stderr.into(),
            },
            about: Purpose::Command("git worktree add".into()),
        })?;
        let reader = std::thread::spawn(move || {
            let mut start = Vec::new();
            let _ = complaints.by_ref().take(MAX_COMPLAINT_BYTES).read_to_end(&mut start);
            let _ = io::copy(&mut complaints, &mut io::sink());
            start
        });
        let exit = loop {
            waiting.check()?;
            if let Some(exit) = process.wait(TICK)? {
                break exit;
            }
        };
        process.kill_tree();
        self.broker.settle("").notices.iter().for_each(|notice| waiting.output.notice(notice));
        if exit != Exit::Code(0) {
            bail!(
                "cannot make the worktree: {}",
                String::from_utf8_lossy(&reader.join().unwrap_or_default()).trim()
            );
        }
        Ok(())
    }
}
