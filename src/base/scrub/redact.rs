//! Takes what may be a secret out of a command line, for the log. It errs toward hiding.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::secret;
use crate::base::shell::{Outline, Word, script_in};

const HIDDEN: &str = "[hidden]";
const MAX_BYTES: usize = 2000;
/// A shorter value would match by chance.
const SHORTEST_KNOWN: usize = 6;
/// What follows one of these is a login, whatever it looks like.
const BEFORE_LOGIN: [&str; 2] = ["bearer", "basic"];
/// Programs that take a password after a flag which does not say so.
const LOGIN_FLAGS: [(&str, &str); 4] = [
    ("curl", "-u -U --user --proxy-user -b"),
    ("mysql mysqldump mysqladmin mariadb sshpass mongo mongosh 7z login", "-p"),
    ("redis-cli valkey-cli", "-a"),
    ("zip unzip sqlcmd", "-P"),
];
const MAX_NESTED_SHELLS: usize = 4;

pub struct Redactor {
    /// Secret values, the longest first, since one may contain another.
    known: Vec<String>,
}

impl Redactor {
    pub fn new(keys: &[String], variables: &BTreeMap<OsString, OsString>) -> Self {
        let is_secret = |name: &[u8]| name != b"PWD" && name != b"OLDPWD" && secret::may_be_secret_name(name);
        let values = variables.iter().filter(|(name, _)| is_secret(name.as_encoded_bytes()));
        let values = values
            .filter_map(|(_, value)| value.to_str().filter(|it| !it.starts_with('/')).map(String::from));
        let mut known: Vec<String> =
            values.chain(keys.iter().cloned()).filter(|it| it.len() >= SHORTEST_KNOWN).collect();
        known.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { known }
    }

    /// Redacts a shell line, and leaves out its here-documents, which are files' contents.
    pub fn redact_line(&self, line: &str) -> String {
        self.redact(&without_secret_words(&self.without_known(line), MAX_NESTED_SHELLS))
    }

    pub fn without_known(&self, text: &str) -> String {
        self.known.iter().fold(text.to_owned(), |text, value| text.replace(value, HIDDEN))
    }

    /// Redacts any text, and truncates it.
    pub fn redact(&self, text: &str) -> String {
        let text = secret::mask_url_paths(&secret::clean_urls(self.without_known(text).as_bytes()));
        let mut shown = prefix_without_secrets(&String::from_utf8_lossy(&text));
        if shown.len() > MAX_BYTES {
            shown.truncate(shown.floor_char_boundary(MAX_BYTES));
            shown.push_str(" [...]");
        }
        shown
    }
}

/// Works on parsed words, so that a secret is found despite quotes and continued lines.
fn without_secret_words(line: &str, shells_left: usize) -> String {
    let Some(outline) = Outline::of(line) else {
        return line.split_once("<<").map_or(line.into(), |(before, _)| format!("{before}[...]"));
    };
    let mut changes: Vec<_> = outline.contents.into_iter().map(|place| (place, "[...]".to_owned())).collect();
    for words in &outline.commands {
        if let Some(Word { place, text }) = script_in(words) {
            let shown =
                shells_left.checked_sub(1).map_or(HIDDEN.into(), |left| without_secret_words(text, left));
            changes.extend((shown != *text).then(|| (place.clone(), format!("'{shown}'"))));
        }
        let has = |names: &str| {
            words.iter().any(|word| names.split(' ').any(|name| word.text.rsplit('/').next() == Some(name)))
        };
        let flags: Vec<&str> = LOGIN_FLAGS
            .iter()
            .filter(|(programs, _)| has(programs))
            .flat_map(|(_, flags)| flags.split(' '))
            .collect();
        for (before, Word { place, text }) in words.iter().zip(words.iter().skip(1)) {
            // Only a name with `-` or `_` counts: a bare `token` is more often searched for than set.
            let name = before.text.rsplit('/').next().unwrap_or_default();
            let is_key = name.contains(['-', '_'])
                && !name.contains([' ', '=', '.'])
                && secret::may_be_secret_name(name.as_bytes());
            let attached = flags.iter().find(|flag| {
                text.starts_with(**flag)
                    && (flag.len() == 2 && text.len() > 2 || text[flag.len()..].starts_with('='))
            });
            if is_key && !text.starts_with('-') || flags.contains(&before.text.as_str()) {
                changes.push((place.clone(), HIDDEN.into()));
            } else if let Some(flag) = attached {
                changes.push((place.clone(), format!("{flag}{HIDDEN}")));
            }
        }
    }
    changes.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
    let (mut shown, mut done) = (String::new(), 0);
    for (place, replacement) in changes {
        if let Some(between) = line.get(done..place.start) {
            shown.extend([between, &replacement]);
            done = place.end;
        }
    }
    shown + line.get(done..).unwrap_or_default()
}

/// Stops after `MAX_BYTES` of output, since each word may scan all the text after it.
fn prefix_without_secrets(mut rest: &str) -> String {
    let is_word = |letter: char| u8::try_from(letter).is_ok_and(|byte| secret::is_word_byte(&byte));
    let mut shown = String::new();
    while let Some(start) = rest.find(is_word) {
        if shown.len() > MAX_BYTES {
            return shown;
        }
        shown.push_str(&rest[..start]);
        let (word, after) =
            rest[start..].split_at(rest[start..].find(|it| !is_word(it)).unwrap_or(rest.len() - start));
        let is_token = secret::looks_generated(word.as_bytes()) || secret::has_known_token(word.as_bytes());
        // The start of a commit's id is enough to find it.
        let is_commit = word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        shown.extend(if is_token { [&word[..if is_commit { 7 } else { 0 }], HIDDEN] } else { [word, ""] });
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
    // `user:password@host`, with no scheme before it.
    if let Some((password, _)) = after.strip_prefix(':').and_then(|rest| rest.split_once('@'))
        && !password.contains([' ', '/', '\n'])
    {
        return Some((":", &after[1 + password.len()..]));
    }
    let is_login = BEFORE_LOGIN.iter().any(|known| word.eq_ignore_ascii_case(known));
    let assigned =
        after.trim_start_matches(['\\', '"', '\'']).trim_start_matches(' ').strip_prefix(['=', ':']);
    let value = match assigned {
        Some(value) if is_login || secret::may_be_secret_name(word.as_bytes()) => value,
        None if is_login || word.starts_with("--") && secret::may_be_secret_name(word.as_bytes()) => {
            after.strip_prefix(' ')?
        }
        _ => return None,
    };
    let value = value.trim_start_matches([' ', '\\']);
    // An unquoted header has a scheme before its secret, and ends with the quotes around it.
    let is_header = after.starts_with(':');
    let length = match value.chars().next()? {
        quote @ ('"' | '\'') => {
            let opening = value.len() - value.trim_start_matches(['"', '\'', '\\']).len();
            value[opening..].find(quote).map_or(value.len(), |end| opening + end + 1)
        }
        _ if is_header => value.find(['"', '\'', '\n']).unwrap_or(value.len()),
        _ => value.find(char::is_whitespace).unwrap_or(value.len()),
    };
    Some((&after[..after.len() - value.len()], &value[length..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str) -> String {
        let variables = [("DB_PASSWORD", "from the variable"), ("PWD", "project-folder")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        Redactor::new(&["model-key".into()], &variables).redact_line(text)
    }

    #[test]
    fn secrets_are_hidden_by_value_name_shape_and_place() {
        for (text, shown) in [
            ("echo model-key from the variable", "echo [hidden] [hidden]"),
            ("API_KEY=abc make", "API_KEY=[hidden] make"),
            ("timeout 5 sh -ce 'mysql -pabc'", "timeout 5 sh -ce 'mysql -p[hidden]'"),
            ("login --password 'a b' now", "login --password [hidden] now"),
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: [hidden]' x"),
            (r#"post '{"token": "abc", "a": 1}'"#, r#"post '{"token": [hidden], "a": 1}'"#),
            ("curl -u me:abc x", "curl -u [hidden] x"),
            ("git clone https://me:abc@example.com/a?b=c", "git clone https://example.com/a"),
            ("deploy a1b2c3d4e5f6g7h8i9j0k1", "deploy [hidden]"),
            ("git show 0123456789abcdef0123456789abcdef01234567", "git show 0123456[hidden]"),
            ("cat > f <<END\nabc\nEND\nrm f", "cat > f <<END\n[...]END\nrm f"),
            ("login <<< abc; echo $((1<<2))", "login <<< [...]; echo $((1<<2))"),
        ] {
            assert_eq!(redact(text), shown);
        }
    }

    #[test]
    fn the_ways_in_which_programs_take_a_password_are_known() {
        for line in [
            "curl -H 'Authorization:Bearer SESAME' x",
            "x --password \\\n SESAME",
            r#"sh -c "x --password 'it'\''s SESAME'""#,
            "ksh -c 'mysql -pSESAME'",
            "aws configure set aws_secret_access_key a/SESAME/b",
            "npm config set //a.test/:_authToken SESAME",
            "keytool -storepass SESAME",
            "mysql -pSESAME; docker login -p SESAME; redis-cli -a SESAME; curl -ume:SESAME --user=me:SESAME",
            "migrate 'root:SESAME@tcp(db)/a'",
            "cat <<END\nSESAME ((",
        ] {
            assert!(!redact(line).contains("SESAME"), "{}", redact(line));
        }
    }

    #[test]
    fn ordinary_lines_stay_and_long_ones_are_cut() {
        for text in ["cd project-folder && git push -u origin main", "grep -rn token src/é.rs | sort"] {
            assert_eq!(redact(text), text);
        }
        assert!(redact(&"é ".repeat(5000)).len() < MAX_BYTES + 10);
        assert!(redact(&"a:".repeat(1 << 19)).ends_with("a: [...]"));
    }
}
