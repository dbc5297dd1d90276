//! `--worktree`: the task works in a linked worktree beside the repository.
//!
//! Earlier jails have written that repository, so the git that makes the worktree runs in a jail too.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{Access, Source};

use super::confine::REAL_WORKSPACE;
use super::git_jail::GitJail;
use super::worktree_draft::Draft;
use crate::base::files;
use crate::broker::{JailSpec, Narrowing, PathRule, Relocation, Widening, Workspace};
use crate::undo::checkpoint::Waiting;

const MAX_NAME_BYTES: usize = 100;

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

pub fn folder_of(original: &Path, name: &str) -> PathBuf {
    let mut folder = original.to_owned();
    folder.as_mut_os_string().push(format!("-{}", name.replace('/', "-")));
    folder
}

/// Makes the worktree, or finds the one that an earlier run made, and returns the jail for it.
pub fn enter(name: &str, spec: &JailSpec, waiting: &mut Waiting<'_>) -> Result<JailSpec> {
    let original = spec.workspace().root.clone();
    let repository = spec.workspace().git_folders();
    let repository = repository
        .with_context(|| format!("--worktree needs a git repository, and {} is none", original.display()))?;
    let folder = folder_of(&original, name);
    let worktree = Workspace { root: folder.clone(), cwd: folder.clone() };
    let git_folder = || {
        let git =
            worktree.git_folders().filter(|git| git.common == repository.common && !folder.is_symlink());
        git.map(|git| git.own)
            .with_context(|| format!("{} exists, and is no worktree of this repository", folder.display()))
    };

    let is_new = folder.symlink_metadata().is_err();
    if is_new {
        let draft = Draft::start(&folder, &repository.common)?;
        let made =
            add(name, &draft.folder, &repository.common, spec, waiting).and_then(|()| Ok(draft.finish()?));
        waiting.check().and_then(|()| made.context("cannot make the worktree"))?;
    }
    ensure!(
        git_folder()?.join("index").exists(),
        "the worktree {} has no index; run `git reset` there, or remove it",
        folder.display()
    );
    let state = if is_new {
        format!("a new worktree on the branch {name}")
    } else {
        format!("a worktree that was there{}", present_branch(name, &git_folder()?, &folder)?)
    };
    waiting
        .output
        .notice(&format!("working in {}, {state}. It stays until `git worktree remove`", folder.display()));

    let granted = [spec.real_paths(Access::Write)?, spec.real_paths(Access::Read)?].concat();
    let relocation = relocation(spec, &folder, &repository.common);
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

fn relocation(spec: &JailSpec, worktree: &Path, common: &Path) -> Widening {
    let moves = vec![(spec.workspace().root.clone(), worktree.into())];
    Widening::Relocate(Relocation { moves, except: Some(common.into()), is_copy: false })
}

fn add(name: &str, folder: &Path, common: &Path, spec: &JailSpec, waiting: &mut Waiting<'_>) -> Result<()> {
    let source = Source::BuiltIn("the new worktree".into());
    let jail =
        start_git(spec, Widening::Path(PathRule { path: folder.into(), access: Access::Write, source }))?;
    jail.git(&["check-ref-format", "--branch", name].map(OsStr::new), waiting)?;
    let mut names =
        |revision: &str| jail.git(&["rev-parse", "--verify", revision].map(OsStr::new), waiting).is_ok();
    let (has_branch, has_commit) = (names(&format!("refs/heads/{name}")), names("HEAD^{commit}"));
    ensure!(has_branch || has_commit, "it needs a commit to start from, and git finds none");
    // Relative paths would not survive the draft's rename, and need a setting that the guard refuses.
    let add = ["-c", "worktree.useRelativePaths=false", "worktree", "add", "--quiet", "--no-checkout"]
        .map(OsStr::new);
    let start = if has_branch { vec![name.as_ref()] } else { vec!["--detach".as_ref(), "HEAD".as_ref()] };
    jail.git(&[&add[..], &[folder.as_os_str()], &start].concat(), waiting)?;
    drop(jail);

    // The checkout runs in a separate jail, so that the task's guard sees the worktree's tracked hooks as
    // the user's.
    let jail = start_git(spec, relocation(spec, folder, common))?;
    jail.git(&["reset", "--quiet", "--hard"].map(OsStr::new), waiting)?;
    // The branch comes last, so that a failure leaves none.
    if has_branch { Ok(()) } else { jail.git(&["checkout", "--quiet", "-b", name].map(OsStr::new), waiting) }
}

/// `worktree` lets it write there. The user's restrictions are for the task: a checkout has to write every
/// tracked file.
fn start_git(task: &JailSpec, worktree: Widening) -> Result<GitJail> {
    // The repository may borrow its objects from a folder that the user has granted.
    let readable = task.paths(Access::Read).into_iter().map(Widening::Path);
    let spec = task.narrow([Narrowing::NoGrants, Narrowing::NoProfiles])?;
    let spec = spec.widen(readable.chain([Widening::Writable, Widening::IgnoreSettings, worktree]))?;
    GitJail::start(&spec, "git worktree add")
}
