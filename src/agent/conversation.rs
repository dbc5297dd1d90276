//! What the model has been told. Only entries change it, so replaying them rebuilds it.

use std::path::PathBuf;

use anyhow::Result;

use super::entry::{GivenGrant, SessionEntry, Task};
use super::session_file::{SessionFile, SessionHeader};
use crate::config::Secrets;
use crate::provider::{Message, ToolResult};
use crate::toolbox::skills::SkillRestriction;

const NO_RESULT: &str =
    "Error: autohand ended before this call had a result. It may have run in part, in full or not at all.";

#[derive(Default)]
pub struct Conversation {
    messages: Vec<Message>,
    /// The text of each task. Compaction leaves these as they are.
    requests: Vec<String>,
    /// Where each request is among the messages, unless a summary has replaced it.
    starts: Vec<Option<usize>>,
    restrictions: Vec<SkillRestriction>,
    grants: Vec<GivenGrant>,
    /// How many of the grants came before the last restriction.
    narrowed_grants: usize,
    /// The last reply's calls that have no result yet.
    open_calls: Vec<String>,
    session_file: Option<SessionFile>,
}

impl Conversation {
    pub fn new(session_file: Option<SessionFile>) -> Self {
        Self { session_file, ..Self::default() }
    }

    pub fn resume(path: PathBuf, secrets: &Secrets) -> Result<(Self, SessionHeader)> {
        let mut conversation = Self::default();
        let (session_file, header) = SessionFile::resume(path, secrets, |entry| conversation.apply(entry))?;
        conversation.close_calls();
        Ok((Self { session_file: Some(session_file), ..conversation }, header))
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn restrictions(&self) -> &[SkillRestriction] {
        &self.restrictions
    }

    /// Those from before the last restriction, and those from after it.
    pub fn grants(&self) -> (&[GivenGrant], &[GivenGrant]) {
        self.grants.split_at(if self.restrictions.is_empty() {
            self.grants.len()
        } else {
            self.narrowed_grants
        })
    }

    /// Takes over what `earlier` has done to the jail, which outlasts it.
    pub fn inherit(&mut self, earlier: &Self) -> Result<()> {
        let (before, after) = earlier.grants();
        let [before, after] = [before, after].map(|grants| grants.iter().cloned().map(SessionEntry::Grant));
        let restrictions = earlier.restrictions.iter().cloned().map(SessionEntry::Skill);
        before.chain(restrictions).chain(after).try_for_each(|entry| self.record(entry))
    }

    pub fn requests(&self) -> &[String] {
        &self.requests
    }

    /// With what came along, such as piped input, unless a summary has replaced that.
    pub fn requests_as_sent(&self) -> impl Iterator<Item = &str> {
        self.requests.iter().zip(&self.starts).map(|(request, start)| {
            match start.and_then(|start| self.messages.get(start)) {
                Some(Message::User(sent)) => sent.as_str(),
                _ => request,
            }
        })
    }

    /// Whether the latest request is among the last `count` messages.
    pub fn has_request_in_last(&self, count: usize) -> bool {
        self.starts.last().copied().flatten().is_some_and(|start| start + count >= self.messages.len())
    }

    pub fn can_rewind_to(&self, task: usize) -> bool {
        matches!(self.starts.get(task), Some(Some(_)))
    }

    /// Applies the entry only if it was saved, so that the file and the memory never differ.
    pub fn record(&mut self, entry: SessionEntry) -> Result<()> {
        self.session_file.iter_mut().try_for_each(|session_file| session_file.append(&entry))?;
        self.apply(entry);
        Ok(())
    }

    fn apply(&mut self, entry: SessionEntry) {
        if !matches!(entry, SessionEntry::Result(_) | SessionEntry::Name { .. } | SessionEntry::Skill(_)) {
            self.close_calls();
        }
        match entry {
            SessionEntry::Name { .. } => {}
            SessionEntry::Skill(restriction) => {
                self.restrictions.push(restriction);
                self.narrowed_grants = self.grants.len();
            }
            SessionEntry::Grant(grant) => self.grants.push(grant),
            SessionEntry::Image(image) => self.messages.push(Message::Image(image)),
            SessionEntry::Note { text } => self.messages.push(Message::User(format!("[autohand: {text}]"))),
            SessionEntry::Task { task: Task { text, input, skills, images }, .. } => {
                let skills = skills.map(|skills| format!("\n\n{skills}")).unwrap_or_default();
                let input = input.map(|input| format!("\n\n<stdin>\n{input}\n</stdin>")).unwrap_or_default();
                self.starts.push(Some(self.messages.len()));
                self.messages.push(Message::User(format!("{text}{skills}{input}")));
                self.messages.extend(images.into_iter().map(Message::Image));
                self.requests.push(text);
            }
            SessionEntry::Rewind { task } => {
                if let Some(&Some(start)) = self.starts.get(task) {
                    self.messages.truncate(start);
                    self.requests.truncate(task);
                    self.starts.truncate(task);
                }
            }
            SessionEntry::Reply(reply) => {
                self.open_calls = reply.calls.iter().map(|call| call.id.clone()).collect();
                self.messages.push(Message::Assistant(reply));
            }
            SessionEntry::Result(result) => {
                if self.open_calls.extract_if(.., |id| *id == result.call_id).count() > 0 {
                    self.messages.push(Message::ToolResult(result));
                }
            }
            SessionEntry::Compaction { summary, kept } => {
                let mut cut = self.messages.len().saturating_sub(kept);
                cut +=
                    self.messages[cut..].iter().take_while(|it| matches!(it, Message::ToolResult(_))).count();
                self.messages.splice(..cut, [Message::User(summary)]);
                for start in &mut self.starts {
                    *start = start.and_then(|start| Some(start.checked_sub(cut)? + 1));
                }
                // The kept replies' token counts describe the conversation before compaction.
                for message in &mut self.messages {
                    if let Message::Assistant(reply) = message {
                        reply.usage = None;
                    }
                }
            }
        }
    }

    fn close_calls(&mut self) {
        let result =
            |call_id| Message::ToolResult(ToolResult { call_id, output: NO_RESULT.into(), failed: true });
        self.messages.extend(self.open_calls.drain(..).map(result));
    }
}
