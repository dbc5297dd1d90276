//! The one place that decides what may be done to a file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::caller::Caller;
use super::denials::Denials;
use super::guard_client::GuardClient;
use super::ledger::ChangeRecorder;
use super::resolve::{FileFacts, FolderEntry, Identity};
use super::staged_file::StagedFile;
use super::temp::{PrivateTemp, TempFiles};
use crate::protocol::Denial;
use crate::{AbsPath, Access, Policy, Rule, Verdict};

/// Devices that every program expects, and that lead nowhere.
pub const PLAIN_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Read,
    /// Opening for writing.
    Write,
    /// Changing its metadata, its names or whether it exists.
    Change,
}

pub enum Permit {
    Itself,
    StandIn(AbsPath),
}

/// The temp folders are the one place where the backends differ here.
pub enum TempFolders {
    Shared(TempFiles),
    Private(PrivateTemp),
}

pub struct Rules {
    policy: Policy,
    /// Limited files by identity, so that a hard link or a move on the host uncovers nothing.
    limited: HashMap<Identity, Access>,
    temp: TempFolders,
    pub denials: Denials,
    pub ledger: ChangeRecorder,
    pub asking: GuardClient,
    pub staged: Vec<StagedFile>,
}

impl Rules {
    pub fn new(policy: Policy, temp: TempFolders) -> Self {
        let shared_temp =
            if matches!(temp, TempFolders::Shared(_)) { TempFiles::folders() } else { Vec::new() };
        Self {
            limited: HashMap::new(),
            temp,
            denials: Denials::default(),
            ledger: ChangeRecorder::new(policy.guarded.folders.clone()),
            asking: GuardClient::new(policy.guarded.clone(), shared_temp),
            staged: Vec::new(),
            policy,
        }
    }

    /// The host's list can lag behind a move, so limits are only ever added. Stand-ins alone are
    /// replaced: their files stay known by identity, and a path that one has left is free again.
    pub fn take_limits(&mut self, limits: Vec<Rule>) {
        self.policy.rules.retain(|rule| !matches!(rule.access, Access::StandIn(_)));
        self.add_limits(limits);
    }

    fn add_limits(&mut self, limits: Vec<Rule>) {
        for limit in limits {
            if let Some(facts) =
                FileFacts::at(CWD, &*limit.path).ok().filter(|it| it.kind != FileType::Directory)
            {
                let known = self.limited.entry(facts.identity).or_insert(Access::ReadOnly);
                if limit.access != Access::ReadOnly && *known != Access::Hidden {
                    *known = limit.access.clone();
                }
            }
            if !self.policy.rules.contains(&limit) {
                self.policy.rules.push(limit);
            }
        }
    }

    /// As [`Self::judge`], and keeps a record of a refusal.
    pub fn check(
        &self,
        caller: &Caller,
        path: &Path,
        facts: Option<FileFacts>,
        want: Want,
    ) -> Result<Permit, Errno> {
        self.judge(path, facts, want).inspect_err(|_| {
            let denial = if want == Want::Read { Denial::Read } else { Denial::Write };
            AbsPath::new(path).into_iter().for_each(|path| self.denials.add(denial(path), caller.command()));
        })
    }

    /// For a file that cannot be created because its folder is not there.
    pub fn note_if_hidden(&self, caller: &Caller, path: &Path) {
        if matches!(self.temp, TempFolders::Private(_)) && !self.policy.can_read(path).is_allowed() {
            let _ = self.check(caller, path, None, Want::Change);
        }
    }

    pub fn is_in_writable_grant(&self, path: &Path) -> bool {
        self.policy.can_write(path).is_allowed()
    }

    /// Whether only a stand-in keeps `path` from being written, and the host is asked about it.
    pub fn has_guarded_stand_in(&self, path: &Path) -> bool {
        let is_it = |rule: &Rule| matches!(rule.access, Access::StandIn(_)) && *rule.path == *path;
        let is_read_only = |rule: &Rule| rule.access == Access::ReadOnly && *rule.path == *path;
        matches!(self.policy.can_write(path), Verdict::Denied(Some(rule)) if is_it(rule))
            && !self.policy.rules.iter().any(is_read_only)
            && path.parent().is_some_and(|folder| self.is_in_writable_grant(folder))
            && self.asking.covers(path)
    }

    /// Whether the user has granted the host's socket at `path`.
    pub fn check_socket(&self, caller: &Caller, path: &Path) -> Result<(), Errno> {
        if self.policy.can_connect(path).is_allowed() {
            return Ok(());
        }
        AbsPath::new(path)
            .into_iter()
            .for_each(|path| self.denials.add(Denial::Socket(path), caller.command()));
        Err(Errno::CONNREFUSED)
    }

    /// `path` is where the kernel says the file is; `facts` are `None` if it is yet to be created.
    /// The errors are those that bubblewrap's mounts give.
    pub fn judge(&self, path: &Path, facts: Option<FileFacts>, want: Want) -> Result<Permit, Errno> {
        let kind = facts.map(|facts| facts.kind);
        let is_unlinked = facts.is_some_and(|facts| facts.links == 0);
        let only_if = |allowed, errno| if allowed { Ok(Permit::Itself) } else { Err(errno) };

        // Pipes and memory files have no place in the tree, and only a command's own are in reach.
        if !path.is_absolute() || is_unlinked && path.as_os_str().as_bytes().starts_with(b"/memfd:") {
            return Ok(Permit::Itself);
        }
        if path.starts_with("/proc") {
            let is_about_a_process = super::resolve::process_of(path).is_some();
            return only_if(want == Want::Read || want == Want::Write && is_about_a_process, Errno::ROFS);
        }
        if PLAIN_DEVICES.iter().any(|device| path == Path::new(device)) {
            return only_if(want != Want::Change, Errno::ROFS);
        }

        let visible = self.policy.can_read(path);
        let rule = match visible {
            Verdict::Allowed(rule) | Verdict::Denied(Some(rule)) => Some(rule),
            Verdict::Denied(None) => None,
        };
        let by_identity = facts.and_then(|facts| self.limited.get(&facts.identity));
        let is_own_temp = match &self.temp {
            TempFolders::Shared(temp) => temp.decides(path, rule).then(|| temp.is_own(path, facts)),
            TempFolders::Private(temp) => temp.decides(path, rule).then(|| temp.is_own(facts)),
        };
        if is_own_temp == Some(true) && by_identity.is_none() {
            return Ok(Permit::Itself);
        }
        if is_own_temp.is_some() || !visible.is_allowed() {
            return match want {
                Want::Read if kind == Some(FileType::Directory) && self.leads_to_a_grant(path) => {
                    Ok(Permit::Itself)
                }
                Want::Read if rule.is_none() || !self.is_in_a_grant(path) => Err(Errno::NOENT),
                Want::Read => Err(Errno::ACCESS),
                Want::Write | Want::Change => Err(Errno::ROFS),
            };
        }

        let by_path = rule.map(|rule| &rule.access);
        match (by_identity, by_path, want) {
            (Some(Access::Hidden), ..) => Err(Errno::ACCESS),
            (_, Some(Access::Device), _) => only_if(want != Want::Change, Errno::ROFS),
            // A node in a granted folder is no grant of its device.
            _ if matches!(kind, Some(FileType::BlockDevice | FileType::CharacterDevice))
                && want != Want::Change =>
            {
                Err(Errno::ACCESS)
            }
            (_, Some(Access::StandIn(file)), Want::Read) | (Some(Access::StandIn(file)), _, Want::Read) => {
                Ok(Permit::StandIn(file.clone()))
            }
            (.., Want::Read) => Ok(Permit::Itself),
            _ => only_if(by_identity.is_none() && self.policy.can_write(path).is_allowed(), Errno::ROFS),
        }
    }

    /// Whether `entry` may be created, replaced or removed.
    pub fn check_entry(&self, caller: &Caller, entry: &FolderEntry) -> Result<(), Errno> {
        self.check(caller, &entry.path, entry.occupant, Want::Change)?;
        // A grant of a file in a writable folder adds nothing, and so is no mount.
        let is_file = entry.occupant.is_some_and(|facts| facts.kind == FileType::RegularFile);
        let is_idle_grant = |rule: &Rule| {
            rule.access == Access::Read
                || rule.access == Access::Write && is_file && self.is_in_writable_grant(&entry.folder.path)
        };
        let is_fixed =
            |rule: &Rule| !is_below(&entry.path, rule) && rule.covers(&entry.path) && !is_idle_grant(rule);
        match entry.occupant {
            // Like a mount point. A read-only folder that is merely absent was refused above.
            Some(_) if self.policy.rules.iter().any(is_fixed) => Err(Errno::BUSY),
            _ => Ok(()),
        }
    }

    /// Whether something other than a new, empty folder may be put at `entry`. A link or a
    /// prepared folder would bring with it what a limit further down keeps from being created.
    pub fn check_arrival(&self, caller: &Caller, entry: &FolderEntry) -> Result<(), Errno> {
        self.check_entry(caller, entry)?;
        // A masked file that has been moved away is known by its identity, and its old path is free.
        let mut limits = self.limits_below(&entry.path);
        if limits.any(|(_, access)| !matches!(access, Access::StandIn(_))) {
            Err(Errno::BUSY)
        } else {
            Ok(())
        }
    }

    pub fn check_move(&self, caller: &Caller, from: &FolderEntry, to: &FolderEntry) -> Result<(), Errno> {
        let carried: Vec<_> = self.limits_below(&from.path).collect();
        // A folder may go back to where it was: it has the same limits.
        if self.limits_below(&to.path).all(|limit| carried.contains(&limit)) {
            self.check_entry(caller, to)?;
        } else {
            self.check_arrival(caller, to)?;
        }
        self.check_same_place(&from.path, &to.path)
    }

    /// As between mounts, a file cannot be moved or linked from one writable place to another.
    /// Programs copy instead, so nothing of the user's ends up where the jail's end deletes it.
    pub fn check_same_place(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        let place_of = |path: &Path| {
            let grants =
                self.policy.rules.iter().filter(|rule| rule.access == Access::Write && rule.covers(path));
            grants.map(|rule| &rule.path).min()
        };
        if place_of(from) == place_of(to) { Ok(()) } else { Err(Errno::XDEV) }
    }

    /// Limits go along with the folder that holds them. All but stand-ins also stay where they were.
    pub fn moved(&mut self, from: &FolderEntry, to: &FolderEntry) {
        let rebased = |rule: &Rule| {
            let path = AbsPath::new(to.path.join(below(&rule.path, &from.path)?)).ok()?;
            Some(Rule { path, ..rule.clone() })
        };
        let carried: Vec<Rule> =
            self.policy.rules.iter().filter(|rule| !rule.access.is_grant()).filter_map(rebased).collect();
        self.policy
            .rules
            .retain(|rule| !matches!(rule.access, Access::StandIn(_)) || rebased(rule).is_none());
        self.add_limits(carried);
        // After an exchange, both are still there.
        let has_left = from.look_again().is_err();
        if has_left {
            self.removed(to);
        }
        self.staged.iter_mut().filter(|staged| staged.is_at(from)).for_each(|staged| staged.move_to(to));
        if let TempFolders::Shared(temp) = &mut self.temp {
            temp.moved(has_left.then_some(from), to);
        }
        // The host may have put it on a new inode.
        to.look_again().into_iter().for_each(|facts| self.arrived(&to.path, facts));
    }

    pub fn created(&mut self, path: &Path, facts: FileFacts) {
        self.ledger.created(facts.identity);
        self.arrived(path, facts);
    }

    /// The jail has put a file at `path`, itself or through the host.
    pub fn arrived(&mut self, path: &Path, facts: FileFacts) {
        if let TempFolders::Shared(temp) = &mut self.temp
            && !self.policy.can_write(path).is_allowed()
        {
            temp.created(path, facts);
        }
    }

    pub fn removed(&mut self, entry: &FolderEntry) {
        entry.occupant.into_iter().for_each(|facts| self.ledger.unlinked(facts));
        self.staged.retain(|staged| !staged.is_at(entry));
        if let TempFolders::Shared(temp) = &mut self.temp {
            temp.removed(entry);
        }
    }

    pub fn has_stand_in_named(&self, name: &OsStr) -> bool {
        let mut stand_ins = self.policy.rules.iter().filter(|rule| matches!(rule.access, Access::StandIn(_)));
        stand_ins.any(|rule| rule.path.file_name() == Some(name))
    }

    pub fn shared_temp(&mut self) -> Option<&mut TempFiles> {
        match &mut self.temp {
            TempFolders::Shared(temp) => Some(temp),
            TempFolders::Private(_) => None,
        }
    }

    /// Each by its path from `folder`.
    fn limits_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Access)> {
        let limits = self.policy.rules.iter().filter(|rule| !rule.access.is_grant());
        limits.filter_map(|rule| Some((below(&rule.path, folder)?, &rule.access)))
    }

    /// Programs list the folders above the project while they look for its settings.
    fn leads_to_a_grant(&self, folder: &Path) -> bool {
        let is_temp = matches!(&self.temp, TempFolders::Shared(temp) if temp.is_shared_folder(folder));
        let mut grants = self.policy.rules.iter().filter(|rule| rule.access.is_grant());
        is_temp
            || ["/dev", "/dev/pts"].map(Path::new).contains(&folder)
            || grants.any(|rule| rule.path.starts_with(folder))
            || self.policy.links.keys().any(|link| link.starts_with(folder))
    }

    fn is_in_a_grant(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.policy.can_read(parent).is_allowed())
    }
}

fn is_below(path: &Path, rule: &Rule) -> bool {
    path.as_os_str().len() > rule.path.as_os_str().len()
}

/// The rest of `path`, if it lies inside `folder` in any letter case.
fn below<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    let (head, rest) = path.as_os_str().as_bytes().split_at_checked(folder.as_os_str().len())?;
    let rest =
        rest.strip_prefix(b"/").filter(|_| head.eq_ignore_ascii_case(folder.as_os_str().as_bytes()))?;
    Some(Path::new(OsStr::from_bytes(rest)))
}
