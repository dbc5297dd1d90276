//! What an excluded git may be given. Many of its options name a program, a file or a host, and it takes any prefix
//! of one, so this is an allowlist.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::files;
use crate::base::scrub::git::{self, ConfigEntry};

struct Subcommand {
    name: &'static str,
    /// Whether its first operand is a remote.
    connects: bool,
    /// Each list is split at spaces. An option that ends in `=` takes a value, in the same word or the next.
    options: &'static [&'static str],
}

const REPORTS: &str = "-q --quiet -v --verbose --progress --no-progress";
const FETCHES: &str = "-t --tags --no-tags -p --prune -f --force --dry-run --depth= --deepen= --unshallow";
const PUSHES: &str = "-u --set-upstream -f --force --force-with-lease --force-if-includes -d --delete --all --tags \
    --follow-tags --atomic --prune -n --dry-run --porcelain --no-verify -o= --push-option=";
const MERGES: &str =
    "-r --rebase --no-rebase --ff --ff-only --no-ff --no-edit --no-commit --squash --autostash";
const COMMITS: &str =
    "-m= -am= --message= -a --all --amend --no-edit --allow-empty -S -s --signoff -n --no-verify";

const SUBCOMMANDS: [Subcommand; 6] = [
    Subcommand { name: "push", connects: true, options: &[REPORTS, PUSHES] },
    Subcommand { name: "fetch", connects: true, options: &[REPORTS, FETCHES] },
    Subcommand { name: "pull", connects: true, options: &[REPORTS, FETCHES, MERGES] },
    Subcommand {
        name: "ls-remote",
        connects: true,
        options: &["-q --heads --branches --tags --refs --symref --exit-code"],
    },
    Subcommand { name: "commit", connects: false, options: &[REPORTS, COMMITS] },
    Subcommand {
        name: "tag",
        connects: false,
        options: &["-m= --message= -a --annotate -s --sign -f --force"],
    },
];

/// The workspace's repository, as it was when the session started.
#[derive(Clone, Debug)]
pub struct UsersRepository {
    root: PathBuf,
    git_folder: PathBuf,
    config_file: PathBuf,
    config: Vec<ConfigEntry>,
}

impl UsersRepository {
    pub fn read(root: &Path, git_folder: PathBuf, common_folder: &Path) -> Self {
        let config_file = common_folder.join("config");
        Self { root: root.into(), git_folder, config: entries(&config_file), config_file }
    }

    /// The arguments to run git with in `directory`, or why it may not run with these.
    pub(super) fn checked_arguments(
        &self,
        arguments: &[String],
        directory: &Path,
    ) -> Result<Vec<String>, String> {
        let mut below_root = directory.ancestors().take_while(|folder| *folder != self.root);
        if below_root.any(|folder| folder.join(".git").symlink_metadata().is_ok()) {
            return Err("git leaves the sandbox only in the workspace's own repository".into());
        }
        let known = arguments
            .split_first()
            .and_then(|(name, rest)| Some((SUBCOMMANDS.iter().find(|it| it.name == name)?, rest)));
        let Some((subcommand, rest)) = known else {
            let names = SUBCOMMANDS.map(|it| it.name).join(", ");
            return Err(format!("git leaves the sandbox only if its first argument is one of {names}"));
        };
        let operands = subcommand.operands(rest)?;
        if subcommand.connects {
            self.check_remote(operands.first().copied())?;
        }
        // A job could make another repository where git would look first. And the jail can set a submodule's URL.
        let mut all = vec![
            format!("--git-dir={}", self.git_folder.display()),
            format!("--work-tree={}", self.root.display()),
        ];
        all.push(subcommand.name.into());
        all.extend(
            (subcommand.connects && subcommand.name != "ls-remote").then(|| "--no-recurse-submodules".into()),
        );
        Ok([&all, rest].concat())
    }

    /// With no `named` remote git takes one from the settings, so all of those must be the user's.
    fn check_remote(&self, named: Option<&str>) -> Result<(), String> {
        let now = entries(&self.config_file);
        let addresses = |config: &[ConfigEntry], name: &[u8]| {
            let of_remote =
                config.iter().filter(|it| it.section == "remote" && it.subsection.as_deref() == Some(name));
            Vec::from_iter(of_remote.filter(|it| it.key.ends_with("url")).cloned())
        };
        let is_users = |name: &[u8]| {
            let before = addresses(&self.config, name);
            name == b"." || before.iter().any(|it| it.key == "url") && before == addresses(&now, name)
        };
        let chooses = |entry: &&ConfigEntry| {
            matches!(
                (&*entry.section, &*entry.key),
                ("branch", "remote" | "pushremote") | ("remote", "pushdefault")
            )
        };
        let chosen = now
            .iter()
            .filter(chooses)
            .filter(|it| !self.config.contains(it))
            .filter_map(|it| it.value.as_deref());
        let remotes = BTreeSet::from_iter(now.iter().filter_map(ConfigEntry::remote));
        match named {
            Some(name) if is_users(name.as_bytes()) => Ok(()),
            Some(name) => {
                Err(format!("`{name}` is not a remote that the repository had when the session started"))
            }
            None if !remotes.is_empty() && chosen.chain(remotes).all(is_users) => Ok(()),
            None => Err("git could choose a remote that is not the user's. Name the remote".into()),
        }
    }
}

impl Subcommand {
    fn operands<'a>(&self, words: &'a [String]) -> Result<Vec<&'a str>, String> {
        let has = |option: &str| {
            self.options.iter().flat_map(|list| list.split_whitespace()).any(|it| it == option)
        };
        let (mut words, mut operands) = (words.iter().map(String::as_str), Vec::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                _ if word == "--" && !self.connects => {}
                _ if !word.starts_with('-') => operands.push(word),
                None if has(word) => {}
                None if has(&format!("{word}=")) => drop(words.next()),
                Some(("--force-with-lease", _)) if has("--force-with-lease") => {}
                Some((name, _)) if name.starts_with("--") && has(&format!("{name}=")) => {}
                _ => {
                    return Err(format!(
                        "`{word}` is not among the options with which `git {}` leaves the sandbox",
                        self.name
                    ));
                }
            }
        }
        Ok(operands)
    }
}

fn entries(config: &Path) -> Vec<ConfigEntry> {
    files::read(config).ok().and_then(|text| git::parse(&text).ok()).unwrap_or_default()
}
