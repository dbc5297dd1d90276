//! A question with a list of answers.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::appearance::{Appearance, BOLD, PLAIN};
use super::editor::Editor;
use super::screen::Live;
use super::text::{Para, span};
use super::transcript::Transcript;

/// A key that comes sooner was pressed before the question could be read.
const READING_TIME: Duration = Duration::from_millis(300);

type TakesWords<T> = dyn FnOnce(&mut T, String);

enum OnChoice<T> {
    Now(Box<dyn FnOnce(&mut T)>),
    /// After the user has typed something.
    WithWords(Box<TakesWords<T>>),
}

struct MenuItem<T> {
    key: Option<char>,
    label: String,
    effect: OnChoice<T>,
}

/// The chosen answer acts on a `T`. Dropping the dialog answers no.
pub struct DialogFor<T> {
    /// Printed into the scrollback when it opens, where no length is too much.
    pub evidence: Vec<Para>,
    /// Stays above the choices.
    pub heading: Vec<Para>,
    /// The user asked for it, and so expects it.
    pub is_invited: bool,
    /// The work at hand waits for it, so it ends with that work.
    pub holds_up_work: bool,
    choices: Vec<MenuItem<T>>,
    selected: usize,
    /// A choice's key. It may as well be the start of a sentence, so it takes Enter to choose.
    letter: Option<char>,
    words: Option<Editor>,
    opened_at: Option<Instant>,
    has_shown_evidence: bool,
    has_rung: bool,
}

impl<T> DialogFor<T> {
    fn new(title: Para) -> Self {
        Self {
            evidence: Vec::new(),
            heading: vec![title],
            is_invited: false,
            holds_up_work: false,
            choices: Vec::new(),
            selected: 0,
            letter: None,
            words: None,
            opened_at: None,
            has_shown_evidence: false,
            has_rung: false,
        }
    }

    pub fn question(title: impl Into<String>, look: &Appearance) -> Self {
        Self::new(Para::styled("? ", title, look.warning.bold()))
    }

    pub fn menu(title: impl Into<String>) -> Self {
        Self::new(Para::styled("", title, BOLD)).invited()
    }

    pub fn offer(
        &mut self,
        key: impl Into<Option<char>>,
        label: impl Into<String>,
        effect: impl FnOnce(&mut T) + 'static,
    ) {
        self.choices.push(MenuItem {
            key: key.into(),
            label: label.into(),
            effect: OnChoice::Now(Box::new(effect)),
        });
    }

    pub fn offer_with_words(
        &mut self,
        key: char,
        label: &str,
        effect: impl FnOnce(&mut T, String) + 'static,
    ) {
        self.choices.push(MenuItem {
            key: Some(key),
            label: label.into(),
            effect: OnChoice::WithWords(Box::new(effect)),
        });
    }

    /// Enter takes the choice that was offered last so far.
    pub fn prefer_latest(&mut self) {
        self.selected = self.choices.len().saturating_sub(1);
    }

    pub fn invited(self) -> Self {
        Self { is_invited: true, ..self }
    }

    pub fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    pub fn open(&mut self, transcript: &mut Transcript) {
        if !std::mem::replace(&mut self.has_shown_evidence, true) && !self.evidence.is_empty() {
            transcript.gap();
            transcript.add_all(self.evidence.iter().cloned());
        }
        self.opened_at = Some(Instant::now());
    }

    /// Gives the keyboard back to the editor, until it is opened again. Returns what was typed for that.
    pub fn step_aside(&mut self) -> String {
        self.opened_at = None;
        String::from_iter(self.letter.take())
    }

    /// True only once, and only if the user does not expect it.
    pub fn should_ring(&mut self) -> bool {
        !self.is_invited && !std::mem::replace(&mut self.has_rung, true)
    }

    /// Whether `key` shows that the user is writing something else: it is a letter that comes too soon
    /// or marks no choice, or it goes on from one that did.
    pub fn is_typed_past(&self, key: KeyEvent) -> bool {
        if self.letter.is_some() {
            return !is_enter(key) && !matches!(key.code, KeyCode::Up | KeyCode::Down | KeyCode::Esc);
        }
        self.words.is_none()
            && letter_of(key).is_some_and(|letter| !self.is_read() || self.choice_for(letter).is_none())
    }

    fn is_read(&self) -> bool {
        self.is_invited || self.opened_at.is_some_and(|at| at.elapsed() >= READING_TIME)
    }

    fn choice_for(&self, letter: char) -> Option<usize> {
        self.choices.iter().position(|choice| choice.key == Some(letter.to_ascii_lowercase()))
    }

    fn marked(&self) -> usize {
        self.letter.and_then(|letter| self.choice_for(letter)).unwrap_or(self.selected)
    }

    pub fn words(&mut self) -> Option<&mut Editor> {
        self.words.as_mut()
    }

    /// Says whether a choice has been made.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if !self.is_read() {
            // So that a key which is held down never gets through.
            self.opened_at = Some(Instant::now());
            return false;
        }
        if let Some(words) = &mut self.words {
            words.press(key);
            return key.code == KeyCode::Enter;
        }
        let (count, marked) = (self.choices.len().max(1), self.marked());
        (self.selected, self.letter) = (marked, letter_of(key));
        match key.code {
            KeyCode::Up | KeyCode::BackTab => self.selected = (marked + count - 1) % count,
            KeyCode::Down | KeyCode::Tab => self.selected = (marked + 1) % count,
            _ if !is_enter(key) => {}
            _ => match self.choices.get(marked) {
                Some(MenuItem { effect: OnChoice::WithWords(_), .. }) => self.words = Some(Editor::default()),
                _ => return true,
            },
        }
        false
    }

    pub fn conclude(self, target: &mut T) {
        match self.choices.into_iter().nth(self.selected).map(|choice| choice.effect) {
            Some(OnChoice::Now(effect)) => effect(target),
            Some(OnChoice::WithWords(effect)) => effect(target, self.words.unwrap_or_default().take()),
            None => {}
        }
    }

    pub fn view(&self, look: &Appearance, width: usize, height: usize) -> Live {
        let mut rows: Vec<_> = self.heading.iter().flat_map(|para| para.wrap(width)).collect();
        let above = self.evidence.iter().take(height).map(|para| para.wrap(width).len()).sum::<usize>();
        if above + rows.len() + self.choices.len() >= height && !self.evidence.is_empty() {
            let warning = look.say(
                "It is longer than the screen: scroll up to read all of it.",
                "内容超过一屏：请向上滚动阅读全部内容。",
            );
            rows.extend(Para::styled("  ", warning, look.warning).wrap(width));
        }
        let row = |(index, choice): (usize, &MenuItem<T>)| {
            let is_marked = index == self.marked();
            let (mark, style) = if is_marked { ("❯ ", look.accent) } else { ("  ", PLAIN) };
            let key = choice.key.map(|key| format!("{key}  ")).unwrap_or_default();
            let mut body = vec![span(key, style.bold()), span(&choice.label, style)];
            if is_marked && self.letter.is_some() {
                body.push(span(look.say("  (press Enter)", "（按 Enter 确认）"), look.warning));
            }
            Para::new(span(mark, style), body).clip(width)
        };
        let Some(words) = &self.words else {
            let room = height.saturating_sub(rows.len()).clamp(1, 12);
            rows.extend(
                self.choices
                    .iter()
                    .enumerate()
                    .skip((self.marked() + 1).saturating_sub(room))
                    .take(room)
                    .map(row),
            );
            return Live { rows, cursor: None };
        };
        rows.extend(self.choices.iter().enumerate().nth(self.selected).map(row));
        let typed = words.view(span("  › ", look.accent), width, 3);
        let cursor = typed.cursor.map(|(row, column)| (row + rows.len(), column));
        rows.extend(typed.rows);
        Live { rows, cursor }
    }
}

pub fn letter_of(key: KeyEvent) -> Option<char> {
    key.code.as_char().filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
}

/// With a modifier, it starts a new line.
fn is_enter(key: KeyEvent) -> bool {
    key.code == KeyCode::Enter && key.modifiers.is_empty()
}
