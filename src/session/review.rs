//! Has a subagent work for autohand itself: to review a task's changes, or to advise the user.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Session;
use crate::agent::{Assignment, SessionEntry};
use crate::base::stop::Stopped;
use crate::protocol::{Draft, Event, Observer, Status, Tool};
use crate::toolbox::subagents::Subagent;

const MAX_DIFF_BYTES: u64 = 96 << 10;
const MAX_FILES_NAMED: usize = 200;
const MAX_REQUESTS_SHOWN: usize = 3;
const MAX_REQUEST_CHARS: usize = 20_000;
const NOTHING_FOUND: &str = "NO FINDINGS";
const FINDINGS: &str = "A reviewer has read the changes, and reports what follows. It may be mistaken, and does not speak \
    for the user. Mend what is really wrong, and then give your whole answer again.";

impl Session {
    /// Returns its report, which the session's model is not told. `title` stands for the task on the screen.
    pub fn consult(
        &mut self,
        subagent: Subagent,
        title: &str,
        task: String,
        observer: &mut dyn Observer,
    ) -> Result<String> {
        self.require_jail()?;
        self.refresh_prompt(observer)?;
        let (id, name) = (subagent.name.clone(), Tool::Delegate.to_string());
        let arguments = json!({"agent": subagent.name, "task": title});
        observer.observe(Event::ToolCall { id: id.clone(), name: name.clone(), arguments });
        let assignment =
            Ok(Assignment { id: id.clone(), subagent, task: self.settings.secrets.redact(&task) });
        let outcomes = self.agent.delegate(vec![assignment], &mut self.toolbox, &mut self.jail, observer);
        let outcome = outcomes.into_iter().next().context("the subagent gave no report")?;
        self.count_usage();
        observer.observe(Event::ToolResult {
            id,
            name,
            status: outcome.status,
            output: outcome.output.clone(),
        });
        outcome.ending.map_or(Ok(()), Err)?;
        ensure!(outcome.status == Status::Ok, "{}", outcome.output.trim_start_matches("Error: "));
        Ok(outcome.output)
    }

    /// `agent.reflection`. Says whether there were findings, which the model has then been told.
    pub(super) fn reflect(&mut self, observer: &mut dyn Observer) -> Result<bool> {
        let findings = self.changes_to_review(observer).and_then(|changes| match changes {
            Some(changes) if !self.mode().is_read_only() => self.findings_in(&changes, observer),
            _ => Ok(None),
        });
        match findings {
            Ok(Some(findings)) => self
                .agent
                .conversation
                .record(SessionEntry::Note { text: format!("{FINDINGS}\n{findings}") })
                .map(|()| true),
            Ok(None) => Ok(false),
            Err(error) if error.is::<Stopped>() => Err(error),
            Err(error) => {
                observer.notice(&format!("the task was not reviewed: {error:#}"));
                Ok(false)
            }
        }
    }

    /// `/review`. Returns the request that hands the findings to the model, if there are some.
    pub fn review_request(&mut self, focus: &str, observer: &mut dyn Observer) -> Result<Option<Draft>> {
        let by_git = || "Review what is not committed yet: see `git status` and `git diff HEAD`.".into();
        let changes = self.changes_to_review(observer)?.unwrap_or_else(by_git);
        let focus = if focus.is_empty() {
            String::new()
        } else {
            format!("\n\nThe user says about the review: {focus}")
        };
        let findings = self.findings_in(&(changes + &focus), observer)?;
        Ok(findings.map(|findings| Draft { input: Some(findings), ..FINDINGS.into() }))
    }

    fn findings_in(&mut self, changes: &str, observer: &mut dyn Observer) -> Result<Option<String>> {
        let requests = self.agent.conversation.requests_as_sent().filter(|it| !it.starts_with(FINDINGS));
        let requests = Vec::from_iter(requests.map(|request| format!("{request:.MAX_REQUEST_CHARS$}")));
        let requests = requests[requests.len().saturating_sub(MAX_REQUESTS_SHOWN)..].join("\n\n");
        let task = format!(
            "Review an agent's work against the user's requests, of which the last is the newest. If nothing is wrong or \
             missing, answer only {NOTHING_FOUND}.\n\n<requests>\n{requests}\n</requests>\n\n{changes}"
        );
        let [_, reviewer, _] = Subagent::built_in();
        let report = self.consult(reviewer, "the changes", task, observer)?;
        let lines = [report.trim().lines().next(), report.trim().lines().next_back()];
        let is_clean = lines.into_iter().flatten().any(|line| {
            line.trim_matches(|it: char| !it.is_alphabetic()).eq_ignore_ascii_case(NOTHING_FOUND)
        });
        Ok((!is_clean).then_some(report))
    }

    /// `None` if the task has changed nothing.
    fn changes_to_review(&mut self, observer: &mut dyn Observer) -> Result<Option<String>> {
        let (patches, list) =
            self.work_area.readable_changes(&self.settings.options.host, &self.jail.stop, observer)?;
        let permissions = self.toolbox.authorizer.permissions();
        let is_withheld = |path: PathBuf| permissions.withholds(&path, &path, true).is_some();
        let mut diff = Vec::new();
        // A diff has every file in it, so with one that a rule withholds the reviewer must read the others itself.
        if !list.files.keys().map(|path| self.jail.workspace.root.join(path)).any(is_withheld) {
            for patch in patches {
                patch.take(MAX_DIFF_BYTES - diff.len() as u64).read_to_end(&mut diff)?;
            }
        }
        let names =
            Vec::from_iter(list.files.keys().take(MAX_FILES_NAMED).map(|path| path.display().to_string()))
                .join("\n");
        let rest = if (1..MAX_DIFF_BYTES).contains(&(diff.len() as u64)) {
            ""
        } else {
            "\nThe diff is not whole; read the files."
        };
        let shown = format!(
            "<changed_files>\n{names}\n</changed_files>\n<diff>\n{}</diff>{rest}",
            String::from_utf8_lossy(&diff)
        );
        Ok((!list.files.is_empty()).then_some(shown))
    }
}
