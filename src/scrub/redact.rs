//! Takes what may be a secret out of a command line, for the log. It errs toward hiding.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::secret;

const HIDDEN: &str = "[hidden]";
const MAX_BYTES: usize = 2000;
/// A shorter value would match by chance.
const SHORTEST_KNOWN: usize = 6;
/// What follows one of these is a login, whatever it looks like.
const BEFORE_LOGIN: [&str; 4] = ["bearer", "basic", "-u", "--user"];

pub struct Redactor {
    /// The longest first, since one may hold another.
    known: Vec<String>,
}

impl Redactor {
    pub fn new(keys: &[String], variables: &BTreeMap<OsString, OsString>) -> Self {
        let is_secret = |name: &[u8]| name != b"PWD" && name != b"OLDPWD" && names_secret(name);
        let values = variables.iter().filter(|(name, _)| is_secret(name.as_encoded_bytes()));
        let values = values
            .filter_map(|(_, value)| value.to_str().filter(|it| !it.starts_with('/')).map(String::from));
        let mut known: Vec<String> =
            values.chain(keys.iter().cloned()).filter(|it| it.len() >= SHORTEST_KNOWN).collect();
        known.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { known }
    }

    /// Also cuts it, and at a here-document, which is a file's contents.
    pub fn redact(&self, text: &str) -> String {
        let text = self.known.iter().fold(text.to_owned(), |text, value| text.replace(value, HIDDEN));
        let here_document = text.find("<<").map(|start| {
            text[start..]
                .find('\n')
                .filter(|_| !text[start..].starts_with("<<<"))
                .map_or(start, |end| start + end)
        });
        let kept = &text[..here_document.unwrap_or(text.len())];
        let mut shown = without_secrets(&String::from_utf8_lossy(&secret::clean_urls(kept.as_bytes())));
        if shown.len() > MAX_BYTES || kept.len() < text.len() {
            shown.truncate(shown.floor_char_boundary(MAX_BYTES));
            shown.push_str(" [...]");
        }
        shown
    }
}

fn names_secret(name: &[u8]) -> bool {
    secret::is_secret_name(name) || name.to_ascii_lowercase().ends_with(b"key")
}

fn without_secrets(mut rest: &str) -> String {
    let is_word = |letter: char| u8::try_from(letter).is_ok_and(|byte| secret::is_word_byte(&byte));
    let mut shown = String::new();
    while let Some(start) = rest.find(is_word) {
        shown.push_str(&rest[..start]);
        let (word, after) =
            rest[start..].split_at(rest[start..].find(|it| !is_word(it)).unwrap_or(rest.len() - start));
        let is_token = secret::looks_generated(word.as_bytes()) || secret::has_known_token(word.as_bytes());
        shown.push_str(if is_token { HIDDEN } else { word });
        rest = after;
        if let Some((separator, after_value)) = secret_value(word, after) {
            shown.extend([separator, HIDDEN]);
            rest = after_value;
        }
    }
    shown + rest
}

/// If `word` introduces a secret: what lies between the two, and what follows the secret.
fn secret_value<'a>(word: &str, after: &'a str) -> Option<(&'a str, &'a str)> {
    let is_login = BEFORE_LOGIN.iter().any(|known| word.eq_ignore_ascii_case(known));
    let assigned =
        after.trim_start_matches(['\\', '"', '\'']).trim_start_matches(' ').strip_prefix(['=', ':']);
    let value = match assigned {
        Some(value) if is_login || names_secret(word.as_bytes()) => value,
        None if is_login || word.starts_with("--") && names_secret(word.as_bytes()) => {
            after.strip_prefix(' ')?
        }
        _ => return None,
    };
    let value = value.trim_start_matches([' ', '\\']);
    // An unquoted header has a scheme before its secret, and ends with the quotes around it.
    let is_header = after.starts_with(": ");
    let length = match value.chars().next()? {
        quote @ ('"' | '\'') => {
            let opening = value.len() - value.trim_start_matches(['"', '\'', '\\']).len();
            value[opening..].find(quote).map_or(value.len(), |end| opening + end + 1)
        }
        _ if is_header => value.find(['"', '\'', '\n']).unwrap_or(value.len()),
        _ => value.find(char::is_whitespace).unwrap_or(value.len()),
    };
    let is_plain_argument = word == "-u" && !value[..length].contains(':');
    (!is_plain_argument).then(|| (&after[..after.len() - value.len()], &value[length..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str) -> String {
        let variables = [("DB_PASSWORD", "from the variable"), ("PWD", "project-folder")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        Redactor::new(&["model-key".into()], &variables).redact(text)
    }

    #[test]
    fn secrets_are_hidden_by_value_name_shape_and_place() {
        for (text, shown) in [
            ("echo model-key from the variable", "echo [hidden] [hidden]"),
            ("API_KEY=abc make", "API_KEY=[hidden] make"),
            ("login --password 'a b' now", "login --password [hidden] now"),
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: [hidden]' x"),
            (r#"post '{"token": "abc", "a": 1}'"#, r#"post '{"token": [hidden], "a": 1}'"#),
            ("curl -u me:abc x", "curl -u [hidden] x"),
            ("git clone https://me:abc@example.com/a?b=c", "git clone https://example.com/a"),
            ("deploy a1b2c3d4e5f6g7h8i9j0k1", "deploy [hidden]"),
            ("cat > f <<END\nabc\nEND", "cat > f <<END [...]"),
            ("login <<< abc", "login  [...]"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }

    #[test]
    fn ordinary_lines_stay_and_long_ones_are_cut() {
        for text in ["cd project-folder && git push -u origin main", "grep -rn token src/é.rs | sort"] {
            assert_eq!(redact(text), text);
        }
        assert!(redact(&"é ".repeat(5000)).len() < MAX_BYTES + 10);
    }
}
