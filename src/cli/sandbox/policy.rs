//! `autohand sandbox policy`

use std::fmt::Write;

use anyhow::Result;
use autohand_sandbox::{Access, Rule};
use serde_json::json;

use crate::broker::{Plan, Setup};
use crate::cli::{show, tell};

pub fn run(setup: &Setup, json: bool) -> Result<u8> {
    let plan = Plan::resolve(setup)?;
    plan.notices.iter().for_each(|notice| tell(notice));
    let policy = plan.policy();
    let mut rules: Vec<&Rule> = policy.rules.iter().collect();
    rules.sort_by_key(|rule| {
        (ACCESS_ORDER.iter().position(|name| *name == name_of(&rule.access)), &rule.path)
    });
    // Names only: a value that the user passes on purpose may be a secret.
    let variables: Vec<_> = plan.env.keys().map(|name| name.to_string_lossy()).collect();
    let workspace = setup.workspace.root.to_string_lossy();

    let mut report = String::new();
    if json {
        let rules = rules.iter().map(|rule| {
            json!({"access": name_of(&rule.access), "path": rule.path.to_string_lossy(), "source": rule.source.to_string()})
        });
        let whole = json!({
            "workspace": workspace,
            "network": policy.network,
            "profiles": plan.profiles,
            "rules": rules.collect::<Vec<_>>(),
            "environment": variables,
            "excludedCommands": setup.settings.excluded_commands,
        });
        writeln!(report, "{whole}")?;
    } else {
        writeln!(report, "workspace    {workspace}")?;
        writeln!(report, "network      {}", policy.network)?;
        writeln!(report, "profiles     {}", plan.profiles.join(" "))?;
        writeln!(report, "environment  {}", variables.join(" "))?;
        for pattern in &setup.settings.excluded_commands {
            writeln!(report, "outside      {pattern}  (setting sandbox.excludedCommands)")?;
        }
        writeln!(report)?;
        for Rule { path, access, source } in rules {
            writeln!(report, "{:12} {}  ({source})", name_of(access), path.display())?;
        }
        writeln!(report, "\nAll else is hidden. The jail has temp folders and a few devices of its own.")?;
    }
    show(&report)?;
    Ok(0)
}

const ACCESS_ORDER: [&str; 8] =
    ["write", "read", "device", "socket", "hidden", "stand-in", "read-only", "pinned"];

fn name_of(access: &Access) -> &'static str {
    match access {
        Access::Write => "write",
        Access::Read => "read",
        Access::Device => "device",
        Access::Socket => "socket",
        Access::Hidden => "hidden",
        Access::StandIn(_) => "stand-in",
        Access::ReadOnly => "read-only",
        Access::Pinned => "pinned",
    }
}
