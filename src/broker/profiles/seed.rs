//! Fills a private cache from the host's. It runs inside the jail, because the jail controls the
//! private cache and could redirect a write there to the host's files with a symlink.
//!
//! Every step can be repeated, and files appear by rename, so several jails may seed at once and
//! one that is killed leaves no partial file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::schema::{CacheContents, Relative};
use super::{cargo, npm};
use crate::base::digest;
use crate::base::wildcard::{self, TreeMatch};

/// The hidden subcommand that runs a job, for a script in the jail.
pub const COMMAND: &str = "seed-cache";

/// Lists each folder and copied file of the host's cache with the time at which it was last seen
/// to change, so that a later run visits only what has changed since.
const JOURNAL: &str = ".autohand-seed";
/// Lists the [`SeedJob::configs`] of the last run.
const LINKS: &str = ".autohand-links";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SeedJob {
    /// The host's cache.
    pub from: Option<OsString>,
    pub to: OsString,
    pub contents: CacheContents,
    /// Links to make, and their targets.
    pub configs: Vec<(OsString, OsString)>,
    /// If set, only what these files name is seeded.
    pub npm_locks: Option<Vec<OsString>>,
    pub cargo_locks: Option<Vec<OsString>>,
    /// A file to create on success, in place of those that differ only in their extension.
    pub stamp: Option<OsString>,
}

impl SeedJob {
    pub fn arguments(&self) -> Option<Vec<OsString>> {
        Some(vec![serde_json::to_string(self).ok()?.into()])
    }

    pub fn has_work(&self) -> bool {
        let had_links = || Path::new(&self.to).join(LINKS).symlink_metadata().is_ok();
        let has_texts = !self.contents.write.is_empty() || !self.contents.create.is_empty();
        self.from.is_some() || !self.configs.is_empty() || has_texts || had_links()
    }

    /// A link that is no longer wanted would keep the tool from making a file of its own there. And what the tool
    /// made before the link was wanted must give way to it.
    fn update_links(&self, to: &Path) -> Result<()> {
        let earlier = fs::read(to.join(LINKS)).unwrap_or_default();
        let earlier: Vec<(OsString, OsString)> = serde_json::from_slice(&earlier).unwrap_or_default();
        let is_link =
            |(name, target): &(OsString, OsString)| to.join(name).read_link().is_ok_and(|it| it == *target);
        for (name, _) in earlier.iter().filter(|it| !self.configs.contains(it) && is_link(it)) {
            ignoring(ErrorKind::NotFound, fs::remove_file(to.join(name)))?;
        }
        for config @ (name, target) in &self.configs {
            let path = to.join(name);
            if !earlier.contains(config) && !is_link(config) && path.symlink_metadata().is_ok() {
                move_aside(&path, to)?;
            }
            link(target.as_ref(), &path)?;
        }
        if self.configs.is_empty() {
            return Ok(ignoring(ErrorKind::NotFound, fs::remove_file(to.join(LINKS)))?);
        }
        Ok(replace(&to.join(LINKS), serde_json::to_vec(&self.configs)?.as_slice())?)
    }

    fn run(&self) -> Result<()> {
        let to = Path::new(&self.to);
        fs::create_dir_all(to)?;
        let missing =
            self.contents.create.iter().filter(|(name, _)| to.join(name).symlink_metadata().is_err());
        for (name, text) in self.contents.write.iter().chain(missing) {
            replace(&to.join(name), text.as_bytes())?;
        }
        self.update_links(to)?;
        match (self.from.as_deref().map(Path::new), &self.npm_locks) {
            (Some(from), Some(locks)) => {
                for lock in locks.iter().flat_map(fs::read_to_string) {
                    for path in npm::locked_content(&lock).filter(|path| from.join(path).exists()) {
                        link(&from.join(&path), &to.join(&path))?;
                    }
                }
            }
            (Some(from), None) => {
                let locks = self
                    .cargo_locks
                    .as_ref()
                    .map(|it| String::from_iter(it.iter().flat_map(fs::read_to_string)));
                CacheSync::new(from, to, &self.contents, locks.as_deref())?.update()?;
            }
            (None, _) => {}
        }
        if let Some(stamp) = self.stamp.as_deref().map(Path::new) {
            let pattern = format!("{}.*", stamp.file_stem().unwrap_or_default().display());
            for outdated in stamp.parent().iter().flat_map(|folder| wildcard::expand(folder, &pattern)) {
                ignoring(ErrorKind::NotFound, fs::remove_file(outdated))?;
            }
            File::create(stamp)?;
        }
        Ok(())
    }
}

pub fn run(args: &[OsString]) -> u8 {
    let seed = || -> Result<()> {
        let job: SeedJob = serde_json::from_slice(args.first().context("no job was given")?.as_bytes())?;
        job.run().with_context(|| format!("cannot fill the private cache {}", job.to.display()))
    };
    let Err(error) = seed() else { return 0 };
    // With stderr closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "autohand: {error:#}");
    1
}

enum SeedAction {
    Skip,
    Link,
    Copy,
    Enter,
}

type Patterns<'a> = Vec<Vec<&'a str>>;

struct CacheSync<'a> {
    from: &'a Path,
    to: &'a Path,
    link: Patterns<'a>,
    copy: Patterns<'a>,
    skip: Patterns<'a>,
    prefers_host: bool,
    only: Option<cargo::Locked>,
    /// The journal's first record. A journal made by other rules, or from another cache, is ignored.
    heading: Vec<u8>,
    seen: BTreeMap<OsString, String>,
}

impl<'a> CacheSync<'a> {
    fn new(
        from: &'a Path,
        to: &'a Path,
        contents: &'a CacheContents,
        cargo_locks: Option<&str>,
    ) -> Result<Self> {
        let split =
            |patterns: &'a [Relative]| patterns.iter().map(|it| it.as_str().split('/').collect()).collect();
        let heading = serde_json::to_vec(&(from.as_os_str(), contents, cargo_locks.map(digest::number_of)))?;
        let journal = fs::read(to.join(JOURNAL)).unwrap_or_default();
        let mut fields = journal.split(|&byte| byte == 0);
        let mut seen = BTreeMap::new();
        if fields.next() == Some(&heading) {
            while let (Some(path), Some(time)) = (fields.next(), fields.next()) {
                seen.insert(OsStr::from_bytes(path).into(), String::from_utf8_lossy(time).into());
            }
        }
        let (link, copy, skip) = (split(&contents.link), split(&contents.copy), split(&contents.skip));
        let only = cargo_locks.map(cargo::Locked::by);
        Ok(Self { from, to, link, copy, skip, prefers_host: contents.prefer_host, only, heading, seen })
    }

    fn update(mut self) -> Result<()> {
        let is_stale = |(path, time): (&OsString, &String)| {
            let is_current = fs::metadata(self.from.join(path)).is_ok_and(|now| change_time(&now) == *time);
            (!is_current).then(|| PathBuf::from(path))
        };
        let mut due: Vec<PathBuf> = self.seen.iter().filter_map(is_stale).collect();
        // The root is always listed: only parts of it may be visible, and then its time means nothing.
        let is_unchanged = due.is_empty();
        let known = self.seen.len();
        self.enter(Path::new(""), &mut due)?;
        while let Some(path) = due.pop() {
            self.visit(&path, &mut due).with_context(|| path.display().to_string())?;
        }
        if is_unchanged && self.seen.len() == known {
            return Ok(());
        }
        let records = self.seen.iter().flat_map(|(path, time)| [path.as_bytes(), time.as_bytes()]);
        let journal = [self.heading.as_slice()].into_iter().chain(records).collect::<Vec<_>>().join(&0);
        Ok(replace(&self.to.join(JOURNAL), journal.as_slice())?)
    }

    /// The time is taken first, so that a change during the visit shows at the next run.
    fn visit(&mut self, path: &Path, due: &mut Vec<PathBuf>) -> io::Result<()> {
        let source = self.from.join(path);
        let visited = fs::metadata(&source).and_then(|metadata| {
            if metadata.is_dir() {
                self.enter(path, due)?;
            } else if self.seen.contains_key(path.as_os_str()) || !is_newer(&self.to.join(path), &metadata) {
                replace(&self.to.join(path), File::open(&source)?)?;
                if metadata.mode() & 0o100 != 0 {
                    fs::set_permissions(self.to.join(path), fs::Permissions::from_mode(0o700))?;
                }
            }
            Ok(change_time(&metadata))
        });
        match visited {
            Ok(time) => drop(self.seen.insert(path.into(), time)),
            // The host has removed it, or it is not this user's to read.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                self.seen.remove(path.as_os_str());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn enter(&mut self, folder: &Path, due: &mut Vec<PathBuf>) -> io::Result<()> {
        let (source, mirror) = (self.from.join(folder), self.to.join(folder));
        let is_new = fs::create_dir(&mirror).is_ok();
        let mut names = BTreeSet::new();
        for (name, is_folder) in self.list(folder)? {
            let path = folder.join(&name);
            match self.action(&path, is_folder) {
                SeedAction::Skip => {}
                SeedAction::Link => {
                    let path = mirror.join(&name);
                    if self.prefers_host && path.symlink_metadata().is_ok_and(|it| !it.is_symlink()) {
                        move_aside(&path, self.to)?;
                    }
                    link(&source.join(&name), &path)?;
                }
                SeedAction::Copy | SeedAction::Enter
                    if self.seen.contains_key(path.as_os_str()) && mirror.join(&name).exists() => {}
                SeedAction::Copy | SeedAction::Enter => due.push(path),
            }
            names.insert(name);
        }
        if is_new { Ok(()) } else { remove_dangling_links(&mirror, &names) }
    }

    /// Names and whether each is a folder. A root of which only parts are granted cannot be listed.
    fn list(&self, folder: &Path) -> io::Result<Vec<(OsString, bool)>> {
        let tops = || self.link.iter().chain(&self.copy).filter_map(|pattern| pattern.first());
        if folder.as_os_str().is_empty() && tops().all(|top| !top.contains('*')) {
            let tops: BTreeSet<_> = tops().collect();
            let found = |top: &&str| Some((top.into(), fs::metadata(self.from.join(top)).ok()?.is_dir()));
            return Ok(tops.into_iter().filter_map(found).collect());
        }
        let entries = fs::read_dir(self.from.join(folder))?;
        entries.map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?.is_dir())))).collect()
    }

    fn action(&self, path: &Path, is_folder: bool) -> SeedAction {
        let parts: Vec<&OsStr> = path.iter().collect();
        let any = |patterns: &Patterns, wanted| {
            patterns.iter().any(|it| wildcard::match_in_tree(it, &parts, is_folder) == wanted)
        };
        if self.only.as_ref().is_some_and(|it| !it.needs(path)) || any(&self.skip, TreeMatch::Yes) {
            SeedAction::Skip
        } else if !is_folder && any(&self.copy, TreeMatch::Yes) {
            SeedAction::Copy
        } else if any(&self.link, TreeMatch::Yes) {
            SeedAction::Link
        } else if any(&self.copy, TreeMatch::Above) || any(&self.link, TreeMatch::Above) {
            SeedAction::Enter
        } else {
            SeedAction::Skip
        }
    }
}

/// What the jail has downloaded is not replaced by the host's older copy.
fn is_newer(private: &Path, hosts: &Metadata) -> bool {
    let time = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
    private.symlink_metadata().is_ok_and(|it| it.is_file() && time(&it) > time(hosts))
}

/// The ctime, which unlike the mtime cannot be set back.
fn change_time(metadata: &Metadata) -> String {
    format!("{}.{}", metadata.ctime(), metadata.ctime_nsec())
}

fn move_aside(path: &Path, cache: &Path) -> io::Result<()> {
    let aside = tempfile::Builder::new().prefix(".replaced-").tempdir_in(cache)?.keep();
    ignoring(ErrorKind::NotFound, fs::rename(path, aside.join(path.file_name().unwrap_or_default())))
}

/// Whatever the jail has put there already is left alone.
fn link(target: &Path, path: &Path) -> io::Result<()> {
    ignoring(ErrorKind::AlreadyExists, in_folder(path, || symlink(target, path)))
}

fn replace(path: &Path, mut contents: impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut temp_file = in_folder(path, || tempfile::NamedTempFile::new_in(folder))?;
    io::copy(&mut contents, temp_file.as_file_mut())?;
    temp_file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Creates the folders above `path` if `create` turns out to need them.
fn in_folder<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    create().or_else(|error| match path.parent() {
        Some(folder) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| create())
        }
        _ => Err(error),
    })
}

/// A link to what the host has cleaned away would keep the tool from fetching it again.
fn remove_dangling_links(folder: &Path, on_host: &BTreeSet<OsString>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !on_host.contains(&entry.file_name()) && entry.file_type()?.is_symlink() && !entry.path().exists()
        {
            ignoring(ErrorKind::NotFound, fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}

fn ignoring(expected: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == expected { Ok(()) } else { Err(error) })
}
