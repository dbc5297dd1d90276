//! `autohand sandbox log`

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use autohand_sandbox::ledger::ChangeKind;
use serde_json::json;

use crate::broker::ledgers::{self, JailLedger};
use crate::broker::log::{LogFile, LoggedDenial, LoggedRequest};
use crate::broker::{JailSpec, store};
use crate::front::cli::stdio::{one_line, show, tell};
use crate::front::output::json_line;

pub fn run(spec: &JailSpec, json: bool, only_denied: bool, last: Option<usize>) -> Result<u8> {
    let mut entries = LogFile::of(spec)?.read()?;
    entries.retain(|entry| !only_denied || !entry.end.denials.is_empty());
    if entries.is_empty() {
        tell(&format!("the log of {} has no such request", spec.workspace().root.display()));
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

pub fn list_changes(spec: &JailSpec, json: bool, last: Option<usize>) -> Result<u8> {
    let folder = store::project_folder(spec.host(), &spec.workspace().root)?.join(store::LEDGERS);
    let ledgers = ledgers::read(&folder, last.unwrap_or(usize::MAX))?;
    if ledgers.is_empty() {
        tell(&format!("no jail is known to have changed a file in {}", spec.workspace().root.display()));
    }
    let mut report = String::new();
    for JailLedger { run, started, ledger } in ledgers {
        let changes = ledger.entries.iter().map(|entry| {
            let kind = match entry.kind {
                ChangeKind::Created => "created",
                ChangeKind::Changed => "changed",
                ChangeKind::Removed => "removed",
                ChangeKind::Moved => "moved",
                ChangeKind::Exchanged => "swapped",
                ChangeKind::Linked => "linked",
            };
            (kind, entry.path.to_string_lossy(), entry.source.as_ref().map(|it| it.to_string_lossy()))
        });
        if json {
            let changes = Vec::from_iter(
                changes.map(|(kind, path, from)| json!({"deed": kind, "path": path, "from": from})),
            );
            let time = started.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
            report += &json_line(
                &json!({"run": run, "time": time, "complete": ledger.is_complete, "changes": changes}),
            )?;
            continue;
        }
        let gap = if ledger.is_complete { "" } else { ", which changed more than there was room to record" };
        writeln!(report, "{}  jail {run}{gap}", date(started))?;
        for (kind, path, from) in changes {
            let from = from.map(|from| format!("{from} to ")).unwrap_or_default();
            writeln!(report, "    {kind:7}  {}", one_line(&format!("{from}{path}")))?;
        }
    }
    show(&report)?;
    Ok(0)
}

fn describe(LoggedRequest { start, end, .. }: &LoggedRequest, report: &mut String) -> std::fmt::Result {
    let time = date(SystemTime::UNIX_EPOCH + Duration::from_secs(start.time));
    let status = end.status.map_or("no exit".into(), |status| format!("exit {status}"));
    writeln!(report, "{time}  {:10}  {status:8}  {} {}", start.place, start.action, one_line(&start.target))?;
    for LoggedDenial { action, target, rule, source, grant, seen, .. } in &end.denials {
        let how = if *seen { "denied" } else { "named, and denied by the policy" };
        let grant = grant.as_ref().map(|grant| format!(". To allow it: {grant}")).unwrap_or_default();
        writeln!(report, "    {}", one_line(&format!("{how}: {action} {target}: {rule} ({source}){grant}")))?;
    }
    end.notices.iter().try_for_each(|notice| writeln!(report, "    {}", one_line(notice)))
}

fn date(time: SystemTime) -> impl std::fmt::Display {
    jiff::Timestamp::try_from(time).unwrap_or_default().strftime("%a, %d %b %Y %H:%M:%S GMT")
}
