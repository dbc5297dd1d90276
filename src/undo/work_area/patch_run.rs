//! `--patch` and `--dry-run`: the task works on a copy, and only a description of its changes comes out.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Access, Policy};

use super::confine::{confine, link_source};
use super::copy_dir::CopyDir;
use super::git_jail::GitJail;
use super::patch_output::{PatchOutput, checked_output, deliver};
use super::workspace_copy::{CopyRecord, FORMAT, Patch, UNFINISHED, WorkspaceCopy};
use crate::base::files;
use crate::base::programs::TrustedPrograms;
use crate::broker::store::Store;
use crate::broker::{Enforcement, JailSpec, Survey};
use crate::undo::checkpoint::patch::{find_git, start_of_paths};
use crate::undo::checkpoint::scope::outermost;
use crate::undo::checkpoint::tree::Tree;
use crate::undo::checkpoint::{ChangeList, Style, Waiting};

pub struct PatchRun {
    patch_output: PatchOutput,
    copy: WorkspaceCopy,
    /// The jail of the real workspace.
    real: JailSpec,
    /// The folders that were copied.
    originals: Vec<PathBuf>,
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
