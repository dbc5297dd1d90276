//! What an excluded git may be given. Many of its options name a program, a file or a host, and it takes any prefix
//! of one, so this is an allowlist.
//!
//! It only moves objects and refs. It neither reads nor writes the worktree, where the masks and the guard would not
//! hold, and it runs no hook, since hooks run the project's files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::files;
use crate::base::scrub::git::{self, ConfigEntry};

pub const NO_HOOKS: &str = "core.hooksPath=/dev/null";

struct Subcommand {
    name: &'static str,
    operands: Operands,
    /// Each list is split at spaces. An option that ends in `=` takes a value, in the same word or the next.
    options: &'static [&'static str],
    /// Options that it always gets. The jail can set a submodule's URL, and a verbose commit shows the worktree.
    added: &'static [&'static str],
}

#[derive(PartialEq, Eq)]
enum Operands {
    None,
    Refs,
    RemoteFirst,
}

const REPORTS: &str = "-q --quiet -v --verbose --progress --no-progress";
const FETCHES: &str =
    "-t --tags --no-tags -p --prune -f --force --dry-run --depth= --deepen= --unshallow --all";
const PUSHES: &str = "-u --set-upstream -f --force --force-with-lease --force-if-includes -d --delete --all --tags \
    --follow-tags --atomic --prune -n --dry-run --porcelain --no-verify -o= --push-option=";
const COMMITS: &str =
    "-q --quiet -m= --message= --amend --no-edit --allow-empty -S -s --signoff -n --no-verify";

const SUBCOMMANDS: [Subcommand; 5] = [
    Subcommand {
        name: "push",
        operands: Operands::RemoteFirst,
        options: &[REPORTS, PUSHES],
        added: &["--no-recurse-submodules", "--no-verify"],
    },
    Subcommand {
        name: "fetch",
        operands: Operands::RemoteFirst,
        options: &[REPORTS, FETCHES],
        added: &["--no-recurse-submodules"],
    },
    Subcommand {
        name: "ls-remote",
        operands: Operands::RemoteFirst,
        options: &["-q --heads --branches --tags --refs --symref --exit-code"],
        added: &[],
    },
    Subcommand {
        name: "commit",
        operands: Operands::None,
        options: &[COMMITS],
        added: &["--no-verbose", "--no-verify"],
    },
    Subcommand {
        name: "tag",
        operands: Operands::Refs,
        options: &["-m= --message= -a --annotate -s --sign -f --force"],
        added: &[],
    },
];

/// The workspace's repository, as it was when the session started.
#[derive(Clone, Debug)]
pub struct UsersRepository {
    root: PathBuf,
    git_folder: PathBuf,
    common_folder: PathBuf,
    config: Vec<ConfigEntry>,
    home: PathBuf,
    /// The system's and the global ones.
    users_configs: Vec<PathBuf>,
}

impl UsersRepository {
    /// `is_jails` tells the settings that an earlier jail added.
    pub fn read(
        root: &Path,
        git_folder: PathBuf,
        common_folder: PathBuf,
        home: &Path,
        users_configs: Vec<PathBuf>,
        is_jails: impl Fn(&ConfigEntry) -> bool,
    ) -> Self {
        let config = entries(&common_folder).into_iter().filter(|it| !is_jails(it)).collect();
        Self { root: root.into(), git_folder, common_folder, config, home: home.into(), users_configs }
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
            return Err(format!(
                "git leaves the sandbox only if its first argument is one of {names}. To pull, fetch in one call \
                 and merge in the next"
            ));
        };
        let operands = subcommand.operands(rest)?;
        match subcommand.operands {
            Operands::RemoteFirst => self.check_remote(operands.first().copied())?,
            Operands::None if !operands.is_empty() => {
                return Err(
                    "a commit outside takes no paths. Run `git add` first, in a call of its own".into()
                );
            }
            Operands::None | Operands::Refs => {}
        }
        if subcommand.name == "push" && self.common_folder.join("lfs/objects").exists() {
            return Err("git runs no hooks outside, so it would push without the LFS objects".into());
        }
        // A job could make another repository where git would look first.
        let mut all = vec![
            format!("--git-dir={}", self.git_folder.display()),
            format!("--work-tree={}", self.root.display()),
        ];
        let hooks = self.config_hooks()?.into_iter().map(|name| format!("hook.{name}.enabled=false"));
        all.extend(hooks.chain([NO_HOOKS.into()]).flat_map(|setting| ["-c".into(), setting]));
        all.extend([subcommand.name].iter().chain(subcommand.added).map(ToString::to_string));
        Ok([&all, rest].concat())
    }

    /// The names of the hooks in every config that git may read, whatever the condition of its inclusion.
    fn config_hooks(&self) -> Result<BTreeSet<String>, String> {
        let own = [self.common_folder.join("config"), self.git_folder.join("config.worktree")];
        let mut due = [&self.users_configs[..], &own].concat();
        let (mut seen, mut names) = (BTreeSet::new(), BTreeSet::new());
        while let Some(file) = due.pop() {
            let Some(real) = file.canonicalize().ok().filter(|it| it.is_file() && seen.insert(it.clone()))
            else {
                continue;
            };
            let unknown = || format!("the hooks in {} cannot be switched off", file.display());
            for entry in git::read(&real).ok_or_else(unknown)? {
                match (&*entry.section, entry.subsection, entry.value) {
                    ("hook", Some(name), _) => {
                        // `-c` ends a name at its first `=`.
                        names.insert(
                            String::from_utf8(name)
                                .ok()
                                .filter(|it| !it.contains('='))
                                .ok_or_else(unknown)?,
                        );
                    }
                    ("include" | "includeif", _, Some(path)) => {
                        due.push(files::anchored(
                            &files::path_from(&path),
                            &file.with_file_name(""),
                            &self.home,
                        ));
                    }
                    _ => {}
                }
            }
        }
        Ok(names)
    }

    /// With no `named` remote git takes one from the settings, so all of those must be the user's.
    fn check_remote(&self, named: Option<&str>) -> Result<(), String> {
        let now = entries(&self.common_folder);
        let addresses = |config: &[ConfigEntry], name: &[u8]| {
            let of_remote =
                config.iter().filter(|it| it.section == "remote" && it.subsection.as_deref() == Some(name));
            Vec::from_iter(of_remote.filter(|it| it.key.ends_with("url")).cloned())
        };
        let is_users = |name: &[u8]| {
            let before = addresses(&self.config, name);
            before.iter().any(|it| it.key == "url") && before == addresses(&now, name)
        };
        let chooses = |entry: &&ConfigEntry| {
            matches!(
                (&*entry.section, &*entry.key),
                ("branch", "remote" | "pushremote") | ("remote", "pushdefault")
            )
        };
        let chosen = now.iter().filter(chooses).filter_map(|it| it.value.as_deref());
        let remotes = BTreeSet::from_iter(now.iter().filter_map(ConfigEntry::remote));
        match named {
            Some(name) if is_users(name.as_bytes()) => Ok(()),
            Some(name) => {
                Err(format!("`{name}` is not a remote that the user added before this session started"))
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
        // Such as `-uf` or `-qm`. Only the last may take a value, and `-S` would take the rest as one.
        let is_bundle = |word: &str, value: &str| {
            let mut letters = word[1..].chars();
            letters.next_back().is_some_and(|last| has(&format!("-{last}{value}")))
                && letters.all(|letter| letter != 'S' && has(&format!("-{letter}")))
        };
        let (mut words, mut operands) = (words.iter().map(String::as_str), Vec::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                _ if word == "--" && self.operands == Operands::Refs => {}
                _ if !word.starts_with('-') => operands.push(word),
                None if has(word) => {}
                None if has(&format!("{word}=")) => drop(words.next()),
                None if is_bundle(word, "") => {}
                None if is_bundle(word, "=") => drop(words.next()),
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

fn entries(common_folder: &Path) -> Vec<ConfigEntry> {
    git::read(&common_folder.join("config")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_of_any_config_is_switched_off() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let write = |name: &str, text: &str| std::fs::write(top.join(name), text).unwrap();
        write("global", "[hook \"a\"]\ncommand = x\n[includeIf \"gitdir:/x/\"]\npath = ~/inner\n");
        write("inner", "[hook \"b\"]\ncommand = x\n[include]\npath = global\n");
        write("config.worktree", "[hook \"c\"]\ncommand = x\n");
        let repository =
            UsersRepository::read(&top, top.clone(), top.clone(), &top, vec![top.join("global")], |_| false);
        let commit = || repository.checked_arguments(&["commit".into()], &top);
        assert!(
            ["a", "b", "c"].iter().all(|it| commit().unwrap().contains(&format!("hook.{it}.enabled=false")))
        );
        write("inner", "[broken");
        assert!(commit().unwrap_err().contains("cannot be switched off"));
    }
}
