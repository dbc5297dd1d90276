//! Text from outside: its byte order mark, its line numbers, and a form that is safe to show.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The byte order mark, if there is one, and the rest.
pub fn split_bom(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 })
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_number(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// Parses TOML. An error names the line, and quotes none of the text around it.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = line_number(text.as_bytes(), error.span().map_or(0, |span| span.start));
        anyhow::anyhow!("line {line}: {}", error.message())
    })
}

/// Git's test: a NUL among the first 8,000 bytes.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(8000).any(|byte| *byte == 0)
}

/// A Markdown code fence that nothing in `text` can close.
pub fn fence_for(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(longest_run.max(2) + 1)
}

/// Whether a terminal would obey the character, or reorder the text around it, instead of showing it.
pub fn drives_terminal(letter: char) -> bool {
    let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (letter.is_control() && !matches!(letter, '\n' | '\t'))
}

/// Text from a model, a command or a file, made unable to drive a terminal.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(drives_terminal) {
        return text.into();
    }
    let shown = |letter: char| {
        if drives_terminal(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// Drops colours, which some programs print even into a pipe.
pub fn without_colours(text: &str) -> String {
    without_sequences(text, |last| matches!(last, 'm' | 'K'))
}

/// What a program has written to a terminal, without its ways of driving one.
pub fn from_terminal(text: &str) -> String {
    let mut pieces = text.split("\x1b]");
    let first = pieces.next().unwrap_or_default().to_owned();
    let untitled = pieces.fold(first, |text, piece| {
        text + piece.split_once('\x07').or(piece.split_once("\x1b\\")).map_or(piece, |(_, rest)| rest)
    });
    let plain = without_sequences(&untitled, |_| true);
    let plain = ["\x1b=", "\x1b>", "\x1bc", "\x1b7", "\x1b8", "\x1b(B"]
        .iter()
        .fold(plain, |text, it| text.replace(it, ""));
    // A progress bar writes over its line.
    let last_state =
        |line: &str| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default().to_owned();
    Vec::from_iter(plain.split('\n').map(last_state)).join("\n")
}

/// `is_dropped` gets the last letter of each control sequence, which says what it does.
fn without_sequences(text: &str, is_dropped: fn(char) -> bool) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let rest = piece.trim_start_matches(|letter| matches!(letter, ' '..='?'));
        match rest.strip_prefix(|last| matches!(last, '@'..='~') && is_dropped(last)) {
            Some(rest) => text + rest,
            None => text + "\x1b[" + piece,
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminals_output_becomes_plain_text() {
        let written = "\x1b]0;title\x07\x1b[?2004h\x1b[1;31mred\x1b[m\r\n10%\r100%\r\n> ";
        assert_eq!(super::from_terminal(written), "red\n100%\n> ");
        assert_eq!(super::without_colours("\x1b[01;31m\x1b[Ka\x1b[2J"), "a\x1b[2J");
    }

    #[test]
    fn control_sequences_become_text() {
        let shown = super::inert("é\tok\r\n\x1b]52;c;x\x07\u{9b}2J\rb\u{202e}");
        assert_eq!(shown, "é\tok\n\\u{1b}]52;c;x\\u{7}\\u{9b}2J\\rb\\u{202e}");
    }
}
