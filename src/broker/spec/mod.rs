//! What a jail is to be: flags and settings, resolved once.
//!
//! The fields are private. Every other jail comes from [`JailSpec::narrow`], which never grants more, or
//! from [`JailSpec::widen`], so a search for `widen` finds every place that does. Neither can exceed the
//! managed policy.

mod ceiling;
mod denied;
mod managed;
mod narrow;
mod resolve;
#[cfg(test)]
mod tests;
mod widen;

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::{Access, Backend, Source};

pub use self::managed::{MANAGED_FILE, ManagedPolicy, managed_source};
pub use self::narrow::Narrowing;
pub use self::widen::{Relocation, Widening};
use super::settings::{GitSettings, ListedDomain, NetworkMode, ResourceLimits, RouteSettings};
use super::workspace::Workspace;
use crate::base::host::Host;
use crate::base::resolve::ResolvedPath;
use crate::base::shell::Excluded;

pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";
/// Why autohand's home and config file are hidden.
pub const OWN_SETTINGS: &str = "autohand's own settings";

#[derive(Clone)]
pub struct JailSpec {
    host: Host,
    workspace: Workspace,
    backends: &'static [Backend],
    enforcement: Enforcement,
    is_read_only: bool,
    /// `None` chooses those that fit the project and `PATH`.
    profiles: Option<Vec<String>>,
    grants: Grants,
    network: NetworkGrants,
    restrictions: Restrictions,
    owner: Owner,
    origin: Option<Origin>,
    /// The jails that this one was derived from could write these, so nothing in them is trusted.
    formerly_writable: Vec<PathBuf>,
    managed: Option<Arc<ManagedPolicy>>,
    withheld: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Required,
    /// Commands run unconfined if no backend starts.
    IfAvailable,
    /// There is no jail.
    Off,
}

/// Whose jail it is. Each has caches of its own, since what is in a cache gets run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Session,
    /// By its folder.
    Skill(PathBuf),
    Server(String),
    /// As a session's, for another agent, by the name of its profile.
    Agent(String),
    /// For the subagents that only read.
    Reader,
    /// For `--verify`. Its caches last only as long as it does.
    Check,
}

impl Owner {
    /// Whether the user has started it, with the flags that say what it may do.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::Session | Self::Agent(_))
    }
}

/// The user's own workspace, while a task works in a copy or a worktree of it.
#[derive(Clone)]
pub struct Origin {
    pub root: PathBuf,
    pub is_copied: bool,
}

/// A path that is granted or restricted. It may have links in it, and need not exist.
#[derive(Clone, Debug)]
pub struct PathRule {
    /// A relative one starts at the workspace.
    pub path: PathBuf,
    pub access: Access,
    pub source: Source,
}

/// What a jail has beyond its workspace and the toolchains. The default is nothing.
#[derive(Clone, Default)]
pub struct Grants {
    paths: Vec<PathRule>,
    /// Names, in which `*` matches any text.
    pub passed_variables: Vec<String>,
    pub set_variables: BTreeMap<String, String>,
    /// Names, and the absolute paths of files.
    pub extra_profiles: Vec<String>,
    pub published_ports: Vec<NonZeroU16>,
    pub excluded: Excluded,
    /// Whether a person may be asked to let a command out of the jail.
    pub may_ask_to_leave: bool,
}

/// What a jail can connect to, beside unix sockets. The default is nothing.
#[derive(Clone, Default, PartialEq)]
pub struct NetworkGrants {
    pub mode: NetworkMode,
    /// With the presets spelled out. They apply only in the allowlist mode.
    pub domains: Vec<ListedDomain>,
    /// These too apply only in that mode.
    pub routes: Vec<RouteSettings>,
    /// The presets that also lead to the user's own mirrors.
    pub registries: Vec<String>,
    /// If so, those mirrors do not get the user's logins.
    pub withholds_logins: bool,
    pub git: GitSettings,
    pub host_ports: Vec<NonZeroU16>,
    pub shares_loopback: bool,
}

#[derive(Clone, Default)]
pub struct Restrictions {
    paths: Vec<PathRule>,
    /// With wildcards in their paths.
    patterns: Vec<PathRule>,
    /// The entries of the settings that named no file.
    unmatched: Vec<String>,
    /// As [`Grants::passed_variables`].
    pub hidden_variables: Vec<String>,
    /// Values that no command's environment may hold.
    pub secrets: Vec<String>,
    pub resources: ResourceLimits,
    /// Profile files that no longer grant anything. What they hide and guard still holds.
    pub withdrawn_profiles: Vec<PathBuf>,
}

impl JailSpec {
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The backends to try, best first.
    pub fn backends(&self) -> &'static [Backend] {
        self.backends
    }

    pub fn enforcement(&self) -> Enforcement {
        self.enforcement
    }

    /// If so, the jail cannot write the workspace or the added folders.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub fn profiles(&self) -> Option<&[String]> {
        self.profiles.as_deref()
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn network(&self) -> &NetworkGrants {
        &self.network
    }

    pub fn restrictions(&self) -> &Restrictions {
        &self.restrictions
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn managed(&self) -> Option<&Arc<ManagedPolicy>> {
        self.managed.as_ref()
    }

    /// What was asked for, and the managed policy does not allow.
    pub fn withheld(&self) -> &[String] {
        &self.withheld
    }

    /// Whether the managed policy has nothing against it, as `is_allowed` judges.
    pub fn is_permitted(&self, is_allowed: impl FnOnce(&ManagedPolicy) -> bool) -> bool {
        self.managed.as_deref().is_none_or(is_allowed)
    }

    pub fn formerly_writable(&self) -> &[PathBuf] {
        &self.formerly_writable
    }

    /// The grants or restrictions of one kind, with absolute paths.
    pub fn paths(&self, access: Access) -> Vec<PathRule> {
        let rules =
            self.grants.paths.iter().chain(&self.restrictions.paths).filter(|rule| rule.access == access);
        rules.map(|rule| PathRule { path: self.workspace.root.join(&rule.path), ..rule.clone() }).collect()
    }

    /// Where the paths of [`Self::paths`] lead now.
    pub fn real_paths(&self, access: Access) -> Result<Vec<PathBuf>> {
        self.paths(access).iter().map(|rule| Ok(ResolvedPath::to(&rule.path)?.end)).collect()
    }

    /// What the jail can write unless it is read-only: the added folders, the workspace and its git folder.
    pub fn writable(&self) -> Result<Vec<PathBuf>> {
        let mut added = self.paths(Access::Write);
        // With no jail the setting grants nothing, and nothing checks that it does not name a whole home.
        added.retain(|rule| self.enforcement != Enforcement::Off || matches!(rule.source, Source::Flag(_)));
        let mut folders =
            added.iter().map(|rule| Ok(ResolvedPath::to(&rule.path)?.end)).collect::<Result<Vec<_>>>()?;
        folders.push(self.workspace.root.clone());
        folders.extend(self.workspace.git_folders().map(|git| git.common));
        Ok(folders)
    }

    /// Whether both can connect to the same hosts, ports and sockets.
    pub fn has_network_of(&self, other: &Self) -> bool {
        let sockets = |spec: &Self| Vec::from_iter(spec.paths(Access::Socket).into_iter().map(|it| it.path));
        let network = |Self { network, .. }: &Self| NetworkGrants {
            withholds_logins: network.withholds_logins && !network.registries.is_empty(),
            ..network.clone()
        };
        network(self) == network(other) && sockets(self) == sockets(other)
    }

    /// A read-only jail changes nothing, and a task on a copy changes nothing but the copy.
    pub fn can_push(&self) -> bool {
        !self.is_read_only && !self.origin().is_some_and(|origin| origin.is_copied)
    }

    /// The workspace whose log and sessions this run belongs to. A copy does not last.
    pub fn lasting_root(&self) -> &Path {
        self.origin().filter(|origin| origin.is_copied).map_or(&self.workspace.root, |origin| &origin.root)
    }
}
