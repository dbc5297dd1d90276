//! The formats with one setting on a line.

use super::filter::Filter;
use super::input::ScrubError;

/// A lone CR ends a line for these tools too, so it must not carry a second setting along.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

fn without_trailing_comment(value: &str) -> &str {
    let mut marks = value.match_indices(['#', ';']).map(|(at, _)| &value[..at]);
    marks.find(|before| before.is_empty() || before.ends_with([' ', '\t'])).unwrap_or(value).trim()
}

pub fn scrub_plain(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let mut out = String::new();
    for (line, content) in numbered_lines(text) {
        let content = content.trim();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if content.starts_with('[') {
            return Err(ScrubError::Syntax { line, problem: "a section, in a format that has none" });
        }
        // A key alone means true to npm, but it may as well be a token pasted on its own line.
        let Some((key, value)) = content.split_once('=') else {
            filter.withhold();
            continue;
        };
        let key = key.trim_end();
        if let Some(value) = filter.admit(&[key.trim_end_matches("[]")], without_trailing_comment(value)) {
            out += &format!("{key}={value}\n");
        }
    }
    Ok(out)
}

struct IniSetting<'a> {
    section: &'a str,
    key: &'a str,
    indent: usize,
    value: Vec<&'a str>,
}

pub fn scrub_ini(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let mut out = String::new();
    let mut open_section = None;
    for IniSetting { section, key, value, .. } in parse_ini(text)? {
        if let Some(value) = filter.admit(&[section, key], &value.join("\n")) {
            if open_section.replace(section) != Some(section) {
                out += &format!("[{section}]\n");
            }
            out += &format!("{key} = {}\n", value.replace('\n', "\n    "));
        }
    }
    Ok(out)
}

fn parse_ini(text: &str) -> Result<Vec<IniSetting<'_>>, ScrubError> {
    let mut settings = Vec::new();
    let mut section = None;
    let mut open: Option<IniSetting> = None;
    for (line, raw) in numbered_lines(text) {
        let content = without_trailing_comment(raw);
        let indent = raw.len() - raw.trim_start().len();
        if content.is_empty() {
            continue;
        }
        if let Some(setting) = open.as_mut().filter(|setting| indent > setting.indent) {
            setting.value.push(content);
            continue;
        }
        settings.extend(open.take());
        if let Some(name) = content.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = Some(name);
            continue;
        }
        let syntax_error = |problem| ScrubError::Syntax { line, problem };
        let (key, value) = content.split_once(['=', ':']).ok_or(syntax_error("expected `key = value`"))?;
        let section = section.ok_or(syntax_error("a key before any section"))?;
        open = Some(IniSetting { section, key: key.trim_end(), indent, value: vec![value.trim_start()] });
    }
    settings.extend(open);
    Ok(settings)
}

pub fn scrub_properties(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let mut out = String::new();
    let mut lines = numbered_lines(text).map(|(_, line)| line.trim_start());
    while let Some(first) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        let mut part = first;
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            whole += &part[..part.len() - 1];
            part = lines.next().unwrap_or_default();
        }
        whole += part;
        // Java's own writer escapes these, which would hide a URL's login from the filter.
        let whole = whole.replace("\\:", ":").replace("\\=", "=");
        let (key, separator, value) = split_property(whole.trim_end());
        if let Some(value) = filter.admit(&[key.trim_matches('"')], value) {
            // A last backslash would join the next line to this one.
            out += &format!("{key}{separator}{}\n", value.trim_end_matches('\\'));
        }
    }
    Ok(out)
}

/// The key, the separator and the value. Yarn quotes a key that holds a colon.
fn split_property(line: &str) -> (&str, char, &str) {
    let quoted_end = line.strip_prefix('"').and_then(|rest| rest.find('"')).map(|quote| quote + 2);
    let end = quoted_end.or_else(|| line.find(['=', ':', ' ', '\t'])).unwrap_or(line.len());
    let (key, rest) = line.split_at(end);
    match rest.trim_start().strip_prefix(['=', ':']) {
        Some(value) => (key, '=', value.trim_start()),
        None => (key, ' ', rest.trim_start()),
    }
}
