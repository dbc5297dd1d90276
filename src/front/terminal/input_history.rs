//! The lines that were sent in a workspace's earlier sessions, one JSON string a line.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use crate::broker::store::project_folder;
use crate::config::Secrets;
use crate::session::{ConversationChoice, Settings};

const MAX_ENTRIES: usize = 500;
const MAX_ENTRY_BYTES: usize = 8 << 10;

pub struct InputHistory {
    /// `None` if nothing of this session is to be kept.
    file: Option<PathBuf>,
    secrets: Secrets,
}

impl InputHistory {
    pub fn of(settings: &Settings) -> Self {
        let is_kept = !matches!(settings.options.history, ConversationChoice::Unsaved);
        let folder =
            project_folder(&settings.options.host, &settings.workspace.root).ok().filter(|_| is_kept);
        Self { file: folder.map(|it| it.join("input-history.jsonl")), secrets: settings.secrets.clone() }
    }

    /// Oldest first. Also drops the oldest from the file, once there are twice too many.
    pub fn read(&self) -> Vec<String> {
        let text = self.file.iter().flat_map(std::fs::read_to_string).collect::<String>();
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        let latest = &lines[lines.len().saturating_sub(MAX_ENTRIES)..];
        if let Some(file) = self.file.as_ref().filter(|_| lines.len() > 2 * MAX_ENTRIES) {
            let _ = std::fs::write(file, latest.concat());
        }
        let mut entries = Vec::from_iter(latest.iter().flat_map(|line| serde_json::from_str(line)));
        entries.dedup();
        entries
    }

    pub fn add(&self, typed: &str) {
        let Some(file) = self.file.as_ref().filter(|_| typed.len() <= MAX_ENTRY_BYTES) else { return };
        let line = format!("{}\n", serde_json::Value::from(self.secrets.redact(typed)));
        let file = File::options().append(true).create(true).mode(0o600).open(file);
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }
}
