//! What a jail may see and do. Every backend is built from this one description.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::AbsPath;
use crate::secrets::SecretFiles;
use crate::wildcard::{self, TreeMatch};

/// What a rule says of its path and everything below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// May be read and executed.
    Read,
    /// May be read, executed and changed.
    Write,
    /// A device that may be opened for reading and writing.
    Device,
    /// A unix socket of the host's that may be connected to.
    Socket,
    /// Cannot be read or changed, unless a deeper rule grants it again.
    Hidden,
    /// Cannot be changed, unless a deeper rule grants it again.
    ReadOnly,
    /// This folder cannot be renamed, replaced or removed. Its contents are not affected.
    Pinned,
    /// Reads as the given file, and cannot be changed. See [`crate::Backend::has_stand_ins`].
    StandIn(AbsPath),
}

impl Access {
    pub fn is_grant(&self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Device | Self::Socket)
    }
}

/// Where a rule came from, in the words that the user is shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    BuiltIn(String),
    Profile(String),
    Setting(String),
    Flag(String),
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(what) | Self::Flag(what) => out.write_str(what),
            Self::Profile(name) => write!(out, "profile {name}"),
            Self::Setting(key) => write!(out, "setting {key}"),
        }
    }
}

/// The path has no symlink in it, except that a restriction may name a symlink itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub path: AbsPath,
    pub access: Access,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// Only the jail's own servers and sockets.
    #[default]
    Off,
    /// As `Off`, with a proxy of the host's on the jail's loopback.
    Allowlist,
    /// IP as on the host. The host's unix sockets stay out of reach.
    On,
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Off => "off",
            Self::Allowlist => "allowlist",
            Self::On => "on",
        })
    }
}

/// What all of a jail's commands may use together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceBudget {
    pub memory_bytes: Option<u64>,
    /// Threads count too.
    pub processes: Option<u64>,
    pub temp_bytes: Option<u64>,
}

/// The part of a [`ResourceBudget`] that was exceeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    Memory,
    Processes,
    Temp,
}

/// The paths that the host is asked about before a change. Letter case is ignored, since some file systems
/// ignore it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guarded {
    /// Changes in these folders go into the ledger, and the patterns below apply only there.
    pub folders: Vec<AbsPath>,
    /// A file with one of these names is asked about. A `*` at the end matches anything.
    pub names: Vec<String>,
    /// A path is asked about if one of these is a component of it, below its guarded folder.
    pub folder_names: Vec<String>,
    /// If a folder holds a file with one of these names that is not yet in [`crate::Sites::paths`], the
    /// first change below the folder is asked about.
    pub markers: Vec<String>,
    /// A process whose environment has one of these `NAME=VALUE` is not told that a write was refused.
    pub tolerated: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// What no rule grants is hidden. The order does not matter.
    pub rules: Vec<Rule>,
    /// Restrictions whose paths have wildcards. They overrule `rules`. Only a supervisor enforces them.
    pub patterns: Vec<Rule>,
    /// No wildcard matches a folder with this name, or anything in it.
    pub unmatched_name: String,
    /// Only a supervisor enforces this.
    pub secrets: Option<SecretFiles>,
    /// Symlinks on the way to granted paths, such as `/bin`, and their targets.
    #[serde(with = "pairs")]
    pub links: BTreeMap<AbsPath, AbsPath>,
    /// Hidden names that lead to another file. On bubblewrap they are symlinks, if that file exists. On
    /// Landlock the supervisor follows them.
    #[serde(with = "pairs")]
    pub redirects: BTreeMap<AbsPath, AbsPath>,
    pub network: Network,
    /// TCP ports on the host's loopback that the jail reaches on its own.
    pub host_ports: Vec<u16>,
    /// TCP ports on the jail's loopback that the host reaches on its own.
    pub published_ports: Vec<u16>,
    /// On a backend that cannot tell the jail's servers from the host's, allows connecting to both.
    /// Otherwise neither can be reached.
    pub shares_loopback: bool,
    pub budget: ResourceBudget,
    /// Root keeps the two capabilities that it needs to write another account's checkout.
    pub override_ownership: bool,
    pub guarded: Guarded,
}

/// An answer, with the rule that decided it. `None` means that no rule covers the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    Allowed(&'a Rule),
    Denied(Option<&'a Rule>),
}

impl Verdict<'_> {
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allowed(_))
    }
}

impl Rule {
    /// The deeper rule wins. At equal depth a restriction beats a grant, and the strictest restriction
    /// wins.
    pub(crate) fn precedence(&self) -> (usize, u8) {
        let rank = match self.access {
            Access::Read => 0,
            Access::Device | Access::Socket => 1,
            Access::Write => 2,
            Access::Pinned | Access::ReadOnly => 3,
            Access::StandIn(_) => 4,
            Access::Hidden => 5,
        };
        (self.path.depth(), rank)
    }

    /// Restrictions ignore letter case.
    pub fn covers(&self, path: &Path) -> bool {
        if self.access.is_grant() {
            crate::is_within(path, &self.path)
        } else {
            self.path.holds_in_any_case(path)
        }
    }

    /// As [`Self::covers`], for one of [`Policy::patterns`].
    fn matches(&self, path: &Path, unmatched_name: &str) -> bool {
        let (pattern, path) =
            (self.path.to_string_lossy().to_ascii_lowercase(), path.as_os_str().to_ascii_lowercase());
        let (pattern, names) =
            (Vec::from_iter(pattern.split('/').skip(1)), Vec::from_iter(Path::new(&path).iter().skip(1)));
        let is_exempt = names.contains(&unmatched_name.as_ref()) && !pattern.contains(&unmatched_name);
        !is_exempt
            && (1..=names.len())
                .any(|depth| wildcard::match_in_tree(&pattern, &names[..depth], false) == TreeMatch::Yes)
    }
}

impl Policy {
    /// `path` must be absolute and resolved, as for every question below.
    pub fn can_read(&self, path: &Path) -> Verdict<'_> {
        match self.deepest(path, |access| !matches!(access, Access::ReadOnly | Access::Pinned)) {
            Some(rule) if rule.access != Access::Hidden => Verdict::Allowed(rule),
            rule => Verdict::Denied(rule),
        }
    }

    /// A `Read` rule takes nothing away from a `Write` rule above it.
    pub fn can_write(&self, path: &Path) -> Verdict<'_> {
        match self.deepest(path, |access| {
            !matches!(access, Access::Read | Access::Device | Access::Socket | Access::Pinned)
        }) {
            Some(rule) if rule.access == Access::Write => Verdict::Allowed(rule),
            Some(rule) => Verdict::Denied(Some(rule)),
            None => Verdict::Denied(self.deepest(path, Access::is_grant)),
        }
    }

    pub fn can_connect(&self, socket: &Path) -> Verdict<'_> {
        let grant = self.rules.iter().find(|rule| rule.access == Access::Socket && *rule.path == *socket);
        match (grant, self.can_read(socket)) {
            (_, hidden @ Verdict::Denied(_)) => hidden,
            (grant, _) => grant.map_or(Verdict::Denied(None), Verdict::Allowed),
        }
    }

    /// The rule of the given kinds that decides for `path`.
    fn deepest(&self, path: &Path, kinds: fn(&Access) -> bool) -> Option<&Rule> {
        if let Some(pattern) =
            self.patterns.iter().find(|rule| kinds(&rule.access) && rule.matches(path, &self.unmatched_name))
        {
            return Some(pattern);
        }
        let covering = self.rules.iter().filter(|rule| kinds(&rule.access) && rule.covers(path));
        covering.max_by_key(|rule| rule.precedence())
    }
}

/// JSON has only text for keys, and a path need not be text.
mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::AbsPath;

    pub fn serialize<S: Serializer>(map: &BTreeMap<AbsPath, AbsPath>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<AbsPath, AbsPath>, D::Error> {
        Ok(Vec::deserialize(input)?.into_iter().collect())
    }
}

#[cfg(test)]
pub(crate) mod tests;
