//! The one place that decides what may be done to a file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::denials::Denials;
use super::ledger::{Deed, Ledger};
use super::resolve::{Entry, Facts, Identity};
use super::temp::Temp;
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

pub struct Rules {
    policy: Policy,
    /// Limited files by identity, so that a hard link or a move on the host uncovers nothing.
    limited: HashMap<Identity, Access>,
    /// `None` where mounts enforce the policy, and nothing is left to decide here.
    temp: Option<Temp>,
    pub denials: Denials,
    pub ledger: Ledger,
}

impl Rules {
    pub fn new(policy: Policy, temp: Option<Temp>) -> Self {
        Self { policy, limited: HashMap::new(), temp, denials: Denials::default(), ledger: Ledger::default() }
    }

    /// The host's list can lag behind a move, so limits are only ever added. Stand-ins alone are
    /// replaced: their files stay known by identity, and a path that one has left is free again.
    pub fn take_limits(&mut self, limits: Vec<Rule>) {
        self.policy.rules.retain(|rule| !matches!(rule.access, Access::StandIn(_)));
        self.add_limits(limits);
    }

    fn add_limits(&mut self, limits: Vec<Rule>) {
        for limit in limits {
            if let Some(facts) = Facts::at(CWD, &*limit.path).ok().filter(|it| it.kind != FileType::Directory)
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

    /// As [`Self::judge`], and keeps a record of a refusal or a change.
    pub fn check(&self, path: &Path, facts: Option<Facts>, want: Want) -> Result<Permit, Errno> {
        self.judge(path, facts, want)
            .inspect_err(|_| {
                let denial = if want == Want::Read { Denial::Read } else { Denial::Write };
                AbsPath::new(path).into_iter().for_each(|path| self.denials.add(denial(path)));
            })
            .inspect(|_| {
                facts
                    .iter()
                    .filter(|_| want != Want::Read)
                    .for_each(|it| self.ledger.add(Deed::Changed, it.identity))
            })
    }

    /// Whether the user has granted the host's socket at `path`.
    pub fn check_socket(&self, path: &Path) -> Result<(), Errno> {
        if self.policy.can_connect(path).is_allowed() {
            return Ok(());
        }
        AbsPath::new(path).into_iter().for_each(|path| self.denials.add(Denial::Socket(path)));
        Err(Errno::CONNREFUSED)
    }

    /// `path` is where the kernel says the file is; `facts` are `None` if it is yet to be created.
    /// The errors are those that bubblewrap's mounts give.
    pub fn judge(&self, path: &Path, facts: Option<Facts>, want: Want) -> Result<Permit, Errno> {
        let Some(temp) = &self.temp else { return Ok(Permit::Itself) };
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
        if temp.decides(path, rule) && by_identity.is_none() && temp.is_own(path, facts) {
            return Ok(Permit::Itself);
        }
        if temp.decides(path, rule) || !visible.is_allowed() {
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
    pub fn check_entry(&self, entry: &Entry) -> Result<(), Errno> {
        self.check(&entry.path, entry.occupant, Want::Change)?;
        let is_fixed = |rule: &Rule| {
            rule.access != Access::Read && rule.covers(&entry.path) && !is_below(&entry.path, rule)
        };
        match entry.occupant {
            // Like a mount point. A read-only folder that is merely absent was refused above.
            Some(_) if self.policy.rules.iter().any(is_fixed) => Err(Errno::BUSY),
            _ => Ok(()),
        }
    }

    /// Whether something other than a new, empty folder may be put at `entry`. A link or a
    /// prepared folder would bring with it what a limit further down keeps from being created.
    pub fn check_arrival(&self, entry: &Entry) -> Result<(), Errno> {
        self.check_entry(entry)?;
        // A masked file that has been moved away is known by its identity, and its old path is free.
        let mut limits = self.limits_below(&entry.path);
        if limits.any(|(_, access)| !matches!(access, Access::StandIn(_))) {
            Err(Errno::BUSY)
        } else {
            Ok(())
        }
    }

    pub fn check_move(&self, from: &Entry, to: &Entry) -> Result<(), Errno> {
        let carried: Vec<_> = self.limits_below(&from.path).collect();
        // A folder may go back to where it was: it has the same limits.
        if self.limits_below(&to.path).all(|limit| carried.contains(&limit)) {
            self.check_entry(to)?;
        } else {
            self.check_arrival(to)?;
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
    pub fn moved(&mut self, from: &Entry, to: &Entry) {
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
        from.occupant
            .iter()
            .chain(&to.occupant)
            .for_each(|facts| self.ledger.add(Deed::Moved, facts.identity));
        if let Some(temp) = &mut self.temp {
            temp.moved(from, to);
        }
    }

    pub fn created(&mut self, path: &Path, facts: Facts) {
        self.ledger.add(Deed::Changed, facts.identity);
        if let Some(temp) = self.temp.as_mut().filter(|_| !self.policy.can_write(path).is_allowed()) {
            temp.created(path, facts);
        }
    }

    pub fn removed(&mut self, entry: &Entry) {
        if let Some(temp) = &mut self.temp {
            temp.removed(entry);
        }
    }

    pub fn has_stand_in_named(&self, name: &OsStr) -> bool {
        let mut stand_ins = self.policy.rules.iter().filter(|rule| matches!(rule.access, Access::StandIn(_)));
        stand_ins.any(|rule| rule.path.file_name() == Some(name))
    }

    pub fn temp_files(&self) -> Vec<PathBuf> {
        self.temp.as_ref().map(Temp::own_paths).unwrap_or_default()
    }

    pub fn remove_temp_files(&mut self) {
        if let Some(temp) = &mut self.temp {
            temp.remove_all();
        }
    }

    /// Each by its path from `folder`.
    fn limits_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Access)> {
        let limits = self.policy.rules.iter().filter(|rule| !rule.access.is_grant());
        limits.filter_map(|rule| Some((below(&rule.path, folder)?, &rule.access)))
    }

    /// Programs list the folders above the project while they look for its settings.
    fn leads_to_a_grant(&self, folder: &Path) -> bool {
        let is_temp = self.temp.as_ref().is_some_and(|temp| temp.is_shared_folder(folder));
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
