//! Decides which dotenv files are masked, and what each reads as.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access};

use super::remembered::Record;
use super::repository::Repositories;
use super::tree::Tree;
use super::watched::same_but_for_line_endings;
use super::{Circumstances, Limits, Phase, Tools};
use crate::broker::files::{self, Identity, Stamp};

const STAND_IN: &[u8] =
    b"# The autohand sandbox hides this file. It cannot be read, changed or removed here.\n";
const TEMPLATE_ENDINGS: [&str; 8] =
    ["example", "examples", "sample", "template", "tmpl", "tpl", "dist", "schema"];
/// A set-up script that writes a dotenv file gets this long to use it.
const GRACE: Duration = Duration::from_secs(2);

pub fn is_secret_name(name: &OsStr) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    let mut endings = name.rsplit(|byte| b".-_".contains(byte));
    let is_template =
        endings.next().is_some_and(|last| TEMPLATE_ENDINGS.iter().any(|it| it.as_bytes() == last));
    name == b".env" || name.starts_with(b".env.") && !is_template
}

#[derive(Default)]
pub struct Dotenvs {
    files: BTreeMap<PathBuf, State>,
    /// Masked files that the walk does not find by their names.
    elsewhere: BTreeSet<PathBuf>,
    /// Some editors save by removing a file and creating it again. No request can claim these.
    once_masked: BTreeSet<PathBuf>,
    index_version: u64,
    ignored_names: Option<BTreeSet<PathBuf>>,
}

#[derive(Clone)]
enum State {
    /// Committed as it is, or written by the jail itself, for as long as it stays so.
    Open(Stamp),
    Masked {
        identity: Identity,
        stand_in: AbsPath,
        is_tracked: bool,
    },
}

impl Dotenvs {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Finds the files that earlier sessions masked in these folders.
    pub fn recall(&mut self, tree: &mut Tree, tools: &Tools) {
        let mut records = Record::all(&tools.store.masked);
        records.retain(|record| files::is_within_any(&record.path, &tools.territory.folders));
        let is_in_place =
            |record: &Record| Identity::of(&record.path).is_some_and(|it| it.inode == record.inode);
        let (in_place, lost): (Vec<_>, Vec<_>) = records.into_iter().partition(is_in_place);
        self.elsewhere.extend(in_place.into_iter().map(|record| record.path));
        // Another file under the old name is no proof that the user replaced it.
        self.find_again(&lost, tree, true);
        lost.iter().for_each(|record| record.forget(&tools.store.masked));
    }

    /// A jail can move a masked file's folder, but cannot rename the file.
    fn find_again(&mut self, lost: &[Record], tree: &mut Tree, is_start: bool) {
        if !lost.is_empty() {
            let found = tree.search_everywhere(&lost.iter().map(|record| record.inode).collect(), is_start);
            let has_lost_name =
                |path: &PathBuf| lost.iter().any(|record| record.path.file_name() == path.file_name());
            self.elsewhere.extend(found.into_iter().filter(has_lost_name));
        }
    }

    pub fn update(
        &mut self,
        tree: &mut Tree,
        repositories: &Repositories,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
        notices: &mut Vec<String>,
    ) -> Result<()> {
        let mut present = self.present(tree, tools);
        let is_present = |identity: &Identity| present.values().any(|stamp| stamp.identity == *identity);
        let lost: Vec<Record> =
            self.masked().filter(|(_, identity)| !is_present(identity)).map(record).collect();
        // With no process in the jail, the user saved or deleted it.
        if circumstances.jail_was_active && !lost.is_empty() {
            self.find_again(&lost, tree, false);
            present = self.present(tree, tools);
        }

        let mut now = BTreeMap::new();
        for (path, stamp) in present {
            if let Some(state) = self.state_of(&path, stamp, tree, circumstances, tools)? {
                now.insert(path, state);
            }
        }
        let before: BTreeSet<(PathBuf, u64)> =
            self.masked().map(record).map(|it| (it.path, it.inode)).collect();
        self.files = now;
        let after: BTreeSet<(PathBuf, u64)> =
            self.masked().map(record).map(|it| (it.path, it.inode)).collect();
        for (path, inode) in after.difference(&before).cloned() {
            Record { inode, path }.keep(&tools.store.masked).context("cannot remember a masked file")?;
        }
        // One that is lost in a closed folder stays on record for the next start to deal with.
        for (path, inode) in before.difference(&after).cloned() {
            if !circumstances.jail_was_active || after.iter().any(|(_, found)| *found == inode) {
                Record { inode, path }.forget(&tools.store.masked);
            }
        }

        self.ignore_in_git(tools)?;
        self.keep_out_of_index(repositories, circumstances, tools, notices);
        Ok(())
    }

    /// A link is not masked itself, but what it leads to is, if the jail can see that.
    fn present(&self, tree: &Tree, tools: &Tools) -> BTreeMap<PathBuf, Stamp> {
        let named = tree.dotenvs().chain(self.elsewhere.iter().cloned());
        let real = named.filter_map(|path| path.canonicalize().ok());
        let real = real.filter(|path| files::is_within_any(path, &tools.territory.folders));
        let with_stamp = |path: PathBuf| {
            let metadata = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((path, Stamp::from(&metadata)))
        };
        real.filter_map(with_stamp).collect()
    }

    /// `None` leaves a new file alone for now.
    fn state_of(
        &mut self,
        path: &Path,
        stamp: Stamp,
        tree: &mut Tree,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> Result<Option<State>> {
        let is_same_file =
            |state: &&State| matches!(state, State::Masked { identity, .. } if *identity == stamp.identity);
        match self.files.values().find(is_same_file).or(self.files.get(path)).cloned() {
            Some(State::Masked { stand_in, is_tracked, .. }) => {
                return Ok(Some(State::Masked { identity: stamp.identity, stand_in, is_tracked }));
            }
            Some(State::Open(known)) if known == stamp => return Ok(Some(State::Open(stamp))),
            known => match circumstances.request.filter(|_| !self.once_masked.contains(path)) {
                Some(request) if names(request, path) => return Ok(Some(State::Open(stamp))),
                Some(_) if circumstances.phase == Phase::During && stamp.age() < GRACE => return Ok(known),
                _ => {}
            },
        }

        let is_tracked = tools.git.is_in_index(path);
        let committed = is_tracked.then(|| tools.git.contents("HEAD", path)).flatten();
        let is_unchanged = |committed: &Vec<u8>| {
            files::read(path).is_ok_and(|real| same_but_for_line_endings(committed, &real))
        };
        if committed.as_ref().is_some_and(is_unchanged) {
            return Ok(Some(State::Open(stamp)));
        }
        if path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1) {
            let names = tree.search_everywhere(&BTreeSet::from([stamp.identity.inode]), false);
            self.elsewhere
                .extend(names.into_iter().filter(|name| Identity::of(name) == Some(stamp.identity)));
        }
        self.once_masked.insert(path.into());
        let stand_in = AbsPath::new(tools.store.stand_in(path, committed.as_deref().unwrap_or(STAND_IN))?)?;
        Ok(Some(State::Masked { identity: stamp.identity, stand_in, is_tracked }))
    }

    fn masked(&self) -> impl Iterator<Item = (&PathBuf, Identity)> {
        self.files.iter().filter_map(|(path, state)| match state {
            State::Masked { identity, .. } => Some((path, *identity)),
            State::Open(_) => None,
        })
    }

    fn untracked(&self) -> impl Iterator<Item = &PathBuf> {
        let is_untracked = |state: &State| matches!(state, State::Masked { is_tracked: false, .. });
        self.files.iter().filter(move |(_, state)| is_untracked(state)).map(|(path, _)| path)
    }

    /// So that `git add -A`, `git clean` and `git stash -u` pass them by.
    fn ignore_in_git(&mut self, tools: &Tools) -> Result<()> {
        let names: BTreeSet<PathBuf> =
            self.untracked().filter_map(|path| path.file_name()).map(PathBuf::from).collect();
        if self.ignored_names.as_ref() == Some(&names) {
            return Ok(());
        }
        let mut patterns = tools.territory.user_git_excludes.clone();
        for name in names.iter().map(|name| name.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'))
        {
            patterns.push(b'\n');
            patterns.extend(name.iter().flat_map(|byte| [b'\\', *byte]));
        }
        self.ignored_names = Some(names);
        tools.store.write(&tools.territory.git_excludes, &patterns)
    }

    /// Once a file is in the index, the user's next `git commit -a` publishes its real contents.
    fn keep_out_of_index(
        &mut self,
        repositories: &Repositories,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
        notices: &mut Vec<String>,
    ) {
        // A running command may hold the index's lock.
        if circumstances.phase == Phase::During || self.index_version == repositories.index_version() {
            return;
        }
        let mut is_settled = true;
        for path in self.untracked().filter(|path| tools.git.is_in_index(path)).cloned().collect::<Vec<_>>() {
            // Only the user can have added the real contents.
            if tools.git.contents("", &path).is_some_and(|staged| {
                files::read(&path).is_ok_and(|real| same_but_for_line_endings(&staged, &real))
            }) {
                if let Some(State::Masked { is_tracked, .. }) = self.files.get_mut(&path) {
                    *is_tracked = true;
                }
                continue;
            }
            let path_text = path.display();
            notices.push(match tools.git.remove_from_index(&path) {
                Ok(()) => format!("{path_text} is hidden from the jail, so its stand-in was taken out of git's index again"),
                Err(error) => {
                    is_settled = false;
                    format!("the stand-in of {path_text} is in git's index and could not be taken out ({error:#}). Run `git rm --cached` on it before you commit")
                }
            });
        }
        if is_settled {
            self.index_version = repositories.index_version();
        }
    }

    pub fn add_limits(&self, limits: &mut Limits) -> Result<()> {
        self.files.iter().try_for_each(|(path, state)| match state {
            State::Masked { stand_in, .. } => {
                limits.add(path, Access::StandIn(stand_in.clone()), "a dotenv file")
            }
            State::Open(_) => Ok(()),
        })
    }
}

fn record((path, identity): (&PathBuf, Identity)) -> Record {
    Record { inode: identity.inode, path: path.clone() }
}

/// Whether `request` has the file's name as a word of its own, unlike in `process.env`.
fn names(request: &str, file: &Path) -> bool {
    let mut words = request.split(|c: char| !(c.is_alphanumeric() || "._-".contains(c)));
    file.file_name().is_some_and(|name| words.any(|word| name == word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_templates() {
        for name in [".env", ".ENV", ".env.local", ".env.production", ".env.example.local", ".env.bak"] {
            assert!(is_secret_name(name.as_ref()), "{name}");
        }
        for name in [
            ".env.example",
            ".env.Sample",
            ".env.local.template",
            ".env.test-example",
            ".envrc",
            "env",
            "a.env",
        ] {
            assert!(!is_secret_name(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn a_request_names_a_file_only_by_its_whole_name() {
        let file = Path::new("/w/api/.env");
        assert!(names("cp .env.example api/.env && make", file));
        assert!(!names("node -p process.env; cat .env.example", file));
    }
}
