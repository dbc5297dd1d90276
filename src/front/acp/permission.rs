//! Puts the session's questions as `session/request_permission`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::verbatim;
use super::updates::Updates;
use crate::base::stop::Stop;
use crate::base::text::inert;
use crate::broker::Askers;
use crate::broker::host_git::{GitAnswer, GitQuestion};
use crate::config::Mode;
use crate::front::questions::{Prompter, Question, Subject, lasting, once};
use crate::front::terminal::call_as_text;
use crate::protocol::UserQuestion;

impl Updates {
    /// A host that is not allowed is offered as a grant, after its denial.
    pub fn askers(&self) -> Askers {
        let updates = self.clone();
        let git = move |question: GitQuestion, is_awaited: &dyn Fn() -> bool| {
            if updates.state().mode == Mode::Unrestricted.to_string() {
                return GitAnswer::NotAsked;
            }
            let mut choices =
                Vec::from_iter(question.is_push().then(|| once("yes", "yes, once", GitAnswer::Once)));
            let for_session =
                |what| lasting("session", format!("yes, for the session: {what}"), GitAnswer::Session);
            choices.extend(question.lasting.as_ref().map(for_session));
            let verb = if question.is_push() { "push to" } else { "fetch from" };
            let (text, details) =
                (format!("{verb} {}, with your login?", question.remote), question.details.join("\n"));
            let subject = if question.is_push() { Subject::Text(&details) } else { Subject::Nothing };
            updates.pick(text, subject, choices, is_awaited).unwrap_or(GitAnswer::No)
        };
        Askers { hosts: None, git: Some(Arc::new(git)) }
    }

    /// The running call that `subject` is, and all of what it would do.
    fn shown(&self, subject: Subject<'_>) -> (Option<String>, Vec<Value>) {
        match subject {
            Subject::Nothing => (None, Vec::new()),
            Subject::Text(text) => (None, vec![verbatim(text)]),
            Subject::Call { tool, arguments, .. } => {
                let state = self.state();
                let call = state.calls.values().find(|call| call.arguments == *arguments);
                let diffs = call.map(|call| call.diffs(&state.cwd)).filter(|diffs| !diffs.is_empty());
                (
                    call.map(|call| call.id.clone()),
                    diffs.unwrap_or_else(|| vec![verbatim(&call_as_text(tool, arguments))]),
                )
            }
        }
    }
}

impl Prompter for Updates {
    fn choose(&self, question: &Question<'_>, is_awaited: &dyn Fn() -> bool) -> Result<usize, String> {
        let (running, content) = self.shown(question.subject);
        let id = running.clone().unwrap_or_else(|| self.state().new_id());
        let text = inert(&question.text);
        let mut call = json!({"toolCallId": id, "status": "pending", "content": ([vec![verbatim(&text)], content].concat())});
        if running.is_none() {
            call["title"] = json!(text);
            self.send("tool_call", call.clone());
        }
        // An editor may fold the content away.
        let outside = if matches!(question.subject, Subject::Call { is_jailed: false, .. }) {
            " (OUTSIDE THE SANDBOX)"
        } else {
            ""
        };
        let options = question.choices.iter().enumerate().map(|(index, choice)| {
            let kind = if choice.is_lasting { "allow_always" } else { "allow_once" };
            json!({"optionId": index.to_string(), "name": format!("{}{outside}", inert(&choice.label)), "kind": kind})
        });
        let options =
            Vec::from_iter(options.chain([json!({"optionId": "no", "name": "no", "kind": "reject_once"})]));
        let params = json!({"sessionId": self.state().session_id, "toolCall": call, "options": options});
        let response =
            self.peer.request("session/request_permission", params, is_awaited).unwrap_or_default();
        let selected =
            response["outcome"]["optionId"].as_str().filter(|_| response["outcome"]["outcome"] == "selected");
        let chosen = selected.and_then(|id| id.parse().ok()).filter(|index| *index < question.choices.len());
        let status = match (chosen, running) {
            (None, _) => "failed",
            (Some(_), None) => "completed",
            (Some(_), Some(_)) => "in_progress",
        };
        self.send("tool_call_update", json!({"toolCallId": id, "status": status}));
        chosen.ok_or_else(String::new)
    }

    fn take_wanted_mode(&self) -> Option<Mode> {
        self.state().wanted_mode.take()
    }

    /// An editor offers choices, and takes no text.
    fn ask_user(&self, UserQuestion { question, options }: UserQuestion, stop: &Stop) -> Option<String> {
        let mut choices =
            Vec::from_iter(options.into_iter().map(|option| once("option", &option, option.clone())));
        choices.push(once(
            "type",
            "I will type an answer",
            "Stop here. I will answer in my next message.".into(),
        ));
        self.pick("the model asks:".into(), Subject::Text(&question), choices, &|| stop.check().is_ok()).ok()
    }
}
