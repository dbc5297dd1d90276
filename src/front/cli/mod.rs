//! The command line.

mod acp;
mod auto_mode;
mod config;
mod exit_code;
mod history;
mod interactive;
mod knowledge;
mod overview;
mod sandbox;
mod schedule;
mod session_flags;
mod sessions;
mod setup;
mod skill;
mod stdin;
mod stdio;
mod task;
mod tmux;
mod trust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{CommandFactory, Parser};

use self::exit_code::{BAD_USAGE, NO_JAIL};
pub use self::sandbox::make_attempt;
use self::stdio::{can_ask, show, tell};
use crate::base::host::Host;
use crate::broker::host_git::helper;
use crate::broker::profiles::seed;
use crate::toolbox::schema;

/// A coding agent whose every tool runs in a jail that the kernel enforces.
#[derive(Parser)]
#[command(name = "autohand", version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Subcommand>,
    #[command(flatten)]
    task: task::TaskArgs,
    /// Choose a provider and a model, and save them
    #[arg(long, group = "instead", conflicts_with_all = ["task", "prompt"], help_heading = "Instead of a task")]
    setup: bool,
    /// Show the permission mode and the rules that apply here
    #[arg(long, group = "instead", conflicts_with_all = ["task", "prompt"], help_heading = "Instead of a task")]
    permissions: bool,
    /// Show the version, and where settings and sessions are kept
    #[arg(long, group = "instead", conflicts_with_all = ["task", "prompt"], help_heading = "Instead of a task")]
    about: bool,
    /// Have the model draft skills for this project
    #[arg(long, group = "instead", help_heading = "Instead of a task")]
    auto_skill: bool,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Run a command in the jail, or look at the jail itself
    #[command(subcommand)]
    Sandbox(sandbox::SandboxCommand),
    /// Show what this project's settings would loosen, and trust that content
    Trust(trust::TrustArgs),
    /// Install, list and run skills
    #[command(subcommand)]
    Skill(skill::SkillCommand),
    /// List this workspace's sessions, the latest first
    Ls(sessions::LsArgs),
    #[command(flatten)]
    History(history::HistoryCommand),
    /// Index folders of text for the model to search
    Kb(knowledge::KnowledgeArgs),
    /// Run a task again and again, on this machine's own timers
    #[command(subcommand)]
    Schedule(schedule::ScheduleCommand),
    /// Serve an editor, over the Agent Client Protocol on stdio
    Acp(Box<acp::AcpArgs>),
    /// Read and change your settings
    Config(config::ConfigArgs),
    /// Look at the rules of auto mode's classifier
    AutoMode(auto_mode::AutoModeArgs),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    ManPages { folder: PathBuf },
    #[command(name = seed::COMMAND, hide = true)]
    SeedCache { job: OsString },
    #[command(name = schema::COMMAND, hide = true)]
    CheckSchema,
}

/// Returns the exit status.
pub fn run() -> u8 {
    // Its arguments are git's, and it runs several times for each push.
    if std::env::args_os().nth(1).is_some_and(|it| it == helper::COMMAND) {
        return helper::run(&Vec::from_iter(std::env::args_os().skip(2)));
    }
    // For `sandbox run` and `skill run`, every other exit code is the command's own.
    let is_wrapper =
        ["sandbox", "skill"].iter().any(|it| std::env::args_os().skip(1).take(2).eq([it, "run"]));
    let cannot_start = if is_wrapper { NO_JAIL } else { BAD_USAGE };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { cannot_start } else { 0 };
        }
    };
    let outcome = match cli.command {
        Some(Subcommand::Sandbox(command)) => command.run(),
        Some(Subcommand::Skill(command)) => command.run(),
        Some(Subcommand::Acp(args)) => acp::run(&args),
        Some(Subcommand::Kb(args)) => knowledge::run(args),
        Some(Subcommand::Schedule(command)) => command.run(),
        Some(Subcommand::Trust(args)) => trust::run(args),
        Some(Subcommand::Ls(args)) => sessions::run(args),
        Some(Subcommand::History(command)) => command.run(),
        Some(Subcommand::Config(args)) => config::run(args),
        Some(Subcommand::AutoMode(args)) => auto_mode::run(args),
        Some(Subcommand::Completion { shell }) => completion(shell),
        Some(Subcommand::ManPages { folder }) => man_pages(&folder),
        Some(Subcommand::SeedCache { job }) => Ok(seed::run(&[job])),
        Some(Subcommand::CheckSchema) => schema::serve(),
        None if cli.setup => setup::run(cli.task.sandbox.config.as_deref()),
        None if cli.auto_skill => skill::draft::run(&cli.task),
        None if cli.permissions => overview::permissions(&cli.task),
        None if cli.about => overview::about(cli.task.sandbox.config.as_deref()),
        None => {
            Host::current().and_then(|host| match cli.task.work_area.hand_over(&cli.task.sandbox, &host)? {
                Some(status) => Ok(status),
                None if cli.task.is_interactive() && can_ask(&host) => interactive::run(&cli.task, &host),
                None => Ok(task::run(&cli.task, &host)),
            })
        }
    };
    outcome.unwrap_or_else(|error| {
        tell(&format!("{error:#}"));
        cannot_start
    })
}

fn completion(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "autohand", &mut script);
    Ok(show(&String::from_utf8_lossy(&script)).map(|()| 0)?)
}

fn man_pages(folder: &Path) -> anyhow::Result<u8> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write the man pages into {}", folder.display()))?;
    Ok(0)
}
