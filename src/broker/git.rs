//! The broker's own questions to git. A repository is untrusted input, so git reads it in a jail: one of
//! its own, where no command can interfere with the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Jail, Network, Policy, Program, Reads, ResourceBudget};

use super::guard::RUN_NOTHING;
use super::launcher::{HelperCommand, Launcher};
use super::workspace;
use crate::base::git_index::{self, Index, IndexEntry};
use crate::base::{files, scrub};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_VERSIONS: usize = 5000;
/// The attributes with which a blob is not the text of its file.
pub const CONVERSIONS: [&str; 3] = ["filter", "ident", "working-tree-encoding"];

#[derive(Clone, Copy)]
pub enum VersionSource {
    Commits,
    CommitsAndIndex,
}

pub struct JailedGit {
    launcher: Launcher,
    changeable: Vec<PathBuf>,
    /// Read-only, and started by the first question.
    jail: Mutex<Option<Jail>>,
}

impl JailedGit {
    pub fn new(launcher: Launcher, changeable: Vec<PathBuf>) -> Self {
        Self { launcher, changeable, jail: Mutex::default() }
    }

    pub fn close(&self) {
        self.jail.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// The nearest folder above `path` that has a `.git`.
    pub fn worktree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| files::is_within_any(folder, &self.changeable));
        folders.find(|folder| folder.join(".git").symlink_metadata().is_ok())
    }

    /// The entries of these files in their repositories' indexes, as `MODE,ID`, and why some could not be listed.
    pub fn staged(&self, files: &[&Path]) -> (BTreeMap<PathBuf, String>, Option<anyhow::Error>) {
        let (mut staged, mut failure) = (BTreeMap::new(), None);
        for (worktree, names) in self.by_worktree(files) {
            let wanted: BTreeSet<&[u8]> = names.iter().map(|name| name.as_bytes()).collect();
            let is_wanted = |entry: &IndexEntry<'_>| wanted.contains(&entry.name[..]);
            if paths_in_index(worktree, is_wanted).is_some_and(|paths| paths.is_empty()) {
                continue;
            }
            let listed =
                self.list_index(worktree, &names).map_err(|it| failure = Some(it)).unwrap_or_default();
            staged.extend(listed.into_iter().map(|(path, mode, id)| (path, format!("{mode:o},{id}"))));
        }
        (staged, failure)
    }

    /// What `revision` holds for those of these files that it has. An empty revision is the index.
    pub fn contents(&self, revision: &str, files: &[&Path]) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut contents = BTreeMap::new();
        for (worktree, mut names) in self.by_worktree(files) {
            names.retain(|name| !name.as_bytes().contains(&b'\n'));
            let lines =
                names.iter().flat_map(|name| [revision.as_bytes(), b":", name.as_bytes(), b"\n"].concat());
            let output = self.ask(worktree, "cat-file --batch", &[], &lines.collect::<Vec<u8>>());
            let found = names.iter().zip(blobs(&output.unwrap_or_default()));
            contents.extend(found.filter_map(|(name, blob)| Some((worktree.join(name), blob?))));
        }
        contents
    }

    fn by_worktree<'a>(&self, files: &[&'a Path]) -> BTreeMap<&'a Path, Vec<&'a OsStr>> {
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, worktree) in files.iter().filter_map(|file| Some((file, self.worktree_of(file)?))) {
            names.entry(worktree).or_default().extend(file.strip_prefix(worktree).map(Path::as_os_str));
        }
        names
    }

    /// A command, and its folder, that notes in the index that `file` is unchanged. With `is_fitted`,
    /// it also notes a new size, which a mere refresh takes for a change.
    pub fn refresh(&self, file: &Path, is_fitted: bool) -> Option<(Program, PathBuf)> {
        let worktree = self.worktree_of(file)?;
        let command = self
            .command(
                worktree,
                if is_fitted { "update-index --" } else { "add --refresh --" },
                &[file.as_os_str()],
                &[],
            )
            .ok()?;
        Some((command.program, worktree.into()))
    }

    /// If git converts `file` by more than its line endings: the name of its filter, which may be empty.
    pub fn conversion(&self, file: &Path) -> Option<String> {
        let question = format!("check-attr -z {} --", CONVERSIONS.join(" "));
        let answer =
            self.worktree_of(file).and_then(|it| self.ask(it, &question, &[file.as_os_str()], &[]).ok());
        let Some(answer) = answer else { return Some(String::new()) };
        // Each answer is a path, an attribute and its value.
        let mut values = answer.split(|byte| *byte == 0).skip(2).step_by(3).peekable();
        let is_name = |value: &&&[u8]| value.iter().all(u8::is_ascii_graphic);
        let filter = values.peek().filter(is_name).map(|name| String::from_utf8_lossy(name).into_owned());
        values.any(|value| value != b"unspecified").then(|| filter.unwrap_or_default())
    }

    pub fn can_change(&self, path: &Path) -> bool {
        files::is_within_any(path, &self.changeable)
    }

    /// The git folder of the repository that `file` is in.
    pub fn git_folder_for(&self, file: &Path) -> Option<PathBuf> {
        git_folder_of(self.worktree_of(file)?)
    }

    pub fn branches(&self, worktree: &Path) -> Option<Vec<Vec<u8>>> {
        let listed =
            self.ask(worktree, "for-each-ref --format=%(refname:lstrip=2) refs/heads", &[], &[]).ok()?;
        Some(listed.split(|byte| *byte == b'\n').map(Vec::from).collect())
    }

    /// The path, mode and object of each entry at or below `names`, or of all.
    fn list_index(&self, worktree: &Path, names: &[&OsStr]) -> Result<Vec<(PathBuf, u32, String)>> {
        let entry = |line: &[u8]| {
            let (fields, name) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let mut fields = str::from_utf8(fields).ok()?.split(' ');
            let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
            Some((placed(worktree, &name[1..]), mode, fields.next()?.into()))
        };
        Ok(self
            .ask(worktree, "ls-files -z --stage --", names, &[])?
            .split(|byte| *byte == 0)
            .filter_map(entry)
            .collect())
    }

    /// The contents of every file at or below `places`, on each branch and in the latest commits.
    pub fn versions(
        &self,
        worktree: &Path,
        places: &[PathBuf],
        among: VersionSource,
    ) -> Result<Vec<Vec<u8>>> {
        let names = Vec::from_iter(
            places.iter().filter_map(|it| it.strip_prefix(worktree).ok().map(Path::as_os_str)),
        );
        let mut listed = Vec::new();
        let tips = match among {
            VersionSource::Commits => "--no-walk --branches --remotes --tags",
            VersionSource::CommitsAndIndex => "--no-walk --branches --remotes --tags --indexed-objects",
        };
        for commits in [tips, "--all --max-count=1000"] {
            let question = format!("rev-list --objects --sparse --full-history {commits} --");
            listed.extend(self.ask(worktree, &question, &names, &[])?);
        }
        let objects = listed.split(|byte| *byte == b'\n').filter_map(|line| {
            let (id, named) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
            names.iter().any(|name| Path::new(OsStr::from_bytes(&named[1..])).starts_with(name)).then_some(id)
        });
        let objects: Vec<&[u8]> = objects.collect::<BTreeSet<_>>().into_iter().take(MAX_VERSIONS).collect();
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        Ok(blobs(&self.ask(worktree, "cat-file --batch", &[], &objects.join(&b'\n'))?)
            .into_iter()
            .flatten()
            .collect())
    }

    /// Sets or removes the index entry of `file`. The jail that does it can write only that git folder.
    pub fn set_staged(&self, file: &Path, entry: Option<&str>) -> Result<()> {
        let worktree = self.worktree_of(file).context("it is in no repository")?;
        let mut policy = self.read_only_policy();
        let git_folder =
            git_folder_of(worktree).filter(|folder| self.launcher.policy.can_write(folder).is_allowed());
        let path = autohand_sandbox::AbsPath::new(git_folder.context("its git folder is not writable")?)?;
        let source = autohand_sandbox::Source::BuiltIn("the index".into());
        policy.rules.push(autohand_sandbox::Rule { path, access: Access::Write, source });
        let (_, jail) = self.launcher.start(&policy)?;
        let name = file.strip_prefix(worktree)?.as_os_str();
        let command = match entry {
            Some(entry) => self.command(
                worktree,
                "update-index --add --cacheinfo",
                &[&[entry.as_ref(), name].join(OsStr::new(","))],
                &[],
            ),
            None => self.command(worktree, "update-index --force-remove --", &[name], &[]),
        };
        command?.run_in(&jail).map(drop)
    }

    fn ask(&self, worktree: &Path, question: &str, names: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let command = self.command(worktree, question, names, input)?;
        let mut jail = self.jail.lock().unwrap_or_else(PoisonError::into_inner);
        command.run_in(match jail.take().filter(|jail| jail.is_idle().is_ok()) {
            Some(running) => jail.insert(running),
            None => jail.insert(self.launcher.start(&self.read_only_policy())?.1),
        })
    }

    fn command<'a>(
        &self,
        directory: &'a Path,
        question: &str,
        names: &[&OsStr],
        input: &'a [u8],
    ) -> Result<HelperCommand<'a>> {
        let git = self.launcher.programs.find("git").context("git is not installed")?;
        let words = RUN_NOTHING
            .into_iter()
            .chain(["--no-replace-objects", "--literal-pathspecs"])
            .chain(question.split(' '))
            .map(OsStr::new)
            .chain(names.iter().copied());
        let program = Program::Exec([git.as_os_str()].into_iter().chain(words).map(OsString::from).collect());
        let mut env = self.launcher.env.clone();
        // A partial clone would try to fetch what it lacks.
        env.insert("GIT_ALLOW_PROTOCOL".into(), "none".into());
        // Commands can write the jail's global config, so it is not used.
        env.insert("GIT_CONFIG_GLOBAL".into(), "/dev/null".into());
        env.remove(OsStr::new("XDG_CONFIG_HOME"));
        Ok(HelperCommand { program, directory, env, input, timeout: TIMEOUT, reads: Reads::Native })
    }

    fn read_only_policy(&self) -> Policy {
        let mut policy = Policy {
            network: Network::Off,
            host_ports: Vec::new(),
            patterns: Vec::new(),
            budget: ResourceBudget::default(),
            ..self.launcher.policy.clone()
        };
        policy
            .rules
            .iter_mut()
            .filter(|rule| rule.access == Access::Write)
            .for_each(|rule| rule.access = Access::Read);
        policy
    }
}

/// Where the `.git` of `worktree` leads.
fn git_folder_of(worktree: &Path) -> Option<PathBuf> {
    let dot_git = worktree.join(".git").canonicalize().ok()?;
    if dot_git.is_dir() {
        Some(dot_git)
    } else {
        worktree.join(workspace::read_pointer(&dot_git)?).canonicalize().ok()
    }
}

/// Saves starting git, and a jail for it. `None` if only git can tell.
fn paths_in_index(worktree: &Path, is_wanted: impl Fn(&IndexEntry<'_>) -> bool) -> Option<Vec<PathBuf>> {
    let Some(folder) = git_folder_of(worktree) else { return Some(Vec::new()) };
    let bytes = match files::read_up_to(&folder.join("index"), git_index::MAX_BYTES) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Some(Vec::new()),
        read => read.ok()?,
    };
    // A contrived index parses with the wrong hash too, and then shows other entries.
    let index = Index::parse_with(&bytes, git_index::SHA1_BYTES)
        .filter(|index| index.lists_every_path() && is_plainly_sha1(&folder))?;
    Some(
        index
            .entries
            .iter()
            .filter(|entry| is_wanted(entry))
            .map(|entry| placed(worktree, &entry.name))
            .collect(),
    )
}

/// The config that says how `git_folder` stores things.
fn format_config_of(git_folder: &Path) -> PathBuf {
    workspace::common_folder_of(git_folder).join("config")
}

fn is_plainly_sha1(git_folder: &Path) -> bool {
    let config = scrub::git::read(&format_config_of(git_folder));
    config.is_some_and(|entries| !entries.iter().any(|entry| entry.is("extensions", "objectformat")))
}

fn placed(worktree: &Path, name: &[u8]) -> PathBuf {
    files::normalised(&worktree.join(OsStr::from_bytes(name)))
}

/// Reads the output of `cat-file --batch`. For each object that is a line `ID TYPE SIZE`, the contents
/// and a line feed; or a line that ends in `missing`.
fn blobs(mut output: &[u8]) -> Vec<Option<Vec<u8>>> {
    let next = || {
        let (header, rest) = output.split_at(output.iter().position(|byte| *byte == b'\n')? + 1);
        let mut fields = header.trim_ascii_end().rsplit(|byte| *byte == b' ');
        let size = fields.next().and_then(|size| str::from_utf8(size).ok()?.parse().ok());
        let (contents, rest) = size.map_or(Some((&[][..], rest)), |size| rest.split_at_checked(size))?;
        output = rest.get(usize::from(size.is_some())..)?;
        Some((size.is_some() && fields.next() == Some(b"blob")).then(|| contents.to_vec()))
    };
    std::iter::from_fn(next).collect()
}
