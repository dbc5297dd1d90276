//! The files and skills that a user can name in a request. Files that the repository may have supplied are
//! read through the jail.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::Session;
use crate::agent::{Task, includes_in};
use crate::base::files::normalised;
use crate::base::stop::Stopped;
use crate::protocol::{Detail, Draft, Event, Observer, Outcome, Status, Tool, ToolError};
use crate::toolbox::skills::Catalog;
use crate::toolbox::skills::file_ops::SkillFiles;
use crate::tools::Files;

const MAX_MENTIONS: usize = 20;
const MAX_PATHS_OF_A_FOLDER: usize = 500;

impl Session {
    /// The paths below `folder`, as many as fit in one answer from the jail.
    pub fn paths(&self, folder: &str) -> Result<Vec<String>> {
        let withheld = self.toolbox.authorizer.permissions().withheld_from(Tool::Search);
        Files(self.jail.context()).list_paths(Path::new(folder), withheld).map_err(ToolError::into_error)
    }

    /// Reads the folders again, so that a skill installed a moment ago is found.
    pub fn skills(&self) -> Catalog {
        Catalog::discover(&self.settings.options.host, SkillFiles(Some(&self.jail.broker)))
    }

    /// The request, with its pasted images and what it names with `@`.
    pub fn task_from(&self, draft: Draft, observer: &mut dyn Observer) -> Result<Task> {
        let (mut task, mut inputs) = (Task::from(&*draft.text), Vec::from_iter(draft.input.clone()));
        let mut attached = self.mentioned_files(&draft, observer)?;
        for (name, bytes) in draft.images {
            match Files(self.jail.context()).show_image(&name, &bytes).map_err(ToolError::into_error) {
                Ok(shown) => attached.push((name, shown)),
                Err(error) if error.is::<Stopped>() => return Err(error),
                Err(error) => observer.notice(&format!("{name} is not attached: {error:#}")),
            }
        }
        for (name, Outcome { output, image, .. }) in attached {
            match image {
                Some(image) => task.images.push(image),
                None => inputs.push(format!(
                    "<file path={name:?}>\n{}\n</file>",
                    self.settings.secrets.redact(output.trim_end())
                )),
            }
            observer.observe(Event::Detail(Detail::Attached(name)));
        }
        Ok(Task { input: (!inputs.is_empty()).then(|| inputs.join("\n")), ..task })
    }

    /// Each file or folder that the draft names with `@path` or `@"a path"`, and what it holds.
    fn mentioned_files(&self, draft: &Draft, observer: &mut dyn Observer) -> Result<Vec<(String, Outcome)>> {
        let (text, listed) = (&*draft.text, draft.files.iter().map(String::as_str));
        let quoted = text.split("@\"").skip(1).filter_map(|rest| Some(rest.split_once('"')?.0));
        let bare = includes_in(text).into_iter().map(|it| it.path).filter(|path| !path.starts_with('"'));
        let mut seen = BTreeSet::new();
        let names: Vec<&str> = listed.chain(bare).chain(quoted).filter(|name| seen.insert(*name)).collect();
        if names.len() > MAX_MENTIONS {
            observer.notice(&format!("only the first {MAX_MENTIONS} `@` references are followed"));
        }
        let mut found = Vec::new();
        for name in names.into_iter().take(MAX_MENTIONS) {
            let path = self.settings.options.host.expand(name);
            let withheld = self.toolbox.authorizer.permissions().withheld_from(Tool::Search);
            let read = |files: Files<'_>| match name.ends_with('/') {
                true => files.list_paths(&path, withheld).map(|all| {
                    Outcome::new(Status::Ok, all[..all.len().min(MAX_PATHS_OF_A_FOLDER)].join("\n"))
                }),
                false => files.read_start(&path),
            };
            match self.read_jailed(&path, read) {
                Ok(Some(shown)) => found.push((name.into(), shown)),
                // A name without `/` or `.` may be a person or a decorator, so it gets no notice.
                Ok(None) if name.contains(['/', '.']) => observer
                    .notice(&format!("@{name} is not attached: it is missing, or hidden from the jail")),
                Ok(None) => {}
                Err(error) if error.is::<Stopped>() => return Err(error),
                Err(error) => observer.notice(&format!("@{name} is not attached: {error:#}")),
            }
        }
        Ok(found)
    }

    /// `None` if the jail sees nothing at `path`.
    fn read_jailed<T>(
        &self,
        path: &Path,
        read: impl FnOnce(Files<'_>) -> Result<T, ToolError>,
    ) -> Result<Option<T>> {
        let files = Files(self.jail.context());
        let Some(real) = files.find(path).map_err(ToolError::into_error)? else { return Ok(None) };
        let named = normalised(&self.jail.workspace.cwd.join(path));
        if let Some(reason) = self.toolbox.authorizer.permissions().withholds(&named, &real, true) {
            bail!(reason);
        }
        read(files).map(Some).map_err(ToolError::into_error)
    }
}
