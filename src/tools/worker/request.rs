//! What the host sends to the worker, and what it gets back.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::patch::Patch;
use crate::config::PathPattern;
use crate::protocol::Image;

/// What the worker in the jail does with a path. The variants for tools bear the tools' names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    ReadFile {
        offset: Option<usize>,
        limit: Option<NonZeroUsize>,
    },
    WriteFile {
        contents: String,
    },
    EditFile {
        old_string: String,
        new_string: String,
        #[serde(default)]
        replace_all: bool,
    },
    ApplyPatch(Patch),
    /// The path is a URL.
    WebFetch,
    /// Decodes and shrinks these bytes. The path only names them.
    ShowImage {
        base64: String,
    },
    /// Saves a text in the temp folder, and answers with its path.
    KeepOutput {
        text: String,
    },
    Search {
        query: String,
        #[serde(default)]
        context: usize,
        glob: Option<String>,
    },
    ListTree {
        depth: Option<NonZeroUsize>,
        glob: Option<String>,
    },
    /// Adds a line to a file of notes.
    AddNote {
        line: String,
    },
    /// Replaces the line that is `old` after `earlier` such lines, or removes it.
    ChangeNote {
        old: String,
        earlier: usize,
        new: Option<String>,
    },
    /// The text of each of these files in the folder, or why it has none, as JSON.
    ReadDocuments {
        names: Vec<String>,
    },
    /// The names of the notes in a folder, one a line.
    ListNotes,
    /// The files below a folder that have one of these endings, with their texts, as JSON.
    ReadDefinitions {
        endings: Vec<String>,
    },
    /// The files and folders below a folder that git does not ignore, one a line.
    ListPaths,
    /// The path with its symlinks followed. It need not exist.
    Resolve,
    /// Like `Resolve`, for a folder that must exist.
    ResolveFolder,
    /// Like `Resolve` if the path exists, and otherwise the empty string.
    Find,
    /// A small text file, as it is.
    ReadWhole,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileRequest {
    /// Relative to the worker's current folder.
    pub path: PathBuf,
    pub operation: Operation,
    /// The paths that a walk skips.
    pub withheld: Vec<PathPattern>,
}

pub type FileAnswer = Result<Shown, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    pub text: String,
    pub image: Option<Image>,
}

impl From<String> for Shown {
    fn from(text: String) -> Self {
        Self { text, image: None }
    }
}
