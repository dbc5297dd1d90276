//! What the profiles need to know about the host, the project and the jail.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::files::is_within_any;
use crate::base::host::Host;
use crate::base::wildcard;
use crate::broker::host_git::JailConfig;

pub struct ProfileInputs<'a> {
    pub host: &'a Host,
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub git_dir: Option<&'a Path>,
    /// The workspace and the added folders.
    pub writable: &'a [PathBuf],
    /// Where this jail, or an earlier one, could have planted a link.
    pub plantable: &'a [PathBuf],
    /// The permission mode lets the jail write none of those.
    pub is_read_only: bool,
    /// What the user has granted by name.
    pub granted: &'a [PathBuf],
    pub online: bool,
    /// The user's own profiles, and those that are used only when named, grant nothing.
    pub toolchains_only: bool,
    /// The user's own profiles bring nothing in by a copy, which a ceiling on paths would not see.
    pub limits_reading: bool,
    /// Where the allowlist's proxy listens on loopback.
    pub proxy_port: Option<u16>,
    /// The presets whose registries the jail may download from.
    pub registries: &'a [String],
    /// Whether the proxy opens the TLS of some hosts.
    pub has_routes: bool,
    pub host_git: &'a JailConfig,
    /// The user's ssh-agent, if the jail may connect to it.
    pub ssh_agent: Option<&'a Path>,
    /// macOS cannot mount a scrubbed copy over a config, so a config is shown as it is, or not at all.
    pub on_macos: bool,
    /// The project's private cache. The jail controls its contents, so nothing in it is opened here.
    pub cache_dir: &'a Path,
    /// Where [`super::Provision::copies`] go. Read-only in the jail.
    pub copies_dir: &'a Path,
    /// For copies that the jail may change. It lasts as long as the session.
    pub scratch_dir: &'a Path,
    /// `sandbox.profiles`. `None` chooses from the project's files and `PATH`.
    pub configured: Option<&'a [String]>,
    /// Further profiles: names, and the absolute paths of files.
    pub extra: &'a [String],
    /// Files of profiles that only hide and guard.
    pub withdrawn: &'a [PathBuf],
    /// The file that the jail's git takes as `core.excludesFile`.
    pub git_excludes: &'a Path,
    /// The config that gives each repository with masked files another one.
    pub git_mask_config: &'a Path,
    /// And as `core.attributesFile`.
    pub git_attributes: &'a Path,
}

impl ProfileInputs<'_> {
    pub(super) fn jail_can_write(&self, path: &Path) -> bool {
        path.starts_with(self.cache_dir) || is_within_any(path, self.writable)
    }

    /// The current folder and its parents, up to and including the workspace's root.
    pub(super) fn folders_upward(&self) -> impl Iterator<Item = &Path> {
        self.cwd.ancestors().take_while(|folder| folder.starts_with(self.workspace))
    }

    /// The files with these names in those folders, and one level below the workspace's root.
    pub(super) fn project_files(&self, names: &[&str]) -> Vec<OsString> {
        let below = wildcard::expand(self.workspace, "*").into_iter().filter(|path| path.is_dir());
        let folders = self.folders_upward().map(Path::to_owned).chain(below);
        let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        files.filter(|file| file.is_file()).map(OsString::from).collect()
    }

    /// A path from a tool's config, with the home folder in place of a leading `~/`.
    pub(super) fn expand_home(&self, value: &[u8]) -> PathBuf {
        match value.strip_prefix(b"~/") {
            Some(rest) => self.host.home.join(OsStr::from_bytes(rest)),
            None => OsStr::from_bytes(value).into(),
        }
    }
}
