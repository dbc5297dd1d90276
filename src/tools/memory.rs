//! Notes that outlast a session: Markdown files in the user's `memory/` and the project's.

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

/// For the user: replaces the line `old` with `fact`, or removes it.
pub fn change(file: &Path, old: &str, fact: Option<&str>, context: ToolContext<'_>) -> Result<()> {
    let new = fact.map(line_for).transpose().map_err(anyhow::Error::msg)?;
    if file.starts_with(&context.workspace.root) || context.broker.jail_can_change(file) {
        let operation = Operation::ChangeNote { old: old.into(), new };
        return Files(context)
            .request(file, operation, Vec::new(), Some(file))
            .map(drop)
            .map_err(ToolError::into_error);
    }
    worker::change_note(file, old, new.as_deref())
        .map(drop)
        .with_context(|| format!("cannot change {}", file.display()))
}
