//! Asks the person who has started a single task from a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, QueueSelector};

use crate::base::host::Host;
use crate::base::stop::{Stop, TICK};
use crate::base::text::inert;
use crate::broker::Askers;
use crate::broker::host_git::GitQuestion;
use crate::front::cli::stdin;
use crate::front::terminal::call_as_text;
use crate::protocol::{
    Answer, ApprovalRequest, Approver, GrantAnswer, GrantQuestion, PlanAnswer, SessionGrant, SkillAnswer,
    SkillQuestion, UserQuestion,
};

#[derive(Default)]
pub struct Console {
    offered: Vec<SessionGrant>,
}

impl Console {
    /// A job in the background would be stopped by its first question.
    pub fn if_attended(host: &Host) -> Option<Self> {
        let is_in_front = nix::unistd::tcgetpgrp(io::stdin()) == Ok(nix::unistd::getpgrp());
        (is_in_front && io::stderr().is_terminal() && !host.is_on("AUTOHAND_NON_INTERACTIVE"))
            .then(Self::default)
    }

    pub fn askers(&self) -> Askers {
        let git = |question: GitQuestion, is_awaited: &dyn Fn() -> bool| {
            question.answer_in(&line_while(&question.as_text(), is_awaited).unwrap_or_default())
        };
        Askers { hosts: None, git: Some(Arc::new(git)) }
    }
}

/// `None` at the end of the input, or if the task is stopped.
fn line(question: &str, stop: &Stop) -> Option<String> {
    line_while(question, &|| stop.check().is_ok())
}

fn line_while(question: &str, is_awaited: &dyn Fn() -> bool) -> Option<String> {
    // Git asks from a thread of its own.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    // What was typed before the question is no answer to it.
    termios::tcflush(io::stdin(), QueueSelector::IFlush).ok()?;
    write!(io::stderr(), "{}", inert(question)).ok()?;
    let tick = Timespec::try_from(TICK).ok()?;
    while poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&tick)) != Ok(1) {
        is_awaited().then_some(())?;
    }
    stdin::read_line().ok().filter(|line| !line.is_empty()).map(|line| line.trim().into())
}

/// The answer whose word, or first letter, was typed. Otherwise the text, which is empty for a plain no.
fn choose<T>(question: &str, choices: Vec<(&str, String, T)>, stop: &Stop) -> Result<T, String> {
    let listed: String =
        choices.iter().map(|(word, label, _)| format!("  {}  {label}\n", &word[..1])).collect();
    let typed = line(&format!("{question}\n{listed}  n  no (the default)\n? "), stop).unwrap_or_default();
    let is = |word: &str| [word, &word[..1]].iter().any(|it| typed.eq_ignore_ascii_case(it));
    let chosen = choices.into_iter().find(|(word, ..)| is(word));
    chosen.map(|(.., answer)| answer).ok_or_else(|| if is("no") { String::new() } else { typed.clone() })
}

/// So that no line of the model's can pass for one of autohand's.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("  | {line}\n")).collect()
}

impl Approver for Console {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        let ApprovalRequest { tool, arguments, path, sandboxed, can_remember, rule, .. } = *question;
        let mut choices = vec![("yes", "yes, once".into(), Answer::Once)];
        choices.extend(can_remember.then(|| ("session", "yes, for the session".into(), Answer::Session)));
        choices.extend(
            rule.map(|rule| ("always", format!("yes, always in this project: {rule:?}"), Answer::Always)),
        );
        choices.extend(
            sandboxed.then(|| ("jail", "yes to everything inside the jail".into(), Answer::AllInJail)),
        );
        let subject =
            path.or(arguments["directory"].as_str()).map(|path| format!(" in {path:?}")).unwrap_or_default();
        let place = if sandboxed { "inside the jail" } else { "OUTSIDE THE SANDBOX, with all your rights" };
        let shown = quoted(&call_as_text(tool, arguments));
        choose(&format!("{shown}autohand: allow this {tool}{subject}, {place}?"), choices, stop)
            .unwrap_or_else(Answer::No)
    }

    fn ask_about_skill(
        &mut self,
        SkillQuestion { skill, domains, .. }: SkillQuestion,
        stop: &Stop,
    ) -> SkillAnswer {
        let left = if domains.is_empty() { "no host".into() } else { domains.join(", ") };
        let question =
            format!("autohand: use someone else's skill, {skill:?}? The session then reaches {left}.");
        choose(&question, vec![("yes", "yes".into(), SkillAnswer::Narrow)], stop).unwrap_or(SkillAnswer::No)
    }

    fn ask_user(&mut self, UserQuestion { question, options }: UserQuestion, stop: &Stop) -> Option<String> {
        let listed: String =
            (1..).zip(&options).map(|(number, option)| format!("\n{number}  {option}")).collect();
        let typed = line(&format!("autohand: the model asks:\n{}? ", quoted(&(question + &listed))), stop)?;
        let numbered = typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
        Some(numbered.cloned().unwrap_or(typed))
    }

    fn ask_about_plan(&mut self, plan: &str, stop: &Stop) -> PlanAnswer {
        let choices = vec![
            ("yes", "yes, and allow all inside the jail".into(), PlanAnswer::AllInJail),
            ("ask", "yes, and ask about each step".into(), PlanAnswer::StepByStep),
        ];
        let question = format!("{}autohand: approve this plan, or say what to change?", quoted(plan));
        choose(&question, choices, stop).unwrap_or_else(PlanAnswer::No)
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
        let question =
            format!("autohand: let the jail {}?{warnings}", grant.to_string().replace('\n', "\\n"));
        self.offered.push(grant);
        let mut choices = vec![("yes", "yes, for the session".into(), GrantAnswer::Session)];
        choices
            .extend(can_save.then(|| ("always", "yes, always in this project".into(), GrantAnswer::Always)));
        choose(&question, choices, stop).unwrap_or(GrantAnswer::No)
    }

    fn is_person(&self) -> bool {
        true
    }
}
