//! From a policy to bwrap's arguments, all of which bubblewrap 0.6 has.
//!
//! The root is built from the granted folders alone. Restrictions inside them are left to
//! [`super::mounts::Mounts`]: bwrap follows symlinks and creates missing mount points, and must do neither
//! in a folder that a jail can write.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use caps::Capability;

use crate::linux::files::TEMP_FOLDERS;
use crate::linux::privileges::OVERRIDE_OWNERSHIP;
use crate::{Access, Network, Policy, Rule, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    User,
    /// Needs no user namespace, and so can keep capabilities over other accounts' files.
    Root,
    RootWithoutAdmin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountPointKind {
    File,
    Folder,
}

/// What a mount shows. Mounts are made from the outside in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mount<'a> {
    Host {
        writable: bool,
    },
    Device,
    StandIn(&'a Path),
    Temp,
    /// A tmpfs that holds only the parents of deeper mounts, and is remounted read-only.
    Empty,
}

pub fn arguments(
    policy: &Policy,
    account: Account,
    kind_of: &dyn Fn(&Path) -> Option<MountPointKind>,
) -> Vec<OsString> {
    let mut out = Arguments::default();
    out.words("--die-with-parent --new-session --as-pid-1 --unshare-pid --unshare-ipc --unshare-uts");
    if account != Account::Root {
        out.words("--unshare-user");
    }
    if policy.network != Network::On {
        out.words("--unshare-net");
    }
    out.words("--cap-drop ALL");
    if account != Account::User {
        // The executor drops what the policy does not ask for. For the bounding set, that needs `CAP_SETPCAP`.
        let capabilities = OVERRIDE_OWNERSHIP.into_iter().chain([Capability::CAP_SETPCAP]);
        capabilities.for_each(|capability| out.words(&format!("--cap-add {capability}")));
    }
    out.words("--proc /proc --dev /dev");

    let mounts = mounts(policy, kind_of);
    for (path, mount) in &mounts {
        match mount {
            Mount::Host { writable: true } => out.option("--bind", &[path, path]),
            Mount::Host { writable: false } => out.option("--ro-bind", &[path, path]),
            Mount::Device => out.option("--dev-bind", &[path, path]),
            Mount::StandIn(file) => out.option("--ro-bind", &[file, path]),
            Mount::Empty => out.option("--tmpfs", &[path]),
            Mount::Temp => {
                out.words("--perms 1777");
                out.option("--tmpfs", &[path]);
            }
        }
    }
    let is_in_tmpfs =
        |path: &Path| matches!(enclosing(&mounts, path), None | Some(Mount::Empty | Mount::Temp));
    let redirects = policy.redirects.iter().filter(|(_, file)| kind_of(file).is_some());
    let links = BTreeMap::from_iter(policy.links.iter().chain(redirects));
    for (link, target) in links.into_iter().filter(|(link, _)| is_in_tmpfs(link) && !is_made_by_bwrap(link)) {
        out.option("--symlink", &[target, link]);
    }
    // Programs expect a home folder to exist, if only an empty one.
    for rule in policy.rules.iter().filter(|rule| rule.access == Access::Hidden) {
        if matches!(enclosing(&mounts, &rule.path), None | Some(Mount::Empty))
            && kind_of(&rule.path) == Some(MountPointKind::Folder)
        {
            out.option("--dir", &[&rule.path]);
        }
    }

    // A write outside the grants must fail, not land in memory and vanish.
    for (path, _) in mounts.iter().filter(|(_, mount)| *mount == Mount::Empty) {
        out.option("--remount-ro", &[path]);
    }
    out.words("--remount-ro /dev --remount-ro /");
    if account != Account::User {
        // Root owns the files there, and their modes are shared with the host.
        out.words("--remount-ro /proc");
    }
    out.0
}

fn mounts<'a>(
    policy: &'a Policy,
    kind_of: &dyn Fn(&Path) -> Option<MountPointKind>,
) -> Vec<(&'a Path, Mount<'a>)> {
    let mut rules: Vec<&Rule> = policy.rules.iter().filter(|rule| kind_of(&rule.path).is_some()).collect();
    rules.sort_by_key(|rule| &rule.path);
    let temp_folders = TEMP_FOLDERS.map(Path::new);
    let mut paths: Vec<&Path> = rules.iter().map(|rule| &*rule.path).chain(temp_folders).collect();
    paths.sort();
    paths.dedup();

    let mut mounts = Vec::new();
    for path in paths {
        let outer = enclosing(&mounts, path);
        let below = |wanted: fn(&Access) -> bool| {
            rules
                .iter()
                .any(|rule| wanted(&rule.access) && *rule.path != *path && rule.path.starts_with(path))
        };
        let shows_host = matches!(outer, Some(Mount::Host { .. }));
        let mount = match policy.can_read(path) {
            _ if temp_folders.contains(&path) => Mount::Temp,
            Verdict::Denied(_) if shows_host && below(Access::is_grant) => Mount::Empty,
            Verdict::Denied(_)
                if outer == Some(Mount::Temp) && kind_of(path) == Some(MountPointKind::Folder) =>
            {
                Mount::Empty
            }
            Verdict::Denied(_) => continue,
            Verdict::Allowed(rule) => match (&rule.access, policy.can_write(path).is_allowed()) {
                (Access::StandIn(_), _) if shows_host => continue,
                (Access::StandIn(file), _) => Mount::StandIn(file),
                (Access::Device, _) => Mount::Device,
                (_, false) if shows_host && !below(|access| *access == Access::Write) => continue,
                (_, writable) => Mount::Host { writable },
            },
        };
        if outer == Some(mount) && mount != Mount::Temp {
            continue;
        }
        // The folders on the way down from a temp folder would otherwise accept writes.
        if outer == Some(Mount::Temp) {
            let top =
                path.ancestors().find(|folder| folder.parent().is_some_and(|up| temp_folders.contains(&up)));
            mounts.extend(top.filter(|top| *top != path).map(|top| (top, Mount::Empty)));
            if mount == Mount::Empty && top != Some(path) {
                continue;
            }
        }
        mounts.push((path, mount));
    }
    mounts
}

fn enclosing<'a>(mounts: &[(&Path, Mount<'a>)], path: &Path) -> Option<Mount<'a>> {
    mounts.iter().rev().find(|(mounted, _)| path.starts_with(mounted)).map(|(_, mount)| *mount)
}

fn is_made_by_bwrap(link: &Path) -> bool {
    link.starts_with("/proc")
        || ["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"].map(Path::new).contains(&link)
}

#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    fn words(&mut self, fixed: &str) {
        self.0.extend(fixed.split(' ').map(OsString::from));
    }

    fn option(&mut self, name: &str, paths: &[&Path]) {
        self.0.push(name.into());
        self.0.extend(paths.iter().map(|path| OsStr::new(path).to_owned()));
    }
}

#[cfg(test)]
mod tests;
