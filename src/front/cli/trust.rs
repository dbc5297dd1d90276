//! `autohand trust`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::stdio::{self, can_ask, show, tell};
use crate::base::host::Host;
use crate::broker::Workspace;
use crate::broker::settings::SandboxFlags;
use crate::config::trust::{self, Project, Review};
use crate::config::{Config, Setting};

const DECLINED: u8 = 1;

#[derive(clap::Args)]
pub struct TrustArgs {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Stop trusting this project's settings
    #[arg(long)]
    revoke: bool,
    /// The workspace [default: the enclosing repository, else the current folder]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// The config file to compare with [default: the one in ~/.autohand]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: TrustArgs) -> Result<u8> {
    let host = Host::current()?;
    let workspace = Workspace::resolve(&SandboxFlags { path: args.path, ..SandboxFlags::default() }, &host)?;
    let subject = format!("The settings of {:?}", workspace.root);
    if args.revoke {
        let state = if trust::revoke(&host, &workspace)? { "are no longer" } else { "were not" };
        show(&format!("{subject} {state} trusted.\n"))?;
        return Ok(0);
    }

    let project = Project::read(&host, &workspace, args.config.as_deref())?;
    project.servers_problem().into_iter().for_each(tell);
    let review = project.review()?;
    if review.loosening.is_empty() && review.removed.is_empty() {
        show(&format!("{subject} loosen nothing, so they need no trust.\n"))?;
        return Ok(0);
    }
    show(&format!("{subject}\n{}\n", report(&review)))?;
    if project.is_trusted() && review.removed.is_empty() {
        show("You already trust them. `autohand trust --revoke` takes that back.\n")?;
        return Ok(0);
    }
    if !args.yes && !confirm(&host, review.loosening.len() + review.removed.len())? {
        show("Nothing was trusted.\n")?;
        return Ok(DECLINED);
    }
    project.trust()?;
    show("Trusted, until the files change.\n")?;
    Ok(0)
}

/// The settings for a `sandbox` command. Says on stderr what was ignored or kept of the project's.
pub fn project_settings(host: &Host, workspace: &Workspace, flags: &SandboxFlags) -> Result<Config> {
    let (config, notices) = trust::settings(host, workspace, flags)?;
    notices.iter().for_each(|notice| tell(notice));
    Ok(config)
}

/// What loosens comes last, beside the question, so that a long file cannot scroll it away as easily.
fn report(review: &Review) -> String {
    let plain = |setting: &Setting| format!("  {setting}\n");
    let explained = |setting: &Setting| match consequence(setting) {
        Some(consequence) => format!("  {setting}\n      {consequence}\n"),
        None => plain(setting),
    };
    let sections: [(&str, String); 3] = [
        ("These tighten your config, or match it:", review.others.iter().map(plain).collect()),
        (
            "These restrictions were removed, and trust drops them:",
            review.removed.iter().map(plain).collect(),
        ),
        ("These apply only with your trust:", review.loosening.iter().map(explained).collect()),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    sections.map(|(heading, lines)| format!("\n{heading}\n{lines}")).collect()
}

/// For the keys whose names do not say what is at stake.
fn consequence(setting: &Setting) -> Option<&'static str> {
    Some(match setting.key()[..] {
        ["provider"] | [_, "baseUrl" | "port"] | ["providers", _, "baseUrl" | "port"] => {
            "decides where your API key and your code are sent"
        }
        [.., "apiKeyEnv"] => "sends the value of that variable to the provider's address",
        ["sandbox", "enabled" | "failIfUnavailable"] => "lets commands run with no jail",
        ["sandbox", "excludedCommands"] => "runs outside the jail, as you; `docker *` amounts to root",
        ["sandbox", "network", "unixSockets" | "hostPorts"] => {
            "lets the jail command the program that listens there"
        }
        ["sandbox", "filesystem", "denyRead" | "denyWrite"] | ["sandbox", "credentials", _] => {
            "could get in the way of the sandbox's own checks"
        }
        ["mcp", "servers", ..] => {
            "starts that program in a jail as wide as it says, or sends your variables to that address"
        }
        ["hooks", ..] => "runs unasked, in the jail, after any hook of your own",
        ["permissions", "whitelist" | "rules"] | ["workspace", "allowDangerousOps"] => {
            "approves calls without asking you"
        }
        _ => return None,
    })
}

fn confirm(host: &Host, changes: usize) -> Result<bool> {
    ensure!(
        can_ask(host),
        "there is no terminal to ask on, so nothing was trusted; --yes trusts without asking"
    );
    let question = format!("Trust {changes} {}?", if changes == 1 { "change" } else { "changes" });
    stdio::confirm(&question).context("cannot read the answer")
}
