//! A copy of the workspace, the patch of what has changed in it, and recovery after a killed run.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::Policy;
use serde::{Deserialize, Serialize};

use super::conversions;
use super::copy::Copier;
use super::copy_dir::{self, CopyDir};
use crate::base::files::{self, create_private};
use crate::base::host::Host;
use crate::base::path_names::listed;
use crate::base::programs::TrustedPrograms;
use crate::base::scrub::git;
use crate::base::stop::Stopped;
use crate::broker::store::Store;
use crate::broker::{JailSpec, Owner};
use crate::undo::checkpoint::difference::{Difference, IgnoredFiles};
use crate::undo::checkpoint::folder::MAX_DEPTH;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::patch::{PatchWriter, find_git, passed_over, start_of_paths};
use crate::undo::checkpoint::progress::WorkProgress;
use crate::undo::checkpoint::scan::{EarlierSnapshot, ScanRequest, scan};
use crate::undo::checkpoint::selection::Selection;
use crate::undo::checkpoint::tree::{self, Tree};
use crate::undo::checkpoint::{ChangeList, Style, Waiting, stored_path};

pub(super) const FORMAT: u32 = 1;
/// A larger copy is removed in the background.
const MAX_FILES_TO_WAIT_FOR: u64 = 5000;
pub(super) const UNFINISHED: &str = "unfinished-";

pub(super) struct WorkspaceCopy {
    pub(super) copy_dir: CopyDir,
    pub(super) start: CopyRecord,
    pub(super) host: Host,
    pub(super) git: PathBuf,
    /// Autohand's home folder.
    pub(super) home: PathBuf,
}

/// All that is needed to make the patch, also after a kill.
#[derive(Serialize, Deserialize)]
pub(super) struct CopyRecord {
    pub(super) format: u32,
    /// The real workspace, not the copy.
    #[serde(with = "stored_path")]
    pub(super) workspace: PathBuf,
    /// Where the copy lacks a file, or has a stand-in.
    #[serde(with = "stored_path::list")]
    pub(super) secret: Vec<PathBuf>,
    pub(super) snapshot: Tree,
}

pub(super) struct Patch {
    pub(super) file: File,
    /// A warning, if `git apply` in the current folder would take only a part of it.
    pub(super) passed_over: Option<String>,
    /// Why some files are not in the form that `git apply` expects.
    pub(super) unconverted: Option<anyhow::Error>,
    pub(super) changes: ChangeList,
}

/// Makes the patches that earlier runs could not, because they were killed or the disk was full.
pub fn recover_abandoned(spec: &JailSpec, waiting: &mut Waiting<'_>) -> Result<()> {
    let (host, home) = (spec.host(), Store::for_jail(spec)?.folders.home);
    let writable = spec.writable()?;
    for mut copy_dir in CopyDir::abandoned(&home, &writable) {
        // With no such file, the task never started.
        copy_dir.is_kept = !matches!(copy_dir.start_file().try_exists(), Ok(false));
        let Ok(json) = fs::read(copy_dir.start_file()) else { continue };
        let Some(start) = serde_json::from_slice::<CopyRecord>(&json).ok().filter(|it| it.format == FORMAT)
        else {
            continue;
        };
        let untrusted_folders =
            [&writable[..], &[home.clone(), start.workspace.clone(), copy_dir.folder.clone()]].concat();
        let Ok(git) = find_git(&TrustedPrograms::new(host, untrusted_folders)) else { continue };
        let mut copy = WorkspaceCopy { copy_dir, start, host: host.clone(), git, home: home.clone() };
        let recovered = copy.copy_dir.put_back().map_err(Into::into).and_then(|()| {
            let Patch { file: patch, changes, .. } = copy.patch(Style::Patch, spec, waiting)?;
            changes.notes.iter().for_each(|note| waiting.output.notice(note));
            let is_empty = patch.metadata()?.len() == 0;
            (!is_empty).then(|| copy.keep(patch, UNFINISHED)).transpose()
        });
        copy.copy_dir.is_kept = recovered.is_err();
        let told = match recovered {
            Ok(None) => continue,
            Ok(Some(patch)) => format!("is kept as a patch: {}", patch.display()),
            Err(error) if error.is::<Stopped>() => return Err(error),
            Err(error) => format!("is in {} (no patch could be made: {error:#})", copy.root().display()),
        };
        let workspace = copy.start.workspace.display();
        waiting
            .output
            .notice(&format!("an earlier run on a copy of {workspace} did not finish, and its work {told}"));
    }
    Ok(())
}

impl WorkspaceCopy {
    pub(super) fn root(&self) -> PathBuf {
        self.copy_dir.copy_of(&self.start.workspace)
    }

    fn objects(&self) -> Objects {
        Objects::new(self.copy_dir.folder.join("objects"))
    }

    pub(super) fn fill(
        &mut self,
        originals: &[PathBuf],
        policy: &Policy,
        cache: &Path,
        waiting: &mut Waiting<'_>,
    ) -> Result<()> {
        // The broker finds a project's private cache by the workspace's path.
        let cache_of_copy = Store::open(&self.host, &self.root(), &Owner::Session)?.folders.cache;
        let (unreadable, files) = waiting.for_work("copying the workspace", |progress| {
            let unreadable = self.copy_originals(originals, policy, progress)?;
            Copier { policy: &Policy::default(), originals, mirror: &self.copy_dir.mirror(), progress }
                .copy(cache, &cache_of_copy)?;
            Ok((unreadable, progress.files()))
        })?;
        self.copy_dir.is_large = files > MAX_FILES_TO_WAIT_FOR;
        if !unreadable.is_empty() {
            let names = listed(&unreadable, &self.start.workspace);
            waiting.output.notice(&format!(
                "the copy lacks what cannot be read, or lies more than {MAX_DEPTH} folders deep: {names}"
            ));
        }
        self.start.snapshot = self.snapshot(EarlierSnapshot::Cache(&Tree::default()), waiting)?;
        let file = self.copy_dir.start_file();
        fs::write(&file, serde_json::to_vec(&self.start)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    /// Returns what could not be read.
    pub(super) fn copy_originals(
        &self,
        originals: &[PathBuf],
        policy: &Policy,
        progress: &WorkProgress,
    ) -> Result<Vec<PathBuf>> {
        let (copier, mut unreadable) =
            (Copier { policy, originals, mirror: &self.copy_dir.mirror(), progress }, Vec::new());
        for original in originals {
            create_private(&self.copy_dir.copy_of(original))?;
            unreadable.extend(copier.copy(original, &self.copy_dir.copy_of(original))?);
        }
        Ok(unreadable)
    }

    /// A submodule's git folder works only if `core.worktree` is set, and the stand-in for its config lacks
    /// that key.
    pub(super) fn set_core_worktree(&self, real: &JailSpec) -> Result<()> {
        let git = real.workspace().git_folders();
        let Some(git) =
            git.filter(|git| git.own == git.common && !git.own.starts_with(&self.start.workspace))
        else {
            return Ok(());
        };
        let entry = git::ConfigEntry::new("core", "worktree", self.root().as_os_str().as_encoded_bytes());
        let config = File::options().append(true).open(self.copy_dir.copy_of(&git.own).join("config"));
        config
            .and_then(|mut config| config.write_all(&[&b"\n"[..], &git::write(&[entry])].concat()))
            .context("cannot set up git in the copy")
    }

    fn snapshot(&self, earlier: EarlierSnapshot<'_>, waiting: &mut Waiting<'_>) -> Result<Tree> {
        let (root, objects) = (self.root(), self.objects());
        let skipped = &[root.join(".git")];
        let request = ScanRequest {
            roots: std::slice::from_ref(&root),
            workspace: &root,
            skipped,
            selection: &Selection::default(),
            unseen_name: None,
            earlier,
        };
        create_private(objects.folder())?;
        let scanned = waiting.for_work("reading the copy", |progress| scan(&request, &objects, progress))?;
        objects.flush()?;
        Ok(scanned.snapshot)
    }

    /// The repository's filters are applied if `real` is the jail of this copy's workspace.
    pub(super) fn patch(&self, style: Style, real: &JailSpec, waiting: &mut Waiting<'_>) -> Result<Patch> {
        let (CopyRecord { snapshot, secret, .. }, root, objects) =
            (&self.start, self.root(), &self.objects());
        let end = self.snapshot(EarlierSnapshot::Pattern(snapshot), waiting)?;
        let changes = tree::changes(Path::new(""), snapshot, &end, objects)?;
        let mut difference =
            Difference::sort(changes, std::slice::from_ref(&root), IgnoredFiles::LeftOut, |it| {
                files::is_within_any(&it.path, secret)
            });
        let mut changes = ChangeList { notes: difference.notes(&root), ..ChangeList::default() };
        changes.add(&difference.shown, &root);
        let must_convert = style == Style::Patch && real.workspace().root == self.start.workspace;
        let convert = || conversions::convert(&mut difference.shown, &root, real, objects, waiting);
        let unconverted = must_convert.then(convert).and_then(Result::err);
        let writer = PatchWriter {
            git: &self.git,
            objects,
            scratch: &self.copy_dir.folder,
            mirror: Some(&self.copy_dir.mirror()),
        };
        let (workspace, start) = (&self.start.workspace, start_of_paths(&self.start.workspace));
        let paths =
            difference.shown.iter().filter_map(|it| Some(workspace.join(it.path.strip_prefix(&root).ok()?)));
        let file = writer.write(&difference.shown, &root, &self.copy_dir.copy_of(start), style)?;
        Ok(Patch { file, passed_over: passed_over(paths, start), unconverted, changes })
    }

    pub(super) fn keep(&self, mut patch: File, prefix: &str) -> Result<PathBuf> {
        let folder = self.home.join("patches");
        create_private(&folder)?;
        let mut kept = tempfile::Builder::new().prefix(prefix).suffix(".patch").tempfile_in(folder)?;
        patch.rewind()?;
        io::copy(&mut patch, kept.as_file_mut())?;
        Ok(kept.keep()?.1)
    }
}

impl Drop for WorkspaceCopy {
    /// Removes what the broker has kept for the copy. What it has quarantined stays.
    fn drop(&mut self) {
        let Ok(store) = Store::open(&self.host, &self.root(), &Owner::Session) else { return };
        let _ = copy_dir::remove(&store.folders.cache);
        store.remove_records();
        for link in store.masked.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if link.read_link().is_ok_and(|file| file.starts_with(&self.copy_dir.folder)) {
                let _ = fs::remove_file(link);
            }
        }
    }
}
