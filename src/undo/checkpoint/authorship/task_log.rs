//! What is noted while a task runs, so that its changes can be told from the user's even after a kill.
//!
//! ```text
//! START-NAME     a hard link to a jail's ledger, whose entries are the task's from the offset START on
//! saved          the versions that were saved on the way, as snapshot entries with absolute names
//! rewrites       the versions that the guard wrote, in JSON
//! unsupervised   there if something ran with no ledger
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use autohand_sandbox::ledger::Ledger;

use crate::broker::guard::Rewrite;
use crate::undo::checkpoint::tree::Entry;

const SAVED: &str = "saved";
const REWRITES: &str = "rewrites";
const UNSUPERVISED: &str = "unsupervised";

#[derive(Clone)]
pub struct TaskLog(pub PathBuf);

#[derive(Default)]
pub struct LoggedTask {
    pub ledgers: Vec<Ledger>,
    /// Oldest first. An unsaved one is a build folder that the jail was told not to ask about.
    pub saved: Vec<Entry>,
    pub rewrites: Vec<Rewrite>,
    /// Whether the ledgers have every change of the task's.
    pub is_complete: bool,
}

impl TaskLog {
    /// The link keeps the ledger for as long as the task needs it.
    pub fn add_ledger(&self, ledger: &Path, start: u64) -> io::Result<()> {
        let name = format!("{start}-{}", ledger.file_name().unwrap_or_default().display());
        fs::hard_link(ledger, self.0.join(name))
    }

    pub fn add_saved(&self, entry: &Entry) -> io::Result<()> {
        let mut bytes = Vec::new();
        entry.encode(&mut bytes);
        self.append(SAVED, &bytes)
    }

    pub fn add_rewrite(&self, rewrite: Rewrite) -> io::Result<()> {
        self.append(REWRITES, &serde_json::to_vec(&rewrite)?)
    }

    /// Marks the log as incomplete. If the marker cannot be written, as on a full disk, it removes the log,
    /// since a missing log counts as incomplete too.
    pub fn note_unsupervised(&self) {
        let _ = File::create(self.0.join(UNSUPERVISED)).map(drop).or_else(|_| fs::remove_dir_all(&self.0));
    }

    /// What cannot be read makes the log incomplete.
    pub fn read(&self) -> LoggedTask {
        let Ok(files) = self.0.read_dir() else { return LoggedTask::default() };
        let mut names =
            Vec::from_iter(files.flatten().filter_map(|file| file.file_name().into_string().ok()));
        // A ledger's name starts with the time at which its jail did.
        names.sort_by(|one, other| {
            one.split_once('-').map(|it| it.1).cmp(&other.split_once('-').map(|it| it.1))
        });
        let read = |name: &String| {
            let start = name.split_once('-')?.0.parse().ok()?;
            Some(File::open(self.0.join(name)).and_then(|file| Ledger::read_tracked(&file, start)))
        };
        let ledgers = Vec::from_iter(names.iter().filter_map(read).map(Result::unwrap_or_default));
        let [saved, rewrites] = [SAVED, REWRITES].map(|name| fs::read(self.0.join(name)).unwrap_or_default());
        let mut saved = saved.as_slice();
        LoggedTask {
            is_complete: ledgers.iter().all(|it| it.is_complete)
                && !names.iter().any(|it| it == UNSUPERVISED),
            ledgers,
            saved: std::iter::from_fn(|| Entry::decode(&mut saved)).collect(),
            rewrites: serde_json::Deserializer::from_slice(&rewrites)
                .into_iter()
                .map_while(Result::ok)
                .collect(),
        }
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(self.0.join(name))?;
        let length = file.metadata()?.len();
        file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
    }
}
