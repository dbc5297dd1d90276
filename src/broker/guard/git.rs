//! The guard's questions to git. A repository is untrusted input, so git reads it in a jail: one of
//! its own, where no command can interfere with the answer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Jail, Network, Policy, Program};

use crate::broker::files;
use crate::broker::launcher::{Job, Launcher};
use crate::broker::workspace;

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_INDEX_BYTES: u64 = 256 << 20;
const MAX_VERSIONS: usize = 5000;
/// With these, the plumbing used here runs nothing that a repository names.
const OPTIONS: &str =
    "--no-replace-objects --literal-pathspecs -c core.fsmonitor=false -c core.hooksPath=/dev/null";

pub struct Git {
    launcher: Launcher,
    changeable: Vec<PathBuf>,
    /// Read-only, and started by the first question.
    jail: RefCell<Option<Jail>>,
}

impl Git {
    pub fn new(launcher: Launcher, changeable: Vec<PathBuf>) -> Self {
        Self { launcher, changeable, jail: RefCell::default() }
    }

    pub fn close(&mut self) {
        self.jail.take();
    }

    /// The nearest folder above `path` that has a `.git`.
    pub fn worktree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| files::is_within_any(folder, &self.changeable));
        folders.find(|folder| folder.join(".git").symlink_metadata().is_ok())
    }

    /// What `revision` holds for `file`. An empty revision is the index.
    pub fn contents(&self, revision: &str, file: &Path) -> Option<Vec<u8>> {
        let worktree = self.worktree_of(file)?;
        let mut name = OsString::from(format!("{revision}:"));
        name.push(file.strip_prefix(worktree).ok()?);
        self.ask(worktree, "cat-file blob", &[&name], &[]).ok()
    }

    pub fn is_in_index(&self, file: &Path) -> bool {
        let Some(worktree) = self.worktree_of(file) else { return false };
        let name = file.strip_prefix(worktree).unwrap_or(file).as_os_str();
        index_may_hold(worktree, &[name.as_bytes(), b"\0"].concat())
            && self.ask(worktree, "ls-files -z --", &[name], &[]).is_ok_and(|listed| !listed.is_empty())
    }

    /// The folders that the index of `worktree` marks as repositories. `git status` enters them.
    pub fn gitlinks(&self, worktree: &Path) -> Vec<PathBuf> {
        const GITLINK_MODE: u32 = 0o160000;
        if !index_may_hold(worktree, &GITLINK_MODE.to_be_bytes()) {
            return Vec::new();
        }
        let listed = self.ask(worktree, "ls-files -z --stage", &[], &[]).unwrap_or_default();
        let gitlinks = listed.split(|byte| *byte == 0).filter(|line| line.starts_with(b"160000 "));
        let names = gitlinks.filter_map(|line| line.splitn(2, |byte| *byte == b'\t').nth(1));
        names.map(|name| files::normalised(&worktree.join(OsStr::from_bytes(name)))).collect()
    }

    /// The contents of every file at or below `path`, on each branch and in the latest commits.
    pub fn committed_versions(&self, path: &Path) -> Vec<Vec<u8>> {
        let Some(worktree) = self.worktree_of(path) else { return Vec::new() };
        let name = path.strip_prefix(worktree).unwrap_or(path).as_os_str();
        let mut listed = Vec::new();
        for commits in ["--no-walk --branches --remotes --tags", "--all --max-count=1000"] {
            let question = format!("rev-list --objects --sparse --full-history {commits} --");
            listed.extend(self.ask(worktree, &question, &[name], &[]).unwrap_or_default());
        }
        let objects = listed.split(|byte| *byte == b'\n').filter_map(|line| {
            let (id, named) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
            Path::new(OsStr::from_bytes(&named[1..])).starts_with(name).then_some(id)
        });
        let objects: Vec<&[u8]> = objects.collect::<BTreeSet<_>>().into_iter().take(MAX_VERSIONS).collect();
        if objects.is_empty() {
            return Vec::new();
        }
        blobs(&self.ask(worktree, "cat-file --batch", &[], &objects.join(&b'\n')).unwrap_or_default())
    }

    /// The one question that changes something. Its jail can write that index's folder and no more.
    pub fn remove_from_index(&self, file: &Path) -> Result<()> {
        let worktree = self.worktree_of(file).context("it is in no repository")?;
        let mut policy = self.read_only_policy();
        let git_folder =
            git_folder_of(worktree).filter(|folder| self.launcher.policy.can_write(folder).is_allowed());
        let path = autohand_sandbox::AbsPath::new(git_folder.context("its git folder is not writable")?)?;
        let source = autohand_sandbox::Source::BuiltIn("the index".into());
        policy.rules.push(autohand_sandbox::Rule { path, access: Access::Write, source });
        let (_, jail) = self.launcher.start(&policy)?;
        let name = file.strip_prefix(worktree)?.as_os_str();
        self.job(worktree, "update-index --force-remove --", &[name], &[])?.run_in(&jail).map(drop)
    }

    fn ask(&self, worktree: &Path, question: &str, names: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let job = self.job(worktree, question, names, input)?;
        let mut jail = self.jail.borrow_mut();
        job.run_in(match jail.take().filter(|jail| jail.is_idle().is_ok()) {
            Some(running) => jail.insert(running),
            None => jail.insert(self.launcher.start(&self.read_only_policy())?.1),
        })
    }

    fn job<'a>(
        &self,
        directory: &'a Path,
        question: &str,
        names: &[&OsStr],
        input: &'a [u8],
    ) -> Result<Job<'a>> {
        let git = self.launcher.programs.find("git").context("git is not installed")?;
        let words =
            OPTIONS.split(' ').chain(question.split(' ')).map(OsStr::new).chain(names.iter().copied());
        let program = Program::Exec([git.as_os_str()].into_iter().chain(words).map(OsString::from).collect());
        let mut env = self.launcher.env.clone();
        // A partial clone would try to fetch what it lacks.
        env.insert("GIT_ALLOW_PROTOCOL".into(), "none".into());
        Ok(Job { program, directory, env, input, patience: PATIENCE })
    }

    fn read_only_policy(&self) -> Policy {
        let mut policy = Policy { network: Network::Off, ..self.launcher.policy.clone() };
        policy
            .rules
            .iter_mut()
            .filter(|rule| rule.access == Access::Write)
            .for_each(|rule| rule.access = Access::Read);
        policy
    }
}

/// Where the `.git` of `worktree` leads.
pub fn git_folder_of(worktree: &Path) -> Option<PathBuf> {
    let dot_git = worktree.join(".git").canonicalize().ok()?;
    if dot_git.is_dir() {
        Some(dot_git)
    } else {
        worktree.join(workspace::read_pointer(&dot_git)?).canonicalize().ok()
    }
}

/// Saves starting git when the answer is plainly no.
fn index_may_hold(worktree: &Path, bytes: &[u8]) -> bool {
    let Some(git_folder) = git_folder_of(worktree) else { return false };
    match files::read_up_to(&git_folder.join("index"), MAX_INDEX_BYTES) {
        Ok(index) => {
            let holds = |bytes: &[u8]| memchr::memmem::find(&index, bytes).is_some();
            // Version 4 shortens names, and a split index keeps its entries in another file.
            let is_plain = matches!(index.get(4..8), Some([0, 0, 0, 2 | 3]))
                && !holds(b"link\0\0")
                && !holds(b"sdir\0\0");
            !is_plain || holds(bytes)
        }
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Reads the output of `cat-file --batch`: a line `ID TYPE SIZE`, the contents, and a line feed.
fn blobs(mut output: &[u8]) -> Vec<Vec<u8>> {
    let mut next = || {
        let (header, rest) = output.split_at(output.iter().position(|byte| *byte == b'\n')? + 1);
        let mut fields = str::from_utf8(header).ok()?.split_whitespace().skip(1);
        let (kind, size) = (fields.next()?, fields.next()?.parse::<usize>().ok()?);
        let (contents, rest) = rest.split_at_checked(size)?;
        output = rest.get(1..)?;
        Some((kind == "blob").then(|| contents.to_vec()))
    };
    std::iter::from_fn(&mut next).flatten().collect()
}
