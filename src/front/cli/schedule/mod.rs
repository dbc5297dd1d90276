//! `autohand schedule ...`

mod stored;
mod timer;
mod times;

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{Args, CommandFactory};

use self::stored::{Schedule, ScheduleDir, VERSION};
use self::timer::{Scheduler, Timer};
use self::times::Times;
use super::session_flags::SessionFlags;
use super::stdio::{NoticePrinter, one_line, show, tell};
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::stop::Stop;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Enforcement, Workspace};
use crate::config::Mode;
use crate::provider::Client;
use crate::session::Settings;

/// They are the schedule's own, and the rest are passed to each run.
const OWN_FLAGS: [&str; 3] = ["at", "no-worktree", "path"];
const MAX_TASK_BYTES: usize = crate::protocol::Draft::MAX_BYTES;

#[derive(clap::Subcommand)]
pub enum ScheduleCommand {
    /// Schedule a task in this workspace. It runs with --yes, unless a flag or the settings give another mode
    Add(Box<AddArgs>),
    /// List the schedules, each with its last result
    List,
    /// Run a schedule's task now, as its timer does
    Run { name: String },
    /// Remove a schedule. Its receipts and worktrees stay
    Remove { name: String },
}

#[derive(Args)]
pub struct AddArgs {
    name: String,
    /// hourly, daily, weekly, monthly, HH:MM, or cron's five fields, in local time
    #[arg(long, value_name = "SPEC")]
    at: String,
    /// Work in the workspace itself, not in a new worktree each time
    #[arg(long)]
    no_worktree: bool,
    /// A run has succeeded only if this passes in a fresh jail
    #[arg(long, value_name = "COMMAND", value_parser = super::task::command_line)]
    verify: Option<String>,
    /// What to do
    #[arg(last = true, required = true)]
    task: Vec<String>,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl ScheduleCommand {
    pub fn run(self) -> Result<u8> {
        let host = &Host::current()?;
        // The jail cannot reach a scheduler at all. This is for a command that a model has had run outside.
        let is_users = || {
            host.var("AUTOHAND_CODE")
                .is_none()
                .then_some(())
                .context("only the user can change schedules, not an agent")
        };
        match self {
            Self::Add(args) => is_users().and_then(|()| add(&args, host))?,
            Self::List => show(&ScheduleDir::all(host).map(|dir| describe(&dir)).collect::<String>())?,
            Self::Run { name } => return is_users().and_then(|()| ScheduleDir::named(&name, host)?.run()),
            Self::Remove { name } => {
                is_users().and_then(|()| remove(&ScheduleDir::named(&name, host)?, host))?
            }
        }
        Ok(0)
    }
}

fn add(args: &AddArgs, host: &Host) -> Result<()> {
    let (dir, times) = (ScheduleDir::named(&args.name, host)?, Times::parse(&args.at).context("--at")?);
    let task = args.task.join(" ");
    ensure!(
        !task.trim().is_empty() && task.len() <= MAX_TASK_BYTES,
        "the task must be text of at most 1 MiB"
    );
    // It would trust whatever the project's settings become.
    ensure!(!args.sandbox.trust_project, "--trust-project is for one task; run `autohand trust` instead");
    let settings = Settings::load(args.session.options(host, &args.sandbox)?, &mut NoticePrinter)?;
    let (spec, workspace) = (settings.jail()?, &settings.workspace);
    ensure!(spec.enforcement() == Enforcement::Required, "a scheduled task needs the sandbox");
    ensure!(
        args.no_worktree || workspace.git_folders().is_some(),
        "{} is no git repository, so it can have no worktree; add --no-worktree",
        workspace.root.display()
    );
    let (programs, own) = (TrustedPrograms::new(host, spec.writable()?), std::env::current_exe()?);
    ensure!(
        !programs.jail_can_change(&own),
        "a jail could replace {}; install autohand elsewhere",
        own.display()
    );
    let bare = Host { env: Default::default(), ..host.clone() };
    if let Err(error) = Client::connect(&bare, &settings.config, &settings.options.model, &Stop::default()) {
        tell(&format!(
            "a timer does not have your shell's variables, so save the provider with `autohand --setup`: {error:#}"
        ));
    }

    let (path, timer) =
        (programs.search_path().to_string_lossy().into(), Timer { name: &dir.name, host, programs });
    let (scheduler, cwd) = (timer.best_scheduler()?, std::env::current_dir()?);
    let (at, workspace, uses_worktree) = (args.at.trim().into(), workspace.root.clone(), !args.no_worktree);
    let mut flags = flags_to_pass()?;
    flags.extend((settings.mode() == Mode::Interactive).then(|| "--yes".into()));
    dir.create(&Schedule {
        version: VERSION,
        at,
        scheduler,
        workspace,
        cwd,
        path,
        flags,
        uses_worktree,
        task,
    })?;
    let variables = [("HOME", &host.home), ("AUTOHAND_HOME", &host.autohand_home)]
        .map(|(name, it)| format!("{name}={}", it.display()));
    let command = [own.display().to_string(), "schedule".into(), "run".into(), dir.name.clone()];
    let words = [&["/usr/bin/env".to_owned()][..], &variables, &command].concat();
    timer
        .install(scheduler, &times, &words)
        .inspect_err(|_| _ = (timer.remove(scheduler), std::fs::remove_file(dir.definition())))?;
    if scheduler == Scheduler::Systemd {
        tell("systemd runs it while you are logged in, and always after `loginctl enable-linger`");
    }
    Ok(show(&describe(&dir))?)
}

/// As the user has given them, each as one word.
fn flags_to_pass() -> Result<Vec<String>> {
    let (cli, mut flags) = (super::Cli::command().try_get_matches()?, Vec::new());
    let given = cli.subcommand().and_then(|(_, it)| it.subcommand()).context("no schedule is being added")?.1;
    for flag in AddArgs::augment_args(clap::Command::new("")).get_arguments() {
        let (id, name) = (flag.get_id().as_str(), flag.get_long().filter(|name| !OWN_FLAGS.contains(name)));
        match name.filter(|_| given.value_source(id) == Some(ValueSource::CommandLine)) {
            Some(name) if flag.get_action().takes_values() => {
                flags.extend(
                    given
                        .get_raw(id)
                        .into_iter()
                        .flatten()
                        .map(|value| format!("--{name}={}", value.display())),
                );
            }
            name => flags.extend(name.map(|name| format!("--{name}"))),
        }
    }
    Ok(flags)
}

/// A definition that is broken does not say where its timer is, so each scheduler is tried.
fn remove(dir: &ScheduleDir, host: &Host) -> Result<()> {
    let here = Workspace::resolve(&SandboxFlags::default(), host).map(|workspace| workspace.root);
    let timer = Timer { name: &dir.name, host, programs: TrustedPrograms::new(host, Vec::from_iter(here)) };
    match dir.read() {
        Ok(schedule) => timer.remove(schedule.scheduler)?,
        Err(error) if !dir.definition().exists() => return Err(error),
        Err(_) => [Scheduler::Systemd, Scheduler::Launchd, Scheduler::Cron]
            .into_iter()
            .for_each(|it| _ = timer.remove(it)),
    }
    Ok(std::fs::remove_file(dir.definition())?)
}

fn describe(dir: &ScheduleDir) -> String {
    let lines = match dir.read() {
        Ok(Schedule { at, scheduler, workspace, task, .. }) => {
            let scheduler = format!("{scheduler:?}").to_lowercase();
            vec![
                format!("{at} ({scheduler}), in {}", workspace.display()),
                format!("{task:.100}"),
                dir.last_result(),
            ]
        }
        Err(error) => vec![format!("{error:#}")],
    };
    format!("{}  {}\n", dir.name, Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n    "))
}
