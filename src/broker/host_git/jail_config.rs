//! The settings that lead the jail's git to the helper.
//!
//! They name a remote's `vcs` and leave its URL alone, which tools such as gh read. They apply only in the workspace's
//! repository and its submodules, so that a test suite's repositories work as ever.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::helper;
use super::remotes::{self, Remotes};
use crate::base::files;
use crate::base::scrub::git::{self, ConfigEntry};

pub const SOCKET: &str = "git";
const VCS: &str = "autohand";
const NO_LOGIN: &str = "#!/bin/sh\necho 'autohand: the sandbox has no login. To go through the host with yours: --allow-fetch, \
    or --allow-push BRANCH' >&2\nexit 1\n";

#[derive(Default)]
pub struct JailConfig {
    /// For the end of the global config.
    pub entries: Vec<ConfigEntry>,
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// They belong on `PATH`.
    pub programs: Vec<(PathBuf, Vec<u8>)>,
    /// The program that signs, if the host does.
    pub signer: Option<PathBuf>,
    /// Whether anything leads to the host.
    pub needs_service: bool,
}

impl JailConfig {
    /// `run` is the run's own folder.
    pub fn new(remotes: &Remotes, run: &Path) -> Self {
        let (bin, signs) = (run.join("bin"), remotes.spec.network().git.sign);
        let (mut config, mut own) = (Self::default(), Vec::new());
        let gitmodules = files::read_nofollow(&remotes.spec.workspace().root.join(".gitmodules"), 1 << 20)
            .unwrap_or_default();
        let parent = remotes.own.iter().min_by_key(|it| it.name != "origin").map_or("", |it| &it.url);
        let submodules = remotes::listed_in(&gitmodules, parent);
        let served = Vec::from_iter(submodules.iter().filter(|(_, url)| remotes.is_through_host(url)));
        own.extend(remotes.through_host().map(|(name, _)| of("remote", name, "vcs", VCS)));
        config.needs_service = !own.is_empty() || !served.is_empty() || signs;
        if !own.is_empty() {
            own.extend(lfs_entries(&bin));
        }
        // `git clone` wants to see a plain path before it asks a helper.
        for (name, url) in served.iter().filter(|(_, url)| url.starts_with('/')) {
            own.push(of("submodule", &String::from_utf8_lossy(name), "url", format!("file://{url}")));
        }
        if remotes.own.iter().any(|it| it.url.starts_with("http") && !remotes.is_through_host(&it.url)) {
            own.push(ConfigEntry::new("core", "askpass", bin.join("no-login").as_os_str().as_bytes()));
            config.programs.push((bin.join("no-login"), NO_LOGIN.into()));
        }
        own.extend(signs.then(|| ConfigEntry::new("commit", "gpgsign", "true")));
        config.include(
            run.join("gitconfig-own"),
            &own,
            &[(&remotes.common_folder, ""), (&remotes.common_folder, "/worktrees/*")],
        );
        if !config.needs_service {
            return config;
        }

        let in_submodules = [vec![of("remote", "origin", "vcs", VCS)], lfs_entries(&bin)].concat();
        config.include(
            run.join("gitconfig-submodules"),
            &in_submodules,
            &[(&remotes.common_folder, "/**/modules/")],
        );
        config.entries.push(of("protocol", VCS, "allow", "always"));
        let autohand = std::env::current_exe().unwrap_or_default();
        for role in helper::ROLES {
            let words = [autohand.as_os_str(), helper::COMMAND.as_ref(), run.as_os_str(), role.as_ref()];
            let line = shlex::bytes::try_join(words.map(|it| it.as_bytes())).unwrap_or_default();
            config.programs.push((bin.join(role), [b"#!/bin/sh\nexec ", &line[..], b" \"$@\"\n"].concat()));
        }
        config.signer = signs.then(|| bin.join(helper::SIGN));
        config
    }

    /// Each place is a git folder, and a pattern that follows it.
    fn include(&mut self, file: PathBuf, entries: &[ConfigEntry], places: &[(&Path, &str)]) {
        for (folder, pattern) in places.iter().filter(|_| !entries.is_empty()) {
            let pattern = [&git::literal_pattern(folder), pattern.as_bytes()].concat();
            self.entries.push(git::include_in_git_folder(&pattern, &file));
        }
        self.files.extend((!entries.is_empty()).then(|| (file, git::write(entries))));
    }
}

fn lfs_entries(bin: &Path) -> Vec<ConfigEntry> {
    vec![
        ConfigEntry::new("lfs", "standalonetransferagent", VCS),
        ConfigEntry::new("lfs", "locksverify", "false"),
        of("lfs", &format!("customtransfer.{VCS}"), "path", bin.join(helper::LFS).as_os_str().as_bytes()),
    ]
}

pub(super) fn of(section: &str, subsection: &str, key: &str, value: impl Into<Vec<u8>>) -> ConfigEntry {
    ConfigEntry { subsection: Some(subsection.into()), ..ConfigEntry::new(section, key, value) }
}
