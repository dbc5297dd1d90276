//! Notes that outlast a session: Markdown files in the user's `memory/` and the project's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::worker::{self, Definition, Operation};
use super::{Files, ToolContext, definitions_in};
use crate::base::host::Host;
use crate::broker::Broker;
use crate::config::PathPattern;
use crate::protocol::ToolError;

/// The one file of each folder that the model adds to.
pub const FILE_NAME: &str = "MEMORY.md";
const FOLDER: &str = "memory";
const MAX_FACT_CHARS: usize = 1000;

pub fn user_folder(host: &Host) -> PathBuf {
    host.autohand_home.join(FOLDER)
}

/// This folder is in the workspace, so only the jail reads and writes it.
pub fn project_folder(workspace: &Path) -> PathBuf {
    workspace.join(".autohand").join(FOLDER)
}

/// One list item, so that a fact can neither pass for a heading nor hide from the user who reads the file.
pub fn line_for(fact: &str) -> Result<String, String> {
    let fact = crate::base::text::inert(&fact.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    match fact.chars().count() {
        1..=MAX_FACT_CHARS => Ok(format!("- {fact}")),
        _ => Err(format!("`fact` must have from 1 to {MAX_FACT_CHARS} characters")),
    }
}

pub fn save_for_user(broker: &Broker, line: &str) -> Result<String> {
    let host = broker.spec().host();
    let path = user_folder(host).join(FILE_NAME);
    let save = || {
        ensure!(!broker.jail_can_change(&path), "it leads into a folder that the sandbox can write");
        host.private_folder(FOLDER)?;
        worker::add_note(&path, line)
    };
    save().with_context(|| format!("cannot add to {}", path.display()))
}

/// The user's files, and then the project's.
pub fn files(withheld: &[PathPattern], context: ToolContext<'_>) -> Vec<Definition> {
    let folders = [user_folder(context.broker.spec().host()), project_folder(&context.workspace.root)];
    folders.iter().flat_map(|folder| definitions_in(folder, &["md"], withheld, context)).collect()
}

/// A line of a file in memory.
#[derive(Clone)]
pub struct Note {
    pub file: PathBuf,
    pub line: String,
    /// How many lines before it are the same.
    earlier: usize,
}

impl Note {
    pub fn all_in(file: &Path, text: &str) -> Vec<Self> {
        let mut counts = HashMap::<&str, usize>::new();
        let note = |line| {
            let earlier = *counts.entry(line).and_modify(|count| *count += 1).or_default();
            Self { file: file.into(), line: line.into(), earlier }
        };
        text.lines().filter(|line| !line.trim().is_empty()).map(note).collect()
    }

    /// What makes it a list item or a heading, and its words.
    pub fn parts(&self) -> (&str, &str) {
        let marks = self.line.len() - self.line.trim_start_matches([' ', '\t', '#', '-', '*']).len();
        self.line.split_at(self.line[..marks].trim_end_matches(['#', '-', '*']).len())
    }

    /// For the user: replaces its words with `fact`, or removes it.
    pub fn change(&self, fact: Option<&str>, context: ToolContext<'_>) -> Result<()> {
        let Self { file, line, earlier } = self;
        let new = fact.map(line_for).transpose().map_err(anyhow::Error::msg)?;
        let new = new.map(|item| item.replacen("- ", self.parts().0, 1));
        if file.starts_with(&context.workspace.root) || context.broker.jail_can_change(file) {
            let operation = Operation::ChangeNote { old: line.clone(), earlier: *earlier, new };
            let answer = Files(context).request(file, operation, Vec::new(), Some(file));
            return answer.map(drop).map_err(ToolError::into_error);
        }
        worker::change_note(file, line, *earlier, new.as_deref())
            .map(drop)
            .with_context(|| format!("cannot change {}", file.display()))
    }
}
