//! The [ledgers](autohand_sandbox::ledger) of a project's jails: `ledgers/MILLISECONDS-RUN`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use autohand_sandbox::ledger::Ledger;

use crate::base::files;

const MAX_KEPT: usize = 100;
const MAX_KEPT_BYTES: u64 = 128 << 20;

pub struct JailLedger {
    pub run: String,
    pub started: SystemTime,
    pub ledger: Ledger,
}

pub fn create(folder: &Path, run: &str) -> io::Result<(PathBuf, File)> {
    files::create_private(folder)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let path = folder.join(format!("{now:015}-{run}"));
    File::options().write(true).create_new(true).mode(0o600).open(&path).map(|file| (path, file))
}

/// Removes this run's empty ones. If it has others, the oldest of the ended runs make room.
pub fn tidy(folder: &Path, own: &[PathBuf], is_running: impl Fn(&str) -> bool) {
    let is_empty = |file: &&PathBuf| file.metadata().is_ok_and(|it| it.len() == 0);
    if own.iter().filter(is_empty).filter(|file| fs::remove_file(file).is_ok()).count() == own.len() {
        return;
    }
    let mut bytes = 0;
    for (age, (file, _, run)) in listed(folder).into_iter().rev().enumerate() {
        bytes += file.metadata().map_or(0, |it| it.len());
        if (age >= MAX_KEPT || bytes > MAX_KEPT_BYTES) && !own.contains(&file) && !is_running(&run) {
            let _ = fs::remove_file(file);
        }
    }
}

/// Oldest first.
pub fn read(folder: &Path, last: usize) -> Result<Vec<JailLedger>> {
    let read = |(file, started, run): (PathBuf, SystemTime, String)| {
        let ledger = File::open(&file).and_then(|file| Ledger::read(&file));
        Ok(JailLedger {
            run,
            started,
            ledger: ledger.with_context(|| format!("cannot read {}", file.display()))?,
        })
    };
    let is_empty = |it: &JailLedger| it.ledger.entries.is_empty() && it.ledger.is_complete;
    let latest = listed(folder).into_iter().rev().map(read).filter(|it| !it.as_ref().is_ok_and(is_empty));
    latest.take(last).collect::<Result<Vec<_>>>().map(|latest| latest.into_iter().rev().collect())
}

fn listed(folder: &Path) -> Vec<(PathBuf, SystemTime, String)> {
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (time, run) = name.to_str()?.split_once('-')?;
        Some((entry.path(), SystemTime::UNIX_EPOCH + Duration::from_millis(time.parse().ok()?), run.into()))
    };
    let mut files = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().filter_map(parse));
    files.sort();
    files
}
