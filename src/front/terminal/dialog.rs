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

type TextEffect<T> = dyn FnOnce(&mut T, String);

enum OnChoice<T> {
    Now(Box<dyn FnOnce(&mut T)>),
    /// After the user has typed something.
    WithText(Box<TextEffect<T>>),
}

struct MenuItem<T> {
    key: Option<char>,
    label: String,
    effect: OnChoice<T>,
}

/// The chosen answer acts on a `T`. Dropping the dialog answers no.
pub struct DialogFor<T> {
    /// Printed into the scrollback when it opens, where no length is too much.
    pub details: Vec<Para>,
    /// Stays above the choices.
    pub heading: Vec<Para>,
    /// The user asked for it, and so expects it.
    pub is_requested: bool,
    /// The current work waits for the answer, so the dialog closes when that work ends.
    pub blocks_work: bool,
    choices: Vec<MenuItem<T>>,
    selected: usize,
    /// The shortcut letter that was typed. It could also be the start of a sentence, so it takes Enter to
    /// choose.
    letter: Option<char>,
    text_input: Option<Editor>,
    opened_at: Option<Instant>,
    has_shown_details: bool,
    has_rung: bool,
}

impl<T> DialogFor<T> {
    fn new(title: Para) -> Self {
        Self {
            details: Vec::new(),
            heading: vec![title],
            is_requested: false,
            blocks_work: false,
            choices: Vec::new(),
            selected: 0,
            letter: None,
            text_input: None,
            opened_at: None,
            has_shown_details: false,
            has_rung: false,
        }
    }

    pub fn question(title: impl Into<String>, appearance: &Appearance) -> Self {
        Self::new(Para::styled("? ", title, appearance.warning.bold()))
    }

    pub fn menu(title: impl Into<String>) -> Self {
        Self::new(Para::styled("", title, BOLD)).requested()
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

    pub fn offer_with_text(&mut self, key: char, label: &str, effect: impl FnOnce(&mut T, String) + 'static) {
        self.choices.push(MenuItem {
            key: Some(key),
            label: label.into(),
            effect: OnChoice::WithText(Box::new(effect)),
        });
    }

    /// Makes the choice that was added last the default.
    pub fn default_to_last(&mut self) {
        self.selected = self.choices.len().saturating_sub(1);
    }

    pub fn requested(self) -> Self {
        Self { is_requested: true, ..self }
    }

    pub fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    pub fn open(&mut self, transcript: &mut Transcript) {
        if !std::mem::replace(&mut self.has_shown_details, true) && !self.details.is_empty() {
            transcript.gap();
            transcript.add_all(self.details.iter().cloned());
        }
        self.opened_at = Some(Instant::now());
    }

    /// Gives the keyboard back to the editor, until the dialog is opened again. Returns the letter that was
    /// typed, which belongs to the editor.
    pub fn suspend(&mut self) -> String {
        self.opened_at = None;
        String::from_iter(self.letter.take())
    }

    /// Whether to alert the user: only once, and only for a dialog that they did not ask for.
    pub fn should_ring(&mut self) -> bool {
        !self.is_requested && !std::mem::replace(&mut self.has_rung, true)
    }

    /// Whether `key` shows that the user is typing a request, not an answer: it is a letter that comes too
    /// soon or is no shortcut, or it follows a shortcut letter.
    pub fn is_typed_past(&self, key: KeyEvent) -> bool {
        if self.letter.is_some() {
            return !is_enter(key) && !matches!(key.code, KeyCode::Up | KeyCode::Down | KeyCode::Esc);
        }
        self.text_input.is_none()
            && letter_of(key).is_some_and(|letter| !self.is_read() || self.choice_for(letter).is_none())
    }

    fn is_read(&self) -> bool {
        self.is_requested || self.opened_at.is_some_and(|at| at.elapsed() >= READING_TIME)
    }

    fn choice_for(&self, letter: char) -> Option<usize> {
        self.choices.iter().position(|choice| choice.key == Some(letter.to_ascii_lowercase()))
    }

    fn marked(&self) -> usize {
        self.letter.and_then(|letter| self.choice_for(letter)).unwrap_or(self.selected)
    }

    pub fn text_input(&mut self) -> Option<&mut Editor> {
        self.text_input.as_mut()
    }

    /// Says whether a choice has been made.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if !self.is_read() {
            // So that a key which is held down never gets through.
            self.opened_at = Some(Instant::now());
            return false;
        }
        if let Some(text_input) = &mut self.text_input {
            text_input.press(key);
            return key.code == KeyCode::Enter;
        }
        let (count, marked) = (self.choices.len().max(1), self.marked());
        (self.selected, self.letter) = (marked, letter_of(key));
        match key.code {
            KeyCode::Up | KeyCode::BackTab => self.selected = (marked + count - 1) % count,
            KeyCode::Down | KeyCode::Tab => self.selected = (marked + 1) % count,
            _ if !is_enter(key) => {}
            _ => match self.choices.get(marked) {
                Some(MenuItem { effect: OnChoice::WithText(_), .. }) => {
                    self.text_input = Some(Editor::default())
                }
                _ => return true,
            },
        }
        false
    }

    pub fn conclude(self, target: &mut T) {
        match self.choices.into_iter().nth(self.selected).map(|choice| choice.effect) {
            Some(OnChoice::Now(effect)) => effect(target),
            Some(OnChoice::WithText(effect)) => effect(target, self.text_input.unwrap_or_default().take()),
            None => {}
        }
    }

    pub fn view(&self, appearance: &Appearance, width: usize, height: usize) -> Live {
        let mut rows: Vec<_> = self.heading.iter().flat_map(|para| para.wrap(width)).collect();
        let above = self.details.iter().take(height).map(|para| para.wrap(width).len()).sum::<usize>();
        if above + rows.len() + self.choices.len() >= height && !self.details.is_empty() {
            let warning = appearance.say(
                "It is longer than the screen: scroll up to read all of it.",
                "内容超过一屏：请向上滚动阅读全部内容。",
            );
            rows.extend(Para::styled("  ", warning, appearance.warning).wrap(width));
        }
        let row = |(index, choice): (usize, &MenuItem<T>)| {
            let is_marked = index == self.marked();
            let (mark, style) = if is_marked { ("❯ ", appearance.accent) } else { ("  ", PLAIN) };
            let key = choice.key.map(|key| format!("{key}  ")).unwrap_or_default();
            let mut body = vec![span(key, style.bold()), span(&choice.label, style)];
            if is_marked && self.letter.is_some() {
                body.push(span(appearance.say("  (press Enter)", "（按 Enter 确认）"), appearance.warning));
            }
            Para::new(span(mark, style), body).clip(width)
        };
        let Some(text_input) = &self.text_input else {
            let max_rows = height.saturating_sub(rows.len()).clamp(1, 12);
            rows.extend(
                self.choices
                    .iter()
                    .enumerate()
                    .skip((self.marked() + 1).saturating_sub(max_rows))
                    .take(max_rows)
                    .map(row),
            );
            return Live { rows, cursor: None };
        };
        rows.extend(self.choices.iter().enumerate().nth(self.selected).map(row));
        let typed = text_input.view(span("  › ", appearance.accent), width, 3);
        let cursor = typed.cursor.map(|(row, column)| (row + rows.len(), column));
        rows.extend(typed.rows);
        Live { rows, cursor }
    }
}

pub fn letter_of(key: KeyEvent) -> Option<char> {
    key.code.as_char().filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
}

/// Enter with a modifier inserts a new line instead.
fn is_enter(key: KeyEvent) -> bool {
    key.code == KeyCode::Enter && key.modifiers.is_empty()
}
