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
use crate::front::questions::{Choice, Prompter, Question, Subject};
use crate::front::terminal::call_as_text;
use crate::protocol::UserQuestion;

pub struct Console;

impl Console {
    /// A job in the background would be stopped by its first question.
    pub fn if_attended(host: &Host) -> Option<Self> {
        let is_in_front = nix::unistd::tcgetpgrp(io::stdin()) == Ok(nix::unistd::getpgrp());
        (is_in_front && io::stderr().is_terminal() && !host.is_on("AUTOHAND_NON_INTERACTIVE")).then_some(Self)
    }

    pub fn askers(&self) -> Askers {
        let git = |question: GitQuestion, is_awaited: &dyn Fn() -> bool| {
            question.answer_in(&line_while(&question.as_text(), is_awaited).unwrap_or_default())
        };
        Askers { hosts: None, git: Some(Arc::new(git)) }
    }
}

/// `None` at the end of the input, or if the answer is no longer awaited.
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

/// So that no line of the model's can pass for one of autohand's.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("  | {line}\n")).collect()
}

impl Prompter for Console {
    /// Takes a choice's word or its first letter. Any other text is a no, and its reason.
    fn choose(&self, question: &Question<'_>, is_awaited: &dyn Fn() -> bool) -> Result<usize, String> {
        let Question { text, subject, choices } = question;
        let shown = match *subject {
            Subject::Nothing => String::new(),
            Subject::Call { tool, arguments, .. } => quoted(&call_as_text(tool, arguments)),
            Subject::Text(text) => quoted(text),
        };
        let listed: String =
            choices.iter().map(|Choice { word, label, .. }| format!("  {}  {label}\n", &word[..1])).collect();
        let asked = format!("{shown}autohand: {text}\n{listed}  n  no (the default)\n? ");
        let typed = line_while(&asked, is_awaited).unwrap_or_default();
        let is = |word: &str| [word, &word[..1]].iter().any(|it| typed.eq_ignore_ascii_case(it));
        choices
            .iter()
            .position(|choice| is(choice.word))
            .ok_or_else(|| if is("no") { String::new() } else { typed.clone() })
    }

    fn ask_user(&self, UserQuestion { question, options }: UserQuestion, stop: &Stop) -> Option<String> {
        let listed: String =
            (1..).zip(&options).map(|(number, option)| format!("\n{number}  {option}")).collect();
        let asked = format!("autohand: the model asks:\n{}? ", quoted(&(question + &listed)));
        let typed = line_while(&asked, &|| stop.check().is_ok())?;
        let numbered = typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
        Some(numbered.cloned().unwrap_or(typed))
    }
}
