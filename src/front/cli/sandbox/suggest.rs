//! `autohand sandbox suggest`

use std::fmt::Write;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use crate::broker::destination_of;
use crate::broker::explain::Attempt;
use crate::broker::log::{LogFile, LoggedDenial, LoggedRequest};
use crate::broker::settings::keys::DOMAINS_KEY;
use crate::broker::{JailSpec, Survey};
use crate::front::cli::stdio::{one_line, show};
use crate::front::output::json_line;

const SECONDS_A_DAY: u64 = 24 * 60 * 60;

pub fn run(spec: &JailSpec, json: bool, days: u32) -> Result<u8> {
    let since = SystemTime::UNIX_EPOCH.elapsed()?.as_secs().saturating_sub(u64::from(days) * SECONDS_A_DAY);
    let (requests, survey) = (LogFile::of(spec)?.read()?, Survey::of(spec)?);
    let (mut settings, mut reasons, mut others) = (json!({}), Vec::new(), Vec::new());
    for LoggedRequest { start, end, .. } in requests.iter().rev().filter(|it| it.start.time >= since) {
        for denial in end.denials.iter().filter(|denial| !is_allowed_now(denial, spec, &survey)) {
            let LoggedDenial { action, target, grant, setting, .. } = denial;
            match (setting, grant) {
                (Some((key, entry)), _) if add(&mut settings, key, entry) => {
                    reasons.push(format!("{entry}: to {action} {target}, for {:.80}", start.target));
                }
                (None, Some(grant)) => {
                    let line = format!("to {action} {target}: {grant}");
                    others.extend((!others.contains(&line)).then_some(line));
                }
                _ => {}
            }
        }
    }
    if settings.pointer("/sandbox/network/allowedDomains").is_some() {
        settings["sandbox"]["network"]["mode"] = "allowlist".into();
    }
    if json {
        return Ok(show(&json_line(&settings)?).map(|()| 0)?);
    }
    let mut report = String::new();
    if reasons.is_empty() {
        writeln!(report, "No setting would allow anything that was denied here in the last {days} days.")?;
    } else {
        writeln!(
            report,
            "These settings would allow what was denied. A command chose each entry, so read them first.\n"
        )?;
        serde_json::to_string_pretty(&settings)?
            .lines()
            .try_for_each(|line| writeln!(report, "{}", one_line(line)))?;
    }
    for (heading, lines) in
        [("Why", reasons), ("Left out, since they take care or more than a setting", others)]
    {
        if !lines.is_empty() {
            writeln!(report, "\n{heading}:")?;
            lines.iter().try_for_each(|line| writeln!(report, "  {}", one_line(line)))?;
        }
    }
    show(&report)?;
    Ok(0)
}

/// Says whether the entry is a new one.
fn add(settings: &mut Value, key: &str, entry: &Value) -> bool {
    let list = key.split('.').fold(settings, |table, name| &mut table[name]);
    if entry.is_boolean() {
        return std::mem::replace(list, entry.clone()) != *entry;
    }
    let mut entries = list.as_array().cloned().unwrap_or_default();
    let is_new = !entries.contains(entry);
    entries.extend(is_new.then(|| entry.clone()));
    *list = entries.into();
    is_new
}

fn is_allowed_now(denial: &LoggedDenial, spec: &JailSpec, survey: &Survey) -> bool {
    let target = denial.target.as_str();
    let attempt = match (
        denial.action.as_str(),
        destination_of(&format!("https://{target}")).filter(|_| target.contains(':')),
    ) {
        ("read", _) => Attempt::Read(target.into()),
        ("write", _) => Attempt::Write(target.into()),
        ("fetch", _) => Attempt::Fetch(target.into()),
        ("request", _) => Attempt::Request(target.into()),
        ("push", _) if denial.setting.is_some() => {
            let (branch, remote) = target.split_once(" to ").unwrap_or_default();
            Attempt::Push { branch: branch.into(), remote: remote.into() }
        }
        ("connect", _) if target.starts_with('/') => Attempt::Socket(target.into()),
        ("connect", Some(destination)) => Attempt::Connect(destination),
        _ => {
            let is_listed =
                |entry: &Value| spec.network().domains.iter().any(|it| *entry == it.domain.to_string());
            let is_published =
                |entry: &Value| survey.plan.network.published_ports.iter().any(|port| *entry == *port);
            return denial.setting.as_ref().is_some_and(|(key, entry)| {
                if key == DOMAINS_KEY { is_listed(entry) } else { is_published(entry) }
            });
        }
    };
    survey.explainer().rule_on(attempt).is_allowed
}
