//! Gathers `AGENTS.md` and `CLAUDE.md` files and what they include, and the notes in memory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::includes::includes_in;
use crate::base::files::normalised;
use crate::base::host::Host;
use crate::protocol::{Observer, ToolError};
use crate::toolbox::permissions::Permissions;
use crate::tools::{Files, ToolContext, memory, worker};

const FILE_NAME: &str = "AGENTS.md";
const PROJECT_FILES: [&str; 4] = [FILE_NAME, "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const MAX_DEPTH: usize = 5;
const MAX_LOOKUPS: usize = 100;
const MAX_TOTAL_BYTES: usize = 128 << 10;

/// Who chose a path, and so where it may be opened.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    User,
    Repository,
}

#[derive(Clone, Copy, PartialEq)]
enum NoteKind {
    Instructions,
    /// The model may have written it, so its `@` references are not followed.
    Memory,
}

/// The user's file, and then the repository's from its root down to the current folder. Then the
/// user's memory, and the project's.
pub fn gather_instructions(
    host: &Host,
    permissions: &Permissions,
    context: ToolContext<'_>,
    observer: &mut dyn Observer,
) -> anyhow::Result<String> {
    let mut gatherer = Gatherer {
        host,
        permissions,
        context,
        observer,
        kind: NoteKind::Instructions,
        text: String::new(),
        seen: BTreeSet::new(),
        lookups: 0,
    };
    gatherer.add(&host.autohand_home.join(FILE_NAME), Author::User, 0)?;
    let workspace = context.workspace;
    let inner = workspace.cwd.ancestors().take_while(|folder| folder.starts_with(&workspace.root));
    for folder in inner.collect::<Vec<_>>().into_iter().rev() {
        // Each question to the jail takes a process, and most of these files are absent.
        for path in
            PROJECT_FILES.map(|name| folder.join(name)).iter().filter(|it| it.symlink_metadata().is_ok())
        {
            gatherer.add(path, Author::Repository, 0)?;
        }
    }

    gatherer.kind = NoteKind::Memory;
    let (users, projects) = (memory::user_folder(host), memory::project_folder(&workspace.root));
    let listed = match projects.symlink_metadata().ok().map(|_| Files(context).list_notes(&projects)) {
        Some(Err(ToolError::Fatal(error))) => return Err(error),
        listed => listed.and_then(Result::ok).unwrap_or_default(),
    };
    for (folder, names, author) in
        [(&users, worker::list_notes(&users), Author::User), (&projects, listed, Author::Repository)]
    {
        if names.len() > MAX_LOOKUPS {
            gatherer
                .observer
                .notice(&format!("only the first {MAX_LOOKUPS} files in {} are read", folder.display()));
        }
        for name in names.iter().take(MAX_LOOKUPS) {
            gatherer.add(&folder.join(name), author, 0)?;
        }
    }
    Ok(gatherer.text)
}

struct Gatherer<'a> {
    host: &'a Host,
    permissions: &'a Permissions,
    kind: NoteKind,
    context: ToolContext<'a>,
    observer: &'a mut dyn Observer,
    text: String,
    /// By real path, so that a cycle ends whatever it is spelled like.
    seen: BTreeSet<PathBuf>,
    lookups: usize,
}

impl Gatherer<'_> {
    /// Returns whether anything was found at `path`. A file that cannot be used gives a notice, not an
    /// error.
    fn add(&mut self, path: &Path, author: Author, depth: usize) -> anyhow::Result<bool> {
        match self.try_add(path, author, depth) {
            Ok(found) => Ok(found),
            Err(ToolError::Fatal(error)) => Err(error),
            Err(
                ToolError::Failed(reason) | ToolError::FileRequest(_, reason) | ToolError::Denied(reason),
            ) => {
                self.observer.notice(&format!("instructions left out: {reason}"));
                Ok(true)
            }
        }
    }

    fn try_add(&mut self, path: &Path, author: Author, depth: usize) -> Result<bool, ToolError> {
        // A file that the jail can change counts as the repository's, even if the user's file names it.
        let author = if author == Author::User && !self.context.broker.jail_can_change(path) {
            author
        } else {
            Author::Repository
        };
        let files = Files(self.context);
        let found = match author {
            Author::User => path.canonicalize().ok(),
            Author::Repository => files.find(path)?,
        };
        let Some(real) = found else { return Ok(false) };
        if self.seen.contains(&real) {
            return Ok(true);
        }
        let refusal = |reason: String| ToolError::Failed(format!("{}: {reason}", path.display()));
        if let Some(reason) =
            self.permissions.withholds(&normalised(path), &real, depth > 0).filter(|_| author != Author::User)
        {
            return Err(refusal(reason));
        }
        if depth > MAX_DEPTH {
            return Err(refusal(format!("includes go at most {MAX_DEPTH} deep")));
        }
        self.seen.insert(real.clone());
        let text = match author {
            Author::User => worker::read_whole(&real).map_err(|error| refusal(format!("{error:#}")))?,
            Author::Repository => files.read_whole(&real)?,
        };
        // Many projects keep the same text under two names.
        let text = text.trim().replace("\r\n", "\n");
        if self.kind == NoteKind::Instructions && depth == 0 && self.text.ends_with(&format!("\n\n{text}")) {
            return Ok(true);
        }
        if self.text.len() + text.len() > MAX_TOTAL_BYTES {
            return Err(refusal(format!("all files together may have {} KiB", MAX_TOTAL_BYTES >> 10)));
        }
        let heading = if self.kind == NoteKind::Memory {
            "Notes from earlier sessions, in"
        } else {
            "Instructions from"
        };
        self.text.push_str(&format!("\n\n# {heading} {}\n\n{}", real.display(), text));
        if self.kind == NoteKind::Memory {
            return Ok(true);
        }

        for include in includes_in(&text) {
            self.lookups += 1;
            if self.lookups > MAX_LOOKUPS {
                return Err(refusal(format!("only the first {MAX_LOOKUPS} `@` references are followed")));
            }
            let target = match include.path.strip_prefix("~/") {
                Some(rest) => self.host.home.join(rest),
                None => real.with_file_name(include.path),
            };
            if !self.add(&target, author, depth + 1).map_err(ToolError::Fatal)? && include.is_certain {
                let missing =
                    format!("{} includes {}, which is missing or hidden", real.display(), include.path);
                self.observer.notice(&missing);
            }
        }
        Ok(true)
    }
}
