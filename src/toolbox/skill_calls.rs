//! The calls that load a skill or run its script.

use super::permissions::{Action, Confinement};
use super::skills::run_script;
use super::{CallContext, Toolbox};
use crate::base::files::normalised;
use crate::protocol::{Outcome, Status, Tool, ToolError};
use crate::tools::{LoadSkill, RunSkill};

impl Toolbox {
    pub(super) fn load_skill(
        &mut self,
        load: &LoadSkill,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        self.approve(Action::Plain(Tool::LoadSkill), call)?;
        let (skill, file) =
            (self.skills.usable(&load.name).map_err(ToolError::failed)?, load.file.as_deref());
        let [named, real] =
            [&skill.folder, &skill.real_folder].map(|it| normalised(&it.join(file.unwrap_or("SKILL.md"))));
        if let Some(reason) = self.authorizer.permissions().withholds(&named, &real, file.is_some()) {
            return Err(ToolError::Denied(reason));
        }
        self.use_skill(&skill, call.context)?;
        self.skills.note_use(&skill);
        let text = self.skills.load(&skill, file, call.context.broker).map_err(ToolError::failed)?;
        Ok(Outcome::new(Status::Ok, text))
    }

    pub(super) fn run_skill(
        &mut self,
        run: &RunSkill,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let (skill, context) = (self.skills.usable(&run.name).map_err(ToolError::failed)?, call.context);
        // The script reaches only the domains that the user has approved for the skill.
        let confinement = Confinement { is_jailed: true, is_connected_outward: false };
        self.approve(Action::External(Tool::RunSkill.name(), confinement), call)?;
        let line = format!("skill run {} -- {} {}", skill.name, run.script, run.args.join(" "));
        self.hooks.check_command(&line, context, call.observer)?;
        self.use_skill(&skill, context)?;
        self.skills.note_use(&skill);
        run_script(&skill, run, context, &mut |lines| self.show(lines, call))
    }
}
