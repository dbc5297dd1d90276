//! `--worktree`: the task works in a linked worktree beside the repository.
//!
//! Earlier jails have written that repository, so the git that makes the worktree runs in a jail too.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{Access, Source};

use super::confine::REAL_WORKSPACE;
use crate::base::files;
use crate::base::stop::TICK;
use crate::broker::guard::RUN_NOTHING;
use crate::broker::{
    Broker, Exit, JailSpec, Narrowing, PathRule, Place, Program, Purpose, Reads, Relocation, Request,
    Spawned, Streams, Widening, Workspace,
};
use crate::undo::checkpoint::Waiting;

const MAX_NAME_BYTES: usize = 100;
const MAX_STDERR_BYTES: u64 = 2000;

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

/// Makes the worktree, or finds the one that an earlier run made, and returns the jail for it.
pub fn enter(name: &str, spec: &JailSpec, waiting: &mut Waiting<'_>) -> Result<JailSpec> {
    let original = spec.workspace().root.clone();
    let repository = spec.workspace().git_folders();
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

    let moves = vec![(original.clone(), folder.clone())];
    let relocation =
        Widening::Relocate(Relocation { moves, except: Some(repository.common.clone()), is_copy: false });

    let is_new = match fs::create_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        created => created.map(|()| true).with_context(|| format!("cannot create {}", folder.display()))?,
    };
    if is_new {
        add(name, &folder, spec, waiting).inspect_err(|_| drop(fs::remove_dir(&folder)))?;
    }
    // The checkout runs in a separate jail, so that the task's guard sees the worktree's tracked hooks as
    // the user's.
    if !git_folder()?.join("index").exists() {
        let is_empty = folder.read_dir()?.count() == 1;
        ensure!(
            is_empty,
            "the worktree {} has files and no index; run `git reset` there, or remove it",
            folder.display()
        );
        WorktreeGit::start(spec, relocation.clone())?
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

    let granted = [spec.real_paths(Access::Write)?, spec.real_paths(Access::Read)?].concat();
    let hidden =
        (!files::is_within_any(&original, &granted)).then_some(Narrowing::Hide(original, REAL_WORKSPACE));
    spec.widen([relocation])?.narrow(hidden.into_iter().chain([Narrowing::TrustedPath]))
}

/// Describes the branch that an existing worktree is on. The names `a/b` and `a-b` map to the same folder.
fn present_branch(name: &str, git_folder: &Path, folder: &Path) -> Result<String> {
    let head = files::read(&git_folder.join("HEAD")).unwrap_or_default();
    Ok(match String::from_utf8_lossy(&head).trim().strip_prefix("ref: refs/heads/") {
        // With a reftable, `HEAD` holds only this placeholder.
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

fn add(name: &str, folder: &Path, spec: &JailSpec, waiting: &mut Waiting<'_>) -> Result<()> {
    let source = Source::BuiltIn("the new worktree".into());
    let git = WorktreeGit::start(
        spec,
        Widening::Path(PathRule { path: folder.into(), access: Access::Write, source }),
    )?;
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
    /// `worktree` lets it write there. The user's restrictions are for the task: a checkout has to write
    /// every tracked file.
    fn start(task: &JailSpec, worktree: Widening) -> Result<Self> {
        let bare = [Narrowing::NoGrants, Narrowing::NoProfiles, Narrowing::OnlyDomains(Vec::new())];
        // The repository may borrow its objects from a folder that the user has granted.
        let readable = task.paths(Access::Read).into_iter().map(Widening::Path);
        let spec = task.narrow(bare.into_iter().chain([Narrowing::TrustedPath]))?;
        let spec = spec.widen(readable.chain([Widening::Writable, Widening::IgnoreSettings, worktree]))?;
        let (directory, broker) = (spec.workspace().root.clone(), Broker::start(spec)?);
        let program =
            broker.trusted_program("git").context("--worktree needs git, and there is none on PATH")?;
        Ok(Self { broker, program, directory })
    }

    fn run(&self, arguments: &[&OsStr], waiting: &mut Waiting<'_>) -> Result<()> {
        let options = RUN_NOTHING.map(OsStr::new);
        let words = [&[self.program.as_os_str()][..], &options, arguments].concat();
        let ((stdin, _), (mut error_output, stderr)) = (io::pipe()?, io::pipe()?);
        let Spawned { id, process } = self.broker.spawn(Request {
            reads: Reads::Native,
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
            let _ = error_output.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut start);
            let _ = io::copy(&mut error_output, &mut io::sink());
            start
        });
        let exit = loop {
            waiting.check()?;
            if let Some(exit) = process.wait(TICK)? {
                break exit;
            }
        };
        process.kill_tree();
        self.broker.settle(id, "").notices.iter().for_each(|notice| waiting.output.notice(notice));
        if exit != Exit::Code(0) {
            bail!(
                "cannot make the worktree: {}",
                String::from_utf8_lossy(&reader.join().unwrap_or_default()).trim()
            );
        }
        Ok(())
    }
}
