//! `autohand skill ...`

mod approve;
pub mod draft;
mod install;
mod workspace;

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::{Context, Result};

use self::install::{AddArgs, RemoveArgs, UpdateArgs};
use self::workspace::{discover, workspace_jail};
use super::sandbox;
use super::stdio::{one_line, show, tell};
use crate::base::host::Host;
use crate::broker::Broker;
use crate::broker::settings::SandboxFlags;
use crate::toolbox::skills::file_ops::SkillFiles;
use crate::toolbox::skills::{ApprovalState, Script, Skill};

#[derive(clap::Subcommand)]
pub enum SkillCommand {
    /// Install a skill from a git repository, pinned to its commit. Nothing from it runs
    Add(AddArgs),
    /// List the skills that apply here, and where each comes from
    List,
    /// Fetch a skill's branch or tag again, and show what changed
    Update(UpdateArgs),
    /// Remove a skill that `add` installed
    Remove(RemoveArgs),
    /// Approve what a skill asks for, and whatever else you name, for its present content
    Approve(approve::ApproveArgs),
    /// Run a skill's script in a jail of its own. Exits with its status, or 125 if no jail was started
    Run {
        #[command(flatten)]
        flags: Box<SandboxFlags>,
        name: String,
        /// The script, relative to the skill's folder, and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        script: Vec<OsString>,
    },
}

impl SkillCommand {
    pub fn run(self) -> Result<u8> {
        let host = Host::current()?;
        match self {
            Self::Add(add) => install::add(&host, &add)?,
            Self::Update(update) => install::update(&host, &update)?,
            Self::Remove(named) => install::remove(&host, &named)?,
            Self::List => list(&host)?,
            Self::Approve(arguments) => return approve::run(&host, &arguments),
            Self::Run { flags, name, script } => return run_script(host, *flags, &name, &script),
        }
        Ok(0)
    }
}

fn list(host: &Host) -> Result<()> {
    let jail = workspace_jail(host, SandboxFlags::default())?;
    let skill_files = SkillFiles(jail.as_ref());
    let catalog = discover(host, skill_files);
    let width = catalog.all().map(|skill| skill.name.chars().count()).max();
    let mut report = String::new();
    for skill in catalog.all() {
        let row = format!("{:1$}  {2}", skill.name, width.unwrap_or(0), describe(skill, host, skill_files));
        writeln!(report, "{}", one_line(&row))?;
    }
    if width.is_none() {
        tell("there are no skills here; `autohand skill add URL` installs one");
    }
    Ok(show(&report)?)
}

fn describe(skill: &Skill, host: &Host, skill_files: SkillFiles<'_>) -> String {
    let source =
        skill.pin.as_ref().map_or("(local)".into(), |pin| format!("{}@{:.12}", pin.source.url, pin.commit));
    let change = if skill.is_changed(skill_files) { "  [changed]" } else { "" };
    let approval_state = match ApprovalState::of(skill, host, skill_files) {
        ApprovalState::AsksNothing => "",
        ApprovalState::Unapproved => "  [not approved]",
        ApprovalState::Approved(granted, _) if granted.is_trusted => "  [trusted]",
        ApprovalState::Approved(..) => "  [approved]",
    };
    format!("{source}  {}{change}{approval_state}", skill.folder.display())
}

fn run_script(host: Host, flags: SandboxFlags, name: &str, words: &[OsString]) -> Result<u8> {
    let session = Broker::start(sandbox::jail_for(host, &flags)?)?;
    let host = session.spec().host();
    let catalog = discover(host, SkillFiles(Some(&session)));
    let script =
        Script::prepare(catalog.get(name)?, words, &session).with_context(|| format!("cannot run {name}"))?;
    drop(session);
    script.notices.iter().for_each(|notice| tell(notice));
    sandbox::wrap(script.spec.clone(), script.command.clone(), script.line.clone())
}
