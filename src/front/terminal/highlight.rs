//! Colours code and diffs, a line at a time.

use std::time::Duration;

use similar::TextDiff;

use super::appearance::{Appearance, BOLD, PLAIN};
use super::text::{Spans, span};

/// The keywords of the common languages together. A false match only gives a word the wrong colour.
const KEYWORDS: &str = "as async await break case catch class const continue def default defer do done elif else \
    enum esac except export extends false False fi finally fn for from func function go if impl import in interface \
    lambda let loop match mod mut new nil None null package private pub public raise return self static struct \
    switch then this throw trait true True try type use var void where while with yield";
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

pub fn code(line: &str, language: &str, appearance: &Appearance) -> Spans {
    let comment = match language {
        "" | "text" | "txt" | "console" | "markdown" | "md" => return vec![span(line, PLAIN)],
        "diff" | "patch" => return diff_line(line, appearance),
        "sh" | "bash" | "zsh" | "shell" | "python" | "py" | "ruby" | "rb" | "toml" | "yaml" | "yml"
        | "make" | "dockerfile" => "#",
        "sql" | "lua" | "haskell" => "--",
        _ => "//",
    };
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut spans, mut rest, mut follows_space) = (Spans::new(), line, true);
    while let Some(first) = rest.chars().next() {
        let is_quote = matches!(first, '"' | '`') || first == '\'' && !matches!(language, "rust" | "rs");
        let (length, style) = if follows_space && rest.starts_with(comment) {
            (rest.len(), appearance.faint)
        } else if is_quote {
            (quoted_length(rest, first), appearance.literal)
        } else if is_in_word(first) {
            let word = rest.split(|letter| !is_in_word(letter)).next().unwrap_or(rest);
            let style = match KEYWORDS.split(' ').any(|keyword| keyword == word) {
                true => appearance.keyword,
                false if first.is_ascii_digit() => appearance.literal,
                false if rest[word.len()..].starts_with('(') => appearance.accent,
                false => PLAIN,
            };
            (word.len(), style)
        } else {
            (first.len_utf8(), PLAIN)
        };
        spans.push(span(&rest[..length], style));
        (rest, follows_space) = (&rest[length..], first.is_whitespace());
    }
    spans
}

fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let closes = |&(_, letter): &(usize, char)| {
        let closes = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        closes
    };
    text.char_indices().skip(1).find(closes).map_or(text.len(), |(at, _)| at + 1)
}

pub fn diff_line(line: &str, appearance: &Appearance) -> Spans {
    let style = match line.as_bytes() {
        _ if line.starts_with("diff ") => BOLD,
        [b'+', ..] => appearance.good,
        [b'-', ..] => appearance.bad,
        [b'@', b'@', ..] => appearance.faint,
        _ => PLAIN,
    };
    vec![span(line, style)]
}

/// Only `\n` ends a line, so the text after a lone `\r` keeps its `+` or `-` sign.
pub fn unified(old: &str, new: &str, is_whole_file: bool) -> String {
    let last_line = match [old, new].map(|text| (!text.is_empty()).then(|| text.ends_with('\n'))) {
        [Some(true), Some(false)] => "\\ The last line loses its line end\n",
        [Some(false), Some(true)] => "\\ The last line gains a line end\n",
        _ => "",
    };
    let [old, new] = [old, new].map(|text| text.split_terminator('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        if is_whole_file && !old.is_empty() {
            text.push_str(&format!("{}\n", hunk.header()));
        } else if !text.is_empty() {
            text.push_str("@@\n");
        }
        text.extend(hunk.iter_changes().map(|change| format!("{}{}\n", change.tag(), change.value())));
    }
    text + last_line
}
