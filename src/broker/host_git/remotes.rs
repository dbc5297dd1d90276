//! The remotes that are the user's: those that the repository had when the jail started, and no jail has added.

use std::path::{Path, PathBuf};

use autohand_sandbox::proxy::Destination;

use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::base::scrub::git::{self, ConfigEntry};
use crate::base::scrub::secret;
use crate::broker::added_remotes::AddedRemotes;
use crate::broker::network::destination_of;
use crate::broker::settings::NetworkMode;
use crate::broker::spec::JailSpec;
use crate::broker::workspace::{GitFolders, Workspace};

/// How deep a submodule's git folder is looked for. Its name may have several parts, and submodules nest.
const MAX_MODULE_DEPTH: usize = 12;

#[derive(Clone, PartialEq, Eq)]
pub struct Remote {
    pub name: String,
    /// It may hold a login.
    pub url: String,
    pub kind: RemoteKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteKind {
    Fetch,
    /// A `pushurl`.
    Push,
    /// The user has set this submodule up.
    Submodule,
    /// A remote's `.gitmodules` names it.
    Listed,
}

impl Remote {
    /// For a person, and the model.
    pub fn shown(&self) -> String {
        if self.is_own() { self.name.clone() } else { without_login(&self.url) }
    }

    /// Whether it is of the workspace's own repository.
    pub fn is_own(&self) -> bool {
        matches!(self.kind, RemoteKind::Fetch | RemoteKind::Push)
    }

    /// Also of `USER@HOST:PATH`.
    pub fn destination(&self) -> Option<Destination> {
        match self.url.split_once(':') {
            Some((host, path)) if !path.starts_with("//") => destination_of(&format!("ssh://{host}")),
            _ => destination_of(&self.url),
        }
    }

    pub fn has_url(&self, url: &str) -> bool {
        let plain = |url: &str| without_login(url.trim_start_matches("file://").trim_end_matches('/'));
        plain(&self.url) == plain(url)
    }
}

#[derive(Clone)]
pub struct Remotes {
    pub(super) spec: JailSpec,
    pub(super) git_folder: PathBuf,
    pub(super) common_folder: PathBuf,
    /// The repository's own config.
    pub(super) config: Vec<ConfigEntry>,
    /// Those of the workspace's repository.
    pub(super) own: Vec<Remote>,
    /// The user's settings for where LFS has its server.
    pub(super) lfs_settings: Vec<ConfigEntry>,
    /// Autohand's home.
    home: PathBuf,
    /// What the jail can read, and what of that it can write.
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

impl Remotes {
    pub fn read(
        spec: &JailSpec,
        git: &GitFolders,
        home: &Path,
        granted: &[PathBuf],
        writable: &[PathBuf],
    ) -> Self {
        let (root, config) = (&spec.workspace().root, entries_of(&git.common.join("config")));
        // A copy has the remotes that a jail has added to the original.
        let original = spec
            .origin()
            .and_then(|it| Workspace { root: it.root.clone(), cwd: it.root.clone() }.git_folders());
        let added =
            Vec::from_iter(original.iter().chain([git]).map(|git| AddedRemotes::of(home, &git.common)));
        let root = spec.origin().map_or(root, |origin| &origin.root);
        let remote = |entry: &ConfigEntry| {
            let kind = if entry.key == "pushurl" { RemoteKind::Push } else { RemoteKind::Fetch };
            let (name, url) = (str::from_utf8(entry.remote()?).ok()?.into(), text_of(entry)?);
            let url = match local_path(url).filter(|path| path.is_relative()) {
                Some(path) => files::anchored(path, root, &spec.host().home).to_str()?.into(),
                None => url.into(),
            };
            Some(Remote { name, url, kind })
        };
        let is_url = |entry: &&ConfigEntry| {
            ["url", "pushurl"].contains(&&*entry.key) && !added.iter().any(|it| it.has(entry))
        };
        let mut lfs_settings = entries_of(&root.join(".lfsconfig"));
        lfs_settings.retain(|entry| entry.is("lfs", "url") || entry.is("lfs", "pushurl"));
        Self {
            own: config.iter().filter(is_url).filter_map(remote).collect(),
            spec: spec.clone(),
            git_folder: git.own.clone(),
            common_folder: git.common.clone(),
            config,
            lfs_settings,
            home: home.into(),
            readable: [granted, writable].concat(),
            writable: [writable, spec.formerly_writable()].concat(),
        }
    }

    /// The names and URLs of those that git reaches through the host.
    pub fn through_host(&self) -> impl Iterator<Item = (&str, String)> {
        let served = self.own.iter().filter(|remote| self.is_through_host(&remote.url));
        served.map(|remote| (&*remote.name, without_login(&remote.url)))
    }

    /// The name and the URL of each.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.own.iter().map(|remote| (&*remote.name, &*remote.url))
    }

    /// Without a grant, git goes by itself wherever the jail can.
    pub fn is_through_host(&self, url: &str) -> bool {
        let network = self.spec.network();
        let is_granted = network.git.fetches();
        if let Some(path) = local_path(url) {
            // The user's git would run the hooks of a repository there.
            let path = files::normalised(&files::anchored(
                path,
                &self.spec.workspace().root,
                &self.spec.host().home,
            ));
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let is_in = |folders| [&path, &real].iter().any(|it| files::is_within_any(it, folders));
            // Only git knows where `~NAME` is.
            let is_unclear = url.starts_with('~') && !url.starts_with("~/");
            let is_writable = is_in(&self.writable)
                || ResolvedPath::to(&path).is_ok_and(|it| it.link_within(&self.writable).is_some());
            return !is_unclear && !is_writable && (is_granted || !is_in(&self.readable));
        }
        let is_listed = |destination: Destination| {
            let is_granted_port = network.host_ports.iter().any(|port| port.get() == destination.port());
            let is_proxied = network.mode == NetworkMode::Allowlist && url.starts_with("http");
            destination.is_localhost() && is_granted_port
                || is_proxied && network.domains.iter().any(|it| it.domain.matches(&destination))
                || is_proxied && network.routes.iter().any(|it| it.host.0 == destination)
        };
        is_granted || network.mode != NetworkMode::On && !destination_of(url).is_some_and(is_listed)
    }

    /// The submodules that the user has set up. The jail's own work is on record, so this can be read at any time.
    pub(super) fn submodules(&self) -> Vec<Remote> {
        let (mut found, mut folders) = (Vec::new(), vec![(self.common_folder.clone(), 0)]);
        folders.extend((self.git_folder != self.common_folder).then(|| (self.git_folder.join("modules"), 1)));
        // The record names the original's folders.
        folders.retain(|_| !self.spec.origin().is_some_and(|origin| origin.is_copied));
        while let Some((folder, depth)) = folders.pop() {
            let (added, config) = (AddedRemotes::of(&self.home, &folder), entries_of(&folder.join("config")));
            let is_repository = ["objects", "refs"].iter().all(|name| folder.join(name).is_dir());
            let is_address = |it: &&ConfigEntry| it.key == "url" && (it.section == "submodule" || depth > 0);
            let users = config.iter().filter(|it| is_repository && is_address(it) && !added.has(it));
            found.extend(users.filter_map(text_of).map(|url| submodule(url, RemoteKind::Submodule)));
            let below = if is_repository { folder.join("modules") } else { folder };
            let entries =
                below.read_dir().into_iter().flatten().flatten().filter(|_| depth < MAX_MODULE_DEPTH);
            folders.extend(
                entries
                    .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                    .map(|it| (it.path(), depth + 1)),
            );
        }
        found
    }
}

/// The names and URLs in a `.gitmodules`. A relative URL starts at `parent`.
pub fn listed_in(gitmodules: &[u8], parent: &str) -> Vec<(Vec<u8>, String)> {
    let resolve = |entry: ConfigEntry| {
        let mut url = text_of(&entry).filter(|_| entry.section == "submodule" && entry.key == "url")?;
        let (mut base, mut separator, is_relative) =
            (parent.trim_end_matches('/'), "/", url.starts_with('.'));
        while let Some((step @ ("." | ".."), rest)) = url.split_once('/') {
            let end = if step == ".." { base.rfind(['/', ':'])? } else { base.len() };
            (separator, base, url) = (base.get(end..=end).unwrap_or(separator), &base[..end], rest);
        }
        Some((
            entry.subsection.clone()?,
            if is_relative { [base, separator, url].concat() } else { url.into() },
        ))
    };
    git::parse(gitmodules).unwrap_or_default().into_iter().filter_map(resolve).collect()
}

pub fn submodule(url: &str, kind: RemoteKind) -> Remote {
    Remote { name: String::new(), url: url.into(), kind }
}

pub fn local_path(url: &str) -> Option<&Path> {
    let is_plain = url.split_once(':').is_none_or(|(start, _)| start.contains('/'));
    url.strip_prefix("file://").or(is_plain.then_some(url)).map(Path::new)
}

pub fn without_login(url: &str) -> String {
    String::from_utf8_lossy(&secret::clean_value(b"", url.as_bytes()).unwrap_or_default()).into()
}

pub fn text_of(entry: &ConfigEntry) -> Option<&str> {
    str::from_utf8(entry.value.as_deref()?).ok()
}

pub fn entries_of(config: &Path) -> Vec<ConfigEntry> {
    let text = files::read_nofollow(config, crate::base::scrub::MAX_CONFIG_BYTES as u64);
    text.ok().and_then(|text| git::parse(&text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_submodule_lies_beside_its_parent() {
        let resolved = |url: &str, parent| {
            listed_in(format!("[submodule \"a\"]\nurl = {url}").as_bytes(), parent)[0].1.clone()
        };
        assert_eq!(resolved("../lib.git", "https://a.test/acme/app.git/"), "https://a.test/acme/lib.git");
        assert_eq!(resolved("../../other/lib", "git@a.test:acme/app"), "git@a.test:other/lib");
        assert_eq!(resolved("./lib", "/srv/app"), "/srv/app/lib");
        assert_eq!(resolved("https://b.test/lib", "/srv/app"), "https://b.test/lib");
    }
}
