//! Decides which dotenv files are masked, and what each reads as.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use autohand_sandbox::{AbsPath, Access, Evidence, Policy, Rule, Source};

use super::committed::same_but_for_line_endings;
use super::remembered::Record;
use super::repositories::Repositories;
use super::tree::Tree;
use super::{Circumstances, LimitList, Phase, Tools, quarantine};
use crate::broker::files::{self, Identity, Stamp};

pub const DOTENV_RULE: &str = "a dotenv file";
const STAND_IN: &[u8] =
    b"# The autohand sandbox hides this file. It cannot be read, changed or removed here.\n";
const TEMPLATE_ENDINGS: [&str; 8] =
    ["example", "examples", "sample", "template", "tmpl", "tpl", "dist", "schema"];
/// A set-up script that writes a dotenv file gets this long to use it.
const GRACE: Duration = Duration::from_secs(2);
/// Each needs a mount or a rule of its own.
const MAX_FILES: usize = 5000;

pub fn is_secret_name(name: &OsStr) -> bool {
    // Editors keep copies named `.env~` and `#.env#`.
    let name = name.as_bytes().strip_prefix(b"#").unwrap_or(name.as_bytes());
    if !name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b".env")) {
        return false;
    }
    let name = name.strip_suffix(b"~").or(name.strip_suffix(b"#")).unwrap_or(name).to_ascii_lowercase();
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
        in_git: InGit,
    },
}

#[derive(Clone, PartialEq, Eq)]
enum InGit {
    /// Its stand-in is the committed version, which git may do with as it likes.
    Committed,
    /// The index is to hold what the user has staged, if anything.
    New { staged: Option<String> },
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
        if let Some(file) = present.keys().nth(MAX_FILES) {
            self.keep_out_of_index(repositories, circumstances, tools, notices);
            bail!("there are more than {MAX_FILES} dotenv files to guard, such as {}", file.display());
        }
        let is_present = |identity: &Identity| present.values().any(|stamp| stamp.identity == *identity);
        let lost: Vec<Record> =
            self.masked().filter(|(_, identity)| !is_present(identity)).map(record).collect();
        // With no process in the jail, the user saved or deleted it.
        if circumstances.jail_was_active && !lost.is_empty() {
            self.find_again(&lost, tree, false);
            present = self.present(tree, tools);
        }

        let (mut now, mut undecided) = (BTreeMap::new(), BTreeMap::new());
        for (path, stamp) in present {
            match self.known_state(&path, stamp, circumstances) {
                Some(state) => now.extend(state.map(|state| (path, state))),
                None => drop(undecided.insert(path, stamp)),
            }
        }
        for (path, state) in self.decide(undecided, tree, tools)? {
            if circumstances.jail_was_active && matches!(state, State::Masked { .. }) {
                notices.push(format!(
                    "{} appeared or changed, and is now hidden from the jail (promise `dotenv`)",
                    path.display()
                ));
            }
            now.insert(path, state);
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
            let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir())?;
            Some((path, Stamp::from(&metadata)))
        };
        real.filter_map(with_stamp).collect()
    }

    /// `None` if git must be asked. `Some(None)` leaves a new file alone for now.
    fn known_state(
        &self,
        path: &Path,
        stamp: Stamp,
        circumstances: &Circumstances<'_>,
    ) -> Option<Option<State>> {
        let is_same_file =
            |state: &&State| matches!(state, State::Masked { identity, .. } if *identity == stamp.identity);
        let known = match self.files.values().find(is_same_file).or(self.files.get(path)).cloned() {
            Some(State::Masked { stand_in, in_git, .. }) => {
                return Some(Some(State::Masked { identity: stamp.identity, stand_in, in_git }));
            }
            Some(State::Open(known)) if known == stamp => return Some(Some(State::Open(stamp))),
            known => known,
        };
        let request = circumstances.request.filter(|_| circumstances.jail_was_active)?;
        match (circumstances.evidence)(path) {
            Evidence::Jail => Some(Some(State::Open(stamp))),
            Evidence::None if self.once_masked.contains(path) => None,
            Evidence::None if names(request, path) => Some(Some(State::Open(stamp))),
            Evidence::None if circumstances.phase == Phase::During && stamp.age() < GRACE => Some(known),
            Evidence::None | Evidence::NotJail => None,
        }
    }

    /// Masks each file that is not committed as it is.
    fn decide(
        &mut self,
        found: BTreeMap<PathBuf, Stamp>,
        tree: &mut Tree,
        tools: &Tools,
    ) -> Result<Vec<(PathBuf, State)>> {
        let mut staged = tools.git.staged(&found.keys().map(PathBuf::as_path).collect::<Vec<_>>());
        let committed = tools.git.contents("HEAD", &staged.keys().map(PathBuf::as_path).collect::<Vec<_>>());
        let mut decided = Vec::new();
        for (path, stamp) in found {
            let committed = committed.get(&path).map(Vec::as_slice);
            if committed.is_some_and(|committed| is_real(committed, &path)) {
                decided.push((path, State::Open(stamp)));
                continue;
            }
            if path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1) {
                let names = tree.search_everywhere(&BTreeSet::from([stamp.identity.inode]), false);
                self.elsewhere
                    .extend(names.into_iter().filter(|name| Identity::of(name) == Some(stamp.identity)));
            }
            self.once_masked.insert(path.clone());
            let stand_in = AbsPath::new(tools.store.stand_in(&path, committed.unwrap_or(STAND_IN))?)?;
            let in_git = if committed.is_some() {
                InGit::Committed
            } else {
                InGit::New { staged: staged.remove(&path) }
            };
            decided.push((path, State::Masked { identity: stamp.identity, stand_in, in_git }));
        }
        Ok(decided)
    }

    /// The masked files that read as their committed versions.
    pub fn committed(&self) -> impl Iterator<Item = &PathBuf> {
        let files = self
            .files
            .iter()
            .filter(|(_, state)| matches!(state, State::Masked { in_git: InGit::Committed, .. }));
        files.map(|(path, _)| path)
    }

    fn masked(&self) -> impl Iterator<Item = (&PathBuf, Identity)> {
        self.files.iter().filter_map(|(path, state)| match state {
            State::Masked { identity, .. } => Some((path, *identity)),
            State::Open(_) => None,
        })
    }

    fn untracked(&self) -> impl Iterator<Item = &PathBuf> {
        let is_untracked = |state: &State| matches!(state, State::Masked { in_git: InGit::New { .. }, .. });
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
        let mut now = tools.git.staged(&self.untracked().map(PathBuf::as_path).collect::<Vec<_>>());
        let mut is_settled = true;
        for (path, state) in &mut self.files {
            let State::Masked { in_git: InGit::New { staged }, .. } = state else { continue };
            let found = now.remove(path);
            // Only the user can have added the real contents, and taking an entry out harms nothing.
            let is_users =
                || tools.git.contents("", &[path]).values().any(|contents| is_real(contents, path));
            if found.is_none() || found == *staged || is_users() {
                *staged = found;
                continue;
            }
            let undone = tools.git.set_staged(path, staged.as_deref());
            is_settled &= undone.is_ok();
            notices.push(index_notice(path, undone, tools));
        }
        if is_settled {
            self.index_version = repositories.index_version();
        }
    }

    pub fn add_limits(&self, limits: &mut LimitList, tree: &Tree, asked: &Policy) -> Result<()> {
        for (path, state) in &self.files {
            let State::Masked { stand_in, .. } = state else { continue };
            // Naming the very file is how the user lets the jail read it.
            let is_named = |rule: &Rule| {
                *rule.path == **path && matches!(rule.source, Source::Flag(_) | Source::Setting(_))
            };
            let is_granted = asked.rules.iter().any(|rule| rule.access.is_grant() && is_named(rule));
            let access = if is_granted { Access::ReadOnly } else { Access::StandIn(stand_in.clone()) };
            limits.add(path, access, DOTENV_RULE)?;
        }
        let is_open = |link: &Path| {
            link.canonicalize().is_ok_and(|it| matches!(self.files.get(&it), Some(State::Open(_))))
        };
        let mut links = tree.dotenvs().filter(|path| path.is_symlink() && !is_open(path));
        links.try_for_each(|link| limits.add(&link, Access::ReadOnly, DOTENV_RULE))
    }
}

fn is_real(contents: &[u8], file: &Path) -> bool {
    files::read(file).is_ok_and(|real| same_but_for_line_endings(contents, &real))
}

fn index_notice(file: &Path, undone: Result<()>, tools: &Tools) -> String {
    let mut notice =
        format!("{} is hidden from the jail, and its stand-in got into git's index. ", file.display());
    notice += &match undone {
        Ok(()) => "It was taken out again".into(),
        Err(error) => {
            format!("It could not be taken out ({error:#}): run `git rm --cached` on it before you commit")
        }
    };
    // A checkout would put the stand-in in the real file's place.
    if !tools.git.contents("HEAD", &[file]).is_empty() {
        notice += ", but it was also committed. Commit its removal (`git commit --amend`) before any checkout or reset";
        if let Ok(kept) = quarantine::back_up(file, tools) {
            notice += &format!(". A copy of the real file is {}", kept.display());
        }
    }
    notice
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
        for name in [
            ".env",
            ".ENV",
            ".env.local",
            ".env.production",
            ".env.example.local",
            ".env.bak",
            ".env~",
            "#.env#",
        ] {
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
