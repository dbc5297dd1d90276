//! From a policy to the profile of one command.
//!
//! Paths reach the compiler as parameters, which it never parses, and are matched by `literal` and
//! `subpath` alone. So no name can change a rule, and none needs quoting.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::marks::Marks;
use crate::{AbsPath, Access, Network, Policy, Rule, Source};

const BASE: &str = include_str!("base.sbpl");
const TLS: &str = include_str!("tls.sbpl");
const ONLINE: &str = include_str!("online.sbpl");

const READ: &str = "file-read* file-test-existence file-map-executable process-exec*";
/// A hard link to a file is as good as the right to write it.
const WRITE: &str = "file-write* file-link";

/// What a profile needs to know beside the policy.
pub struct CommandInfo<'a> {
    /// The jail's own temp folders.
    pub temp: &'a [AbsPath],
    pub terminal: Option<&'a Path>,
    pub marks: Marks,
    pub command: u32,
}

pub struct SeatbeltProfile {
    pub text: String,
    /// `(param "P0")` is the first.
    paths: Vec<OsString>,
}

impl SeatbeltProfile {
    pub fn new(policy: &Policy, info: &CommandInfo<'_>) -> Self {
        let mut policy = policy.clone();
        policy.rules.extend(info.temp.iter().map(|folder| Rule {
            path: folder.clone(),
            access: Access::Write,
            source: Source::BuiltIn("temp files".into()),
        }));
        // The last rule that matches decides, so the one that the policy prefers goes last.
        policy.rules.sort_by(|a, b| (a.precedence(), &a.path).cmp(&(b.precedence(), &b.path)));

        let mut profile = Self { text: BASE.into(), paths: Vec::new() };
        profile.reading(&policy);
        profile.cloning(&policy);
        profile.writing(&policy);
        profile.pins(&policy);
        profile.devices(&policy, info.terminal);
        profile.unix_sockets(&policy, info.temp);
        profile.network(&policy);
        profile.heading("No such services exist. The executor knows the jail's processes by them.");
        let marks = [info.marks.of_jail(), info.marks.of_command(info.command)];
        profile.rule("allow mach-lookup", marks.map(|name| format!("(global-name \"{name}\")")));
        profile
    }

    pub fn parameters(&self) -> impl Iterator<Item = (String, &OsString)> {
        self.paths.iter().enumerate().map(|(number, path)| (format!("P{number}"), path))
    }

    fn reading(&mut self, policy: &Policy) {
        self.heading("Reading");
        let is_listed =
            |path: &Path| path.parent().is_some_and(|folder| policy.can_read(folder).is_allowed());
        self.subpaths(policy, |rule| match rule.access {
            Access::ReadOnly | Access::Pinned => None,
            // Git would take a tracked file that looks absent for deleted, and commit that.
            Access::Hidden | Access::StandIn(_) if is_listed(&rule.path) => Some(format!("deny {READ}")),
            Access::Hidden | Access::StandIn(_) => Some(format!("deny {READ} (with errno ENOENT)")),
            _ => Some(format!("allow {READ}")),
        });

        self.heading("The folders and links on the way can be looked at, and not listed.");
        let is_shown = |path: &Path| is_readable(policy, path);
        let granted = policy.rules.iter().filter(|rule| rule.access.is_grant() && is_shown(&rule.path));
        let links = policy
            .links
            .iter()
            .filter(|(_, end)| is_shown(end) || granted.clone().any(|rule| rule.path.starts_with(end)));
        let ends: Vec<&AbsPath> =
            links.map(|(link, _)| link).chain(granted.clone().map(|rule| &rule.path)).collect();
        let parents: BTreeSet<&Path> = ends.iter().flat_map(|end| end.ancestors()).collect();
        let parents = self.filters("literal", parents.into_iter().filter(|path| !is_shown(path)));
        self.rule("allow file-read-metadata file-test-existence", parents);
    }

    /// Seatbelt asks about a clone's source. Rust and Java copy by cloning, and fail if that is refused.
    fn cloning(&mut self, policy: &Policy) {
        self.heading("A clone is a new file, so whatever can be read can be cloned.");
        self.subpaths(policy, |rule| match rule.access {
            Access::ReadOnly | Access::Pinned => None,
            Access::Hidden | Access::StandIn(_) => Some("deny file-clone".into()),
            _ => Some("allow file-clone".into()),
        });
        self.heading("The clone of a folder holds every file in it, the hidden ones too.");
        self.rule("deny file-clone", ["(vnode-type DIRECTORY)".into()]);
    }

    fn writing(&mut self, policy: &Policy) {
        self.heading("Writing");
        self.subpaths(policy, |rule| match rule.access {
            Access::Write => Some(format!("allow {WRITE}")),
            Access::Hidden | Access::ReadOnly | Access::StandIn(_) => Some(format!("deny {WRITE}")),
            _ => None,
        });
    }

    fn pins(&mut self, policy: &Policy) {
        self.heading("Neither renamed, replaced nor removed");
        let held: BTreeSet<&Path> = pinned(policy).collect();
        let held = self.filters("literal", held.into_iter().filter(|it| policy.can_write(it).is_allowed()));
        self.rule("deny file-write-unlink", held);
    }

    fn devices(&mut self, policy: &Policy, terminal: Option<&Path>) {
        self.heading("Devices");
        let devices = policy.rules.iter().filter(|rule| rule.access == Access::Device);
        let devices = devices.map(|rule| &*rule.path).filter(|path| is_readable(policy, path));
        let devices = self.filters("subpath", devices);
        self.rule("allow file-write-data file-ioctl", devices);
        let terminal = self.filters("literal", terminal);
        self.rule("allow file-read* file-test-existence file-write-data file-ioctl", terminal);
    }

    /// Nothing tells the jail's sockets from the host's but the folder that they are in.
    fn unix_sockets(&mut self, policy: &Policy, temp: &[AbsPath]) {
        self.heading("Unix sockets. One of the host's cannot be moved to where the jail's are.");
        let own = self.filters("subpath", temp.iter().map(|folder| &**folder));
        let hosts = policy.rules.iter().filter(|rule| rule.access == Access::Socket);
        let hosts = hosts.map(|rule| &*rule.path).filter(|path| policy.can_connect(path).is_allowed());
        let hosts = self.filters("path-literal", hosts);
        self.rule(
            "allow network-bind network-inbound",
            own.iter().map(|it| format!("(local unix-socket {it})")),
        );
        let reached = own.iter().chain(&hosts);
        self.rule("allow network-outbound", reached.map(|it| format!("(remote unix-socket {it})")));
        let elsewhere: String = own.iter().map(|it| format!(" (require-not {it})")).collect();
        self.rule(
            "deny file-write-unlink file-link",
            [format!("(require-all (vnode-type SOCKET){elsewhere})")],
        );
    }

    /// Ports are allowed one by one. Seatbelt cannot tell whose server has a port, and is reported to
    /// ignore a rule that denies one port after all were allowed.
    fn network(&mut self, policy: &Policy) {
        self.heading("Network");
        if policy.network != Network::Off {
            self.text += TLS;
        }
        if policy.network == Network::On {
            self.text += ONLINE;
        } else if policy.shares_loopback {
            self.rule("allow network-bind network-inbound", ["(local ip \"localhost:*\")".into()]);
            self.rule("allow network-outbound", ["(remote ip \"localhost:*\")".into()]);
        } else {
            let Policy { host_ports, published_ports, .. } = policy;
            let served = published_ports.iter().map(|port| format!("(local tcp \"localhost:{port}\")"));
            self.rule("allow network-bind network-inbound", served);
            let reached = host_ports.iter().chain(published_ports);
            self.rule(
                "allow network-outbound",
                reached.map(|port| format!("(remote tcp \"localhost:{port}\")")),
            );
        }
    }

    /// One rule for each run of the policy's rules that `action_of` treats alike.
    fn subpaths(&mut self, policy: &Policy, action_of: impl Fn(&Rule) -> Option<String>) {
        let actions: Vec<(String, &Path)> =
            policy.rules.iter().filter_map(|rule| Some((action_of(rule)?, &*rule.path))).collect();
        for run in actions.chunk_by(|a, b| a.0 == b.0) {
            let filters = self.filters("subpath", run.iter().map(|(_, path)| *path));
            self.rule(&run[0].0, filters);
        }
    }

    fn filters<'a>(&mut self, kind: &str, paths: impl IntoIterator<Item = &'a Path>) -> Vec<String> {
        let filter = |path: &Path| {
            let number = self.paths.iter().position(|known| known == path).unwrap_or_else(|| {
                self.paths.push(path.into());
                self.paths.len() - 1
            });
            format!("({kind} (param \"P{number}\"))")
        };
        paths.into_iter().map(filter).collect()
    }

    /// A rule without a filter would match everything, so it is left out.
    fn rule(&mut self, action: &str, filters: impl IntoIterator<Item = String>) {
        let filters: String = filters.into_iter().map(|filter| format!("\n  {filter}")).collect();
        if !filters.is_empty() {
            self.text += &format!("({action}{filters})\n");
        }
    }

    fn heading(&mut self, text: &str) {
        self.text += &format!("\n; {text}\n");
    }
}

/// As [`Policy::can_read`], except that nothing can stand in for a file.
pub fn is_readable(policy: &Policy, path: &Path) -> bool {
    matches!(policy.can_read(path), crate::Verdict::Allowed(rule) if rule.access.is_grant())
}

/// The paths that must not be renamed. A Seatbelt rule follows a path and not an inode, so a restricted
/// file and its parents must keep their names. So must a writable folder, or a symlink in its place would
/// be granted at the next start.
pub fn pinned(policy: &Policy) -> impl Iterator<Item = &Path> {
    let rules = policy.rules.iter().filter(|rule| rule.access == Access::Write || !rule.access.is_grant());
    rules.flat_map(|rule| rule.path.ancestors())
}
