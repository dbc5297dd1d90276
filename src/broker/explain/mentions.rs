//! The paths and hosts that a failed command names. These only say where to look: whether something
//! is denied is for the policy to say.

use std::path::{Path, PathBuf};

use autohand_sandbox::proxy::Destination;

use super::Failure;
use crate::shell::commands_in;

const MAX_MENTIONS: usize = 200;
const MAX_PATH_BYTES: usize = 4096;
const WRITES_ALL: &str = "touch mkdir rmdir rm unlink mv tee truncate mkfifo";
const WRITES_LAST: &str = "cp ln install rsync chmod chown";
const ONLY_READS: &str =
    "cat ls test stat file head tail less wc grep rg find diff cd source . readlink which";
const WRITE_ERRORS: [&str; 4] = ["read-only file system", "erofs", "resource busy", "ebusy"];
const FILE_ERRORS: [&str; 5] = ["no such file", "enoent", "permission denied", "eacces", "not permitted"];
const NETWORK_ERRORS: [&str; 7] =
    ["resol", "unreachable", "refused", "enotfound", "eai_again", "connect", "network"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Written,
    Read,
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mention {
    pub path: PathBuf,
    pub used: Use,
}

pub struct Mentions<'a> {
    /// Those that are written come first.
    pub paths: Vec<Mention>,
    pub destinations: Vec<Destination>,
    directory: &'a Path,
    home: &'a Path,
}

impl<'a> Mentions<'a> {
    pub fn of(line: &str, failure: &Failure<'a>, home: &'a Path) -> Self {
        let mut mentions =
            Self { paths: Vec::new(), destinations: Vec::new(), directory: failure.directory, home };
        mentions.add_line(line, true);
        for printed in failure.output.lines().rev() {
            let folded = printed.to_ascii_lowercase();
            let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| folded.contains(phrase));
            if has_any(&WRITE_ERRORS) {
                mentions.add_paths_in(printed, Use::Written);
            } else if has_any(&FILE_ERRORS) {
                mentions.add_paths_in(printed, Use::Read);
            } else if has_any(&NETWORK_ERRORS) {
                mentions.add_urls_in(printed);
            }
        }
        mentions.paths.sort_by_key(|mention| mention.used != Use::Written);
        let mut seen = std::collections::HashSet::new();
        mentions.paths.retain(|mention| seen.insert(mention.path.clone()));
        mentions
    }

    fn add_line(&mut self, line: &str, look_into_shells: bool) {
        self.add_urls_in(line);
        for target in line.split('>').skip(1).filter_map(|rest| pieces(rest).next()) {
            if is_path(target) || target.starts_with('.') {
                self.add(target, Use::Written);
            }
        }
        for words in commands_in(line).unwrap_or_default() {
            let Some((program, arguments)) = words.split_first() else { continue };
            let is_one_of =
                |names: &str| names.split(' ').any(|name| program.rsplit('/').next() == Some(name));
            let operands: Vec<&String> = arguments.iter().filter(|word| !word.starts_with('-')).collect();
            let edits = is_one_of("sed") && arguments.iter().any(|word| word.starts_with("-i"));
            self.add_paths_in(program, Use::Read);
            if is_one_of("sh bash zsh") && look_into_shells {
                operands.iter().for_each(|script| self.add_line(script, false));
            } else if is_one_of(WRITES_ALL) {
                operands.iter().for_each(|path| self.add(path, Use::Written));
            } else if is_one_of(WRITES_LAST) || edits {
                operands.last().into_iter().for_each(|path| self.add(path, Use::Written));
            }
            let used = if is_one_of(ONLY_READS) || is_one_of(WRITES_LAST) { Use::Read } else { Use::Unknown };
            // A name with spaces in it is whole only as an operand.
            operands.iter().filter(|word| is_path(word)).for_each(|path| self.add(path, used));
            arguments.iter().filter(|word| !is_path(word)).for_each(|word| self.add_paths_in(word, used));
        }
    }

    fn add_paths_in(&mut self, text: &str, used: Use) {
        let pieces =
            pieces(text).map(|piece| piece.trim_start_matches("unix://").trim_end_matches([':', '.']));
        pieces.filter(|piece| is_path(piece)).for_each(|path| self.add(path, used));
    }

    fn add(&mut self, text: &str, used: Use) {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| text.strip_prefix(start));
        let is_literal = !in_home.unwrap_or(text).contains(['$', '`', '*']);
        if is_literal && self.paths.len() < MAX_MENTIONS && text.len() <= MAX_PATH_BYTES {
            let path = in_home.map_or_else(|| self.directory.join(text), |rest| self.home.join(rest));
            self.paths.push(Mention { path, used });
        }
    }

    fn add_urls_in(&mut self, text: &str) {
        let room = MAX_MENTIONS - self.destinations.len();
        self.destinations.extend(pieces(text).filter_map(destination_of).take(room));
    }
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || "'\"`‘’=<>|;&(),".contains(letter))
        .filter(|piece| !piece.is_empty())
}

fn is_path(text: &str) -> bool {
    ["/", "~/", "../", "$HOME/", "${HOME}/"].iter().any(|start| text.starts_with(start))
        && !text.starts_with("//")
}

/// Where a URL leads.
pub fn destination_of(url: &str) -> Option<Destination> {
    let (scheme, rest) = url.split_once("://")?;
    let port = match scheme.rsplit('+').next()?.to_ascii_lowercase().as_str() {
        "http" | "ws" => 80,
        "ssh" => 22,
        "postgres" | "postgresql" => 5432,
        "redis" => 6379,
        "file" | "unix" => return None,
        _ => 443,
    };
    let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    Destination::parse(host.trim_end_matches(':'), port).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::About;

    fn found(line: &str, output: &str) -> Vec<String> {
        let failure = Failure { about: &About::Command(line.into()), directory: Path::new("/work"), output };
        let Mentions { paths, destinations, .. } = Mentions::of(line, &failure, Path::new("/home/dev"));
        let paths = paths.iter().map(|Mention { path, used }| format!("{used:?} {}", path.display()));
        paths.chain(destinations.iter().map(ToString::to_string)).collect()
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
    fn output_counts_only_where_it_reports_an_error_of_the_kind() {
        let output = "see https://docs.example.com and /var/guide\n\
            npm error EROFS: read-only file system, mkdir '/usr/lib/x'\n\
            request to http://registry.example.com/a failed, reason: getaddrinfo EAI_AGAIN";
        assert_eq!(found("npm i -g x", output), ["Written /usr/lib/x", "registry.example.com:80"]);
    }
}
