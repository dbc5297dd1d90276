//! The session's questions in plain words, for a front end that shows a text and a few choices.

use serde_json::Value;

use crate::base::stop::Stop;
use crate::config::Mode;
use crate::protocol::{
    Answer, ApprovalRequest, Approver, GrantAnswer, GrantQuestion, PlanAnswer, SessionGrant, SkillAnswer,
    SkillQuestion, UserQuestion,
};

pub struct Question<'a> {
    /// Autohand's own words.
    pub text: String,
    pub subject: Subject<'a>,
    /// The ways to say yes. There is always a no too.
    pub choices: Vec<Choice>,
}

/// What a question is about, in the model's words.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Nothing,
    Call { tool: &'a str, arguments: &'a Value, is_jailed: bool },
    Text(&'a str),
}

pub struct Choice {
    /// Its first letter is unique among the choices.
    pub word: &'static str,
    pub label: String,
    /// It covers more than this once.
    pub is_lasting: bool,
}

pub trait Prompter: Send {
    /// The index of a choice. Otherwise the reason for the no, which may be empty.
    fn choose(&self, question: &Question<'_>, is_awaited: &dyn Fn() -> bool) -> Result<usize, String>;

    fn ask_user(&self, question: UserQuestion, stop: &Stop) -> Option<String>;

    /// The mode that the user has chosen since the task began.
    fn take_wanted_mode(&self) -> Option<Mode> {
        None
    }

    fn pick<T>(
        &self,
        text: String,
        subject: Subject<'_>,
        choices: Vec<(Choice, T)>,
        is_awaited: &dyn Fn() -> bool,
    ) -> Result<T, String> {
        let (choices, answers): (_, Vec<_>) = choices.into_iter().unzip();
        let index = self.choose(&Question { text, subject, choices }, is_awaited)?;
        answers.into_iter().nth(index).ok_or_else(String::new)
    }
}

pub fn once<T>(word: &'static str, label: impl Into<String>, answer: T) -> (Choice, T) {
    (Choice { word, label: label.into(), is_lasting: false }, answer)
}

pub fn lasting<T>(word: &'static str, label: impl Into<String>, answer: T) -> (Choice, T) {
    (Choice { word, label: label.into(), is_lasting: true }, answer)
}

pub struct Person<P> {
    prompter: P,
    offered: Vec<SessionGrant>,
}

impl<P> Person<P> {
    pub fn at(prompter: P) -> Self {
        Self { prompter, offered: Vec::new() }
    }
}

impl<P: Prompter> Approver for Person<P> {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        let ApprovalRequest { tool, arguments, path, sandboxed, can_remember, can_allow_all, rule, .. } =
            *question;
        let mut choices = vec![once("yes", "yes, once", Answer::Once)];
        choices.extend(can_remember.then(|| lasting("session", "yes, for the session", Answer::Session)));
        choices.extend(
            rule.map(|rule| {
                lasting("always", format!("yes, always in this project: {rule:?}"), Answer::Always)
            }),
        );
        choices.extend(
            (sandboxed && can_allow_all)
                .then(|| lasting("jail", "yes to everything inside the jail", Answer::AllInJail)),
        );
        let folder =
            path.or(arguments["directory"].as_str()).map(|path| format!(" in {path:?}")).unwrap_or_default();
        let place = if sandboxed { "inside the jail" } else { "OUTSIDE THE SANDBOX, with all your rights" };
        let text = format!("allow this {tool}{folder}, {place}?");
        let answer = self.prompter.pick(
            text,
            Subject::Call { tool, arguments, is_jailed: sandboxed },
            choices,
            &|| stop.check().is_ok(),
        );
        answer.unwrap_or_else(Answer::No)
    }

    fn ask_about_skill(
        &mut self,
        SkillQuestion { skill, domains, ends_jobs, .. }: SkillQuestion,
        stop: &Stop,
    ) -> SkillAnswer {
        let left = if domains.is_empty() { "no host".into() } else { domains.join(", ") };
        let jobs = if ends_jobs { ", and the background jobs end" } else { "" };
        let text = format!("use someone else's skill, {skill:?}? The session then reaches {left}{jobs}.");
        let choices = vec![once("yes", "yes", SkillAnswer::Narrow)];
        self.prompter
            .pick(text, Subject::Nothing, choices, &|| stop.check().is_ok())
            .unwrap_or(SkillAnswer::No)
    }

    fn ask_user(&mut self, question: UserQuestion, stop: &Stop) -> Option<String> {
        self.prompter.ask_user(question, stop)
    }

    fn ask_about_plan(&mut self, plan: &str, stop: &Stop) -> PlanAnswer {
        let choices = vec![
            lasting("yes", "yes, and allow all inside the jail", PlanAnswer::AllInJail),
            once("ask", "yes, and ask about each step", PlanAnswer::StepByStep),
        ];
        let text = "approve this plan, or say what to change?".into();
        self.prompter
            .pick(text, Subject::Text(plan), choices, &|| stop.check().is_ok())
            .unwrap_or_else(PlanAnswer::No)
    }

    fn ask_about_grant(&mut self, question: GrantQuestion, stop: &Stop) -> GrantAnswer {
        let GrantQuestion { grant, caveat, can_save, ends_jobs, untrusted_skill } = question;
        if self.offered.contains(&grant) {
            return GrantAnswer::No;
        }
        let for_skill = untrusted_skill.map(|it| format!("Someone else's skill, {it:?}, gets that too."));
        let warnings = caveat
            .into_iter()
            .chain(for_skill.as_deref())
            .chain(ends_jobs.then_some("The background jobs end."));
        let warnings: String = warnings.map(|warning| format!(" {warning}")).collect();
        let text = format!("let the jail {}?{warnings}", grant.to_string().replace('\n', "\\n"));
        let is_skills = matches!(grant, SessionGrant::SkillWrites(_));
        let label = if is_skills { "yes, until its files change" } else { "yes, for the session" };
        self.offered.push(grant);
        let mut choices = vec![once("yes", label, GrantAnswer::Session)];
        choices
            .extend(can_save.then(|| lasting("always", "yes, always in this project", GrantAnswer::Always)));
        self.prompter
            .pick(text, Subject::Nothing, choices, &|| stop.check().is_ok())
            .unwrap_or(GrantAnswer::No)
    }

    fn take_wanted_mode(&mut self) -> Option<String> {
        self.prompter.take_wanted_mode().map(|mode| mode.to_string())
    }

    fn is_person(&self) -> bool {
        true
    }
}
