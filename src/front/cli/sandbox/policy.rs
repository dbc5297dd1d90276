//! `autohand sandbox policy`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;

use anyhow::Result;
use autohand_sandbox::{Access, Rule};
use serde_json::json;

use crate::broker::host_git::Remotes;
use crate::broker::settings::{GitSettings, ListedDomain};
use crate::broker::{JailSpec, MANAGED_FILE, Plan, Survey};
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

    let (network, git) = (&plan.network, &plan.network.git);
    let remotes = BTreeMap::from_iter(plan.remotes.iter().flat_map(Remotes::through_host));
    let limits = spec.restrictions().resources.with_defaults();
    let (budget, managed) = (policy.budget.with_defaults(), spec.managed().map(|_| MANAGED_FILE));

    let mut report = String::new();
    if json {
        let rules = rules.map(|(access, path, source)| json!({"access": access, "path": path.to_string_lossy(), "source": source}));
        let routes = network.routes.named().map(|route| {
            let (allow, credential) = (Vec::from_iter(route.allow.iter().map(ToString::to_string)), route.credential.as_ref().map(ToString::to_string));
            json!({"host": route.host.to_string(), "allow": allow, "credential": credential, "source": route.source.to_string()})
        });
        let whole = json!({
            "workspace": workspace,
            "network": policy.network,
            "allowedDomains": network.domains.iter().map(|it| it.domain.to_string()).collect::<Vec<_>>(),
            "downloadOnly": network.domains.iter().filter(|it| it.registry.is_some()).map(|it| it.domain.to_string()).collect::<Vec<_>>(),
            "routes": routes.collect::<Vec<_>>(),
            "git": {"fetch": git.fetches(), "push": Vec::from_iter(git.push.iter().map(|it| it.as_str())), "sign": git.sign, "remotes": remotes},
            "hostPorts": network.host_ports,
            "publishPorts": network.published_ports,
            "limits": {"memory": budget.memory_bytes, "processes": budget.processes, "temp": budget.temp_bytes},
            "managed": managed,
            "profiles": plan.profiles,
            "rules": rules.collect::<Vec<_>>(),
            "environment": variables,
            "stripped": stripped(spec, plan),
            "excludedCommands": excluded,
        });
        report = json_line(&whole)?;
    } else {
        writeln!(report, "workspace    {workspace}")?;
        managed.iter().try_for_each(|file| writeln!(report, "managed      {file}"))?;
        writeln!(report, "network      {}", policy.network)?;
        for ListedDomain { domain, source, registry } in &network.domains {
            let limit = if registry.is_some() { " for downloads" } else { "" };
            writeln!(report, "domain       {domain}{limit}  ({source})")?;
        }
        network
            .routes
            .named()
            .try_for_each(|route| writeln!(report, "route        {route}  ({})", route.source))?;
        remotes
            .iter()
            .try_for_each(|(name, url)| writeln!(report, "remote       {name}, through the host: {url}"))?;
        if *git != GitSettings::default() {
            writeln!(report, "git          {git}")?;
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
