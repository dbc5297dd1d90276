//! Where a task works, and what is kept so that it can be taken back.

mod confine;
mod conversions;
mod copy;
mod copy_dir;
mod git_jail;
mod patch_output;
mod patch_run;
mod workspace_copy;
pub mod worktree;
mod worktree_draft;

use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail};

pub use self::copy_dir::remove as remove_tree;
pub use self::patch_output::{PatchOutput, checked_output, save};
use self::patch_run::PatchRun;
use super::checkpoint::{ChangeList, History, Recorder, Waiting};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::broker::{Broker, JailSpec, PathRule, Widening};
use crate::protocol::Observer;

/// Where the user wants the task to work.
#[derive(Clone, Default)]
pub enum WorkAreaChoice {
    #[default]
    Workspace,
    /// On the branch of this name.
    Worktree(String),
    Copy(PatchOutput),
}

pub struct WorkArea(Location);

enum Location {
    /// The real files, with a checkpoint before each task.
    Workspace(Box<Recorder>),
    Copy(Box<PatchRun>),
}

impl WorkArea {
    /// Runs before the jail starts, and returns the jail for the chosen place. `also_written` are the
    /// folders that other jails of the session may write.
    pub fn prepare(
        choice: &WorkAreaChoice,
        spec: JailSpec,
        also_written: Vec<PathRule>,
        stop: &Stop,
        output: &mut dyn Observer,
    ) -> Result<(Self, JailSpec)> {
        let waiting = &mut Waiting { stop: Some(stop), output };
        workspace_copy::recover_abandoned(&spec, waiting)?;
        let spec = match choice {
            WorkAreaChoice::Copy(output) => {
                let (run, confined) = PatchRun::prepare(output.clone(), &spec, waiting)?;
                return Ok((Self(Location::Copy(run.into())), confined));
            }
            WorkAreaChoice::Worktree(name) => worktree::enter(name, &spec, waiting)?,
            WorkAreaChoice::Workspace => spec,
        };
        let recorder = Recorder::new(&spec.widen(also_written.into_iter().map(Widening::Path))?)?;
        Ok((Self(Location::Workspace(recorder.into())), spec))
    }

    /// Starts the task's checkpoint. After an error the task must not start.
    pub fn begin_task(
        &mut self,
        task: &str,
        broker: &Broker,
        stop: &Stop,
        output: &mut dyn Observer,
    ) -> Result<()> {
        let Location::Workspace(recorder) = &mut self.0 else { return Ok(()) };
        recorder.begin(task, broker, &mut Waiting { stop: Some(stop), output })
    }

    /// Call it before the task's first tool. After an error none may run.
    pub fn await_checkpoint(&mut self, stop: &Stop, output: &mut dyn Observer) -> Result<()> {
        let Location::Workspace(recorder) = &mut self.0 else { return Ok(()) };
        recorder.await_checkpoint(&mut Waiting { stop: Some(stop), output })
    }

    /// Call it when the task has ended, for whatever reason. In a one-shot run the jail has ended by then.
    pub fn end_task(&mut self, output: &mut dyn Observer) -> Result<()> {
        let Location::Workspace(recorder) = &mut self.0 else { return Ok(()) };
        recorder.end(&mut Waiting { stop: None, output })
    }

    /// Adds to the checkpoints a path that the new jail may write, and the previous jail could not.
    pub fn cover(&mut self, path: &Path, spec: &JailSpec) -> Result<()> {
        let Location::Workspace(recorder) = &mut self.0 else {
            bail!("a run on a copy writes nothing but the copy")
        };
        recorder.cover(path, spec)
    }

    /// The latest task's changes as far as it has got: as patches for a reader, and as a list.
    pub fn readable_changes(
        &mut self,
        host: &Host,
        stop: &Stop,
        output: &mut dyn Observer,
    ) -> Result<(Vec<File>, ChangeList)> {
        let waiting = &mut Waiting { stop: Some(stop), output };
        match &mut self.0 {
            Location::Workspace(recorder) => recorder.readable_changes(host, waiting),
            Location::Copy(run) => run.readable_changes(waiting),
        }
    }

    /// For listing, showing and taking back tasks between them. `None` where no checkpoints are taken.
    pub fn with_history<T>(&self, work: impl FnOnce(&History) -> T) -> Option<T> {
        let Location::Workspace(recorder) = &self.0 else { return None };
        Some(work(recorder.history()))
    }

    /// Does `work` while the workspace of `jail` is as the user would get it: on a copy, the original with the patch
    /// applied. No other jail may be running.
    pub fn with_result<T>(
        &self,
        jail: &JailSpec,
        stop: &Stop,
        output: &mut dyn Observer,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match &self.0 {
            Location::Workspace(_) => work(),
            Location::Copy(run) => {
                run.with_patched_original(jail, &mut Waiting { stop: Some(stop), output }, work)
            }
        }
    }

    /// Call it once the jail has ended. It also lists the changes, if they are wanted.
    pub fn finish(
        self,
        succeeded: bool,
        changes: Option<&mut Option<ChangeList>>,
        output: &mut dyn Observer,
    ) -> Result<()> {
        let waiting = &mut Waiting { stop: None, output };
        match self.0 {
            Location::Workspace(recorder) => {
                let listed =
                    changes.map(|changes| recorder.list_changes(waiting).map(|list| *changes = Some(list)));
                // The tasks are on record by now, so this is no failure of the run.
                if let Err(error) = recorder.close(waiting) {
                    waiting.output.notice(&format!("cannot tidy the checkpoints: {error:#}"));
                }
                listed.unwrap_or(Ok(()))
            }
            Location::Copy(run) => run.finish(succeeded, changes, waiting),
        }
    }
}
