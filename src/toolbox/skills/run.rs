//! `run_skill`: a skill's script, in a jail of its own.

use std::ffi::OsString;

use super::catalog::Skill;
use super::script::Script;
use crate::broker::{Place, Purpose, Reads};
use crate::protocol::{Outcome, ToolError};
use crate::tools::{RunSkill, RunningCommand, ToolContext};

pub fn run_script(
    skill: &Skill,
    call: &RunSkill,
    context: ToolContext<'_>,
    show: &mut dyn FnMut(&str),
) -> Result<Outcome, ToolError> {
    let words: Vec<OsString> = [&call.script].into_iter().chain(&call.args).map(Into::into).collect();
    let script = Script::prepare(skill, &words, context.broker).map_err(ToolError::failed)?;
    let broker = context.broker.start_beside(script.spec.clone()).map_err(ToolError::failed)?;
    let running = RunningCommand::exec(
        &broker,
        script.command.clone(),
        Purpose::Command(script.line.clone()),
        context.workspace.cwd.clone(),
        Place::Jail,
        Reads::Native,
    )?;
    let request = running.request;
    let outcome = running.finish(context, None, show)?;
    context.broker.pass_on(broker.settle(request, &outcome.output));
    let notices = [script.notices, broker.close()].concat();
    // The request belongs to the script's broker, so the session's broker must not settle it.
    Ok(Outcome { notices, request: None, ..outcome })
}
