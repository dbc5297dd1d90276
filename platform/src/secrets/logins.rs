//! Takes the logins out of the URLs in a text.

const SECRET_PARAMETERS: [&str; 6] = ["token=", "key=", "secret=", "password=", "sig=", "signature="];

/// A file that cannot be read counts.
pub fn has_login(file: &std::path::Path) -> bool {
    let contents = crate::open_without_symlinks(file).and_then(|file| super::reader::read_whole(&file));
    contents.map_or(true, |mut contents| blank_logins(&mut contents))
}

/// Overwrites each login, and a query from its first secret parameter on, with `*`,
/// so the length stays. Returns whether there was any.
pub fn blank_logins(text: &mut [u8]) -> bool {
    let (mut from, mut has_blanked) = (0, false);
    while let Some(colon) = memchr::memmem::find(&text[from..], b"://").map(|at| from + at) {
        let is_ssh = text[..colon].ends_with(b"ssh");
        let rest = &mut text[colon + 3..];
        let length = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
        let url = &mut rest[..length];
        let host_end = memchr::memchr(b'/', url).unwrap_or(length);
        // A password can hold a `/`. A port is no password.
        let has_password = url[..host_end]
            .split(|byte| *byte == b':')
            .nth(1)
            .is_some_and(|it| !it.iter().all(u8::is_ascii_digit));
        let login_end = if has_password { length } else { host_end };
        let login = 0..memchr::memrchr(b'@', &url[..login_end]).unwrap_or(0);
        // A user name alone is no secret for ssh. For HTTP it can be a token.
        let login = if is_ssh && !url[login.clone()].contains(&b':') { 0..0 } else { login };
        let query = memchr::memchr(b'?', url).map_or(length, |mark| mark + 1);
        let lowercase = url[query..].to_ascii_lowercase();
        let name_end =
            |name: &&str| Some(query + memchr::memmem::find(&lowercase, name.as_bytes())? + name.len());
        let query = SECRET_PARAMETERS.iter().filter_map(name_end).min().unwrap_or(length)..length;
        for secret in [login, query] {
            has_blanked |= url[secret.clone()].iter().any(|byte| *byte != b'*');
            url[secret].fill(b'*');
        }
        from = colon + 3 + length;
    }
    has_blanked
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_logins_and_queries_are_blanked() {
        for (text, expected) in [
            (
                "pull https://dev:s3@git.test/a.git main: done",
                "pull https://******@git.test/a.git main: done",
            ),
            ("https://token@a.test/x http://u:p/w@b.test\n", "https://*****@a.test/x http://*****@b.test\n"),
            ("fetch https://a.test/x?key=1 main", "fetch https://a.test/x?key=* main"),
            ("ssh://git:pw@a.test/x", "ssh://******@a.test/x"),
            ("A <a@b.test> ssh://git@a.test/x https://a.test/@b ://", ""),
            ("https://***@a.test http://localhost:3000/@vite/client?id=42", ""),
        ] {
            let mut bytes = Vec::from(text);
            assert_eq!(super::blank_logins(&mut bytes), !expected.is_empty(), "{text}");
            assert_eq!(String::from_utf8(bytes).unwrap(), if expected.is_empty() { text } else { expected });
        }
    }
}
