//! What earlier sessions have left: their conversations, and the notes in memory.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::collection::{Documents, Listed};
use super::text::Layout;
use crate::base::files::FileStamp;
use crate::base::{digest, wildcard};
use crate::tools::worker::Definition;

/// The saved sessions. Those of other workspaces count as empty.
pub(super) struct Sessions<'a> {
    pub folder: PathBuf,
    pub workspace: &'a Path,
    /// The current session's id. It is left out, since the model has it in its context.
    pub current: &'a str,
}

#[derive(Default, Deserialize)]
struct Entry {
    r#type: String,
    workspace: Option<String>,
    text: Option<String>,
    /// Where a rewind goes back to.
    task: Option<usize>,
}

impl Sessions<'_> {
    /// A line for each of the file's, with what the user and the model said. Tool results may hold what only that
    /// session was granted, and a model that has read someone else's skill may repeat its instructions.
    fn conversation(&self, name: &str) -> std::io::Result<String> {
        let (mut text, mut task_starts, mut has_used_skill) = (String::new(), Vec::new(), false);
        for (index, line) in BufReader::new(File::open(self.folder.join(name))?).split(b'\n').enumerate() {
            let entry: Entry =
                serde_json::from_slice(crate::base::text::split_bom(&line?).1).unwrap_or_default();
            if index == 0 && entry.workspace.is_none_or(|its| *its != *self.workspace.to_string_lossy()) {
                break;
            }
            has_used_skill |= entry.r#type == "skill";
            if entry.r#type == "task" {
                task_starts.push(text.len());
            } else if let Some(task) = entry.task.filter(|task| *task < task_starts.len()) {
                let taken_back = text.split_off(task_starts[task]);
                text.extend(taken_back.matches('\n'));
                task_starts.truncate(task);
            }
            let speaker = match &*entry.r#type {
                "task" => Some("The user"),
                "reply" => Some("The agent").filter(|_| !has_used_skill),
                _ => None,
            };
            if let (Some(speaker), Some(said)) = (speaker, entry.text.filter(|said| !said.trim().is_empty()))
            {
                text.extend([speaker, ": ", &said.replace('\n', " ")]);
            }
            text.push('\n');
        }
        Ok(text)
    }
}

impl Documents for Sessions<'_> {
    const LAYOUT: Layout = Layout::Lines;

    fn list(&mut self) -> Result<Vec<Listed>> {
        let listed = |file: PathBuf| {
            let metadata = file
                .metadata()
                .ok()
                .filter(|it| it.is_file() && file.file_stem() != Some(self.current.as_ref()))?;
            let stamp = FileStamp::from(&metadata).if_settled().map(|stamp| stamp.number());
            Some(Listed { name: file.file_name()?.to_str()?.into(), stamp, bytes: metadata.len() })
        };
        Ok(wildcard::expand(&self.folder, "*.jsonl").into_iter().filter_map(listed).collect())
    }

    fn read(&mut self, names: &[&str]) -> Result<Vec<Result<String, String>>> {
        Ok(names.iter().map(|name| self.conversation(name).map_err(|error| error.to_string())).collect())
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

/// They are few and small, and have been read already.
pub(super) struct Notes(pub Vec<Definition>);

impl Documents for Notes {
    const LAYOUT: Layout = Layout::Lines;

    fn list(&mut self) -> Result<Vec<Listed>> {
        let listed = |(path, text): &Definition| {
            let text = text.as_ref().ok()?;
            Some(Listed {
                name: path.to_str()?.into(),
                stamp: Some(digest::number_of(text)),
                bytes: text.len() as u64,
            })
        };
        Ok(self.0.iter().filter_map(listed).collect())
    }

    fn read(&mut self, names: &[&str]) -> Result<Vec<Result<String, String>>> {
        let text_of = |name: &&str| {
            self.0.iter().find(|(path, _)| path == Path::new(name)).map(|(_, text)| text.clone())
        };
        Ok(names.iter().map(|name| text_of(name).unwrap_or(Err("it is gone".into()))).collect())
    }

    fn path_of(&self, name: &str) -> PathBuf {
        name.into()
    }
}
