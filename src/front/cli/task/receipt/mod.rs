//! `--receipt` and `--summary`: what a run has cost and touched, and how it ended.

mod markdown;
mod marks;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Access, Network, ResourceBudget};
use serde::Serialize;
use serde_json::{Value, json};

use super::TaskArgs;
use crate::base::host::Host;
use crate::base::resolve::ResolvedPath;
use crate::base::scrub::redact::Redactor;
use crate::broker::{JailSpec, MANAGED_FILE, Recorded};
use crate::front::cli::exit_code::FAILED;
use crate::front::output::Output;
use crate::protocol::{CheckRun, Event, FinishReason, Observer, Status, Usage, subject_of};
use crate::session::{Ended, workspace_for};
use crate::undo::checkpoint::ChangeKind;
use crate::undo::work_area::{checked_output, save};

const VERSION: u32 = 1;
const MAX_DENIED_CALLS: usize = 1000;

/// Passes each event on, and keeps what the record needs.
pub struct Receipt {
    output: Box<dyn Output>,
    record: Record,
    started: Instant,
    /// What each running call is about, by the ids of its subagent and itself.
    subjects: BTreeMap<(String, String), String>,
    json_file: Option<PathBuf>,
    markdown_file: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Ending {
    pub reason: FinishReason,
    pub exit_code: u8,
    pub answer: Option<String>,
    pub error: Option<String>,
}

#[derive(Default, Serialize)]
struct Record {
    version: u32,
    #[serde(flatten)]
    ending: Option<Ending>,
    /// The last run of the check.
    check: Option<CheckRun>,
    session: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    mode: Option<String>,
    /// `None` if there was no sandbox.
    backend: Option<String>,
    policy: Value,
    seconds: f64,
    usage: Usage,
    /// As `--token-budget` counts them.
    tokens_counted: u64,
    #[serde(flatten)]
    recorded: Recorded,
    /// The calls that a permission rule, a hook or a person did not allow.
    denied_calls: Vec<String>,
    /// `None` if they are not known.
    changes: Option<Vec<Change>>,
    change_notes: Vec<String>,
}

#[derive(Serialize)]
struct Change {
    path: String,
    change: ChangeKind,
    test: bool,
    runs_on_host: bool,
}

impl Observer for Receipt {
    fn observe(&mut self, event: Event) {
        let record = &mut self.record;
        match &event {
            Event::Start { provider, model, mode, session, .. } => {
                [record.provider, record.model, record.mode, record.session] =
                    [provider, model, mode, session].map(|it| Some(it.clone()));
            }
            Event::Check(run) => record.check = Some(run.clone()),
            Event::Subagent { id, event, .. } => self.follow_call(id, event),
            event => self.follow_call("", event),
        }
        self.output.observe(event);
    }
}

impl Receipt {
    pub fn new(output: Box<dyn Output>) -> Self {
        let record = Record { version: VERSION, ..Record::default() };
        Self {
            output,
            record,
            started: Instant::now(),
            subjects: BTreeMap::new(),
            json_file: None,
            markdown_file: None,
        }
    }

    fn follow_call(&mut self, subagent: &str, event: &Event) {
        match event {
            Event::ToolCall { id, arguments, .. } => {
                self.subjects.insert((subagent.into(), id.clone()), subject_of(arguments));
            }
            Event::ToolResult { id, name, status, .. } => {
                let subject = self.subjects.remove(&(subagent.into(), id.clone())).unwrap_or_default();
                if *status == Status::Denied && self.record.denied_calls.len() < MAX_DENIED_CALLS {
                    self.record.denied_calls.push(format!("{name} {subject}"));
                }
            }
            _ => {}
        }
    }

    /// Removes an earlier run's receipt, so that a run which is killed leaves none. Returns the files.
    pub fn claim_files(&mut self, args: &TaskArgs, host: &Host) -> Result<Vec<PathBuf>> {
        if args.receipt.is_none() && args.summary.is_none() {
            return Ok(Vec::new());
        }
        let writable = Vec::from_iter(workspace_for(host, &args.sandbox).map(|workspace| workspace.root));
        let claim = |flag: &str, file: &Option<PathBuf>| {
            file.as_deref().map(|file| checked_output(flag, file, &writable)).transpose()
        };
        let claimed = (claim("--receipt", &args.receipt)?, claim("--summary", &args.summary)?);
        let patch = claim("--output", &args.work_area.output_file())?;
        let mut seen = BTreeSet::new();
        for file in [&claimed.0, &claimed.1, &patch].into_iter().flatten() {
            ensure!(seen.insert(ResolvedPath::to(file)?.end), "{} is named for two outputs", file.display());
        }
        (self.json_file, self.markdown_file) = claimed;
        let files = Vec::from_iter(self.json_file.iter().chain(&self.markdown_file).cloned());
        for file in files.iter().filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file())) {
            let emptied = std::fs::remove_file(file).or_else(|error| {
                if error.kind() == ErrorKind::NotFound { Ok(()) } else { std::fs::write(file, "") }
            });
            emptied.with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(files)
    }

    /// Returns the answer.
    pub fn take_in(
        &mut self,
        Ended { answer, usage, spec, backend, recorded, changes }: Ended,
        tokens_counted: u64,
    ) -> Result<String> {
        let record = &mut self.record;
        (record.usage, record.tokens_counted, record.recorded) = (usage, tokens_counted, recorded);
        record.backend = backend.map(|backend| backend.to_string());
        if let Some(list) = changes {
            let change = |(path, file): (PathBuf, crate::undo::checkpoint::ChangedFile)| Change {
                test: marks::is_test(&path),
                runs_on_host: file.is_executable || marks::runs_on_host(&path),
                path: path.to_string_lossy().into(),
                change: file.change,
            };
            (record.changes, record.change_notes) =
                (Some(list.files.into_iter().map(change).collect()), list.notes);
        }
        record.policy = backend.map_or(Value::Null, |_| policy_of(&spec));
        answer
    }

    /// Writes the files, and sends the last event. A run whose receipt is missing has failed.
    pub fn finish(mut self, mut ending: Ending, redactor: &Redactor) -> (Box<dyn Output>, u8) {
        if let Err(error) = self.write(&ending, redactor) {
            let (reason, exit_code) = if ending.exit_code == 0 {
                (FinishReason::Error, FAILED)
            } else {
                (ending.reason, ending.exit_code)
            };
            let errors = Vec::from_iter(ending.error.into_iter().chain([format!("{error:#}")]));
            ending = Ending { reason, exit_code, answer: None, error: Some(errors.join("; ")) };
        }
        let Ending { reason, exit_code, answer, error } = ending;
        self.output.observe(Event::Finish { exit_code, reason, answer, error, usage: self.record.usage });
        (self.output, exit_code)
    }

    fn write(&mut self, ending: &Ending, redactor: &Redactor) -> Result<()> {
        if self.json_file.is_none() && self.markdown_file.is_none() {
            return Ok(());
        }
        let (record, by_line) = (&mut self.record, |text: &String| {
            Vec::from_iter(redactor.without_known(text).lines().map(|line| redactor.redact(line))).join("\n")
        });
        record.seconds = self.started.elapsed().as_millis() as f64 / 1000.0;
        // An answer that is JSON must stay so.
        let in_answer = |answer: &String| match serde_json::from_str(answer) {
            Ok(mut value @ (Value::Object(_) | Value::Array(_) | Value::String(_))) => {
                change_texts(&mut value, &by_line);
                value.to_string()
            }
            _ => by_line(answer),
        };
        record.ending = Some(Ending {
            answer: ending.answer.as_ref().map(in_answer),
            error: ending.error.as_ref().map(by_line),
            ..*ending
        });
        record.check.iter_mut().for_each(|run| {
            (run.command, run.output) = (redactor.redact_line(&run.command), by_line(&run.output))
        });
        record.denied_calls.iter_mut().for_each(|call| *call = redactor.redact_line(call));
        // Names are the model's too, but one that only looks like a token must stay readable.
        let mut whole = serde_json::to_value(&*record)?;
        change_texts(&mut whole, &|text| redactor.without_known(text));
        let write = |file: &Path, text: String| {
            save(&mut Cursor::new(text), file).with_context(|| format!("cannot write {}", file.display()))
        };
        self.markdown_file.iter().try_for_each(|file| write(file, markdown::of(&whole)))?;
        self.json_file.iter().try_for_each(|file| write(file, format!("{whole:#}\n")))
    }
}

fn change_texts(value: &mut Value, change: &dyn Fn(&String) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| change_texts(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| change_texts(field, change)),
        _ => {}
    }
}

fn policy_of(spec: &JailSpec) -> Value {
    let (network, budget) =
        (spec.network(), ResourceBudget::from(spec.restrictions().resources).with_defaults());
    let paths = |access| {
        Vec::from_iter(spec.paths(access).iter().map(|rule| rule.path.to_string_lossy().into_owned()))
    };
    json!({
        "workspace": spec.lasting_root().to_string_lossy(),
        "on_copy": spec.origin().is_some_and(|origin| origin.is_copied),
        "read_only": spec.is_read_only(),
        "readable": paths(Access::Read),
        "writable": paths(Access::Write),
        "sockets": paths(Access::Socket),
        "network": Network::from(network.mode),
        "domains": Vec::from_iter(network.domains.iter().map(|it| it.domain.to_string())),
        "routes": Vec::from_iter(network.routes.iter().map(|it| it.host.0.to_string())),
        "host_ports": network.host_ports,
        "fetch": network.git.fetches(),
        "push": Vec::from_iter(network.git.push.iter().map(|it| it.as_str())),
        "excluded_commands": spec.grants().excluded.patterns(),
        "limits": {"memory": budget.memory_bytes, "processes": budget.processes, "temp": budget.temp_bytes},
        "managed": spec.managed().map(|_| MANAGED_FILE),
    })
}
