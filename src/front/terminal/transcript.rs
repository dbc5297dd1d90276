//! What goes into the scrollback.

use std::collections::VecDeque;
use std::rc::Rc;

use super::appearance::Appearance;
use super::markdown::Markdown;
use super::text::{Para, Row, span, start_of};

const MAX_FOLDS: usize = 50;
const GIST_LETTERS: usize = 60;

/// Something that was shown in part.
pub struct Fold {
    pub title: String,
    pub whole: Vec<Para>,
}

#[derive(Default)]
pub struct Transcript {
    /// The reasoning that is streaming in.
    pub thought: String,
    /// The latest first.
    pub folds: VecDeque<Rc<Fold>>,
    unprinted: Vec<Para>,
    reply: Markdown,
    /// Whether the reply's first line, which has the mark, is out.
    is_replying: bool,
    needs_gap: bool,
    has_begun: bool,
}

impl Transcript {
    pub fn add(&mut self, para: Para) {
        if std::mem::take(&mut self.needs_gap) && self.has_begun {
            self.unprinted.push(Para::default());
        }
        self.unprinted.push(para);
        self.has_begun = true;
    }

    pub fn add_all(&mut self, paras: impl IntoIterator<Item = Para>) {
        paras.into_iter().for_each(|para| self.add(para));
    }

    /// One empty row before whatever comes next.
    pub fn gap(&mut self) {
        self.needs_gap = true;
    }

    pub fn fold(&mut self, title: String, whole: Vec<Para>) {
        self.folds.push_front(Rc::new(Fold { title, whole }));
        self.folds.truncate(MAX_FOLDS);
    }

    pub fn take_rows(&mut self, width: usize) -> Vec<Row> {
        self.unprinted.drain(..).flat_map(|para| para.wrap(width)).collect()
    }

    pub fn stream(&mut self, text: &str, appearance: &Appearance) {
        if !text.trim().is_empty() {
            self.end_thought(appearance);
        }
        let finished = self.reply.push(text, appearance);
        self.add_reply(finished, appearance);
    }

    pub fn end_reply(&mut self, appearance: &Appearance) {
        self.end_thought(appearance);
        let rest = std::mem::take(&mut self.reply).finish(appearance);
        self.add_reply(rest, appearance);
        self.needs_gap |= std::mem::take(&mut self.is_replying);
    }

    /// The part of the reply that may still change.
    pub fn unfinished(&self, appearance: &Appearance) -> Vec<Para> {
        let mut ahead = Self {
            is_replying: self.is_replying,
            needs_gap: self.needs_gap,
            has_begun: true,
            ..Self::default()
        };
        ahead.add_reply(self.reply.clone().finish(appearance), appearance);
        ahead.unprinted
    }

    fn add_reply(&mut self, paras: Vec<Para>, appearance: &Appearance) {
        for mut para in paras {
            // An empty line of code has a lead, and stays.
            if para.lead.is_empty() && para.is_blank() {
                self.gap();
                continue;
            }
            let is_first = !std::mem::replace(&mut self.is_replying, true);
            self.needs_gap |= is_first;
            para.lead.insert(0, span(if is_first { "· " } else { "  " }, appearance.good));
            self.add(para);
        }
    }

    fn end_thought(&mut self, appearance: &Appearance) {
        let thought = std::mem::take(&mut self.thought);
        let Some(first) = thought.trim().lines().next() else { return };
        let (gist, style) = (start_of(first, GIST_LETTERS), appearance.faint.italic());
        let more = if gist == thought.trim() { "" } else { " … (Tab)" };
        let title = format!("{} {gist}", appearance.say("Thought:", "思考："));
        self.gap();
        self.add(Para::styled("· ", format!("{title}{more}"), style));
        if !more.is_empty() {
            self.fold(title, vec![Para::styled("  ", thought.trim(), style)]);
        }
    }
}
