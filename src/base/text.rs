//! Text from outside: its byte order mark, its line numbers, and a form that is safe to show.

use std::borrow::Cow;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The byte order mark, if there is one, and the rest.
pub fn split_bom(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 })
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub fn line_number(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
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

#[cfg(test)]
mod tests {
    #[test]
    fn control_sequences_become_text() {
        let shown = super::inert("é\tok\r\n\x1b]52;c;x\x07\u{9b}2J\rb\u{202e}");
        assert_eq!(shown, "é\tok\n\\u{1b}]52;c;x\\u{7}\\u{9b}2J\\rb\\u{202e}");
    }
}
