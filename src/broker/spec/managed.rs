//! The managed policy: an administrator's ceiling, which no flag, setting, profile or answer lifts.

use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::proxy::Destination;
use autohand_sandbox::{Access, Source};
use nix::unistd::{User, geteuid};
use reqwest::Url;
use serde::Deserialize;

use crate::base::resolve::ResolvedPath;
use crate::base::text::parse_toml;
use crate::base::{files, wildcard};
use crate::broker::explain::Grant;
use crate::broker::network::destination_of;
use crate::broker::profiles;
use crate::broker::settings::{
    BranchPattern, DomainEntry, ListedDomain, NetworkMode, Presets, PushKind, ResourceLimits,
};

pub const MANAGED_FILE: &str = "/etc/autohand/policy.toml";
/// What the toolchains are in, where `allowRead` does not say more.
const TOOLCHAIN_FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys /snap /gnu/store /nix/store /run/systemd/resolve \
    /var/lib/ca-certificates /var/lib/dpkg /var/cache/fontconfig /System /Library /Applications /private/etc /private/var/db /private/var/select";

/// A key that is left out sets no ceiling, unless it says otherwise.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ManagedPolicy {
    network: Option<NetworkMode>,
    allowed_domains: Option<Vec<DomainEntry>>,
    /// If left out, no port is allowed unless the network may be `on`.
    host_ports: Option<Vec<NonZeroU16>>,
    /// Empty by default, since a socket's server may run commands.
    unix_sockets: Vec<String>,
    devices: Option<Vec<String>>,
    allow_read: Option<Vec<String>>,
    allow_write: Option<Vec<String>>,
    pub(super) deny_read: Vec<String>,
    pub(super) deny_write: Vec<String>,
    /// These three are closed by default, since each would lift all the rest.
    pub(super) excluded_commands: Vec<String>,
    pub(super) allow_unsandboxed_commands: bool,
    pub(super) no_sandbox: bool,
    bypass_permissions: Option<bool>,
    fetch: Option<bool>,
    push: Option<Vec<BranchPattern>>,
    mcp_servers: Option<Vec<String>>,
    skills: Option<Vec<String>>,
    pub(super) limits: ResourceLimits,
    /// `allowed_domains`, with the presets spelled out.
    #[serde(skip)]
    pub(super) domains: Option<Vec<ListedDomain>>,
    /// The built-in ones, which a profile of the user's cannot add to.
    #[serde(skip)]
    pub presets: Presets,
    /// From the account's entry, since a variable must move nothing.
    #[serde(skip)]
    pub(super) home: PathBuf,
}

pub fn managed_source() -> Source {
    Source::BuiltIn(format!("the managed policy {MANAGED_FILE}"))
}

impl ManagedPolicy {
    /// `None` only if there is certainly none.
    pub fn load() -> Result<Option<Self>> {
        let file = Path::new(MANAGED_FILE);
        let is_absent =
            |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let read = || {
            let folder = file.parent().unwrap_or(file);
            if is_absent(folder) {
                return Ok(None);
            }
            // Whoever can write the folder may have removed the file.
            require_root_owned(folder)?;
            (!is_absent(file)).then(|| Self::parse(&files::read(&require_root_owned(file)?)?)).transpose()
        };
        read().with_context(|| format!("nothing runs, since {} cannot be used", managed_source()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).context("it is not UTF-8")?;
        let mut policy: Self = parse_toml(text)?;
        policy.home = User::from_uid(geteuid()).ok().flatten().map_or("/nonexistent".into(), |user| user.dir);
        let lists = [&policy.devices, &policy.allow_read, &policy.allow_write, &policy.skills];
        for path in lists.into_iter().flatten().flatten().chain(&policy.unix_sockets) {
            ensure!(
                path.starts_with(['/', '~']) && !path.contains('*'),
                "{path:?} must start with `/` or `~`, and have no wildcard"
            );
        }
        if let Some(entries) = &policy.allowed_domains {
            policy.presets = profiles::built_in_presets()?;
            let listed = entries.iter().map(|entry| entry.spelled_out(&policy.presets, &managed_source()));
            policy.domains = Some(listed.collect::<Result<Vec<_>>>()?.concat());
        }
        Ok(policy)
    }

    pub fn network(&self) -> NetworkMode {
        self.network.unwrap_or(NetworkMode::On).min(if self.domains.is_some() {
            NetworkMode::Allowlist
        } else {
            NetworkMode::On
        })
    }

    /// With `for_downloads`, a package preset's entry counts too.
    pub fn allows_host(&self, destination: &Destination, for_downloads: bool) -> bool {
        let covers =
            |it: &ListedDomain| it.domain.matches(destination) && (for_downloads || it.registry.is_none());
        self.network() != NetworkMode::Off
            && self.domains.as_ref().is_none_or(|domains| domains.iter().any(covers))
    }

    pub fn allows_host_port(&self, port: u16) -> bool {
        self.host_ports
            .as_ref()
            .map_or(self.network() == NetworkMode::On, |ports| ports.iter().any(|it| it.get() == port))
    }

    pub fn allows_path(&self, path: &Path, access: &Access) -> bool {
        let is_in = |list: &Option<Vec<String>>| list.as_deref().is_none_or(|list| self.lists(list, path));
        match access {
            Access::Write => is_in(&self.allow_write),
            Access::Read => {
                is_in(&self.allow_read) || self.lists(self.allow_write.as_deref().unwrap_or_default(), path)
            }
            Access::Device => is_in(&self.devices),
            Access::Socket => self.lists(&self.unix_sockets, path),
            _ => true,
        }
    }

    pub fn limits_reading(&self) -> bool {
        self.allow_read.is_some() || !self.deny_read.is_empty()
    }

    /// For what a profile grants.
    pub fn allows_toolchain(&self, path: &Path, access: &Access) -> bool {
        self.allows_path(path, access)
            || self.lists(&Vec::from_iter(TOOLCHAIN_FOLDERS.split_whitespace().map(String::from)), path)
    }

    fn lists(&self, folders: &[String], path: &Path) -> bool {
        // A folder's own links are followed only as far as they are root's.
        let folder = |text: &String| {
            let written = files::anchored(text.as_ref(), Path::new(""), &self.home);
            let real = ResolvedPath::to(&written).ok()?;
            real.links
                .iter()
                .all(|(link, _)| link.symlink_metadata().is_ok_and(|it| it.uid() == 0))
                .then_some(real.end)
        };
        ResolvedPath::to(path).is_ok_and(|real| {
            files::is_within_any(&real.end, &Vec::from_iter(folders.iter().filter_map(folder)))
        })
    }

    pub fn allows_bypass(&self) -> bool {
        self.bypass_permissions != Some(false)
    }

    pub fn allows_fetching(&self) -> bool {
        self.fetch != Some(false)
    }

    /// A list admits no force, deletion or tag, even with a person's yes.
    pub fn allows_push(&self, branch: &str, kind: PushKind) -> bool {
        let covers = |patterns: &Vec<BranchPattern>| {
            kind == PushKind::Branch && patterns.iter().any(|it| wildcard::matches(it.as_str(), branch))
        };
        self.allows_fetching() && self.push.as_ref().is_none_or(covers)
    }

    /// The part of `wanted` that may be pushed.
    pub(super) fn push_within(&self, wanted: &BranchPattern) -> Vec<BranchPattern> {
        match &self.push {
            Some(most) if !self.allows_push(wanted.as_str(), PushKind::Branch) => Vec::from_iter(
                most.iter().filter(|it| wildcard::matches(wanted.as_str(), it.as_str())).cloned(),
            ),
            _ => vec![wanted.clone()],
        }
    }

    /// Whether the host's git may connect there. `None` is a host that cannot be told.
    pub fn allows_remote(&self, address: Option<&Destination>) -> bool {
        self.fetch == Some(true)
            || self.network() == NetworkMode::On
            || address.is_some_and(|it| self.names_host(it))
    }

    /// For a connection of autohand's own, about which no jail's allowlist has a say.
    fn names_host(&self, address: &Destination) -> bool {
        self.allows_host(address, false) && (self.network() == NetworkMode::On || self.domains.is_some())
    }

    /// `words` are the command and its arguments. A server's name says nothing, since the user chooses it.
    pub fn allows_server_command(&self, words: &[String]) -> bool {
        let climbs = words.iter().any(|word| word.split(['/', '=']).any(|part| part == ".."));
        let fits =
            |patterns: &Vec<String>| patterns.iter().any(|it| wildcard::matches(it, &*words.join(" ")));
        self.mcp_servers.as_ref().is_none_or(|patterns| !climbs && fits(patterns))
    }

    pub fn allows_server_url(&self, url: &Url) -> bool {
        // Apart, so that no wildcard for the host matches a part of the path.
        let fits = |pattern: &String| {
            let Some((scheme, rest)) = pattern.split_once("://") else { return pattern == "*" };
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            wildcard::matches(&format!("{scheme}://{host}"), &*url.origin().ascii_serialization())
                && wildcard::matches(&format!("/{path}"), url.path())
        };
        match &self.mcp_servers {
            Some(patterns) => patterns.iter().any(fits),
            None => destination_of(url.as_str()).is_some_and(|address| self.names_host(&address)),
        }
    }

    pub fn allows_skill(&self, folder: &Path) -> bool {
        self.skills.as_deref().is_none_or(|folders| self.lists(folders, folder))
    }

    /// Whether the advice of a denial could be followed.
    pub fn allows(&self, grant: &Grant) -> bool {
        match grant {
            Grant::Read(path) => self.allows_path(path, &Access::Read),
            Grant::WriteFolder(path) | Grant::WriteFile(path) | Grant::CreateFirst(path) => {
                self.allows_path(path, &Access::Write)
            }
            Grant::Device(path) => self.allows_path(path, &Access::Device),
            Grant::Socket(path) => self.allows_path(path, &Access::Socket),
            Grant::Domain(destination, _) => self.allows_host(destination, true),
            Grant::WholeHost(destination) => self.allows_host(destination, false),
            Grant::Preset(name) if self.domains.is_some() => {
                self.network() != NetworkMode::Off
                    && self.domains.iter().flatten().any(|listed| {
                        self.presets
                            .get(name)
                            .is_some_and(|it| it.domains.iter().any(|it| it.within(&listed.domain).is_some()))
                    })
            }
            Grant::Preset(_) | Grant::SomeDomain | Grant::Allowlist => self.network() != NetworkMode::Off,
            Grant::OpenNetwork => self.network() == NetworkMode::On,
            Grant::HostPort(port) => self.allows_host_port(*port),
            Grant::Fetch => self.allows_fetching(),
            Grant::Push(branch) => self.allows_push(branch, PushKind::Branch),
            Grant::PushInPerson => self.allows_push("", PushKind::Forced),
            _ => true,
        }
    }
}

/// Only root may be able to change `path`, or where it leads, which is returned.
fn require_root_owned(path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize()?;
    for place in path.ancestors().chain(real.ancestors()) {
        let facts = place.metadata()?;
        ensure!(
            facts.uid() == 0 && facts.mode() & 0o022 == 0,
            "{} must belong to root, and be writable by nobody else",
            place.display()
        );
    }
    Ok(real)
}
