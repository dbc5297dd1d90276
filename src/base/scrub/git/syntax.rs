//! Reads and writes git's config syntax. Where git is lenient by accident, this reader refuses.

use std::ops::Range;

use super::ConfigEntry;
use crate::base::scrub::input::{MAX_CONFIG_BYTES, ScrubError, body};

/// Every entry holds its own copy of the section's name, so a long name over many keys would
/// multiply the size of the file.
const MAX_REPEATED_BYTES: usize = 4 * MAX_CONFIG_BYTES;

pub fn parse(input: &[u8]) -> Result<Vec<ConfigEntry>, ScrubError> {
    Ok(parse_with_spans(body(input)?)?.into_iter().map(|(entry, _)| entry).collect())
}

/// The text without the entries for which `stays` is false. Comments and layout are kept, and more can
/// be appended.
pub fn retain(input: &[u8], stays: impl Fn(&ConfigEntry) -> bool) -> Result<Vec<u8>, ScrubError> {
    let text = body(input)?;
    let (mut kept, mut copied) = (input[..input.len() - text.len()].to_vec(), 0);
    for (_, span) in parse_with_spans(text)?.into_iter().filter(|(entry, _)| !stays(entry)) {
        let before = &text[copied..span.start];
        kept.extend(&before[..before.iter().rposition(|byte| !is_blank(*byte)).map_or(0, |last| last + 1)]);
        // The removed entry may have shared a line with its section's header.
        kept.extend(kept.ends_with(b"]").then_some(b'\n'));
        copied = span.end;
    }
    kept.extend(&text[copied..]);
    // A last line can end in a backslash, which would join the next one to it.
    let lines_open = usize::from(!kept.is_empty() && !kept.ends_with(b"\n"))
        + usize::from(kept.trim_ascii_end().ends_with(b"\\"));
    kept.extend(std::iter::repeat_n(b'\n', lines_open));
    Ok(kept)
}

fn parse_with_spans(input: &[u8]) -> Result<Vec<(ConfigEntry, Range<usize>)>, ScrubError> {
    let mut reader = ConfigParser { input, position: 0 };
    reader.entries().map_err(|problem| ScrubError::at(input, reader.position.saturating_sub(1), problem))
}

/// The inverse of [`parse`]. No value can break out of its line, whatever bytes it holds.
pub fn write(entries: &[ConfigEntry]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut open_section = None;
    for entry in entries {
        let section = Some((&entry.section, &entry.subsection));
        if section != open_section {
            out.push(b'[');
            out.extend(entry.section.bytes());
            if let Some(subsection) = &entry.subsection {
                out.push(b' ');
                write_escaped(&mut out, subsection, true);
            }
            out.extend(b"]\n");
            open_section = section;
        }
        out.push(b'\t');
        out.extend(entry.key.bytes());
        if let Some(value) = &entry.value {
            out.extend(b" = ");
            write_escaped(&mut out, value, value.iter().any(|&byte| is_blank(byte) || b"#;".contains(&byte)));
        }
        out.push(b'\n');
    }
    out
}

fn write_escaped(out: &mut Vec<u8>, text: &[u8], quoted: bool) {
    out.extend(quoted.then_some(b'"'));
    for &byte in text {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.extend(quoted.then_some(b'"'));
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

type Parsed<T> = Result<T, &'static str>;

struct ConfigParser<'a> {
    input: &'a [u8],
    position: usize,
}

impl ConfigParser<'_> {
    /// CRLF and the end of the input both read as a newline.
    fn next(&mut self) -> u8 {
        let (byte, length) = match &self.input[self.position..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (*byte, 1),
        };
        self.position += length;
        byte
    }

    fn next_after(&mut self, skipped: impl Fn(u8) -> bool) -> u8 {
        loop {
            let byte = self.next();
            if !skipped(byte) {
                return byte;
            }
        }
    }

    fn skip_line(&mut self) {
        self.next_after(|byte| byte != b'\n');
    }

    fn name(&mut self, allowed: impl Fn(u8) -> bool) -> String {
        let bytes = self.input[self.position..].iter().take_while(|&&byte| allowed(byte));
        let name: String = bytes.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
        self.position += name.len();
        name
    }

    fn entries(&mut self) -> Parsed<Vec<(ConfigEntry, Range<usize>)>> {
        let mut entries = Vec::new();
        let mut header: Option<(String, Option<Vec<u8>>)> = None;
        let mut repeated = 0;
        while let Some(first) = self.input.get(self.position) {
            if first.is_ascii_alphabetic() {
                let start = self.position;
                let key = self.name(is_name_byte);
                let (section, subsection) = header.clone().ok_or("a key before any section")?;
                repeated += section.len() + subsection.as_ref().map_or(0, Vec::len);
                if repeated > MAX_REPEATED_BYTES {
                    return Err("too many keys under section names this long");
                }
                let value = match self.next_after(|byte| matches!(byte, b' ' | b'\t')) {
                    b'\n' => None,
                    b'=' => Some(self.value()?),
                    _ => return Err("a key must be followed by `=` or the end of the line"),
                };
                entries.push((ConfigEntry { section, subsection, key, value }, start..self.position));
                continue;
            }
            match self.next() {
                b'[' => header = Some(self.header()?),
                b'#' | b';' => self.skip_line(),
                byte if byte == b'\n' || is_blank(byte) => {}
                _ => return Err("expected a section, a key or a comment"),
            }
        }
        Ok(entries)
    }

    /// Git joins the parts with dots, so `[a.b "c"]` and `[a "b.c"]` are the same section.
    fn header(&mut self) -> Parsed<(String, Option<Vec<u8>>)> {
        let section = self.name(is_name_byte);
        let mut dotted = self.name(|byte| is_name_byte(byte) || byte == b'.').into_bytes();
        match self.next() {
            _ if section.is_empty() => return Err("a section without a name"),
            b']' => {}
            byte if is_blank(byte) => {
                dotted.push(b'.');
                dotted.extend(self.quoted_subsection()?);
            }
            _ => return Err("a section name holds only letters, digits, `-` and `.`"),
        }
        Ok((section, dotted.strip_prefix(b".").map(<[u8]>::to_vec)))
    }

    fn quoted_subsection(&mut self) -> Parsed<Vec<u8>> {
        if self.next_after(is_blank) != b'"' {
            return Err("a subsection must be in double quotes");
        }
        let mut name = Vec::new();
        loop {
            let byte = match self.next() {
                b'"' if self.next() == b']' => return Ok(name),
                b'"' => return Err("expected `]` after the subsection"),
                b'\\' => self.next(),
                byte => byte,
            };
            if byte == b'\n' {
                return Err("a subsection without its closing quote");
            }
            name.push(byte);
        }
    }

    fn value(&mut self) -> Parsed<Vec<u8>> {
        let mut value = Vec::new();
        let mut length_without_blanks = 0;
        let mut quoted = false;
        loop {
            match self.next() {
                b'\n' if quoted => return Err("a value without its closing quote"),
                b'\n' => break,
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(byte) && !quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(0x08),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return Err("an unknown escape in a value"),
                },
                byte => value.push(byte),
            }
            length_without_blanks = value.len();
        }
        value.truncate(length_without_blanks);
        Ok(value)
    }
}
