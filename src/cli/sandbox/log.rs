//! `autohand sandbox log`

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::broker::Setup;
use crate::broker::log::{Entry, Log, LoggedDenial};
use crate::cli::{show, tell};
use crate::ui::json_line;

pub fn run(setup: &Setup, json: bool, only_denied: bool, last: Option<usize>) -> Result<u8> {
    let mut entries = Log::of(setup)?.read()?;
    entries.retain(|entry| !only_denied || !entry.end.denials.is_empty());
    if entries.is_empty() {
        tell(&format!("the log of {} has no such request", setup.workspace.root.display()));
    }
    let mut report = String::new();
    for entry in &entries[entries.len().saturating_sub(last.unwrap_or(usize::MAX))..] {
        if json {
            report += &json_line(entry)?;
        } else {
            describe(entry, &mut report)?;
        }
    }
    show(&report)?;
    Ok(0)
}

fn describe(Entry { start, end, .. }: &Entry, report: &mut String) -> std::fmt::Result {
    // A line break in a command must not pass for another entry.
    let one_line = |text: &str| text.replace('\n', "\\n");
    let time = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(start.time));
    let status = end.status.map_or("no exit".into(), |status| format!("exit {status}"));
    writeln!(report, "{time}  {:10}  {status:8}  {} {}", start.place, start.action, one_line(&start.target))?;
    for LoggedDenial { action, target, rule, source, grant, seen } in &end.denials {
        let how = if *seen { "denied" } else { "named, and denied by the policy" };
        let grant = grant.as_ref().map(|grant| format!(". To allow it: {grant}")).unwrap_or_default();
        writeln!(report, "    {}", one_line(&format!("{how}: {action} {target}: {rule} ({source}){grant}")))?;
    }
    end.notices.iter().try_for_each(|notice| writeln!(report, "    {}", one_line(notice)))
}
