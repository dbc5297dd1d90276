//! The record of what ran, where, and what was denied: JSON Lines that are only ever appended.
//!
//! A request is written before it starts, so that a host which is killed leaves no gap. Its result
//! follows on a line of its own, and again, whole, if what it left running is denied something.
//! Of the output, only a path or host that was denied is written.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::explain::{Certainty, Grant, Ruling};
use super::request::RequestId;
use super::{JailSpec, Purpose, store};
use crate::base::scrub::redact::Redactor;

const VERSION: u32 = 1;
/// The older file comes first. When the newer one is full, it takes the older one's place.
const FILES: [&str; 2] = ["log.1.jsonl", "log.jsonl"];
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    /// The run and the request's number in it.
    id: String,
    #[serde(flatten)]
    event: LogEvent,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum LogEvent {
    Request(RequestStart),
    Result(RequestEnd),
}

#[derive(Serialize, Deserialize)]
pub struct RequestStart {
    /// Seconds since 1970.
    pub time: u64,
    /// `run`, `read` or `write`.
    pub action: String,
    pub target: String,
    pub directory: String,
    /// A backend's name, `outside`, or `refused` if it was not let out.
    pub place: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RequestEnd {
    /// As a shell reports it. `None` if the request did not start, or its end is not known.
    pub status: Option<i32>,
    pub denials: Vec<LoggedDenial>,
    pub notices: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LoggedDenial {
    pub action: String,
    pub target: String,
    pub rule: String,
    pub source: String,
    pub grant: Option<String>,
    /// The grant as a list's key and an entry for it, if it is one that needs no warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<(String, serde_json::Value)>,
    /// If not, the failed command only names the target.
    pub seen: bool,
}

/// A request with its result.
#[derive(Serialize)]
pub struct LoggedRequest {
    pub id: String,
    #[serde(flatten)]
    pub start: RequestStart,
    #[serde(flatten)]
    pub end: RequestEnd,
}

pub struct LogFile {
    folder: PathBuf,
    run: String,
    redactor: Redactor,
}

impl LogFile {
    pub fn of(spec: &JailSpec) -> Result<Self> {
        Ok(Self {
            folder: store::project_folder(spec.host(), spec.lasting_root())?,
            run: format!("{:08x}", RandomState::new().hash_one(()) as u32),
            redactor: Redactor::new(&spec.restrictions().secrets, &spec.host().env),
        })
    }

    fn id(&self, RequestId(number): RequestId) -> String {
        format!("{}-{number}", self.run)
    }

    pub fn request(&self, id: RequestId, about: &Purpose, directory: &Path, place: String) -> Result<()> {
        let (action, target) = match about {
            Purpose::Command(line) => ("run", self.redactor.redact_line(line)),
            Purpose::Read(path) => ("read", self.redactor.redact(&path.to_string_lossy())),
            Purpose::Write(path) => ("write", self.redactor.redact(&path.to_string_lossy())),
        };
        let start = RequestStart {
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            action: action.into(),
            target,
            directory: self.redactor.redact(&directory.to_string_lossy()),
            place,
        };
        self.append(id, LogEvent::Request(start))
    }

    pub fn result(
        &self,
        id: RequestId,
        status: Option<i32>,
        denials: &[Ruling],
        notices: &[String],
    ) -> Result<()> {
        let denials = denials.iter().map(|ruling| self.denial(ruling)).collect();
        let notices = notices.iter().take(20).map(|notice| self.redactor.redact(notice)).collect();
        self.append(id, LogEvent::Result(RequestEnd { status, denials, notices }))
    }

    pub fn redacted(&self, line: &str) -> String {
        self.redactor.redact_line(line)
    }

    pub fn denial(&self, ruling: &Ruling) -> LoggedDenial {
        let redact = |text: &str| self.redactor.redact(text);
        let (action, target) = ruling.attempt.verb_and_target();
        let setting = ruling.grant.as_ref().filter(|_| ruling.caveat.is_none()).and_then(Grant::setting);
        let setting = setting.filter(|(_, entry)| entry.as_str().is_none_or(|it| redact(it) == it));
        LoggedDenial {
            action: action.into(),
            target: redact(&target),
            rule: redact(&ruling.rule),
            source: ruling.source.clone(),
            grant: ruling.remedy().as_deref().map(redact),
            setting: setting.map(|(key, entry)| (key.into(), entry)),
            seen: ruling.certainty == Certainty::Seen,
        }
    }

    fn append(&self, id: RequestId, event: LogEvent) -> Result<()> {
        let line = serde_json::to_string(&Line { version: VERSION, id: self.id(id), event })?;
        let [older, newer] = FILES.map(|name| self.folder.join(name));
        append(&line, &newer, &older).with_context(|| format!("cannot write the log {}", newer.display()))
    }

    /// Oldest first. A line that a crash has torn is passed over.
    pub fn read(&self) -> Result<Vec<LoggedRequest>> {
        let (mut entries, mut positions) = (Vec::new(), HashMap::new());
        for file in FILES.map(|name| self.folder.join(name)).iter().filter(|file| file.exists()) {
            let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            for line in bytes.split(|byte| *byte == b'\n') {
                let Ok(line) = serde_json::from_slice::<serde_json::Value>(line) else { continue };
                ensure!(line["version"] == VERSION, "{} was written by a newer autohand", file.display());
                let Line { id, event, .. } =
                    Line::deserialize(line).with_context(|| format!("{} is damaged", file.display()))?;
                match event {
                    LogEvent::Request(start) => {
                        positions.insert(id.clone(), entries.len());
                        entries.push(LoggedRequest { id, start, end: RequestEnd::default() });
                    }
                    LogEvent::Result(end) => {
                        if let Some(position) = positions.get(&id) {
                            entries[*position].end = end;
                        }
                    }
                }
            }
        }
        Ok(entries)
    }
}

/// Other runs in the same workspace write here too.
fn append(line: &str, newer: &Path, older: &Path) -> io::Result<()> {
    loop {
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(newer)?;
        // Some network file systems have no locks.
        let _ = file.lock();
        let metadata = file.metadata()?;
        if !newer.metadata().is_ok_and(|current| current.ino() == metadata.ino()) {
            continue;
        }
        if metadata.len() >= MAX_FILE_BYTES {
            fs::rename(newer, older)?;
            continue;
        }
        let mut last = [b'\n'];
        file.read_at(&mut last, metadata.len().saturating_sub(1))?;
        let after_torn_line = if last == [b'\n'] { "" } else { "\n" };
        return file.write_all(format!("{after_torn_line}{line}\n").as_bytes());
    }
}
