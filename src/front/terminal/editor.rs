//! The text that is being typed.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_core::text::Span;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::appearance::PLAIN;
use super::screen::Live;
use super::text::{Para, TAB, span};
use crate::base::text::inert;

const MAX_BYTES: usize = crate::protocol::Draft::MAX_BYTES;
/// Only this much on either side of the cursor is laid out, so a long paste does not slow typing.
const WINDOW_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    history: Vec<String>,
    /// Which entry of the history is shown, and the draft that it has displaced.
    browsing: Option<(usize, String)>,
}

impl Editor {
    pub fn with_history(history: Vec<String>) -> Self {
        Self { history, ..Self::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn is_browsing(&self) -> bool {
        self.browsing.as_ref().is_some_and(|(index, _)| self.history[*index] == self.text)
    }

    /// Empties it. The text stays in the history.
    pub fn take(&mut self) -> String {
        let text = std::mem::take(&mut self.text);
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.push(text.clone());
        }
        (self.cursor, self.browsing) = (0, None);
        text
    }

    pub fn has_room_for(&self, text: &str) -> bool {
        self.text.len() + text.len() <= MAX_BYTES
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.cursor..self.cursor, text);
    }

    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        // Terminals paste line ends as `\r`.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = inert(&text);
        self.cursor = range.start + text.len();
        self.text.replace_range(range, &text);
    }

    pub fn press(&mut self, key: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, Down, End, Home, Left, Right, Up};
        let (control, alt) =
            (key.modifiers.contains(KeyModifiers::CONTROL), key.modifiers.contains(KeyModifiers::ALT));
        let (at, line) = (self.cursor, self.line_at(self.cursor));
        let (before, after) = self.text.split_at(at);
        let previous = at - before.graphemes(true).next_back().map_or(0, str::len);
        let next = at + after.graphemes(true).next().map_or(0, str::len);
        let is_in_word = |letter: char| !letter.is_whitespace();
        let word_start = || before.trim_end().trim_end_matches(is_in_word).len();
        let word_end = || self.text.len() - after.trim_start().trim_start_matches(is_in_word).len();
        match (key.code, control, alt) {
            (Left, false, false) | (Char('b'), true, _) => self.cursor = previous,
            (Right, false, false) | (Char('f'), true, _) => self.cursor = next,
            (Left, ..) | (Char('b'), _, true) => self.cursor = word_start(),
            (Right, ..) | (Char('f'), _, true) => self.cursor = word_end(),
            (Home, ..) | (Char('a'), true, _) => self.cursor = line.start,
            (End, ..) | (Char('e'), true, _) => self.cursor = line.end,
            (Backspace, false, false) | (Char('h'), true, _) => self.replace(previous..at, ""),
            (Backspace, ..) | (Char('w'), true, _) => self.replace(word_start()..at, ""),
            (Delete, ..) | (Char('d'), true, _) => self.replace(at..next, ""),
            (Char('u'), true, _) => self.replace(line.start..at, ""),
            (Char('k'), true, _) => self.replace(at..line.end.max(next), ""),
            (Up, ..) if line.start > 0 => self.move_to(self.line_at(line.start - 1)),
            (Down, ..) if line.end < self.text.len() => self.move_to(self.line_at(line.end + 1)),
            (Up, ..) | (Char('p'), true, _) => self.recall(-1),
            (Down, ..) | (Char('n'), true, _) => self.recall(1),
            (Char(letter), false, false) => self.insert(letter.encode_utf8(&mut [0; 4])),
            _ => {}
        }
    }

    fn line_at(&self, at: usize) -> Range<usize> {
        self.text[..at].rfind('\n').map_or(0, |end| end + 1)
            ..self.text[at..].find('\n').map_or(self.text.len(), |end| at + end)
    }

    /// Keeps the column.
    fn move_to(&mut self, line: Range<usize>) {
        let (column, mut used) = (self.text[self.line_at(self.cursor).start..self.cursor].width(), 0);
        let passed = self.text[line.clone()].graphemes(true).take_while(|letter| {
            used += letter.width();
            used <= column
        });
        self.cursor = line.start + passed.map(str::len).sum::<usize>();
    }

    fn recall(&mut self, step: isize) {
        let shown = self.browsing.as_ref().map_or(self.history.len(), |(index, _)| *index);
        let Some(index) = shown.checked_add_signed(step).filter(|index| *index <= self.history.len()) else {
            return;
        };
        let draft = self.browsing.take().map_or_else(|| self.text.clone(), |(_, draft)| draft);
        let text = self.history.get(index).unwrap_or(&draft).clone();
        self.replace(0..self.text.len(), &text);
        self.browsing = (index < self.history.len()).then_some((index, draft));
    }

    /// At most `height` rows around the cursor.
    pub fn view(&self, prompt: Span<'static>, width: usize, height: usize) -> Live {
        let start = self.text.floor_char_boundary(self.cursor.saturating_sub(WINDOW_BYTES));
        let end = self.text.floor_char_boundary(self.cursor + WINDOW_BYTES);
        let (indent, mut lines, mut used, mut cursor) = (prompt.width(), vec![String::new()], 0, (0, 0));
        // The added line end gives the cursor a place after the last character.
        for (at, letter) in self.text[start..end].grapheme_indices(true).chain([(end - start, "\n")]) {
            let letter = if letter == "\t" { TAB } else { letter };
            if letter != "\n" && indent + used + letter.width() > width {
                lines.push(String::new());
                used = 0;
            }
            let row = lines.len() - 1;
            if start + at <= self.cursor {
                cursor = (row, indent + used);
            }
            if letter == "\n" {
                lines.push(String::new());
                used = 0;
            } else {
                lines[row].push_str(letter);
                used += letter.width();
            }
        }
        lines.pop();
        let first = (cursor.0 + 1).saturating_sub(height.max(1));
        let row = |(index, line): (usize, String)| {
            let lead = if index == 0 { prompt.clone() } else { span(" ".repeat(indent), PLAIN) };
            Para::new(lead, vec![span(line, PLAIN)]).clip(width)
        };
        let rows = lines.into_iter().enumerate().skip(first).take(height.max(1)).map(row).collect();
        Live { rows, cursor: Some((cursor.0 - first, cursor.1)) }
    }
}
