//! Looks again at the files with secret names, when one has appeared or changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use autohand_sandbox::secrets::{Authorship, FileVersion};
use autohand_sandbox::{AbsPath, Jail};

use super::{InGit, Mask, MaskState, Masks, contents};
use crate::base::files::{self, FileId, FileStamp};
use crate::broker::guard::SharedGuard;
use crate::broker::profiles::SecretKind;

/// Each needs a mount or a rule of its own.
const MAX_FILES: usize = 5000;

/// A file that has a secret name, or that a link with one leads to.
struct Candidate {
    kind: SecretKind,
    identity: FileId,
    version: FileVersion,
    /// The link, if the file's own name is an ordinary one.
    link: Option<PathBuf>,
}

impl Candidate {
    fn new(kind: SecretKind, metadata: &Metadata, link: Option<PathBuf>) -> Self {
        Self {
            kind,
            identity: FileStamp::from(metadata).identity,
            version: FileVersion::from(metadata),
            link,
        }
    }
}

impl Masks {
    /// `news` has the folders that the jail has renamed. It is `None` if no notable name has appeared or
    /// gone. Returns whether the files were examined again.
    pub fn update(
        &mut self,
        guard: &SharedGuard,
        news: Option<&[(PathBuf, PathBuf)]>,
        jail: Option<&Jail>,
    ) -> Result<bool> {
        let is_edited = |(path, (_, state)): (&PathBuf, &(_, MaskState))| match state {
            MaskState::Readable(version) => {
                !path.symlink_metadata().is_ok_and(|it| FileVersion::from(&it) == *version)
            }
            MaskState::BeingWritten => true,
            MaskState::Masked(_) => false,
        };
        if news.is_none() && !self.files.iter().any(is_edited) {
            return Ok(false);
        }
        let by_identity: HashMap<_, _> =
            self.masked().map(|(_, mask)| (mask.identity, mask.clone())).collect();
        self.follow_moves(news.unwrap_or_default(), &by_identity);

        let (mut now, mut changed) = (BTreeMap::new(), BTreeMap::new());
        for (path, file) in self.candidates(guard) {
            let known = by_identity.get(&file.identity).cloned().map(MaskState::Masked);
            match known.or_else(|| Some(self.files.get(&path)?.1.clone())) {
                Some(MaskState::Masked(mask)) => {
                    now.insert(
                        path,
                        (file.kind, MaskState::Masked(Mask { identity: file.identity, ..mask })),
                    );
                }
                Some(same @ MaskState::Readable(version)) if version == file.version => {
                    _ = now.insert(path, (file.kind, same))
                }
                _ => _ = changed.insert(path, file),
            }
        }
        let mut by_others = self.take_jails_own(changed, jail, &mut now)?;
        self.links.iter().for_each(|link| _ = by_others.remove(link));
        self.decide(by_others, guard, &mut now)?;
        self.files = now;

        let masked = self.masked().map(|(path, mask)| (path.clone(), mask.identity.inode)).collect();
        for (_, state) in self.files.values() {
            if let MaskState::Readable(version) = state {
                self.readable.add(*version).context("cannot remember a readable file")?;
            }
        }
        let has_moves = news.is_some_and(|moves| !moves.is_empty());
        self.records.update(masked, has_moves).context("cannot remember the masked files")?;
        self.find_indexes();
        self.write_git_files().map(|()| true)
    }

    /// Keeps sight of the masked files, wherever the jail has moved their folders.
    fn follow_moves(&mut self, moves: &[(PathBuf, PathBuf)], by_identity: &HashMap<FileId, Mask>) {
        let mut paths = BTreeSet::from_iter(self.masked().map(|(path, _)| path.clone()));
        for (from, to) in moves {
            paths.extend(Vec::from_iter(
                paths.iter().filter_map(|path| Some(to.join(path.strip_prefix(from).ok()?))),
            ));
        }
        self.elsewhere.extend(
            paths.into_iter().filter(|it| FileId::of(it).is_some_and(|it| by_identity.contains_key(&it))),
        );
    }

    /// The files with secret names, including symlinks and their targets in the searched folders.
    fn candidates(&mut self, guard: &SharedGuard) -> BTreeMap<PathBuf, Candidate> {
        let with_kind = |path: &PathBuf| Some((path.clone(), self.kinds.of_file(path)?));
        let named = Vec::from_iter(guard.lock().tree.notable().filter_map(with_kind));
        let elsewhere =
            self.elsewhere.iter().map(|it| (it.clone(), self.kinds.of_file(it).unwrap_or(SecretKind::File)));
        let (mut found, mut links) = (BTreeMap::<PathBuf, Candidate>::new(), Vec::new());
        for (name, kind) in named.into_iter().chain(elsewhere) {
            if let Some(metadata) = name.symlink_metadata().ok().filter(Metadata::is_symlink) {
                found.insert(name.clone(), Candidate::new(kind, &metadata, None));
                links.push(name.clone());
            }
            let real = name.canonicalize().ok().filter(|real| files::is_within_any(real, &self.folders));
            let Some((metadata, real)) = real.and_then(|it| Some((it.symlink_metadata().ok()?, it))) else {
                continue;
            };
            // Of several names, the one that masks most counts.
            let is_weaker =
                found.contains_key(&real) && !matches!(kind, SecretKind::Dotenv | SecretKind::File);
            if !metadata.is_dir() && !is_weaker {
                let link = Some(name).filter(|name| *name != real && self.kinds.of_file(&real).is_none());
                found.insert(real, Candidate::new(kind, &metadata, link));
            }
        }
        self.links = links;
        found
    }

    /// Puts the files that the jail wrote, now or in an earlier run, into `now`. Returns the others.
    fn take_jails_own(
        &self,
        changed: BTreeMap<PathBuf, Candidate>,
        jail: Option<&Jail>,
        now: &mut BTreeMap<PathBuf, (SecretKind, MaskState)>,
    ) -> Result<BTreeMap<PathBuf, Candidate>> {
        // A new link of the jail's leads to a file that it could read already.
        let asked = |(path, file): (&PathBuf, &Candidate)| {
            AbsPath::new(file.link.as_ref().filter(|_| !self.files.contains_key(path)).unwrap_or(path))
        };
        let paths = changed.iter().map(asked).collect::<Result<Vec<_>, _>>()?;
        let answers =
            jail.filter(|_| !paths.is_empty()).map(|jail| jail.authorship(paths)).transpose()?.flatten();
        let (mut answers, mut others) = (answers.map(Vec::into_iter), BTreeMap::new());
        for (path, mut file) in changed {
            let state = match answers.as_mut().and_then(Iterator::next) {
                Some(None) => continue,
                Some(Some(Authorship::BeingWritten)) => Some(MaskState::BeingWritten),
                Some(Some(Authorship::Jail(_))) if file.link.is_some() => {
                    Some(MaskState::Readable(file.version))
                }
                Some(Some(Authorship::Jail(version))) => Some(MaskState::Readable(version)),
                Some(Some(Authorship::Other(version))) if file.link.is_none() => {
                    file.version = version;
                    None
                }
                Some(Some(Authorship::Other(_))) | None => None,
            };
            match state
                .or_else(|| self.readable.has(file.version).then_some(MaskState::Readable(file.version)))
            {
                Some(state) => _ = now.insert(path, (file.kind, state)),
                None => _ = others.insert(path, file),
            }
        }
        Ok(others)
    }

    /// Decides by their contents about files that someone else wrote.
    fn decide(
        &mut self,
        found: BTreeMap<PathBuf, Candidate>,
        guard: &SharedGuard,
        now: &mut BTreeMap<PathBuf, (SecretKind, MaskState)>,
    ) -> Result<()> {
        let mut secret = BTreeMap::new();
        for (path, file) in found {
            match contents::stand_in_for(&path, file.kind) {
                None => _ = now.insert(path, (file.kind, MaskState::Readable(file.version))),
                Some(stand_in) => _ = secret.insert(path, (file, stand_in)),
            }
        }
        let (mut staged, _) = self.git.staged(&Vec::from_iter(secret.keys().map(PathBuf::as_path)));
        let mut committed = self.git.contents("HEAD", &Vec::from_iter(staged.keys().map(PathBuf::as_path)));
        let mut count = now.values().filter(|(_, state)| matches!(state, MaskState::Masked(_))).count();
        for (path, (Candidate { kind, identity, version, .. }, stand_in)) in secret {
            let (shown, in_git) = match committed.remove(&path) {
                Some(blob) if contents::is_checkout_of(&blob, &path) => {
                    now.insert(path, (kind, MaskState::Readable(version)));
                    continue;
                }
                Some(blob) => self.committed_stand_in(&path, blob),
                None if staged.contains_key(&path) => (contents::fitted_stand_in(&path), InGit::New),
                None => (stand_in, InGit::New),
            };
            count += 1;
            ensure!(
                count <= MAX_FILES,
                "there are more than {MAX_FILES} secret files to mask, such as {}",
                path.display()
            );
            let stand_in = AbsPath::new(self.store.stand_in(&path, &shown)?)?;
            let masked =
                (kind, MaskState::Masked(Mask { identity, stand_in, in_git, staged: staged.remove(&path) }));
            if path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1) {
                let mut names = guard.lock().tree.search_everywhere(&BTreeSet::from([identity.inode]), false);
                names.retain(|name| *name != path && FileId::of(name) == Some(identity));
                now.extend(names.iter().map(|name| (name.clone(), masked.clone())));
                self.elsewhere.extend(names);
            }
            self.untold.insert(path.clone());
            now.insert(path, masked);
        }
        Ok(())
    }
}
