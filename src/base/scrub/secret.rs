//! Recognises secrets by their name, their shape or their place in a URL.

use memchr::memmem;

/// Found anywhere in a name, whatever its case and punctuation.
const SECRET_WORDS: [&str; 13] = [
    "token",
    "secret",
    "passw",
    "passphrase",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "licensekey",
    "authoriz",
    "bearer",
    "cookie",
    "header",
];
const SECRET_ENDINGS: [&str; 4] = ["pass", "pwd", "auth", "authident"];

/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: [&str; 16] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "glcbt-",
    "gldt-",
    "npm_",
    "pypi-",
    "xoxb-",
    "xoxp-",
    "sk-",
    "AKIA",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 20;

/// Whether a setting or variable of this name is meant to hold a secret.
pub fn is_secret_name(name: &[u8]) -> bool {
    let letters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    let name: String = letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Like [`is_secret_name`], but also true for any name that ends in `key`.
pub fn may_be_secret_name(name: &[u8]) -> bool {
    is_secret_name(name) || name.to_ascii_lowercase().ends_with(b"key")
}

/// Whether text holds a long run of mixed letters and digits, as any generated key does.
pub fn looks_generated(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(is_long_and_mixed)
}

fn is_long_and_mixed(word: &[u8]) -> bool {
    word.len() >= SHORTEST_TOKEN
        && word.iter().any(u8::is_ascii_digit)
        && word.iter().any(u8::is_ascii_alphabetic)
}

/// The value of the setting `name` without the logins in its URLs, or `None` if a secret would remain.
pub fn clean_value(name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let mut cleaned = clean_urls(value);
    // Proxies are often written without a scheme, as `user:password@host:port`.
    if name.windows(5).any(|part| part.eq_ignore_ascii_case(b"proxy"))
        && let Some(at) = memchr::memrchr(b'@', &cleaned)
    {
        let host = cleaned.split_off(at + 1);
        cleaned.truncate(memmem::find(&cleaned, b"://").map_or(0, |scheme| scheme + 3));
        cleaned.extend(host);
    }
    (!has_known_token(&cleaned) && !assigns_secret(&cleaned)).then_some(cleaned)
}

/// Whether [`clean_value`] finds nothing to remove.
pub fn is_clean(text: &[u8]) -> bool {
    clean_value(b"", text).is_some_and(|cleaned| cleaned == text)
}

/// Some registries put the token in the URL's path. The rest of the URL must stay, or the tool would look
/// for private packages in the public registry.
pub fn mask_url_paths(text: &[u8]) -> Vec<u8> {
    let mut masked = Vec::with_capacity(text.len());
    let mut in_path = false;
    for part in text.split_inclusive(|byte| *byte == b'/' || byte.is_ascii_whitespace()) {
        let is_host = masked.ends_with(b"://");
        // `/t/TOKEN/` is conda's form.
        if in_path && !is_host && (looks_generated(part) || masked.ends_with(b"/t/")) {
            masked.extend(b"hidden");
            masked.extend(part.iter().skip_while(|byte| !b"/\"' \t\n".contains(byte)));
        } else {
            masked.extend(part);
        }
        in_path = (in_path || is_host) && part.ends_with(b"/");
    }
    masked
}

pub(super) fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

pub(super) fn has_known_token(text: &[u8]) -> bool {
    text.split(|byte| !is_word_byte(byte)).any(|word| {
        is_long_and_mixed(word) && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
    })
}

/// Finds the likes of `-Dpassword=x`, `--token x` and `Authorization: x` in a command or an option list.
fn assigns_secret(text: &[u8]) -> bool {
    text.split_inclusive(|byte| !is_word_byte(byte)).any(|word| match word.last() {
        Some(b'=') => is_secret_name(word),
        Some(b' ') => word.starts_with(b"--") && is_secret_name(word),
        Some(b':') => {
            let word = word.to_ascii_lowercase();
            [&b"authorization:"[..], b"-token:", b"-key:"].iter().any(|ending| word.ends_with(ending))
        }
        _ => false,
    })
}

/// Removes the login and the query from every URL in `text`.
pub(super) fn clean_urls(text: &[u8]) -> Vec<u8> {
    let mut cleaned = Vec::with_capacity(text.len());
    for word in text.split_inclusive(u8::is_ascii_whitespace) {
        if !word.contains(&b':') {
            cleaned.extend(word);
            continue;
        }
        let (mut rest, space) = word.split_at(word.trim_ascii_end().len());
        let mut in_url = false;
        loop {
            // One word may list several URLs, as `GOPROXY` does.
            let end = memmem::find(rest, b"://").map_or(rest.len(), |scheme| scheme + 3);
            let (part, next) = rest.split_at(end);
            let kept = if in_url { without_login(part, cleaned.ends_with(b"ssh://")) } else { part };
            if let Some(query) = memchr::memchr(b'?', kept).filter(|_| in_url) {
                cleaned.extend(&kept[..query]);
                cleaned.extend(rest.last().filter(|last| matches!(last, b'"' | b'\'')));
                break;
            }
            cleaned.extend(kept);
            if next.is_empty() {
                break;
            }
            (rest, in_url) = (next, true);
        }
        cleaned.extend(space);
    }
    cleaned
}

/// `address` is what follows `://`. A user name alone is often a token, except with SSH.
fn without_login(address: &[u8], is_ssh: bool) -> &[u8] {
    let authority = address.split(|&byte| byte == b'/').next().unwrap_or_default();
    let host_start = memchr::memrchr(b'@', authority).map_or(0, |at| at + 1);
    let (login, host) = authority.split_at(host_start);
    // A port that is no number is a password with a raw `/` in it, which ends at a later `@`.
    let port = memchr::memchr(b':', host).filter(|_| !host.starts_with(b"[")).map(|colon| &host[colon + 1..]);
    if port.is_some_and(|port| port.is_empty() || !port.iter().all(u8::is_ascii_digit))
        && let Some(at) = memchr::memrchr(b'@', address).filter(|&at| at >= authority.len())
    {
        return &address[at + 1..];
    }
    if is_ssh && !login.contains(&b':') { address } else { &address[host_start..] }
}
