//! Knowledge bases: folders of text that the user has named.
//!
//! The host only lists a folder's names and times. Each file is read by a read-only jail with the settings of the
//! project around it, so what a task there could not read is not indexed, and is not shown.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::collection::{Documents, Listed};
use super::text::Layout;
use crate::base::build_folders;
use crate::base::files::{self, FileStamp};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Broker, Narrowing, Workspace, refuse_if_dangerous};
use crate::config::{Anchors, PathPattern, has_settings, trust};
use crate::protocol::{Tool, ToolError};
use crate::tools::worker::{self, MAX_DOCUMENT_BYTES};
use crate::tools::{Files, Operation, SessionJail};

pub(super) const FOLDER: &str = "knowledge";
const VERSION: u32 = 1;
const ENDINGS: [&str; 8] = ["md", "markdown", "mdx", "txt", "text", "rst", "adoc", "org"];
const MAX_NAME_CHARS: usize = 64;
const MAX_FILES: usize = 200_000;
const MAX_DEPTH: usize = 64;
const READ_TIME: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub struct KnowledgeBase {
    version: u32,
    #[serde(skip)]
    pub name: String,
    pub folder: PathBuf,
}

impl KnowledgeBase {
    /// Naming the same folder again is no error.
    pub fn add(name: &str, folder: &Path, host: &Host) -> Result<Self> {
        let file = Self::file_of(name, host)?;
        let folder = folder.canonicalize().with_context(|| format!("cannot use {}", folder.display()))?;
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        refuse_if_dangerous(&folder, "a knowledge base", host)?;
        if file.exists() {
            let old = Self::read(&file)?;
            ensure!(old.folder == folder, "{name} is {} already; remove it first", old.folder.display());
            return Ok(old);
        }
        let base = Self { version: VERSION, name: name.to_lowercase(), folder };
        let text = serde_json::to_string(&base)? + "\n";
        files::draft_in(&host.private_folder(FOLDER)?, text.as_bytes())?.persist(file)?;
        Ok(base)
    }

    pub fn named(name: &str, host: &Host) -> Result<Self> {
        let file = Self::file_of(name, host)?;
        ensure!(file.exists(), "there is no knowledge base named {name}; `autohand kb list` lists them");
        Self::read(&file)
    }

    pub fn all(host: &Host) -> Vec<Result<Self>> {
        let files = crate::base::wildcard::expand(&host.autohand_home, &format!("{FOLDER}/*.json"));
        files.iter().map(|file| Self::read(file)).collect()
    }

    /// The folder itself stays.
    pub fn remove(name: &str, host: &Host) -> Result<()> {
        let file = Self::file_of(name, host)?;
        ensure!(file.exists(), "there is no knowledge base named {name}");
        for file in ["index-journal", "index", "json"].map(|ending| file.with_extension(ending)) {
            match std::fs::remove_file(&file) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).with_context(|| format!("cannot remove {}", file.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn index_file(&self, host: &Host) -> PathBuf {
        host.autohand_home.join(FOLDER).join(format!("{}.index", self.name))
    }

    fn file_of(name: &str, host: &Host) -> Result<PathBuf> {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        ensure!(
            is_plain && (1..=MAX_NAME_CHARS).contains(&name.chars().count()),
            "a name has up to {MAX_NAME_CHARS} letters, digits, `-` and `_`"
        );
        Ok(host.autohand_home.join(FOLDER).join(format!("{}.json", name.to_lowercase())))
    }

    fn read(file: &Path) -> Result<Self> {
        let read = || {
            let base: Self = serde_json::from_str(&worker::read_whole(file)?)?;
            files::check_format_version(base.version, VERSION)?;
            anyhow::Ok(Self { name: file.file_stem().unwrap_or_default().to_string_lossy().into(), ..base })
        };
        read().with_context(|| format!("cannot use {}", file.display()))
    }
}

pub(super) struct Folder<'a> {
    path: &'a Path,
    jail: SessionJail,
    withheld: Vec<PathPattern>,
    /// Until it is taken.
    listed: Option<Vec<Listed>>,
}

impl<'a> Folder<'a> {
    /// Of `flags`, only the config file and the backend count.
    pub fn open(path: &'a Path, host: &Host, flags: &SandboxFlags, stop: &Stop) -> Result<Self> {
        // A jail of the project around it may have put a link there.
        let real = path.canonicalize().with_context(|| format!("cannot use {}", path.display()))?;
        ensure!(real == path, "{} leads elsewhere now", path.display());
        let flags = SandboxFlags {
            path: Some(Workspace::root_around(path, host).into()),
            config: flags.config.clone(),
            sandbox_backend: flags.sandbox_backend,
            ..SandboxFlags::default()
        };
        let start = || {
            let workspace = Workspace::resolve(&flags, host)?;
            let config = trust::settings(host, &workspace, &flags)?.0;
            let spec = config.jail(host.clone(), workspace.clone(), &flags)?;
            let anchors = Anchors::new(&workspace.root, &workspace.root, host);
            let withheld =
                PathPattern::withheld_by(&config.permissions.all_rules(), Tool::ReadFile, &anchors);
            let bare = [Narrowing::NoGrants, Narrowing::NoProfiles, Narrowing::OnlyDomains(Vec::new())];
            let broker = Broker::start(
                spec.narrow([Narrowing::Enforced, Narrowing::ReadOnly].into_iter().chain(bare))?,
            )?;
            anyhow::Ok((
                SessionJail { broker, workspace, stop: stop.clone(), time_limit: READ_TIME },
                withheld,
            ))
        };
        let ((jail, withheld), listed) = std::thread::scope(|threads| {
            let listing = std::thread::Builder::new().spawn_scoped(threads, || list(path))?;
            anyhow::Ok((start()?, listing.join().ok().context("cannot list the folder")??))
        })?;
        Ok(Self { path, jail, withheld, listed: Some(listed) })
    }

    /// Why the file is not for the model, where the jail cannot know that.
    fn refusal(&self, name: &str) -> Option<String> {
        let path = self.path.join(name);
        if self.withheld.iter().any(|pattern| pattern.matches(&path)) {
            return Some("a rule for read_file names it".into());
        }
        let mut inner = path.ancestors().skip(1).take_while(|it| *it != self.jail.workspace.root);
        let project = inner.find(|folder| has_settings(folder))?;
        Some(format!("{} has settings of its own; add it by itself", project.display()))
    }
}

impl Documents for Folder<'_> {
    const LAYOUT: Layout = Layout::Prose;

    fn list(&mut self) -> Result<Vec<Listed>> {
        self.listed.take().map_or_else(|| list(self.path), Ok)
    }

    fn read(&mut self, names: &[&str]) -> Result<Vec<Result<String, String>>> {
        let refusals = Vec::from_iter(names.iter().map(|name| self.refusal(name)));
        let allowed = names.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let operation = Operation::ReadDocuments { names: allowed.map(|(name, _)| (*name).into()).collect() };
        let answer = Files(self.jail.context()).request(self.path, operation, Vec::new(), None);
        let texts: Vec<_> = serde_json::from_str(&answer.map_err(ToolError::into_error)?.output)?;
        let mut texts = texts.into_iter();
        Ok(refusals.into_iter().map_while(|refusal| refusal.map(Err).or_else(|| texts.next())).collect())
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

fn list(top: &Path) -> Result<Vec<Listed>> {
    top.read_dir().with_context(|| format!("cannot list {}", top.display()))?;
    let (mut all, mut folders) = (Vec::new(), vec![String::new()]);
    for _ in 0..MAX_DEPTH {
        let (files, below): (Vec<_>, Vec<_>) =
            folders.par_iter().map(|folder| entries_of(top, folder)).unzip();
        all.extend(files.into_iter().flatten());
        folders = below.concat();
        ensure!(
            all.len() + folders.len() <= MAX_FILES,
            "{} has more than {MAX_FILES} documents",
            top.display()
        );
    }
    ensure!(folders.is_empty(), "{} has more than {MAX_DEPTH} levels of folders", top.display());
    Ok(all)
}

/// The documents and the folders in `folder`, which is empty or ends in a slash. No link is followed.
fn entries_of(top: &Path, folder: &str) -> (Vec<Listed>, Vec<String>) {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in top.join(folder).read_dir().into_iter().flatten().flatten() {
        let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
        let is_text = name
            .rsplit_once('.')
            .is_some_and(|(_, own)| ENDINGS.iter().any(|it| own.eq_ignore_ascii_case(it)));
        if name.starts_with('.') {
            continue;
        }
        if kind.is_dir() && !build_folders::ALWAYS.contains(&&*name) {
            folders.push(format!("{folder}{name}/"));
        } else if kind.is_file()
            && is_text
            && let Ok(metadata) = entry.metadata()
        {
            let stamp = FileStamp::from(&metadata).if_settled().map(|stamp| stamp.number());
            files.push(Listed {
                name: format!("{folder}{name}"),
                stamp,
                bytes: metadata.len().min(MAX_DOCUMENT_BYTES),
            });
        }
    }
    (files, folders)
}
