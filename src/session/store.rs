//! The user's `sessions/` and `plans/` folders.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use super::{ConversationChoice, Options};
use crate::agent::{Conversation, SessionEntry, SessionFile, SessionHeader};
use crate::base::host::Host;
use crate::config::Secrets;
use crate::protocol::Observer;

const SESSIONS: &str = "sessions";
const MAX_NAME_CHARS: usize = 80;
const MAX_TITLE_CHARS: usize = 60;

#[derive(Debug, Serialize)]
pub struct SessionSummary {
    pub id: String,
    pub name: Option<String>,
    pub workspace: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub tasks: usize,
    /// The start of the first task.
    pub title: String,
}

/// What a listing needs of an entry.
#[derive(Deserialize)]
struct EntrySummary {
    r#type: String,
    name: Option<String>,
    text: Option<String>,
}

/// The saved sessions, latest first, read lazily. With a `workspace`, only the sessions of that workspace.
pub fn list<'a>(
    host: &Host,
    workspace: Option<&'a Path>,
) -> impl Iterator<Item = Result<SessionSummary>> + 'a {
    let paths = host
        .autohand_home
        .join(SESSIONS)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    // Opening a FIFO would wait for ever.
    let modified = |path: &Path| path.metadata().ok().filter(|it| it.is_file())?.modified().ok();
    let mut dated: Vec<_> = paths.filter_map(|path| Some((modified(&path)?, path))).collect();
    dated.sort();
    dated.into_iter().rev().filter_map(move |(modified, path)| {
        let listing = read_summary(&path, modified.try_into().unwrap_or_default(), workspace);
        listing.with_context(|| format!("cannot read {}", path.display())).transpose()
    })
}

fn read_summary(path: &Path, updated: Timestamp, wanted: Option<&Path>) -> Result<Option<SessionSummary>> {
    let mut lines = BufReader::new(File::open(path)?).split(b'\n');
    let Some(first) = lines.next() else { return Ok(None) };
    let SessionHeader { workspace, created, .. } = SessionHeader::parse(&first?)?;
    if wanted.is_some_and(|wanted| wanted.to_string_lossy() != workspace) {
        return Ok(None);
    }
    let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut listing =
        SessionSummary { id, name: None, workspace, created, updated, tasks: 0, title: String::new() };
    for line in lines {
        match serde_json::from_slice(&line?) {
            Ok(EntrySummary { r#type, name, .. }) if r#type == "name" => listing.name = name,
            Ok(EntrySummary { r#type, text: Some(text), .. }) if r#type == "task" => {
                listing.tasks += 1;
                if listing.tasks == 1 {
                    listing.title = text
                        .split_whitespace()
                        .flat_map(|word| word.chars().chain([' ']))
                        .take(MAX_TITLE_CHARS)
                        .collect();
                    listing.title.truncate(listing.title.trim_end().len());
                }
            }
            _ => {}
        }
    }
    Ok((listing.tasks > 0).then_some(listing))
}

/// The session's id, and its conversation so far.
pub fn open(
    options: &Options,
    workspace: &Path,
    secrets: &Secrets,
    observer: &mut dyn Observer,
) -> Result<(String, Conversation)> {
    let host = &options.host;
    let id = match &options.history {
        ConversationChoice::Unsaved => return Ok((new_id(), Conversation::default())),
        ConversationChoice::New => {
            let (id, header) = (new_id(), SessionHeader::new(workspace, client(host)));
            let folder = host.private_folder(SESSIONS).map_err(anyhow::Error::from);
            // Containers often run under an account that has no home to write in.
            let session_file = folder
                .and_then(|_| SessionFile::create(file_of(host, &id), &header, secrets))
                .inspect_err(|error| {
                    observer.notice(&format!(
                        "this session is not saved: {}: {error}",
                        host.autohand_home.display()
                    ));
                });
            return Ok((id, Conversation::new(session_file.ok())));
        }
        ConversationChoice::Latest => {
            let mut readable = list(host, Some(workspace))
                .filter_map(|it| it.inspect_err(|error| observer.notice(&format!("{error:#}"))).ok());
            readable
                .next()
                .with_context(|| format!("there is no session to continue in {}", workspace.display()))?
                .id
        }
        ConversationChoice::Named(wanted) => find(host, workspace, wanted)?,
    };
    let path = file_of(host, &id);
    let resumed = Conversation::resume(path.clone(), secrets);
    let (conversation, header) = resumed.with_context(|| format!("cannot resume {}", path.display()))?;
    // The model would mistake this workspace for the one in which the session began.
    let is_elsewhere =
        header.workspace != workspace.to_string_lossy() && Path::new(&header.workspace).exists();
    ensure!(
        !is_elsewhere || options.sandbox.path.is_some(),
        "session {id} belongs to {}; resume it there, or name the workspace with --path",
        header.workspace
    );
    Ok((id, conversation))
}

pub fn name_entry(name: &str) -> Result<SessionEntry> {
    let name = name.trim();
    let is_valid = (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control);
    ensure!(is_valid, "a session's name is one line of 1 to {MAX_NAME_CHARS} characters");
    Ok(SessionEntry::Name { name: name.into() })
}

/// By id, by name, or by the start of an id. Of several with the name, this workspace's latest wins.
fn find(host: &Host, workspace: &Path, wanted: &str) -> Result<String> {
    let wanted = wanted.trim();
    if wanted.chars().all(|letter| letter.is_ascii_hexdigit()) && file_of(host, wanted).is_file() {
        return Ok(wanted.into());
    }
    let all: Vec<_> = list(host, None).flatten().collect();
    let named = all.iter().filter(|it| it.name.as_deref() == Some(wanted));
    if let Some(named) = named.min_by_key(|it| it.workspace != workspace.to_string_lossy()) {
        return Ok(named.id.clone());
    }
    match all.iter().filter(|it| !wanted.is_empty() && it.id.starts_with(wanted)).collect::<Vec<_>>()[..] {
        [only] => Ok(only.id.clone()),
        [] => bail!("there is no session {wanted:?}; `autohand ls --all` lists them"),
        _ => bail!("several sessions start with {wanted:?}; give more of the id"),
    }
}

fn file_of(host: &Host, id: &str) -> PathBuf {
    host.autohand_home.join(SESSIONS).join(format!("{id}.jsonl"))
}

fn new_id() -> String {
    format!("{:012x}", RandomState::new().hash_one(()) >> 16)
}

fn client(host: &Host) -> Option<String> {
    let version = host.text("AUTOHAND_CLIENT_VERSION").map(|version| format!(" {version}"));
    Some(host.text("AUTOHAND_CLIENT_NAME")? + &version.unwrap_or_default())
}

/// Never overwrites an earlier plan.
pub fn save_plan(host: &Host, session: &str, plan: &str) -> std::io::Result<PathBuf> {
    let (folder, day) = (host.private_folder("plans")?, ZonedDateTime::now().date());
    let mut number = 0;
    loop {
        number += 1;
        let path = folder.join(format!("{day}-{session}-{number}.md"));
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            file => return writeln!(file?, "{}", plan.trim()).map(|()| path),
        }
    }
}
