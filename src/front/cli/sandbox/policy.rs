//! `autohand sandbox policy`

use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use autohand_sandbox::{Access, Rule};
use serde_json::json;

use crate::broker::{JailSpec, Plan, Survey};
use crate::front::cli::stdio::{show, tell};
use crate::front::output::json_line;

pub fn run(spec: &JailSpec, json: bool) -> Result<u8> {
    let survey = Survey::of(spec)?;
    let (plan, excluded) = (&survey.plan, spec.grants().excluded.patterns());
    plan.notices.iter().for_each(|notice| tell(notice));
    let policy = survey.policy();
    let mut rules: Vec<&Rule> = policy.rules.iter().collect();
    rules.sort_by_key(|rule| (rank_and_name(&rule.access), &rule.path));
    let rules = rules
        .iter()
        .map(|rule| (rank_and_name(&rule.access).1, rule.path.to_path_buf(), rule.source.to_string()));
    let rules =
        rules.chain(survey.guarded().into_iter().map(|(place, what)| ("guarded", place, what.into())));
    // Names only: a value that the user passes on purpose may be a secret.
    let variables: Vec<_> = plan.launcher.env.keys().map(|name| name.to_string_lossy()).collect();
    let workspace = spec.workspace().root.to_string_lossy();

    let network = &plan.network;
    let limits = spec.restrictions().resources;

    let mut report = String::new();
    if json {
        let rules = rules.map(|(access, path, source)| json!({"access": access, "path": path.to_string_lossy(), "source": source}));
        let whole = json!({
            "workspace": workspace,
            "network": policy.network,
            "allowedDomains": network.domains.iter().map(|(domain, _)| domain.to_string()).collect::<Vec<_>>(),
            "hostPorts": network.host_ports,
            "publishPorts": network.published_ports,
            "limits": {"memory": policy.budget.memory_bytes, "processes": policy.budget.processes, "temp": policy.budget.temp_bytes},
            "profiles": plan.profiles,
            "rules": rules.collect::<Vec<_>>(),
            "environment": variables,
            "stripped": stripped(spec, plan),
            "excludedCommands": excluded,
        });
        report = json_line(&whole)?;
    } else {
        writeln!(report, "workspace    {workspace}")?;
        writeln!(report, "network      {}", policy.network)?;
        for (domain, source) in &network.domains {
            writeln!(report, "domain       {domain}  ({source})")?;
        }
        network.host_ports.iter().try_for_each(|port| writeln!(report, "host port    {port}"))?;
        network.published_ports.iter().try_for_each(|port| writeln!(report, "published    {port}"))?;
        writeln!(report, "limits       {limits}")?;
        writeln!(report, "profiles     {}", plan.profiles.join(" "))?;
        writeln!(report, "environment  {}", variables.join(" "))?;
        for pattern in excluded {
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

pub fn list_stripped(spec: &JailSpec) -> Result<u8> {
    show(
        &stripped(spec, &Survey::of(spec)?.plan).iter().map(|name| format!("{name}\n")).collect::<String>(),
    )?;
    Ok(0)
}

fn stripped(spec: &JailSpec, plan: &Plan) -> Vec<String> {
    // Each command gets these two anew.
    let is_stripped =
        |name: &&OsString| !plan.launcher.env.contains_key(*name) && *name != "PWD" && *name != "TMPDIR";
    spec.host().env.keys().filter(is_stripped).map(|name| name.to_string_lossy().into_owned()).collect()
}

/// Where rules with this access sort in the list, and their label.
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
