//! Keeps undo from restoring a hook or config that the guard would have removed.
//!
//! A snapshot that was taken while a jail lived, or after autohand was killed, can hold a hook or a
//! git config that the guard has not settled. Such a file is written only if a vetted snapshot has it too.

use std::io;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use super::record::Record;
use super::repository::GitFolder;
use super::tree::{Entry, EntryKind, Tree, is_alike};
use crate::base::files;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::scrub::git;
use crate::broker::guard::{self, GuardedKind, NamedFile};
use crate::broker::profiles::{self, GuardedSettings};

const MAX_CONFIGS: usize = 100;

pub struct UnvettedFiles<'a> {
    record: &'a Record,
    objects: &'a Objects,
    settings: GuardedSettings,
    home: PathBuf,
    user_configs: Vec<PathBuf>,
    /// The programs, hooks folders and included configs that the repositories name, and what their hooks link to.
    named: Vec<PathBuf>,
}

impl<'a> UnvettedFiles<'a> {
    pub fn new(record: &'a Record, objects: &'a Objects) -> anyhow::Result<Self> {
        let mut settings = profiles::built_in_guarded()?;
        settings.0.extend_from_slice(&record.scope.guarded);
        let host = Host::current()?;
        let git = TrustedPrograms::new(&host, record.scope.roots.clone()).find("git");
        let user_configs = profiles::user_git_configs(&host, git.as_deref().and_then(Path::parent));
        Ok(Self { record, objects, settings, home: host.home, user_configs, named: Vec::new() })
    }

    /// `tree` is what `folder` held before the record.
    pub fn enter(&mut self, folder: &Path, tree: &Tree) -> io::Result<()> {
        let Some(dot_git) = tree.get(".git") else { return Ok(()) };
        let mut git_folder = folder.join(".git");
        if dot_git.kind == EntryKind::File {
            let pointer = self.objects.read(dot_git.id)?;
            git_folder = folder.join(files::gitdir_from(&pointer).unwrap_or_default());
        }
        let common = git_folder.join(files::path_from(&self.read(&git_folder.join(guard::COMMON_FOLDER))?));
        let of_kind = |kind| guard::paths_of(kind, &git_folder, &common);
        let (mut configs, mut hooks) = (of_kind(GuardedKind::Config), of_kind(GuardedKind::Hook));
        configs.extend(self.user_configs.iter().map(|config| folder.join(config)));
        for _ in 0..MAX_CONFIGS {
            let Some(config) = configs.pop() else { break };
            for named in
                git::parse(&self.read(&config)?).unwrap_or_default().iter().flat_map(guard::files_named_by)
            {
                match named {
                    NamedFile::Config(path) => {
                        configs.push(files::anchored(&path, &config.with_file_name(""), &self.home))
                    }
                    NamedFile::HooksFolder(path) | NamedFile::Program(path) => {
                        hooks.push(files::anchored(&path, folder, &self.home));
                    }
                }
            }
            self.named.push(files::normalised(&config));
        }
        hooks.iter().try_for_each(|hooks| self.add_hooks(files::normalised(hooks)))
    }

    fn add_hooks(&mut self, hooks: PathBuf) -> io::Result<()> {
        let folder = self.record.before.find(&hooks, self.objects)?;
        let inner = Tree::within(folder.as_ref(), self.objects)?;
        let inner = inner.entries().iter().map(|hook| (hooks.join(&hook.name), hook));
        for (link, entry) in inner.chain(folder.iter().map(|folder| (hooks.clone(), folder))) {
            if entry.kind == EntryKind::Link {
                let target = files::path_from(&self.objects.read(entry.id)?);
                self.named.push(files::normalised(&link.with_file_name(target)));
            }
        }
        self.named.push(hooks);
        Ok(())
    }

    pub fn is_unvetted(&self, path: &Path, entry: &Entry, git: Option<&GitFolder>) -> bool {
        let in_git_folder = git.map(|git| git.inner(path)).is_some_and(|inner| {
            // It is `HEAD` that makes an ordinary folder a bare repository.
            let makes_repository = inner == Path::new("HEAD") && !path.iter().any(|name| name == ".git");
            entry.kind == EntryKind::Link
                || makes_repository
                || guard::files_that_run().any(|name| inner.starts_with(name))
        });
        let is_run = in_git_folder
            || path.ends_with(".git")
            || self.settings.holds(path)
            || files::is_within_any(path, &self.named);
        if !is_run || entry.is_folder() || path.extension().is_some_and(|ending| ending == "sample") {
            return false;
        }
        let mut vetted =
            self.record.vetted.iter().filter_map(|snapshot| snapshot.find(path, self.objects).ok());
        !vetted.any(|vetted| is_alike(vetted.as_ref(), Some(entry)))
    }

    /// Whether something unsaved, and so unvetted, could be or hold a hook or config if it were at `path`.
    pub fn is_guarded_path(&self, path: &Path) -> bool {
        let scope = &self.record.scope;
        let mut guarded = self.named.iter().chain(&scope.unwritable).chain(&scope.git_folders);
        let root = scope.roots.iter().find_map(|root| path.strip_prefix(root).ok());
        root.unwrap_or(path).iter().any(|name| name == ".git" || self.settings.has_name(name))
            || guarded.any(|it| it.starts_with(path) || path.starts_with(it))
    }

    /// As it was before the record. What lies outside the snapshot is the user's, and is read as it is.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let path = files::normalised(path);
        if !files::is_within_any(&path, &self.record.scope.roots) {
            return Ok(path.canonicalize().and_then(|path| files::read(&path)).unwrap_or_default());
        }
        Ok(self.record.before.read_file(&path, self.objects)?.unwrap_or_default())
    }
}
