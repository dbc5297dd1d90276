//! Reads a folder of definitions: on the host if it is the user's alone, and otherwise through the jail.

use std::path::Path;

use anyhow::{Context, Result};

use super::worker::{self, Definition, Operation};
use super::{Files, ToolContext};
use crate::config::PathPattern;
use crate::protocol::ToolError;

/// The files below `folder` that have one of the `endings`. What the jail reads passes over the `withheld` paths.
pub fn definitions_in(
    folder: &Path,
    endings: &[&str],
    withheld: &[PathPattern],
    context: ToolContext<'_>,
) -> Vec<Definition> {
    let endings = Vec::from_iter(endings.iter().map(ToString::to_string));
    let through_jail = |path: &Path| -> Result<Vec<Definition>> {
        let operation = Operation::ReadDefinitions { endings: endings.clone() };
        let answer = Files(context).request(path, operation, withheld.to_vec(), None);
        Ok(serde_json::from_str(&answer.map_err(ToolError::into_error)?.output)?)
    };
    let is_exposed =
        |path: &Path| path.starts_with(&context.workspace.root) || context.broker.jail_can_change(path);
    if folder.symlink_metadata().is_err() {
        Vec::new()
    } else if is_exposed(folder) {
        through_jail(folder).unwrap_or_else(|error| vec![(folder.into(), Err(format!("{error:#}")))])
    } else {
        worker::texts_in(folder, &endings, &|path| match is_exposed(path) {
            true => {
                through_jail(path)?.pop().context("the jail cannot see it")?.1.map_err(anyhow::Error::msg)
            }
            false => worker::read_whole(path),
        })
    }
}
