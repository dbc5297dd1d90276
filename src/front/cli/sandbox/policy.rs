//! `autohand sandbox policy`

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use autohand_sandbox::{Access, Rule};
use serde_json::json;

use crate::broker::{Plan, Setup};
use crate::front::cli::{show, tell};

pub fn run(setup: &Setup, json: bool) -> Result<u8> {
    let plan = Plan::resolve(setup)?;
    plan.notices.iter().for_each(|notice| tell(notice));
    let policy = plan.policy();
    let mut rules: Vec<&Rule> = policy.rules.iter().collect();
    rules.sort_by_key(|rule| (rank_and_name(&rule.access), &rule.path));
    let rules = rules
        .iter()
        .map(|rule| (rank_and_name(&rule.access).1, rule.path.to_path_buf(), rule.source.to_string()));
    let rules = rules.chain(plan.guarded().into_iter().map(|(place, what)| ("guarded", place, what.into())));
    // Names only: a value that the user passes on purpose may be a secret.
    let variables: Vec<_> = plan.env.keys().map(|name| name.to_string_lossy()).collect();
    let workspace = setup.workspace.root.to_string_lossy();

    let reach = &plan.scene.reach;
    let limits = setup.settings.limits;

    let mut report = String::new();
    if json {
        let rules = rules.map(|(access, path, source)| json!({"access": access, "path": path.to_string_lossy(), "source": source}));
        let whole = json!({
            "workspace": workspace,
            "network": policy.network,
            "allowedDomains": reach.domains.iter().map(|(domain, _)| domain.to_string()).collect::<Vec<_>>(),
            "hostPorts": reach.host_ports,
            "publishPorts": reach.published_ports,
            "limits": {"memory": policy.budget.memory_bytes, "processes": policy.budget.processes, "temp": policy.budget.temp_bytes},
            "profiles": plan.profiles,
            "rules": rules.collect::<Vec<_>>(),
            "environment": variables,
            "stripped": stripped(setup, &plan),
            "excludedCommands": setup.settings.excluded_commands,
        });
        report = crate::front::output::json_line(&whole)?;
    } else {
        writeln!(report, "workspace    {workspace}")?;
        writeln!(report, "network      {}", policy.network)?;
        for (domain, source) in &reach.domains {
            writeln!(report, "domain       {domain}  ({source})")?;
        }
        reach.host_ports.iter().try_for_each(|port| writeln!(report, "host port    {port}"))?;
        reach.published_ports.iter().try_for_each(|port| writeln!(report, "published    {port}"))?;
        writeln!(report, "limits       {limits}")?;
        writeln!(report, "profiles     {}", plan.profiles.join(" "))?;
        writeln!(report, "environment  {}", variables.join(" "))?;
        for pattern in &setup.settings.excluded_commands {
            writeln!(report, "outside      {pattern}  (setting sandbox.excludedCommands)")?;
        }
        writeln!(report)?;
        for (access, path, source) in rules {
            writeln!(report, "{access:12} {}  ({source})", path.display())?;
        }
        writeln!(report, "\nAll else is hidden. The jail has temp folders and a few devices of its own.")?;
    }
    show(&report)?;
    Ok(0)
}

pub fn list_stripped(setup: &Setup) -> Result<u8> {
    show(
        &stripped(setup, &Plan::resolve(setup)?).iter().map(|name| format!("{name}\n")).collect::<String>(),
    )?;
    Ok(0)
}

fn stripped(setup: &Setup, plan: &Plan) -> Vec<String> {
    // Each command gets these two anew.
    let is_stripped = |name: &&OsString| !plan.env.contains_key(*name) && *name != "PWD" && *name != "TMPDIR";
    setup.host.env.keys().filter(is_stripped).map(|name| name.to_string_lossy().into_owned()).collect()
}

/// The place of such rules in the list, and what they are called there.
fn rank_and_name(access: &Access) -> (u8, &'static str) {
    match access {
        Access::Write => (0, "write"),
        Access::Read => (1, "read"),
        Access::Device => (2, "device"),
        Access::Socket => (3, "socket"),
        Access::Hidden => (4, "hidden"),
        Access::StandIn(_) => (5, "stand-in"),
        Access::ReadOnly => (6, "read-only"),
        Access::Pinned => (7, "pinned"),
    }
}
