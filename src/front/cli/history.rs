//! `autohand diff` and `autohand undo`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::exit_code::FAILED;
use super::stdio::{NoticePrinter, can_ask, confirm, show, tell};
use crate::base::host::Host;
use crate::base::path_names::named;
use crate::broker::settings::SandboxFlags;
use crate::broker::store::Store;
use crate::broker::{Owner, Workspace};
use crate::front::output::print_patch;
use crate::undo::checkpoint::{
    CheckpointStatus, History, ListedCheckpoint, RecordKind, Style, Target, Unsure, Waiting,
};

#[derive(clap::Subcommand)]
pub enum HistoryCommand {
    /// Show what the last task changed, as a patch
    Diff(DiffArgs),
    /// Take back what the last task changed
    Undo(UndoArgs),
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// Another task, by its number in `autohand undo --list`
    number: Option<u64>,
    /// Print a line for each file instead
    #[arg(long)]
    stat: bool,
    /// Show the changes in this added folder instead of the workspace
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    path_flag: PathFlag,
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// Only this task or undo, by its number in --list
    #[arg(group = "what")]
    number: Option<u64>,
    /// Go back to before this task
    #[arg(long, value_name = "NUMBER", group = "what")]
    to: Option<u64>,
    /// Take back the last undo
    #[arg(long, group = "what")]
    redo: bool,
    /// List the tasks and undos, and change nothing
    #[arg(long, group = "what")]
    list: bool,
    /// Also where you have changed something since
    #[arg(long, requires = "number", conflicts_with_all = ["to", "redo", "list"])]
    force: bool,
    /// Also the changes that may be yours, without asking
    #[arg(long, conflicts_with_all = ["redo", "list"])]
    yes: bool,
    #[command(flatten)]
    path_flag: PathFlag,
}

#[derive(clap::Args)]
struct PathFlag {
    /// The workspace [default: the enclosing repository, else the current folder]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

impl HistoryCommand {
    pub fn run(self) -> Result<u8> {
        let host = Host::current()?;
        let (Self::Diff(DiffArgs { path_flag, .. }) | Self::Undo(UndoArgs { path_flag, .. })) = &self;
        let history = path_flag.history(&host)?;
        let waiting = &mut Waiting { stop: None, output: &mut NoticePrinter };
        for worktree in history.worktrees_with_later_tasks() {
            tell(&format!(
                "a later task ran in the worktree {}; for that one, run this there",
                worktree.display()
            ));
        }
        let outcome = match &self {
            _ if history.last_used().is_none() => {
                Err(anyhow::anyhow!("no task is on record in {}", history.workspace().display()))
            }
            Self::Diff(args) => diff(args, &history, &host, waiting),
            Self::Undo(args) => undo(args, &history, &host, waiting),
        };
        Ok(outcome.unwrap_or_else(|error| {
            tell(&format!("{error:#}"));
            FAILED
        }))
    }
}

impl PathFlag {
    /// The task may have removed the `.git` by which its workspace was found, so each folder on the
    /// way up is a candidate.
    fn history(&self, host: &Host) -> Result<History> {
        let workspace =
            Workspace::resolve(&SandboxFlags { path: self.path.clone(), ..SandboxFlags::default() }, host)?;
        let store = Store::open(host, &workspace.root, &Owner::Session)?;
        let is_repository = workspace.root.join(".git").symlink_metadata().is_ok();
        let upward =
            workspace.cwd.ancestors().take_while(|it| !is_repository || it.starts_with(&workspace.root));
        let candidates = upward.filter(|_| self.path.is_none()).map(|folder| History::of(&store, folder));
        let latest = candidates.filter(|it| it.last_used().is_some()).max_by_key(History::last_used);
        Ok(latest.unwrap_or_else(|| History::of(&store, &workspace.root)))
    }
}

fn diff(args: &DiffArgs, history: &History, host: &Host, waiting: &mut Waiting<'_>) -> Result<u8> {
    let wanted = match &args.folder {
        Some(folder) => {
            folder.canonicalize().with_context(|| format!("cannot use --folder {}", folder.display()))?
        }
        None => history.workspace().into(),
    };
    let style = match (args.stat, io::stdout().is_terminal()) {
        (true, _) => Style::Summary,
        (false, true) => Style::Readable,
        (false, false) => Style::Patch,
    };
    let changes = history.changes(args.number, waiting)?;
    print_patch(changes.write(host, &wanted, style)?)?;
    if let Some(warning) = changes.passed_over(&wanted).filter(|_| style == Style::Patch) {
        tell(&warning);
    }
    for other in changes.folders.iter().filter(|other| args.folder.is_none() && **other != wanted) {
        // One patch can describe only one folder.
        if style == Style::Patch {
            tell(&format!("for the changes in an added folder: autohand diff --folder {}", other.display()));
        } else {
            show(&format!("\nIn {}:\n", other.display()))?;
            print_patch(changes.write(host, other, style)?)?;
        }
    }
    changes.notes.iter().for_each(|note| tell(note));
    Ok(0)
}

fn undo(args: &UndoArgs, history: &History, host: &Host, waiting: &mut Waiting<'_>) -> Result<u8> {
    if args.list {
        show(&history.list(waiting)?.iter().map(row).collect::<String>())?;
        return Ok(0);
    }
    let target = match (args.number, args.to) {
        (Some(number), _) => Target::One { number, force: args.force },
        (_, Some(number)) => Target::BackTo(number),
        _ if args.redo => Target::LastUndo,
        _ => Target::LastTask,
    };
    let unsure = match args.yes {
        true => Unsure::TakeBack,
        false if can_ask(host) => ask_about(&history.unsure_paths(target, waiting)?, history)?,
        false => Unsure::Undecided,
    };
    let undone = history.undo(target, unsure, waiting)?;
    show(&undone.report())?;
    if matches!(target, Target::LastTask | Target::BackTo(_)) {
        show("`autohand undo --redo` takes this undo back.\n")?;
    }
    Ok(if undone.is_whole() { 0 } else { FAILED })
}

fn ask_about(paths: &[PathBuf], history: &History) -> Result<Unsure> {
    if paths.is_empty() {
        return Ok(Unsure::Undecided);
    }
    let lines: String =
        paths.iter().map(|path| format!("  {}\n", named(path, history.workspace()))).collect();
    show(&format!("It is not known whether the task or you changed these:\n{lines}"))?;
    Ok(if confirm("Take them back too?")? { Unsure::TakeBack } else { Unsure::Keep })
}

fn row(ListedCheckpoint { number, action, status, age }: &ListedCheckpoint) -> String {
    let status = match status {
        CheckpointStatus::Running => "running",
        CheckpointStatus::Ended => "",
        CheckpointStatus::Killed => "killed",
        CheckpointStatus::Undone => "undone",
    };
    let what = match action {
        RecordKind::Task(title) => title.lines().next().unwrap_or_default().into(),
        RecordKind::Undo(numbers) => {
            format!("(undo of {})", Vec::from_iter(numbers.iter().map(u64::to_string)).join(", "))
        }
    };
    format!("{number:>4}  {:>10}  {status:<7}  {what:.80}\n", ago(*age))
}

fn ago(age: Duration) -> String {
    match age.as_secs() / 60 {
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} d ago", minutes / 1440),
    }
}
