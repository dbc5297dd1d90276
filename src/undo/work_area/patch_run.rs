//! `--patch` and `--dry-run`: the task works on a copy, and only a description of its changes comes out.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Access, Policy};
use serde::{Deserialize, Serialize};

use super::confine::{confine, link_source};
use super::conversions;
use super::copy::Copier;
use super::copy_dir::{self, CopyDir};
use super::git_jail::GitJail;
use super::patch_output::{PatchOutput, checked_output, deliver};
use crate::base::files::{self, create_private};
use crate::base::host::Host;
use crate::base::path_names::listed;
use crate::base::programs::TrustedPrograms;
use crate::base::scrub::git;
use crate::base::stop::Stopped;
use crate::broker::store::Store;
use crate::broker::{Enforcement, JailSpec, Owner, Survey};
use crate::undo::checkpoint::difference::{Difference, IgnoredFiles};
use crate::undo::checkpoint::folder::MAX_DEPTH;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::patch::{PatchWriter, find_git, passed_over, start_of_paths};
use crate::undo::checkpoint::progress::WorkProgress;
use crate::undo::checkpoint::scan::{EarlierSnapshot, ScanRequest, scan};
use crate::undo::checkpoint::scope::outermost;
use crate::undo::checkpoint::selection::Selection;
use crate::undo::checkpoint::tree::{self, Tree};
use crate::undo::checkpoint::{ChangeList, Style, Waiting, stored_path};

const FORMAT: u32 = 1;
/// A larger copy is removed in the background.
const MAX_FILES_TO_WAIT_FOR: u64 = 5000;
const UNFINISHED: &str = "unfinished-";

pub struct PatchRun {
    patch_output: PatchOutput,
    copy: WorkspaceCopy,
    /// The jail of the real workspace.
    real: JailSpec,
    /// The folders that were copied.
    originals: Vec<PathBuf>,
}

struct WorkspaceCopy {
    copy_dir: CopyDir,
    start: CopyRecord,
    host: Host,
    git: PathBuf,
    /// Autohand's home folder.
    home: PathBuf,
}

/// All that is needed to make the patch, also after a kill.
#[derive(Serialize, Deserialize)]
struct CopyRecord {
    format: u32,
    /// The real workspace, not the copy.
    #[serde(with = "stored_path")]
    workspace: PathBuf,
    /// Where the copy lacks a file, or has a stand-in.
    #[serde(with = "stored_path::list")]
    secret: Vec<PathBuf>,
    snapshot: Tree,
}

struct Patch {
    file: File,
    /// A warning, if `git apply` in the current folder would take only a part of it.
    passed_over: Option<String>,
    /// Why some files are not in the form that `git apply` expects.
    unconverted: Option<anyhow::Error>,
    changes: ChangeList,
}

impl PatchRun {
    /// Makes the copy, and the jail for it.
    pub fn prepare(
        patch_output: PatchOutput,
        spec: &JailSpec,
        waiting: &mut Waiting<'_>,
    ) -> Result<(Self, JailSpec)> {
        ensure!(
            spec.enforcement() != Enforcement::Off,
            "--patch and --dry-run need the sandbox, which is what keeps the workspace as it is"
        );
        let writable = spec.writable()?;
        let patch_output = match patch_output {
            PatchOutput::PatchIn(file) => PatchOutput::PatchIn(checked_output("--output", &file, &writable)?),
            patch_output => patch_output,
        };
        let workspace = spec.workspace().root.clone();
        let store = Store::for_jail(spec)?;
        let git = find_git(&TrustedPrograms::new(
            spec.host(),
            [&writable[..], std::slice::from_ref(&store.folders.home)].concat(),
        ))?;
        let git_folder = spec.workspace().git_folders().map(|git| git.common);
        let originals = outermost([workspace.clone()].into_iter().chain(git_folder).collect());

        let (policy, _stand_ins) = policy_for_copying(spec, &store.folders.home)?;
        let hidden =
            policy.rules.iter().filter(|rule| matches!(rule.access, Access::Hidden | Access::StandIn(_)));
        let hidden: Vec<PathBuf> = hidden.map(|rule| rule.path.to_path_buf()).collect();

        let copy_dir = CopyDir::new(&store.folders.home, &writable)?;
        let secret = hidden.iter().map(|path| copy_dir.copy_of(path)).collect();
        let start = CopyRecord { format: FORMAT, workspace, secret, snapshot: Tree::default() };
        let mut copy = WorkspaceCopy {
            copy_dir,
            start,
            host: spec.host().clone(),
            git,
            home: store.folders.home.clone(),
        };
        copy.fill(&originals, &policy, &store.folders.cache, waiting)?;
        copy.set_core_worktree(spec)?;
        let confined = confine(spec, &copy.copy_dir, &originals, &hidden, waiting)?;
        Ok((Self { patch_output, copy, real: spec.clone(), originals }, confined))
    }

    pub fn readable_changes(&self, waiting: &mut Waiting<'_>) -> Result<(Vec<File>, ChangeList)> {
        self.copy.patch(Style::Readable, &self.real, waiting).map(|patch| (vec![patch.file], patch.changes))
    }

    /// The task's copy steps aside, so that `jail` finds the other at the same paths.
    pub fn with_patched_original<T>(
        &self,
        jail: &JailSpec,
        waiting: &mut Waiting<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let copy_dir = &self.copy.copy_dir;
        let patch = self.copy.patch(Style::Patch, &self.real, waiting)?;
        patch.unconverted.map_or(Ok(()), Err)?;
        copy_dir.set_aside()?;
        let result = self
            .apply_to_original(patch.file, jail, waiting)
            .context("cannot apply the patch for the check")
            .and_then(|()| work());
        copy_dir.put_back().context("cannot put the task's copy back")?;
        result
    }

    fn apply_to_original(&self, patch: File, jail: &JailSpec, waiting: &mut Waiting<'_>) -> Result<()> {
        let (copy, (policy, _stand_ins)) = (&self.copy, policy_for_copying(&self.real, &self.copy.home)?);
        waiting.for_work("copying the workspace", |progress| {
            copy.copy_originals(&self.originals, &policy, progress)
        })?;
        copy.set_core_worktree(&self.real)?;
        for rule in jail.paths(Access::Read).iter().filter(|rule| rule.source == link_source()) {
            copy.copy_dir.link_to(&Path::new("/").join(rule.path.strip_prefix(copy.copy_dir.mirror())?))?;
        }
        if patch.metadata()?.len() == 0 {
            return Ok(());
        }
        let files = (patch, File::options().write(true).open("/dev/null")?);
        // The copy of a repository's subfolder is no repository, and the paths start above it.
        let workspace = &copy.start.workspace;
        let depth = workspace.strip_prefix(start_of_paths(workspace))?.components().count();
        let script = format!(r#""$@" apply --whitespace=nowarn -p{}"#, depth + 1);
        GitJail::start(jail, "git apply, for the check")?.script(&script, &[], files, waiting)
    }

    pub fn finish(
        mut self,
        succeeded: bool,
        wanted: Option<&mut Option<ChangeList>>,
        waiting: &mut Waiting<'_>,
    ) -> Result<()> {
        let copy = &mut self.copy;
        let is_summary = matches!(self.patch_output, PatchOutput::Summary(_) | PatchOutput::SummaryAsNotice);
        copy.copy_dir.is_kept = true;
        let context = || format!("cannot make the patch; the task's work is in {}", copy.root().display());
        let style = if is_summary && succeeded { Style::Summary } else { Style::Patch };
        let Patch { file: mut patch, passed_over: warning, unconverted, changes } = copy
            .copy_dir
            .put_back()
            .map_err(Into::into)
            .and_then(|()| copy.patch(style, &self.real, waiting))
            .with_context(context)?;
        changes.notes.iter().for_each(|note| waiting.output.notice(note));
        wanted.into_iter().for_each(|wanted| *wanted = Some(changes.clone()));
        // A patch that `git apply` would refuse is still the work, and is kept as such.
        let succeeded = succeeded && unconverted.is_none();
        let is_empty = patch.metadata()?.len() == 0;
        // Half a change must not reach a `git apply` that waits at the other end of a pipe.
        let delivered = if succeeded { deliver(&self.patch_output, &mut patch, waiting) } else { Ok(()) };
        if let (PatchOutput::PatchIn(file), false) = (&self.patch_output, succeeded) {
            waiting.output.notice(&format!(
                "{} was not written, so what is there is not from this run",
                file.display()
            ));
        }
        if is_empty && succeeded {
            waiting.output.notice("the task changed nothing that a patch can hold");
        } else if !is_empty && style == Style::Patch && (!succeeded || delivered.is_err()) {
            let kept = copy.keep(patch, UNFINISHED).with_context(context)?;
            waiting.output.notice(&format!("the work so far is kept as a patch: {}", kept.display()));
        } else if let Some(warning) = warning.filter(|_| style == Style::Patch) {
            waiting.output.notice(&warning);
            // A `git apply` that reads the pipe may have dropped a part of the only copy by now.
            if matches!(self.patch_output, PatchOutput::Patch(_)) {
                let kept = copy.keep(patch, "whole-").with_context(context)?;
                waiting.output.notice(&format!("the whole patch is kept: {}", kept.display()));
            }
        }
        copy.copy_dir.is_kept = false;
        unconverted.map_or(delivered, Err)
    }
}

/// What the real jail would see of its writable folders. The stand-ins last as long as the survey.
fn policy_for_copying(real: &JailSpec, home: &Path) -> Result<(Policy, Survey)> {
    let (survey, writable) = (Survey::of(real)?, real.writable()?);
    let mut policy = survey.policy();
    policy.rules.retain(|rule| files::is_within_any(&rule.path, &writable));
    policy.rules.retain(|rule| !(rule.access.is_grant() && rule.path.starts_with(home)));
    Ok((policy, survey))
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
    fn root(&self) -> PathBuf {
        self.copy_dir.copy_of(&self.start.workspace)
    }

    fn objects(&self) -> Objects {
        Objects::new(self.copy_dir.folder.join("objects"))
    }

    fn fill(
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
    fn copy_originals(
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
    fn set_core_worktree(&self, real: &JailSpec) -> Result<()> {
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
    fn patch(&self, style: Style, real: &JailSpec, waiting: &mut Waiting<'_>) -> Result<Patch> {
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

    fn keep(&self, mut patch: File, prefix: &str) -> Result<PathBuf> {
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
