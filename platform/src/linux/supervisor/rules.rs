//! The one place that decides what may be done to a file.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::caller::Caller;
use super::denials::Denials;
use super::guard_client::GuardClient;
use super::ledger::ChangeRecorder;
use super::resolve::{FileFacts, FolderEntry, Identity};
use super::secret_files::{Secrecy, SecretVersions};
use super::staged_file::StagedFile;
use super::temp::{PrivateTemp, TempFiles};
use crate::protocol::Denial;
use crate::secrets::CheckedReader;
use crate::{AbsPath, Access, Policy, Rule, Verdict, is_within};

/// Devices that every program expects, and that give access to nothing.
pub const PLAIN_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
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
    /// Restricted files by inode, so that a hard link or a rename on the host exposes nothing.
    restricted: HashMap<Identity, Access>,
    temp: TempFolders,
    pub denials: Denials,
    pub ledger: ChangeRecorder,
    pub guard: GuardClient,
    pub staged: Vec<StagedFile>,
    pub secrets: SecretVersions,
    /// Whether a thread waits for open files to be closed.
    pub is_polled: bool,
}

impl Rules {
    pub fn new(mut policy: Policy, temp: TempFolders) -> Self {
        let shared_temp =
            if matches!(temp, TempFolders::Shared(_)) { TempFiles::folders() } else { Vec::new() };
        Self {
            restricted: HashMap::new(),
            temp,
            denials: Denials::default(),
            ledger: ChangeRecorder::new(policy.guarded.folders.clone()),
            guard: GuardClient::new(policy.guarded.clone(), shared_temp),
            staged: Vec::new(),
            secrets: SecretVersions::new(policy.secrets.take()),
            is_polled: false,
            policy,
        }
    }

    /// The host's list can lag behind a rename, so restrictions are only ever added. Only stand-ins are
    /// replaced: their files stay restricted by inode, and their old paths become free.
    pub fn update_restrictions(&mut self, restrictions: Vec<Rule>) {
        self.policy.rules.retain(|rule| !matches!(rule.access, Access::StandIn(_)));
        self.add_restrictions(restrictions);
    }

    fn add_restrictions(&mut self, restrictions: Vec<Rule>) {
        for restriction in restrictions {
            if let Some(facts) =
                FileFacts::at(CWD, &*restriction.path).ok().filter(|it| it.kind != FileType::Directory)
            {
                let known = self.restricted.entry(facts.identity).or_insert(Access::ReadOnly);
                if restriction.access != Access::ReadOnly && *known != Access::Hidden {
                    *known = restriction.access.clone();
                }
            }
            if !self.policy.rules.contains(&restriction) {
                self.policy.rules.push(restriction);
            }
        }
    }

    /// As [`Self::judge`], and keeps a record of a refusal.
    pub fn check(
        &self,
        caller: &Caller,
        path: &Path,
        facts: Option<FileFacts>,
        intent: Intent,
    ) -> Result<Permit, Errno> {
        self.judge(path, facts, intent).inspect_err(|_| {
            let denial = if intent == Intent::Read { Denial::Read } else { Denial::Write };
            AbsPath::new(path).into_iter().for_each(|path| self.denials.add(denial(path), caller.command()));
        })
    }

    /// For a file that cannot be created because its folder is not there.
    pub fn note_if_hidden(&self, caller: &Caller, path: &Path) {
        if matches!(self.temp, TempFolders::Private(_)) && !self.policy.can_read(path).is_allowed() {
            let _ = self.check(caller, path, None, Intent::Change);
        }
    }

    pub fn is_in_writable_grant(&self, path: &Path) -> bool {
        self.policy.can_write(path).is_allowed()
    }

    /// Whether only a stand-in keeps `path` from being written, and the host is asked about it.
    pub fn has_guarded_stand_in(&self, path: &Path) -> bool {
        let is_stand_in = |rule: &Rule| matches!(rule.access, Access::StandIn(_)) && *rule.path == *path;
        let is_read_only = |rule: &Rule| rule.access == Access::ReadOnly && *rule.path == *path;
        matches!(self.policy.can_write(path), Verdict::Denied(Some(rule)) if is_stand_in(rule))
            && !self.policy.rules.iter().any(is_read_only)
            && path.parent().is_some_and(|folder| self.is_in_writable_grant(folder))
            && self.guard.covers(path)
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
    pub fn judge(&self, path: &Path, facts: Option<FileFacts>, intent: Intent) -> Result<Permit, Errno> {
        let kind = facts.map(|facts| facts.kind);
        let is_unlinked = facts.is_some_and(|facts| facts.links == 0);
        let only_if = |allowed, errno| if allowed { Ok(Permit::Itself) } else { Err(errno) };

        // Pipes and memfds have no path in the file system, and a command can reach only its own.
        if !path.is_absolute() || is_unlinked && path.as_os_str().as_bytes().starts_with(b"/memfd:") {
            return Ok(Permit::Itself);
        }
        if is_within(path, "/proc") {
            let is_about_a_process = super::resolve::process_of(path).is_some();
            return only_if(
                intent == Intent::Read || intent == Intent::Write && is_about_a_process,
                Errno::ROFS,
            );
        }
        if PLAIN_DEVICES.iter().any(|device| path.as_os_str() == *device) {
            return only_if(intent != Intent::Change, Errno::ROFS);
        }

        let visible = self.policy.can_read(path);
        let rule = match visible {
            Verdict::Allowed(rule) | Verdict::Denied(Some(rule)) => Some(rule),
            Verdict::Denied(None) => None,
        };
        let by_identity = facts.and_then(|facts| self.restricted.get(&facts.identity));
        let is_own_temp = match &self.temp {
            TempFolders::Shared(temp) => temp.decides(path, rule).then(|| temp.is_own(path, facts)),
            TempFolders::Private(temp) => temp.decides(path, rule).then(|| temp.is_own(facts)),
        };
        if is_own_temp == Some(true) && by_identity.is_none() {
            return Ok(Permit::Itself);
        }
        if is_own_temp.is_some() || !visible.is_allowed() {
            return match intent {
                Intent::Read if kind == Some(FileType::Directory) && self.is_listable(path, rule) => {
                    Ok(Permit::Itself)
                }
                Intent::Read if rule.is_none() || !self.is_in_a_grant(path) => Err(Errno::NOENT),
                Intent::Read => Err(Errno::ACCESS),
                Intent::Write | Intent::Change => Err(Errno::ROFS),
            };
        }

        let by_path = rule.map(|rule| &rule.access);
        match (by_identity, by_path, intent) {
            (Some(Access::Hidden), ..) => Err(Errno::ACCESS),
            (_, Some(Access::Device), _) => only_if(intent != Intent::Change, Errno::ROFS),
            // Granting a folder does not grant the devices whose nodes are in it.
            _ if matches!(kind, Some(FileType::BlockDevice | FileType::CharacterDevice))
                && intent != Intent::Change =>
            {
                Err(Errno::ACCESS)
            }
            (_, Some(Access::StandIn(file)), Intent::Read)
            | (Some(Access::StandIn(file)), _, Intent::Read) => Ok(Permit::StandIn(file.clone())),
            _ if facts.is_some_and(|facts| self.secrets.secrecy(path, facts) == Secrecy::Masked) => {
                if intent == Intent::Read {
                    self.stand_in().cloned().map(Permit::StandIn)
                } else {
                    Err(Errno::ROFS)
                }
            }
            (.., Intent::Read) => Ok(Permit::Itself),
            _ => only_if(by_identity.is_none() && self.policy.can_write(path).is_allowed(), Errno::ROFS),
        }
    }

    /// What a file with a secret name reads as until the host has looked at it.
    pub fn stand_in(&self) -> Result<&AbsPath, Errno> {
        self.secrets.policy().map(|policy| &policy.stand_in).ok_or(Errno::ACCESS)
    }

    pub fn is_restricted(&self, path: &Path, file: Identity) -> bool {
        self.restricted.get(&file).is_some_and(|access| *access != Access::ReadOnly)
            || !matches!(self.policy.can_read(path), Verdict::Allowed(rule) if rule.access.is_grant())
    }

    pub fn checked_reader(&self) -> CheckedReader {
        let withheld = self.restricted.iter().filter(|(_, access)| **access != Access::ReadOnly);
        let policy = Policy { secrets: self.secrets.policy_with_own(), ..self.policy.clone() };
        CheckedReader::new(policy, withheld.map(|(file, _)| file.inode).collect())
    }

    /// Whether `entry` may be created, replaced or removed.
    pub fn check_entry(&self, caller: &Caller, entry: &FolderEntry) -> Result<(), Errno> {
        self.check(caller, &entry.path, entry.existing, Intent::Change)?;
        // On bubblewrap a rule's path is a mount point, which cannot be replaced. These grants need no
        // mount.
        let is_file = entry.existing.is_some_and(|facts| facts.kind == FileType::RegularFile);
        let needs_no_mount = |rule: &Rule| {
            rule.access == Access::Read
                || rule.access == Access::Write && is_file && self.is_in_writable_grant(&entry.folder.path)
        };
        let is_mount_point =
            |rule: &Rule| !is_below(&entry.path, rule) && rule.covers(&entry.path) && !needs_no_mount(rule);
        match entry.existing {
            // `EBUSY`, as for a mount point. Creating a missing read-only path was refused above.
            Some(_) if self.policy.rules.iter().any(is_mount_point) => Err(Errno::BUSY),
            _ => Ok(()),
        }
    }

    /// Whether something other than a new, empty folder may be put at `entry`. A symlink or a filled
    /// folder could supply a path that a restriction below `entry` keeps from being created.
    pub fn check_arrival(&self, caller: &Caller, entry: &FolderEntry) -> Result<(), Errno> {
        self.check_entry(caller, entry)?;
        // Stand-ins do not count: a masked file that was moved away stays restricted by inode, and its old
        // path is free.
        let mut restrictions = self.restrictions_below(&entry.path);
        if restrictions.any(|(_, access)| !matches!(access, Access::StandIn(_))) {
            Err(Errno::BUSY)
        } else {
            Ok(())
        }
    }

    pub fn check_move(&self, caller: &Caller, from: &FolderEntry, to: &FolderEntry) -> Result<(), Errno> {
        let carried: Vec<_> = self.restrictions_below(&from.path).collect();
        // A folder may be renamed back to where it was, since it carries the same restrictions.
        if self.restrictions_below(&to.path).all(|restriction| carried.contains(&restriction)) {
            self.check_entry(caller, to)?;
        } else {
            self.check_arrival(caller, to)?;
        }
        self.check_same_grant(&from.path, &to.path)?;
        from.existing.map_or(Ok(()), |facts| self.check_stays_covered(&from.path, facts, to))
    }

    /// As between mounts, a file cannot be renamed or linked from one writable grant to another. Programs
    /// copy instead, so no file of the user's ends up in a temp folder, which the jail's end deletes.
    pub fn check_same_grant(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        let grant_of = |path: &Path| {
            let grants =
                self.policy.rules.iter().filter(|rule| rule.access == Access::Write && rule.covers(path));
            grants.map(|rule| &rule.path).min()
        };
        if grant_of(from) == grant_of(to) { Ok(()) } else { Err(Errno::XDEV) }
    }

    /// Restrictions move with the folder that holds them. All but stand-ins also stay on their old paths.
    pub fn moved(&mut self, from: &FolderEntry, to: &FolderEntry) {
        let rebased = |rule: &Rule| {
            let path = AbsPath::new(to.path.join(inside(&rule.path, &from.path)?)).ok()?;
            Some(Rule { path, ..rule.clone() })
        };
        let carried: Vec<Rule> =
            self.policy.rules.iter().filter(|rule| !rule.access.is_grant()).filter_map(rebased).collect();
        self.policy
            .rules
            .retain(|rule| !matches!(rule.access, Access::StandIn(_)) || rebased(rule).is_none());
        self.add_restrictions(carried);
        // After an exchange, both are still there.
        let has_left = from.stat_again().is_err();
        if has_left {
            self.removed(to);
        }
        from.existing.into_iter().for_each(|facts| self.secrets.written(&to.path, facts));
        to.existing
            .into_iter()
            .filter(|_| !has_left)
            .for_each(|facts| self.secrets.written(&from.path, facts));
        self.staged.iter_mut().filter(|staged| staged.is_at(from)).for_each(|staged| staged.move_to(to));
        if let TempFolders::Shared(temp) = &mut self.temp {
            temp.moved(has_left.then_some(from), to);
        }
        // The host may have replaced the file with a new inode.
        to.stat_again().into_iter().for_each(|facts| self.arrived(&to.path, facts));
    }

    pub fn created(&mut self, path: &Path, facts: FileFacts) {
        self.ledger.created(facts.identity);
        self.ledger.left(path, facts);
        self.secrets.written(path, facts);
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
        if let Some(facts) = entry.existing {
            self.ledger.unlinked(facts);
            self.secrets.unlinked(facts);
        }
        self.staged.retain(|staged| !staged.is_at(entry));
        if let TempFolders::Shared(temp) = &mut self.temp {
            temp.removed(entry);
        }
    }

    /// Whether `folder` can be listed, though `open` finds only some of what is in it.
    pub fn hides_names_in(&self, folder: &Path) -> bool {
        matches!(&self.temp, TempFolders::Shared(temp) if temp.is_shared_folder(folder)
            || !self.policy.can_read(folder).is_allowed() && !folder.starts_with("/proc") && self.leads_to_a_grant(folder))
    }

    pub fn shared_temp(&mut self) -> Option<&mut TempFiles> {
        match &mut self.temp {
            TempFolders::Shared(temp) => Some(temp),
            TempFolders::Private(_) => None,
        }
    }

    /// The restrictions below `folder`, with paths relative to it.
    fn restrictions_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Access)> {
        let restrictions = self.policy.rules.iter().filter(|rule| !rule.access.is_grant());
        restrictions.filter_map(|rule| Some((inside(&rule.path, folder)?, &rule.access)))
    }

    /// Whether a folder that is not granted can be opened. On bubblewrap the mounts have emptied it.
    fn is_listable(&self, folder: &Path, rule: Option<&Rule>) -> bool {
        let is_by_pattern = rule.is_some_and(|rule| self.policy.patterns.contains(rule));
        matches!(self.temp, TempFolders::Private(_)) && !is_by_pattern || self.leads_to_a_grant(folder)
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

/// The rest of `path`, if it lies below `folder` in any letter case and is not `folder` itself.
fn inside<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    crate::below_in_any_case(path, folder).filter(|rest| !rest.as_os_str().is_empty())
}
