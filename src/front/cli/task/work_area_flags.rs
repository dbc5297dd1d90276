//! The flags that choose where a task works.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::front::cli::tmux;
use crate::front::output::print_patch;
use crate::undo::work_area::{PatchOutput, WorkAreaChoice, worktree};

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Where the task works")]
struct WorkAreaArgs {
    /// Work on a copy, and print a patch instead of changing the workspace (implies --yes)
    #[arg(long, conflicts_with_all = ["dry_run", "worktree", "tmux"])]
    patch: bool,
    /// Write the patch to this file instead of stdout
    #[arg(long, value_name = "FILE", requires = "patch", conflicts_with_all = ["dry_run", "worktree", "tmux"])]
    #[arg(required_if_eq_all([("patch", "true"), ("json", "true")]))]
    output: Option<PathBuf>,
    /// As --patch, but print only a summary of the changes
    #[arg(long, conflicts_with_all = ["worktree", "tmux"])]
    dry_run: bool,
    /// Work in a git worktree beside the repository, on a branch of this name
    #[arg(long, value_name = "NAME", value_parser = worktree::parse_name)]
    worktree: Option<Option<String>>,
    /// Cancel an earlier --worktree
    #[arg(long, overrides_with = "worktree", conflicts_with = "tmux")]
    no_worktree: bool,
    /// Run in a tmux session of its own (implies --worktree)
    #[arg(long)]
    tmux: bool,
    #[arg(long = tmux::JOB_FLAG, hide = true)]
    tmux_job: Option<PathBuf>,
}

/// Flattened into the agent's flags after the others, since it depends on some of those.
#[derive(Clone, Debug, Default)]
pub struct WorkAreaFlags {
    given: WorkAreaArgs,
    is_json: bool,
    has_task: bool,
}

impl WorkAreaFlags {
    /// Whether stdout is kept for the patch or its summary.
    pub fn takes_stdout(&self) -> bool {
        matches!(self.patch_output(), Some(PatchOutput::Patch(_) | PatchOutput::Summary(_)))
    }

    pub fn choice(&self, host: &Host) -> WorkAreaChoice {
        let worktree = || self.worktree_name(host).map(WorkAreaChoice::Worktree);
        self.patch_output().map(WorkAreaChoice::Copy).or_else(worktree).unwrap_or_default()
    }

    /// Runs before anything else. `Some` is the exit status of a run that was handed to tmux.
    pub fn hand_over(&self, sandbox: &SandboxFlags, host: &Host) -> Result<Option<u8>> {
        if let Some(job) = &self.given.tmux_job {
            return tmux::run_job(job, host).map(Some);
        }
        let is_due = self.given.tmux && host.var(tmux::WORKTREE_VARIABLE).is_none();
        let name = self.worktree_name(host).filter(|_| is_due);
        name.map(|name| tmux::launch(&name, self.has_task, sandbox, host)).transpose()
    }

    pub fn output_file(&self) -> Option<PathBuf> {
        if let Some(PatchOutput::PatchIn(file)) = self.patch_output() { Some(file) } else { None }
    }

    fn patch_output(&self) -> Option<PatchOutput> {
        match &self.given {
            WorkAreaArgs { output: Some(file), .. } => Some(PatchOutput::PatchIn(file.clone())),
            WorkAreaArgs { patch: true, .. } => Some(PatchOutput::Patch(print_patch)),
            WorkAreaArgs { dry_run: true, .. } if self.is_json => Some(PatchOutput::SummaryAsNotice),
            WorkAreaArgs { dry_run: true, .. } => Some(PatchOutput::Summary(print_patch)),
            _ => None,
        }
    }

    fn worktree_name(&self, host: &Host) -> Option<String> {
        let WorkAreaArgs { worktree, tmux, .. } = &self.given;
        let sessions =
            host.var(tmux::WORKTREE_VARIABLE).and_then(|name| worktree::parse_name(name.to_str()?).ok());
        let name = worktree.clone().flatten().or(sessions.filter(|_| *tmux));
        (worktree.is_some() || *tmux).then(|| name.unwrap_or_else(worktree::fresh_name))
    }
}

impl Args for WorkAreaFlags {
    fn augment_args(command: Command) -> Command {
        WorkAreaArgs::augment_args(command)
            // Clap has removed these flags' values from the matches before `from_arg_matches` runs, but
            // groups stay.
            .group(ArgGroup::new("is_json").arg("json"))
            .group(ArgGroup::new("has_task").args(["task", "prompt"]).multiple(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WorkAreaFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            given: WorkAreaArgs::from_arg_matches(matches)?,
            is_json: matches.contains_id("is_json"),
            has_task: matches.contains_id("has_task"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
