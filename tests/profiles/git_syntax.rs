//! The git config reader against real git.

use std::io::Write;
use std::process::{Command, Stdio};

use autohand::base::scrub::git::{self, ConfigEntry};
use autohand::base::scrub::{MAX_CONFIG_BYTES, ScrubError};
use proptest::prelude::*;
use proptest::sample::select;

use crate::seeded;
use crate::support::each_case;

/// What `git config --list -z` prints, or `None` if git refuses the text.
fn listed_by_git(text: &[u8]) -> Option<Vec<u8>> {
    // A file, since git reads a BOM differently from a pipe on some platforms.
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(text).expect("room for a config");
    let mut git = Command::new("git");
    git.args(["config", "--list", "-z", "--file"]).arg(file.path()).current_dir("/").stdin(Stdio::null());
    let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").output().expect("git on PATH");
    output.status.success().then_some(output.stdout)
}

fn listed(entries: &[ConfigEntry]) -> Vec<u8> {
    let mut out = Vec::new();
    for ConfigEntry { section, subsection, key, value } in entries {
        out.extend(section.bytes());
        out.extend(subsection.iter().flat_map(|name| [b".", name.as_slice()].concat()));
        out.extend([b".", key.as_bytes()].concat());
        out.extend(value.iter().flat_map(|value| [b"\n", value.as_slice()].concat()));
        out.push(0);
    }
    out
}

/// Git before 2.45 turns each blank within an unquoted value into a space.
fn with_plain_blanks(listing: &[u8]) -> Vec<u8> {
    listing.iter().map(|&byte| if matches!(byte, b'\t' | b'\r') { b' ' } else { byte }).collect()
}

fn config() -> impl Strategy<Value = String> {
    let header = select(vec![
        "[core]",
        "[Core]",
        "[a.B]",
        "[a.b.c]",
        "[a \"B c\"]",
        "[a.b \"C\"]",
        "[a\t\"x\\\"y\\\\z\\q\"]",
        "[a \"\"]",
        "[a.]",
        "[a \"]#;\"]",
        "[a-1]",
    ]);
    let key = select(vec!["k", "hooksPath", "K-2"]);
    let piece = select(vec![
        "v", "é", " ", "\t", "\r", "\"q r\"", "\"#;\"", "\"\"", "\\\n", "\\\r\n", "\\n", "\\t", "\\b",
        "\\\\", "\\\"", "#c", ";c\\", "=", "[s]", "\x0b",
    ]);
    let value = prop::collection::vec(piece, 0..6).prop_map(|pieces| format!("={}", pieces.concat()));
    let gap = select(vec!["", " ", "\t"]);
    let end = select(vec!["\n", "\r\n", "\n\n", "\n# note\\\n", "\n\t"]);
    let setting = (key, gap, prop::option::weighted(0.9, value), end)
        .prop_map(|(key, gap, value, end)| format!("{key}{gap}{}{end}", value.unwrap_or_default()));
    let section = (header, select(vec!["\n", "\r\n", "", " "]), prop::collection::vec(setting, 0..4))
        .prop_map(|(header, gap, settings)| format!("{header}{gap}{}", settings.concat()));
    (select(vec!["", "\u{feff}"]), prop::collection::vec(section, 1..4))
        .prop_map(|(mark, sections)| format!("{mark}{}", sections.concat()))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn reads_and_writes_as_git_does(text in config()) {
        let ours = git::parse(text.as_bytes()).ok();
        prop_assert_eq!(
            ours.as_deref().map(|entries| with_plain_blanks(&listed(entries))),
            listed_by_git(text.as_bytes()).map(|listing| with_plain_blanks(&listing))
        );
        if let Some(entries) = ours {
            prop_assert_eq!(listed_by_git(&git::write(&entries)), Some(listed(&entries)));
        }
    }

    #[test]
    fn never_accepts_damage_that_git_reads_otherwise(
        text in config(),
        place in any::<prop::sample::Index>(),
        byte in select(b"\"\\[]\n\r #.=_\xef".to_vec()),
    ) {
        let mut text = text.into_bytes();
        text.insert(place.index(text.len()), byte);
        if let Ok(entries) = git::parse(&text) {
            let theirs = listed_by_git(&text).map(|listing| with_plain_blanks(&listing));
            prop_assert_eq!(Some(with_plain_blanks(&listed(&entries))), theirs);
        }
    }
}

#[test]
fn errors_name_the_line_and_quote_nothing() {
    let error = git::parse(b"[core]\r\n\tbare = false\r\n\ttoken = \"hunter2\r\n").unwrap_err();
    assert_eq!(error.to_string(), "line 3: a value without its closing quote");
    assert!(git::parse(b"[core]\nk = a\0b\n").is_err());
    let multiplied = format!("[a \"{}\"]\n{}", "b".repeat(1 << 20), "k\n".repeat(1 << 20));
    assert!(git::parse(multiplied.as_bytes()).unwrap_err().to_string().contains("too many keys"));
    assert_eq!(git::parse(&vec![b'\n'; MAX_CONFIG_BYTES + 1]), Err(ScrubError::TooLarge));
}

#[test]
fn a_config_without_tokens_is_unchanged() {
    let entries = git::parse(
        br#"[core]
            repositoryformatversion = 0
            hooksPath = .husky/_
            [remote "origin"]
            url = git@example.com:team/app.git
            pushurl = ssh://git@example.com:2222/team/app.git
            url = https://gist.example.com/0123456789abcdef0123456789abcdef.git
            url = https://example.com:8443/@team/app.git
            fetch = +refs/heads/*:refs/remotes/origin/*
            [branch "fix-token-refresh"]
            merge = refs/heads/fix-token-refresh
            vscode-merge-base = origin/main
            [user]
            email = dev@example.com
            signingkey = 0123456789ABCDEF0123456789ABCDEF01234567
            [lfs "https://example.com/app.git/info/lfs"]
            access = basic
            [alias]
            mine = log --author=me --format='%h: %s'
            [gitflow "prefix"]
            feature = feature/"#,
    )
    .unwrap();
    assert_eq!(git::scrub(&entries), entries);
}

#[test]
fn tokens_are_removed_wherever_they_are() {
    for (config, remains) in each_case([
        ("[http \"https://h/\"] extraHeader = AUTHORIZATION: basic SECRET", ""),
        ("[remote \"o\"] url = https://ci:SECRET@h/p.git", "remote.o.url\nhttps://h/p.git\0"),
        ("[remote \"o\"] url = https://SECRET@h/p.git", "remote.o.url\nhttps://h/p.git\0"),
        ("[remote \"o\"] url = https://ci:SE/C@RET@h/p.git", "remote.o.url\nhttps://h/p.git\0"),
        ("[remote \"o\"] url = https://ci:SEC?RET@h/p.git", "remote.o.url\nhttps://h/p.git\0"),
        ("[remote \"o\"] url = ssh://ci:SECRET@h/p.git", "remote.o.url\nssh://h/p.git\0"),
        ("[remote \"o\"] url = https://h/p.git?sig=SECRET", "remote.o.url\nhttps://h/p.git\0"),
        ("[url \"https://x:SECRET@h/\"] insteadOf = h:", "url.https://h/.insteadof\nh:\0"),
        ("[http] proxy = me:SECRET@proxy:8080", "http.proxy\nproxy:8080\0"),
        ("[credential] helper = !echo SECRET", ""),
        ("[sendemail] smtpPass = SECRET", ""),
        ("[github] oauth-token = SECRET", ""),
        ("[tool] key = SECRET", ""),
        ("[tool] hook = https://h/services/a1b2c3d4e5f6a7b8c9d0e1f2", ""),
        ("[alias] up = !curl -H 'Authorization: Bearer SECRET' h", ""),
        ("[alias] up = !API_TOKEN=SECRET deploy", ""),
        ("[alias] up = !deploy ghp_0123456789abcdefghij0123456789", ""),
    ]) {
        let scrubbed = git::scrub(&git::parse(config.as_bytes()).unwrap());
        assert_eq!(String::from_utf8(listed(&scrubbed)).unwrap(), remains, "{config}");
    }
}
