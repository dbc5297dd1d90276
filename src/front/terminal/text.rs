//! Styled text, and the one way from it to the rows of a screen.

use ratatui_core::style::Style;
use ratatui_core::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::base::text::inert;

pub const TAB: &str = "    ";
pub const GUTTER: &str = "  │ ";
const WRAPPED: &str = "↳";

pub type Spans = Vec<Span<'static>>;

/// One row of the screen. Only this module makes them, so none holds a control character.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(Line<'static>);

impl Row {
    pub fn line(&self) -> &Line<'static> {
        &self.0
    }
}

/// A line of any length, from any source.
#[derive(Clone, Debug, Default)]
pub struct Para {
    /// Rows after the first are indented by its width, and repeat its bars.
    pub lead: Spans,
    pub body: Spans,
}

pub fn span(text: impl Into<String>, style: Style) -> Span<'static> {
    Span::styled(text.into(), style)
}

impl Para {
    pub fn new(lead: Span<'static>, body: Spans) -> Self {
        Self { lead: vec![lead], body }
    }

    pub fn styled(lead: &str, text: impl Into<String>, style: Style) -> Self {
        Self::new(span(lead, style), vec![span(text, style)])
    }

    pub fn is_blank(&self) -> bool {
        self.lead.iter().chain(&self.body).all(|span| span.content.trim().is_empty())
    }

    /// Breaks after a space where there is one, and drops no character.
    pub fn wrap(&self, width: usize) -> Vec<Row> {
        let mut lead = cells(&self.lead);
        lead.truncate(width / 2);
        let body_width = width.saturating_sub(width_of(&lead)).max(2);
        let blank = |(text, style): &StyledText| {
            (if text == "│" { text.clone() } else { " ".repeat(text.width()) }, *style)
        };
        let hang: Vec<StyledText> = lead.iter().map(blank).collect();
        let (mut rows, mut open, mut used) = (Vec::new(), Vec::<StyledText>::new(), 0);
        // In a command or a diff, where a line ends decides what it means.
        let mut wrapped = hang.clone();
        if self.lead.iter().any(|span| span.content == GUTTER) {
            wrapped.iter_mut().filter(|(text, _)| text == "│").for_each(|(text, _)| *text = WRAPPED.into());
        }
        let mut margin = &lead;
        for cell in cells(&self.body) {
            if cell.0 == "\n" {
                rows.push(row(margin, &std::mem::take(&mut open)));
                (used, margin) = (0, &hang);
                continue;
            }
            // A space may hang over the edge, into the column that is kept free.
            if used + cell.0.width() > body_width + usize::from(cell.0 == " ") {
                let space = open.iter().rposition(|(text, _)| text == " ");
                let rest = open.split_off(
                    space
                        .filter(|at| width_of(&open[..*at]) > body_width / 2)
                        .map_or(open.len(), |at| at + 1),
                );
                rows.push(row(margin, &open));
                (used, open, margin) = (width_of(&rest), rest, &wrapped);
            }
            used += cell.0.width();
            open.push(cell);
        }
        rows.push(row(margin, &open));
        rows
    }

    /// As much as fits in one row.
    pub fn clip(&self, width: usize) -> Row {
        let shorten =
            |it: &Span<'static>| span(start_of(&it.content, width * 4).replace('\n', " "), it.style);
        let mut all = cells(&self.lead.iter().chain(&self.body).map(shorten).collect::<Spans>());
        let mut used = width_of(&all);
        if used > width {
            let mut style = Style::new();
            while used >= width
                && let Some(last) = all.pop()
            {
                (used, style) = (used - last.0.width(), last.1);
            }
            all.push(("…".into(), style));
        }
        row(&[], &all)
    }
}

type StyledText = (String, Style);

fn cells(spans: &[Span<'_>]) -> Vec<StyledText> {
    let of = |span: &Span<'_>| -> Vec<StyledText> {
        inert(&span.content)
            .replace('\t', TAB)
            .graphemes(true)
            .map(|text| (text.into(), span.style))
            .collect()
    };
    spans.iter().flat_map(of).collect()
}

fn width_of(cells: &[StyledText]) -> usize {
    cells.iter().map(|(text, _)| text.width()).sum()
}

fn row(lead: &[StyledText], body: &[StyledText]) -> Row {
    let mut spans = Spans::new();
    for (text, style) in lead.iter().chain(body).filter(|(text, _)| text != "\n") {
        match spans.last_mut().filter(|last| last.style == *style) {
            Some(last) => last.content.to_mut().push_str(text),
            None => spans.push(span(text, *style)),
        }
    }
    Row(spans.into())
}

/// At most `letters` characters.
pub fn start_of(text: &str, letters: usize) -> &str {
    text.char_indices().nth(letters).map_or(text, |(end, _)| &text[..end])
}

/// For what is to be approved: also spells out each character that is invisible, or passes for a space.
pub fn exact(text: &str) -> String {
    let hides = |letter: char| {
        !matches!(letter, ' ' | '\n' | '\t')
            && (letter.is_whitespace()
                || letter.width().unwrap_or(0) == 0
                || matches!(letter, '\u{115f}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}'))
    };
    text.chars()
        .map(|letter| if hides(letter) { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// The same for a name, which must not pass for several lines.
pub fn exact_name(text: &str) -> String {
    exact(text).replace('\n', "\\n").replace('\t', "\\t")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn rows_fit_and_hold_all_the_text_and_no_control(text in "[a-c 你好\x1b\x07\r\u{202e}\u{9b}]{0,120}", width in 12..60usize) {
            let rows = Para::styled("", text.clone(), Style::new()).wrap(width);
            prop_assert!(rows.iter().all(|row| row.0.width() <= width + 1));
            let shown: String = rows.iter().map(|row| row.0.to_string()).collect();
            prop_assert!(!shown.contains(char::is_control) && shown == inert(&text));
            prop_assert!(Para::styled("", text, Style::new()).clip(width).0.width() <= width);
        }
    }

    #[test]
    fn a_wrapped_line_cannot_pass_for_two() {
        let rows = |text: &str| {
            Vec::from_iter(
                Para::styled(GUTTER, text, Style::new()).wrap(12).iter().map(|row| row.0.to_string()),
            )
        };
        assert_eq!(rows("ls # xxx rm a"), ["  │ ls # xxx ", "  ↳ rm a"]);
        assert_eq!(rows("ls # xxx\nrm a"), ["  │ ls # xxx", "  │ rm a"]);
    }

    #[test]
    fn nothing_is_invisible_in_what_is_approved() {
        assert_eq!(exact("rm\u{200b} a\u{a0}b\r\n好\u{200f}"), "rm\\u{200b} a\\u{a0}b\\r\n好\\u{200f}");
    }
}
