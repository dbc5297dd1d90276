//! `--tmux`: the same command line runs again in a tmux session of its own.
//!
//! A tmux server that is already running has an environment of its own, and anybody can read a
//! command line. So the arguments, the environment with its keys, and a piped task travel in a
//! private file, which the other side removes first thing.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::Access;
use serde::{Deserialize, Serialize};

use super::stdio::tell;
use crate::base::files;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::broker::settings::SandboxFlags;
use crate::broker::store::Store;
use crate::broker::{Owner, Workspace};
use crate::config::trust;

pub const JOB_FLAG: &str = "tmux-job";
/// Set in the session, where `--tmux` has had its effect.
pub const WORKTREE_VARIABLE: &str = "AUTOHAND_TMUX_WORKTREE";
/// These describe the terminal, which is now tmux's.
const TMUX_VARIABLES: [&str; 4] = ["TERM", "TERM_PROGRAM", "TMUX", "TMUX_PANE"];
/// Enough for the task and for all the arguments and variables that a process can have, as JSON.
const MAX_JOB_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct TmuxJob {
    arguments: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    directory: OsString,
    stdin: Option<String>,
}

pub fn launch(worktree: &str, has_task: bool, flags: &SandboxFlags, host: &Host) -> Result<u8> {
    let workspace = Workspace::resolve(flags, host)?;
    workspace.git_folders().with_context(|| {
        format!("--tmux needs a git repository, and {} is none", workspace.root.display())
    })?;
    let store = Store::open(host, &workspace.root, &Owner::Session)?;
    let spec = trust::settings(host, &workspace, flags)?.0.jail(host.clone(), workspace, flags)?;
    let writable =
        [spec.real_paths(Access::Write)?, spec.writable()?, vec![store.folders.home.clone()]].concat();
    let programs = TrustedPrograms::new(host, writable);
    let tmux = programs
        .find("tmux")
        .context("--tmux needs tmux, and there is none on PATH outside the writable folders")?;
    let tmux = |arguments: &[&str]| {
        let mut command = Command::new(&tmux);
        // It starts programs of its own, such as those in a status line.
        command.args(arguments).env("PATH", programs.search_path());
        command
    };

    let stdin = (!has_task && !io::stdin().is_terminal()).then(piped_task).transpose()?;
    let mut env = host.env.clone();
    env.insert(WORKTREE_VARIABLE.into(), worktree.into());
    let (arguments, directory) = (std::env::args_os().skip(1).collect(), std::env::current_dir()?.into());
    let job = TmuxJob { arguments, env: env.into_iter().collect(), directory, stdin };
    let mut file = tempfile::Builder::new().prefix("tmux-").tempfile_in(&store.folders.home)?;
    file.write_all(&serde_json::to_vec(&job)?)?;

    let session = format!("autohand-{}", worktree.trim_start_matches("autohand-").replace(['.', '/'], "-"));
    let mut start = tmux(&["new-session", "-d", "-s", &session, "--"]);
    start.arg(std::env::current_exe()?).arg(format!("--{JOB_FLAG}")).arg(file.path());
    let started = start.stdin(Stdio::null()).output().context("cannot run tmux")?;
    ensure!(started.status.success(), "tmux: {}", String::from_utf8_lossy(&started.stderr).trim());
    file.keep()?;

    tell(&format!("running in tmux: tmux attach -t {session}"));
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        let verb = if host.var("TMUX").is_some() { "switch-client" } else { "attach-session" };
        tmux(&[verb, "-t", &format!("={session}")]).status().context("cannot run tmux")?;
    }
    Ok(0)
}

fn piped_task() -> Result<String> {
    let task = crate::front::cli::stdin::read_all()?;
    ensure!(!task.trim_ascii().is_empty(), "no task was given; try: autohand --yes --tmux \"run the tests\"");
    Ok(task)
}

/// Runs in the session, and keeps it open afterwards so that the answer can be read.
pub fn run_job(file: &Path, host: &Host) -> Result<u8> {
    let read = || anyhow::Ok(serde_json::from_slice::<TmuxJob>(&files::read_nofollow(file, MAX_JOB_BYTES)?)?);
    let job = read().with_context(|| format!("cannot read {}", file.display()))?;
    std::fs::remove_file(file)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(job.arguments).current_dir(job.directory).env_clear().envs(job.env);
    command.envs(TMUX_VARIABLES.iter().filter_map(|name| Some((name, host.var(name)?))));
    if let Some(task) = job.stdin {
        let mut stdin = tempfile::tempfile_in(file.with_file_name(""))?;
        stdin.write_all(task.as_bytes()).and_then(|()| stdin.rewind())?;
        command.stdin(stdin);
    }
    // Ctrl-C is for the task. If it ended this process, tmux would close the session on the task.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let status = command.status().context("cannot start the task")?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    let _ = write!(io::stderr(), "\nautohand: ended with status {code}. Press Enter to close this session.");
    let _ = crate::front::cli::stdin::read_line();
    Ok(code as u8)
}
