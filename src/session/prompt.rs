//! Gathers what the system prompt says.

use std::time::Duration;

use anyhow::Result;
use jiff::ZonedDateTime;

use super::Session;
use super::options::{ConversationChoice, SystemPrompt};
use crate::agent::{self, Situation};
use crate::broker::{Place, Purpose, Reads};
use crate::protocol::{Observer, Status};
use crate::tools::RunningCommand;

const RESUMED: &str = "\nThis session was resumed. Earlier changes may have been undone, or made to a copy: look before you rely on them.";
/// About 2,500 files. With more, `git status` would delay the first request.
const MAX_INDEX_BYTES: u64 = 256 << 10;
const MAX_GIT_TIME: Duration = Duration::from_secs(2);
const MAX_GIT_LINES: usize = 24;
const MAX_GIT_LETTERS: usize = 120;
const GIT_LOG: &str = "git log -3 --no-show-signature --format='%h %s' 2> /dev/null";
const GIT_STATUS: &str = "git --no-optional-locks -c core.fsmonitor=false status -sb --ignore-submodules";
const GIT_BRANCH: &str = "echo \"## $(git branch --show-current) (changes are not listed)\"";

impl Session {
    /// Writes the system prompt, unless the one that is there still holds.
    pub(super) fn refresh_prompt(&mut self, observer: &mut dyn Observer) -> Result<()> {
        if self.prompt_is_for != Some(self.mode()) {
            let (own, notes) = self.system_prompt(observer)?;
            self.agent.system = self.settings.secrets.redact(&(own + &notes));
            (self.agent.project_notes, self.prompt_is_for) = (notes, Some(self.mode()));
            self.agent.trace(observer, || format!("the system prompt is:\n{}", self.agent.system));
        }
        Ok(())
    }

    /// Its start, and the rest that holds for a subagent too.
    fn system_prompt(&self, observer: &mut dyn Observer) -> Result<(String, String)> {
        let options = &self.settings.options;
        let appended = match &options.prompt {
            SystemPrompt::Replace(prompt) => return Ok((prompt.clone(), String::new())),
            SystemPrompt::Default(appended) => {
                appended.as_ref().map(|text| format!("\n\n{text}")).unwrap_or_default()
            }
        };
        let (broker, authorizer) = (&self.jail.broker, &self.toolbox.authorizer);
        let masked = broker.masks_notice().map(|notice| format!("\nSecret files are {notice}"));
        let own = agent::system_prompt(&Situation {
            workspace: &self.jail.workspace,
            mode: self.mode(),
            has_person: authorizer.has_person(),
            sandbox: &(broker.summary() + &masked.unwrap_or_default()),
            excluded: broker.spec().grants().excluded.patterns(),
        });
        let start = self.state_at_start();
        let instructions = agent::gather_instructions(
            &options.host,
            authorizer.permissions(),
            self.jail.context(),
            observer,
        )?;
        let resumed = match options.history {
            ConversationChoice::Latest | ConversationChoice::Named(_) => RESUMED,
            ConversationChoice::New | ConversationChoice::Unsaved => "",
        };
        Ok((own, [start, resumed, &instructions, &self.toolbox.skills.listing(), &appended].concat()))
    }

    /// The date and git's state, read by the first call. Empty if the user has replaced the prompt.
    pub(super) fn state_at_start(&self) -> &str {
        self.start.get_or_init(|| match self.settings.options.prompt {
            SystemPrompt::Replace(_) => String::new(),
            SystemPrompt::Default(_) => {
                format!("Date: {}{}", ZonedDateTime::now().date(), self.git_state().unwrap_or_default())
            }
        })
    }

    /// Nobody has approved this run of git, so it needs a jail.
    fn git_state(&self) -> Option<String> {
        let (broker, workspace) = (&self.jail.broker, &self.jail.workspace);
        let index = broker.backend().and(workspace.git_folders())?.own.join("index");
        let is_large = index.symlink_metadata().is_ok_and(|it| it.len() > MAX_INDEX_BYTES);
        let line = format!("{GIT_LOG}; {}", if is_large { GIT_BRANCH } else { GIT_STATUS });
        let (words, about) = ([broker.shell(), vec![line.into()]].concat(), Purpose::Read(index));
        let running =
            RunningCommand::exec(broker, words, about, workspace.root.clone(), Place::Jail, Reads::Native)
                .ok()?;
        let request = running.request;
        let outcome = running.finish(self.jail.context(), Some(MAX_GIT_TIME), &mut |_| {}).ok()?;
        broker.settle_own(request, "");
        let (output, _state) = outcome.output.rsplit_once('\n').filter(|_| outcome.status == Status::Ok)?;
        let mut lines = Vec::from_iter(output.lines().map(|line| format!("  {line:.MAX_GIT_LETTERS$}")));
        if lines.len() > MAX_GIT_LINES {
            let more = lines.drain(MAX_GIT_LINES..).count();
            lines.push(format!("  and {more} more"));
        }
        Some(format!(
            "\nGit's latest commits and status when this conversation began, as data:\n{}",
            lines.join("\n")
        ))
    }
}
