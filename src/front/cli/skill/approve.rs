//! `autohand skill approve`, and the question that follows an install.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::workspace::{discover, workspace_jail};
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::front::cli::stdio::{can_ask, confirm, show, tell};
use crate::toolbox::skills::file_ops::SkillFiles;
use crate::toolbox::skills::{Approval, ApprovalState, Bundle, Granted, RequestedAccess};

#[derive(clap::Args)]
pub struct ApproveArgs {
    name: String,
    /// Let its scripts change the workspace
    #[arg(long)]
    write: bool,
    /// A host that its scripts may reach
    #[arg(long, value_name = "HOST[:PORT]")]
    domain: Vec<String>,
    /// A variable that its scripts may read
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Take this content as your own: it narrows no session, and its allowed-tools need no approval
    #[arg(long)]
    trust: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Take the approval back
    #[arg(long, conflicts_with_all = ["write", "domain", "env", "trust"])]
    revoke: bool,
}

/// Exits with 1 if the user declines.
pub fn run(
    host: &Host,
    ApproveArgs { name, write, domain, env, trust, yes, revoke }: &ApproveArgs,
) -> Result<u8> {
    let access = RequestedAccess::parse(&json!({"write": write, "domains": domain, "env": env}))?;
    let jail = workspace_jail(host, SandboxFlags::default())?;
    let skill_files = SkillFiles(jail.as_ref());
    let catalog = discover(host, skill_files);
    let skill = catalog.get(name)?;
    if *revoke {
        Approval::of(&skill.folder, host).revoke()?;
        show(&format!("{name} has no approval now.\n"))?;
        return Ok(0);
    }
    if skill.is_changed(skill_files) {
        tell(&format!("{} has been changed since it was installed", skill.folder.display()));
    }
    let (more, state) = (Granted { access, is_trusted: *trust }, ApprovalState::of(skill, host, skill_files));
    if !matches!(state, ApprovalState::Unapproved) && state.granted().with(&more) == state.granted() {
        let all = if more == Granted::default() { "all that it asks for" } else { "that already" };
        show(&format!("{name} has {all}.\n"))?;
        return Ok(0);
    }
    let content = match state {
        ApprovalState::Approved(_, content) => content,
        _ => skill.content(skill_files)?,
    };
    Ok((!ask(host, name, &skill.folder, &content, &more, *yes)?).into())
}

pub fn after_install(host: &Host, name: &str, folder: &Path, content: &Bundle, yes: bool) -> Result<()> {
    let approval = Approval::of(folder, host);
    if approval.for_content(content).is_some() {
        return Ok(());
    } else if approval.exists() {
        tell(&format!("what you approved for {name} was for its earlier content"));
    }
    if !content.manifest(name)?.requested_access.is_empty() {
        ask(host, name, folder, content, &Granted::default(), yes)?;
    }
    Ok(())
}

/// Asks about `more`, together with what the skill asks for. Says whether that was approved.
fn ask(host: &Host, name: &str, folder: &Path, content: &Bundle, more: &Granted, yes: bool) -> Result<bool> {
    let manifest = content.manifest(name)?;
    if !manifest.requested_access.is_empty() {
        show(&format!("{name} asks that its scripts may\n{}", manifest.requested_access))?;
    }
    if !more.access.is_empty() {
        show(&format!("You let the scripts of {name}\n{}", more.access))?;
    }
    if more.is_trusted {
        let calls: String =
            manifest.allowed_tools.iter().map(|call| format!("  have {call} run unasked\n")).collect();
        show(&format!("As your own skill, {name} may\n  steer a session that keeps its network\n{calls}"))?;
    }
    if !(yes || can_ask(host) && confirm("Approve that, for this content?")?) {
        tell(&format!(
            "nothing is approved, so {name} runs without it; `autohand skill approve {name}` asks again"
        ));
        return Ok(false);
    }
    Approval::of(folder, host).give(content, more)?;
    show("Approved, until its files change.\n")?;
    Ok(true)
}
