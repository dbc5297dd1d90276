//! Markdown as it streams in. A block, or a line of code, is finished as soon as its end has come.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui_core::style::Style;
use ratatui_core::text::Span;

use super::appearance::{Appearance, PLAIN};
use super::highlight;
use super::text::{Para, Spans, span};

/// What is unfinished is rendered again for each frame, so it must stay small.
const MAX_OPEN_BYTES: usize = 8 << 10;
/// Each line repeats the signs of the quotes and lists around it.
const MAX_SHOWN_NESTING: usize = 16;

#[derive(Clone, Default)]
pub struct Markdown {
    block: String,
    line: String,
    fence: Option<Fence>,
}

#[derive(Clone)]
struct Fence {
    marks: String,
    indent: usize,
    language: String,
}

impl Markdown {
    pub fn push(&mut self, text: &str, appearance: &Appearance) -> Vec<Para> {
        let mut finished = Vec::new();
        for letter in text.chars() {
            self.line.extend((letter != '\n').then_some(letter));
            if letter == '\n' || self.line.len() > MAX_OPEN_BYTES {
                self.end_line(appearance, &mut finished);
            }
        }
        finished
    }

    pub fn finish(mut self, appearance: &Appearance) -> Vec<Para> {
        let mut finished = Vec::new();
        if !self.line.is_empty() {
            self.end_line(appearance, &mut finished);
        }
        finished.extend(render(&self.block, appearance));
        finished
    }

    fn end_line(&mut self, appearance: &Appearance, finished: &mut Vec<Para>) {
        let line = std::mem::take(&mut self.line);
        let (line, bare) = (line.strip_suffix('\r').unwrap_or(&line), line.trim());
        let indent = line.len() - line.trim_start_matches(' ').len();
        if let Some(fence) = &self.fence {
            if bare.starts_with(&fence.marks) && bare.chars().all(|mark| fence.marks.contains(mark)) {
                self.fence = None;
                return finished.push(Para::default());
            }
            let code = highlight::code(&line[indent.min(fence.indent)..], &fence.language, appearance);
            return finished.push(Para::new(span("  ", PLAIN), code));
        }
        let info = bare.trim_start_matches(if bare.starts_with('~') { '~' } else { '`' });
        let marks = &bare[..bare.len() - info.len()];
        if marks.len() >= 3 && !info.contains('`') {
            let language = info.trim().split([' ', ',']).next().unwrap_or_default().to_lowercase();
            self.fence = Some(Fence { marks: marks.into(), indent, language });
        } else {
            self.block.extend([line, "\n"]);
        }
        if self.fence.is_some() || bare.is_empty() || self.block.len() > MAX_OPEN_BYTES {
            finished.extend(render(&std::mem::take(&mut self.block), appearance));
            finished.push(Para::default());
        }
    }
}

fn render(block: &str, appearance: &Appearance) -> Vec<Para> {
    let mut page = Page::default();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for event in Parser::new_ext(block, options) {
        match event {
            Event::Start(tag) => page.open(tag, appearance),
            Event::End(tag) => page.close(tag, appearance),
            Event::Code(text) => page.body.push(span(&*text, page.style().patch(appearance.literal))),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => page.write(&text),
            Event::SoftBreak | Event::HardBreak => page.end_line(),
            Event::TaskListMarker(is_done) => page.write(if is_done { "[x] " } else { "[ ] " }),
            Event::Rule => page.paras.push(Para::styled("", "─".repeat(24), appearance.faint)),
            _ => {}
        }
    }
    page.end_line();
    page.paras
}

#[derive(Default)]
struct Page {
    paras: Vec<Para>,
    body: Spans,
    /// One for each open quote and list item.
    leads: Spans,
    /// One for each open tag.
    styles: Vec<Style>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    links: Vec<String>,
    table: Vec<Vec<Spans>>,
}

impl Page {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn write(&mut self, text: &str) {
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                self.end_line();
            }
            self.body.extend((!line.is_empty()).then(|| span(line, self.style())));
        }
    }

    fn end_line(&mut self) {
        if !self.body.is_empty() {
            let shown = self.leads.len().min(MAX_SHOWN_NESTING);
            let leads = &mut self.leads[..shown];
            self.paras.push(Para { lead: leads.to_vec(), body: std::mem::take(&mut self.body) });
            for lead in leads.iter_mut().filter(|lead| !lead.content.starts_with('│')) {
                lead.content = " ".repeat(lead.width()).into();
            }
        }
    }

    fn open(&mut self, tag: Tag<'_>, appearance: &Appearance) {
        let style = self.style();
        self.styles.push(match tag {
            Tag::Heading { .. } => appearance.accent.bold(),
            Tag::Strong | Tag::TableHead => style.bold(),
            Tag::Emphasis => style.italic(),
            Tag::Strikethrough => style.crossed_out(),
            Tag::Link { .. } => style.underlined(),
            _ => style,
        });
        match tag {
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|next| std::mem::replace(next, *next + 1));
                self.leads
                    .push(span(number.map_or("- ".into(), |number| format!("{number}. ")), appearance.faint));
            }
            Tag::BlockQuote(_) => self.leads.push(span("│ ", appearance.faint)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.links.push(dest_url.to_string()),
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd, appearance: &Appearance) {
        self.styles.pop();
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough => {}
            // Where a link leads is never hidden behind its text.
            TagEnd::Link | TagEnd::Image => {
                let address =
                    self.links.pop().filter(|it| self.body.last().is_none_or(|last| last.content != *it));
                self.body.extend(address.map(|address| span(format!(" ({address})"), appearance.faint)));
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_line();
                self.leads.pop();
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.body);
                self.table.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::Table => self.end_table(appearance),
            _ => self.end_line(),
        }
    }

    fn end_table(&mut self, appearance: &Appearance) {
        let table = std::mem::take(&mut self.table);
        let width = |cell: &Spans| cell.iter().map(Span::width).sum::<usize>();
        let widest =
            |column: usize| table.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
        let widths: Vec<usize> = (0..table.first().map_or(0, Vec::len)).map(widest).collect();
        for row in &table {
            for (cell, widest) in row.iter().zip(&widths) {
                self.body.extend(cell.iter().cloned());
                self.body.push(span(
                    format!("{} │ ", " ".repeat((widest - width(cell)).min(60))),
                    appearance.faint,
                ));
            }
            self.body.pop();
            self.end_line();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_without_end_keeps_all_the_text_and_few_signs() {
        let paras = render(&format!("{} {}", ">".repeat(4000), "a\n".repeat(2000)), &Appearance::default());
        assert!(paras.len() == 2000 && paras.iter().all(|para| para.lead.len() == MAX_SHOWN_NESTING));
    }

    #[test]
    fn the_result_does_not_depend_on_how_the_text_was_cut() {
        let text = "# Plan\n\n1. **one** `a`\n   - [b](http://c)\n2. two\n````rust\n```\nlet é = 1;\n````\n|a|bb|\n|-|-|\n|ccc|d|\n\n> end &#27;";
        let shown = |size: usize| {
            let (mut markdown, appearance, letters) =
                (Markdown::default(), Appearance::default(), Vec::from_iter(text.chars()));
            let mut paras: Vec<_> = letters
                .chunks(size)
                .flat_map(|it| markdown.push(&String::from_iter(it), &appearance))
                .collect();
            paras.extend(markdown.finish(&appearance));
            paras
                .iter()
                .flat_map(|para| para.wrap(80))
                .map(|row| format!("{}\n", row.line()))
                .collect::<String>()
        };
        let whole = "Plan\n\n1. one a\n   - b (http://c)\n2. two\n\n  ```\n  let é = 1;\n\na   │ bb\nccc │ d\n\n│ end \\u{1b}\n";
        [1, 3, 1000].into_iter().for_each(|size| assert_eq!(shown(size), whole));
    }
}
