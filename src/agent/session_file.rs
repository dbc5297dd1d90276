//! One session's file: JSON Lines that are only ever added to, by one process at a time.

use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::SessionEntry;
use crate::base::files;
use crate::config::Secrets;

const VERSION: u32 = 1;

/// The first line.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename = "session")]
pub struct SessionHeader {
    version: u32,
    pub workspace: String,
    pub created: Timestamp,
    /// The editor or other program that started autohand, if it says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client: Option<String>,
}

impl SessionHeader {
    pub fn new(workspace: &Path, client: Option<String>) -> Self {
        Self {
            version: VERSION,
            workspace: workspace.to_string_lossy().into(),
            created: Timestamp::now(),
            client,
        }
    }

    pub fn parse(line: &[u8]) -> Result<Self> {
        // An editor may have added a BOM when a damaged line was removed.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let header: serde_json::Value = serde_json::from_slice(line).context("line 1 is damaged")?;
        let version = header["version"].as_u64().context("it is not a session")?;
        files::check_format_version(version, VERSION)?;
        serde_json::from_value(header).context("line 1 is damaged")
    }
}

pub struct SessionFile {
    file: File,
    path: PathBuf,
    /// Where the last whole line ends.
    length: u64,
    has_tasks: bool,
    secrets: Secrets,
}

impl SessionFile {
    pub fn create(path: PathBuf, header: &SessionHeader, secrets: &Secrets) -> Result<Self> {
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        let mut session_file = Self::locked(file, path, secrets, false)?;
        session_file.write_line(header).map(|()| session_file)
    }

    /// Hands each entry to `replay` as it is read, so a long session is never in memory as a whole.
    /// A last line that was torn is cut off. Damage anywhere else is an error, and changes nothing.
    pub fn resume(
        path: PathBuf,
        secrets: &Secrets,
        mut replay: impl FnMut(SessionEntry),
    ) -> Result<(Self, SessionHeader)> {
        let file = File::options().read(true).append(true).open(&path)?;
        let mut session_file = Self::locked(file, path, secrets, true)?;
        let (mut reader, mut line) = (BufReader::new(session_file.file.try_clone()?), Vec::new());
        ensure!(reader.read_until(b'\n', &mut line)? > 0, "it is empty");
        let header = SessionHeader::parse(&line)?;
        for number in 2_u64.. {
            session_file.length += line.len() as u64;
            if !line.ends_with(b"\n") {
                session_file.write("\n")?;
                break;
            }
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            match serde_json::from_slice(&line) {
                Ok(entry) => replay(entry),
                Err(_) if !line.ends_with(b"\n") => {
                    session_file.file.set_len(session_file.length)?;
                    break;
                }
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => bail!("line {number} is damaged; remove that line to go on without it"),
            }
        }
        Ok((session_file, header))
    }

    /// The kernel lets go of the lock however the process ends.
    fn locked(file: File, path: PathBuf, secrets: &Secrets, has_tasks: bool) -> Result<Self> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another autohand has it open"),
            // On a file system without locks, resuming is refused. A new session is then safe, since no
            // other process can open it.
            Err(TryLockError::Error(error)) if has_tasks => bail!("it cannot be locked: {error}"),
            _ => Ok(Self { file, path, length: 0, has_tasks, secrets: secrets.clone() }),
        }
    }

    pub fn append(&mut self, entry: &SessionEntry) -> Result<()> {
        self.has_tasks |= matches!(entry, SessionEntry::Task { .. });
        self.write_line(entry).with_context(|| format!("cannot save the session in {}", self.path.display()))
    }

    fn write_line(&mut self, line: &impl Serialize) -> Result<()> {
        self.write(&self.secrets.redact(&(serde_json::to_string(line)? + "\n")))
    }

    /// Half a line, as a full disk leaves it, would spoil the next.
    fn write(&mut self, text: &str) -> Result<()> {
        self.file.write_all(text.as_bytes()).inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += text.len() as u64;
        Ok(())
    }
}

impl Drop for SessionFile {
    fn drop(&mut self) {
        _ = if self.has_tasks { self.file.sync_data() } else { std::fs::remove_file(&self.path) };
    }
}
