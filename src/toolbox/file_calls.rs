//! The calls that read or write a file.

use std::path::{Path, PathBuf};

use super::permissions::Action;
use super::{CallContext, Reporting, Toolbox};
use crate::base::files::normalised;
use crate::protocol::{Detail, Event, Outcome, Tool, ToolError};
use crate::tools::{Files, Operation};

impl Toolbox {
    pub(super) fn use_file(
        &mut self,
        tool: Tool,
        path: &Path,
        operation: Operation,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let resolved = self.approve_file(tool, path, call)?;
        let (withheld, written) =
            (self.authorizer.permissions().withheld_from(tool), tool.writes().then_some(&*resolved));
        self.read_ahead
            .remove(&call.written.id)
            .unwrap_or_else(|| Files(call.context).request(path, operation, withheld, written))
    }

    /// Returns where `path` leads, as far as that matters.
    pub(super) fn approve_file(
        &mut self,
        tool: Tool,
        path: &Path,
        call: &mut CallContext<'_>,
    ) -> Result<PathBuf, ToolError> {
        let files = Files(call.context);
        let named = normalised(&call.context.workspace.cwd.join(path));
        let reads = matches!(tool, Tool::ReadFile | Tool::Search);
        let may_be_skill = reads
            && self.skills.catalog.all().any(|skill| call.context.broker.jail_can_change(&skill.folder));
        let resolved = if self.authorizer.permissions().needs_real_path(tool) || may_be_skill {
            files.resolve(path)?
        } else {
            named.clone()
        };
        if self.reporting == Reporting::LiveOutputAndPreviews && tool == Tool::WriteFile {
            let old = files.find(path).and_then(|found| found.map(|_| files.read_whole(path)).transpose());
            let old = match old {
                Ok(old) => Ok(self.secrets.redact(&old.unwrap_or_default())),
                Err(fatal @ ToolError::Fatal(_)) => return Err(fatal),
                Err(other) => Err(other.into_error().to_string()),
            };
            call.observer.observe(Event::Detail(Detail::Replacing(old)));
        }
        self.approve(Action::File { tool, named: &named, resolved: &resolved }, call)?;
        // Reading or searching a skill's files restricts the session just as loading the skill does.
        match self.skills.holding([&named, &resolved], call.context.broker).filter(|_| reads) {
            Some(Ok(skill)) => self.use_skill(&skill, call.context)?,
            Some(Err(restriction)) => self.use_untrusted(restriction, call.context)?,
            None => {}
        }
        Ok(resolved)
    }
}
