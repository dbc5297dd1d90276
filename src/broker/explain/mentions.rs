//! The paths and hosts that a failed command, or an error in the output, names. They are only
//! candidates: the policy decides which of them are denied.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use autohand_sandbox::proxy::Destination;

use super::evidence::Evidence;
use crate::base::shell::{Outline, Word, script_in};
use crate::broker::network::destination_of;
use crate::broker::profiles::Downloads;
use crate::broker::profiles::SecretKinds;

const MAX_MENTIONS: usize = 200;
const MAX_PATH_BYTES: usize = 4096;
const WRITES_ALL: &str = "touch rmdir rm unlink mv tee truncate";
const WRITES_LAST: &str = "cp ln install rsync chmod chown";
const WRITE_ERRORS: [&str; 4] = ["read-only file system", "erofs", "resource busy", "ebusy"];
/// Phrases that mark a write, which below a hidden folder fails with the same error as a read.
const WRITING: [&str; 3] = ["cannot touch", "cannot create", "mkdir"];
const FILE_ERRORS: [&str; 5] = ["no such file", "enoent", "permission denied", "eacces", "not permitted"];
const CONNECTION_ERRORS: [&str; 4] =
    ["connection refused", "econnrefused", "failed to connect", "cannot connect"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathUse {
    Written,
    /// Written, unless it exists already.
    Created,
    Read,
    /// Found inside a longer argument, such as an inline script.
    Unknown,
}

impl PathUse {
    pub fn writes(self) -> bool {
        matches!(self, Self::Written | Self::Created)
    }
}

pub struct Mention {
    pub path: PathBuf,
    pub used: PathUse,
}

pub struct Mentions<'a> {
    pub paths: Vec<Mention>,
    pub destinations: Vec<Destination>,
    /// The kind of download that seems to have failed.
    pub download: Option<&'a Downloads>,
    /// The base of relative paths. `None` once the line has changed directory.
    directory: Option<&'a Path>,
    home: &'a Path,
    downloads: &'a [Downloads],
}

impl<'a> Mentions<'a> {
    /// `line` is the command line, if the command failed.
    pub fn of(
        line: Option<&str>,
        evidence: &Evidence<'a>,
        home: &'a Path,
        downloads: &'a [Downloads],
        secrets: &SecretKinds,
    ) -> Self {
        let directory = evidence.directory;
        let mut mentions =
            Self { paths: Vec::new(), destinations: Vec::new(), download: None, directory, home, downloads };
        line.into_iter().for_each(|line| mentions.add_line(line, true));
        if !evidence.output.trim().is_empty() {
            mentions.confirm_with_output(evidence.output, secrets);
        }
        mentions.paths.sort_by_key(|mention| !mention.used.writes());
        let mut seen = HashSet::new();
        mentions.paths.retain(|mention| seen.insert(mention.path.clone()));
        mentions
    }

    /// Keeps the mentions that an error in `output` confirms, and adds those that the errors name.
    fn confirm_with_output(&mut self, output: &str, secrets: &SecretKinds) {
        let (named, hosts) = (std::mem::take(&mut self.paths), std::mem::take(&mut self.destinations));
        let (by_command, mut has_network_error) = (self.download.take(), false);
        for printed in output.lines().rev() {
            let lowercase = printed.to_ascii_lowercase();
            let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
            let mut download = self
                .downloads
                .iter()
                .filter(|it| it.errors.iter().any(|error| has_phrase(&lowercase, error)));
            let download = download.next_back();
            if download.is_some() || has_any(&CONNECTION_ERRORS) {
                has_network_error = true;
                self.download = [download, by_command.filter(|_| download.is_some()), self.download]
                    .into_iter()
                    .flatten()
                    .max_by_key(|it| it.preset.is_some());
                self.add_urls_in(printed);
                tokens(printed)
                    .filter(|token| token.contains(".sock"))
                    .for_each(|it| self.add_paths_in(it, PathUse::Read));
            } else if has_any(&WRITE_ERRORS) || has_any(&FILE_ERRORS) {
                let is_here = |path: &Path| {
                    path.file_name().is_some_and(|name| printed.contains(&*name.to_string_lossy()))
                };
                let confirmed = named
                    .iter()
                    .filter(|mention| is_here(&mention.path))
                    .take(MAX_MENTIONS.saturating_sub(self.paths.len()));
                self.paths.extend(
                    confirmed.map(|Mention { path, used }| Mention { path: path.clone(), used: *used }),
                );
                // A shell starts the line with its own name, or the script's.
                let rest =
                    printed.split_once(": ").filter(|(first, rest)| is_path(first) && rest.contains(": "));
                let used = if has_any(&WRITE_ERRORS) || has_any(&WRITING) {
                    PathUse::Written
                } else {
                    PathUse::Read
                };
                self.add_paths_in(rest.map_or(printed, |(_, rest)| rest), used);
                // Seatbelt denies masked files, which programs open by a relative name.
                let names = tokens(printed).map(|token| token.trim_end_matches(':'));
                names
                    .filter(|_| lowercase.contains("not permitted"))
                    .filter(|name| secrets.of_file(name.as_ref()).is_some())
                    .for_each(|name| self.add(name, used));
            }
        }
        if has_network_error {
            self.destinations.extend(hosts);
        }
    }

    fn add_line(&mut self, line: &str, look_into_shells: bool) {
        let Some(Outline { commands, read, written, .. }) = Outline::of(line) else { return };
        if commands.iter().any(|words| {
            words.first().is_some_and(|program| ["cd", "pushd"].contains(&program.text.as_str()))
        }) {
            self.directory = None;
        }
        written.iter().for_each(|target| self.add(&target.text, PathUse::Written));
        read.iter().for_each(|source| self.add(&source.text, PathUse::Read));
        for words in &commands {
            match script_in(words).filter(|_| look_into_shells) {
                Some(script) => self.add_line(&script.text, false),
                None => self.add_command(words),
            }
        }
    }

    fn add_command(&mut self, words: &[Word]) {
        let words: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let Some((program, arguments)) = words.split_first() else { return };
        let name = program.rsplit('/').next().unwrap_or(program);
        let is_one_of = |names: &str| names.split(' ').any(|known| known == name);
        let has_flag = |flag| arguments.iter().any(|word| word.starts_with(flag));
        let operands: Vec<&str> = arguments.iter().copied().filter(|word| !word.starts_with('-')).collect();
        match operands[..] {
            _ if name == "mkdir" => operands.iter().for_each(|path| self.add(path, PathUse::Created)),
            _ if is_one_of(WRITES_ALL) => operands.iter().for_each(|path| self.add(path, PathUse::Written)),
            [_, .., last] if is_one_of(WRITES_LAST) && !has_flag("-t") || name == "sed" && has_flag("-i") => {
                self.add(last, PathUse::Written)
            }
            _ => {}
        }
        // A virtual environment's program is often a link to one that is hidden.
        if program.contains('/') {
            self.add(program, PathUse::Read);
        }
        // These print their arguments, and do nothing with them.
        for word in words.iter().filter(|_| !is_one_of("echo printf")) {
            if is_path(word) {
                self.add(word, PathUse::Read)
            } else {
                self.add_paths_in(word, PathUse::Unknown)
            }
        }
        let command_line = format!("{name} {} ", arguments.join(" "));
        let downloads = |kind: &&Downloads| {
            kind.commands.iter().any(|start| command_line.starts_with(&format!("{start} ")))
        };
        if let Some(download) = self.downloads.iter().find(downloads).filter(|_| !has_flag("--unix-socket")) {
            self.download = Some(download);
            arguments.iter().for_each(|word| self.add_urls_in(word));
        }
    }

    fn add_paths_in(&mut self, text: &str, used: PathUse) {
        let tokens =
            tokens(text).map(|token| token.trim_start_matches("unix://").trim_end_matches([':', '.']));
        // `FILE:LINE` says where an error was raised.
        let is_source =
            |token: &str| token.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        tokens.filter(|token| is_path(token) && !is_source(token)).for_each(|path| self.add(path, used));
    }

    fn add(&mut self, text: &str, used: PathUse) {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| text.strip_prefix(start));
        let is_literal = !in_home.unwrap_or(text).contains(['$', '`', '*']);
        let path = match in_home {
            Some(rest) => Some(self.home.join(rest)),
            None if text.starts_with('/') => Some(text.into()),
            None => self.directory.map(|directory| directory.join(text)),
        };
        let fits = self.paths.len() < MAX_MENTIONS && text.len() <= MAX_PATH_BYTES;
        self.paths.extend(path.filter(|_| is_literal && fits).map(|path| Mention { path, used }));
    }

    fn add_urls_in(&mut self, text: &str) {
        let remaining = MAX_MENTIONS.saturating_sub(self.destinations.len());
        let local = |token: &str| {
            token
                .trim_end_matches([':', '.'])
                .parse()
                .ok()
                .filter(|it: &Destination| it.is_localhost() && token.contains(':'))
        };
        let found = tokens(text)
            .filter_map(|token| destination_of(token).or_else(|| local(token.split('/').next()?)));
        self.destinations.extend(found.take(remaining));
    }
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || "'\"`‘’=<>|;&(),".contains(letter))
        .filter(|token| !token.is_empty())
}

fn is_path(text: &str) -> bool {
    ["/", "~/", "../", "$HOME/", "${HOME}/"].iter().any(|start| text.starts_with(start))
        && !text.starts_with("//")
}

/// Not in the middle of a word: Python's `ModuleNotFoundError` is no `ENOTFOUND`.
fn has_phrase(text: &str, phrase: &str) -> bool {
    text.match_indices(phrase).any(|(start, _)| !text[..start].ends_with(|it: char| it.is_ascii_alphabetic()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(line: &str, output: &str) -> Vec<String> {
        let texts = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
        let downloads = [
            Downloads { commands: texts(&["git clone"]), errors: texts(&["eai_again"]), preset: None },
            Downloads { commands: texts(&["npm i"]), errors: Vec::new(), preset: Some("npm".into()) },
        ];
        let evidence = Evidence { failed: None, directory: Some(Path::new("/work")), output, facts: &[] };
        let Mentions { paths, destinations, download, .. } = Mentions::of(
            Some(line),
            &evidence,
            Path::new("/home/dev"),
            &downloads,
            &crate::broker::profiles::built_in_secrets().unwrap(),
        );
        let paths = paths.iter().map(|Mention { path, used }| format!("{used:?} {}", path.display()));
        paths
            .chain(destinations.iter().map(ToString::to_string))
            .chain(download.and_then(|it| it.preset.clone()))
            .collect()
    }

    #[test]
    fn an_error_code_inside_another_word_is_no_network_error() {
        assert!(has_phrase("getaddrinfo enotfound a", "enotfound"));
        assert!(!has_phrase("modulenotfounderror: no module", "enotfound"));
    }

    #[test]
    fn a_line_tells_what_it_reads_and_writes() {
        assert_eq!(found("cat ~/a >> /etc/b 2>&1", ""), ["Written /etc/b", "Read /home/dev/a"]);
        assert_eq!(found("cp -r '/data/a b' ../c", ""), ["Written /work/../c", "Read /data/a b"]);
        assert_eq!(found("bash -c 'touch \"$HOME/x\" $OTHER/y'", ""), ["Written /home/dev/x"]);
        assert_eq!(found("python3 -c \"open('/srv/x', 'w')\"", ""), ["Unknown /srv/x"]);
        assert_eq!(found("git clone https://me:pw@Example.com/a.git", ""), ["example.com:443"]);
    }

    #[test]
    fn text_that_only_looks_like_a_target_is_none() {
        for line in
            ["echo '<p>/usr/share</p>'", "grep https://example.com a # https://a.test", "cd sub; touch ../a"]
        {
            assert_eq!(found(line, ""), [""; 0], "{line}");
        }
        assert_eq!(found("npm i /data/a", "see https://docs.example.com and /var/guide"), [""; 0]);
    }

    #[test]
    fn errors_in_the_output_name_targets_too() {
        let output = "/usr/bin/bash: line 1: .env: Read-only file system\n\
            npm error EROFS: read-only file system, mkdir '/usr/lib/x'\n\
            request to http://registry.example.com/a failed, reason: getaddrinfo EAI_AGAIN";
        let expected = ["Written /usr/lib/x", "Written /work/.env", "registry.example.com:80", "npm"];
        assert_eq!(found("npm i -g x > .env", output), expected);
        assert_eq!(found("make", "cat: api/.env: Operation not permitted"), ["Read /work/api/.env"]);
    }
}
