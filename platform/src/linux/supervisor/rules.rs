//! The one place that decides what may be done to a file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::resolve::{Entry, Facts, Identity};
use super::temp::Temp;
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
}

impl Rules {
    pub fn new(policy: Policy, temp: Option<Temp>) -> Self {
        Self { policy, limited: HashMap::new(), temp }
    }

    pub fn add_limits(&mut self, limits: Vec<Rule>) {
        for limit in limits {
            if let Some(facts) =
                Facts::at(CWD, &*limit.path).ok().filter(|it| it.kind == FileType::RegularFile)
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

    /// `path` is where the kernel says the file is; `facts` are `None` if it is yet to be created.
    /// The errors are those that bubblewrap's mounts give.
    pub fn check(&self, path: &Path, facts: Option<Facts>, want: Want) -> Result<Permit, Errno> {
        let Some(temp) = &self.temp else { return Ok(Permit::Itself) };
        let kind = facts.map(|facts| facts.kind);
        let is_unlinked = facts.is_some_and(|facts| facts.is_unlinked);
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
        if self.limits_below(&entry.path).next().is_some() { Err(Errno::BUSY) } else { Ok(()) }
    }

    pub fn check_move(&self, from: &Entry, to: &Entry) -> Result<(), Errno> {
        let carried: Vec<_> = self.limits_below(&from.path).collect();
        // A folder may go back to where it was: it has the same limits.
        if self.limits_below(&to.path).all(|limit| carried.contains(&limit)) {
            self.check_entry(to)?;
        } else {
            self.check_arrival(to)?;
        }
        // Limited files must not be carried to where the jail's end would delete them.
        let leaves = self.policy.can_write(&from.path) != self.policy.can_write(&to.path);
        if leaves && !carried.is_empty() { Err(Errno::XDEV) } else { Ok(()) }
    }

    /// Limits go along with the folder that holds them, and also stay on the paths that they named.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        let rebased = |rule: &Rule| {
            let path = AbsPath::new(to.join(below(&rule.path, from)?)).ok()?;
            Some(Rule { path, ..rule.clone() })
        };
        let limits = self.policy.rules.iter().filter(|rule| !rule.access.is_grant());
        self.add_limits(limits.filter_map(rebased).collect());
    }

    /// Call after `entry` was created, replaced or removed.
    pub fn changed(&mut self, entry: &Entry) {
        if let Some(temp) = &mut self.temp {
            temp.note(&entry.path);
        }
    }

    /// Call after creating a file that has no name.
    pub fn created_unnamed(&mut self, facts: Facts) {
        if let Some(temp) = &mut self.temp {
            temp.note_unnamed(facts.identity);
        }
    }

    pub fn has_stand_in_named(&self, name: &OsStr) -> bool {
        let mut stand_ins = self.policy.rules.iter().filter(|rule| matches!(rule.access, Access::StandIn(_)));
        stand_ins.any(|rule| rule.path.file_name() == Some(name))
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
