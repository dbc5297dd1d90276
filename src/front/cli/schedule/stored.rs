//! A schedule's folder in autohand's home: its definition, and each run's receipt and log.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::timer::Scheduler;
use crate::base::host::Host;
use crate::base::text::split_bom;
use crate::base::{files, wildcard};
use crate::front::cli::exit_code::FAILED;
use crate::undo::work_area::remove_tree;

pub const VERSION: u32 = 1;
const FOLDER: &str = "schedules";
const DEFINITION: &str = "schedule.json";
const MAX_NAME_BYTES: usize = 40;
const MAX_DEFINITION_BYTES: u64 = 8 << 20;
const RUNS_KEPT: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Schedule {
    pub version: u32,
    pub at: String,
    pub scheduler: Scheduler,
    pub workspace: PathBuf,
    /// Where relative paths among the flags start.
    pub cwd: PathBuf,
    /// The user's `PATH`, since a timer's lacks their toolchains.
    pub path: String,
    pub flags: Vec<String>,
    pub uses_worktree: bool,
    pub task: String,
}

pub struct ScheduleDir {
    pub name: String,
    pub folder: PathBuf,
}

impl ScheduleDir {
    pub fn named(name: &str, host: &Host) -> Result<Self> {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        ensure!(
            is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            "a name has up to {MAX_NAME_BYTES} ASCII letters, digits, `-` and `_`"
        );
        let name = name.to_lowercase();
        Ok(Self { folder: host.autohand_home.join(FOLDER).join(&name), name })
    }

    pub fn all(host: &Host) -> impl Iterator<Item = Self> {
        let files = wildcard::expand(&host.autohand_home, &format!("{FOLDER}/*/{DEFINITION}"));
        files.into_iter().filter_map(|file| Self::named(file.parent()?.file_name()?.to_str()?, host).ok())
    }

    pub fn definition(&self) -> PathBuf {
        self.folder.join(DEFINITION)
    }

    pub fn create(&self, schedule: &Schedule) -> Result<()> {
        ensure!(
            !self.definition().exists(),
            "there is a schedule named {} already; remove it first",
            self.name
        );
        files::create_private(&self.folder)?;
        let text = serde_json::to_string_pretty(schedule)? + "\n";
        let draft = files::draft_in(&self.folder, text.as_bytes())?;
        Ok(draft.persist_noclobber(self.definition()).map(drop)?)
    }

    pub fn read(&self) -> Result<Schedule> {
        let file = self.definition();
        ensure!(
            file.exists(),
            "there is no schedule named {}; `autohand schedule list` lists them",
            self.name
        );
        let read = || {
            let schedule: Schedule =
                serde_json::from_slice(split_bom(&files::read_nofollow(&file, MAX_DEFINITION_BYTES)?).1)?;
            files::check_format_version(schedule.version, VERSION)?;
            anyhow::Ok(schedule)
        };
        read().with_context(|| format!("cannot use {}", file.display()))
    }

    /// One line about the latest run.
    pub fn last_result(&self) -> String {
        let Some(log) = self.logs().pop() else { return "it has not run yet".into() };
        let (time, receipt) = (log.file_stem().unwrap_or_default().display(), log.with_extension("json"));
        let Some(record) = read_receipt(&receipt) else {
            let is_running = File::open(&self.folder).is_ok_and(|folder| folder.try_lock_shared().is_err());
            return format!(
                "{time}: {}; see {}",
                if is_running { "running" } else { "it left no receipt" },
                log.display()
            );
        };
        let [reason, error] = ["reason", "error"].map(|key| record[key].as_str().unwrap_or_default());
        let place = record["policy"]["workspace"].as_str().unwrap_or_default();
        let changes = match record["changes"].as_array().map_or(0, Vec::len) {
            0 if has_no_changes(&record) => "no changes".into(),
            0 => format!("changes in {place}"),
            count => format!("{count} changed files in {place}"),
        };
        format!(
            "{time}: {reason}, {changes}{}{error:.200}; see {}",
            if error.is_empty() { "" } else { ": " },
            receipt.display()
        )
    }

    /// Returns the task's exit status.
    pub fn run(&self) -> Result<u8> {
        let (schedule, lock) = (self.read()?, File::open(&self.folder)?);
        ensure!(lock.try_lock().is_ok(), "{} is still running", self.name);
        let time = ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string();
        let (receipt, branch) =
            (self.folder.join(format!("{time}.json")), format!("autohand-{}-{time}", self.name));
        let mut log = File::create_new(receipt.with_extension("log")).context("it has just run")?;
        for old in self.logs().iter().rev().skip(RUNS_KEPT) {
            let _ = (fs::remove_file(old.with_extension("json")), fs::remove_file(old));
        }
        let mut task = tempfile::tempfile_in(&self.folder)?;
        task.write_all(schedule.task.as_bytes()).and_then(|()| task.rewind())?;

        let mut command = schedule.autohand(&[], &schedule.workspace, &log)?;
        command.args(&schedule.flags).arg("--stdin").arg("--receipt").arg(&receipt).stdin(task);
        command.args(schedule.uses_worktree.then(|| format!("--worktree={branch}")));
        let status = command.status().with_context(|| format!("cannot start in {}", schedule.cwd.display()));
        let status = status.inspect_err(|error| _ = writeln!(log, "autohand: {error:#}"))?;
        if schedule.uses_worktree && read_receipt(&receipt).is_some_and(|record| has_no_changes(&record)) {
            schedule.remove_unused_worktree(&branch, &log)?;
        }
        Ok(status.code().map_or(FAILED, |code| code as u8))
    }

    /// The oldest first.
    fn logs(&self) -> Vec<PathBuf> {
        let mut logs = wildcard::expand(&self.folder, "*.log");
        logs.sort();
        logs
    }
}

impl Schedule {
    fn autohand(&self, subcommand: &[&str], workspace: &Path, log: &File) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(subcommand).arg("--path").arg(workspace).current_dir(&self.cwd).env("PATH", &self.path);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        Ok(command)
    }

    /// Keeps runs from piling up checkouts. Git runs in a jail, and keeps a branch that has commits of its own.
    fn remove_unused_worktree(&self, branch: &str, log: &File) -> Result<()> {
        let worktree = crate::undo::work_area::worktree::folder_of(&self.workspace, branch);
        let jailed = |workspace: &Path, script: &str| {
            let mut command = self.autohand(&["sandbox", "run"], workspace, log)?;
            anyhow::Ok(
                command.args(["--", "sh", "-c", script, "sh", branch]).arg(&worktree).status()?.success(),
            )
        };
        if jailed(
            &worktree,
            r#"changes=$(git status --porcelain) && test -z "$changes" && git symbolic-ref -q HEAD | grep -qx "refs/heads/$1""#,
        )? {
            remove_tree(&worktree)?;
            jailed(&self.workspace, r#"git worktree remove --force "$2" && git branch -d "$1""#)?;
        }
        Ok(())
    }
}

/// The notes name changes that are not listed, such as a large file that git ignores.
fn has_no_changes(receipt: &Value) -> bool {
    receipt["changes"].as_array().is_some_and(Vec::is_empty)
        && receipt["change_notes"].as_array().is_none_or(Vec::is_empty)
}

fn read_receipt(file: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
