//! Finds each hunk's place in a file. Models miscount lines, so a hunk's counts are not read and its position is
//! only a hint. Its text must match, but for line endings and the spaces before them.

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::tools::worker::file;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Hunk {
    /// The first number of the header, if it has one.
    pub line: Option<usize>,
    /// Lines that come before it in the file, in order, such as a class's and then a method's first.
    pub anchors: Vec<String>,
    pub is_at_end: bool,
    pub changes: Vec<LineChange>,
    /// Set by `\ No newline at end of file`, for the side that it follows.
    pub old_ends_bare: bool,
    pub new_ends_bare: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum LineChange {
    Keep(String),
    Remove(String),
    Add(String),
}

pub fn patched(body: &[u8], hunks: &[Hunk]) -> anyhow::Result<Vec<u8>> {
    let old: Vec<(&[u8], &[u8])> = file::lines(body).map(file::split_ending).collect();
    let usual_ending = file::ending_near(body, 0).as_bytes();
    let mut ends_bare = old.last().is_some_and(|(_, ending)| ending.is_empty());
    let mut new = Vec::new();
    let mut next = 0;
    for (index, hunk) in hunks.iter().enumerate() {
        let start = hunk.locate(&old, next).with_context(|| format!("hunk {}", index + 1))?;
        new.extend_from_slice(&old[next..start]);
        next = start;
        let ending = old.get(start).map_or(usual_ending, |(_, ending)| ending);
        for change in &hunk.changes {
            match change {
                LineChange::Keep(_) => new.push(old[next]),
                LineChange::Remove(_) => {}
                LineChange::Add(text) => new.push((text.as_bytes(), ending)),
            }
            next += usize::from(!matches!(change, LineChange::Add(_)));
        }
        if next == old.len() && (hunk.old_ends_bare || hunk.new_ends_bare) {
            ends_bare = hunk.new_ends_bare;
        }
    }
    new.extend_from_slice(&old[next..]);

    let mut bytes = Vec::with_capacity(body.len());
    for (index, (text, ending)) in new.iter().enumerate() {
        bytes.extend_from_slice(text);
        if !(ends_bare && index + 1 == new.len()) {
            bytes.extend_from_slice(if ending.is_empty() { usual_ending } else { ending });
        }
    }
    Ok(bytes)
}

impl Hunk {
    pub fn old_lines(&self) -> Vec<&[u8]> {
        let old = self.changes.iter().filter_map(|change| match change {
            LineChange::Keep(text) | LineChange::Remove(text) => Some(text.as_bytes()),
            LineChange::Add(_) => None,
        });
        old.collect()
    }

    /// The index, `from` or later, at which the hunk's old lines are.
    fn locate(&self, lines: &[(&[u8], &[u8])], from: usize) -> anyhow::Result<usize> {
        let (wanted, mut from, mut after_anchor) = (self.old_lines(), from, None);
        for anchor in &self.anchors {
            // An earlier hunk may have passed the anchor that both share.
            let rest_of = |index: usize| lines[index].0.trim_ascii().strip_prefix(anchor.as_bytes());
            let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
            let splits_word = |rest: &[u8]| {
                rest.first().is_some_and(is_in_word) && anchor.as_bytes().last().is_some_and(is_in_word)
            };
            let is_it = |index: &usize| rest_of(*index).is_some_and(|rest| !splits_word(rest));
            let whole = (from..lines.len()).find(|index| rest_of(*index) == Some(&[]));
            let found = whole.or((from..lines.len()).find(is_it)).or((0..from).rfind(is_it));
            let found = found.with_context(|| format!("the file has no line that starts with `{anchor}`"))?;
            (from, after_anchor) = (from.max(found), Some(from.max(found + 1)));
        }
        if wanted.is_empty() {
            let at_end = (self.is_at_end || lines.is_empty()).then_some(lines.len());
            let after =
                self.line.or(at_end).or(after_anchor).filter(|after| (from..=lines.len()).contains(after));
            return after.context("it needs lines of context");
        }
        let fits = |start: usize, trim: fn(&[u8]) -> &[u8]| {
            let there = lines[start..].iter().take(wanted.len()).map(|(text, _)| trim(text));
            there.eq(wanted.iter().map(|text| trim(text)))
                && (!self.is_at_end || start + wanted.len() == lines.len())
        };
        let stated =
            self.line.map(|line| line.saturating_sub(1)).filter(|it| (from..lines.len()).contains(it));
        if let Some(stated) = stated.filter(|it| fits(*it, |text| text)) {
            return Ok(stated);
        }
        let places = |trim| {
            Some(Vec::from_iter((from..lines.len()).filter(|it| fits(*it, trim)))).filter(|it| !it.is_empty())
        };
        let places = places(|text| text).or_else(|| places(<[u8]>::trim_ascii_end)).unwrap_or_default();
        match (stated.filter(|stated| places.contains(stated)), &places[..]) {
            (Some(stated), _) => Ok(stated),
            (None, []) => match wanted
                .iter()
                .find(|text| lines.iter().all(|(line, _)| line.trim_ascii_end() != text.trim_ascii_end()))
            {
                Some(text) => bail!(
                    "its old lines are not in the file, which lacks {:?}{}",
                    String::from_utf8_lossy(text),
                    file::about_a_similar_line(lines.iter().map(|(line, _)| *line), text)
                ),
                None => bail!(
                    "its old lines are not in the file in that order, or come before the previous hunk's"
                ),
            },
            (None, [first, others @ ..]) if others.is_empty() || after_anchor.is_some() => Ok(*first),
            (None, _) => {
                let first = Vec::from_iter(places.iter().take(10).map(|index| index + 1));
                bail!(
                    "it fits in {} places, at lines {first:?}; give more context or the exact line number",
                    places.len()
                )
            }
        }
    }
}
