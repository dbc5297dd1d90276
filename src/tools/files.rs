//! The host's end of a file request. The worker shares the jail with the model's commands, so its
//! answer is bounded in size and time, and the host opens no path that it names.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::capture::Capture;
use super::command::{GRACE, describe, wait};
use super::context::ToolContext;
use super::worker::{self, Operation};
use crate::base::files::normalised;
use crate::broker::{Place, Program, Purpose, Reads, Request, Spawned, Stream, Streams};
use crate::config::PathPattern;
use crate::protocol::{Outcome, Status, Tool, ToolError};

/// Enough for the worker's largest answer, which is a batch of documents.
const MAX_ANSWER_BYTES: usize = 48 << 20;
/// The worker gives up on a download sooner. This also covers turning the page into text.
const MAX_FETCH_TIME: Duration = Duration::from_secs(45);
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Files<'a>(pub ToolContext<'a>);

impl Files<'_> {
    /// Where `path` really leads, if the jail sees anything there.
    pub fn find(self, path: &Path) -> Result<Option<PathBuf>, ToolError> {
        Ok(Some(self.ask(path, Operation::Find)?).filter(|found| !found.is_empty()).map(PathBuf::from))
    }

    pub fn read_whole(self, path: &Path) -> Result<String, ToolError> {
        self.ask(path, Operation::ReadWhole)
    }

    pub fn list_notes(self, folder: &Path) -> Result<Vec<String>, ToolError> {
        Ok(self.ask(folder, Operation::ListNotes)?.lines().map(String::from).collect())
    }

    /// Folders end in a slash.
    pub fn list_paths(self, folder: &Path, withheld: Vec<PathPattern>) -> Result<Vec<String>, ToolError> {
        Ok(self
            .request(folder, Operation::ListPaths, withheld, None)?
            .output
            .lines()
            .map(String::from)
            .collect())
    }

    /// The start of a file, as `read_file` shows it.
    pub fn read_start(self, path: &Path) -> Result<Outcome, ToolError> {
        self.request(path, Operation::ReadFile { offset: None, limit: None }, Vec::new(), None)
    }

    pub fn show_image(self, name: &str, bytes: &[u8]) -> Result<Outcome, ToolError> {
        self.request(
            name.as_ref(),
            Operation::ShowImage { base64: BASE64_STANDARD.encode(bytes) },
            Vec::new(),
            None,
        )
    }

    pub fn fetch(self, url: &str) -> Result<Outcome, ToolError> {
        let context = ToolContext { time_limit: self.0.time_limit.min(MAX_FETCH_TIME), ..self.0 };
        Files(context).request(url.trim().as_ref(), Operation::WebFetch, Vec::new(), None)
    }

    /// Saves `text` in the jail's temp folder, and returns the file's path there.
    pub fn keep(self, text: String) -> Result<String, ToolError> {
        self.ask(Path::new(""), Operation::KeepOutput { text })
    }

    pub fn resolve(self, path: &Path) -> Result<PathBuf, ToolError> {
        Ok(normalised(self.ask(path, Operation::Resolve)?.as_ref()))
    }

    pub fn resolve_folder(self, path: &Path) -> Result<PathBuf, ToolError> {
        Ok(normalised(self.ask(path, Operation::ResolveFolder)?.as_ref()))
    }

    fn ask(self, path: &Path, operation: Operation) -> Result<String, ToolError> {
        Ok(self.request(path, operation, Vec::new(), None)?.output)
    }

    /// `written` is the file that the operation changes, if any.
    pub fn request(
        self,
        path: &Path,
        operation: Operation,
        withheld: Vec<PathPattern>,
        written: Option<&Path>,
    ) -> Result<Outcome, ToolError> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(ToolError::Failed(format!("the path is longer than {MAX_PATH_BYTES} bytes")));
        }
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let request = worker::FileRequest { path: path.into(), operation, withheld };
        // A search opens too many files to be stopped at each.
        if matches!(request.operation, Operation::Search { .. }) && self.is_in_worktree(path) {
            match self.send(&request, None, Reads::Checked) {
                Err(ToolError::FileRequest(_, reason)) if reason.ends_with(worker::CANNOT_CHECK) => {}
                answer => return answer,
            }
        }
        self.send(&request, written, Reads::Native)
    }

    fn is_in_worktree(self, path: &Path) -> bool {
        let path = normalised(&self.0.workspace.cwd.join(path));
        path.strip_prefix(&self.0.workspace.root).is_ok_and(|inner| !inner.iter().any(|name| name == ".git"))
    }

    fn send(
        self,
        request: &worker::FileRequest,
        written: Option<&Path>,
        reads: Reads,
    ) -> Result<Outcome, ToolError> {
        let ToolContext { broker, workspace, stop, time_limit } = self.0;
        let about = match (written, &request.operation) {
            (Some(path), _) => Purpose::Write(path.into()),
            (None, Operation::WebFetch) => Purpose::Command(format!(
                "{} {}",
                Tool::WebFetch,
                shlex::try_quote(&request.path.to_string_lossy()).unwrap_or_default()
            )),
            (None, _) => Purpose::Read(request.path.clone()),
        };
        let request = serde_json::to_vec(request).map_err(io::Error::from)?;
        let (stdin, mut feed) = io::pipe()?;
        let (answer, stdout) = Capture::start(MAX_ANSWER_BYTES)?;
        // On a thread, since a worker that never reads must not hold up the clock.
        std::thread::Builder::new().spawn(move || feed.write_all(&request))?;
        let Spawned { id, process } = broker.spawn(Request {
            program: Program::Builtin(worker::NAME.into(), Vec::new()),
            directory: workspace.cwd.clone(),
            place: Place::Jail,
            streams: Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: Stream::Null },
            about,
            reads,
        })?;

        let exit = wait(&process, stop, time_limit, &mut || {}).inspect_err(|_| {
            // An edit that is cut off would leave its temp file behind.
            if written.is_some() {
                _ = process.wait(GRACE);
            }
            process.kill_tree();
        })?;
        let exit =
            exit.ok_or_else(|| ToolError::Failed(format!("timed out after {} s", time_limit.as_secs())))?;
        match serde_json::from_str::<worker::FileAnswer>(&answer.take()) {
            Ok(Ok(worker::Shown { text, image })) => {
                Ok(Outcome { request: Some(id), image, ..Outcome::new(Status::Ok, text) })
            }
            Ok(Err(reason)) => Err(ToolError::FileRequest(id, reason)),
            Err(_) => Err(ToolError::Failed(format!("the file tool gave no answer ({})", describe(exit)))),
        }
    }
}
