//! Watches the files that commands have open for writing, to note the version that each has when it is closed.

use std::path::Path;
use std::time::Duration;

use rustix::fs::FileType;

use super::caller::Caller;
use super::resolve::FileFacts;
use super::rules::Rules;
use super::state::Supervisor;

/// Whoever writes a file within this time of the jail's close can be taken for the jail.
const MAX_POLL_MILLISECONDS: u64 = 20;

impl Supervisor {
    /// The caller has just opened the file at `path` for writing.
    pub(super) fn follow_writer(
        &'static self,
        rules: &mut Rules,
        caller: &Caller,
        path: &Path,
        facts: FileFacts,
    ) {
        if facts.kind == FileType::RegularFile {
            rules.ledger.follow_writer(caller, path, facts);
        }
        self.follow_secret_writer(rules, caller, path, facts);
    }

    /// The caller has just given the file the name `path`, and may have it open for writing.
    pub(super) fn follow_secret_writer(
        &'static self,
        rules: &mut Rules,
        caller: &Caller,
        path: &Path,
        facts: FileFacts,
    ) {
        if facts.kind == FileType::RegularFile {
            rules.secrets.follow_writer(caller, path, facts);
        }
        if !rules.is_polled && rules.has_open_files() {
            rules.is_polled = std::thread::Builder::new().spawn(|| self.poll_writers()).is_ok();
        }
    }

    fn poll_writers(&self) {
        for milliseconds in 1.. {
            std::thread::sleep(Duration::from_millis(milliseconds.min(MAX_POLL_MILLISECONDS)));
            let mut rules = self.rules_mut();
            rules.secrets.note_closed();
            rules.ledger.note_closed();
            if !rules.has_open_files() {
                rules.is_polled = false;
                return;
            }
        }
    }
}

impl Rules {
    fn has_open_files(&self) -> bool {
        self.secrets.has_open_files() || self.ledger.has_open_files()
    }
}
