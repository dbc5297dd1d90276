//! Every read and every change of a skill's folder. Where the repository or the jail could have put a
//! symlink there, the operation runs inside the jail.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

use super::bundle::{self, Bundle};
use super::manifest;
use super::skill_dir::{Pin, STAGING, SkillDir};
use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::broker::{Broker, Place, Program, Purpose, Reads, Request, Spawned, Stream, Streams};
use crate::tools::Capture;

pub const BUILTIN: &str = "skills";
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 2 * bundle::MAX_BYTES as usize;
const MAX_SKILLS: usize = 500;
const MAX_FOLDERS: usize = 5000;
const MAX_DEPTH: usize = 6;

#[derive(Serialize, Deserialize)]
pub enum SkillFileOp {
    /// Gives a list of [`FoundSkill`].
    Find {
        root: PathBuf,
        is_deep: bool,
        /// Whether `root` is a folder of skills, such as `.claude/skills`. Otherwise it lies in one, and
        /// may be a skill itself.
        is_top_level: bool,
    },
    Pack(PathBuf),
    Pins(SkillDir),
    Install {
        skill_dir: SkillDir,
        name: String,
        bundle: Bundle,
        pin: Pin,
        force: bool,
    },
    Create {
        skill_dir: SkillDir,
        name: String,
        bundle: Bundle,
    },
    Remove {
        skill_dir: SkillDir,
        name: String,
        force: bool,
    },
}

/// The jail that reads the workspace. There is none where no folder can be a workspace.
#[derive(Clone, Copy)]
pub struct SkillFiles<'a>(pub Option<&'a Broker>);

impl SkillFiles<'_> {
    pub fn jail_can_change(self, path: &Path) -> bool {
        self.0.is_some_and(|broker| broker.jail_can_change(path))
    }
}

#[derive(Serialize, Deserialize)]
pub struct FoundSkill {
    pub folder: PathBuf,
    /// With its links followed.
    pub real: PathBuf,
    /// Its `SKILL.md`, or why that cannot be read. `None` if it is left for the jail to read.
    pub text: Option<Result<String, String>>,
}

impl FoundSkill {
    fn at(folder: PathBuf, text: Option<Result<String, String>>) -> Self {
        Self { real: folder.canonicalize().unwrap_or_else(|_| folder.clone()), folder, text }
    }
}

impl SkillFileOp {
    pub fn run<T: DeserializeOwned>(mut self, skill_files: SkillFiles<'_>) -> Result<T> {
        let is_reading = matches!(self, Self::Find { .. } | Self::Pack(_) | Self::Pins(_));
        let (Self::Find { root: target, .. }
        | Self::Pack(target)
        | Self::Pins(SkillDir(target))
        | Self::Install { skill_dir: SkillDir(target), .. }
        | Self::Create { skill_dir: SkillDir(target), .. }
        | Self::Remove { skill_dir: SkillDir(target), .. }) = &mut self;
        let Some(broker) = skill_files.0.filter(|broker| broker.jail_can_change(target)) else {
            return Ok(T::deserialize(self.perform(&|path| !skill_files.jail_can_change(path))?)?);
        };
        // The user may have a symlink in their home to a skill in the workspace. The jail cannot see it, so
        // it is resolved here.
        *target = ResolvedPath::following(target, &|link| {
            !link.parent().is_some_and(|up| broker.jail_can_change(up))
        })?
        .end;
        let about = if is_reading { Purpose::Read(target.clone()) } else { Purpose::Write(target.clone()) };
        let answer: Result<T, String> =
            serde_json::from_str(&self.send(about, broker)?).with_context(|| {
                format!(
                    "the jail gave no answer about the skills within {} s and {} MiB",
                    TIMEOUT.as_secs(),
                    MAX_ANSWER_BYTES >> 20
                )
            })?;
        answer.map_err(|error| anyhow!(error))
    }

    fn send(&self, about: Purpose, broker: &Broker) -> Result<String> {
        let (input, (stdin, mut feed)) = (serde_json::to_vec(self)?, io::pipe()?);
        let (answer, stdout) = Capture::start(MAX_ANSWER_BYTES)?;
        std::thread::Builder::new().spawn(move || feed.write_all(&input))?;
        let Spawned { process, .. } = broker.spawn(Request {
            reads: Reads::Native,
            program: Program::Builtin(BUILTIN.into(), Vec::new()),
            directory: "/".into(),
            place: Place::Jail,
            streams: Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: Stream::Null },
            about,
        })?;
        process.wait(TIMEOUT)?;
        process.kill_tree();
        Ok(answer.take())
    }

    fn perform(self, may_enter: &dyn Fn(&Path) -> bool) -> Result<Value> {
        Ok(match self {
            Self::Find { root, is_deep, is_top_level } => {
                to_value(find(root, is_deep, is_top_level, may_enter))
            }
            Self::Pack(folder) => to_value(Bundle::read(&folder)?),
            Self::Pins(skill_dir) => to_value(skill_dir.pins()?),
            Self::Install { skill_dir, name, bundle, pin, force } => {
                to_value(skill_dir.install(&name, &bundle, pin, force)?)
            }
            Self::Create { skill_dir, name, bundle } => to_value(skill_dir.create(&name, &bundle)?),
            Self::Remove { skill_dir, name, force } => to_value(skill_dir.remove(&name, force)?),
        }?)
    }
}

/// The jail's end of [`SkillFileOp::run`].
pub fn serve(_arguments: &[OsString]) -> u8 {
    let operation = serde_json::from_reader(io::stdin().lock()).map_err(anyhow::Error::from);
    let answer = operation
        .and_then(|operation: SkillFileOp| operation.perform(&|_| true))
        .map_err(|error| format!("{error:#}"));
    let mut stdout = io::stdout().lock();
    let sent =
        serde_json::to_vec(&answer).map(|answer| stdout.write_all(&answer).and_then(|()| stdout.flush()));
    u8::from(!matches!(sent, Ok(Ok(()))))
}

/// A skill's own subfolders are not searched: they hold its examples and templates.
fn find(
    root: PathBuf,
    is_deep: bool,
    is_top_level: bool,
    may_enter: &dyn Fn(&Path) -> bool,
) -> Vec<FoundSkill> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![(root, 0)], std::collections::HashSet::new());
    while let Some((folder, depth)) = pending.pop() {
        if found.len() >= MAX_SKILLS || seen.len() >= MAX_FOLDERS {
            let limits = format!(
                "so is all after it, past the limit of {MAX_SKILLS} skills or {MAX_FOLDERS} folders in one place"
            );
            found.push(FoundSkill::at(folder, Some(Err(limits))));
            break;
        }
        if !may_enter(&folder) {
            found.push(FoundSkill::at(folder, None));
            continue;
        }
        let entries = match folder
            .canonicalize()
            .map(|real| seen.insert(real))
            .and_then(|is_new| Ok((is_new, folder.read_dir()?)))
        {
            Ok((false, _)) => continue,
            Ok((true, entries)) => entries.take(MAX_FOLDERS).flatten(),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => continue,
            Err(error) => {
                found.push(FoundSkill::at(folder, Some(Err(error.to_string()))));
                continue;
            }
        };
        let mut names: Vec<OsString> = entries.map(|entry| entry.file_name()).collect();
        names.sort();
        let mut own = names.iter().find(|name| name.eq_ignore_ascii_case(manifest::FILE_NAME));
        if own.take_if(|_| is_top_level && depth == 0).is_some() {
            found.push(FoundSkill::at(folder.clone(), Some(Err("a skill needs a folder of its own".into()))));
        }
        if let Some(name) = own {
            let file = folder.join(name);
            let read = || files::read_nofollow(&file.canonicalize()?, manifest::MAX_BYTES);
            let text = || {
                read()
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                    .map_err(|error| error.to_string())
            };
            let text = if may_enter(&file) {
                text()
            } else {
                Err("it is a link into the workspace; link its folder instead".into())
            };
            found.push(FoundSkill::at(folder, Some(text)));
        } else if depth < if is_deep { MAX_DEPTH } else { 1 } {
            names.retain(|name| {
                name.to_str().is_some_and(|name| {
                    !name.starts_with(STAGING) && name != ".git" && name != "node_modules"
                })
            });
            pending.extend(names.iter().rev().map(|name| (folder.join(name), depth + 1)));
        }
    }
    found
}
