//! The one rule: a change may add nothing to what the host would run.
//!
//! Each repository that the change touches is looked at as it is, and as it would be. What is there
//! already is the user's, since no jail could have put it there, unless a [note](super::pending) says
//! otherwise. What would be new must be a [version](super::versions) of the user's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use autohand_sandbox::{Change, Decision, Question};

use super::reach::{Hazard, Reach, Root};
use super::rules::{COMMON_FOLDER, GIT_FOLDER_SIGNS, Kind};
use super::versions::Scope;
use super::view::{Contents, MAX_BYTES, Shape, View, is_dot_git, is_same_place};
use super::{Guard, Standing, Zone, quarantine, users_config};
use crate::broker::files::{self, Identity};
use crate::scrub::git;

/// A change that was not made, for the user and the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub path: PathBuf,
    pub kind: Kind,
    pub reason: String,
}

/// One root that a change touches.
pub struct Case {
    pub root: Root,
    pub standing: Standing,
    pub before: Reach,
    after: Reach,
    /// Whether what is known of the root must be brought up to date after the change.
    pub may_differ: bool,
}

impl Guard {
    /// No jail may change anything from now until [`Self::changed`], which takes the cases.
    pub fn decide(&mut self, question: &Question, staged: Option<&File>) -> (Decision, Vec<Case>) {
        let mut cases = Vec::new();
        let decision = self.judge(question, staged, &mut cases).unwrap_or_else(|error| {
            let errno = error.raw_os_error().filter(|errno| *errno != nix::libc::EACCES);
            let refusal = error.downcast::<Refusal>().unwrap_or_else(|error| Refusal {
                path: question.change.target().to_path_buf(),
                kind: Kind::Pointer,
                reason: format!("what git would make of it cannot be checked: {error}"),
            });
            if errno.is_none() && !matches!(question.change, Change::Write { is_complete: false, .. }) {
                self.refusals.retain(|earlier| earlier.path != refusal.path);
                self.refusals.truncate(63);
                self.refusals.push(refusal);
            }
            cases.clear();
            Decision::Fail(errno.unwrap_or(nix::libc::EPERM))
        });
        (decision, cases)
    }

    fn judge(
        &mut self,
        question: &Question,
        staged: Option<&File>,
        cases: &mut Vec<Case>,
    ) -> io::Result<Decision> {
        let Question { change, command, .. } = question;
        let target: &Path = change.target();
        self.catch_up();
        self.pending.look_for_others();
        change.paths().try_for_each(|path| self.read_history_before(path))?;
        let written = self.written(change, staged)?;
        let (is_carried_over, after) = (written.is_some() && staged.is_none(), View::after(change, written));
        // A config that is removed and written anew is one change.
        let removed =
            self.pending.displaced().filter(|(path, kind, _)| *kind == Kind::Config && !path.exists());
        let before = View::with_files(removed.map(|(path, _, was)| (path.clone(), was.clone())));

        let already_guarded = self.examine(change, &before, &after, cases)?;
        self.refuse_others_locks(question, cases, &after)?;
        let is_guarded =
            |path: &Path| cases.iter().any(|it| it.after.files.keys().any(|file| is_same_place(file, path)));
        if let Change::Open { appends, .. } = change
            && is_guarded(target)
        {
            return cases
                .iter()
                .try_for_each(|case| self.refuse_hopeless(case, target, *appends))
                .map(|()| Decision::Stage);
        }
        cases.iter().try_for_each(|case| self.refuse_if_due(case, change, &after))?;

        for case in cases.iter() {
            case.after
                .unaccepted
                .iter()
                .try_for_each(|hazard| self.pending.plant(hazard, &after, *command))?;
            self.keep_displaced(case, change, *command)?;
        }
        let is_copied = matches!(change, Change::Link { from, .. } if is_guarded(from) || is_guarded(target));
        if is_carried_over {
            // A new inode would take the stand-in's mount off, and show the token.
            self.rewrite_beside_stand_in(target, after.contents(target)?.blob())?;
        } else if staged.is_some() || is_copied && after.shape(target)? == Some(Shape::File) {
            let modified = staged.map(|file| file.metadata()?.modified()).transpose()?;
            quarantine::put(target, &*after.contents(target)?, modified)?;
        }
        let is_done = is_carried_over || staged.is_some() || is_copied && target.is_file();
        self.renew_inodes(cases, already_guarded, &after, is_done.then_some(target))?;
        Ok(if is_done { Decision::Done } else { Decision::Proceed })
    }

    /// The contents that the change brings, where they are not simply another file's.
    fn written(&self, change: &Change, staged: Option<&File>) -> io::Result<Option<Contents>> {
        let target: &Path = change.target();
        if let Some(file) = staged {
            let metadata = file.metadata()?;
            let too_large =
                || refusal(target, Kind::Hook, format!("it is larger than {} MiB", MAX_BYTES >> 20));
            let mut bytes =
                vec![0; Some(metadata.len()).filter(|it| *it <= MAX_BYTES).ok_or_else(too_large)? as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(Some(Contents::File { bytes, mode: metadata.mode() & 0o777 }));
        }
        let Change::Move { from, .. } = change else { return Ok(None) };
        if !self.stand_ins.contains_key(target) {
            return Ok(None);
        }
        let carried = users_config::carry_over(&files::read(target)?, &files::read(from)?);
        let bytes = carried.map_err(|_| refusal(target, Kind::Config, "it does not parse".into()))?;
        Ok(Some(Contents::File { bytes, mode: 0o600 }))
    }

    /// Fills `cases`, and returns the files that are guarded as things are.
    fn examine(
        &mut self,
        change: &Change,
        before: &View,
        after: &View,
        cases: &mut Vec<Case>,
    ) -> io::Result<HashSet<PathBuf>> {
        let mut queue = Vec::from_iter(self.touched_by(change, after)?.into_iter().map(|root| (root, false)));
        let mut present = Present { view: before, reaches: BTreeMap::new(), users: HashSet::new() };
        queue.iter().try_for_each(|(root, _)| present.look_at(root, self).map(drop))?;
        let (territory, mut led_to) = (self.territory.clone(), BTreeSet::new());
        while let Some((root, is_led_to)) = queue.pop() {
            present.look_at(&root, self)?;
            let standing = self.standing_after(&root, after, is_led_to)?;
            let reach = loop {
                let mut is_users = |hazard: &Hazard| {
                    present.has(hazard, after) || self.is_users_version(hazard, &root, standing, after)
                };
                let reach = root.reach(after, &territory, &mut is_users)?;
                // A new pointer can lead to a git folder of the user's.
                let mut is_new = false;
                for folder in reach.git_folders().filter_map(|folder| after.present_path(folder)) {
                    is_new |= present.look_at(&Root::Repository(folder), self)?;
                }
                if !is_new || reach.unaccepted.is_empty() {
                    break reach;
                }
            };
            let old_leads = present.reaches.get(&root).map(|it| &it.leads);
            let new_leads = reach.leads.iter().filter(|it| {
                standing != Standing::Throwaway && !old_leads.is_some_and(|old| old.contains(*it))
            });
            queue.extend(
                new_leads
                    .filter(|it| led_to.insert((*it).clone()))
                    .map(|it| (Root::Repository(it.clone()), true)),
            );
            cases.push(Case { root, standing, before: Reach::default(), after: reach, may_differ: true });
        }
        let guarded = present.reaches.values().flat_map(|reach| reach.files.keys().cloned()).collect();
        for case in cases {
            case.before = present.reaches.remove(&case.root).unwrap_or_default();
            let is_known = |it: &super::Known| it.standing == case.standing && it.reach == case.after;
            case.may_differ = !self.roots.get(&case.root).is_some_and(is_known);
        }
        Ok(guarded)
    }

    /// The roots that the change can matter to: known ones, those around it, and those that it moves.
    fn touched_by(&self, change: &Change, after: &View) -> io::Result<BTreeSet<Root>> {
        let (mut roots, now) = (BTreeSet::new(), View::default());
        for path in change.paths() {
            roots.extend(
                self.roots
                    .iter()
                    .filter(|(_, it)| it.reach.is_touched_by(path))
                    .map(|(root, _)| root.clone()),
            );
            for folder in path.ancestors().take_while(|it| self.territory.zone(it) != Zone::Outside) {
                if now.is_repository(folder)? || after.is_repository(folder)? {
                    roots.insert(Root::Repository(folder.into()));
                }
                roots.extend(self.settings_root_of(folder));
            }
        }
        let Change::Move { from, to, exchanges } = change else { return Ok(roots) };
        for (from, to) in [(from, to)].into_iter().chain(exchanges.then_some((to, from))) {
            let mut pending = Vec::from_iter((now.shape(from)? == Some(Shape::Folder)).then(PathBuf::new));
            while let Some(folder) = pending.pop() {
                for entry in from.join(&folder).read_dir()? {
                    let entry = entry?;
                    let (name, inner) = (entry.file_name(), folder.join(entry.file_name()));
                    let is_sign =
                        [GIT_FOLDER_SIGNS[0], COMMON_FOLDER].iter().any(|it| name.eq_ignore_ascii_case(it));
                    let repository =
                        if is_dot_git(&inner) { Some(&inner) } else { is_sign.then_some(&folder) };
                    for top in [from, to] {
                        roots.extend(
                            repository.map(|it| Root::Repository(top.join(it).components().collect())),
                        );
                        roots.extend(
                            self.territory
                                .is_settings_name(&name)
                                .then(|| self.settings_root_of(&top.join(&inner)))
                                .flatten(),
                        );
                    }
                    pending.extend(entry.file_type()?.is_dir().then_some(inner));
                }
            }
        }
        Ok(roots)
    }

    fn is_users_version(&mut self, hazard: &Hazard, root: &Root, standing: Standing, after: &View) -> bool {
        let scope = self.scope_of(&hazard.path, root, standing);
        let is_like = |known: &Path| {
            Contents::of(known)
                .is_ok_and(|it| after.contents(&hazard.path).is_ok_and(|new| new.blob() == it.blob()))
        };
        hazard.part.is_none()
            && self.namesakes(&hazard.path, hazard.kind, &scope).iter().any(|known| is_like(known))
            || self.is_committed_version(hazard, root, standing, after)
    }

    pub(super) fn is_committed_version(
        &mut self,
        hazard: &Hazard,
        root: &Root,
        standing: Standing,
        after: &View,
    ) -> bool {
        let Hazard { kind, path, .. } = hazard;
        let is_lifted = self.territory.lifts(root, path);
        let is_checked_out =
            || *kind == Kind::Config && !path.ancestors().any(|it| after.is_repository(it).unwrap_or(true));
        if is_lifted || !(matches!(kind, Kind::Hook | Kind::Settings) || is_checked_out()) {
            return is_lifted;
        }
        let Ok(contents) = after.contents(path) else { return false };
        let scope = self.scope_of(path, root, standing);
        self.versions.has(&scope, contents.blob())
            || standing != Standing::Throwaway
                && self.read_history_for(path)
                && self.versions.has(&scope, contents.blob())
    }

    /// Where the user's own hooks of this name are. For a narrower scope, only the file itself counts.
    fn namesakes(&self, path: &Path, kind: Kind, scope: &Scope) -> Vec<PathBuf> {
        let accepted = self.roots.values().flat_map(|known| &known.reach.accepted);
        let is_it = |it: &&Hazard| {
            it.kind == kind
                && (it.path == path
                    || scope.is_none() && kind == Kind::Hook && it.path.file_name() == path.file_name())
        };
        let template = self.territory.template_hook(path).filter(|_| scope.is_none() && kind == Kind::Hook);
        accepted.filter(is_it).map(|it| it.path.clone()).chain(template).collect()
    }

    /// Nothing is checked out in a git folder, so a file of the user's there can only stay as it is.
    fn scope_of(&self, path: &Path, root: &Root, standing: Standing) -> Scope {
        let is_in_git_folder =
            || path.ancestors().any(is_dot_git) || root.worktree().is_none() && path.starts_with(root.path());
        match root {
            Root::Settings(folder) => Some(folder.clone()),
            Root::Repository(_) => (standing == Standing::User && is_in_git_folder()).then(|| path.into()),
        }
    }

    /// Fails an `open` that nothing written could make good, so that a shell's redirection fails too.
    fn refuse_hopeless(&mut self, case: &Case, path: &Path, appends: bool) -> io::Result<()> {
        let kind = case.after.files.iter().find(|(file, _)| is_same_place(file, path)).map(|(_, kind)| *kind);
        let Some(kind) =
            kind.filter(|_| case.standing != Standing::Throwaway && !self.territory.lifts(&case.root, path))
        else {
            return Ok(());
        };
        let scope = self.scope_of(path, &case.root, case.standing);
        let is_hopeless = match kind {
            Kind::Config => {
                case.standing == Standing::User && (appends || case.after.git_folder_holding(path).is_some())
            }
            Kind::Hook | Kind::Settings if appends => true,
            Kind::Hook | Kind::Settings
                if !path.exists() && self.namesakes(path, kind, &scope).is_empty() =>
            {
                let is_checked_out =
                    case.after.git_folder_holding(path).is_none() && self.read_history_for(path);
                !(self.versions.has_any(&scope) && (is_checked_out || scope.is_some()))
            }
            _ => false,
        };
        if is_hopeless { Err(refusal(path, kind, reason_for(kind, None))) } else { Ok(()) }
    }

    fn refuse_if_due(&self, case: &Case, change: &Change, view: &View) -> io::Result<()> {
        let Case { root, standing, before, after, .. } = case;
        let target: &Path = change.target();
        // What is planted is taken out later, which must never happen to a file that the jail may not touch.
        let is_limited = |path: &Path| view.present_path(path).is_some_and(|path| self.is_limited(&path));
        let is_tolerated = |it: &Hazard| {
            (*standing == Standing::Throwaway || it.kind == Kind::Steps) && !is_limited(&it.path)
        };
        if let Some(Hazard { kind, path, part }) = after.unaccepted.iter().find(|it| !is_tolerated(it)) {
            let reason = reason_for(*kind, part.as_deref());
            let reason = if path == target {
                reason
            } else {
                format!("git would then use {}, and {reason}", path.display())
            };
            return Err(refusal(target, *kind, reason));
        } else if *standing == Standing::Throwaway {
            return Ok(());
        } else if after.open_leads.difference(&before.open_leads).any(|it| self.pending.has_planted_in(it)) {
            return Err(refusal(
                target,
                Kind::Index,
                "it could lead git to a throwaway repository's hooks".into(),
            ));
        } else if *standing == Standing::Made || before.git_folder.is_none() {
            return Ok(());
        }
        let leaving = if let Change::Remove(path) = change { Some(path) } else { change.source() };
        let is_going =
            leaving.is_some_and(|path| before.is_touched_by(path) && !matches!(change, Change::Link { .. }));
        let is_own_config =
            |path: &Path| self.territory.git_folder.as_ref().is_some_and(|it| it.join("config") == path);
        let objection = match change {
            Change::SetMode { path, mode } if before.files.get(&**path) == Some(&Kind::Hook) => {
                let is_rewritten = self.pending.displaced().any(|(displaced, ..)| *displaced == **path);
                let differs = (path.metadata()?.mode() ^ mode) & 0o100 != 0;
                return if differs && !is_rewritten && before.git_folder_holding(path).is_some() {
                    Err(refusal(path, Kind::Hook, "that would switch a hook of yours on or off".into()))
                } else {
                    Ok(())
                };
            }
            _ if is_going && !after.files.contains_key(target) => {
                leaving.filter(|it| is_own_config(it)).map(|_| "it is your repository's config".into())
            }
            // Git has checked out another version of an included config.
            _ if after.git_folder_holding(target).is_none()
                && view.contents(target).is_ok_and(|it| self.versions.has(&None, it.blob())) =>
            {
                None
            }
            _ => {
                let is_new_branch =
                    |name: &[u8]| root.worktree().is_some_and(|it| self.versions.is_new_branch(it, name));
                let added = before.common_folder.as_ref().and_then(|it| self.added_settings.get(it));
                users_config::objection(
                    &before.entries,
                    &after.entries,
                    added.map_or(&[], |it| it),
                    &is_new_branch,
                )
            }
        };
        objection.map_or(Ok(()), |reason| Err(refusal(target, Kind::Config, reason)))
    }

    /// The user's git renames whatever is at its lock's name into place, so nothing may be slipped there.
    fn refuse_others_locks(&self, question: &Question, cases: &[Case], after: &View) -> io::Result<()> {
        let Question { change, created, .. } = question;
        for case in cases.iter().filter(|case| case.standing != Standing::Throwaway) {
            let locked = case
                .after
                .places
                .iter()
                .filter(|(_, kind)| matches!(kind, Kind::Config | Kind::Index | Kind::Steps));
            for (lock, kind) in locked.map(|(place, kind)| (place.with_added_extension("lock"), *kind)) {
                let is_it = |path: &Path| is_same_place(path, &lock);
                let is_others = change
                    .paths()
                    .any(|it| is_it(it) && lock.symlink_metadata().is_ok() && !created.contains(it));
                let arrives = change.source().is_some()
                    && files::below_in_any_case(&lock, change.target()).is_some()
                    && after.shape(&lock)?.is_some();
                if is_others || arrives && case.standing == Standing::User {
                    return Err(refusal(&lock, kind, "it is the lock of a git outside this jail".into()));
                }
            }
        }
        Ok(())
    }

    /// Remembers what the change takes away, so that it may be written again, or be put back.
    fn keep_displaced(&mut self, case: &Case, change: &Change, command: Option<u32>) -> io::Result<()> {
        let links = case.before.accepted.iter().filter(|it| it.part.is_none()).map(|it| (&it.path, &it.kind));
        let configs = case
            .before
            .files
            .iter()
            .filter(|(_, kind)| **kind == Kind::Config && case.standing == Standing::User);
        let is_taken = |path: &Path| {
            !matches!(change, Change::SetMode { .. }) && change.paths().any(|it| path.starts_with(it))
        };
        for (path, kind) in links.chain(configs).filter(|(path, _)| is_taken(path)) {
            let Ok(was) = Contents::of(path) else { continue };
            let git_folder = case.before.git_folder_holding(path).filter(|_| case.standing == Standing::User);
            if (*kind != Kind::Config || git_folder.is_none()) && !self.territory.lifts(&case.root, path) {
                self.versions.learn(self.scope_of(path, &case.root, case.standing), was.blob());
            }
            // An installer removes a hook before it writes it again, so that cannot be refused.
            let stays = *kind == Kind::Config && case.after.files.contains_key(path);
            if let Some(folder) =
                git_folder.filter(|folder| !stays && !is_taken(folder) && *kind != Kind::Index)
            {
                self.pending.displace(path, *kind, was, folder, command)?;
            }
        }
        Ok(())
    }

    /// A command may hold a file open that is about to be guarded, or have another name for it.
    fn renew_inodes(
        &self,
        cases: &[Case],
        mut guarded: HashSet<PathBuf>,
        after: &View,
        done: Option<&Path>,
    ) -> io::Result<()> {
        for file in
            cases.iter().flat_map(|case| case.after.files.keys()).filter(|file| Some(&***file) != done)
        {
            let Some(present) = after.present_path(file).filter(|it| guarded.insert(it.clone())) else {
                continue;
            };
            if self.territory.zone(&present) != Zone::Outside && !self.is_limited(&present) {
                // Git compares its index's time with those of the files.
                quarantine::put(&present, &*after.contents(file)?, present.metadata()?.modified().ok())?;
            }
        }
        Ok(())
    }

    fn is_limited(&self, path: &Path) -> bool {
        self.territory.zone(path) == Zone::Changeable && !self.territory.asked.can_write(path).is_allowed()
            || Identity::of(path).is_some_and(|file| self.masked.contains(&file))
    }
}

/// What the host would run as things are.
struct Present<'a> {
    view: &'a View,
    reaches: BTreeMap<Root, Reach>,
    users: HashSet<Hazard>,
}

impl Present<'_> {
    /// Says whether it is the first time.
    fn look_at(&mut self, root: &Root, guard: &Guard) -> io::Result<bool> {
        if self.reaches.contains_key(root) {
            return Ok(false);
        }
        let reach = guard.present_reach(root, self.view)?;
        self.users.extend(reach.accepted.iter().cloned());
        self.reaches.insert(root.clone(), reach);
        Ok(true)
    }

    /// A repository's files stay the user's when a folder above them moves. Settings belong to their place.
    fn has(&self, hazard: &Hazard, after: &View) -> bool {
        let (folder, name) =
            (hazard.path.parent().unwrap_or(&hazard.path), hazard.path.file_name().unwrap_or_default());
        let moved = after.present_path(folder).filter(|_| hazard.kind != Kind::Settings);
        let path = moved.map_or_else(|| hazard.path.clone(), |folder| folder.join(name));
        let is_same_file = hazard.part.is_some() || after.present_path(&hazard.path).as_ref() == Some(&path);
        is_same_file && self.users.contains(&Hazard { path, ..hazard.clone() })
    }
}

pub fn reason_for(kind: Kind, part: Option<&[u8]>) -> String {
    let setting = part.filter(|_| kind == Kind::Config).and_then(|part| git::parse(part).ok()?.pop());
    match (kind, setting) {
        (Kind::Config, Some(entry)) => {
            format!("{} is not known to be harmless", users_config::name_of(&entry))
        }
        (Kind::Config, None) => "only git may change it, and only in harmless ways".into(),
        (Kind::Hook | Kind::Settings, _) => "it may only hold what you put there, or have committed".into(),
        _ => "it would lead git to a place that is not guarded".into(),
    }
}

fn refusal(path: &Path, kind: Kind, reason: String) -> io::Error {
    io::Error::other(Refusal { path: path.into(), kind, reason })
}
