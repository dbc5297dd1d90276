//! Rewords parsers' messages, which quote the text at fault. That text may be an API key.

use serde_path_to_error::Segment;

/// Longer than any setting's name, and shorter than any provider's API keys.
const LONGEST_WORD: usize = 28;

/// `word` itself if it could be a setting's name or a word of a sentence.
fn shown(word: &str) -> &str {
    let core = word.trim_matches(|letter: char| !letter.is_alphanumeric());
    let plain = core.len() <= LONGEST_WORD && !core.contains("sk-") && !core.contains(char::is_numeric);
    if plain || core.len() < 8 { word } else { "(not shown)" }
}

/// A key from a file, escaped so that it cannot start a new line or look like another key.
pub fn key(name: &str) -> String {
    shown(name).escape_default().collect()
}

/// The steps of a key, as in `openai.model`.
pub fn dotted(steps: &[impl AsRef<str>]) -> String {
    steps.iter().map(|step| key(step.as_ref())).collect::<Vec<_>>().join(".")
}

pub fn syntax(format: &str, message: &str) -> String {
    let sentence = message.lines().next().unwrap_or_default();
    let sentence = sentence.split(" at line ").next().unwrap_or_default();
    format!("not valid {format}: {}", sentence.split(' ').map(shown).collect::<Vec<_>>().join(" "))
}

pub fn step(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        Segment::Map { key } | Segment::Enum { variant: key } => key.clone(),
        Segment::Unknown => "?".into(),
    }
}

/// Why the value at `path` does not fit its setting.
pub fn mismatch(path: &[String], error: &serde_json::Error) -> String {
    let message = error.to_string();
    let name = dotted(path);
    let expected = message.rsplit_once(", expected ").map(|(_, expected)| expected);

    if message.starts_with("unknown field") {
        let known = expected.unwrap_or_default().split('`').skip(1).step_by(2);
        return match path.last().and_then(|key| nearest(key, known)) {
            Some(key) => format!("unknown key `{name}`; did you mean `{key}`?"),
            None => format!("unknown key `{name}`"),
        };
    }
    let subject = if name.is_empty() { "the file".into() } else { format!("`{name}`") };
    let quotes_value = ["invalid ", "unknown variant"].iter().any(|start| message.starts_with(start));
    match expected {
        Some(expected) if quotes_value => format!("{subject} must be {}", in_plain_words(expected)),
        _ => format!("{subject}: {message}"),
    }
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &str| strsim::jaro_winkler(&word.to_lowercase(), &candidate.to_lowercase());
    known.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list",
        "a string" => "text, in quotes if it looks like something else",
        "string or map" => "a word",
        "a boolean" => "true or false",
        "u32" | "u64" => "a whole number",
        "a nonzero u32" => "a whole number above 0",
        "u16" | "a nonzero u16" => "a port number",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}
